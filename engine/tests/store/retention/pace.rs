//! How fast space is freed, and in which steps.

use std::time::Duration;

use ullage_engine::retention::{Level, Limits, Load, Reclaim, Step, Urgency};

use super::model::*;

const DISTURBED: Duration = Duration::from_millis(50);

#[test]
fn the_pace_drops_while_appends_are_slow_and_comes_back() {
    for urgency in [Urgency::Prompt, Urgency::Until(HOUR)] {
        let mut model = Model::new(rules());
        model.reclaim.push(trash("old", 80 * GIB));
        let calm = model.load.usual_write;
        let [before, during, after] = [calm, DISTURBED, calm].map(|slowest_write| {
            model.load.slowest_write = slowest_write;
            model.free(urgency, 20 * SECOND);
            let queued = model.reclaim.queued_bytes();
            model.free(urgency, 5 * SECOND);
            queued - model.reclaim.queued_bytes()
        });
        assert!(
            during > 0 && during < before / 2,
            "{urgency:?}: {before}, then {during}"
        );
        assert!(
            after > before / 10 * 9,
            "{urgency:?}: {before}, then {after}"
        );
    }
}

#[test]
fn with_no_pressure_the_pace_has_a_limit_unless_the_log_grows_faster() {
    let [quiet, busy] = [0, 80 * MIB].map(|ingest_bytes_per_second| {
        let mut model = Model::new(rules());
        model.reclaim.push(trash("old", 80 * GIB));
        model.load.slowest_write = model.load.usual_write;
        model.load.ingest_bytes_per_second = ingest_bytes_per_second;
        model.free(Urgency::Prompt, 20 * SECOND);
        (80 * GIB - model.reclaim.queued_bytes()) / 20 / MIB
    });
    assert!((90..=101).contains(&quiet) && busy > 120, "{quiet}, {busy}");
}

#[test]
fn three_gib_go_in_well_under_two_minutes_on_request_even_in_the_window() {
    for (hour, slowest_write) in [("12", Duration::ZERO), ("12", DISTURBED), ("04", DISTURBED)] {
        let mut model = Model::new(rules());
        model.now.wall = time(&format!("2030-06-10T{hour}:00Z"));
        model.load.slowest_write = slowest_write;
        let mut model = model.with(3, 80 * HOUR);
        model.round(true);
        model.pass(90 * SECOND);
        assert_eq!((model.files.len(), model.reclaim.queued_files()), (0, 0));
    }
}

#[test]
fn under_pressure_it_outruns_ingest_however_slow_appends_are() {
    let mut model = Model::new(rules());
    model.total_bytes = 200 * GIB;
    let mut model = model.with(168, HOUR);
    (model.load.ingest_bytes_per_second, model.load.slowest_write) = (300 * MIB, DISTURBED);
    model.pass(30 * MINUTE);
    assert!(model.retired.len() > 500);
    let space = model.survey(false).space;
    assert!(model.least_free_bytes >= Limits::default().min_free_bytes(Level::Refuse, space));
}

/// Every step that is left, if each succeeds.
fn steps(reclaim: &mut Reclaim) -> Vec<Step> {
    let (mut steps, mut now) = (Vec::new(), Duration::ZERO);
    loop {
        match reclaim.poll(Urgency::Prompt, Load::default(), now) {
            Ok(step) => {
                steps.push(step);
                reclaim.handle_done(now);
            }
            Err(Some(due)) => now = due,
            Err(None) => return steps,
        }
    }
}

#[test]
fn a_file_is_punched_from_its_end_and_then_unlinked_and_a_tail_is_only_punched() {
    for (unlink, start) in [(true, 0), (false, 8192)] {
        let (mut reclaim, mut reclaim_job) = (Reclaim::new(true), trash("old", 20 * MIB));
        (reclaim_job.unlink, reclaim_job.range.start) = (unlink, start);
        reclaim.push(reclaim_job);
        let (mut steps, mut end) = (steps(&mut reclaim), 20 * MIB);
        assert_eq!(
            steps
                .pop_if(|step| *step == Step::Unlink("old".into()))
                .is_some(),
            unlink
        );
        for step in steps {
            let Step::PunchAndSync(_, range) = step else {
                panic!("{step:?} came early")
            };
            assert!(range.end == end && range.start % 4096 == 0);
            end = range.start;
        }
        assert_eq!(end, start);
    }
}

#[test]
fn a_file_is_only_unlinked_without_pacing_or_if_it_has_another_link() {
    for paced in [false, true] {
        let mut reclaim = Reclaim::new(paced);
        reclaim.push(trash("old", GIB));
        if paced {
            reclaim
                .poll(Urgency::Prompt, Load::default(), Duration::ZERO)
                .unwrap();
            reclaim.handle_unpunchable();
        }
        assert_eq!(steps(&mut reclaim), [Step::Unlink("old".into())]);
    }
}

#[test]
fn a_file_that_fails_lets_the_others_go_first_and_is_tried_again() {
    let mut reclaim = Reclaim::new(false);
    reclaim.push(trash("stubborn", MIB));
    reclaim.push(trash("next", MIB));
    reclaim
        .poll(Urgency::Prompt, Load::default(), Duration::ZERO)
        .unwrap();
    reclaim.handle_failed(Duration::ZERO);
    assert_eq!(
        steps(&mut reclaim),
        ["next", "stubborn"].map(|name| Step::Unlink(name.into()))
    );
}
