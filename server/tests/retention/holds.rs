//! A disk that fills under default settings, which delete nothing unread before it expires.

use ullage_protocol::body::{ConsumerData, Heartbeat, MessageModel, Subscription};
use ullage_protocol::client::NewMessage;
use ullage_testkit::{broker, wait_until};

use crate::kit::*;

#[test]
fn only_what_every_group_has_read_goes_early_and_the_refusal_names_the_holder() {
    let Some(disk) = disk(&[]) else { return };
    disk.fill_to(75);
    let broker = on_disk(broker!(), &disk).started();
    let (user, mut next) = (User::of(&broker), 150);
    user.send_all(0..next, LARGE);
    user.commit(0);
    let remark = user.send_until_refused(&mut next, "group billing has not read topic orders");
    assert_has(
        &remark,
        &["ullage group reset", "cleanFileForciblyEnable=true"],
    );
    user.assert_holds(0..next);

    user.commit(130);
    user.send_once_accepted(next);
    wait_until("two files to go", || user.bounds().start == 126);
    user.assert_holds(126..next + 1);
    assert_eq!(losses(&broker), [""; 0]);
}

#[test]
fn a_disk_that_is_smaller_than_one_file_is_no_different() {
    let Some(disk) = disk(&[]) else { return };
    disk.fill_to(70);
    let broker = on_disk(broker!(), &disk)
        .with("mappedFileSizeCommitLog", 1024 * MIB)
        .started();
    let (user, mut next) = (User::of(&broker), 1);
    user.send_all(0..next, LARGE);
    user.commit(0);
    user.send_until_refused(&mut next, "group billing has not read");
    user.assert_holds(0..next);
    user.commit(next);
    user.send_once_accepted(next);
    assert_eq!(losses(&broker), [""; 0]);
}

#[test]
fn a_topic_that_no_group_reads_keeps_its_file_and_holds_no_other() {
    let Some(disk) = disk(&[]) else { return };
    disk.fill_to(78);
    let mut broker = on_disk(broker!(), &disk)
        .with("shards", 1)
        .with("traceTopicEnable", true)
        .started();
    let user = User::of(&broker);
    user.send_to("audit", 0, 0, 100).unwrap();
    // Twice the room that the log has, with the broker's own records in every file.
    for number in 0..900 {
        user.send_once_accepted(number);
        user.commit(number + 1);
        if number % 30 == 0 {
            let delayed = NewMessage::new(vec![0; 8]).property("DELAY", "18");
            let sent = || user.try_send(TOPIC, 1, &delayed).is_ok();
            wait_until("a delayed message to be accepted", sent);
            let sent = || user.send_to("RMQ_SYS_TRACE_TOPIC", 0, 0, 100).is_ok();
            wait_until("a trace to be accepted", sent);
        }
    }
    broker.kill();
    broker.start();
    let (user, mut next) = (User::of(&broker), 0);
    assert_eq!(user.ask(async |it| it.min_offset("audit", 0).await), 0);
    assert_eq!(losses(&broker), [""; 0]);

    wait_until("a refusal that names the topic", || {
        next += 1;
        let refusal = user.send_to("audit", 0, next, LARGE).err();
        refusal.is_some_and(|it| it.contains("no group reads topic audit"))
    });
    assert_eq!(user.ask(async |it| it.min_offset("audit", 0).await), 0);
}

#[test]
fn a_group_that_has_no_offsets_here_holds_the_log_also_while_it_is_away() {
    for (message_model, cause) in [
        (
            MessageModel::Broadcasting,
            "group cache broadcasts topic orders",
        ),
        (
            MessageModel::Clustering,
            "group cache has not read topic orders",
        ),
    ] {
        let Some(disk) = disk(&[]) else { return };
        disk.fill_to(82);
        let mut broker = on_disk(broker!(), &disk).started();
        let (user, mut next) = (User::of(&broker), 1);
        user.send_all(0..next, LARGE);
        let heartbeat = Heartbeat {
            client_id: "member".to_owned(),
            consumer_data_set: vec![ConsumerData {
                group_name: "cache".to_owned(),
                message_model,
                subscription_data_set: vec![Subscription {
                    topic: TOPIC.to_owned(),
                    ..Subscription::default()
                }],
                ..ConsumerData::default()
            }],
            ..Heartbeat::default()
        };
        user.ask(async |it| it.heartbeat(&heartbeat).await);
        broker.restart();

        let user = User::of(&broker);
        wait_until(cause, || {
            user.commit(next);
            let sent = user.send(next, LARGE);
            next += u64::from(sent.is_ok());
            sent.is_err_and(|remark| remark.contains(cause))
        });
        user.assert_holds(0..next);
    }
}
