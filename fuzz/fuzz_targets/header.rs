//! Headers in both forms, and the fields of a send.

#![no_main]

use serde_json::Value;
use ullage_protocol::{Form, Frame, FrameWriter, Header, MessageId, SendFields, request};

const FORMS: [Form; 2] = [Form::Json, Form::Binary];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for form in FORMS {
        match Header::parse(form, bytes) {
            Ok(header) => {
                check_rewritten(&header);
                check_fields(&header);
                if form == Form::Json {
                    check_against_serde(&header, bytes);
                }
            }
            Err(error) => assert!(!error.to_string().contains(char::is_control)),
        }
    }
});

/// What was read can be written in either form, and reads back the same.
fn check_rewritten(header: &Header<'_>) {
    let remark = header.remark.as_deref().filter(|text| !text.is_empty());
    for form in FORMS {
        let (mut out, code) = (Vec::new(), (header.code as i16).into());
        let writer = FrameWriter::response(&mut out, form, code, header.opaque, remark);
        let fields = header.fields.iter();
        fields
            .fold(writer, |writer, (name, value)| writer.field(name, value))
            .finish(b"body");
        let frame = Frame::parse(&out).unwrap().unwrap();
        assert_eq!(frame.body, b"body");
        let again = Header::parse(frame.form, frame.header).unwrap();
        let again = again.into_owned();
        assert_eq!((again.code, again.opaque), (code, header.opaque));
        assert_eq!(again.remark.as_deref(), remark);
        assert!(again.fields.iter().eq(header.fields.iter()));
    }
}

fn check_fields(header: &Header<'_>) {
    let fields = &header.fields;
    for (code, [topic, queue]) in [
        (request::SEND_MESSAGE, ["topic", "queueId"]),
        (request::SEND_MESSAGE_V2, ["b", "e"]),
    ] {
        match SendFields::parse(code, fields) {
            Ok(send) => {
                assert_eq!(Some(send.topic), fields.get(topic));
                assert_eq!(Ok(send.queue_id), fields.parse(queue));
            }
            Err(error) => assert!(!error.to_string().contains(char::is_control)),
        }
    }
    for (_, value) in fields.iter() {
        if let Ok(id) = value.parse::<MessageId>() {
            assert_eq!(id.to_string(), value.to_ascii_uppercase());
        }
    }
}

/// Where the header is standard JSON, its texts are those that serde_json sees.
fn check_against_serde(header: &Header<'_>, bytes: &[u8]) {
    let Ok(standard) = serde_json::from_slice::<Value>(bytes) else {
        return;
    };
    if let Some(opaque) = standard["opaque"].as_i64() {
        assert_eq!(i64::from(header.opaque), opaque);
    }
    if let Some(remark) = standard["remark"].as_str() {
        assert_eq!(header.remark.as_deref(), Some(remark));
    }
    for (name, value) in standard["extFields"].as_object().into_iter().flatten() {
        if let Some(text) = value.as_str() {
            assert_eq!(header.fields.get(name), Some(text));
        }
    }
}
