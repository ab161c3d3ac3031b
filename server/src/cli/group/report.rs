//! The actions that describe groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Serialize;
use ullage_protocol::body::{ConsumeStats, GroupList, GroupTable};
use ullage_protocol::client::Request;
use ullage_protocol::request::{
    GET_ALL_SUBSCRIPTIONGROUP_CONFIG, GET_CONSUME_STATS, QUERY_TOPIC_CONSUME_BY_WHO,
};

use crate::cli::cluster::{Broker, Cluster};
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{self, Table};
use crate::names::TOOLS_GROUP;

const BUILT_IN: [&str; 4] = [
    TOOLS_GROUP,
    "FILTERSRV_CONSUMER",
    "SELF_TEST_C_GROUP",
    "CID_DefaultHeartBeatSyncerTopic",
];
const BUILT_IN_PREFIXES: [&str; 3] = ["CID_ONS", "CID_RMQ_SYS_", "CID_SYS_"];

/// List the consumer groups
///
/// JSON: [{group, members, unread, topics}]
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage group list --json")]
pub(super) struct List {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct GroupReport {
    group: String,
    members: usize,
    unread: u64,
    topics: BTreeSet<String>,
}

impl List {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let brokers = cluster.reachable_brokers().await?;
        let mut reports = Vec::new();
        for group in names(cluster, &brokers).await? {
            let members = members(&brokers, &group).await?;
            let queues = progress(&brokers, &group, None).await?;
            reports.push(GroupReport {
                group,
                members: members.len(),
                unread: queues.iter().map(|queue| queue.unread).sum(),
                topics: queues
                    .into_iter()
                    .map(|queue| queue.topic)
                    .filter(|topic| !topic.starts_with("%RETRY%"))
                    .collect(),
            });
        }
        if self.json {
            return output::print(&output::json_line(&reports)?);
        }
        if reports.is_empty() {
            output::note("No groups yet. A consumer makes one when it starts.");
            return Ok(());
        }
        let mut table = Table::new([
            Left("GROUP"),
            Right("MEMBERS"),
            Right("UNREAD"),
            Left("TOPICS"),
        ]);
        for report in reports {
            table.push([
                &report.group,
                &report.members,
                &report.unread,
                &Vec::from_iter(report.topics).join(", "),
            ]);
        }
        output::print(&table.take_lines())
    }
}

/// Returns the client ids of the group's members.
pub(super) async fn members(
    brokers: &[Arc<Broker>],
    group: &str,
) -> anyhow::Result<BTreeSet<String>> {
    let mut members = BTreeSet::new();
    for broker in brokers {
        match broker.connection.members(group).await {
            // That is how a broker says that there are none.
            Err(error) if error.code().is_some() => {}
            ids => members
                .extend(ids.with_context(|| format!("cannot ask {} for members", broker.name))?),
        }
    }
    Ok(members)
}

/// The groups that have settings, and those that have only offsets because they never joined.
pub(super) async fn names(
    cluster: &Cluster,
    brokers: &[Arc<Broker>],
) -> anyhow::Result<BTreeSet<String>> {
    let topics = cluster.topics().await?;
    let mut names = BTreeSet::new();
    for broker in brokers {
        let failed = || format!("cannot list the groups of {}", broker.name);
        let table: GroupTable = broker
            .ask(Request::new(GET_ALL_SUBSCRIPTIONGROUP_CONFIG))
            .await
            .with_context(failed)?;
        names.extend(table.subscription_group_table.into_keys());
        for topic in &topics {
            let request = Request::new(QUERY_TOPIC_CONSUME_BY_WHO).field("topic", topic);
            names.extend(
                broker
                    .ask::<GroupList>(request)
                    .await
                    .with_context(failed)?
                    .group_list,
            );
        }
    }
    names.retain(|name| {
        !BUILT_IN.contains(&name.as_str())
            && !BUILT_IN_PREFIXES
                .iter()
                .any(|prefix| name.starts_with(prefix))
    });
    Ok(names)
}

/// Show how far a group has read in each queue
///
/// JSON: [{topic, broker, queue, offset, max_offset, unread, in_flight}]. unread includes what the
/// group's filter will leave out. For a group that pops, offset is its oldest unacknowledged message,
/// and unread includes those in flight; for any other, in_flight is null.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage group show billing")]
pub(super) struct Show {
    /// The consumer group
    group: String,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub(in crate::cli) struct QueueReport {
    pub(in crate::cli) topic: String,
    pub(super) broker: String,
    pub(super) queue: i32,
    pub(super) offset: u64,
    max_offset: u64,
    pub(super) unread: u64,
    pub(in crate::cli) in_flight: Option<u64>,
}

impl Show {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let brokers = cluster.reachable_brokers().await?;
        let reports = progress(&brokers, &self.group, None).await?;
        ensure!(
            !reports.is_empty(),
            "group {:?} has no offsets; `ullage group list` shows the groups",
            self.group
        );
        if self.json {
            return output::print(&output::json_line(&reports)?);
        }
        let mut table = Table::new([
            Left("TOPIC"),
            Left("BROKER"),
            Right("QUEUE"),
            Right("OFFSET"),
            Right("MAX OFFSET"),
            Right("UNREAD"),
            Right("IN FLIGHT"),
        ]);
        for it in reports {
            table.push([
                &it.topic,
                &it.broker,
                &it.queue,
                &it.offset,
                &it.max_offset,
                &it.unread,
                &it.in_flight
                    .map_or("-".to_owned(), |count| count.to_string()),
            ]);
        }
        output::print(&table.take_lines())
    }
}

/// Covers the queues of `topic`, or else of every topic in which the group has an offset.
pub(in crate::cli) async fn progress(
    brokers: &[Arc<Broker>],
    group: &str,
    topic: Option<&str>,
) -> anyhow::Result<Vec<QueueReport>> {
    let mut reports = Vec::new();
    for broker in brokers {
        let mut request = Request::new(GET_CONSUME_STATS).field("consumerGroup", group);
        if let Some(topic) = topic {
            request = request.field("topic", topic);
        }
        let stats = broker.ask::<ConsumeStats>(request).await;
        let stats = stats
            .with_context(|| format!("cannot get the offsets of {group:?} from {}", broker.name))?;
        reports.extend(stats.offset_table.into_iter().map(|(queue, progress)| {
            let [offset, pulled, max_offset] = [
                progress.consumer_offset,
                progress.pull_offset,
                progress.broker_offset,
            ]
            .map(|offset| offset.max(0) as u64);
            QueueReport {
                topic: queue.topic,
                broker: broker.name.clone(),
                queue: queue.queue_id,
                offset: progress.pop_offset.map_or(offset, |it| it.max(0) as u64),
                max_offset,
                unread: max_offset.saturating_sub(offset),
                in_flight: progress.pop_offset.map(|_| pulled.saturating_sub(offset)),
            }
        }));
    }
    reports.sort_by(|a, b| a.topic.cmp(&b.topic));
    Ok(reports)
}
