//! Parses what tools ask for: changes of topics, groups, offsets and settings, and look-ups.

use ullage_engine::record::Record;
use ullage_engine::{LogOffset, QueueOffset, Timestamp};
use ullage_protocol::body::{GroupConfig, TopicConfig, TopicList};
use ullage_protocol::{Fields, json};

use super::{Handler, Outcome};
use crate::account::Kind;
use crate::account::rights::{CREATE, GET};
use crate::broker::control::{KeyQuery, ResetRequest};
use crate::broker::metadata::BuiltInTopics;
use crate::error::RequestError;
use crate::remoting::client::wire_offsets;
use crate::serving::answer::Answer;
use crate::{clock, config};

/// Clients ask for one message by unique key, and want the first of its copies.
const MIN_COPIES_BY_UNIQUE_KEY: i32 = 32;

impl Handler<'_> {
    pub(super) async fn update_topic(&self, fields: &Fields<'_>) -> Outcome {
        let config = TopicConfig {
            write_queue_nums: fields.parse("writeQueueNums")?,
            perm: fields.parse::<u32>("perm")? & 0xF,
            topic_sys_flag: fields.optional("topicSysFlag")?.unwrap_or(0),
            order: fields.optional("order")?.unwrap_or(false),
            ..TopicConfig::new(fields.text("topic")?, fields.parse("readQueueNums")?)
        };
        let attributes = fields.get("attributes").unwrap_or_default().to_owned();
        self.broker
            .topics
            .update(vec![(config, attributes)], &self.requester())
            .await?;
        Ok(Answer::success())
    }

    /// The tools leave these out of an export.
    pub(super) fn system_topics(&self) -> Answer {
        let topics = self.request.front_end.context.view.topics.load();
        let topic_list = BuiltInTopics::of(&self.settings.current.load()).among(&topics);
        Answer::json(&TopicList { topic_list })
    }

    pub(super) async fn update_groups(&self, groups: Vec<GroupConfig>) -> Outcome {
        self.check_access(|account| {
            let mut names = groups.iter().map(|group| &group.group_name);
            account.check(|it| names.try_for_each(|name| it.check(Kind::Group, name, CREATE)))
        })?;
        let membership = &self.broker.membership;
        membership.update_groups(groups, &self.requester()).await?;
        Ok(Answer::success())
    }

    pub(super) async fn delete_group(&self, fields: &Fields<'_>) -> Outcome {
        let name = fields.text("groupName")?.into();
        // 4.9's tools call it `removeOffset`.
        let cleans = fields
            .optional("cleanOffset")?
            .or(fields.optional("removeOffset")?);
        self.broker
            .membership
            .delete_group(name, cleans == Some(true), &self.requester())
            .await?;
        Ok(Answer::success())
    }

    pub(super) async fn reset_offsets(&self, fields: &Fields<'_>) -> Outcome {
        // In each of these three, a negative number stands for none.
        let given = |name| {
            Ok::<_, RequestError>(fields.optional::<i64>(name)?.filter(|&number| number >= 0))
        };
        let (time, offset, id) = (given("timestamp")?, given("offset")?, given("queueId")?);
        let request = ResetRequest {
            topic: fields.text("topic")?,
            group: fields.text("group")?,
            queue_id: id.map(|id| id.try_into().unwrap_or(i32::MAX)),
            offset: offset.map(|offset| QueueOffset(offset as u64)),
            time: time.map(Timestamp),
            // RocketMQ 5's tools leave `isForce` false whenever they name a queue.
            may_skip: id.is_some() || fields.optional("isForce")?.unwrap_or(true),
        };
        let offsets = self.broker.resets.reset(request, &self.requester()).await?;
        Ok(Answer::json(&wire_offsets(self.settings, &offsets)))
    }

    pub(super) async fn broker_config(&self) -> Outcome {
        let (texts, version) = self.broker.configuration.texts().await;
        let body = config::to_properties(&texts).into_bytes();
        Ok(Answer::body(body).field("version", String::from_utf8_lossy(&json::to_vec(&version))))
    }

    pub(super) async fn update_broker_config(&self, body: &[u8]) -> Outcome {
        let asked = config::parse_changes(body).map_err(RequestError::invalid)?;
        self.broker
            .configuration
            .update(asked, &self.requester())
            .await?;
        Ok(Answer::success())
    }

    pub(super) async fn view_message(&self, fields: &Fields<'_>) -> Outcome {
        let bytes = self
            .broker
            .lookups
            .record_at(LogOffset(fields.parse("offset")?))
            .await?;
        let topic = Record::parse(&bytes).expect("it was verified").topic();
        self.check_access(|account| account.check_topic(topic, GET))?;
        Ok(Answer::body(bytes))
    }

    pub(super) async fn query_by_key(&self, fields: &Fields<'_>) -> Outcome {
        let least = match fields.get("_UNIQUE_KEY_QUERY") {
            Some("true") => MIN_COPIES_BY_UNIQUE_KEY,
            _ => 1,
        };
        let query = KeyQuery {
            topic: fields.text("topic")?.into(),
            key: fields.text("key")?.into(),
            times: Timestamp(fields.parse("beginTimestamp")?)
                ..=Timestamp(fields.parse("endTimestamp")?),
            max_messages: fields.parse::<i32>("maxNum")?.max(least) as usize,
        };
        let (records, newest) = self.broker.lookups.by_key(query).await?;
        // Messages are indexed as they are acknowledged, so the index is never behind.
        Ok(Answer::body(records)
            .field("indexLastUpdateTimestamp", clock::now().wall.0)
            .field("indexLastUpdatePhyoffset", newest.0))
    }
}
