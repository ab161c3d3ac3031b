//! `ullage message`.

use anyhow::{Context, bail, ensure};
use clap::value_parser;
use ullage_protocol::MessageId;
use ullage_protocol::client::{self, ClientError, Request};
use ullage_protocol::request::{QUERY_MESSAGE, VIEW_MESSAGE_BY_ID};
use ullage_protocol::response::{QUERY_NOT_FOUND, SYSTEM_ERROR};

use super::cluster::{Broker, Cluster, NameServers};
use super::reading::{Cursor, Printer, catch_up};
use super::{output, time};

const EXAMPLES: &str = "\
Examples:
  ullage message id 7F00000100002A9F0000000000000000     By the id that the broker gave it
  ullage message unique-key orders 7F0000010A2B18B4AAC2  By the id that a client calls msgId
  ullage message key orders 1042 --since 2h              By one of its keys
  ullage message offset orders 17 --queue 3              By its place in a queue
  ullage message time orders '2030-01-31 08:00' -c 5     The first five from that time on";

/// Look messages up by id, key, offset or time
///
/// Each message is shown with all its properties, or with --json as `ullage consume` prints it. The
/// id that these commands print is the broker's. Finding nothing is a failure.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Message {
    #[command(subcommand)]
    by: By,
    /// Print a JSON object for each message
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    name_servers: NameServers,
}

#[derive(clap::Subcommand)]
enum By {
    /// By the id that the broker gave it, which clients call offsetMsgId
    #[command(after_help = "Example:\n  ullage message id 7F00000100002A9F0000000000000000")]
    Id {
        /// 32 or 56 hexadecimal digits
        id: MessageId,
    },
    /// By the id that its producer gave it, which clients call msgId
    #[command(after_help = "Example:\n  ullage message unique-key orders 7F0000010A2B18B4AAC2")]
    UniqueKey(Search),
    /// By one of its keys
    #[command(after_help = "Example:\n  ullage message key orders 1042 --since 2h")]
    Key(Search),
    /// By its place in a queue, on each broker that has it
    #[command(after_help = "Example:\n  ullage message offset orders 17 --queue 3")]
    Offset {
        /// The topic to look in
        topic: String,
        /// Its offset in the queue
        offset: u64,
        /// The queue's number
        #[arg(short, long, value_name = "ID")]
        queue: u16,
    },
    /// The first stored at or after a time, across all queues
    #[command(after_help = "Example:\n  ullage message time orders '2030-01-31 08:00' --count 5")]
    Time {
        /// The topic to look in
        topic: String,
        /// How long ago (10m), a local time ('2030-01-31 08:00'), or milliseconds since 1970
        #[arg(value_parser = time::moment)]
        time: i64,
        /// How many to print
        #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
        count: u64,
    },
}

#[derive(clap::Args)]
struct Search {
    /// The topic to look in
    topic: String,
    /// The whole key
    key: String,
    /// Stored at or after this time
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<i64>,
    /// Stored at or before it
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<i64>,
    /// From each broker, up to 1024
    #[arg(short, long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..=1024))]
    count: u32,
}

impl Message {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let cluster = &self.name_servers.connect().await?;
        let limit = match self.by {
            By::Time { count, .. } => Some(count),
            _ => None,
        };
        let printer = &mut Printer::detailed(self.json, limit);
        match self.by {
            By::Id { id } => by_id(cluster, id, printer).await?,
            By::UniqueKey(search) => search.run(cluster, true, printer).await?,
            By::Key(search) => search.run(cluster, false, printer).await?,
            By::Offset {
                topic,
                offset,
                queue,
            } => by_offset(cluster, &topic, queue.into(), offset, printer).await?,
            By::Time { topic, time, .. } => by_time(cluster, &topic, time, printer).await?,
        }
        printer.flush()
    }
}

/// Asks the known brokers, and not the address in the id: that may have changed since, and a
/// unique key of the same length would name an address that is no broker's.
async fn by_id(cluster: &Cluster, id: MessageId, printer: &mut Printer) -> anyhow::Result<()> {
    let known = cluster.members().await?.broker_addr_table;
    for broker in cluster.reachable_brokers().await? {
        let address = known.get(&broker.name).and_then(|it| it.master_address());
        let is_named = crate::fleet::names_broker(id, address.unwrap_or_default()).await;
        let found = match ask(
            &broker,
            Request::new(VIEW_MESSAGE_BY_ID).field("offset", id.log_offset),
        )
        .await
        {
            Err(error) if error.code() == Some(SYSTEM_ERROR) => continue,
            found => found.with_context(|| format!("cannot search {}", broker.name))?,
        };
        if let Some(message) = found.iter().find(|message| is_named || message.id() == id) {
            return printer.push(&broker.name, message);
        }
    }
    bail!(
        "no broker has a message with the id {id}; if it is a client's msgId, use `ullage message unique-key`"
    )
}

impl Search {
    async fn run(
        self,
        cluster: &Cluster,
        is_unique: bool,
        printer: &mut Printer,
    ) -> anyhow::Result<()> {
        let Self {
            topic, key, count, ..
        } = &self;
        let times = self.since.unwrap_or(0)..=self.until.unwrap_or(i64::MAX);
        let request = Request::new(QUERY_MESSAGE)
            .field("topic", topic)
            .field("key", key)
            .field("maxNum", *count)
            .field("beginTimestamp", *times.start())
            .field("endTimestamp", *times.end())
            .field("_UNIQUE_KEY_QUERY", is_unique);
        // One index holds both kinds of key, and RocketMQ's answers go by hash alone.
        let is_match = |message: &client::Message| {
            let has_key = match is_unique {
                true => message.property("UNIQ_KEY") == Some(key),
                false => message
                    .property("KEYS")
                    .is_some_and(|keys| keys.split(' ').any(|word| word == key)),
            };
            has_key && message.topic == *topic && times.contains(&message.store_timestamp)
        };

        let mut matches = Vec::new();
        for broker in cluster.brokers_of(topic).await? {
            let found = match ask(&broker, request.clone()).await {
                Err(error) if error.code() == Some(QUERY_NOT_FOUND) => continue,
                found => found.with_context(|| format!("cannot search {}", broker.name))?,
            };
            if found.len() >= *count as usize {
                output::note(format_args!(
                    "{} may have more; raise --count, or narrow --since and --until.",
                    broker.name
                ));
            }
            let found = found.into_iter().filter(is_match).take(*count as usize);
            matches.extend(found.map(|message| (broker.name.clone(), message)));
        }
        ensure!(
            !matches.is_empty(),
            "no message of {topic:?} has the key {key:?}; one that is delayed or uncommitted is found only once it is delivered"
        );
        matches.sort_by_key(|(_, message)| (message.store_timestamp, message.log_offset));
        matches
            .iter()
            .try_for_each(|(broker, message)| printer.push(broker, message))
    }
}

async fn by_offset(
    cluster: &Cluster,
    topic: &str,
    id: i32,
    offset: u64,
    printer: &mut Printer,
) -> anyhow::Result<()> {
    let mut queues = cluster.readable_queues(topic).await?;
    queues.retain(|queue| queue.id == id);
    for queue in queues {
        let mut cursor = Cursor::open_at(topic, queue, offset).await?;
        if let Some(message) = cursor
            .read()
            .await?
            .filter(|message| message.queue_offset == offset)
        {
            printer.push(cursor.broker_name(), &message)?;
        }
    }
    ensure!(
        !printer.is_empty(),
        "{topic:?} has no message at offset {offset} of queue {id}; `ullage topic show` gives the ranges"
    );
    Ok(())
}

async fn by_time(
    cluster: &Cluster,
    topic: &str,
    millis: i64,
    printer: &mut Printer,
) -> anyhow::Result<()> {
    let mut cursors = Vec::new();
    for queue in cluster.readable_queues(topic).await? {
        let offset = queue.offset_at(topic, millis).await?;
        cursors.push(Cursor::open_at(topic, queue, offset).await?);
    }
    catch_up(&mut cursors, printer).await?;
    ensure!(
        !printer.is_empty(),
        "{topic:?} has no message from that time on; give an earlier one"
    );
    Ok(())
}

async fn ask(broker: &Broker, request: Request) -> Result<Vec<client::Message>, ClientError> {
    let answer = broker.connection.ask(request).await?;
    Ok(client::Message::decode_all(&answer.body)?)
}
