//! `ullage dlq`.

mod report;
mod resend;
mod targets;

use std::ops::Range;

use anyhow::{Context, ensure};
use ullage_protocol::client::Message;

use super::cluster::{Cluster, NameServers, Queue};
use crate::names::{RETRY_PREFIX, TOOLS_GROUP, popped_topic};

const EXAMPLES: &str = "\
Examples:
  ullage dlq list                             See which groups have dead letters
  ullage dlq list billing                     See one group's
  ullage dlq export billing > letters.jsonl   Keep a copy
  ullage dlq resend billing                   Give them to the group again";

const TOPIC_PREFIX: &str = "%DLQ%";
const ORIGINAL_TOPIC: &str = "RETRY_TOPIC";

/// List, export and resend dead letters
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Dlq {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    name_servers: NameServers,
}

#[derive(clap::Subcommand)]
enum Action {
    List(report::List),
    Export(report::Export),
    Resend(resend::Resend),
}

impl Dlq {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let cluster = self.name_servers.connect().await?;
        match self.action {
            Action::List(list) => list.run(&cluster).await,
            Action::Export(export) => export.run(&cluster).await,
            Action::Resend(resend) => resend.run(&cluster).await,
        }
    }
}

/// Returns the topic to which the letter was first sent.
fn original_topic<'a>(group: &str, letter: &'a Message) -> Option<&'a str> {
    let topic = letter.property(ORIGINAL_TOPIC)?;
    Some(popped_topic(group, topic).unwrap_or(topic))
}

/// One queue of a group's dead letters, or of the retries that it has left.
struct Letters {
    topic: String,
    queue: Queue,
    offsets: Range<u64>,
    /// The letters below this offset have been resent. The broker keeps it as the offset of `reader`.
    resent_below: u64,
    reader: String,
}

impl Letters {
    async fn of(cluster: &Cluster, group: &str) -> anyhow::Result<Vec<Self>> {
        let topic = format!("{TOPIC_PREFIX}{group}");
        ensure!(
            cluster.find_route(&topic).await?.is_some(),
            "group {group:?} has no dead letters; `ullage dlq list` shows which have"
        );
        Self::read(cluster, topic, TOOLS_GROUP).await
    }

    async fn retries_of(cluster: &Cluster, group: &str) -> anyhow::Result<Vec<Self>> {
        Self::read(cluster, format!("{RETRY_PREFIX}{group}"), group).await
    }

    async fn read(cluster: &Cluster, topic: String, reader: &str) -> anyhow::Result<Vec<Self>> {
        let mut all = Vec::new();
        for queue in cluster.readable_queues(&topic).await? {
            let mark = queue
                .broker
                .connection
                .read_offset(reader, &topic, queue.id)
                .await;
            let mark =
                mark.with_context(|| format!("cannot find what was resent from {topic:?}"))?;
            let offsets = queue.offsets(&topic).await?;
            let resent_below = mark.unwrap_or(0).max(offsets.start).min(offsets.end);
            all.push(Self {
                topic: topic.clone(),
                queue,
                offsets,
                resent_below,
                reader: reader.to_owned(),
            });
        }
        Ok(all)
    }

    fn count_from(&self, offset: u64) -> u64 {
        self.offsets.end.saturating_sub(offset)
    }
}
