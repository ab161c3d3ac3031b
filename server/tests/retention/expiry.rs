//! Files that expire, on a disk with room to spare.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use ullage_protocol::client::{PullStatus, Request};
use ullage_protocol::request::GET_CONSUME_STATS;
use ullage_testkit::{hour_in, wait_until};

use crate::kit::*;

#[test]
fn offsets_outlive_their_files_and_the_loss_is_on_record() {
    let mut broker = with_expired_files(small_broker());
    User::of(&broker).request_deletion();
    let warning = "group billing lost 180 unread messages";
    wait_until("a warning", || {
        broker
            .output()
            .lines()
            .any(|line| line.contains(warning) && line.contains("WARN"))
    });
    broker.kill();
    broker.start();

    let user = User::of(&broker);
    assert_eq!(user.bounds(), 200..200);
    let pulled = user.pull(20);
    assert_eq!(
        (pulled.status, pulled.next_offset),
        (PullStatus::OffsetMoved, 200)
    );
    assert_eq!(user.send(200, 100), Ok(200));
    assert_eq!(losses(&broker), ["billing orders 0 20..200 expired"]);
    user.assert_holds(200..201);

    // A client told that its offset has moved commits the new one.
    user.commit(pulled.next_offset);
    let request = Request::new(GET_CONSUME_STATS).field("consumerGroup", GROUP);
    let stats: ullage_protocol::body::ConsumeStats =
        user.ask(async |it| it.call(request).await?.json());
    let backlog = stats
        .offset_table
        .into_values()
        .map(|it| it.broker_offset - it.consumer_offset);
    assert_eq!(backlog.sum::<i64>(), 1);
}

#[test]
fn a_request_takes_the_expired_files_with_their_indexes_and_spares_the_open_one() {
    for paced in [true, false] {
        let broker = with_expired_files(small_broker().with("pacedDeletion", paced));
        let user = User::of(&broker);
        user.send_all(200..205, 100);
        assert_eq!(user.bounds(), 0..205);
        user.request_deletion();
        user.assert_holds(200..205);
        wait_for_empty_trash(&broker);
        let left = ["commitlog", "consumequeue", "index"].map(|name| files(&broker, name).len());
        assert_eq!(left, [1, 0, 0]);
    }
}

#[test]
fn files_go_by_themselves_in_a_listed_hour_and_a_crash_leaves_no_trash_behind() {
    let mut broker = with_expired_files(small_broker());
    broker
        .set("deleteWhen", format!("{:02};{:02}", hour_in(0), hour_in(1)))
        .restart();
    let user = User::of(&broker);
    wait_until("the files to be retired", || user.bounds() == (200..200));
    broker.kill();
    // Within the window, freeing these few files would take most of a minute.
    assert!(!files(&broker, "trash").is_empty());

    broker.set("deleteWhen", hour_in(12)).start();
    wait_for_empty_trash(&broker);
    assert_eq!(losses(&broker), ["billing orders 0 20..200 expired"]);
}

#[test]
fn the_times_of_files_change_nothing() {
    let mut broker = with_expired_files(small_broker());
    let year = Duration::from_secs(365 * 24 * 3600);
    for (hours, touched, left) in [
        (1, SystemTime::now() - year, 0..200),
        (0, SystemTime::now() + year, 200..200),
    ] {
        broker.terminate();
        for path in ["commitlog", "consumequeue", "index"]
            .iter()
            .flat_map(|name| files(&broker, name))
        {
            File::open(path).unwrap().set_modified(touched).unwrap();
        }
        broker.set("fileReservedTime", hours).start();
        let user = User::of(&broker);
        user.request_deletion();
        user.assert_holds(left);
    }
}

#[test]
fn a_hard_link_keeps_its_bytes() {
    let broker = with_expired_files(small_broker());
    let backups = ["commitlog", "consumequeue", "index"].map(|name| {
        let backup = broker.directory().join(name);
        fs::hard_link(&files(&broker, name)[0], &backup).unwrap();
        (fs::read(&backup).unwrap(), backup)
    });
    User::of(&broker).request_deletion();
    wait_for_empty_trash(&broker);
    assert!(files(&broker, "commitlog").is_empty());
    for (bytes, backup) in backups {
        assert!(
            fs::read(&backup).unwrap() == bytes,
            "{backup:?} has changed"
        );
    }
}

#[test]
fn no_send_fails_while_twenty_files_of_three_hundred_topics_go() {
    let broker = small_broker().with("fileReservedTime", 0).started();
    let user = User::of(&broker);
    let mut ends = [0; 300];
    let mut send_to_each = |len| {
        for (topic, end) in ends.iter_mut().enumerate() {
            assert_eq!(
                user.send_to(&format!("topic{topic}"), 0, *end, len),
                Ok(*end)
            );
            *end += 1;
        }
    };
    (0..5).for_each(|_| send_to_each(16 << 10));
    let deletion = std::thread::scope(|scope| {
        let run = scope.spawn(|| json(&broker, "run"));
        while !run.is_finished() {
            send_to_each(100);
        }
        run.join().unwrap()
    });
    assert!(deletion["files"].as_array().unwrap().len() >= 20);
    assert!(files(&broker, "trash").is_empty());
    for (topic, end) in ends.into_iter().enumerate() {
        let topic = format!("topic{topic}");
        let bounds = user
            .ask(async |it| Ok(it.min_offset(&topic, 0).await?..it.max_offset(&topic, 0).await?));
        assert!(
            bounds.start >= 4 && bounds.end == end,
            "{topic} has {bounds:?}"
        );
    }
}
