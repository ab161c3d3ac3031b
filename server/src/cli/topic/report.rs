//! The actions that describe topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde::Serialize;
use ullage_protocol::body::{TopicConfig, TopicRoute, TopicStats, TopicTable};
use ullage_protocol::client::Request;
use ullage_protocol::request::{GET_ALL_TOPIC_CONFIG, GET_TOPIC_STATS_INFO};

use crate::cli::cluster::{Broker, Cluster};
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{self, Table};
use crate::cli::time;
use crate::ttl;

const BUILT_IN: [&str; 7] = [
    "BenchmarkTest",
    "CHECKPOINT_TOPIC",
    "OFFSET_MOVED_EVENT",
    "SCHEDULE_TOPIC_XXXX",
    "SELF_TEST_TOPIC",
    "TBW102",
    "TRANS_CHECK_MAX_TIME_TOPIC",
];
const BUILT_IN_PREFIXES: [&str; 3] = ["%RETRY%", "RMQ_SYS_", "rmq_sys_"];

/// List the topics
///
/// JSON: [{topic, queues, ttl_ms, brokers}]
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage topic list --all")]
pub(super) struct List {
    /// Include retry topics and the broker's own
    #[arg(short, long)]
    all: bool,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct TopicReport {
    topic: String,
    queues: u64,
    /// The shortest, if its brokers differ.
    ttl_ms: Option<u64>,
    brokers: Vec<String>,
}

impl List {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let mut tables = Vec::new();
        for broker in cluster.reachable_brokers().await? {
            tables.push(configs(&broker).await?);
        }
        let mut reports = Vec::new();
        for topic in cluster.topics().await? {
            if let Some(route) = cluster.find_route(&topic).await?
                && (self.all || !is_built_in(&topic, &route))
            {
                let queues = route
                    .queue_datas
                    .iter()
                    .map(|on| u64::from(on.read_queue_nums))
                    .sum();
                let mut brokers: Vec<_> = route
                    .queue_datas
                    .into_iter()
                    .map(|on| on.broker_name)
                    .collect();
                brokers.sort();
                reports.push(TopicReport {
                    ttl_ms: tables
                        .iter()
                        .filter_map(|table| ttl_ms(table.get(&topic)?))
                        .min(),
                    topic,
                    queues,
                    brokers,
                });
            }
        }
        if self.json {
            return output::print(&output::json_line(&reports)?);
        }
        if reports.is_empty() {
            output::note("No topics yet. `ullage send` or `ullage topic create` makes one.");
            return Ok(());
        }
        let mut table = Table::new([
            Left("TOPIC"),
            Right("QUEUES"),
            Right("TTL"),
            Left("BROKERS"),
        ]);
        for report in reports {
            table.push([
                &report.topic,
                &report.queues,
                &ttl_cell(report.ttl_ms),
                &report.brokers.join(", "),
            ]);
        }
        output::print(&table.take_lines())
    }
}

fn is_built_in(topic: &str, route: &TopicRoute) -> bool {
    let cluster = topic.strip_suffix("_REPLY_TOPIC").unwrap_or(topic);
    BUILT_IN.contains(&topic)
        || BUILT_IN_PREFIXES
            .iter()
            .any(|prefix| topic.starts_with(prefix))
        || route
            .broker_datas
            .iter()
            .any(|on| on.cluster == cluster || on.broker_name == topic)
}

/// Show what each of a topic's queues holds
///
/// JSON: [{broker, queue, min_offset, max_offset, messages, ttl_ms, last_stored_ms}]. max_offset is
/// the offset that the next message will get.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage topic show orders --json")]
pub(super) struct Show {
    /// The topic to show
    topic: String,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub(super) struct QueueReport {
    broker: String,
    pub(super) queue: i32,
    min_offset: i64,
    max_offset: i64,
    pub(super) messages: u64,
    ttl_ms: Option<u64>,
    last_stored_ms: Option<i64>,
}

impl Show {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let brokers = cluster.brokers_of(&self.topic).await?;
        let reports = queue_reports(&brokers, &self.topic).await?;
        if self.json {
            return output::print(&output::json_line(&reports)?);
        }
        let mut table = Table::new([
            Left("BROKER"),
            Right("QUEUE"),
            Right("MIN OFFSET"),
            Right("MAX OFFSET"),
            Right("MESSAGES"),
            Right("TTL"),
            Left("NEWEST"),
        ]);
        let now_ms = Timestamp::now().as_millisecond();
        for report in reports {
            let newest = report.last_stored_ms.map_or("-".into(), |stored_ms| {
                // The broker's clock may be ahead of this one.
                let age = Duration::from_millis((now_ms - stored_ms).try_into().unwrap_or(0));
                format!("{} ago", output::human_duration(age))
            });
            let QueueReport {
                broker,
                queue,
                min_offset,
                max_offset,
                messages,
                ..
            } = &report;
            table.push([
                broker,
                queue,
                min_offset,
                max_offset,
                messages,
                &ttl_cell(report.ttl_ms),
                &newest,
            ]);
        }
        output::print(&table.take_lines())
    }
}

pub(super) async fn queue_reports(
    brokers: &[Arc<Broker>],
    topic: &str,
) -> anyhow::Result<Vec<QueueReport>> {
    let mut reports = Vec::new();
    for broker in brokers {
        let request = Request::new(GET_TOPIC_STATS_INFO).field("topic", topic);
        let ttl_ms = configs(broker).await?.get(topic).and_then(ttl_ms);
        let stats: TopicStats = broker
            .ask(request)
            .await
            .with_context(|| format!("cannot get the offsets of {topic:?} from {}", broker.name))?;
        reports.extend(stats.offset_table.into_iter().map(|(queue, stats)| {
            QueueReport {
                broker: broker.name.clone(),
                queue: queue.queue_id,
                min_offset: stats.min_offset,
                max_offset: stats.max_offset,
                messages: stats
                    .max_offset
                    .saturating_sub(stats.min_offset)
                    .try_into()
                    .unwrap_or(0),
                ttl_ms,
                last_stored_ms: Some(stats.last_update_timestamp).filter(|&millis| millis > 0),
            }
        }));
    }
    Ok(reports)
}

/// All of a broker's topics, since RocketMQ 4 cannot be asked for one.
pub(super) async fn configs(broker: &Broker) -> anyhow::Result<BTreeMap<String, TopicConfig>> {
    let table = broker
        .ask::<TopicTable>(Request::new(GET_ALL_TOPIC_CONFIG))
        .await;
    Ok(table
        .with_context(|| format!("cannot get the topics of {}", broker.name))?
        .topic_config_table)
}

fn ttl_ms(config: &TopicConfig) -> Option<u64> {
    ttl::of(&config.attributes)?.as_millis().try_into().ok()
}

fn ttl_cell(ttl_ms: Option<u64>) -> String {
    ttl_ms.map_or("-".into(), |millis| {
        time::exact(Duration::from_millis(millis))
    })
}
