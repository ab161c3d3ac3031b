//! By default only files that every group has read go early. A file is one percent of the disk.

use ullage_engine::deferred::records::{OP_TOPIC, SCHEDULE_TOPIC, UNDECIDED_TOPIC};
use ullage_engine::retention::*;

use super::model::*;

fn full_disk() -> Model {
    Model::new(Rules {
        early: Early::Read,
        ..rules()
    })
    .with(91, HOUR)
}

#[test]
fn read_files_go_from_behind_unread_ones_and_the_holder_is_named() {
    let mut model = full_disk();
    model.contents.read = vec![3, 50];
    let decision = model.round(false);
    assert_eq!(numbers(&decision), [3, 50]);
    let obstacle = decision.obstacle.unwrap().to_string();
    assert!(
        obstacle.contains("group billing has not read"),
        "{obstacle}"
    );

    let indexes_read = model.contents.indexes_read.get();
    model.pass(HOUR);
    assert_eq!(model.files.len(), 89);
    assert_eq!(model.contents.indexes_read.get(), indexes_read);

    model.contents.read = Vec::from_iter(0..91);
    let decision = model.round(false);
    assert_eq!(
        (numbers(&decision), decision.obstacle),
        (vec![0, 1, 2, 4], None)
    );
}

#[test]
fn what_no_group_reads_is_unread_unless_it_is_the_brokers_own() {
    let mut model = full_disk();
    model.contents.others = vec![
        (0, OP_TOPIC),
        (1, "%DLQ%billing"),
        (2, SCHEDULE_TOPIC),
        (3, UNDECIDED_TOPIC),
        (4, "traces"),
        // Its half message may be in a file that stays.
        (5, OP_TOPIC),
    ];
    assert_eq!(numbers(&model.round(false)), [0, 2, 4]);
}

#[test]
fn a_group_that_goes_back_after_the_decision_keeps_its_files() {
    let mut model = full_disk();
    model.contents.read = Vec::from_iter(0..91);
    let mut inquiry = model.holds.inquire(&model.contents, model.now.steady);
    let decision = done(
        model
            .policy
            .decide(&model.survey(false), model.now, &mut inquiry),
    );
    assert_eq!(numbers(&decision), [0, 1, 2, 3, 4, 5]);

    model.contents.read.remove(2);
    let inquiry = model.holds.inquire(&model.contents, model.now.steady);
    let proposal = done(inquiry.propose(model.policy.rules(), decision));
    assert_eq!(
        (numbers(&proposal.decision), proposal.losses),
        (vec![0, 1], vec![])
    );
    assert_eq!(numbers(&model.round(false)), [0, 1, 3, 4, 5, 6]);
}

#[test]
fn expiry_and_the_cap_take_unread_files_all_the_same() {
    let rules = Rules {
        early: Early::Read,
        max_log_bytes: Some(88 * GIB),
        ..rules()
    };
    let decision = Model::new(rules)
        .with(1, 80 * HOUR)
        .with(89, HOUR)
        .round(false);
    let reasons = Vec::from_iter(decision.retire.iter().map(|it| it.reason));
    assert_eq!(reasons, [Reason::Expired, Reason::RetentionBytes]);
}

#[test]
fn open_files_are_sealed_before_sends_are_refused_but_not_over_and_over() {
    for (held_files, open_bytes, foreign_percent, is_sealed) in [
        (0, 86 * GIB, 0, true),
        (0, 84 * GIB, 0, false),
        (1, 86 * GIB, 0, false),
        (1, 90 * GIB, 0, true),
        (20, MIB, 71, false),
    ] {
        let mut model = Model::new(Rules {
            early: Early::Read,
            ..rules()
        });
        (0..held_files).for_each(|_| model.add(GIB, Some(model.now.wall)));
        model.add(open_bytes, None);
        model.foreign_bytes = foreign_percent * GIB;
        assert_eq!(
            model.round(false).seal_open_files,
            is_sealed,
            "{held_files}, {open_bytes}"
        );
    }
}
