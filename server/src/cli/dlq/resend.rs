//! Sends dead letters to their group's retry topic, which no other group reads.

use anyhow::{Context, ensure};
use serde::Serialize;
use ullage_protocol::client::{ClientError, Connection, Message, NewMessage, Request};
use ullage_protocol::response::TOPIC_NOT_EXIST;

use super::targets::Targets;
use super::{Letters, ORIGINAL_TOPIC, original_topic};
use crate::cli::cluster::Cluster;
use crate::cli::output::{self, counted};
use crate::cli::reading::Cursor;

const EXAMPLES: &str = "\
Examples:
  ullage dlq resend billing --dry-run    See how many would be resent
  ullage dlq resend billing --count 1    Try the oldest first
  ullage dlq resend billing --yes        Resend the rest without being asked
  ullage dlq resend billing --retries    Hand on what its remoting consumers left";

/// What would make a letter wait or count its old attempts, and what a broker adds to each send.
/// Names that begin with `TIMER_` are dropped too.
const DROPPED_PROPERTIES: [&str; 13] = [
    ORIGINAL_TOPIC,
    "POP_CK",
    "WAIT",
    "DELAY",
    "TRAN_MSG",
    "REAL_TOPIC",
    "REAL_QID",
    "RECONSUME_TIME",
    "MAX_RECONSUME_TIMES",
    "CLUSTER",
    "MSG_REGION",
    "TRACE_ON",
    "__CRC32#",
];
/// The bits of `sysFlag` that describe the body and the tags: compressed, several tags, the codec.
const KEPT_FLAGS: i32 = 0x1 | 0x2 | 0x700;

/// Give a group its dead letters again
///
/// A letter is resent to %RETRY%group, which that group's push consumers read and no other group
/// does. If the group pops the letter's topic, as gRPC consumers do, that is %RETRY%group+topic.
/// It arrives at once, under its first topic and with no attempts counted. If it fails them
/// all again, it becomes a new dead letter. The old one stays until it expires.
///
/// It stops at a letter that might never arrive: one of a topic in which the group has neither an
/// offset nor a member, or one that its gRPC members do not subscribe to.
///
/// How far resending has come is kept on the broker, as the offset of the group TOOLS_CONSUMER in
/// %DLQ%group, so a second run sends nothing twice. An interrupted run may repeat one letter, and a
/// broker that crashes may forget the last flushConsumerOffsetInterval of them. Do not run two at
/// once.
///
/// JSON: {group, letters, dry_run}
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Resend {
    /// The consumer group; no other gets them
    group: String,
    /// Stop after this many, oldest first
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// Include those that were resent before
    #[arg(short, long)]
    all: bool,
    /// Move what waits in %RETRY%group instead, for a group that has gone over to gRPC
    #[arg(long, conflicts_with = "all")]
    retries: bool,
    /// Only say how many would be resent
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Receipt<'a> {
    group: &'a str,
    letters: u64,
    dry_run: bool,
}

impl Resend {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let group = &self.group;
        let queues = match self.retries {
            true => Letters::retries_of(cluster, group).await?,
            false => Letters::of(cluster, group).await?,
        };
        let waiting: u64 = queues
            .iter()
            .map(|letters| letters.count_from(self.start(letters)))
            .sum();
        let planned = waiting.min(self.count.unwrap_or(u64::MAX));
        if self.dry_run || planned == 0 {
            return self.report(planned);
        }
        output::confirm(
            self.yes,
            &format!(
                "deliver {} to group {group:?} again",
                counted(planned, self.noun())
            ),
        )?;
        let mut sent = 0;
        for letters in &queues {
            let outcome = self.resend(letters, planned, &mut sent).await;
            outcome.with_context(|| format!("stopped after {}", counted(sent, "letter")))?;
        }
        self.report(sent)
    }

    fn noun(&self) -> &'static str {
        match self.retries {
            true => "retried message",
            false => "dead letter",
        }
    }

    fn start(&self, letters: &Letters) -> u64 {
        if self.all {
            letters.offsets.start
        } else {
            letters.resent_below
        }
    }

    /// Each letter is sent before it is marked, so an interruption may repeat one and never skips one.
    async fn resend(&self, letters: &Letters, planned: u64, sent: &mut u64) -> anyhow::Result<()> {
        let Letters { topic, queue, .. } = letters;
        let (broker, mut targets) = (
            &queue.broker.connection,
            Targets::new(&queue.broker, &self.group).await?,
        );
        ensure!(
            !self.retries || targets.is_all_grpc() || letters.count_from(letters.resent_below) == 0,
            "--retries needs a group whose members are online and all use gRPC; other consumers \
             read {topic:?} themselves"
        );
        let mut cursor = Cursor::open_at(topic, queue.clone(), self.start(letters)).await?;
        while *sent < planned
            && let Some(letter) = cursor.read().await?
            // One that has died again in the meantime is left for the next run.
            && letters.offsets.contains(&letter.queue_offset)
        {
            let offset = letter.queue_offset;
            let stored = async {
                let topic = original_topic(&self.group, &letter);
                let retry_topic = targets.of(topic).await?;
                anyhow::Ok(
                    send(
                        broker,
                        &retry_topic,
                        fresh_copy(&retry_topic, topic, &letter),
                    )
                    .await?,
                )
            };
            let stored = stored.await;
            stored.with_context(|| {
                let failed = format!("cannot resend letter {offset} on {}", queue.broker.name);
                // One that can never be resent must not keep the others back.
                match offset < letters.resent_below {
                    true => failed,
                    false => format!(
                        "{failed}, which `ullage consume {topic} --group {} --count 1 --json` \
                         would print and step over",
                        letters.reader
                    ),
                }
            })?;
            *sent += 1;
            let mark = letters.resent_below.max(offset + 1);
            let marked = broker
                .commit_offset(&letters.reader, topic, queue.id, mark)
                .await;
            marked.with_context(|| {
                format!("cannot mark letter {offset} as resent, so it will be repeated")
            })?;
        }
        Ok(())
    }

    fn report(&self, letters: u64) -> anyhow::Result<()> {
        let (group, dry_run) = (&*self.group, self.dry_run);
        if self.json {
            return output::print_aside(&output::json_line(&Receipt {
                group,
                letters,
                dry_run,
            })?);
        }
        let verb = if dry_run { "Would resend" } else { "Resent" };
        output::print_aside(&format!(
            "{verb} {} to {}.\n",
            counted(letters, self.noun()),
            output::escape(group)
        ))
    }
}

async fn send(broker: &Connection, retry_topic: &str, request: Request) -> Result<(), ClientError> {
    let mut answer = broker.call(request.clone()).await?;
    // The group has not joined this broker, and sends may not make topics.
    if answer.header.code == TOPIC_NOT_EXIST {
        broker.create_topic(retry_topic, 1).await?;
        answer = broker.call(request).await?;
    }
    answer.success().map(drop)
}

/// Clients present the message under its `first_topic`.
fn fresh_copy(retry_topic: &str, first_topic: Option<&str>, letter: &Message) -> Request {
    let kept = letter
        .properties()
        .filter(|(name, _)| !DROPPED_PROPERTIES.contains(name) && !name.starts_with("TIMER_"));
    let copy = kept.chain(first_topic.map(|it| (ORIGINAL_TOPIC, it))).fold(
        NewMessage::new(letter.body.clone()),
        |copy, (name, value)| copy.property(name, value),
    );
    copy.request(retry_topic, 0)
        .field("d", 1) // Queues, if this send makes the topic.
        .field("f", letter.sys_flag & KEPT_FLAGS)
        .field("g", letter.born_timestamp)
        .field("h", letter.flag)
}
