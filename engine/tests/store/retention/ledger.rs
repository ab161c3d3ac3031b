//! Who loses what, and the record of it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ullage_engine::retention::{Ledger, Loss, Readers, Reason, unread};
use ullage_engine::{QueueOffset, Timestamp, Volume};

use super::model::{HOUR, MINUTE};
use crate::rig::{ROOT, new_disk, queue};

fn loss(id: u32, range: Range<u64>, reason: Reason, minutes: u32) -> Loss {
    Loss {
        group: Some("billing".into()),
        queue: queue(id),
        from: QueueOffset(range.start),
        to: QueueOffset(range.end),
        reason,
        time: Timestamp(0) + minutes * MINUTE,
    }
}

fn spans<'a>(losses: impl IntoIterator<Item = &'a Loss>) -> Vec<(u64, u64)> {
    losses
        .into_iter()
        .map(|loss| (loss.from.0, loss.to.0))
        .collect()
}

#[test]
fn each_group_loses_what_lies_past_its_offset() {
    let at = |id, offset| [(id, QueueOffset(offset))].into();
    let groups = [
        ("ahead", at(0, 500)),
        ("behind", at(0, 3)),
        ("elsewhere", at(1, 150)),
        ("inside", at(0, 150)),
    ];
    let readers = Readers::from([(
        "orders".into(),
        groups.map(|(name, at)| (name.into(), at)).into(),
    )]);
    let range = QueueOffset(100)..QueueOffset(200);
    let lost = |readers, reason| unread(readers, &queue(0), &range, reason, Timestamp(0) + HOUR);
    assert_eq!(
        spans(&lost(&readers, Reason::Expired)),
        [(100, 200), (100, 200), (150, 200)]
    );

    // With no group at all, only what goes before its time is a loss.
    let nobody = Readers::new();
    assert_eq!(lost(&nobody, Reason::Expired), []);
    let early = lost(&nobody, Reason::DiskPressure);
    assert_eq!((spans(&early), &early[0].group), (vec![(100, 200)], &None));
}

#[test]
fn ranges_that_touch_are_one_entry_within_an_hour_and_for_one_reason() {
    let mut ledger = Ledger::default();
    ledger.record(vec![
        loss(0, 10..20, Reason::Expired, 0),
        loss(0, 0..10, Reason::Expired, 0),
    ]);
    let news = ledger.record(vec![loss(0, 20..30, Reason::Expired, 59)]);
    assert_eq!(spans(&news), [(20, 30)]);
    ledger.record(vec![loss(0, 30..40, Reason::Expired, 61)]);
    ledger.record(vec![loss(0, 40..50, Reason::DiskPressure, 61)]);
    ledger.record(vec![loss(1, 50..60, Reason::DiskPressure, 61)]);
    assert_eq!(
        spans(ledger.entries()),
        [(0, 30), (30, 40), (40, 50), (50, 60)]
    );
}

#[test]
fn a_message_counts_once_however_often_and_for_whatever_reason_it_is_reported() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut ledger, mut lost, mut warned) = (Ledger::default(), BTreeSet::new(), 0);
        for round in 0..10 {
            let losses = [(); 3].map(|()| {
                let (id, from) = (random.u32(..2), random.u64(..100));
                let range = from..from + random.u64(1..20);
                lost.extend(range.clone().map(|offset| (id, offset)));
                loss(
                    id,
                    range,
                    [Reason::Expired, Reason::Damaged][random.usize(..2)],
                    round * 25,
                )
            });
            warned += ledger
                .record(losses.into())
                .iter()
                .map(Loss::messages)
                .sum::<u64>();
        }
        let offsets = |loss: &Loss| {
            let id = loss.queue.id;
            (loss.from.0..loss.to.0).map(move |offset| (id, offset))
        };
        let mut recorded = Vec::from_iter(ledger.entries().flat_map(offsets));
        recorded.sort();
        assert_eq!(warned, lost.len() as u64, "seed {seed}");
        assert_eq!(recorded, Vec::from_iter(lost), "seed {seed}");
    }
}

#[test]
fn the_oldest_entries_give_way_and_are_still_counted() {
    let mut ledger = Ledger::default();
    ledger.record(
        (0..50_000)
            .map(|id| loss(id, 0..3, Reason::Expired, 0))
            .collect(),
    );
    assert_eq!(ledger.forgotten_messages(), 0);
    ledger.record(
        (0..100)
            .map(|id| loss(id, 5..6, Reason::Expired, 1))
            .collect(),
    );
    assert_eq!(
        (ledger.entries().count(), ledger.forgotten_messages()),
        (50_000, 300)
    );
    assert_eq!(ledger.entries().next().unwrap().queue, queue(100));
}

#[test]
fn a_saved_ledger_survives_a_power_cut() {
    let (disk, mut ledger) = (new_disk(1), Ledger::default());
    let open = || Volume::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap();
    let unclaimed = Loss {
        group: None,
        ..loss(1, 0..9, Reason::RetentionBytes, 7)
    };
    ledger.record(vec![loss(0, 5..9, Reason::Expired, 3), unclaimed]);
    ledger.save(&open()).unwrap();
    disk.power_cycle();
    assert!(
        Ledger::load(&open())
            .unwrap()
            .entries()
            .eq(ledger.entries())
    );
}
