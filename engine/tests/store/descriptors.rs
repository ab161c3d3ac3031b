//! Sealed files are opened on demand, so their number does not matter.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::disk::Disk;
use ullage_engine::inspection::{Pace, Scrub};
use ullage_engine::record::Record;
use ullage_engine::*;

use crate::parsers::inspect;
use crate::rig::*;

const FILES: u64 = 40;
const LIMIT: usize = 16;

/// Each message has a sealed file to itself, and a key. The files were written faster than they
/// could be sealed.
fn many_files() -> Rig {
    let disk = new_disk(1);
    disk.limit_open_files(LIMIT);
    let mut rig = Rig::open(disk, options(1)).unwrap();
    rig.segment_manager_backlog = Some(Vec::new());
    for number in 0..FILES {
        rig.submit(&queue(0), number, &body(number, 100), "KEYS\x01key");
        rig.outcome().unwrap();
        rig.shards[0].seal_open_file();
        rig.wait(Duration::ZERO);
    }
    for segment_job in rig.segment_manager_backlog.take().unwrap() {
        rig.segment_manager.handle(segment_job);
    }
    assert!(rig.segment_manager.tick());
    Rig::open(rig.close(), options(1)).unwrap()
}

fn one(offset: u64) -> ReadRequest {
    ReadRequest::new(queue(0), QueueOffset(offset), 1)
}

fn first_number(outcome: Result<Found, ReadError>) -> u64 {
    number(&Record::parse(&outcome.unwrap().records).unwrap())
}

#[test]
fn a_store_with_more_files_than_descriptors_is_read_searched_checked_and_retired() {
    let mut rig = many_files();
    assert_eq!((rig.report.files, rig.disk.open_files()), (40, 0));

    let requests: [_; FILES as usize] = std::array::from_fn(|offset| one(offset as u64));
    let mut numbers = Vec::from_iter(rig.read_together(requests).into_iter().map(first_number));
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..FILES));

    let always = Timestamp(0)..=Timestamp(i64::MAX);
    let found = (rig.catalog).find_key("orders", "key", &always, LogOffset(u64::MAX), 100);
    let records = found.unwrap().into_iter();
    let records = records.filter_map(|offset| rig.catalog.read_record(offset).unwrap());
    assert_eq!(records.count(), 40);

    let volume = Volume::open(Arc::new(rig.disk.clone()), Path::new(ROOT)).unwrap();
    let mut scrub = Scrub::new(volume, rig.catalog.clone());
    let pace: Pace = Arc::new(|_| true);
    let scrubbed = (0..100).filter(|_| scrub.check_next(rig.now.wall, &pace));
    assert_eq!((scrubbed.count(), scrub.findings()), (40, 0));
    let (damage, records) = inspect(&rig.disk);
    assert_eq!((damage, records.len()), (vec![], 40));

    let files = Vec::from_iter(rig.catalog.files().unwrap().iter().map(|it| it.start));
    assert_eq!(rig.catalog.listings(&files).unwrap().len(), 40);
    rig.segment_manager.retire(&files, Vec::new()).unwrap();
    rig.do_one_job();
    rig.wait(Duration::ZERO);
    assert_eq!(rig.disk.open_files(), 0, "a retired file is closed");
}

#[test]
fn a_lack_of_descriptors_fails_reads_and_is_not_taken_for_damage() {
    let mut rig = many_files();
    rig.disk.limit_open_files(0);
    for _ in 0..30 {
        let error = rig.read(one(0)).unwrap_err().to_string();
        assert!(error.contains("LimitNOFILE"), "{error}");
        rig.wait(Duration::from_secs(1));
    }
    rig.disk.limit_open_files(LIMIT);
    assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..FILES));
}

#[test]
fn a_file_may_be_retired_at_any_point_of_a_read() {
    for turns in 0..6 {
        for shard_hears in [false, true] {
            let mut rig = many_files();
            assert!(rig.shards[0].read(one(0), ()).is_none());
            (0..turns).for_each(|_| rig.drive(0));
            let starts = vec![(queue(0), QueueOffset(1))];
            rig.segment_manager.retire(&[FileStart(0)], starts).unwrap();
            if shard_hears {
                rig.do_one_job();
            } else {
                rig.run_shard_until_idle(0);
            }
            let found = rig.next_read().unwrap();
            assert_eq!(found.holes, []);
            let number = first_number(Ok(found));
            assert!(number == 0 || number == 1 && shard_hears, "after {turns}");
        }
    }
}

#[test]
fn a_rebuilt_index_is_not_read_by_the_layout_of_the_old_one() {
    let mut rig = Rig::new(options(1));
    let positions = rig.send(&queue(0), 0..6);
    rig.send(&queue(1), 6..9);
    let mut rig = Rig::open(rig.close(), options(1)).unwrap();
    // The new index lacks a record, so the second queue's entries move up.
    let last = positions[5] as usize;
    (rig.disk).damage(&path("commitlog", 0), |log| log[last..][..200].fill(0xEE));
    rig.disk.remove(&path("consumequeue", 0)).unwrap();
    assert!(rig.catalog.listings(&[FileStart(0)]).is_err());
    assert!(rig.segment_manager.tick());

    let request = ReadRequest::new(queue(1), QueueOffset(0), 3);
    assert!(rig.shards[0].read(request, ()).is_none());
    rig.run_shard_until_idle(0);
    assert!(matches!(rig.next_read(), Err(ReadError::Rebuilding(_))));
    assert_eq!(rig.numbers(&queue(1)), [6, 7, 8]);
}
