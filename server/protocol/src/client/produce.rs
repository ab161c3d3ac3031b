use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::admin::DEFAULT_TOPIC;
use super::{ClientError, Connection, Request};
use crate::batch::{self, BatchEntry};
use crate::request;

const PRODUCER_GROUP: &str = "ullage-client";
/// How many queues a topic gets if a send creates it, as with Java and Go clients.
const DEFAULT_QUEUE_COUNT: i32 = 4;

/// A message to be sent.
#[derive(Clone, Debug, Eq, PartialEq)]
#[must_use]
pub struct NewMessage {
    body: Bytes,
    properties: String,
}

impl NewMessage {
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self {
            body: body.into(),
            properties: String::new(),
        }
    }

    pub fn tag(self, tag: &str) -> Self {
        self.property("TAGS", tag)
    }

    /// Adds a property. The protocol cannot escape its separators, U+0001 and U+0002, so
    /// neither text should hold one.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties.extend([name, "\u{1}", value, "\u{2}"]);
        self
    }

    /// The request that sends this message. Its fields have the letters of
    /// [`SEND_MESSAGE_V2`](request::SEND_MESSAGE_V2), and may be replaced.
    pub fn request(&self, topic: &str, queue_id: i32) -> Request {
        send_request(request::SEND_MESSAGE_V2, topic, queue_id, &self.properties)
            .body(self.body.clone())
    }
}

/// Where a send was stored.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Sent {
    /// The text of a [`MessageId`](crate::MessageId); for a batch, several, joined by commas.
    pub message_id: String,
    pub queue_id: i32,
    /// A batch gives the offset of its first message.
    pub queue_offset: u64,
}

impl Connection {
    /// Sends one message. A negative `queue_id` lets the broker choose.
    pub async fn send(
        &self,
        topic: &str,
        queue_id: i32,
        message: &NewMessage,
    ) -> Result<Sent, ClientError> {
        self.store(message.request(topic, queue_id)).await
    }

    /// Sends messages that get consecutive offsets in one queue.
    pub async fn send_batch(
        &self,
        topic: &str,
        queue_id: i32,
        messages: &[NewMessage],
    ) -> Result<Sent, ClientError> {
        let mut body = Vec::new();
        for message in messages {
            let entry = BatchEntry {
                flag: 0,
                body: &message.body,
                properties: message.properties.as_bytes(),
            };
            batch::push(&mut body, entry)?;
        }
        let request = send_request(request::SEND_BATCH_MESSAGE, topic, queue_id, "");
        self.store(request.body(body)).await
    }

    async fn store(&self, request: Request) -> Result<Sent, ClientError> {
        let fields = self.ask(request).await?.header.fields;
        Ok(Sent {
            message_id: fields.parse("msgId")?,
            queue_id: fields.parse("queueId")?,
            queue_offset: fields.parse("queueOffset")?,
        })
    }
}

fn send_request(code: i32, topic: &str, queue_id: i32, properties: &str) -> Request {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    Request::new(code)
        .field("a", PRODUCER_GROUP)
        .field("b", topic)
        .field("c", DEFAULT_TOPIC)
        .field("d", DEFAULT_QUEUE_COUNT)
        .field("e", queue_id)
        .field("f", 0)
        .field("g", now.unwrap_or_default().as_millis() as u64)
        .field("h", 0)
        .field("i", properties)
        .field("j", 0)
        .field("k", false)
        .field("m", code == request::SEND_BATCH_MESSAGE)
}
