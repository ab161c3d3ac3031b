//! Heartbeats, locks, and what clients and tools ask about groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::Deserialize;
use serde_json::json;
use ullage_engine::QueueKey;
use ullage_protocol::body::{
    self, CheckFilter, ConnectionInfo, ConsumeType, ConsumerConnection, ConsumerData, LockRequest,
    LockResponse, MessageModel, MessageQueue, Subscription,
};
use ullage_protocol::{Fields, Language, json};

use super::{Handler, Outcome, Request};
use crate::account::SUB;
use crate::broker::control::{Broker, Heartbeat};
use crate::broker::groups::{self, Client, Contact, Join};
use crate::broker::peer::Peer;
use crate::error::{ErrorKind, RequestError, quote};
use crate::serving::answer::Answer;
use crate::{clock, names};

/// A client that RocketMQ 5 has served leaves out the subscriptions that it takes to be known.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Brevity {
    without_sub: bool,
}

/// The names in a heartbeat, which can be read even if the rest cannot.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    consumer_data_set: Vec<GroupNames>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupNames {
    group_name: String,
    subscription_data_set: Vec<TopicName>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopicName {
    topic: String,
}

impl Handler<'_> {
    pub(super) async fn heartbeat(&self) -> Outcome {
        let Request {
            reply,
            body,
            account,
            ..
        } = self.request;
        (reply.peer.account).store(account.as_ref().map(|it| it.kept()));
        let outcome = self.join_groups().await;
        outcome.inspect_err(|error| note_refused_heartbeat(self.broker, &reply.peer, body, error))
    }

    async fn join_groups(&self) -> Outcome {
        let Request {
            header,
            body,
            reply,
            ..
        } = self.request;
        let heartbeat: body::Heartbeat = json::from_slice(body)?;
        let consumers = heartbeat.consumer_data_set;
        let subscriptions = consumers.iter().map(|it| it.subscription_data_set.len());
        Heartbeat::check_size(consumers.len(), subscriptions.sum())?;
        self.check_access(|account| {
            consumers.iter().try_for_each(|consumer| {
                account.check_group(&consumer.group_name)?;
                (consumer.subscription_data_set.iter())
                    .try_for_each(|it| account.check_topic(&it.topic, SUB))
            })
        })?;
        let is_short = consumers
            .iter()
            .all(|it| it.subscription_data_set.is_empty())
            && json::from_slice::<Brevity>(body)?.without_sub;
        (self.request.client().is_cpp).store(header.language == Language::Cpp, Relaxed);
        let client = Client {
            id: heartbeat.client_id.into(),
            connection: reply.peer.id,
            contact: Contact {
                peer: Arc::clone(&reply.peer),
                language: header.language.name(),
                version: header.version,
                starts_from: None,
                only_pops: false,
            },
            last_heard: clock::steady(),
        };
        let joins = consumers
            .into_iter()
            .map(|data| join(client.clone(), data, is_short));
        let heartbeat = Heartbeat {
            joins: joins.collect(),
            producer_groups: Vec::from_iter(
                heartbeat
                    .producer_data_set
                    .into_iter()
                    .map(|it| it.group_name),
            ),
            client,
        };
        let is_known = self
            .broker
            .membership
            .heartbeat(heartbeat, &self.requester())
            .await?;
        Ok(match is_short {
            // This makes the client send its subscriptions next time.
            true => Answer::success().field("IS_SUB_CHANGE", !is_known),
            false => Answer::success(),
        })
    }

    pub(super) fn unregister(&self, fields: &Fields<'_>, peer: &Peer) -> Answer {
        if let Some(group) = fields.get("producerGroup") {
            self.broker
                .groups
                .producers
                .borrow_mut()
                .leave(group, peer.id);
        }
        if let Some(group) = fields.get("consumerGroup") {
            self.broker.groups.leave(group, peer.id);
        }
        Answer::success()
    }

    pub(super) fn member_ids(&self, name: &str) -> Outcome {
        let members = self.broker.groups.members();
        let group = members
            .group(name)
            .ok_or_else(|| RequestError::failed(offline(name)))?;
        let encoded =
            group.encoded_ids(|ids| json::to_vec(&BTreeMap::from([("consumerIdList", ids)])));
        Ok(Answer::body(encoded.to_vec()))
    }

    pub(super) fn consumer_connections(&self, name: &str) -> Outcome {
        let members = self.broker.groups.members();
        let found = members
            .group(name)
            .and_then(|it| Some((it, it.members.values().last()?)));
        let (group, newest) =
            found.ok_or_else(|| RequestError::new(ErrorKind::ClientOffline, offline(name)))?;
        let subscriptions =
            (group.subscriptions.iter()).map(|(topic, it)| wire_subscription(topic, it));
        Ok(Answer::json(&ConsumerConnection {
            connection_set: group.clients().map(describe).collect(),
            subscription_table: subscriptions.map(|it| (it.topic.clone(), it)).collect(),
            consume_type: match newest.polls {
                true => ConsumeType::Pull,
                false => ConsumeType::Push,
            },
            message_model: match group.is_broadcast {
                true => MessageModel::Broadcasting,
                false => MessageModel::Clustering,
            },
            consume_from_where: newest.client.contact.starts_from.clone(),
        }))
    }

    pub(super) fn producer_connections(&self, name: &str) -> Outcome {
        let connections = Vec::from_iter(
            self.broker
                .groups
                .producers
                .borrow()
                .of_group(name)
                .map(describe),
        );
        if connections.is_empty() {
            return Err(RequestError::failed(offline(name)));
        }
        Ok(Answer::json(&json!({ "connectionSet": connections })))
    }

    pub(super) fn lock_queues(&self, request: LockRequest) -> Outcome {
        self.check_lock_access(&request)?;
        names::check_group(&request.consumer_group)?;
        names::check_client_id(&request.client_id)?;
        let (group, client) = (request.consumer_group.into(), request.client_id.into());
        let (mut locks, now) = (self.broker.groups.locks.borrow_mut(), clock::steady());
        let mut queues = request.mq_set;
        queues
            .retain(|queue| lockable(queue).is_some_and(|it| locks.lock(&group, it, &client, now)));
        Ok(Answer::json(&LockResponse {
            lock_ok_mq_set: queues,
        }))
    }

    pub(super) fn unlock_queues(&self, request: LockRequest) -> Outcome {
        self.check_lock_access(&request)?;
        let (mut locks, group) = (
            self.broker.groups.locks.borrow_mut(),
            request.consumer_group.into(),
        );
        for queue in request.mq_set.iter().filter_map(lockable) {
            locks.unlock(&group, queue, &request.client_id);
        }
        Ok(Answer::success())
    }

    fn check_lock_access(&self, request: &LockRequest) -> Result<(), RequestError> {
        self.check_access(|account| {
            account.check_group(&request.consumer_group)?;
            (request.mq_set.iter()).try_for_each(|queue| account.check_topic(&queue.topic, SUB))
        })
    }

    pub(super) fn check_filter(&self, check: &CheckFilter) -> Outcome {
        let Subscription {
            expression_type,
            sub_string,
            ..
        } = &check.subscription_data;
        crate::broker::filter::compile(expression_type, sub_string, &self.settings.initial.features)
            .map(|_| Answer::success())
    }
}

pub(crate) fn note_refused_heartbeat(
    broker: &Broker,
    peer: &Peer,
    body: &[u8],
    error: &RequestError,
) {
    let named: Names = json::from_slice(body).unwrap_or_default();
    let wanted = named.consumer_data_set.iter().flat_map(|group| {
        (group.subscription_data_set.iter()).map(|it| (&*group.group_name, &*it.topic))
    });
    broker
        .membership
        .note_refused_heartbeat(peer, wanted, error);
}

fn join(mut client: Client<Contact>, data: ConsumerData, is_short: bool) -> Join<Contact> {
    client.contact.starts_from = data.consume_from_where;
    let subscriptions = data.subscription_data_set.into_iter().map(|it| {
        let subscription =
            groups::Subscription::new(&it.expression_type, &it.sub_string, it.sub_version);
        (it.topic.into(), subscription)
    });
    Join {
        group: data.group_name.into(),
        client,
        subscriptions: (!is_short).then(|| subscriptions.collect()),
        is_broadcast: data.message_model == MessageModel::Broadcasting,
        polls: data.consume_type == ConsumeType::Pull,
    }
}

pub(super) fn wire_subscription(topic: &str, subscription: &groups::Subscription) -> Subscription {
    Subscription {
        topic: topic.to_owned(),
        sub_string: subscription.written.to_string(),
        sub_version: subscription.version,
        expression_type: subscription.wanted.kind.to_string(),
    }
}

fn lockable(queue: &MessageQueue) -> Option<QueueKey> {
    names::check_topic(&queue.topic).ok()?;
    Some(QueueKey::new(
        &*queue.topic,
        queue.queue_id.try_into().ok()?,
    ))
}

fn describe(Client { id, contact, .. }: &Client<Contact>) -> ConnectionInfo {
    ConnectionInfo {
        client_id: id.to_string(),
        client_addr: contact.peer.address.to_string(),
        language: contact.language.to_owned(),
        version: contact.version,
        only_pops: contact.only_pops,
    }
}

fn offline(group: &str) -> String {
    format!("group {} has no members online", quote(group))
}
