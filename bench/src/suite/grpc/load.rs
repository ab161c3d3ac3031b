//! Producers and consumers of one new topic, and the proof that each message arrived.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::{sleep_until, timeout};
use ullage_messaging::ClientType;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP;

use super::session::{Session, unique};
use crate::cluster::{self, NEW_TOPIC_QUEUES, block_on};
use crate::statistics::{Latencies, Percentiles};
use crate::suite::testbed::{BROKER, NAME_SERVER};

const BODY_BYTES: usize = 1024;
const FILLER: [u8; BODY_BYTES - size_of::<usize>()] = [b'x'; _];
/// There are so many producers, and as many consumers.
const CONNECTIONS: usize = 4;
const SENDS_IN_FLIGHT: usize = 256;
/// Each acknowledges a batch of 32 at once, which also makes 256 calls.
const RECEIVES_IN_FLIGHT: usize = 8;
/// A message is lost if nothing at all has come for so long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A topic, with a group of the same name that begins at its start.
pub(super) struct Topic(String);

pub(super) struct Load {
    producers: Vec<Session>,
    consumers: Vec<Session>,
    /// A body begins with its index in here.
    messages: RefCell<Vec<Journey>>,
}

struct Journey {
    sent: Instant,
    first_received: Option<Instant>,
    repeats: u32,
}

impl Topic {
    pub(super) fn create() -> Result<Self> {
        let name = format!("grpc-{}", unique());
        cluster::for_producing(NAME_SERVER, &name, None)?;
        block_on(async {
            let broker = Connection::connect(BROKER).await?;
            let group = json!({ "groupName": name }).to_string();
            broker
                .ask(Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(group))
                .await?;
            for queue in 0..NEW_TOPIC_QUEUES as i32 {
                broker.commit_offset(&name, &name, queue, 0).await?;
            }
            Ok(())
        })?;
        Ok(Self(name))
    }

    pub(super) async fn join(self) -> Result<Load> {
        let open = |kind| {
            try_join_all(
                (0..CONNECTIONS)
                    .map(|_| Session::open(&self.0, kind))
                    .collect::<Vec<_>>(),
            )
        };
        Ok(Load {
            producers: open(ClientType::Producer).await?,
            consumers: open(ClientType::SimpleConsumer).await?,
            messages: RefCell::default(),
        })
    }
}

impl Load {
    /// Sends as fast as the broker acknowledges, and returns the count.
    pub(super) async fn fill(&self, time: Duration) -> Result<u64> {
        let end = Instant::now() + time;
        try_join_all((0..SENDS_IN_FLIGHT).map(|_| self.send_until(end))).await?;
        Ok(self.messages.borrow().len() as u64)
    }

    /// Receives and acknowledges all that was sent, and returns the count.
    pub(super) async fn drain(&self) -> Result<u64> {
        let count = self.messages.borrow().len();
        self.consume(count).await?;
        Ok(count as u64)
    }

    /// Sends at a fixed rate, whether or not the broker answers, and times each message until a
    /// consumer has it. The first tenth is not counted, since the topic is new.
    pub(super) async fn time_each(&self, rate: u32, time: Duration) -> Result<Option<Percentiles>> {
        let (start, count) = (Instant::now(), time.as_secs() * u64::from(rate));
        let due = |number| sleep_until((start + Duration::from_secs(number) / rate).into());
        let ticks = stream::iter(0..count).then(due).map(Ok);
        let sends = ticks.try_for_each_concurrent(None, |()| self.send());
        try_join(sends, self.consume(count as usize)).await?;

        let mut latencies = Latencies::with_digits(3);
        for journey in self.messages.borrow().iter().skip(count as usize / 10) {
            latencies
                .record(journey.first_received.context("a message is missing")? - journey.sent);
        }
        Ok(latencies.percentiles())
    }

    pub(super) fn repeats(&self) -> u64 {
        let messages = self.messages.borrow();
        messages.iter().map(|it| u64::from(it.repeats)).sum()
    }

    async fn send_until(&self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            self.send().await?;
        }
        Ok(())
    }

    async fn send(&self) -> Result<()> {
        let index = self.messages.borrow().len();
        self.messages.borrow_mut().push(Journey {
            sent: Instant::now(),
            first_received: None,
            repeats: 0,
        });
        let body = [&index.to_be_bytes()[..], &FILLER].concat();
        self.producers[index % CONNECTIONS].send(body.into()).await
    }

    /// Ends once so many different messages are acknowledged.
    async fn consume(&self, count: usize) -> Result<()> {
        let batch = |consumer| self.consume_batch(consumer);
        let mut batches = FuturesUnordered::from_iter((0..RECEIVES_IN_FLIGHT).map(batch));
        let (mut left, mut progress) = (count, Instant::now());
        while left > 0 {
            let next = timeout(PATIENCE.saturating_sub(progress.elapsed()), batches.next()).await;
            let (consumer, new) = (next.ok().flatten())
                .with_context(|| format!("{left} of {count} messages never came"))??;
            if new > 0 {
                (left, progress) = (left - new, Instant::now());
            }
            batches.push(batch(consumer));
        }
        Ok(())
    }

    /// Returns the consumer again, and how many of the messages were new.
    async fn consume_batch(&self, consumer: usize) -> Result<(usize, usize)> {
        let session = &self.consumers[consumer % CONNECTIONS];
        let messages = session.receive().await?;
        let mut new = 0;
        for message in &messages {
            new += usize::from(self.note_arrival(&message.body)?);
        }
        try_join_all(messages.into_iter().map(|it| session.ack(it))).await?;
        Ok((consumer, new))
    }

    /// Returns whether it is the message's first.
    fn note_arrival(&self, body: &Bytes) -> Result<bool> {
        let (index, filler) = body.split_first_chunk().context("a body was cut short")?;
        ensure!(filler == FILLER, "a body was changed");
        let mut messages = self.messages.borrow_mut();
        let journey = messages
            .get_mut(usize::from_be_bytes(*index))
            .context("a message came that was never sent")?;
        let is_first = journey.first_received.is_none();
        journey.first_received.get_or_insert_with(Instant::now);
        journey.repeats += u32::from(!is_first);
        Ok(is_first)
    }
}
