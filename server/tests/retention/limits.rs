//! A log that outgrows its disk, or its cap.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ullage_testkit::{broker, wait_until};

use crate::kit::*;

#[test]
fn under_force_the_oldest_files_go_and_the_loss_is_exact() {
    let Some(disk) = disk(&[]) else { return };
    disk.fill_to(70);
    let mut broker = on_disk(broker!(), &disk)
        .with("cleanFileForciblyEnable", true)
        .started();
    let user = User::of(&broker);
    user.send_all(0..150, LARGE);
    user.commit(100);
    let mut next = 150;
    wait_until("unread messages to go", || {
        next += u64::from(user.send(next, LARGE).is_ok());
        user.bounds().start > 200
    });
    // After this restart the disk is within its limits, so that nothing moves any more.
    broker.kill();
    disk.clear();
    broker.start();
    let user = User::of(&broker);
    let start = user.bounds().start;
    assert!(start < next - 200, "only as much as is needed should go");
    user.assert_holds(start..next);
    assert_eq!(
        losses(&broker),
        [format!("billing orders 0 100..{start} disk-pressure")]
    );
}

#[test]
fn sends_are_refused_sooner_than_unread_messages_go_if_the_settings_say_so() {
    for (key, value) in [
        ("cleanFileForciblyEnable", false),
        ("retainUnconsumed", true),
    ] {
        let Some(disk) = disk(&[]) else { return };
        disk.fill_to(75);
        let broker = on_disk(broker!(), &disk).with(key, value).started();
        let (user, mut next) = (User::of(&broker), 150);
        user.send_all(0..next, LARGE);
        user.commit(100);
        let remark = user.send_until_refused(&mut next, key);
        assert_has(&remark, &["diskSpaceWarningLevelRatio"]);
        if value {
            // The first file was read, and goes. That makes room for a little more.
            wait_until("the first file to go", || user.bounds().start > 0);
            wait_for_empty_trash(&broker);
            user.send_until_refused(&mut next, "group billing");
        }
        let start = user.bounds().start;
        assert_eq!(start, if value { 63 } else { 0 });
        user.assert_holds(start..next);
        match value {
            true => user.commit(next),
            false => disk.clear(),
        }
        user.send_once_accepted(next);
        assert_eq!(losses(&broker), [""; 0]);
    }
}

#[test]
fn the_log_is_kept_when_other_data_alone_is_past_the_limit() {
    let Some(disk) = disk(&[]) else { return };
    let mut broker = on_disk(broker!(), &disk).started();
    User::of(&broker).send_all(0..70, LARGE);
    broker.terminate();
    disk.fill_to(96);
    broker.start();

    let user = User::of(&broker);
    user.request_deletion();
    assert_has(
        &user.send(70, LARGE).unwrap_err(),
        &["other data takes", "would not help"],
    );
    user.assert_holds(0..70);
    assert_has(
        &text(&broker, "status"),
        &["REFUSED", "other data takes", "NOW"],
    );
}

#[test]
fn raising_the_first_limit_moves_neither_of_the_others_and_the_broker_says_so() {
    let Some(disk) = disk(&[]) else { return };
    disk.fill_to(92);
    let broker = on_disk(broker!(), &disk)
        .with("diskMaxUsedSpaceRatio", 95)
        .started();
    let expected = [
        "above 95% used (diskMaxUsedSpaceRatio)",
        "files that every group has read go above 85% used (diskSpaceCleanForciblyRatio)",
        "sends are refused above 90% used (diskSpaceWarningLevelRatio)",
        "this key does not move the other two",
    ];
    wait_until("the warning", || broker.output().contains(expected[3]));
    assert_has(&broker.output(), &expected);
    assert_has(
        &User::of(&broker).send(0, 100).unwrap_err(),
        &["above 90% used"],
    );
}

#[test]
fn a_limit_in_bytes_replaces_those_in_percent() {
    let Some(disk) = disk(&[]) else { return };
    disk.fill_to(91);
    let broker = on_disk(broker!(), &disk)
        .with("diskMinFreeBytes", "4MiB")
        .with("cleanFileForciblyEnable", false)
        .started();
    let (user, mut next) = (User::of(&broker), 100);
    user.send_all(0..next, LARGE);
    user.send_until_refused(&mut next, "below 4194304 bytes free (diskMinFreeBytes)");
    assert!((2 * MIB..4 * MIB).contains(&disk.free_bytes()));
}

#[test]
fn producers_at_full_speed_never_fill_the_disk() {
    let Some(disk) = disk(&["-m0"]) else { return };
    disk.fill_to(55);
    let mut broker = on_disk(broker!(), &disk)
        .with("cleanFileForciblyEnable", true)
        .started();
    User::of(&broker).send_all(0..600, LARGE);
    broker.terminate();
    disk.fill_to(80);
    broker.set("fileReservedTime", 0).start();

    // Four times the room that the log has.
    let (goal, accepted) = (320 * MIB / LARGE as u64, AtomicU64::new(0));
    let is_done = || accepted.load(Relaxed) >= goal;
    let (user, mut least_free) = (User::of(&broker), u64::MAX);
    std::thread::scope(|scope| {
        let produce = |queue| {
            let producer = User::of(&broker);
            wait_until("all to be accepted", || {
                while !is_done() && producer.send_to(TOPIC, queue, 0, LARGE).is_ok() {
                    accepted.fetch_add(1, Relaxed);
                }
                is_done()
            });
        };
        for queue in 0..4 {
            scope.spawn(move || produce(queue));
        }
        wait_until("the producers to finish", || {
            least_free = least_free.min(disk.free_bytes());
            let next = user.pull(user.bounds().end.saturating_sub(1)).next_offset;
            user.commit(next);
            assert_eq!(user.committed(), Some(next));
            is_done()
        });
    });
    assert!(least_free > 15 * MIB, "only {least_free} bytes were left");
}

#[test]
fn retention_bytes_caps_the_log() {
    let broker = small_broker().with("retentionBytes", "6MiB").started();
    let user = User::of(&broker);
    user.send_all(0..1, LARGE);
    user.commit(1);
    user.send_all(1..200, LARGE);
    wait_until("the log to be within its cap", || {
        json(&broker, "status")["log_bytes"].as_u64().unwrap() <= 6 * MIB
            && losses(&broker)
                == [format!(
                    "billing orders 0 1..{} retention-bytes",
                    user.bounds().start
                )]
    });
    let start = user.bounds().start;
    assert!((105..160).contains(&start), "{start}");
}

#[test]
fn retain_unconsumed_holds_expired_files_and_refuses_sends_at_the_cap() {
    let mut broker = with_expired_files(small_broker().with("retainUnconsumed", true));
    let deletion = json(&broker, "run");
    assert_has(
        deletion["obstacle"].as_str().unwrap(),
        &["retainUnconsumed", "group billing"],
    );
    User::of(&broker).assert_holds(15..200);

    broker.set("retentionBytes", "6MiB").restart();
    let (user, mut next) = (User::of(&broker), 200);
    assert_has(
        &user.send_until_refused(&mut next, "retentionBytes"),
        &["group billing"],
    );
    user.assert_holds(15..next);
    user.commit(next);
    user.send_once_accepted(next);
    assert_eq!(losses(&broker), [""; 0]);
}
