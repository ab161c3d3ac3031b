//! The actions that only read.

use jiff::tz::TimeZone;
use serde::Serialize;
use ullage_protocol::client::Message;

use super::{Letters, TOPIC_PREFIX, original_topic};
use crate::cli::cluster::Cluster;
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{self, Table};
use crate::cli::reading::{Cursor, Record, plain_body};
use crate::cli::time;

/// Rows that are held back, so that they align.
const ROWS_AT_ONCE: u64 = 32;

/// List the groups that have dead letters, or one group's letters
///
/// JSON: [{group, letters, not_resent}], or with a group the same as `ullage dlq export`.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ullage dlq list\n  ullage dlq list billing")]
pub(super) struct List {
    /// The consumer group
    group: Option<String>,
    /// Print a JSON list of the groups, or a JSON object for each letter
    #[arg(long)]
    json: bool,
}

/// Print a group's dead letters as lines of JSON
///
/// The letters stay where they are. Each has the fields of `ullage consume --json`, with
/// original_topic and resent.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage dlq export billing > letters.jsonl")]
pub(super) struct Export {
    /// The consumer group
    group: String,
}

#[derive(Serialize)]
struct GroupReport {
    group: String,
    letters: u64,
    not_resent: u64,
}

#[derive(Serialize)]
struct Letter<'a> {
    original_topic: Option<&'a str>,
    resent: bool,
    #[serde(flatten)]
    record: Record<'a>,
}

impl List {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        match self.group {
            None => list_groups(cluster, self.json).await,
            Some(group) if self.json => Export { group }.run(cluster).await,
            Some(group) => list_letters(cluster, &group).await,
        }
    }
}

impl Export {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        for_each_letter(cluster, &self.group, |broker, message, resent| {
            let body = plain_body(message);
            let (original_topic, record) = (
                original_topic(&self.group, message),
                Record::new(broker, message, &body),
            );
            output::print(&output::json_line(&Letter {
                original_topic,
                resent,
                record,
            })?)
        })
        .await
    }
}

async fn list_groups(cluster: &Cluster, json: bool) -> anyhow::Result<()> {
    let topics = cluster.topics().await?;
    let mut reports = Vec::new();
    for group in topics
        .iter()
        .filter_map(|topic| topic.strip_prefix(TOPIC_PREFIX))
    {
        let queues = Letters::of(cluster, group).await?;
        reports.push(GroupReport {
            group: group.into(),
            letters: queues
                .iter()
                .map(|it| it.count_from(it.offsets.start))
                .sum(),
            not_resent: queues.iter().map(|it| it.count_from(it.resent_below)).sum(),
        });
    }
    reports.retain(|report| report.letters > 0);
    if json {
        return output::print(&output::json_line(&reports)?);
    }
    if reports.is_empty() {
        output::note("No group has dead letters.");
        return Ok(());
    }
    let mut table = Table::new([Left("GROUP"), Right("LETTERS"), Right("NOT RESENT")]);
    for report in reports {
        table.push([&report.group, &report.letters, &report.not_resent]);
    }
    output::print(&table.take_lines())
}

async fn list_letters(cluster: &Cluster, group: &str) -> anyhow::Result<()> {
    let mut table = Table::new([
        Left("STORED"),
        Right("OFFSET"),
        Left("RESENT"),
        Left("TOPIC"),
        Left("KEYS"),
        Left("BODY"),
    ]);
    let (zone, mut count) = (TimeZone::system(), 0_u64);
    for_each_letter(cluster, group, |_, message, resent| {
        table.push([
            &time::local(message.store_timestamp, &zone),
            &message.queue_offset,
            &if resent { "yes" } else { "no" },
            &original_topic(group, message).unwrap_or("-"),
            &message.property("KEYS").unwrap_or("-"),
            &output::escape(plain_body(message)),
        ]);
        count += 1;
        match count % ROWS_AT_ONCE {
            0 => output::print(&table.take_lines()),
            _ => Ok(()),
        }
    })
    .await?;
    if count > 0 {
        output::print(&table.take_lines())?;
    }
    output::note(output::counted(count, "dead letter"));
    Ok(())
}

/// `visit` gets the broker's name, the letter, and whether it has been resent.
async fn for_each_letter(
    cluster: &Cluster,
    group: &str,
    mut visit: impl FnMut(&str, &Message, bool) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    for letters in Letters::of(cluster, group).await? {
        let mut cursor = Cursor::open_at(&letters.topic, letters.queue, 0).await?;
        while let Some(message) = cursor.read().await? {
            visit(
                cursor.broker_name(),
                &message,
                message.queue_offset < letters.resent_below,
            )?;
        }
    }
    Ok(())
}
