//! Reads give the same answers from memory and from the disk.

use std::sync::Arc;
use std::time::Duration;

use ullage_engine::disk::sim::Faults;
use ullage_engine::record::{Record, properties};
use ullage_engine::*;

use crate::rig::*;

/// Runs `check` while the newest records are in memory, and again when none is.
fn hot_and_cold(check: impl Fn(&mut Rig, Timestamp)) {
    let mut rig = Rig::new(options(2));
    let began = rig.now.wall;
    for number in 0..600 {
        let tag = if number % 100 == 7 { "paid" } else { "seen" };
        let properties = format!("TAGS\x01{tag}\x02KEYS\x01all k{number}\x02");
        rig.submit(&queue(0), number, &body(number, 300), &properties);
        rig.outcome().unwrap();
        rig.now = rig.now + Duration::from_millis(10);
    }
    check(&mut rig, began);
    check(&mut Rig::open(rig.close(), options(3)).unwrap(), began);
}

fn numbers(found: &Found) -> Vec<u64> {
    Record::all(&found.records)
        .map(|record| number(&record))
        .collect()
}

fn from(offset: u64, max_messages: u32) -> ReadRequest {
    ReadRequest::new(queue(0), QueueOffset(offset), max_messages)
}

#[test]
fn a_read_keeps_to_its_limits_and_returns_at_least_one() {
    hot_and_cold(|rig, _| {
        assert_eq!(
            numbers(&rig.read(from(130, 32)).unwrap()),
            Vec::from_iter(130..162)
        );
        let found = rig
            .read(ReadRequest {
                max_bytes: 1,
                ..from(598, 32)
            })
            .unwrap();
        assert_eq!((numbers(&found), found.next), (vec![598], QueueOffset(599)));
        assert_eq!(rig.read(from(600, 32)).unwrap().messages, 0);
    });
}

#[test]
fn a_read_of_some_offsets_returns_no_others() {
    hot_and_cold(|rig, _| {
        let only = Some([3, 4, 90].map(QueueOffset).into());
        let found = rig.read(ReadRequest { only, ..from(3, 3) }).unwrap();
        assert_eq!(numbers(&found), [3, 4, 90]);
    });
}

#[test]
fn a_log_offset_finds_the_record_that_begins_there_and_no_other() {
    hot_and_cold(|rig, _| {
        let listing = ReadRequest::listing(queue(0), QueueOffset(0), 600);
        let listed = rig.read(listing).unwrap().listed;
        let mut read =
            |offset, max_bytes| match rig.owner(&queue(0)).read_record(offset, max_bytes, ()) {
                Some(((), outcome)) => outcome,
                None => rig.next_read(),
            };
        for entry in listed {
            let (offset, size) = (entry.log_offset, entry.size as usize);
            assert_eq!(read(offset, size - 1).unwrap().too_long, Some(entry.size));
            assert_eq!(numbers(&read(offset, size).unwrap()), [entry.offset.0]);
            for wrong in [offset.0 + 1, offset.0 + size as u64 - 1, u64::MAX] {
                assert_eq!(read(LogOffset(wrong), size).unwrap().messages, 0);
            }
        }
    });
}

#[test]
fn filters_step_over_the_rest() {
    hot_and_cold(|rig, _| {
        let by_tag = Filter::TagHashes([properties::tag_hash("paid")].into());
        let by_content =
            Filter::Content(Arc::new(|record| record.property("TAGS") == Some("paid")));
        for filter in [by_tag, by_content] {
            let found = rig
                .read(ReadRequest {
                    filter,
                    ..from(8, 32)
                })
                .unwrap();
            assert_eq!(
                (numbers(&found), found.next),
                (vec![107, 207, 307, 407, 507], QueueOffset(600))
            );
        }
    });
}

#[test]
fn a_time_finds_the_first_message_at_or_after_it() {
    hot_and_cold(|rig, began| {
        for (millis, expected) in [
            (0, 0),
            (1, 1),
            (10, 1),
            (2995, 300),
            (5990, 599),
            (5991, 600),
        ] {
            let not_before = Some(began + Duration::from_millis(millis));
            let found = rig
                .read(ReadRequest {
                    not_before,
                    ..from(0, 0)
                })
                .unwrap();
            assert_eq!(found.too_old, QueueOffset(0)..QueueOffset(expected));
            assert_eq!(found.next, QueueOffset(expected));
        }
    });
}

#[test]
fn a_key_finds_its_records() {
    hot_and_cold(|rig, _| {
        rig.wait(Duration::ZERO);
        let find = |key: &str| {
            let (times, before) = (Timestamp(0)..=Timestamp(i64::MAX), LogOffset(u64::MAX));
            let mut offsets = rig
                .catalog
                .find_key("orders", key, &times, before, 1000)
                .unwrap();
            offsets.extend(
                rig.shards
                    .iter()
                    .flat_map(|shard| shard.find_key("orders", key, before, 1000)),
            );
            offsets.sort();
            let record = |offset| rig.catalog.read_record(offset).unwrap().unwrap();
            Vec::from_iter(
                offsets
                    .into_iter()
                    .map(|offset| number(&Record::parse(&record(offset)).unwrap())),
            )
        };
        assert_eq!(
            (find("k3"), find("k599"), find("k600")),
            (vec![3], vec![599], vec![])
        );
        assert_eq!(find("all"), Vec::from_iter(0..600));
    });
}

#[test]
fn a_read_error_steps_over_nothing() {
    let mut rig = Rig::new(options(1));
    rig.send(&queue(0), 0..10);
    let mut rig = Rig::open(rig.close(), options(1)).unwrap();
    rig.disk.set_faults(Faults {
        read_error: 1.0,
        ..Faults::default()
    });
    assert!(matches!(
        rig.read(from(0, 32)),
        Err(ReadError::Rebuilding(_))
    ));
    // The rebuilding fails too, and must not take the records for damaged.
    rig.wait(std::time::Duration::ZERO);
    rig.disk.set_faults(Faults::default());
    assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..10));
}

#[test]
fn tag_hashes_are_javas() {
    assert_eq!(
        ["", "TagA", "订单😀"].map(properties::tag_hash),
        [0, 2_598_919, 1087182998]
    );
}

#[test]
fn queues_times_files_beyond_the_budget_are_read_and_retired_exactly() {
    // A shard has room for 12 spans, and each of its queues is in dozens of files.
    let options = Options {
        shard_memory_bytes: 32 << 10,
        ..options(2)
    };
    let mut random = fastrand::Rng::with_seed(7);
    let (mut rig, mut sent) = (Rig::new(options), vec![Vec::new(); 8]);
    for number in 0..3000 {
        // The first queue is rare, so that most files lack it.
        let id = if number % 400 == 0 {
            0
        } else {
            random.u32(1..8)
        };
        rig.send(&queue(id), number..number + 1);
        sent[id as usize].push(number);
        rig.now = rig.now + Duration::from_millis(1);
    }
    for round in 0..3 {
        for (id, sent) in (0..).zip(&sent) {
            let start = rig.owner(&queue(id)).bounds("orders", id).start.0;
            let expected = Vec::from_iter((0..).zip(sent.iter().copied()).skip(start as usize));
            assert_eq!(
                rig.read_all(&queue(id)),
                (expected, vec![]),
                "round {round}"
            );
            let offset = random.u64(start..sent.len() as u64);
            let found = rig.read(ReadRequest::new(queue(id), QueueOffset(offset), 1));
            assert_eq!(numbers(&found.unwrap()), [sent[offset as usize]]);
        }
        let files = Vec::from_iter(
            rig.catalog.files().unwrap()[..11]
                .iter()
                .map(|file| file.start),
        );
        let listings = rig.catalog.listings(&files).unwrap();
        let ranges = Vec::from_iter(
            rig.shards
                .iter()
                .flat_map(|shard| shard.ranges_in(&listings)),
        );
        let lost: u64 = ranges
            .iter()
            .map(|(.., range)| range.end - range.start)
            .sum();
        assert!(lost > 500, "{lost}");
        let starts = ranges
            .into_iter()
            .map(|(_, queue, range)| (queue, range.end));
        rig.segment_manager
            .retire(&files, starts.collect())
            .unwrap();
        rig.do_one_job();
        if round == 1 {
            rig = Rig::open(rig.close(), options).unwrap();
        }
    }
}

#[test]
fn queues_that_catch_up_side_by_side_find_their_records_read_ahead_and_read_once() {
    const EACH: u64 = 4000;
    let options = Options {
        file_bytes: 32 << 20,
        shard_memory_bytes: 64 << 20,
        ..options(1)
    };
    let mut rig = Rig::new(options);
    for number in 0..4 * EACH {
        rig.submit(&queue(number as u32 % 4), number, &body(number, 1024), "");
        if number % 100 == 99 {
            rig.run_until(|rig| rig.appended.len() as u64 > number);
        }
    }
    let log_bytes = rig
        .appended
        .last()
        .unwrap()
        .1
        .as_ref()
        .unwrap()
        .log_offset
        .0;
    // The tail is given up, and the file stays open.
    rig.wait(Duration::from_secs(6));

    let (before, mut waits) = (rig.disk.bytes_read(), 0);
    for (offset, id) in (0..EACH)
        .step_by(32)
        .flat_map(|offset| [0, 1, 2, 3].map(|id| (offset, id)))
    {
        let request = ReadRequest::new(queue(id), QueueOffset(offset), 32);
        let at_once = rig.shards[0].read(request, ()).map(|((), found)| found);
        waits += usize::from(at_once.is_none());
        let found = at_once.unwrap_or_else(|| rig.next_read()).unwrap();
        let expected = (offset..offset + 32).map(|offset| 4 * offset + u64::from(id));
        assert_eq!(numbers(&found), Vec::from_iter(expected));
        rig.wait(Duration::ZERO);
    }
    assert!(waits <= 4, "{waits} reads waited for the disk");
    assert!(rig.disk.bytes_read() - before < log_bytes * 21 / 20);
}

/// A write is in flight on a disk that stands still, and then a read needs that disk.
fn a_read_behind_a_write() -> Rig {
    let mut rig = Rig::new(options(1));
    rig.send(&queue(0), 0..10);
    rig.wait(Duration::from_secs(6));
    // This opens the file for reading.
    rig.read(from(5, 1)).unwrap();
    rig.disk.set_faults(Faults {
        slow: 1.0,
        ..Faults::default()
    });
    rig.submit(&queue(1), 1, &body(1, 100), "");
    rig.drive(0);
    assert!(rig.shards[0].read(from(0, 1), ()).is_none());
    rig.drive(0);
    rig
}

/// Ends all that is in flight, and says whether that read anything.
fn lets_a_read_end(rig: &mut Rig) -> bool {
    let before = rig.disk.bytes_read();
    rig.disk.set_faults(Faults::default());
    rig.drive(0);
    rig.disk.bytes_read() > before
}

#[test]
fn a_read_waits_for_a_light_write_but_not_for_the_next() {
    let mut rig = a_read_behind_a_write();
    rig.submit(&queue(1), 2, &body(2, 100), "");
    assert!(!lets_a_read_end(&mut rig));
    assert_eq!(rig.appended.len(), 1);
    assert!(lets_a_read_end(&mut rig));
    assert_eq!(numbers(&rig.next_read().unwrap()), [0]);
}

#[test]
fn a_read_does_not_wait_for_a_stalled_write() {
    let mut rig = a_read_behind_a_write();
    let wait = rig.shards[0].deadline().unwrap() - rig.now.steady;
    assert!(wait <= Duration::from_millis(2));
    rig.now = rig.now + wait;
    rig.drive(0);
    assert!(lets_a_read_end(&mut rig));
    assert_eq!(numbers(&rig.next_read().unwrap()), [0]);
}
