//! `ullage retention`, as an operator and a script run it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};
use rustix::pty;
use serde_json::json;
use ullage_testkit::{Broker, hour_in};

use crate::kit::*;

/// The line with this in it, with single spaces between its words.
#[track_caller]
fn line(text: &str, part: &str) -> String {
    assert_has(text, &[part]);
    let line = text.lines().find(|line| line.contains(part)).unwrap();
    Vec::from_iter(line.split_whitespace()).join(" ")
}

/// Runs the command with a terminal for its stdin, at which `answer` is typed.
fn at_terminal(broker: &Broker, arguments: &str, answer: &str) -> (i32, String, String) {
    let keyboard =
        pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC)
            .unwrap();
    pty::unlockpt(&keyboard).unwrap();
    let name = pty::ptsname(&keyboard, []).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal =
        rustix::fs::open(OsStr::from_bytes(name.as_bytes()), flags, Mode::empty()).unwrap();
    let mut keyboard = File::from(keyboard);
    writeln!(keyboard, "{answer}").unwrap();
    outcome(command(broker, arguments).stdin(terminal))
}

#[test]
fn an_empty_broker_has_nothing_to_report() {
    let broker = small_broker().started();
    let status = text(&broker, "status");
    assert_eq!(line(&status, "sends "), "sends accepted");
    assert_eq!(line(&status, "trash"), "trash empty");
    assert_has(&status, &["for 72 h", "1.0 MiB free", "diskMinFreeBytes"]);
    assert_has(
        &text(&broker, "plan"),
        &["No file will be deleted.", "not known yet"],
    );
    assert_has(&text(&broker, "run"), &["No file can be deleted now."]);
    assert_eq!(text(&broker, "losses --json"), "[]\n");
    assert_has(
        &outcome(&mut command(&broker, "losses")).2,
        &["Nothing has left unread."],
    );
}

#[test]
fn the_plan_and_a_dry_run_say_what_a_run_then_does() {
    let broker = with_expired_files(small_broker());
    let (plan, dry_run) = (json(&broker, "plan"), json(&broker, "run --dry-run"));
    assert_eq!(plan["files"].as_array().unwrap().len(), 14);
    assert_eq!(plan["losses"][0]["messages"], 180);
    assert!(plan["duration_seconds"].as_u64() > Some(0));
    assert!(
        plan["ingest_bytes_per_second"].is_null(),
        "one burst is no rate"
    );
    let shown = text(&broker, "plan");
    assert_has(
        &shown,
        &[
            &format!(" {:02}:00 ", hour_in(12)),
            "14 files",
            "00000000000000000000",
        ],
    );
    assert_eq!(line(&shown, GROUP), "billing orders 180");
    assert_has(
        &text(&broker, "run --dry-run"),
        &["14 files", "would be deleted"],
    );
    assert_eq!(
        (User::of(&broker).bounds(), losses(&broker)),
        (0..200, vec![])
    );
    assert_eq!(json(&broker, "status")["log_bytes"], plan["bytes"]);

    // A script is not asked, and the command ends when the space is free.
    let run = json(&broker, "run");
    assert!(files(&broker, "trash").is_empty() && files(&broker, "commitlog").is_empty());
    assert_eq!(
        (&run["files"], &run["files"]),
        (&plan["files"], &dry_run["files"])
    );
    let status = json(&broker, "status");
    assert_eq!(
        (&status["log_files"], &status["lost_messages"]),
        (&json!(0), &json!(180))
    );
    assert_has(&text(&broker, "status"), &["180 unread messages"]);
}

#[test]
fn a_terminal_is_asked_only_before_unread_messages_go() {
    let mut broker = with_expired_files(small_broker());
    let (code, _, err) = at_terminal(&broker, "run", "n");
    assert_has(
        &err,
        &[
            "billing",
            "180 unread messages. Go ahead?",
            "nothing was changed",
        ],
    );
    assert_eq!((code, User::of(&broker).bounds()), (1, 0..200));

    for (end, arguments, answer, is_read) in [
        (201, "run", "y", false),
        (202, "run --yes", "n", false),
        (203, "run", "n", true),
    ] {
        let user = User::of(&broker);
        user.send_all(end - 1..end, 100);
        if is_read {
            user.commit(end);
        }
        broker.restart();
        let (code, out, err) = at_terminal(&broker, arguments, answer);
        assert_eq!(
            (code, err.contains("Go ahead?")),
            (0, answer == "y"),
            "{err}"
        );
        assert_has(&out, &["Retired "]);
        assert_eq!((out + &err).matches("NEWEST MESSAGE").count(), 1);
        assert_eq!(User::of(&broker).bounds(), end..end);
    }
}

#[test]
fn losses_are_filtered_by_group_and_topic() {
    let mut broker = with_expired_files(small_broker());
    let user = User::of(&broker);
    user.send_to("refunds", 1, 0, 100).unwrap();
    for (group, topic, queue, offset) in [("audit", TOPIC, 0, 150), ("audit", "refunds", 1, 0)] {
        user.ask(async |it| it.commit_offset(group, topic, queue, offset).await);
    }
    broker.restart();
    User::of(&broker).request_deletion();
    for (filter, expected) in [
        ("", json!([50, 1, 180])),
        (" --group audit", json!([50, 1])),
        (" --topic orders", json!([50, 180])),
        (" -g audit -t refunds", json!([1])),
        (" --group nobody", json!([])),
    ] {
        let losses = json(&broker, &format!("losses{filter}"));
        let messages = Vec::from_iter(
            losses
                .as_array()
                .unwrap()
                .iter()
                .map(|loss| &loss["messages"]),
        );
        assert_eq!(json!(messages), expected, "{filter}");
    }
    assert!(line(&text(&broker, "losses"), GROUP).ends_with("billing orders 0 20 200 180 expired"));
}

#[test]
fn a_proxy_in_the_environment_is_not_used_and_mistakes_name_their_cure() {
    let token = "0123456789abcdef";
    let mut broker = small_broker().with("adminToken", token).started();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let mut status = command(
        &broker,
        &format!("status --admin http://{}/", broker.admin_address()),
    );
    status.envs(["ALL_PROXY", "HTTP_PROXY", "http_proxy"].map(|name| (name, &url)));
    status.env_remove("NO_PROXY").env_remove("no_proxy");
    assert_eq!(outcome(status.env("ULLAGE_ADMIN_TOKEN", token)).0, 0);
    assert!(proxy.accept().is_err());
    assert!(!outcome(status.arg("--help")).1.contains(token));
    text(&broker, &format!("status --token {token}"));

    let fails = |broker: &Broker, arguments: &str, code, cure| {
        let (exit, out, err) = outcome(&mut command(broker, arguments));
        assert_eq!((exit, out.as_str()), (code, ""), "{err}");
        assert_has(&err, &[cure]);
    };
    fails(&broker, "run", 1, "ULLAGE_ADMIN_TOKEN");
    fails(&broker, "run --token wrong", 1, "ULLAGE_ADMIN_TOKEN");
    fails(&broker, "status --admin 10980", 2, "HOST:PORT");
    fails(
        &broker,
        &format!("status --admin {}", broker.address()),
        1,
        "adminListenAddress",
    );
    broker.terminate();
    fails(&broker, "plan", 1, "ullage serve");
}
