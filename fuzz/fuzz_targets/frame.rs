//! Cutting a stream into frames, and a batch's body into messages.

#![no_main]

use ullage_protocol::{Frame, MAX_FRAME_BYTES, MAX_HEADER_BYTES, batch};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_frames(bytes);
    check_batch(bytes);
});

fn check_frames(mut stream: &[u8]) {
    loop {
        let outcome = Frame::parse(stream);
        // However the stream arrives, the answer is "not yet" or the final one.
        for cut in (0..12).chain([stream.len() / 2]) {
            let early = Frame::parse(&stream[..cut.min(stream.len())]);
            assert!(early == Ok(None) || early == outcome);
        }
        let Ok(Some(frame)) = outcome else {
            // A refusal needs only the prefix, so a refused frame is never buffered.
            let prefix = Frame::parse(&stream[..stream.len().min(8)]);
            assert_eq!(prefix, outcome);
            return;
        };
        assert!(frame.wire_len() <= MAX_FRAME_BYTES && frame.header.len() <= MAX_HEADER_BYTES);
        let length = (frame.wire_len() as u32 - 4).to_be_bytes();
        let form = ((frame.form as u32) << 24 | frame.header.len() as u32).to_be_bytes();
        let (wire, rest) = stream.split_at(frame.wire_len());
        assert_eq!(wire, [&length, &form, frame.header, frame.body].concat());
        assert_eq!(Frame::parse(&wire[..wire.len() - 1]), Ok(None));
        stream = rest;
    }
}

fn check_batch(body: &[u8]) {
    let outcomes: Vec<_> = batch::entries(body).collect();
    let entries: Vec<_> = outcomes.iter().flatten().copied().collect();
    assert!(outcomes[..entries.len()].iter().all(Result::is_ok));
    assert!(outcomes.len() <= entries.len() + 1);
    let mut again = Vec::new();
    for entry in &entries {
        batch::push(&mut again, *entry).unwrap();
    }
    assert_eq!(again.len() == body.len(), outcomes.len() == entries.len());
    assert!(batch::entries(&again).map(Result::unwrap).eq(entries));
}
