use serde_json::{Value, json};

use super::*;
use crate::admin::lag::{Severity, Verdict};

/// A row with two queues and 600 messages waiting, with these fields changed.
fn row(verdict: &str, severity: &str, clients: &[Value], changes: Value) -> Lag {
    let mut row = json!({
        "group": "billing", "topic": "orders", "backlog": 600, "filtered": 0, "expired": 0, "done": 0,
        "sampled": false, "oldest_seconds": 90, "members": clients.len(), "rate_in": 20.0, "rate_out": 5.0,
        "verdict": verdict, "severity": severity, "summary": "Its own words.", "evidence": [], "also": [],
        "roster": {"cluster": "c", "queues": 2, "is_ordered": false, "handled": 300, "failed": 0, "clients": clients},
    });
    for (name, value) in changes.as_object().unwrap() {
        row[name] = value.clone();
    }
    serde_json::from_value(row).unwrap()
}

/// It has two threads and a handler of 200 ms.
fn member(id: &str, queues: u64, queues_in_all: u64) -> Value {
    json!({"id": id, "address": "a:1", "filter": "*", "queues": queues, "silent_seconds": 0, "work": {
        "threads": 2, "threads_on_other_topics": 0.0, "is_orderly": false, "handler_ms": 200.0, "rate": 10.0,
        "queues": queues_in_all,
    }})
}

fn weighed(a: Lag, b: Lag) -> Lag {
    let brokers = vec![("a".into(), vec![a]), ("b".into(), vec![b])];
    weigh(brokers, Duration::from_secs(600), true).remove(0)
}

#[test]
fn threads_are_sized_for_the_load_of_all_brokers() {
    let sizing = json!({"handler_ms": 200.0, "threads": 2, "threads_to_keep_level": 5, "threads_to_drain": 6, "threads_each": 6});
    let slow = || {
        row(
            "slow",
            "warning",
            &[member("m", 2, 4)],
            json!({"sizing": sizing}),
        )
    };
    let both = weighed(slow(), slow());
    let sizing = both.sizing.unwrap();
    assert_eq!(
        (
            sizing.threads,
            sizing.threads_to_keep_level,
            sizing.threads_each
        ),
        (2, 8, Some(9))
    );
    assert_eq!(
        (both.counts.backlog, both.members, both.rate_in),
        (1200, 1, Some(40.0))
    );
    assert!(both.also.is_empty() && both.never_drains());

    let idle = json!({"backlog": 0, "rate_in": 0.0, "rate_out": 0.0});
    let uneven = weighed(slow(), row("healthy", "ok", &[member("n", 2, 2)], idle));
    assert_eq!(uneven.sizing.unwrap().threads_each, Some(6));
    assert!(uneven.finding.summary.starts_with("On a: "));
}

#[test]
fn a_member_is_idle_only_if_no_broker_has_a_queue_for_it() {
    let of = |members: usize, first: usize| {
        let each = (0..members)
            .map(|at| member(&at.to_string(), (first..first + 2).contains(&at).into(), 1));
        row("idle-members", "warning", &Vec::from_iter(each), json!({}))
    };
    assert_eq!(
        weighed(of(4, 0), of(4, 2)).finding.verdict,
        Verdict::Healthy
    );
    let finding = weighed(of(5, 0), of(5, 2)).finding;
    assert!(finding.summary.starts_with("1 of 5 members is idle"));
    assert!(finding.remedy.unwrap().contains("-r 3 -w 3 -c c"));
}

#[test]
fn a_broker_that_the_members_miss_is_no_offline_group() {
    let offline = || row("offline", "warning", &[], json!({}));
    let finding = weighed(offline(), offline()).finding;
    assert_eq!(
        finding.summary,
        "Offline on a and b, with 1200 messages waiting."
    );
    let finding = weighed(
        row("healthy", "ok", &[member("m", 2, 2)], json!({})),
        offline(),
    )
    .finding;
    assert_eq!(
        (finding.verdict, finding.severity),
        (Verdict::Unassigned, Severity::Critical)
    );
}

#[test]
fn a_topic_is_missing_only_if_every_broker_lacks_it() {
    let of = |verdict| row(verdict, "ok", &[], json!({}));
    assert_eq!(
        weighed(of("no-topic"), of("healthy")).finding.verdict,
        Verdict::Healthy
    );
    assert_eq!(
        weighed(of("no-topic"), of("no-topic")).finding.severity,
        Severity::Warning
    );
}

#[test]
fn failures_count_against_all_that_is_handled_and_each_blocked_queue_is_kept() {
    let mut failing = row("failing", "critical", &[], json!({}));
    failing.roster.as_mut().unwrap().failed = 240;
    let finding = weighed(failing, row("healthy", "ok", &[], json!({}))).finding;
    assert!(finding.summary.contains("40%") && finding.severity == Severity::Warning);
    let blocked = || row("blocked", "critical", &[], json!({}));
    assert_eq!(
        weighed(blocked(), blocked()).also[0].summary,
        "On b: Its own words."
    );
}
