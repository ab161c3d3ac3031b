//! The header codec, on a send as the Java client shapes it and on its answer.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use ullage_protocol::{Form, Frame, FrameWriter, Header, SendFields, request, response};

const PROPERTIES: &str =
    "UNIQ_KEY\u{1}7F0000010001251A69D72E1F3A2B0000\u{2}WAIT\u{1}true\u{2}TAGS\u{1}paid\u{2}";

fn send(form: Form) -> Vec<u8> {
    let mut frame = Vec::new();
    FrameWriter::request(&mut frame, form, request::SEND_MESSAGE_V2, 12_345, false)
        .field("a", "checkout")
        .field("b", "orders")
        .field("c", "TBW102")
        .field("d", 4)
        .field("e", 3)
        .field("f", 0)
        .field("g", 1_700_000_000_000_u64)
        .field("h", 0)
        .field("i", PROPERTIES)
        .field("j", 0)
        .field("k", false)
        .field("m", false)
        .finish(&[7; 1024]);
    frame
}

fn codec(criterion: &mut Criterion) {
    for (name, form) in [("json", Form::Json), ("binary", Form::Binary)] {
        let bytes = send(form);
        criterion.bench_function(&format!("parse a send/{name}"), |bencher| {
            bencher.iter(|| {
                let frame = Frame::parse(black_box(&bytes)).unwrap().unwrap();
                let header = Header::parse(frame.form, frame.header).unwrap();
                black_box(SendFields::parse(header.code, &header.fields).unwrap());
            });
        });
        let mut out = Vec::new();
        criterion.bench_function(&format!("write its answer/{name}"), |bencher| {
            bencher.iter(|| {
                out.clear();
                FrameWriter::response(&mut out, form, response::SUCCESS, black_box(12_345), None)
                    .field("msgId", black_box("7F00000100002A9F0000000000000000"))
                    .field("queueId", black_box(3))
                    .field("queueOffset", black_box(1_000_000))
                    .finish(&[]);
                black_box(&out);
            });
        });
    }
}

criterion_group!(benches, codec);
criterion_main!(benches);
