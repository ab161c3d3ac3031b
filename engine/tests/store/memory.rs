//! What a shard keeps in memory for groups that are behind, and how it reads the rest.

use std::time::Duration;

use ullage_engine::record::Record;
use ullage_engine::{Options, QueueOffset, ReadRequest};

use crate::rig::*;

const EACH: u64 = 320;

fn rig_with(shard_backlog_memory_bytes: usize, shard_memory_bytes: usize) -> Rig {
    Rig::new(Options {
        file_bytes: 32 << 20,
        shard_memory_bytes,
        shard_backlog_memory_bytes,
        ..options(1)
    })
}

/// Gives each of the queues about 350 KiB, with their records in turn.
fn fill(rig: &mut Rig, ids: &[u32]) {
    for number in 0..EACH {
        let sent = rig.appended.len() + ids.len();
        for &id in ids {
            rig.submit(&queue(id), number, &body(number, 1024), "");
        }
        rig.run_until(|rig| rig.appended.len() == sent);
    }
    settle(rig, 6);
}

fn settle(rig: &mut Rig, seconds: u64) {
    rig.wait(Duration::from_secs(seconds));
    rig.wait(Duration::from_secs(1));
}

/// Reads a whole queue. Returns the bytes that came from the disk, and how many reads waited for it.
fn read_all(rig: &mut Rig, id: u32) -> (u64, usize) {
    let (before, mut waits) = (rig.disk.bytes_read(), 0);
    for offset in (0..EACH).step_by(8) {
        let request = ReadRequest::new(queue(id), QueueOffset(offset), 8);
        let at_once = rig.shards[0].read(request, ()).map(|((), found)| found);
        waits += usize::from(at_once.is_none());
        let found = at_once.unwrap_or_else(|| rig.next_read()).unwrap();
        assert!(
            Record::all(&found.records)
                .map(|it| number(&it))
                .eq(offset..offset + 8)
        );
        rig.wait(Duration::ZERO);
    }
    (rig.disk.bytes_read() - before, waits)
}

#[test]
fn a_backlog_stays_in_memory_until_its_groups_have_read_it() {
    let mut rig = rig_with(4 << 20, 256 << 10);
    rig.wanted_from.insert(queue(0), QueueOffset(0));
    rig.wanted_from.insert(queue(1), QueueOffset(EACH));
    fill(&mut rig, &[0, 1]);
    settle(&mut rig, 1800);
    assert_eq!(read_all(&mut rig, 0), (0, 0));

    rig.wanted_from.insert(queue(0), QueueOffset(EACH));
    settle(&mut rig, 1);
    assert!(read_all(&mut rig, 0).0 > 300 << 10);
}

#[test]
fn records_with_no_group_get_little_memory_and_not_for_long() {
    let mut rig = rig_with(4 << 20, 256 << 10);
    rig.wanted_from.insert(queue(0), QueueOffset(0));
    [0, 1, 2].into_iter().for_each(|id| fill(&mut rig, &[id]));
    assert_eq!(read_all(&mut rig, 2).0, 0);
    assert!(read_all(&mut rig, 1).0 > 0);

    settle(&mut rig, 600);
    assert_eq!(read_all(&mut rig, 0).0, 0);
    assert!(read_all(&mut rig, 2).0 > 300 << 10);
}

#[test]
fn records_with_no_group_give_way_to_older_ones_that_a_group_wants() {
    let mut rig = rig_with(3 << 20, 256 << 10);
    rig.wanted_from
        .extend([0, 2].map(|id| (queue(id), QueueOffset(0))));
    fill(&mut rig, &[0]);
    fill(&mut rig, &[1]);
    assert_eq!(read_all(&mut rig, 1).0, 0);
    fill(&mut rig, &[2; 7]);
    // The file is sealed by now, so its index comes from the disk.
    assert!(read_all(&mut rig, 0).0 < 16 << 10);
    assert!(read_all(&mut rig, 1).0 > 64 << 10);
}

#[test]
fn a_backlog_beyond_the_memory_comes_from_the_disk_and_then_from_memory() {
    let mut rig = rig_with(128 << 10, 1 << 20);
    rig.wanted_from.insert(queue(0), QueueOffset(0));
    fill(&mut rig, &[0]);
    assert!((50 << 10..150 << 10).contains(&read_all(&mut rig, 0).0));
}

#[test]
fn a_scattered_queue_is_read_ahead_and_in_sectors() {
    let mut rig = rig_with(0, 64 << 20);
    fill(&mut rig, &Vec::from_iter(0..40));
    let (bytes, waits) = read_all(&mut rig, 7);
    assert!(bytes < EACH * 1800, "{bytes} bytes were read");
    assert!(waits <= 2, "{waits} reads waited for the disk");
}
