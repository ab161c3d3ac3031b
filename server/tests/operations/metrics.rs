//! The metrics and probes, and the rules and dashboard in `monitoring/`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use ullage_protocol::client::{Pop, Pull};
use ullage_testkit::{Broker, Cluster, NameServer, Need, needs, run};

use crate::kit::*;

/// The metrics of a broker with 30 messages, of which a group has pulled 20 and committed 12.
/// Another group pops them.
async fn after_some_traffic() -> (Broker, String) {
    let broker = small_broker().started();
    let client = with_topic(&broker).await;
    send_mixed(&client, 0, 30).await;
    client.heartbeat(&member("only", GROUP, "*")).await.unwrap();
    let pull = Pull {
        max_messages: 20,
        ..Pull::new(GROUP, TOPIC, 0, 0)
    };
    client.pull(&pull).await.unwrap();
    client.commit_offset(GROUP, TOPIC, 0, 12).await.unwrap();
    client.pop(&Pop::new("workers", TOPIC)).await.unwrap();
    let (_, metrics) = get(&broker, "/metrics");
    (broker, metrics)
}

fn value(metrics: &str, name: &str, label: &str) -> Option<f64> {
    let mut lines = metrics
        .lines()
        .filter(|line| line.starts_with(&format!("{name}{{")));
    lines
        .find(|line| line.contains(label))?
        .rsplit(' ')
        .next()?
        .parse()
        .ok()
}

#[tokio::test]
async fn the_figures_are_true_and_promtool_accepts_them() {
    let (broker, metrics) = after_some_traffic().await;
    for (name, label, expected) in [
        ("rocketmq_messages_in_total", "topic=\"orders\"", 30.0),
        (
            "rocketmq_messages_out_total",
            "consumer_group=\"billing\"",
            20.0,
        ),
        (
            "rocketmq_consumer_lag_messages",
            "consumer_group=\"billing\"",
            18.0,
        ),
        (
            "rocketmq_consumer_connections",
            "consumer_group=\"billing\"",
            1.0,
        ),
        ("ullage_send_duration_seconds_count", "", 1.0),
        ("ullage_accepting_sends", "", 1.0),
    ] {
        assert_eq!(
            value(&metrics, name, label),
            Some(expected),
            "{name} in {metrics}"
        );
    }
    if needs(&[Need::Tool("promtool")]) {
        let file = broker.directory().join("metrics");
        fs::write(&file, metrics).unwrap();
        run(Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(file).unwrap()))
        .exits(0);
    }
}

#[tokio::test]
async fn the_rules_and_the_dashboard_use_only_metrics_that_exist() {
    let (_, mut metrics) = after_some_traffic().await;
    let name_server = NameServer::new(env!("CARGO_BIN_EXE_ullage"), SCRATCH);
    let cluster =
        Cluster::controlled(vec![small_broker(), small_broker()], vec![name_server]).started();
    metrics.extend(cluster.brokers.iter().map(|it| get(it, "/metrics").1));
    let read = |name| fs::read_to_string(format!("{MONITORING}/{name}")).unwrap();
    let (rules, dashboard) = (read("alerts.yml"), read("dashboard.json"));
    let both = format!("{rules}{dashboard}");
    let words = both.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let used = BTreeSet::from_iter(words.filter(|it| {
        ["ullage_", "rocketmq_", "process_"]
            .iter()
            .any(|prefix| it.starts_with(prefix))
    }));
    assert!(used.len() > 15);
    for name in used {
        assert!(value(&metrics, name, "").is_some(), "there is no {name}");
    }
    let manual = read("../docs/operations.md");
    for alert in rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            manual.contains(&format!("`{alert}`")),
            "the manual lacks {alert}"
        );
    }
    if !needs(&[Need::Tool("promtool")]) {
        return;
    }
    let promtool = |words: [&str; 3]| {
        run(Command::new("promtool").args(words).current_dir(MONITORING)).exits(0)
    };
    promtool(["check", "rules", "alerts.yml"]);
    promtool(["test", "rules", "alerts.test.yml"]);
}

#[test]
fn a_full_disk_is_unready_and_healthy_and_probes_need_no_token() {
    let mut broker = small_broker()
        .with("adminToken", "0123456789abcdef")
        .started();
    let statuses =
        |broker: &Broker| ["/healthz", "/readyz", "/metrics", "/"].map(|it| get(broker, it).0);
    assert_eq!(statuses(&broker), [200, 200, 401, 401]);
    broker.cli("ready").exits(0).says("ready");
    broker
        .unset("adminToken")
        .set("diskMinFreeBytes", "1000TiB")
        .restart();
    assert_eq!(statuses(&broker), [200, 503, 200, 200]);
    broker.cli("ready").exits(1).says("sends are refused");
    assert_eq!(
        value(&get(&broker, "/metrics").1, "ullage_accepting_sends", ""),
        Some(0.0)
    );
}
