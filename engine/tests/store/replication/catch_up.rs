//! What a follower keeps, gets and gives up when it connects, and what it has when it is promoted.

use std::fs;
use std::path::Path;

use ullage_engine::disk::sim::SimDisk;
use ullage_engine::disk::{Access, BLOCK_BYTES, Disk};
use ullage_engine::migration::{Destination, StockMetadata, StockStore};
use ullage_engine::record::{Draft, blank_marker};
use ullage_engine::replication::{Quorum, ReplicaError};
use ullage_engine::*;

use super::pair::{Pair, open_replica};
use crate::rig::{ROOT, Rig, body, message, new_disk, options, path, queue};

const FIXED: Quorum = Quorum::Fixed { min_copies: 1 };

fn store_with(messages: u64) -> SimDisk {
    let mut rig = Rig::new(options(1));
    rig.send(&queue(0), 0..messages);
    rig.close()
}

fn first_file(disk: &SimDisk) -> Vec<u8> {
    let mut bytes = disk.peek(&path("commitlog", 0));
    bytes.resize(options(1).file_bytes as usize, 0);
    bytes
}

/// Imports two files of RocketMQ's, with forty messages, and moves the store to a simulated disk.
fn imported_store() -> SimDisk {
    let (directory, file_bytes) = (tempfile::tempdir().unwrap(), options(1).file_bytes);
    let [source, target] = ["stock", "imported"].map(|name| directory.path().join(name));
    fs::create_dir_all(source.join("commitlog")).unwrap();
    for (start, numbers) in [(0, 0..30), (file_bytes, 30..40)] {
        let (start, mut bytes) = (FileStart(start.into()), Vec::new());
        for number in numbers {
            let (body, at) = (body(number, 1024), bytes.len());
            let mut draft = Draft::of(&message(&queue(0), &body), &[]).unwrap();
            bytes.extend(draft.stamp(start.at(at as u32), QueueOffset(number), Timestamp(1)));
            // RocketMQ's checksum covers only the body.
            let checksum = crc32fast::hash(&body) & 0x7FFF_FFFF;
            bytes[at + 8..at + 12].copy_from_slice(&checksum.to_be_bytes());
        }
        if start.0 == 0 {
            bytes.extend(blank_marker(file_bytes - bytes.len() as u32));
        }
        bytes.resize(file_bytes as usize, 0);
        fs::write(source.join("commitlog").join(start.to_string()), bytes).unwrap();
    }
    let metadata = StockMetadata {
        revived: Default::default(),
        topics: [("orders".to_owned(), 1)].into(),
        levels: [].into(),
        next_half: QueueOffset(0),
        ends: [].into(),
    };
    let destination = Destination::claim(&target, None, std::slice::from_ref(&source)).unwrap();
    let mut stock = StockStore::open(&source, &[]).unwrap();
    (stock.import(&destination, &metadata, Timestamp(2), &|_| {})).unwrap();
    destination.finish().unwrap();

    let disk = new_disk(1);
    for name in ["commitlog", "consumequeue", "index", "config"] {
        let directory = Path::new(ROOT).join(name);
        disk.create_dir(&directory).unwrap();
        for entry in fs::read_dir(target.join(name)).unwrap().map(Result::unwrap) {
            let file = disk.create(&directory.join(entry.file_name()), Access::Buffered);
            (file.unwrap().write_at(&fs::read(entry.path()).unwrap(), 0)).unwrap();
        }
    }
    disk
}

#[test]
fn an_empty_follower_gets_all_of_a_store_and_is_promoted_without_a_scan() {
    for (store, old_messages) in [(store_with(150), 150), (imported_store(), 40)] {
        let mut pair = Pair::new(store, new_disk(2), FIXED);
        pair.connect().unwrap();
        assert!(first_file(&pair.leader.disk) == first_file(&pair.follower_disk));
        pair.send(&queue(0), old_messages..220);
        pair.send(&queue(1), 0..5);

        let mut promoted = pair.promote();
        assert_eq!(promoted.report.scanned_files, 0);
        assert_eq!(promoted.numbers(&queue(0)), Vec::from_iter(0..220));
        assert_eq!(promoted.numbers(&queue(1)), Vec::from_iter(0..5));
    }
}

#[test]
fn a_follower_that_returns_gets_only_what_it_lacks() {
    for store in [store_with(150), imported_store()] {
        let mut pair = Pair::new(store, new_disk(2), FIXED);
        pair.connect().unwrap();
        pair.send(&queue(1), 0..30);
        pair.follower = open_replica(&pair.follower_disk);
        assert!(pair.connect().unwrap() < BLOCK_BYTES);
        assert_eq!(pair.promote().numbers(&queue(1)), Vec::from_iter(0..30));
    }
}

#[test]
fn a_follower_that_only_connects_again_does_not_read_its_open_file() {
    let mut pair = Pair::new(new_disk(1), new_disk(2), FIXED);
    pair.connect().unwrap();
    pair.send(&queue(0), 0..50);
    let before = pair.follower_disk.bytes_read();
    pair.connect().unwrap();
    assert!(pair.follower_disk.bytes_read() - before <= 3 * BLOCK_BYTES as u64);
    pair.send(&queue(0), 50..52);
    let mut promoted = pair.promote();
    assert_eq!(promoted.report.scanned_files, 0);
    assert_eq!(promoted.numbers(&queue(0)), Vec::from_iter(0..52));
}

/// The simulation's stores are so small that they are copied in one round.
#[test]
fn a_long_copy_follows_what_the_leader_writes_and_retires_meanwhile() {
    let mut pair = Pair::new(new_disk(1), new_disk(2), FIXED);
    for number in 0..600 {
        pair.leader
            .submit(&queue(0), number, &body(number, 15 << 10), "");
        pair.leader.outcome().unwrap();
    }
    let mut packets = 0;
    let meanwhile = |leader: &mut Rig| {
        packets += 1;
        if packets == 10 {
            // The follower has the first of these, and will never get the last.
            let files = Vec::from_iter((0..10).map(|it| FileStart(it * (64 << 10))));
            let starts = vec![(queue(0), QueueOffset(40))];
            leader.segment_manager.retire(&files, starts).unwrap();
            leader.send(&queue(0), 600..700);
        }
    };
    pair.connect_while(meanwhile).unwrap();
    assert!(!pair.follower_disk.exists(&path("commitlog", 0)).unwrap());
    assert_eq!(pair.promote().numbers(&queue(0)), Vec::from_iter(40..700));
}

#[test]
fn a_follower_with_another_log_keeps_it() {
    let mut pair = Pair::new(store_with(3), store_with(70), FIXED);
    assert!(matches!(pair.connect(), Err(ReplicaError::OtherLog)));
    assert_eq!(pair.promote().numbers(&queue(0)), Vec::from_iter(0..70));
}

/// A power cut under `ASYNC_FLUSH` can leave this: the file ends where it did, and lacks a sector.
#[test]
fn a_follower_gives_up_a_record_that_its_leader_has_lost_from_the_middle_of_a_file() {
    let mut pair = Pair::new(new_disk(1), new_disk(2), FIXED);
    pair.connect().unwrap();
    pair.send(&queue(0), 0..20);
    let (disk, log) = (pair.leader.disk.clone(), path("commitlog", 0));
    pair.leader.segment_manager_backlog = Some(Vec::new());
    pair.leader.owner(&queue(0)).seal_open_file();
    pair.leader.wait(std::time::Duration::ZERO);
    pair.pump();
    disk.damage(&log, |bytes| bytes[9 << 10..][..512].fill(0));

    let mut pair = Pair::new(disk, pair.follower_disk, FIXED);
    let left = pair.leader.read_all(&queue(0));
    assert_eq!(left.0.len(), 19);
    pair.connect().unwrap();
    assert!(first_file(&pair.leader.disk) == first_file(&pair.follower_disk));
    assert_eq!(pair.connect().unwrap(), 0);
    assert_eq!(pair.promote().read_all(&queue(0)), left);
}

#[test]
fn a_torn_record_is_cleared_for_good_wherever_the_power_fails_in_its_recovery() {
    for operations in 0.. {
        let mut rig = Rig::new(options(1));
        rig.send(&queue(0), 0..5);
        rig.submit(&queue(0), 5, &body(5, 15 << 10), "");
        let torn = rig.outcome().unwrap().log_offset.0 as usize;
        let disk = rig.cut_power();
        disk.damage(&path("commitlog", 0), |log| log[8 << 10..][..512].fill(0));
        disk.cut_power_after(operations);
        let is_recovered = Rig::open(disk.clone(), options(1)).is_ok();
        disk.power_cycle();

        let mut pair = Pair::new(disk, new_disk(2), FIXED);
        pair.connect().unwrap();
        let file = first_file(&pair.leader.disk);
        assert!(
            file[torn + 8..].iter().all(|&byte| byte == 0),
            "{operations}"
        );
        assert!(file == first_file(&pair.follower_disk), "{operations}");
        assert_eq!(pair.leader.numbers(&queue(0)), [0, 1, 2, 3, 4]);
        if is_recovered {
            break;
        }
    }
}
