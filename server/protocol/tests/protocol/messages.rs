use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use proptest::prelude::*;
use ullage_protocol::MessageId;
use ullage_protocol::batch::{self, BatchEntry};
use ullage_protocol::client::Message;

use crate::{damaged, seeded};

/// A commit log record, born on IPv6 and stored on IPv4.
fn record(magic: &[u8; 4], topic: &[u8]) -> Vec<u8> {
    let content: [&[u8]; 12] = [
        magic,
        b"\0\0\0\0\0\0\0\x03\0\0\0\x09", // CRC, queue, flag
        &7u64.to_be_bytes(),
        &4096u64.to_be_bytes(),
        b"\0\0\0\x11",
        b"\0\0\0\0\0\0\0\x64\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\x50",
        b"\0\0\0\0\0\0\0\xC8\x7F\0\0\x01\0\0\x2A\x9F",
        b"\0\0\0\x02",
        &[0; 8],
        b"\0\0\0\x05hello",
        topic,
        b"\0\x10TAGS\x01new\x02KEYS\x01k\x02",
    ];
    let content = content.concat();
    [&(content.len() as u32 + 4).to_be_bytes()[..], &content].concat()
}

fn two_records() -> Vec<u8> {
    let first = record(b"\xDA\xA3\x20\xA7", b"\x06orders");
    [first, record(b"\xDA\xA3\x20\xAB", b"\0\x06orders")].concat()
}

#[test]
fn both_record_versions_decode() {
    let messages = Message::decode_all(&two_records().into()).unwrap();
    let [message, second] = &messages[..] else {
        panic!("expected two messages: {messages:?}");
    };
    assert_eq!(message, second);
    assert_eq!(
        (&*message.topic, message.queue_id, message.queue_offset),
        ("orders", 3, 7)
    );
    assert_eq!((message.flag, message.reconsume_times), (9, 2));
    assert_eq!(
        (message.born_timestamp, message.store_timestamp),
        (100, 200)
    );
    assert_eq!(message.born_host.to_string(), "[::1]:80");
    assert_eq!(message.id().to_string(), "7F00000100002A9F0000000000001000");
    assert_eq!(
        (&*message.body, message.is_compressed()),
        (&b"hello"[..], true)
    );
    assert_eq!(
        (message.tag(), message.property("KEYS")),
        (Some("new"), Some("k"))
    );
}

#[test]
fn a_record_with_a_wrong_size_or_slack_after_it_is_refused() {
    let mut wrong_size = two_records();
    wrong_size[3] += 1;
    assert!(Message::decode_all(&wrong_size.into()).is_err());
    assert!(Message::decode_all(&[two_records(), vec![0; 8]].concat().into()).is_err());
}

#[test]
fn properties_too_long_for_a_broker_still_reach_it() {
    let entry = |properties| BatchEntry {
        flag: 0,
        body: b"b",
        properties,
    };
    let long = vec![b'p'; 65_536];
    let mut body = Vec::new();
    batch::push(&mut body, entry(&long[..33_000])).unwrap();
    assert!(batch::push(&mut body, entry(&long)).is_err());
    assert!(batch::entries(&body).eq([Ok(entry(&long[..33_000]))]));
    assert_eq!(body[..4], (body.len() as u32).to_be_bytes());
}

#[test]
fn malformed_ids_are_refused() {
    let good = "7F00000100002A9F0000000000001000";
    assert_eq!(
        good.to_lowercase().parse::<MessageId>(),
        Ok(good.parse().unwrap())
    );
    let bad_port = good.replace("00002A9F", "00012A9F");
    let not_hex = good.replace("7F", "é");
    for bad in [
        "",
        &good[1..],
        &good[2..],
        &good.repeat(2),
        &bad_port,
        &not_hex,
    ] {
        assert!(bad.parse::<MessageId>().is_err(), "{bad}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn ids_survive_a_round_trip(ip: IpAddr, port: u16, log_offset: u64) {
        let id = MessageId { host: SocketAddr::new(ip, port), log_offset };
        prop_assert_eq!(id.to_string().parse(), Ok(id));
    }

    #[test]
    fn batches_survive_a_round_trip_and_cut_ones_end_in_an_error(
        messages in prop::collection::vec(any::<(i32, Vec<u8>, Vec<u8>)>(), 1..5),
        cut in 1..22usize,
    ) {
        let entries = messages.iter().map(|(flag, body, properties)| BatchEntry { flag: *flag, body, properties });
        let mut body = Vec::new();
        entries.clone().try_for_each(|entry| batch::push(&mut body, entry))?;
        prop_assert!(batch::entries(&body).eq(entries.map(Ok)));
        let read: Vec<_> = batch::entries(&body[..body.len() - cut]).collect();
        prop_assert!(read.len() == messages.len() && read.last().unwrap().is_err());
    }

    #[test]
    fn damaged_records_cause_no_panic(bytes in damaged(&two_records())) {
        prop_assert!(batch::entries(&bytes).filter(Result::is_err).count() <= 1);
        if let Ok(messages) = Message::decode_all(&Bytes::from(bytes)) {
            prop_assert!(messages.len() <= 2);
        }
    }
}
