//! Single records: arbitrary bytes, and records that are built and then changed.

use std::net::SocketAddr;

use ullage_engine::record::{Draft, Message, Record, properties};
use ullage_engine::{LogOffset, Timestamp};

use super::input::Input;

pub(crate) fn check(bytes: &[u8]) {
    check_parse(bytes);

    let mut input = Input(bytes);
    let (place, bit) = (input.number(2), input.number(1) % 8);
    let topic = String::from_utf8_lossy(input.counted(130));
    let list = input.counted(255);
    let hosts: [SocketAddr; 2] = ["10.0.0.1:1", "[::1]:65535"].map(|it| it.parse().unwrap());
    let (born, store) = (input.number(1) % 2, input.number(1) % 2);
    let message = Message {
        topic: &topic,
        queue_id: input.number(4) as u32,
        flag: input.number(4) as i32,
        sys_flag: (input.number(4) & !0x30 | born << 4 | store << 5) as i32,
        born_at: Timestamp(input.number(8) as i64),
        born_host: hosts[born],
        store_host: hosts[store],
        reconsume_times: input.number(4) as i32,
        prepared_offset: LogOffset(input.number(8) as u64),
        body: input.0,
    };
    let Ok(draft) = Draft::of(&message, &[list]) else {
        assert!(topic.is_empty() || topic.len() > 127);
        return;
    };
    let mut stored = draft.records().next().unwrap().bytes().to_vec();
    set_checksum(&mut stored);
    let record = Record::parse(&stored).unwrap();
    assert!(record.is_intact());
    assert_eq!(record.message(), message);
    assert!(own_pairs(record.properties()).eq(own_pairs(list)));

    let place = place % stored.len();
    assert!(Record::parse(&stored[..place]).is_none());
    stored[place] ^= 1 << bit;
    assert!(!Record::parse(&stored).is_some_and(|record| record.is_intact()));
    check_parse(&stored);
}

/// Writes the last property as docs/storage-format.md describes it.
pub(super) fn set_checksum(record: &mut [u8]) {
    let (covered, property) = record.split_at_mut(record.len() - 20);
    let digits = format!("{:010}", crc32fast::hash(covered) & 0x7FFF_FFFF);
    let digits: String = digits.chars().rev().collect();
    property.copy_from_slice(format!("__CRC32#\x01{digits}\x02").as_bytes());
}

fn own_pairs(list: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    properties::pairs(list).filter(|(name, _)| name != b"__CRC32#")
}

/// Whatever parses is as long as its parts, and can be copied.
fn check_parse(bytes: &[u8]) {
    let Some(record) = Record::parse(bytes) else {
        return;
    };
    let message = record.message();
    assert!(bytes.starts_with(record.bytes()));
    let hosts = [message.born_host, message.store_host];
    let fixed = 91 + 12 * hosts.iter().filter(|host| host.is_ipv6()).count();
    let parts = record.body().len() + record.topic().len() + record.properties().len();
    assert_eq!(record.bytes().len(), fixed + parts);
    if let Ok(copy) = Draft::of(&message, &[record.properties()]) {
        assert_eq!(copy.records().next().unwrap().message(), message);
    }
}
