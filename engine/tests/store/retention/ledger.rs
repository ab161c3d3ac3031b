//! Who loses what, and the record of it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ullage_engine::retention::{Ledger, Loss, Readers, Reason, Undelivered, unread};
use ullage_engine::{QueueKey, QueueOffset, SavedFile, Timestamp, Volume};

use super::model::{HOUR, MINUTE};
use crate::rig::{ROOT, new_disk, queue};

fn loss(id: u32, range: Range<u64>, reason: Reason, minutes: u32) -> Loss {
    let offsets = QueueOffset(range.start)..QueueOffset(range.end);
    let time = Timestamp(0) + minutes * MINUTE;
    Loss::new(Some("billing".into()), queue(id), offsets, reason, time)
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
fn what_a_reset_skips_counts_each_time_and_hides_no_later_loss() {
    let reset = |range, by: &str| Loss {
        by: Some(by.into()),
        ..loss(0, range, Reason::Reset, 0)
    };
    let mut ledger = Ledger::default();
    for loss in [
        reset(0..10, "ann"),
        reset(10..20, "ann"),
        reset(20..30, "bob"),
        reset(0..20, "ann"),
        loss(0, 0..30, Reason::GroupDeleted, 0),
        loss(0, 0..25, Reason::Expired, 0),
    ] {
        assert_eq!(ledger.record(vec![loss.clone()]), [loss]);
    }
    assert_eq!(
        spans(ledger.entries()),
        [(0, 20), (20, 30), (0, 20), (0, 30), (0, 25)]
    );
    let first = ledger.entries().next().unwrap().to_string();
    assert!(first.ends_with("reset past them, by ann"), "{first}");
}

#[test]
fn undelivered_messages_are_one_entry_for_each_topic_however_they_were_mixed() {
    let undelivered = |offset: u64| Loss {
        group: None,
        undelivered: Some(Undelivered {
            topic: ["even", "odd"][offset as usize % 2].into(),
            messages: 1,
        }),
        ..loss(0, offset..offset + 1, Reason::TopicDeleted, 0)
    };
    let mut ledger = Ledger::default();
    ledger.record(vec![undelivered(500)]);
    assert_eq!(ledger.record(vec![undelivered(500)]), []);
    for offset in (0..500).rev() {
        ledger.record(vec![undelivered(offset)]);
    }
    let entries = ledger.entries().map(|it| (&**it.topic(), it.messages()));
    assert_eq!(Vec::from_iter(entries), [("even", 251), ("odd", 250)]);
    assert_eq!(spans(ledger.entries()), [(0, 501), (1, 500)]);
}

#[test]
fn the_topic_with_the_most_entries_gives_up_its_oldest_and_they_are_still_counted() {
    let mut ledger = Ledger::default();
    let rare = Loss {
        queue: QueueKey::new("rare", 0),
        ..loss(0, 0..1, Reason::Expired, 0)
    };
    ledger.record(vec![rare.clone()]);
    for id in 1..50_000 {
        ledger.record(vec![loss(id, 0..3, Reason::Expired, 0)]);
    }
    assert_eq!(ledger.forgotten_messages(), 0);
    ledger.record(vec![loss(0, 0..3, Reason::Expired, 1)]);
    assert_eq!(
        (ledger.entries().count(), ledger.forgotten_messages()),
        (45_000, 5001 * 3)
    );
    let oldest = ledger.entries().take(2).map(|it| it.queue.clone());
    assert_eq!(Vec::from_iter(oldest), [rare.queue.clone(), queue(5002)]);
    assert_eq!(ledger.record(vec![rare]), []);
}

#[test]
fn no_number_of_intended_losses_pushes_out_another() {
    let (mut ledger, real) = (Ledger::default(), loss(0, 0..3, Reason::Damaged, 0));
    ledger.record(vec![real.clone()]);
    let deleted = (0..60_000).map(|number| Loss {
        queue: QueueKey::new(&*format!("topic-{number}"), 0),
        ..loss(0, 0..1, Reason::TopicDeleted, 1)
    });
    ledger.record(deleted.collect());
    assert_eq!(ledger.entries().next(), Some(&real));
    assert_eq!(ledger.forgotten_messages(), 15_000);
}

#[test]
fn a_ledger_of_version_1_loads() {
    let volume = Volume::open(Arc::new(new_disk(1)), Path::new(ROOT)).unwrap();
    let data = serde_json::json!({"forgottenMessages": 7, "entries": [
        {"group": "billing", "topic": "orders", "queue": 0, "from": 5, "to": 9, "reason": "expired", "time": 0}
    ]});
    let file = SavedFile::new(&volume, "losses.json");
    file.save_json(1, &data).unwrap();
    let mut ledger = Ledger::load(&volume).unwrap();
    assert_eq!(ledger.forgotten_messages(), 7);
    let news = ledger.record(vec![loss(0, 0..12, Reason::Expired, 0)]);
    assert_eq!(spans(&news), [(0, 5), (9, 12)]);
    assert_eq!(spans(ledger.entries()), [(0, 12)]);
}

#[test]
fn a_saved_ledger_survives_a_power_cut() {
    let (disk, mut ledger) = (new_disk(1), Ledger::default());
    let open = || Volume::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap();
    let unclaimed = Loss {
        group: None,
        ..loss(1, 0..9, Reason::RetentionBytes, 7)
    };
    let reset = Loss {
        by: Some("ann".into()),
        ..loss(2, 0..9, Reason::Reset, 8)
    };
    ledger.record(vec![loss(0, 5..9, Reason::Expired, 3), unclaimed, reset]);
    ledger.save(&open()).unwrap();
    disk.power_cycle();
    assert!(
        Ledger::load(&open())
            .unwrap()
            .entries()
            .eq(ledger.entries())
    );
}
