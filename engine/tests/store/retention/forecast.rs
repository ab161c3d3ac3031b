//! What will be deleted, and when the disk reaches each limit.

use std::time::Duration;

use ullage_engine::FileStart;
use ullage_engine::retention::*;

use super::model::*;

fn forecast(model: &Model, rules: &Rules, bytes_per_second: u64) -> [Option<Duration>; 3] {
    let (policy, survey) = (
        Policy::new(rules.clone(), Ages::default()),
        model.survey(false),
    );
    let mut inquiry = model.holds.inquire(&model.contents, model.now.steady);
    done(policy.times_to_limits(
        &survey,
        bytes_per_second as f64,
        model.now.wall,
        &mut inquiry,
    ))
}

#[test]
fn the_plan_is_what_then_happens_when_a_limit_comes_before_the_window() {
    for (early, max_log_bytes) in [
        (Early::Any, None),
        (Early::Read, None),
        (Early::Never, None),
        (Early::Read, Some(80 * GIB)),
    ] {
        let rules = Rules {
            early,
            max_log_bytes,
            ..rules()
        };
        let mut model = Model::new(rules).with(2, 80 * HOUR).with(72, HOUR);
        model.contents.read = Vec::from_iter((0..74).step_by(2));
        model.load.ingest_bytes_per_second = GIB / 3700;
        let plan = model.plan(&[]);
        model.pass(17 * HOUR);

        let (planned, retired) = (&plan.decision.retire, &model.retired);
        assert_eq!(planned.len(), retired.len(), "{early:?}");
        assert_eq!(planned.len() > 2, early != Early::Never);
        for (planned, &(time, file, reason)) in planned.iter().zip(retired) {
            assert_eq!((planned.file, planned.reason), (file, reason));
            assert!(planned.time <= time && time.since(planned.time) < 15 * MINUTE);
        }
        let loses_unexpired = plan.losses.iter().any(|it| it.reason != Reason::Expired);
        assert_eq!(
            loses_unexpired,
            early == Early::Any || max_log_bytes.is_some()
        );
    }
}

#[test]
fn the_plan_has_the_open_files_that_will_be_sealed_and_expired_in_time() {
    let mut model = Model::new(Rules {
        reserved_time: 8 * HOUR,
        ..rules()
    });
    (0..2).for_each(|_| model.add(MIB, None));
    let unsealed = [(0, HOUR), (GIB, 18 * HOUR)].map(|(start, sealed_at)| Unsealed {
        start: FileStart(start),
        newest: model.now.wall,
        sealed_at,
    });
    let plan = model.plan(&unsealed);
    assert_eq!((numbers(&plan.decision), plan.losses.len()), (vec![0], 1));
}

#[test]
fn a_refusal_is_forecast_only_if_something_keeps_the_files() {
    for (early, retain_unconsumed, is_read, is_refused) in [
        (Early::Any, false, false, false),
        (Early::Any, true, false, true),
        (Early::Read, false, true, false),
        (Early::Read, false, false, true),
        (Early::Never, false, true, true),
    ] {
        let rules = Rules {
            early,
            retain_unconsumed,
            ..rules()
        };
        let mut model = Model::new(rules.clone()).with(80, HOUR);
        model.contents.read = Vec::from_iter((0..200).filter(|_| is_read));
        model.load.ingest_bytes_per_second = GIB / 1800;
        let foreseen = forecast(&model, &rules, GIB / 1800)[2];
        let mut actual = None;
        while actual.is_none() && model.now.steady < 6 * HOUR {
            model.pass(5 * MINUTE);
            actual = rules
                .limits
                .refusal(model.survey(false).space)
                .map(|_| model.now.steady);
        }
        assert_eq!(
            (foreseen.is_some(), actual.is_some()),
            (is_refused, is_refused)
        );
        assert!(
            foreseen
                .zip(actual)
                .is_none_or(|(a, b)| a.abs_diff(b) < 15 * MINUTE)
        );
    }
}

#[test]
fn the_forecast_is_what_then_happens() {
    // Without force, the disk goes on to the last limit.
    let rules = Rules {
        early: Early::Never,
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
    let (mut now, mut written) = (model.now.steady, 0);
    let mut history = IngestHistory::new(&model.files, &Ages::default(), model.now);
    assert_eq!(history.bytes_per_second(0, now).unwrap() as u64, GIB / 3600);
    for _ in 0..25 * 60 {
        (now, written) = (now + MINUTE, written + 60 * MIB);
        history.note(written, now);
    }
    assert_eq!(history.bytes_per_second(written, now).unwrap() as u64, MIB);
}

#[test]
fn a_burst_after_the_start_is_no_rate() {
    let history = IngestHistory::new(&[], &Ages::default(), Model::new(rules()).now);
    assert_eq!(history.bytes_per_second(GIB, SECOND), None);
    assert_eq!(history.bytes_per_second(600, 10 * MINUTE), Some(1.0));
}
