//! When the disk reaches each limit.

use std::time::Duration;

use ullage_engine::retention::{IngestHistory, Level, Rules, time_to_limit};

use super::model::*;

fn forecast(model: &Model, rules: &Rules, bytes_per_second: u64) -> [Option<Duration>; 3] {
    let survey = model.survey(false);
    Level::ALL.map(|level| {
        time_to_limit(
            rules,
            &survey,
            level,
            bytes_per_second as f64,
            model.now.wall,
        )
    })
}

#[test]
fn the_forecast_is_what_then_happens() {
    // Without force, the disk goes on to the last limit.
    let rules = Rules {
        force: false,
        ..rules()
    };
    let mut model = Model::new(rules.clone())
        .with(10, 70 * HOUR)
        .with(20, 10 * HOUR);
    model.foreign_bytes = 10 * GIB;
    model.load.ingest_bytes_per_second = GIB / 3600;
    for (level, foreseen) in Level::ALL
        .into_iter()
        .zip(forecast(&model, &rules, GIB / 3600))
    {
        while !rules.limits.is_past(level, model.survey(false).space) {
            model.pass(10 * MINUTE);
        }
        let (foreseen, actual) = (foreseen.unwrap(), model.now.steady);
        assert!(
            foreseen.abs_diff(actual) < 2 * HOUR,
            "{level:?}: {foreseen:?}, but {actual:?}"
        );
    }
}

#[test]
fn a_limit_that_expiry_or_the_cap_keeps_away_is_never_reached() {
    let model = Model::new(rules()).with(20, HOUR);
    let per_day = |gib| gib * GIB / 86_400;
    assert_eq!(forecast(&model, &rules(), 0), [None; 3]);
    assert_eq!(forecast(&model, &rules(), per_day(15)), [None; 3]);
    // Four days' worth is on the disk just before a window, and three if files go at any hour.
    let reached = forecast(&model, &rules(), per_day(20)).map(|time| time.is_some());
    assert_eq!(reached, [true, false, false]);
    let capped = Rules {
        max_log_bytes: Some(50 * GIB),
        ..rules()
    };
    assert_eq!(forecast(&model, &capped, per_day(500)), [None; 3]);
}

#[test]
fn a_limit_that_is_passed_is_reached_now() {
    let mut model = Model::new(rules()).with(10, HOUR);
    model.foreign_bytes = 77 * GIB;
    assert_eq!(
        forecast(&model, &rules(), 0),
        [Some(Duration::ZERO), Some(Duration::ZERO), None]
    );
}

#[test]
fn the_rate_is_that_of_the_last_day_also_after_a_restart() {
    let model = Model::new(rules()).with(50, 40 * HOUR).with(10, 10 * HOUR);
    let (mut now, mut written) = (model.now.wall, 0);
    let mut history = IngestHistory::new(&model.files, now);
    assert_eq!(history.bytes_per_second(0, now) as u64, GIB / 3600);
    for _ in 0..25 * 60 {
        (now, written) = (now + MINUTE, written + 60 * MIB);
        history.note(written, now);
    }
    assert_eq!(history.bytes_per_second(written, now) as u64, MIB);
}
