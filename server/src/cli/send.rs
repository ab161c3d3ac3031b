//! `ullage send`.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};
use std::{iter, process};

use anyhow::{Context, ensure};
use jiff::ZonedDateTime;
use serde::Serialize;
use ullage_protocol::MAX_FRAME_BYTES;
use ullage_protocol::body::PERM_WRITE;
use ullage_protocol::client::NewMessage;

use super::cluster::{NameServers, Queue};
use super::output::Column::{Left, Right};
use super::output::{self, Table};

const EXAMPLES: &str = "\
Examples:
  ullage send orders hello                         Send one message
  ullage send orders --tag paid --key 1042 '{}'    Give it a tag and a key
  ullage send orders --queue 0 < lines.txt         Send each line, keeping their order";

/// Its route stands in for that of a topic that the first send will create.
const TEMPLATE_TOPIC: &str = "TBW102";
/// The most queues that the client asks such a topic to have.
const NEW_TOPIC_QUEUES: u32 = 4;
/// Brokers close a connection after two minutes of silence, and stdin may be silent for longer.
const RECONNECT_AFTER: Duration = Duration::from_secs(60);

/// Send each BODY, or else each line of stdin, creating the topic if allowed
///
/// A line of stdin loses its LF or CRLF. A new topic gets four queues, if the broker has
/// autoCreateTopicEnable. Without --queue each queue takes a message in turn, and consumers may see
/// them in another order. With it, they go to the first broker by name that has that queue.
///
/// Each message is acknowledged before the next leaves. The command stops at the first failure and
/// names the message; those before it are stored. It goes on sending if stdout is closed.
///
/// JSON: {topic, broker, queue, offset, id}
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Send {
    /// The topic to send to
    topic: String,
    /// One message for each; with none, one for each line of stdin that is not empty
    #[arg(value_name = "BODY")]
    bodies: Vec<OsString>,
    /// A tag, for consumers to filter by
    #[arg(short, long, value_parser = tag)]
    tag: Option<String>,
    /// A key, for look-ups; may be repeated
    #[arg(short, long = "key", value_name = "KEY", value_parser = key)]
    keys: Vec<String>,
    /// Send to this queue, and not to each in turn
    #[arg(short, long, value_name = "ID")]
    queue: Option<u16>,
    /// Print a JSON object for each message
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    name_servers: NameServers,
}

#[derive(Serialize)]
struct Receipt<'a> {
    topic: &'a str,
    broker: &'a str,
    queue: i32,
    offset: u64,
    id: &'a str,
}

impl Send {
    /// Each message is acknowledged before the next leaves, so a failure has a place in the input.
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let filled = self.bodies.iter().all(|body| !body.is_empty());
        ensure!(
            filled,
            "brokers refuse an empty body; give each BODY some text"
        );
        let mut queues = self.queues().await?;
        let mut last_use = Instant::now();
        let mut table = Table::new([Left("BROKER"), Right("QUEUE"), Right("OFFSET"), Left("ID")]);
        let random = RandomState::new().hash_one(()) as u32;

        for (index, body) in self.bodies().enumerate() {
            let failed = || format!("cannot send message {} to {:?}", index + 1, self.topic);
            let message = self.message(body.with_context(failed)?, &unique_key(random, index)?);
            if last_use.elapsed() > RECONNECT_AFTER {
                queues = self.queues().await.with_context(failed)?;
            }
            let Queue { broker, id } = &queues[index.wrapping_add(random as usize) % queues.len()];
            let sent = broker.connection.send(&self.topic, *id, &message).await;
            let sent = sent.with_context(failed)?;
            last_use = Instant::now();

            let (queue, offset, id) = (sent.queue_id, sent.queue_offset, &sent.message_id);
            let line = if self.json {
                let (topic, broker) = (&self.topic, &broker.name);
                output::json_line(&Receipt {
                    topic,
                    broker,
                    queue,
                    offset,
                    id,
                })?
            } else {
                table.push([&broker.name, &queue, &offset, id]);
                table.take_lines()
            };
            output::print_aside(&line)?;
        }
        Ok(())
    }

    /// Lists the queues that take the messages in turn, of which there is at least one.
    async fn queues(&self) -> anyhow::Result<Vec<Queue>> {
        let topic = &self.topic;
        let cluster = self.name_servers.connect().await?;
        let (route, limit) = match cluster.find_route(topic).await? {
            Some(route) => (route, u32::MAX),
            None => {
                let template = cluster.find_route(TEMPLATE_TOPIC).await?;
                let template = template.with_context(|| {
                    format!(
                        "there is no topic {topic:?}, and no broker has autoCreateTopicEnable; \
                         make it with `ullage topic create`"
                    )
                })?;
                (template, NEW_TOPIC_QUEUES)
            }
        };
        let queues = cluster.queues(route, PERM_WRITE, |data| data.write_queue_nums.min(limit));
        let queues = queues.await?;
        let last = queues.iter().map(|queue| queue.id).max();
        let last = last.with_context(|| format!("no broker takes writes to {topic:?}"))?;
        let Some(wanted) = self.queue else {
            return Ok(queues);
        };
        let queue = queues
            .into_iter()
            .find(|queue| queue.id == i32::from(wanted));
        let missing = || format!("{topic:?} has no queue {wanted}; choose from 0 to {last}");
        Ok(vec![queue.with_context(missing)?])
    }

    fn bodies(&self) -> Box<dyn Iterator<Item = anyhow::Result<Vec<u8>>> + '_> {
        if !self.bodies.is_empty() {
            return Box::new(self.bodies.iter().map(|body| Ok(body.clone().into_vec())));
        }
        if io::stdin().is_terminal() {
            output::note("Type one message on each line, and Ctrl-D to end.");
        }
        Box::new(iter::from_fn(|| {
            next_line(&mut io::stdin().lock()).transpose()
        }))
    }

    fn message(&self, body: Vec<u8>, unique_key: &str) -> NewMessage {
        let mut message = NewMessage::new(body).property("UNIQ_KEY", unique_key);
        if let Some(tag) = &self.tag {
            message = message.tag(tag);
        }
        if !self.keys.is_empty() {
            message = message.property("KEYS", &self.keys.join(" "));
        }
        message
    }
}

/// The next line that is not empty, without its LF or CRLF.
fn next_line(input: &mut impl BufRead) -> anyhow::Result<Option<Vec<u8>>> {
    loop {
        let mut line = Vec::new();
        let read = input
            .take(MAX_FRAME_BYTES as u64)
            .read_until(b'\n', &mut line);
        let length = read.context("cannot read stdin")?;
        let limit = output::human_bytes(MAX_FRAME_BYTES as u64);
        ensure!(
            length < MAX_FRAME_BYTES,
            "the line is longer than {limit}; split it"
        );
        if line.pop_if(|end| *end == b'\n').is_some() {
            line.pop_if(|end| *end == b'\r');
        }
        if length == 0 || !line.is_empty() {
            return Ok((length > 0).then_some(line));
        }
    }
}

/// The id that consumers see. It has the Java client's layout, as `mqadmin` reads a time from it:
/// an address, a process, a random number, the milliseconds into this month and a counter.
fn unique_key(random: u32, index: usize) -> anyhow::Result<String> {
    let now = ZonedDateTime::now();
    let millis = now
        .duration_since(&now.first_of_month()?.start_of_day()?)
        .as_millis() as u32;
    let (process, counter) = (process::id() as u16, index as u16);
    Ok(format!(
        "7F000001{process:04X}{random:08X}{millis:08X}{counter:04X}"
    ))
}

/// Two of the control characters separate properties, and the protocol cannot escape them.
fn tag(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err("write some text, with no control characters");
    }
    Ok(text.into())
}

fn key(text: &str) -> Result<String, &'static str> {
    if text.contains(' ') {
        return Err("a key cannot hold a space; repeat --key for several");
    }
    tag(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_lose_their_ends_and_nothing_else() {
        let mut input = &b"a\r\n\r\n\n \xff\t\nlast"[..];
        let lines: Vec<_> = iter::from_fn(|| next_line(&mut input).unwrap()).collect();
        assert_eq!(lines, [&b"a"[..], b" \xff\t", b"last"]);
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = next_line(&mut io::BufReader::new(io::repeat(b'x'))).unwrap_err();
        assert!(error.to_string().contains("16.0 MiB"));
    }
}
