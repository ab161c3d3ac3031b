//! Which files go at each limit. A file is one percent of the disk.

use ullage_engine::FileStart;
use ullage_engine::retention::*;

use super::model::*;

/// How many files go as expired, for space and for the cap.
fn counts(decision: &Decision) -> [usize; 3] {
    [
        Reason::Expired,
        Reason::DiskPressure,
        Reason::RetentionBytes,
    ]
    .map(|reason| {
        decision
            .retire
            .iter()
            .filter(|it| it.reason == reason)
            .count()
    })
}

fn one_expired_among(files: usize, rules: Rules) -> Model {
    Model::new(rules).with(1, 80 * HOUR).with(files - 1, HOUR)
}

#[test]
fn each_limit_holds_only_once_it_is_passed() {
    // With 10 GiB, the limits in bytes are the default ones on this disk.
    for limits in [Limits::default(), Limits::FreeBytes(10 * GIB)] {
        for (percent, expected, refused) in [
            (75, [0, 0, 0], false),
            (76, [1, 0, 0], false),
            (86, [1, 0, 0], false),
            (87, [1, 1, 0], false),
            (90, [1, 4, 0], false),
            (91, [1, 5, 0], true),
        ] {
            let mut model = one_expired_among(percent, Rules { limits, ..rules() });
            assert_eq!(limits.refusal(model.survey(false).space).is_some(), refused);
            let decision = model.round(false);
            assert_eq!(
                (counts(&decision), decision.obstacle),
                (expected, None),
                "{percent}%"
            );
        }
    }
}

#[test]
fn limits_in_bytes_let_a_large_disk_fill_further() {
    let limits = Limits::FreeBytes(2 * GIB);
    let round =
        |percent| counts(&one_expired_among(percent, Rules { limits, ..rules() }).round(false));
    assert_eq!([95, 96, 99].map(round), [[0, 0, 0], [1, 0, 0], [1, 1, 0]]);
    let refusal = limits.refusal(Model::new(rules()).with(99, HOUR).survey(false).space);
    assert!(
        refusal
            .unwrap()
            .contains("below 2147483648 bytes free (diskMinFreeBytes)")
    );
}

#[test]
fn a_request_or_a_used_up_quota_takes_expired_files_and_no_others() {
    assert_eq!(
        counts(&one_expired_among(10, rules()).round(true)),
        [1, 0, 0]
    );
    let mut model = one_expired_among(10, rules());
    model.starved = true;
    assert_eq!(counts(&model.round(false)), [1, 0, 0]);
    assert_eq!(
        model
            .policy
            .urgency(model.survey(false).space, true, model.now),
        Urgency::Pressed
    );
}

#[test]
fn files_go_by_the_age_of_their_records_and_not_by_their_number() {
    let mut model = Model::new(rules())
        .with(1, HOUR)
        .with(1, 73 * HOUR)
        .with(1, 90 * HOUR);
    model.add(GIB, None);
    let starts = Vec::from_iter(model.round(true).retire.iter().map(|it| it.file.start));
    assert_eq!(starts, [FileStart(2 * GIB), FileStart(GIB)]);
}

#[test]
fn a_round_takes_a_batch_of_unexpired_files_at_most_and_trash_counts_as_free() {
    for paced in [true, false] {
        let mut model = Model::new(Rules {
            batch_files: 3,
            ..rules()
        })
        .with(5, 80 * HOUR)
        .with(92, HOUR);
        model.reclaim = Reclaim::new(paced);
        let rounds = [(); 4].map(|()| counts(&model.round(false)));
        assert_eq!(rounds, [[5, 3, 0], [0, 3, 0], [0, 1, 0], [0, 0, 0]]);
        assert_eq!(model.survey(false).space.used_percent(), 97);
    }
}

#[test]
fn without_force_only_expired_files_go() {
    let decision = one_expired_among(
        95,
        Rules {
            early: Early::Never,
            ..rules()
        },
    )
    .round(false);
    assert_eq!(
        (counts(&decision), decision.obstacle),
        ([1, 0, 0], Some(Obstacle::NotForced))
    );
    assert!(!decision.seal_open_files);
}

#[test]
fn the_log_is_kept_when_deleting_it_could_not_help() {
    let mut model = one_expired_among(5, rules());
    model.foreign_bytes = 91 * GIB;
    let decision = model.round(false);
    assert_eq!(
        (counts(&decision), decision.obstacle),
        ([1, 0, 0], Some(Obstacle::ForeignData(91 * GIB)))
    );

    // Between the limits, only as much goes as keeps sends going.
    let mut model = Model::new(rules()).with(5, HOUR);
    model.foreign_bytes = 87 * GIB;
    assert_eq!(counts(&model.round(false)), [0, 2, 0]);
}

#[test]
fn unexpired_files_outlast_another_program_that_fills_the_disk_for_a_while() {
    let mut model = Model::new(rules()).with(60, HOUR);
    model.round(false);
    model.foreign_bytes = 40 * GIB;
    assert_eq!(model.round(false).obstacle, Some(Obstacle::Intrusion));
    model.pass(9 * MINUTE);
    model.foreign_bytes = 0;
    model.pass(HOUR);
    assert_eq!(model.files.len(), 60);

    // What stays is made room for, also when the disk is full at the start.
    for restart in [false, true] {
        let mut model = Model::new(rules()).with(60, HOUR);
        if !restart {
            model.round(false);
        }
        model.foreign_bytes = 40 * GIB;
        model.pass(9 * MINUTE);
        assert_eq!(model.files.len(), 60);
        model.pass(2 * MINUTE);
        assert_eq!(model.files.len(), 45);
    }
}

#[test]
fn a_linked_file_expires_but_never_goes_for_space() {
    let mut model = Model::new(rules()).with(1, 80 * HOUR).with(89, HOUR);
    (model.files[0].linked, model.files[3].linked) = (true, true);
    let decision = model.round(false);
    assert_eq!(counts(&decision), [1, 2, 0]);
    assert_eq!(
        decision.obstacle,
        Some(Obstacle::Linked(FileStart(3 * GIB)))
    );
}

#[test]
fn retention_bytes_caps_the_log_at_any_hour() {
    let capped = Rules {
        max_log_bytes: Some(10 * GIB),
        early: Early::Never,
        ..rules()
    };
    assert_eq!(
        counts(&one_expired_among(10, capped.clone()).round(false)),
        [0, 0, 0]
    );
    let decision = one_expired_among(13, capped).round(false);
    assert_eq!(
        (counts(&decision), decision.seal_open_files),
        ([1, 0, 2], false)
    );
}

#[test]
fn open_files_are_sealed_when_nothing_else_is_left_to_retire() {
    let capped = Rules {
        max_log_bytes: Some(2 * GIB),
        ..rules()
    };
    for (rules, foreign_bytes, expected) in [
        (rules(), 80 * GIB, false),
        (rules(), 88 * GIB, true),
        (capped, 0, true),
    ] {
        let mut model = Model::new(rules);
        model.foreign_bytes = foreign_bytes;
        (0..4).for_each(|_| model.add(GIB, None));
        assert_eq!(model.round(false).seal_open_files, expected);
    }
}

#[test]
fn retain_unconsumed_stops_at_the_first_file_with_an_unread_message() {
    for (retain_unconsumed, files) in [(false, 5), (true, 2)] {
        let mut model = Model::new(Rules {
            retain_unconsumed,
            ..rules()
        })
        .with(5, 80 * HOUR);
        model.contents.read = vec![0, 1, 3];
        let decision = model.round(true);
        assert_eq!(decision.retire.len(), files);
        let names_the_group = decision
            .obstacle
            .is_some_and(|it| it.to_string().contains("group billing"));
        assert_eq!(names_the_group, retain_unconsumed);
    }
}
