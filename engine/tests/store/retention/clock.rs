//! A wall clock that jumps.

use std::time::Duration;

use ullage_engine::record::Record;
use ullage_engine::retention::{Ages, Obstacle, Reason};
use ullage_engine::{QueueOffset, ReadRequest, Timestamp};

use super::model::*;
use crate::rig::{Rig, options, queue};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// After how many hours each file has gone, if a deletion is asked for every hour.
fn lifetimes(model: &mut Model) -> Vec<(u64, u32)> {
    let mut gone = Vec::new();
    for hour in 0..100 {
        gone.extend(numbers(&model.round(true)).into_iter().map(|it| (it, hour)));
        model.now = model.now + HOUR;
    }
    gone
}

fn two_files() -> Model {
    let mut model = Model::new(rules()).with(1, 70 * HOUR).with(1, 10 * HOUR);
    model.round(false);
    model
}

#[test]
fn files_age_as_if_the_clock_had_not_jumped() {
    for jumps in [&[1][..], &[-1], &[1, -1], &[-1, 1]] {
        for is_stopped in [false, true] {
            let mut model = two_files();
            for years in jumps {
                model.now.wall.0 += years * YEAR.as_millis() as i64;
                if is_stopped {
                    model.restart(model.now.wall);
                }
                assert_eq!(numbers(&model.round(true)), [0; 0]);
            }
            model.restart(model.now.wall);
            assert_eq!(lifetimes(&mut model), [(0, 2), (1, 62)], "{jumps:?}");
        }
    }
}

#[test]
fn a_file_with_a_wrong_store_time_is_kept_as_long_as_any_other() {
    for years in [1, -1] {
        let mut model = two_files();
        let wrong = Timestamp(model.now.wall.0 + years * YEAR.as_millis() as i64);
        model.add(GIB, Some(wrong));
        model.round(false);
        model.now = model.now + HOUR;
        model.add(GIB, Some(model.now.wall));
        model.restart(model.now.wall);
        assert_eq!(lifetimes(&mut model), [(0, 1), (1, 61), (2, 71), (3, 72)]);
    }
}

#[test]
fn a_store_that_comes_with_times_from_the_future_expires_too() {
    let mut model = Model::new(rules()).with(1, 10 * HOUR);
    model.add(GIB, Some(model.now.wall + YEAR));
    model.policy.ages = Ages::default();
    assert_eq!(lifetimes(&mut model), [(0, 62), (1, 72)]);
}

#[test]
fn a_short_stop_ages_files_and_a_long_one_only_once_the_clock_is_trusted() {
    let mut model = two_files();
    model.restart(model.now.wall + HOUR);
    assert_eq!(lifetimes(&mut model), [(0, 1), (1, 61)]);

    let mut model = two_files();
    model.restart(model.now.wall + 20 * HOUR);
    assert_eq!(model.round(true).obstacle, Some(Obstacle::ClockJump));
    model.policy.ages.trust_clock(&model.files);
    assert_eq!(lifetimes(&mut model), [(0, 0), (1, 42)]);
}

#[test]
fn held_expiry_does_not_stop_deletion_for_space() {
    let mut model = Model::new(rules()).with(87, HOUR);
    model.now.wall = model.now.wall + YEAR;
    let decision = model.round(false);
    let reasons = Vec::from_iter(decision.retire.iter().map(|it| it.reason));
    assert_eq!(reasons, [Reason::DiskPressure; 2]);
}

/// Messages 0 to 99 are sent a second apart, and number 40 while the clock is wrong.
fn with_one_wrong_time(years: i64) -> (Rig, Timestamp) {
    let mut rig = Rig::new(options(1));
    rig.now.wall = time("2030-06-10T12:00Z");
    let began = rig.now.wall;
    for number in 0..100 {
        let error = i64::from(number == 40) * years * YEAR.as_millis() as i64;
        rig.now.wall.0 += error;
        rig.send(&queue(0), number..number + 1);
        rig.now.wall.0 -= error;
        rig.now = rig.now + SECOND;
    }
    (rig, began)
}

#[test]
fn one_wrong_store_time_changes_no_other_and_misleads_no_search() {
    for years in [1, -1] {
        let (mut rig, began) = with_one_wrong_time(years);
        for _hot_and_cold in 0..2 {
            let now = began + 100 * SECOND;
            for offset in (0..100).filter(|offset| !(40..=41).contains(offset)) {
                let time = began + SECOND * offset;
                let request = ReadRequest {
                    not_before: Some(time),
                    now: Some(now),
                    ..ReadRequest::new(queue(0), QueueOffset(0), 1)
                };
                let found = rig.read(request).unwrap();
                let record = Record::parse(&found.records).unwrap();
                assert_eq!(
                    (record.queue_offset().0, record.stored_at()),
                    (offset.into(), time)
                );
            }
            rig = Rig::open(rig.close(), options(2)).unwrap();
        }
    }
}

#[test]
fn a_jump_ahead_ends_no_lifetime() {
    let (mut rig, _) = with_one_wrong_time(1);
    let (right, shard) = (rig.now, &mut rig.shards[0]);
    assert_eq!(shard.ttl_cutoff(HOUR, right), right.wall - HOUR);
    let mut ahead = right;
    ahead.wall = right.wall + YEAR;
    assert_eq!(shard.ttl_cutoff(HOUR, ahead), right.wall - HOUR);
    // By then all that was stored before the jump is too old on either clock.
    assert_eq!(shard.ttl_cutoff(HOUR, ahead + HOUR), ahead.wall);
}
