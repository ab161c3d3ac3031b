//! `ullage consume`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::task::JoinSet;
use ullage_protocol::client::Request;
use ullage_protocol::request::QUERY_CONSUMER_OFFSET;

use super::cluster::{Cluster, NameServers, Queue};
use super::output::{self, counted};
use super::reading::{Cursor, Printer, Subscription, catch_up, settle};

const EXAMPLES: &str = "\
Examples:
  ullage consume orders                         Print what is in the topic, and exit
  ullage consume orders --follow --tag paid     Keep printing those tagged 'paid'
  ullage consume orders --group audit -c 10     Take the group's next ten
  ullage consume orders --json | jq -r .body    Print the bodies alone";

const LONG_POLL: Duration = Duration::from_secs(15);
const TOPIC_POLL: Duration = Duration::from_millis(500);

/// Print a topic's messages, oldest first
///
/// The queues are merged by the time stored. Bodies that a producer compressed with zlib, LZ4 or
/// zstd are decompressed, up to 64 MiB; one that cannot be is shown as stored, with a warning.
///
/// Without --group nothing changes on the broker. With it, reading starts at the oldest message if
/// the group has no offset, and offsets are committed after the output is written, so an
/// interruption can repeat messages. Messages that --tag leaves out are passed for good. What a
/// pipe has taken counts as printed, so use --count and not `head`. The command reads every queue
/// and does not join the group: stop the group's members first. It refuses a group that pops and has
/// messages of the topic in flight.
///
/// JSON: {topic, broker, queue, offset, id, stored_ms, born_ms, born_host, reconsume_times, flag,
/// sys_flag, tag, keys, properties, body}. A body that is not UTF-8 is in body_base64.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Consume {
    /// The topic to read
    topic: String,
    /// Wait for more messages, and for the topic to exist
    #[arg(short, long)]
    follow: bool,
    /// Start at this group's offsets, and commit what is printed
    #[arg(short, long)]
    group: Option<String>,
    /// Only this tag; repeatable, or 'a || b'
    #[arg(short, long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Stop after this many messages
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// Print a JSON object for each message
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    name_servers: NameServers,
}

impl Consume {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let cluster = self.name_servers.connect().await?;
        if self.follow {
            await_topic(&cluster, &self.topic).await?;
        }
        let queues = cluster.readable_queues(&self.topic).await?;
        ensure!(
            !queues.is_empty(),
            "no broker allows reads from {:?}",
            self.topic
        );
        if let Some(group) = &self.group {
            check_nothing_in_flight(group, &self.topic, &queues).await?;
        }

        let subscription = Arc::new(Subscription::new(self.topic, self.group, &self.tags));
        let mut cursors = Vec::new();
        for queue in queues {
            cursors.push(Cursor::open(Arc::clone(&subscription), queue).await?);
        }
        let mut printer = Printer::new(self.json, self.count);
        catch_up(&mut cursors, &mut printer).await?;
        if self.follow {
            follow(cursors, &mut printer).await?;
        }
        printer.summarise();
        Ok(())
    }
}

/// A pull would repeat what the group's pops have acknowledged, and a commit would end their leases.
async fn check_nothing_in_flight(group: &str, topic: &str, queues: &[Queue]) -> anyhow::Result<()> {
    let mut in_flight = 0;
    for Queue { broker, id } in queues {
        // Unlike the group's progress, its offset takes no more rights than reading does.
        let request = Request::new(QUERY_CONSUMER_OFFSET)
            .field("consumerGroup", group)
            .field("topic", topic)
            .field("queueId", *id);
        let answer = broker.connection.call(request).await;
        let answer = answer.with_context(|| format!("cannot find the offset of {group:?}"))?;
        in_flight += (answer.header.fields.optional::<u64>("ullageInFlight")?).unwrap_or(0);
    }
    ensure!(
        in_flight == 0,
        "group {group:?} pops {topic:?} and has {} in flight, which this would take from its \
         consumers; leave out --group to only look, or wait until they are acknowledged",
        counted(in_flight, "message")
    );
    Ok(())
}

async fn await_topic(cluster: &Cluster, topic: &str) -> anyhow::Result<()> {
    if cluster.find_route(topic).await?.is_none() {
        output::note(format!("Waiting for the topic {topic:?} to be created."));
        while cluster.find_route(topic).await?.is_none() {
            tokio::time::sleep(TOPIC_POLL).await;
        }
    }
    Ok(())
}

/// Long-polls every queue at once, and prints messages as they come.
async fn follow(cursors: Vec<Cursor>, printer: &mut Printer) -> anyhow::Result<()> {
    let poll = |mut cursor: Cursor| async { cursor.pull(LONG_POLL).await.map(|()| cursor) };
    let mut polls: JoinSet<_> = cursors.into_iter().map(poll).collect();
    while printer.wants_more()
        && let Some(polled) = polls.join_next().await
    {
        let mut cursor = polled??;
        while printer.wants_more() && !cursor.is_drained() {
            printer.take_from(&mut cursor)?;
        }
        settle(std::slice::from_mut(&mut cursor), printer).await?;
        polls.spawn(poll(cursor));
    }
    Ok(())
}
