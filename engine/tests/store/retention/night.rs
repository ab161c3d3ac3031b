//! Whole nights, and daylight saving.

use jiff::tz::TimeZone;
use ullage_engine::retention::{Reason, Rules, Windows};

use super::model::*;

/// Clocks go from 02:00 to 03:00 on 31 March 2030, and from 03:00 to 02:00 on 27 October.
const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

fn in_berlin(hours: &[u8]) -> Windows {
    Windows {
        hours: hours.to_vec(),
        zone: TimeZone::posix(BERLIN).unwrap(),
    }
}

#[test]
fn expired_files_wait_for_the_window_and_are_spread_over_it() {
    let mut model = Model::new(rules()).with(20, 80 * HOUR).with(20, 30 * HOUR);
    let opens = time("2030-06-11T04:00Z");
    let planned = model.plan(&[]).decision.retire;
    model.pass(20 * HOUR);

    assert_eq!((model.files.len(), model.reclaim.queued_files()), (20, 0));
    let retired = model
        .retired
        .iter()
        .map(|&(_, file, reason)| (file, reason));
    assert!(retired.eq(planned.iter().map(|it| (it.file, it.reason))));
    assert!(planned.iter().all(|it| it.time == opens));
    for &(at, _, reason) in &model.retired {
        assert!(at >= opens && at < opens + 11 * SECOND && reason == Reason::Expired);
    }
    for tenth in 0..10 {
        let from = opens + 6 * MINUTE * tenth;
        let freed = model.freed_in(from..from + 6 * MINUTE);
        assert!(freed.abs_diff(2 * GIB) < GIB / 5, "{freed} in part {tenth}");
    }
    assert!(model.slices.iter().all(|&(_, bytes)| bytes <= 8 * MIB));
}

#[test]
fn a_file_that_expires_within_the_window_goes_then_and_a_later_one_waits_a_day() {
    let ages = [55 * HOUR + 30 * MINUTE, 54 * HOUR + 59 * MINUTE];
    let mut model = Model::new(rules()).with(1, ages[0]).with(1, ages[1]);
    model.pass(41 * HOUR);
    let minutes = Vec::from_iter(model.retired.iter().map(|(at, ..)| at.0 / 60_000));
    let expected = ["2030-06-11T04:30Z", "2030-06-12T04:00Z"];
    assert_eq!(minutes, expected.map(|text| time(text).0 / 60_000));
}

#[test]
fn more_than_the_window_can_take_goes_on_after_it_without_a_burst() {
    let mut model = Model::new(rules());
    (model.total_bytes, model.now.wall) = (1000 * GIB, time("2030-06-11T04:59Z"));
    let (mut model, closes) = (model.with(100, 80 * HOUR), time("2030-06-11T05:00Z"));
    model.pass(HOUR);
    assert_eq!(model.reclaim.queued_files(), 0);
    assert!(model.freed_in(closes..closes + HOUR) > 50 * GIB);
    assert!(model.slices.iter().all(|&(_, bytes)| bytes <= 8 * MIB));
}

#[test]
fn the_window_keeps_to_local_time_across_both_changes_of_daylight_saving() {
    for (hours, now, start, end) in [
        (&[4][..], "03-30T12", "03-31T02", "03-31T03"),
        (&[4], "03-29T12", "03-30T03", "03-30T04"),
        (&[4], "10-26T12", "10-27T03", "10-27T04"),
        // The hour that is skipped, and the one that comes twice.
        (&[2], "03-30T12", "03-31T01", "03-31T02"),
        (&[2], "10-26T12", "10-27T00", "10-27T02"),
        (&[2], "10-27T01", "10-27T00", "10-27T02"),
        (&[1, 2, 3], "03-30T12", "03-31T00", "03-31T02"),
        (&[0, 23], "06-10T12", "06-10T21", "06-10T23"),
        (&[16, 4], "06-10T03", "06-10T14", "06-10T15"),
    ] {
        let at = |text| time(&format!("2030-{text}:00Z"));
        assert_eq!(
            in_berlin(hours).next(at(now)),
            Some(at(start)..at(end)),
            "{hours:?} at {now}"
        );
    }
    assert_eq!(in_berlin(&[]).next(time("2030-06-10T12:00Z")), None);
}

#[test]
fn the_nights_on_which_the_clocks_change_have_their_deletion() {
    for (noon, opens) in [
        ("2030-03-30T12:00Z", "2030-03-31T01:00Z"),
        ("2030-10-26T12:00Z", "2030-10-27T00:00Z"),
    ] {
        let mut model = Model::new(Rules {
            windows: in_berlin(&[2]),
            ..rules()
        });
        model.now.wall = time(noon);
        let mut model = model.with(3, 80 * HOUR);
        model.pass(15 * HOUR);
        assert_eq!(
            Vec::from_iter(model.retired.iter().map(|it| it.0)),
            [time(opens); 3]
        );
        assert_eq!(model.reclaim.queued_files(), 0);
    }
}
