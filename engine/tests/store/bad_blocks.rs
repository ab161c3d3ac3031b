//! A block that cannot be read costs its own records. A disk that is away costs nothing.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::disk::Disk;
use ullage_engine::disk::sim::{Faults, SimDisk};
use ullage_engine::record::Record;
use ullage_engine::*;

use crate::rig::*;

const RECORD_BYTES: u64 = 1141;

fn roomy() -> Options {
    Options {
        file_bytes: 1 << 20,
        shard_memory_bytes: 16 << 20,
        ..options(1)
    }
}

/// One sealed file of so many messages.
fn sealed(count: u64) -> Rig {
    let mut rig = Rig::new(roomy());
    assert_eq!(
        rig.send(&queue(0), 0..count)[count as usize - 1],
        (count - 1) * RECORD_BYTES
    );
    Rig::open(rig.close(), roomy()).unwrap()
}

fn spoil(disk: &SimDisk, blocks: Range<u64>) {
    blocks.for_each(|block| disk.spoil_sector(&path("commitlog", 0), block * 4096 + 600));
}

/// The messages that have a byte in these blocks.
fn on_blocks(blocks: Range<u64>, count: u64) -> Vec<u64> {
    let end = (blocks.end * 4096).div_ceil(RECORD_BYTES);
    Vec::from_iter(blocks.start * 4096 / RECORD_BYTES..end.min(count))
}

/// A consumer that pulls again a second after each failure.
#[derive(Default)]
struct Consumer {
    next: QueueOffset,
    numbers: Vec<u64>,
    holes: Vec<u64>,
    failures: u32,
}

impl Consumer {
    /// Returns whether it reached the queue's end within so many seconds.
    fn run(&mut self, rig: &mut Rig, seconds: u32) -> bool {
        let limit = self.failures + seconds;
        while self.failures < limit {
            let Ok(found) = rig.read(ReadRequest::new(queue(0), self.next, 32)) else {
                self.failures += 1;
                // The rig does a few reads with each wait, and a disk does many in a second.
                (0..20).for_each(|_| rig.wait(Duration::from_millis(50)));
                continue;
            };
            self.numbers
                .extend(Record::all(&found.records).map(|it| number(&it)));
            self.holes
                .extend(found.holes.iter().flat_map(|it| it.start.0..it.end.0));
            self.next = found.next;
            if self.next == found.bounds.end {
                return true;
            }
        }
        false
    }

    #[track_caller]
    fn finish(mut self, rig: &mut Rig, lost: &[u64]) -> u32 {
        assert!(self.run(rig, 60), "stuck at {}", self.next);
        assert_eq!(self.holes, lost);
        let others = (0..self.next.0).filter(|number| !lost.contains(number));
        assert_eq!(self.numbers, Vec::from_iter(others));
        self.failures
    }
}

#[test]
fn a_bad_block_is_stepped_over_in_bounded_time_and_costs_only_its_records() {
    // The first block, the last, a run of them, and the only one.
    for (count, blocks) in [(300, 0..1), (300, 83..84), (300, 20..52), (2, 0..1)] {
        for restarts in [false, true] {
            let mut rig = sealed(count);
            spoil(&rig.disk, blocks.clone());
            if restarts {
                rig = Rig::open(rig.close(), roomy()).unwrap();
            }
            let lost = on_blocks(blocks.clone(), count);
            let seconds = Consumer::default().finish(&mut rig, &lost);
            assert!(seconds >= 10, "the disk had only {seconds} s to recover");
            let seconds = Consumer::default().finish(&mut rig, &lost);
            assert_eq!(seconds, 0, "a second group does not wait again");

            rig.disk.heal_sectors(&path("commitlog", 0));
            Consumer::default().finish(&mut rig, &[]);
        }
    }
}

#[test]
fn a_file_that_cannot_be_read_anywhere_holds_its_readers_up_for_minutes_and_not_for_ever() {
    let mut rig = sealed(300);
    rig.send(&queue(0), 300..310);
    spoil(&rig.disk, 0..84);
    let mut consumer = Consumer::default();
    assert!(!consumer.run(&mut rig, 280));
    consumer.finish(&mut rig, &Vec::from_iter(0..300));
}

#[test]
fn a_bad_block_in_the_middle_of_a_long_record_of_the_open_file_is_found() {
    let mut rig = Rig::new(roomy());
    for number in 0..10 {
        rig.submit(&queue(0), number, &body(number, 16_000), "");
        rig.outcome().unwrap();
    }
    // The newest records leave memory.
    rig.wait(Duration::from_secs(6));
    spoil(&rig.disk, 14..15);
    Consumer::default().finish(&mut rig, &[3]);
}

#[test]
fn a_block_that_recovers_soon_and_a_disk_that_is_away_for_long_cost_nothing() {
    for count in [2, 300] {
        let (mut rig, mut consumer) = (sealed(count), Consumer::default());
        // This brings the index into memory, so that what fails is the log.
        let listing = ReadRequest::listing(queue(0), QueueOffset(0), 1);
        rig.read(listing).unwrap();
        spoil(&rig.disk, 0..1);
        assert!(!consumer.run(&mut rig, 8));
        rig.disk.set_faults(Faults {
            read_error: 1.0,
            ..Faults::default()
        });
        rig.disk.heal_sectors(&path("commitlog", 0));
        assert!(!consumer.run(&mut rig, 600));
        rig.disk.set_faults(Faults::default());
        consumer.finish(&mut rig, &[]);
    }
}

#[test]
fn an_outage_of_any_length_at_any_point_of_a_start_costs_nothing() {
    for (count, reads) in [(2, 15), (2, 60), (100, 15), (100, 60)] {
        for first in 0..25 {
            let mut rig = Rig::new(roomy());
            rig.send(&queue(0), 0..count);
            let disk = rig.cut_power();
            disk.fail_reads(first..first + reads);
            // A service manager starts it again.
            let mut starts = (0..100).filter_map(|_| Rig::open(disk.clone(), roomy()).ok());
            let mut rig = starts.next().unwrap();
            disk.fail_reads(0..0);
            let expected = Vec::from_iter(0..count);
            assert_eq!(rig.numbers(&queue(0)), expected, "{reads} from {first}");
            let damaged = Path::new(ROOT).join("config/queues.json.damaged");
            assert!(!disk.exists(&damaged).unwrap(), "{reads} from {first}");
        }
    }
}

#[test]
fn a_run_of_bad_blocks_in_a_file_that_is_scanned_does_not_stop_a_start() {
    let mut rig = Rig::new(roomy());
    rig.send(&queue(0), 0..300);
    let disk = rig.cut_power();
    spoil(&disk, 20..52);
    let mut rig = Rig::open(disk, roomy()).unwrap();
    Consumer::default().finish(&mut rig, &on_blocks(20..52, 300));
}

#[test]
fn rebuilding_an_index_keeps_the_records_between_two_bad_blocks() {
    let rig = sealed(300);
    spoil(&rig.disk, 10..11);
    spoil(&rig.disk, 50..51);
    rig.disk.spoil_sector(&path("index", 0), 0);
    let mut rig = Rig::open(rig.close(), roomy()).unwrap();
    assert_eq!(rig.report.scanned_files, 1);
    let lost = [on_blocks(10..11, 300), on_blocks(50..51, 300)].concat();
    Consumer::default().finish(&mut rig, &lost);
}

#[test]
fn a_look_up_tells_a_bad_block_from_a_disk_that_is_away() {
    let rig = sealed(2);
    rig.disk.fail_reads(0..1000);
    assert!(rig.catalog.read_record(LogOffset(0)).is_err());
    rig.disk.fail_reads(0..0);
    assert!(rig.catalog.read_record(LogOffset(0)).unwrap().is_some());
    spoil(&rig.disk, 0..1);
    assert_eq!(rig.catalog.read_record(LogOffset(0)).unwrap(), None);
}

#[test]
fn a_bad_block_in_a_saved_files_spare_does_not_stop_its_saves() {
    let disk = new_disk(1);
    let volume = Volume::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap();
    let saved = SavedFile::new(&volume, "a.json");
    saved.save_json(1, &1).unwrap();
    disk.spoil_sector(&saved.path().with_added_extension("tmp"), 0);
    saved.save_json(1, &2).unwrap();
    assert_eq!(saved.load_json(1).unwrap(), Some(2));
}

#[test]
fn a_log_file_that_someone_deletes_is_stepped_over_and_can_expire() {
    let mut rig = sealed(300);
    rig.send(&queue(0), 300..310);
    rig.disk.remove(&path("commitlog", 0)).unwrap();
    Consumer::default().finish(&mut rig, &Vec::from_iter(0..300));

    rig.disk.remove(&path("consumequeue", 0)).unwrap();
    assert_eq!(rig.catalog.files().unwrap().len(), 2);
    rig.catalog.listings(&[FileStart(0)]).unwrap();
    rig.segment_manager
        .retire(&[FileStart(0)], Vec::new())
        .unwrap();
}

#[test]
fn a_log_whose_disk_is_unmounted_is_not_taken_for_deleted() {
    let (mut rig, mut consumer) = (sealed(300), Consumer::default());
    let log = Path::new(ROOT).join("commitlog");
    let names = rig.disk.list(&log).unwrap();
    let elsewhere = Path::new("/");
    for name in &names {
        rig.disk
            .rename(&log.join(name), &elsewhere.join(name))
            .unwrap();
    }
    assert!(!consumer.run(&mut rig, 100));
    for name in &names {
        rig.disk
            .rename(&elsewhere.join(name), &log.join(name))
            .unwrap();
    }
    consumer.finish(&mut rig, &[]);
}
