//! Retiring and freeing a store's files, on the simulated disk.

use std::path::Path;
use std::time::Duration;

use ullage_engine::disk::Disk;
use ullage_engine::disk::sim::{Faults, SimDisk};
use ullage_engine::retention::{Load, Reclaim, Step, Urgency};
use ullage_engine::{FileStart, QueueOffset};

use crate::rig::*;

const SENT: u64 = 300;

/// Several sealed files, all of one queue.
fn filled(seed: u64) -> Rig {
    let mut rig = Rig::open(new_disk(seed), options(1)).unwrap();
    rig.send(&queue(0), 0..SENT);
    Rig::open(rig.close(), options(1)).unwrap()
}

fn names(disk: &SimDisk, directory: &str) -> Vec<String> {
    let mut names = disk.list(&Path::new(ROOT).join(directory)).unwrap();
    names.retain(|name| name != "ULLAGE");
    names
}

fn oldest(rig: &Rig, count: usize) -> Vec<FileStart> {
    let files = rig.catalog.files().unwrap();
    files.iter().take(count).map(|file| file.start).collect()
}

/// The offset at which the queue would start without the files.
fn start_without(rig: &Rig, files: &[FileStart]) -> u64 {
    rig.shards[0]
        .ranges_in(&rig.catalog.listings(files).unwrap())
        .last()
        .unwrap()
        .2
        .end
        .0
}

fn retire(rig: &mut Rig, files: &[FileStart]) -> Result<(), Box<dyn std::error::Error>> {
    let ranges = rig.shards[0]
        .ranges_in(&rig.catalog.listings(files)?)
        .into_iter();
    let starts = ranges.map(|(_, queue, range)| (queue, range.end)).collect();
    let outcome = rig.segment_manager.retire(files, starts);
    rig.do_one_job();
    Ok(outcome?)
}

/// Does the jobs, and says whether it could finish them.
fn reclaim(rig: &mut Rig) -> bool {
    rig.do_one_job();
    let (mut reclaim, mut now) = (Reclaim::new(true), Duration::ZERO);
    rig.reclaim_jobs
        .drain(..)
        .for_each(|reclaim_job| reclaim.push(reclaim_job));
    while now < Duration::from_secs(10) {
        let outcome = match reclaim.poll(Urgency::Prompt, Load::default(), now) {
            Ok(Step::PunchAndSync(path, range)) => rig.disk.punch(&path, range),
            Ok(Step::Unlink(path)) => rig.disk.remove(&path),
            Err(Some(due)) => {
                now = due;
                continue;
            }
            Err(None) => return true,
        };
        match outcome {
            Ok(()) => reclaim.handle_done(now),
            Err(error) if error.is_not_found() => reclaim.handle_done(now),
            Err(_) => return false,
        }
    }
    false
}

#[track_caller]
fn assert_tidy(rig: &Rig) {
    assert_eq!(names(&rig.disk, "trash"), [""; 0]);
    let log = names(&rig.disk, "commitlog");
    assert_eq!(names(&rig.disk, "consumequeue"), log);
    assert_eq!(names(&rig.disk, "index"), log);
}

#[test]
fn a_file_goes_with_its_indexes_and_the_queue_starts_after_it() {
    let mut rig = filled(1);
    let files = oldest(&rig, 2);
    let start = start_without(&rig, &files);
    let bytes: u64 = rig.catalog.files().unwrap()[..2]
        .iter()
        .map(|file| file.bytes)
        .sum();
    let used = |rig: &Rig| rig.disk.space(Path::new(ROOT)).unwrap().used_bytes;
    let before = used(&rig);

    retire(&mut rig, &files).unwrap();
    assert_eq!(names(&rig.disk, "trash").len(), 6);
    assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(start..SENT));
    assert!(reclaim(&mut rig));
    assert_tidy(&rig);
    assert!(before - used(&rig) >= bytes);
}

#[test]
fn offsets_go_on_after_every_file_has_expired() {
    let mut rig = filled(1);
    let files = oldest(&rig, usize::MAX);
    retire(&mut rig, &files).unwrap();
    let mut rig = Rig::open(rig.cut_power(), options(2)).unwrap();
    assert!(rig.report.missing.is_empty());
    let positions = rig.send(&queue(0), 7..8);
    assert!(positions[0] > files.last().unwrap().0);
    assert_eq!(rig.read_all(&queue(0)), (vec![(SENT, 7)], vec![]));
}

#[test]
fn a_power_cut_at_any_step_leaves_whole_files_and_trash_that_is_picked_up() {
    let mut was_finished = false;
    for operations in 0..100 {
        let mut rig = filled(operations);
        let files = oldest(&rig, 2);
        let start = start_without(&rig, &files);
        rig.disk.cut_power_after(operations);
        let was_retired = retire(&mut rig, &files).is_ok();
        was_finished = was_retired && reclaim(&mut rig);

        let mut rig = Rig::open(rig.cut_power(), options(1)).unwrap();
        assert!(rig.report.missing.is_empty(), "after {operations}");
        let first = rig.shards[0].bounds("orders", 0).start;
        assert!(
            first.0 == start || first.0 == 0 && !was_retired,
            "after {operations}"
        );
        assert_eq!(
            rig.numbers(&queue(0)),
            Vec::from_iter(first.0..SENT),
            "after {operations}"
        );

        // The next round finishes the job, and charges nobody for what had left the queue.
        let ranges = rig.shards[0].ranges_in(&rig.catalog.listings(&files).unwrap());
        let lost = ranges
            .iter()
            .flat_map(|(.., range)| range.start.0..range.end.0);
        assert_eq!(
            Vec::from_iter(lost),
            Vec::from_iter(first.0..start),
            "after {operations}"
        );
        retire(&mut rig, &files).unwrap();
        rig.segment_manager.tick();
        assert!(reclaim(&mut rig));
        assert_tidy(&rig);
        assert_eq!(rig.shards[0].bounds("orders", 0).start, QueueOffset(start));
    }
    assert!(
        was_finished,
        "the last cuts should come after the last step"
    );
}

#[test]
fn nothing_is_freed_until_the_move_to_the_trash_is_durable() {
    let mut rig = filled(1);
    let files = oldest(&rig, 1);
    assert!(reclaim(&mut rig));
    rig.disk.set_faults(Faults {
        sync_error: 1.0,
        ..Faults::default()
    });
    // With no starts to save, the first sync is that of the trash.
    assert!(rig.segment_manager.retire(&files, Vec::new()).is_err());
    rig.do_one_job();
    assert_eq!(
        (names(&rig.disk, "trash").len(), rig.reclaim_jobs.len()),
        (3, 0)
    );

    rig.disk.set_faults(Faults::default());
    assert!(rig.segment_manager.tick() && reclaim(&mut rig));
    assert_tidy(&rig);
}

#[test]
fn nothing_is_freed_while_a_shard_can_still_read_it() {
    let mut rig = filled(1);
    rig.segment_manager
        .retire(&oldest(&rig, 1), Vec::new())
        .unwrap();
    let output = rig.segment_manager.take_output();
    rig.reclaim_jobs = output.reclaim_jobs.clone();
    assert!(!reclaim(&mut rig));
    assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..SENT));

    output
        .events
        .into_iter()
        .for_each(|event| rig.shards[0].handle_segment_event(event, rig.now));
    rig.reclaim_jobs = output.reclaim_jobs;
    assert!(reclaim(&mut rig));
    assert_tidy(&rig);
}

#[test]
fn files_are_retired_with_no_byte_free_or_the_quota_used_up() {
    for quota in [false, true] {
        let mut rig = filled(1);
        if quota {
            rig.disk.use_quota();
        }
        rig.disk.set_free_bytes(0);
        let files = oldest(&rig, 2);
        // So many queues make the checkpoint grow, which takes the reserve.
        let starts = (1..500).map(|id| (queue(id), QueueOffset(1))).collect();
        rig.segment_manager.retire(&files, starts).unwrap();
        assert!(reclaim(&mut rig));
        assert_tidy(&rig);
    }
}

#[test]
fn the_unused_tail_of_a_sealed_file_counts_as_trash_and_not_as_log() {
    let options = ullage_engine::Options {
        file_bytes: 1 << 20,
        ..options(1)
    };
    let mut rig = Rig::new(options);
    rig.send(&queue(0), 0..1);
    rig.shards[0].seal_open_file();
    rig.wait(Duration::ZERO);
    assert!(rig.catalog.files().unwrap()[0].bytes < 64 << 10);
    assert_eq!(rig.reclaim_jobs[0].range, 4096..1 << 20);
}
