use std::time::Duration;

use super::exchange::DEFAULT_TIMEOUT;
use super::{ClientError, Connection, Message, Request};
use crate::{request, response};

/// What to pop. The broker chooses the messages, and hides them from the rest of the group.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Pop<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// With -1, it takes from any queue.
    pub queue_id: i32,
    pub max_messages: u32,
    /// Tags joined by `||`, or `*`.
    pub tags: &'a str,
    /// What is not acknowledged comes again after this long.
    pub invisible: Duration,
    /// How long the broker may hold the pop while there is nothing.
    pub wait: Duration,
    pub is_ordered: bool,
}

/// A message, with what is needed to acknowledge it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Leased {
    pub message: Message,
    pub group: String,
    pub pop_time: i64,
}

impl<'a> Pop<'a> {
    /// Asks any queue for up to 32 messages, for a minute, without waiting.
    pub fn new(group: &'a str, topic: &'a str) -> Self {
        Self {
            group,
            topic,
            queue_id: -1,
            max_messages: 32,
            tags: "*",
            invisible: Duration::from_secs(60),
            wait: Duration::ZERO,
            is_ordered: false,
        }
    }

    /// The request that makes this pop. Its fields may be replaced.
    pub fn request(&self) -> Request {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        Request::new(request::POP_MESSAGE)
            .field("consumerGroup", self.group)
            .field("topic", self.topic)
            .field("queueId", self.queue_id)
            .field("maxMsgNums", self.max_messages)
            .field("invisibleTime", self.invisible.as_millis() as u64)
            .field("pollTime", self.wait.as_millis() as u64)
            .field("bornTime", now.as_millis() as u64)
            .field("initMode", 0)
            .field("expType", "TAG")
            .field("exp", self.tags)
            .field("order", self.is_ordered)
            .timeout(self.wait.saturating_add(DEFAULT_TIMEOUT))
    }
}

impl Leased {
    /// Begins an ack, or a change of the invisible time. Only Ullage takes so bare a receipt.
    pub fn request(&self, code: i32) -> Request {
        let Message {
            topic,
            queue_id,
            queue_offset,
            ..
        } = &self.message;
        Request::new(code)
            .field("consumerGroup", &*self.group)
            .field("topic", &**topic)
            .field("queueId", *queue_id)
            .field("offset", *queue_offset)
            .field("extraInfo", &*format!("{queue_offset} {}", self.pop_time))
    }
}

impl Connection {
    pub async fn pop(&self, pop: &Pop<'_>) -> Result<Vec<Leased>, ClientError> {
        let answer = self.call(pop.request()).await?;
        match answer.header.code {
            response::SUCCESS => {}
            response::POLLING_TIMEOUT => return Ok(Vec::new()),
            _ => return Err(answer.refusal()),
        }
        let pop_time = answer.header.fields.parse("popTime")?;
        let leased = Message::decode_all(&answer.body)?
            .into_iter()
            .map(|message| Leased {
                message,
                group: pop.group.to_owned(),
                pop_time,
            });
        Ok(leased.collect())
    }

    pub async fn ack(&self, leased: &Leased) -> Result<(), ClientError> {
        self.ask(leased.request(request::ACK_MESSAGE))
            .await
            .map(drop)
    }

    /// The message comes again after `span`, counted from now.
    pub async fn hide(&self, leased: &Leased, span: Duration) -> Result<(), ClientError> {
        let request = leased.request(request::CHANGE_MESSAGE_INVISIBLE_TIME);
        let request = request.field("invisibleTime", span.as_millis() as u64);
        self.ask(request).await.map(drop)
    }
}
