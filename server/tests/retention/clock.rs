//! A broker whose clock is wrong, or runs ahead to its window. libfaketime changes it for that
//! process alone.

use std::fs;

use ullage_protocol::client::Request;
use ullage_protocol::request::SEARCH_OFFSET_BY_TIMESTAMP;
use ullage_testkit::{Broker, Need, needs, wait_until};

use crate::kit::*;

const HOUR: i64 = 3600;
const YEAR: i64 = 365 * 24 * HOUR;

/// Only the wall clock changes, unless `time_passes`. `None` if the test cannot run.
fn with_own_clock(mut broker: Broker, time_passes: bool) -> Option<Broker> {
    needs(&[Need::Tool("faketime")]).then(|| {
        set_clock(&broker, 0);
        let file = broker.directory().join("clock");
        broker
            .set_variable("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
            .set_variable("FAKETIME_TIMESTAMP_FILE", file.display())
            .set_variable("FAKETIME_NO_CACHE", 1)
            .set_variable("FAKETIME_DONT_FAKE_MONOTONIC", u8::from(!time_passes));
        broker.started()
    })
}

fn set_clock(broker: &Broker, seconds_ahead: i64) {
    let (new, file) = (
        broker.directory().join("clock.new"),
        broker.directory().join("clock"),
    );
    fs::write(&new, format!("{seconds_ahead:+}\n")).unwrap();
    fs::rename(new, file).unwrap();
}

fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[test]
fn store_times_and_searches_are_right_again_as_soon_as_the_clock_is() {
    let Some(mut broker) = with_own_clock(small_broker(), false) else {
        return;
    };
    let user = User::of(&broker);
    user.send_all(0..1, 100);
    set_clock(&broker, YEAR);
    user.send_all(1..2, 100);
    set_clock(&broker, 0);
    user.send_all(2..3, 100);
    broker.restart();
    let (user, restarted) = (User::of(&broker), now_millis());
    user.send_all(3..4, 100);

    let messages = user.pull(0).messages;
    let is_ahead = messages.iter().map(|it| it.store_timestamp > now_millis());
    assert_eq!(Vec::from_iter(is_ahead), [false, true, false, false]);
    let search = Request::new(SEARCH_OFFSET_BY_TIMESTAMP)
        .field("topic", TOPIC)
        .field("queueId", 0)
        .field("timestamp", restarted);
    let answer = user.ask(async |it| it.call(search).await?.success());
    assert_eq!(answer.header.fields.get("offset"), Some("3"));

    broker.set("fileReservedTime", 0).restart();
    let user = User::of(&broker);
    user.request_deletion();
    assert_eq!(user.bounds(), 4..4);
}

#[test]
fn a_clock_that_is_ahead_expires_nothing_until_it_is_trusted() {
    let Some(mut broker) = with_own_clock(small_broker(), false) else {
        return;
    };
    let user = User::of(&broker);
    user.send_all(0..3, 100);
    broker.cli("topic update orders --ttl 1h --yes").exits(0);
    set_clock(&broker, YEAR);
    user.assert_holds(0..3);
    set_clock(&broker, 0);

    broker.terminate();
    set_clock(&broker, YEAR);
    broker.start();
    let cure = "ullage retention run --trust-clock";
    wait_until("the warning", || broker.output().contains(cure));
    for _ in 0..2 {
        assert_has(&text(&broker, "run"), &["No file can be deleted now", cure]);
        assert_has(
            &text(&broker, "run --trust-clock --dry-run"),
            &["would be deleted"],
        );
        User::of(&broker).assert_holds(0..3);
        broker.restart();
    }
    assert_has(&text(&broker, "run --trust-clock"), &["Retired 1 file"]);
    assert_eq!(User::of(&broker).bounds(), 3..3);
}

#[test]
fn messages_stored_while_the_clock_was_behind_are_kept_once_it_is_right() {
    let Some(mut broker) = with_own_clock(small_broker(), false) else {
        return;
    };
    set_clock(&broker, -YEAR);
    User::of(&broker).send_all(0..20, LARGE);
    set_clock(&broker, 0);
    broker.restart();
    let user = User::of(&broker);
    user.request_deletion();
    user.assert_holds(0..20);
}

#[test]
fn the_plan_says_what_the_window_then_does_with_the_open_file() {
    let broker = small_broker().with("fileReservedTime", 8);
    let Some(broker) = with_own_clock(broker, true) else {
        return;
    };
    let user = User::of(&broker);
    user.send_all(0..510, 100);
    user.commit(7);
    let plan = json(&broker, "plan");
    assert_eq!(plan["losses"][0]["messages"], 503, "{plan}");

    let opens: jiff::Timestamp = plan["window"]["start"].as_str().unwrap().parse().unwrap();
    set_clock(&broker, opens.as_second() - now_millis() / 1000 + 60);
    wait_until("the window", || User::of(&broker).bounds() == (510..510));
    assert_eq!(losses(&broker), ["billing orders 0 7..510 expired"]);
}
