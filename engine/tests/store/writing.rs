//! The log's format, and what the writer does when the disk will not do its part.

use std::path::Path;
use std::time::Duration;

use ullage_engine::disk::sim::{Faults, SimDisk};
use ullage_engine::disk::{Access, Disk};
use ullage_engine::record::{Draft, Record};
use ullage_engine::*;

use crate::rig::*;

fn log_files(disk: &SimDisk) -> Vec<(u64, Vec<u8>)> {
    let names = disk.list(&Path::new(ROOT).join("commitlog")).unwrap();
    let read = |start| {
        let file = disk
            .open(&path("commitlog", start), Access::Buffered)
            .unwrap();
        let mut bytes = vec![0; file.stat().unwrap().len as usize];
        file.read_at(&mut bytes, 0).unwrap();
        (start, bytes)
    };
    names
        .iter()
        .filter_map(|name| name.parse().ok())
        .map(read)
        .collect()
}

#[test]
fn sealed_files_are_a_rocketmq_commitlog() {
    let mut rig = Rig::new(options(2));
    rig.send(&queue(0), 0..100);
    rig.send(&queue(1), 100..200);
    let mut records = 0;
    for (start, bytes) in log_files(&rig.close()) {
        assert_eq!((start % (64 << 10), bytes.len()), (0, 64 << 10));
        let mut at = 0;
        for record in Record::all(&bytes) {
            let stored = record.bytes();
            assert_eq!(stored[4..8], [0xDA, 0xA3, 0x20, 0xA7]);
            assert_eq!(
                stored[8..12],
                (crc32fast::hash(record.body()) & 0x7FFF_FFFF).to_be_bytes()
            );
            assert_eq!(record.log_offset().0, start + at as u64);
            let crc = crc32fast::hash(&stored[..stored.len() - 20]) & 0x7FFF_FFFF;
            let digits: String = format!("{crc:010}").chars().rev().collect();
            assert_eq!(record.property("__CRC32#"), Some(&*digits));
            at += stored.len();
            records += 1;
        }
        assert_eq!(bytes[at..at + 4], ((bytes.len() - at) as u32).to_be_bytes());
        assert_eq!(bytes[at + 4..at + 8], [0xCB, 0xD4, 0x31, 0x94]);
    }
    assert_eq!(records, 200);
}

#[test]
fn a_record_keeps_its_fields_and_gets_one_checksum() {
    let key = queue(3);
    let mut given = message(&key, b"body");
    (given.born_host, given.flag, given.reconsume_times) = ("[::1]:9".parse().unwrap(), 7, 2);
    // The client's claim that the store host is IPv6 would break the layout.
    given.sys_flag = 0x21;
    let draft = Draft::of(&given, &[b"__CRC32#\x01123\x02a\x01b", b"", b"c\x01d\x02"]).unwrap();
    let record = draft.records().next().unwrap();
    given.sys_flag = 0x11;
    assert_eq!(record.message(), given);
    assert_eq!(
        record.properties()[..record.properties().len() - 20],
        *b"a\x01b\x02c\x01d\x02"
    );
}

#[test]
fn an_idle_shard_takes_no_file_and_a_quiet_one_seals_its_own() {
    let mut rig = Rig::new(options(2));
    rig.send(&queue(0), 0..1);
    let sealed = |rig: &Rig| {
        Vec::from_iter(
            rig.catalog
                .files()
                .unwrap()
                .iter()
                .map(|file| file.newest.is_some()),
        )
    };
    rig.wait(Duration::from_secs(3599));
    assert_eq!(sealed(&rig), [false]);
    rig.wait(Duration::from_secs(1));
    assert_eq!(sealed(&rig), [true]);
    assert!(rig.shards.iter().all(|shard| shard.deadline().is_none()));
}

#[test]
fn a_file_is_sealed_when_its_index_outgrows_the_budget() {
    let mut rig = Rig::new(Options {
        file_bytes: 4 << 20,
        shard_memory_bytes: 16 << 10,
        ..options(1)
    });
    let positions = rig.send(&queue(0), 0..200);
    assert!(positions[199] > 8 << 20, "{}", positions[199]);
    assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..200));
    assert!(
        rig.reclaim_jobs
            .iter()
            .any(|reclaim_job| !reclaim_job.unlink),
        "the unused tail is given back"
    );
}

#[test]
fn nothing_is_acknowledged_while_writes_or_syncs_fail() {
    for faults in [
        Faults {
            write_error: 1.0,
            ..Faults::default()
        },
        Faults {
            sync_error: 1.0,
            ..Faults::default()
        },
    ] {
        let mut rig = Rig::new(options(1));
        rig.send(&queue(0), 0..100);
        rig.disk.set_faults(faults);
        for number in 100..110 {
            rig.submit(&queue(0), number, &body(number, 1024), "");
            assert!(matches!(rig.outcome(), Err(AppendError::Disk(_))));
            rig.wait(Duration::from_secs(1));
        }
        assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..100));
        rig.disk.set_faults(Faults::default());
        rig.send(&queue(0), 110..120);
        let mut rig = Rig::open(rig.cut_power(), options(1)).unwrap();
        assert_eq!(
            rig.read_all(&queue(0)),
            ((0..).zip((0..100).chain(110..120)).collect(), vec![])
        );
    }
}

#[test]
fn sends_wait_out_a_stall_within_a_budget() {
    let mut rig = Rig::new(options(1));
    rig.send(&queue(0), 0..1);
    rig.disk.set_faults(Faults {
        slow: 1.0,
        ..Faults::default()
    });
    for number in 1..=200 {
        rig.submit(&queue(0), number, &body(number, 1024), "");
        rig.wait(Duration::from_millis(20));
    }
    assert!(
        rig.appended
            .iter()
            .all(|(_, outcome)| matches!(outcome, Err(AppendError::Stalled { .. })))
    );
    let waiting = 200 - std::mem::take(&mut rig.appended).len();
    assert!((50..100).contains(&waiting), "{waiting}");
    assert_eq!(
        rig.numbers(&queue(0)),
        [0],
        "consumers see only what was acknowledged"
    );
    rig.disk.set_faults(Faults::default());
    assert!((0..waiting).all(|_| rig.outcome().is_ok()));
    assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..=waiting as u64));
}

#[test]
fn a_full_disk_or_quota_refuses_producers_and_not_the_broker() {
    for quota in [false, true] {
        let mut rig = Rig::new(options(1));
        if quota {
            rig.disk.use_quota();
        }
        rig.disk.set_free_bytes(0);
        rig.submit(&queue(0), 0, &body(0, 1024), "");
        assert!(matches!(rig.outcome(), Err(AppendError::Disk(error)) if error.is_full()));

        let (mut retry, now) = (
            Draft::of(&message(&queue(0), &body(1, 1024)), &[]).unwrap(),
            rig.now,
        );
        rig.shards[0].append(&mut retry, Origin::Broker, 1, now);
        rig.outcome().unwrap();

        rig.disk.set_free_bytes(8 << 20);
        rig.wait(Duration::from_secs(1));
        rig.send(&queue(0), 2..100);
        assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(1..100));
    }
}

#[test]
fn a_deleted_topic_goes_on_from_its_floor() {
    let mut rig = Rig::new(options(1));
    rig.send(&queue(0), 0..10);
    let floors = rig.shards[0].delete_topic("orders");
    rig.segment_manager
        .save_floors(floors.into_iter().map(|(queue, lost)| (queue, lost.end)))
        .unwrap();
    rig.send(&queue(0), 10..12);
    let mut rig = Rig::open(rig.cut_power(), options(2)).unwrap();
    assert_eq!(rig.read_all(&queue(0)), (vec![(10, 10), (11, 11)], vec![]));
    assert_eq!(
        rig.owner(&queue(0)).bounds("orders", 0).floor,
        QueueOffset(10)
    );
}

#[test]
fn another_file_size_and_a_foreign_store_are_refused() {
    let mut rig = Rig::new(options(1));
    rig.send(&queue(0), 0..1);
    let other = Options {
        file_bytes: 128 << 10,
        ..options(1)
    };
    assert!(matches!(
        Rig::open(rig.close(), other),
        Err(OpenError::FileSize { found: 65536, .. })
    ));

    let disk = new_disk(1);
    disk.create(&Path::new(ROOT).join("checkpoint"), Access::Buffered)
        .unwrap();
    assert!(matches!(
        Rig::open(disk.clone(), options(1)),
        Err(OpenError::Foreign(_))
    ));
    assert_eq!(disk.list(Path::new(ROOT)).unwrap(), ["checkpoint"]);
}
