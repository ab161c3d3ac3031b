//! The offline check and the scrub.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ullage_engine::inspection::{Pace, Part, Scrub};
use ullage_engine::*;

use crate::parsers::inspect;
use crate::rig::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn scrub_of(rig: &Rig) -> Scrub {
    let volume = Volume::open(Arc::new(rig.disk.clone()), Path::new(ROOT)).unwrap();
    Scrub::new(volume, rig.catalog.clone())
}

/// Three sealed files, and nothing else.
fn sealed_store() -> Rig {
    let mut rig = Rig::new(options(1));
    rig.send(&queue(0), 0..150);
    Rig::open(rig.close(), options(1)).unwrap()
}

#[test]
fn a_flipped_bit_anywhere_in_a_record_is_named_and_nothing_else_is() {
    let bytes = (0..92).chain([500]).chain(1110..1141);
    let cases = [(0, false), (0, true), (3, false), (7, true), (7, false)];
    for (byte, (victim, clean)) in bytes.zip(cases.into_iter().cycle()) {
        let mut rig = Rig::new(options(1));
        let at = rig.send(&queue(0), 0..8)[victim];
        let disk = if clean { rig.close() } else { rig.cut_power() };
        disk.damage(&path("commitlog", 0), |log| {
            log[at as usize + byte] ^= 1 << (byte % 8)
        });
        let offset = QueueOffset(victim as u64);
        let expected = [(Part::Log, Some(at), Some((queue(0), offset..offset + 1)))];
        let recovered = || Rig::open(disk.clone(), options(1)).unwrap().close();
        for (damage, records) in [inspect(&disk), inspect(&recovered())] {
            let found = damage.into_iter().map(|it| (it.part, it.byte, it.messages));
            assert_eq!(Vec::from_iter(found), expected, "byte {byte} of {victim}");
            assert_eq!(records.len(), 7);
        }
    }
}

#[test]
fn what_a_power_cut_leaves_is_not_damage() {
    for seed in 0..300 {
        let mut rig = Rig::open(new_disk(seed), options(1)).unwrap();
        rig.send(&queue(0), 0..3);
        rig.disk.cut_power_after(seed % 3);
        for number in 3..12 {
            rig.submit(&queue(0), number, &body(number, 700), "");
        }
        (0..5).for_each(|_| rig.drive(0));
        let disk = rig.cut_power();
        assert_eq!(inspect(&disk).0, [], "seed {seed}");
        let mut rig = Rig::open(disk, options(1)).unwrap();
        let served = rig.numbers(&queue(0)).len();
        let (damage, records) = inspect(&rig.close());
        // A later record of the torn write may have survived, and then consumers meet a gap.
        assert!(damage.iter().all(|it| it.part == Part::Queue), "{damage:?}");
        assert_eq!(records.len(), served, "seed {seed}");
    }
}

#[test]
fn the_scrub_reads_each_file_once_a_week_and_remembers_across_restarts() {
    let (rig, pace): (_, Pace) = (sealed_store(), Arc::new(|_| true));
    let files_due =
        |scrub: &mut Scrub, now| (0..9).filter(|_| scrub.check_next(now, &pace)).count();
    let now = rig.now.wall;
    assert!(scrub_of(&rig).check_next(now, &pace));

    let mut scrub = scrub_of(&Rig::open(rig.cut_power(), options(1)).unwrap());
    assert_eq!(files_due(&mut scrub, now), 2);
    assert_eq!(files_due(&mut scrub, now + 6 * DAY), 0);
    assert_eq!(files_due(&mut scrub, now + 7 * DAY), 3);
    assert_eq!(files_due(&mut scrub, now - 365 * DAY), 3);
}

#[test]
fn the_scrub_leaves_a_file_that_is_retired_under_it() {
    let rig = sealed_store();
    let mut scrub = scrub_of(&rig);
    let (segment_manager, reads) = (
        Mutex::new(rig.segment_manager),
        Arc::new(AtomicUsize::new(0)),
    );
    let counter = Arc::clone(&reads);
    let pace: Pace = Arc::new(move |bytes| {
        if bytes > 0 && counter.fetch_add(1, Ordering::Relaxed) == 0 {
            let mut segment_manager = segment_manager.lock().unwrap();
            segment_manager.retire(&[FileStart(0)], Vec::new()).unwrap();
        }
        true
    });
    assert!(scrub.check_next(rig.now.wall, &pace));
    assert_eq!(reads.load(Ordering::Relaxed), 1);
}
