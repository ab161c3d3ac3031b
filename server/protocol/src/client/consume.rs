use std::time::Duration;

use super::exchange::DEFAULT_TIMEOUT;
use super::{ClientError, Connection, Message, Request};
use crate::body::{ConsumerIdList, Heartbeat};
use crate::{json, request, response};

const MAY_SUSPEND_FLAG: i32 = 2;
const SUBSCRIPTION_FLAG: i32 = 4;

/// What to pull. The subscription travels with it, so no heartbeat is needed first.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Pull<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue_id: i32,
    pub offset: u64,
    pub max_messages: u32,
    /// Tags joined by `||`, or `*`. Brokers compare only hashes, so a stray tag may get through.
    pub tags: &'a str,
    /// How long the broker may hold the pull while there is nothing new.
    pub wait: Duration,
}

impl<'a> Pull<'a> {
    /// Asks for up to 32 messages with any tag, without waiting.
    pub fn new(group: &'a str, topic: &'a str, queue_id: i32, offset: u64) -> Self {
        Self {
            group,
            topic,
            queue_id,
            offset,
            max_messages: 32,
            tags: "*",
            wait: Duration::ZERO,
        }
    }

    /// The request that makes this pull. Its fields may be replaced.
    pub fn request(&self) -> Request {
        let sys_flag = match self.wait {
            Duration::ZERO => SUBSCRIPTION_FLAG,
            _ => SUBSCRIPTION_FLAG | MAY_SUSPEND_FLAG,
        };
        let wait_millis = i32::try_from(self.wait.as_millis()).unwrap_or(i32::MAX);
        Request::new(request::PULL_MESSAGE)
            .field("consumerGroup", self.group)
            .field("topic", self.topic)
            .field("queueId", self.queue_id)
            .field("queueOffset", self.offset)
            .field("maxMsgNums", self.max_messages)
            .field("sysFlag", sys_flag)
            .field("commitOffset", 0)
            .field("suspendTimeoutMillis", wait_millis)
            .field("subscription", self.tags)
            .field("subVersion", 0)
            .field("expressionType", "TAG")
            .timeout(self.wait.saturating_add(DEFAULT_TIMEOUT))
    }
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Pulled {
    pub status: PullStatus,
    pub messages: Vec<Message>,
    /// Where to pull next, whatever the status.
    pub next_offset: u64,
    pub min_offset: u64,
    pub max_offset: u64,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum PullStatus {
    Found,
    /// The offset is the queue's end.
    NothingNew,
    /// The filter turned down every message that the broker looked at.
    NoMatch,
    /// The offset is outside the queue.
    OffsetMoved,
}

impl Connection {
    pub async fn pull(&self, pull: &Pull<'_>) -> Result<Pulled, ClientError> {
        let answer = self.call(pull.request()).await?;
        let status = match answer.header.code {
            response::SUCCESS => PullStatus::Found,
            response::PULL_NOT_FOUND => PullStatus::NothingNew,
            response::PULL_RETRY_IMMEDIATELY => PullStatus::NoMatch,
            response::PULL_OFFSET_MOVED => PullStatus::OffsetMoved,
            _ => return Err(answer.refusal()),
        };
        let fields = &answer.header.fields;
        Ok(Pulled {
            status,
            messages: Message::decode_all(&answer.body)?,
            next_offset: fields.parse("nextBeginOffset")?,
            min_offset: fields.parse("minOffset")?,
            max_offset: fields.parse("maxOffset")?,
        })
    }

    pub async fn heartbeat(&self, heartbeat: &Heartbeat) -> Result<(), ClientError> {
        let request = Request::new(request::HEART_BEAT).body(json::to_vec(heartbeat));
        self.ask(request).await.map(drop)
    }

    /// The client ids of a group's members. A group with none is refused.
    pub async fn members(&self, group: &str) -> Result<Vec<String>, ClientError> {
        let request =
            Request::new(request::GET_CONSUMER_LIST_BY_GROUP).field("consumerGroup", group);
        let list: ConsumerIdList = self.ask(request).await?.json()?;
        Ok(list.consumer_id_list)
    }

    /// Where a group is to go on reading, or `None` if the broker leaves that to the client.
    pub async fn read_offset(
        &self,
        group: &str,
        topic: &str,
        queue_id: i32,
    ) -> Result<Option<u64>, ClientError> {
        let request = about_queue(request::QUERY_CONSUMER_OFFSET, topic, queue_id)
            .field("consumerGroup", group);
        match self.offset(request).await {
            Err(error) if error.code() == Some(response::QUERY_NOT_FOUND) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Stores the offset of the next message that a group is to read.
    pub async fn commit_offset(
        &self,
        group: &str,
        topic: &str,
        queue_id: i32,
        offset: u64,
    ) -> Result<(), ClientError> {
        let request = about_queue(request::UPDATE_CONSUMER_OFFSET, topic, queue_id)
            .field("consumerGroup", group)
            .field("commitOffset", offset);
        self.ask(request).await.map(drop)
    }

    /// The offset of a queue's oldest message.
    pub async fn min_offset(&self, topic: &str, queue_id: i32) -> Result<u64, ClientError> {
        self.offset(about_queue(request::GET_MIN_OFFSET, topic, queue_id))
            .await
    }

    /// The offset that a queue's next message will get.
    pub async fn max_offset(&self, topic: &str, queue_id: i32) -> Result<u64, ClientError> {
        self.offset(about_queue(request::GET_MAX_OFFSET, topic, queue_id))
            .await
    }

    async fn offset(&self, request: Request) -> Result<u64, ClientError> {
        Ok(self.ask(request).await?.header.fields.parse("offset")?)
    }
}

fn about_queue(code: i32, topic: &str, queue_id: i32) -> Request {
    Request::new(code)
        .field("topic", topic)
        .field("queueId", queue_id)
}
