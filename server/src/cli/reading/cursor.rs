//! A reader's place in one queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ullage_protocol::client::{Message, Pull, PullStatus};

use crate::cli::cluster::Queue;
use crate::cli::output;
use crate::names::TOOLS_GROUP;

/// Keeps a broker that says "again" without moving on from being asked in a tight loop.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(in crate::cli) struct Subscription {
    topic: String,
    group: Option<String>,
    /// An empty list admits every tag.
    tags: Vec<String>,
}

impl Subscription {
    /// Each of `tags` may be an expression as clients write it: `a || b`, or `*`.
    pub(in crate::cli) fn new(topic: String, group: Option<String>, tags: &[String]) -> Self {
        let tags = tags.iter().flat_map(|tags| tags.split("||")).map(str::trim);
        let mut tags: Vec<String> = tags.filter(|tag| !tag.is_empty()).map(Into::into).collect();
        if tags.iter().any(|tag| tag == "*") {
            tags.clear();
        }
        Self { topic, group, tags }
    }

    /// Brokers compare only the tags' hashes.
    fn wants(&self, message: &Message) -> bool {
        self.tags.is_empty() || self.tags.iter().any(|tag| message.tag() == Some(tag))
    }
}

pub(in crate::cli) struct Cursor {
    subscription: Arc<Subscription>,
    queue: Queue,
    /// This holds one pull's messages at most.
    pulled: VecDeque<Message>,
    /// Where the next pull starts.
    next: u64,
    /// The queue's end when it was opened.
    end: u64,
    committed: u64,
}

impl Cursor {
    pub(in crate::cli) async fn open(
        subscription: Arc<Subscription>,
        queue: Queue,
    ) -> anyhow::Result<Self> {
        let (broker, topic) = (&queue.broker.connection, &subscription.topic);
        let mut stored = None;
        if let Some(group) = &subscription.group {
            let read = broker.read_offset(group, topic, queue.id).await;
            stored = read.with_context(|| format!("cannot find the offset of {group:?}"))?;
        }
        let offsets = queue.offsets(topic).await?;
        let (start, end) = (stored.unwrap_or(offsets.start), offsets.end);
        let pulled = VecDeque::new();
        Ok(Self {
            subscription,
            queue,
            pulled,
            next: start.min(end),
            end,
            committed: start,
        })
    }

    /// Reads without a group or tags, from `offset` or the nearest that the queue has.
    pub(in crate::cli) async fn open_at(
        topic: &str,
        queue: Queue,
        offset: u64,
    ) -> anyhow::Result<Self> {
        let everything = Subscription::new(topic.into(), None, &[]);
        let mut cursor = Self::open(everything.into(), queue).await?;
        cursor.next = offset.max(cursor.next).min(cursor.end);
        Ok(cursor)
    }

    pub(in crate::cli) fn broker_name(&self) -> &str {
        &self.queue.broker.name
    }

    pub(in crate::cli) fn is_drained(&self) -> bool {
        self.pulled.is_empty()
    }

    /// Orders messages across queues. Within a millisecond, a producer's ids count upwards.
    pub(in crate::cli) fn next_age(&self) -> Option<(i64, Option<String>)> {
        let message = self.pulled.front()?;
        Some((
            message.store_timestamp,
            message.property("UNIQ_KEY").map(Into::into),
        ))
    }

    pub(in crate::cli) fn take(&mut self) -> Option<Message> {
        self.pulled.pop_front()
    }

    /// The next of the messages that the queue held when it was opened.
    pub(in crate::cli) async fn read(&mut self) -> anyhow::Result<Option<Message>> {
        self.refill().await?;
        Ok(self
            .take()
            .filter(|message| message.queue_offset < self.end))
    }

    /// Pulls until it has a message, or has passed all that the queue held when it was opened.
    pub(in crate::cli) async fn refill(&mut self) -> anyhow::Result<()> {
        while self.is_drained() && self.next < self.end {
            self.pull(Duration::ZERO).await?;
        }
        Ok(())
    }

    pub(in crate::cli) async fn pull(&mut self, wait: Duration) -> anyhow::Result<()> {
        let Subscription { topic, group, tags } = &*self.subscription;
        let (group, id) = (group.as_deref().unwrap_or(TOOLS_GROUP), self.queue.id);
        let tags = if tags.is_empty() {
            "*".into()
        } else {
            tags.join("||")
        };
        let pull = Pull {
            tags: &tags,
            wait,
            ..Pull::new(group, topic, id, self.next)
        };
        let answer = self.queue.broker.connection.pull(&pull).await;
        let answer = answer.with_context(|| format!("cannot read queue {id} of {topic:?}"))?;

        let (from, to) = (self.next, answer.next_offset);
        match answer.status {
            PullStatus::NothingNew => self.end = to,
            PullStatus::OffsetMoved if to > from => {
                let gone = output::counted(to - from, "message");
                output::note(format_args!(
                    "Queue {id}: skipped {gone} that the broker no longer has."
                ));
            }
            _ if to == from => tokio::time::sleep(RETRY_PAUSE).await,
            _ => {}
        }
        self.next = to;
        let wanted = answer
            .messages
            .into_iter()
            .filter(|message| self.subscription.wants(message));
        self.pulled.extend(wanted);
        Ok(())
    }

    /// Moves the group's offset, if there is a group, up to the first message not yet taken.
    pub(in crate::cli) async fn commit(&mut self) -> anyhow::Result<()> {
        let Subscription { topic, group, .. } = &*self.subscription;
        let offset = self
            .pulled
            .front()
            .map_or(self.next, |message| message.queue_offset);
        if let Some(group) = group
            && offset != self.committed
        {
            let Queue { broker, id } = &self.queue;
            let saved = broker
                .connection
                .commit_offset(group, topic, *id, offset)
                .await;
            saved.with_context(|| format!("cannot save the offset of {group:?} in queue {id}"))?;
            self.committed = offset;
        }
        Ok(())
    }
}
