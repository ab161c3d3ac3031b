//! Moves a group's offsets, after showing what that would do.

use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Serialize;
use ullage_protocol::body::ResetOffsets;
use ullage_protocol::client::Request;
use ullage_protocol::request::{GET_MAX_OFFSET, INVOKE_BROKER_TO_RESET_OFFSET};

use super::report::progress;
use crate::cli::cluster::{Broker, Cluster, Queue};
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{self, Table, counted};
use crate::cli::time;

const EXAMPLES: &str = "\
Examples:
  ullage group reset billing orders --to start --dry-run     See what it would read again
  ullage group reset billing orders --to '2030-01-31 08:00'  Go to a time
  ullage group reset billing orders --to end --yes           Skip the backlog
  ullage group reset billing orders --queue 3 --offset 18    Step over one message";

/// RocketMQ 5.0.0, as frames give it. Older brokers would move every queue, whichever is named.
const OLDEST_VERSION: i32 = 413;
/// What a request gives as its time to mean the end, and as its queue or offset to name none.
const NONE: i64 = -1;

/// Move a group's offsets, online or not
///
/// It says how many messages will be read again or skipped, and asks. On a stock cluster it needs
/// RocketMQ 5.
///
/// JSON: [{broker, queue, from, to}]
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub(super) struct Reset {
    /// The consumer group
    #[arg(id = "GROUP")]
    group: String,
    /// The topic that it reads
    topic: String,
    /// start, end, or a time such as 2h or '2030-01-31 08:00'
    #[arg(long, group = "target", value_name = "WHEN", value_parser = when)]
    to: Option<i64>,
    /// The next offset to read in one queue
    #[arg(long, group = "target", value_name = "N", requires = "queue")]
    offset: Option<u64>,
    /// Only this queue
    #[arg(short, long, value_name = "ID")]
    queue: Option<u16>,
    /// Only this broker's queues
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Move {
    broker: String,
    queue: i32,
    from: u64,
    to: u64,
    /// A POP group has acknowledged so many messages after `from`.
    #[serde(skip)]
    acked: u64,
    /// It has been given none from here on.
    #[serde(skip)]
    undelivered: u64,
}

fn when(text: &str) -> Result<i64, String> {
    match text {
        "start" => Ok(0),
        "end" => Ok(NONE),
        _ => time::moment(text).map_err(|advice| format!("{advice}, or start or end")),
    }
}

impl Reset {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let Self { group, topic, .. } = &self;
        let mut queues = cluster.readable_queues(topic).await?;
        queues.retain(|queue| {
            self.queue.is_none_or(|id| queue.id == i32::from(id))
                && self
                    .broker
                    .as_ref()
                    .is_none_or(|name| *name == queue.broker.name)
        });
        ensure!(
            !queues.is_empty(),
            "{topic:?} has no such queue that consumers can read; `ullage topic show` lists its queues"
        );
        ensure!(
            self.offset.is_none() || queues.len() == 1,
            "several brokers have that queue; name one with --broker"
        );
        let mut brokers = Vec::from_iter(queues.iter().map(|queue| Arc::clone(&queue.broker)));
        brokers.dedup_by(|a, b| a.name == b.name);
        for broker in &brokers {
            self.check_version(broker).await?;
        }

        let mut moves = self.plan(&brokers, &queues).await?;
        if self.dry_run {
            return output::print(&self.report(&moves)?);
        }
        output::confirm(
            self.yes,
            &format!(
                "move group {group:?} in {topic:?} so that it {}",
                effect(&moves)
            ),
        )?;
        for broker in &brokers {
            let request = Request::new(INVOKE_BROKER_TO_RESET_OFFSET)
                .field("topic", topic)
                .field("group", group)
                .field("timestamp", self.to.unwrap_or(NONE))
                .field("isForce", true)
                .field("queueId", self.queue.map_or(NONE, i64::from))
                .field("offset", self.offset.map_or(NONE, |offset| offset as i64));
            let done = broker.ask::<ResetOffsets>(request).await;
            let done =
                done.with_context(|| format!("cannot reset {group:?} on {}", broker.name))?;
            // The end may have moved since the plan was made.
            for (queue, offset) in done.offset_table {
                let planned = moves
                    .iter_mut()
                    .find(|it| it.broker == broker.name && it.queue == queue.queue_id);
                planned
                    .into_iter()
                    .for_each(|it| it.to = offset.max(0) as u64);
            }
        }
        output::print_aside(&self.report(&moves)?)
    }

    async fn check_version(&self, broker: &Broker) -> anyhow::Result<()> {
        let harmless = Request::new(GET_MAX_OFFSET)
            .field("topic", &self.topic)
            .field("queueId", 0);
        let answer = broker.connection.call(harmless).await?;
        ensure!(
            answer.header.version >= OLDEST_VERSION,
            "{} is older than RocketMQ 5; use `mqadmin resetOffsetByTime`",
            broker.name
        );
        Ok(())
    }

    async fn plan(&self, brokers: &[Arc<Broker>], queues: &[Queue]) -> anyhow::Result<Vec<Move>> {
        let current = progress(brokers, &self.group, Some(&self.topic)).await?;
        let mut moves = Vec::new();
        for queue in queues {
            let offsets = queue.offsets(&self.topic).await?;
            let to = match (self.offset, self.to) {
                (Some(offset), _) => {
                    ensure!(
                        (offsets.start..=offsets.end).contains(&offset),
                        "queue {} has no offset {offset}; give one from {} to {}",
                        queue.id,
                        offsets.start,
                        offsets.end
                    );
                    offset
                }
                (None, None | Some(NONE)) => offsets.end,
                (None, Some(millis)) => queue.offset_at(&self.topic, millis).await?,
            };
            let now = current
                .iter()
                .find(|it| it.broker == queue.broker.name && it.queue == queue.id);
            let from = now.map_or(0, |it| it.offset).max(offsets.start);
            let (unread, in_flight) = now.and_then(|it| Some((it.unread, it.in_flight?))).unzip();
            let owed = unread.unwrap_or(offsets.end.saturating_sub(from));
            let acked = offsets.end.saturating_sub(from + owed);
            moves.push(Move {
                acked,
                undelivered: from + acked + in_flight.unwrap_or(0),
                broker: queue.broker.name.clone(),
                queue: queue.id,
                from,
                to,
            });
        }
        Ok(moves)
    }

    fn report(&self, moves: &[Move]) -> anyhow::Result<String> {
        if self.json {
            return output::json_line(&moves);
        }
        let mut table = Table::new([Left("BROKER"), Right("QUEUE"), Right("FROM"), Right("TO")]);
        for it in moves {
            table.push([&it.broker, &it.queue, &it.from, &it.to]);
        }
        let lead = if self.dry_run {
            "Nothing was changed. After this reset, the group"
        } else {
            "The group now"
        };
        Ok(format!("{}{lead} {}.\n", table.take_lines(), effect(moves)))
    }
}

fn effect(moves: &[Move]) -> String {
    let (mut repeated, mut skipped, mut about) = (0, 0, "");
    for it in moves {
        // Which of the messages between the two were acknowledged is not known here.
        if it.acked > 0 && (it.from + 1..it.undelivered).contains(&it.to) {
            about = "about ";
        }
        let acked_after = it.acked.min(it.undelivered.saturating_sub(it.to));
        repeated += it.from.saturating_sub(it.to) + acked_after;
        skipped += it.to.saturating_sub(it.from + it.acked - acked_after);
    }
    format!(
        "reads {about}{} again and skips {about}{skipped}",
        counted(repeated, "message")
    )
}
