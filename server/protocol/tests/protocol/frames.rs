use proptest::collection::vec;
use proptest::prelude::*;
use ullage_protocol::{
    Form, Frame, FrameWriter, Header, Language, MAX_FRAME_BYTES, MAX_HEADER_BYTES, VERSION,
    WireError,
};

use crate::{seeded, text};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_written_is_read_back(
        form in prop_oneof![Just(Form::Json), Just(Form::Binary)],
        code: i16,
        opaque: i32,
        remark in proptest::option::of(text().prop_filter("not empty", |text| !text.is_empty())),
        fields in vec((text(), text()), 0..24),
        body: Vec<u8>,
    ) {
        let mut out = b"earlier".to_vec();
        let mut writer = FrameWriter::response(&mut out, form, code.into(), opaque, remark.as_deref());
        for (name, value) in &fields {
            writer = writer.field(name, value);
        }
        writer.finish(&body);
        let length = out.len() - 7;
        out.extend(b"later");

        let frame = Frame::parse(&out[7..])?.unwrap();
        prop_assert_eq!((frame.form, frame.body, frame.wire_len()), (form, &body[..], length));
        let borrowed = Header::parse(form, frame.header)?;
        for header in [borrowed.clone().into_owned(), borrowed] {
            prop_assert_eq!((header.code, header.opaque), (code.into(), opaque));
            prop_assert_eq!((header.language, header.version), (Language::Java, VERSION));
            prop_assert!(header.is_response() && !header.is_one_way());
            prop_assert_eq!(header.remark.as_deref(), remark.as_deref());
            let expected = fields.iter().map(|(name, value)| (&**name, &**value));
            prop_assert!(header.fields.iter().eq(expected));
        }
    }
}

#[test]
fn a_frame_is_incomplete_until_its_last_byte() {
    let mut out = Vec::new();
    FrameWriter::request(&mut out, Form::Json, 10, 1, true).finish(b"body");
    for length in 0..out.len() {
        assert_eq!(Frame::parse(&out[..length]), Ok(None));
    }
    let frame = Frame::parse(&out).unwrap().unwrap();
    let header = Header::parse(frame.form, frame.header).unwrap();
    assert!(header.is_one_way() && !header.is_response());
}

#[test]
fn the_binary_form_has_rocketmqs_layout() {
    let mut out = Vec::new();
    FrameWriter::response(&mut out, Form::Binary, 17, 5, Some("no"))
        .field("k", -1)
        .finish(b"B");
    let expected: [&[u8]; 6] = [
        b"\0\0\0\x25\x01\0\0\x20",
        b"\0\x11\0\x01\xDF",
        b"\0\0\0\x05\0\0\0\x01",
        b"\0\0\0\x02no",
        b"\0\0\0\x09\0\x01k\0\0\0\x02-1",
        b"B",
    ];
    assert_eq!(out, expected.concat());
}

#[test]
fn a_bad_prefix_is_refused_before_the_rest_arrives() {
    let parse = |words: &[usize]| {
        let words = words.iter().flat_map(|&word| (word as u32).to_be_bytes());
        Frame::parse(&words.collect::<Vec<_>>()).map(|frame| assert_eq!(frame, None))
    };
    let largest = MAX_FRAME_BYTES - 4;
    assert_eq!(parse(&[largest, MAX_HEADER_BYTES]), Ok(()));
    for length in [largest + 1, u32::MAX as usize] {
        let bytes = length as u64 + 4;
        assert_eq!(parse(&[length]), Err(WireError::FrameTooLarge { bytes }));
    }
    let bytes = MAX_HEADER_BYTES + 1;
    assert_eq!(
        parse(&[largest, bytes]),
        Err(WireError::HeaderTooLarge { bytes })
    );
    assert_eq!(parse(&[3]), Err(WireError::FrameTooShort { bytes: 7 }));
    assert_eq!(parse(&[10, 7]), Err(WireError::FrameTooShort { bytes: 14 }));
    assert_eq!(parse(&[10, 2 << 24]), Err(WireError::UnknownForm(2)));
}
