//! The remoting side of [`Groups`](crate::broker::groups::Groups): heartbeats, locks, and what
//! clients are asked and told about their groups.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use ullage_engine::QueueKey;
use ullage_protocol::body::{
    CheckFilter, ConnectionInfo, ConsumeFromWhere, ConsumeType, ConsumerConnection, ConsumerData,
    Heartbeat, LockRequest, LockResponse, MessageModel, MessageQueue, Subscription, TopicConfig,
};
use ullage_protocol::{Fields, Form, FrameWriter, Language, json, request, response};

use super::requests::Outcome;
use super::{Control, Request, keep_saving};
use crate::broker::audit::Requester;
use crate::broker::groups::{self, Client, Join, RefusedHeartbeat, SUBSCRIPTIONS_FILE};
use crate::broker::peer::{Answer, Peer};
use crate::broker::subscription::{self, Filters};
use crate::names;
use crate::refused::{Refused, quote};

const MAX_GROUPS_OF_HEARTBEAT: usize = 1024;
const MAX_SUBSCRIPTIONS_OF_HEARTBEAT: usize = 16_384;

/// A client's connection, and what tools are shown of the client.
#[derive(Clone)]
pub(super) struct Contact {
    pub(super) peer: Arc<Peer>,
    pub(super) language: Language,
    pub(super) version: i32,
    starts_from: Option<ConsumeFromWhere>,
}

impl groups::Contact for Contact {
    fn set_filters(&self, groups: impl Iterator<Item = (Arc<str>, Option<Arc<Filters>>)>) {
        let mut table = Arc::unwrap_or_clone(self.peer.filters.load_full());
        for (group, filters) in groups {
            match filters {
                Some(filters) => table.insert(group, filters),
                None => table.remove(&group),
            };
        }
        self.peer.filters.store(Arc::new(table));
    }
}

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

impl Control {
    /// One client may be in many groups. One that is refused does not keep it out of the others.
    pub(super) async fn heartbeat(
        &self,
        Request { header, body, .. }: &Request,
        peer: &Arc<Peer>,
        by: &Requester,
    ) -> Outcome {
        let heartbeat: Heartbeat = json::from_slice(body)?;
        let consumers = heartbeat.consumer_data_set;
        names::check_client_id(&heartbeat.client_id)?;
        check_size(&consumers)?;
        let is_short = consumers
            .iter()
            .all(|it| it.subscription_data_set.is_empty())
            && json::from_slice::<Brevity>(body)?.without_sub;
        let client = Client {
            id: heartbeat.client_id.into(),
            connection: peer.id,
            contact: Contact {
                peer: Arc::clone(peer),
                language: header.language,
                version: header.version,
                starts_from: None,
            },
            last_heard: self.node.clock.steady(),
        };
        if !peer.is_closed() {
            let groups = heartbeat
                .producer_data_set
                .into_iter()
                .map(|it| it.group_name);
            let groups = groups.filter(|group| group.len() <= names::MAX_GROUP_BYTES);
            (self.clients.producers.borrow_mut()).register(client.clone(), groups.map(Arc::from));
        }

        let admissions = consumers
            .iter()
            .map(|it| self.admit(&client.contact, it, by));
        let admissions = futures_util::future::join_all(admissions).await;
        let admitted = consumers.into_iter().zip(&admissions);
        let joins = admitted
            .filter(|(_, admission)| admission.is_ok() && !peer.is_closed())
            .map(|(data, _)| join(client.clone(), data, is_short));
        let joined = self.clients.join(joins.collect()).await;
        admissions.into_iter().collect::<Result<(), _>>()?;
        let is_known = joined.map_err(Refused::failed)?;
        Ok(match is_short {
            // This makes the client send its subscriptions next time.
            true => Answer::success().field("IS_SUB_CHANGE", !is_known),
            false => Answer::success(),
        })
    }

    /// Checks that the client may join the group, and makes the group and its retry topic.
    async fn admit(
        &self,
        contact: &Contact,
        data: &ConsumerData,
        by: &Requester,
    ) -> Result<(), Refused> {
        let is_broadcast = data.message_model == MessageModel::Broadcasting;
        let retry_topic = match names::retry_topic(&data.group_name) {
            Err(refused) if !is_broadcast && data.consume_type != ConsumeType::Pull => {
                return Err(refused);
            }
            topic => topic.ok(),
        };
        let config = self.ensure_group(&data.group_name, by).await?;
        if is_broadcast && !config.consume_broadcast_enable {
            self.clients.refuse_broadcaster(contact, &data.group_name);
            return Err(Refused::no_broadcast(&data.group_name));
        }
        // Clients look for a missing route only every 30 seconds, so it is made before the answer.
        if let Some(topic) = retry_topic {
            self.ensure_topic(TopicConfig::new(topic, config.retry_queue_nums), by)
                .await?;
        }
        Ok(())
    }

    pub(in crate::broker) fn note_refused_heartbeat(
        &self,
        peer: &Peer,
        body: &[u8],
        refused: &Refused,
    ) {
        let named: Names = json::from_slice(body).unwrap_or_default();
        // One group's refusal does not keep a client out of its others.
        let is_left_out = |group: &&GroupNames| {
            let name = &*group.group_name;
            // With access control, a stranger must not be able to invent groups in a report.
            let is_real =
                self.node.guards.acl.is_none() || self.node.groups.load().contains_key(name);
            let is_member = self.clients.members().member(name, peer.id).is_some();
            is_real && names::check_group(name).is_ok() && !is_member
        };
        let groups = named.consumer_data_set.iter().filter(is_left_out);
        let pairs = groups.flat_map(|group| {
            let name = Arc::<str>::from(&*group.group_name);
            let topics = group.subscription_data_set.iter();
            let topics = topics.filter_map(|it| self.node.topic(&it.topic).ok());
            topics.map(move |(topic, _)| (Arc::clone(&name), topic))
        });
        let heartbeat = RefusedHeartbeat {
            address: peer.address,
            remark: refused.remark.clone(),
            pairs: pairs.collect(),
            at: self.node.clock.steady(),
        };
        if !peer.is_closed() {
            (self.clients.refused_heartbeats.borrow_mut()).note(peer.id, heartbeat);
        }
    }

    pub(super) fn unregister(&self, fields: &Fields<'_>, peer: &Peer) -> Answer {
        if let Some(group) = fields.get("producerGroup") {
            self.clients.producers.borrow_mut().leave(group, peer.id);
        }
        if let Some(group) = fields.get("consumerGroup") {
            self.clients.leave(group, peer.id);
        }
        Answer::success()
    }

    /// Tells members of changes, and saves what their groups subscribe to. It never returns.
    pub(super) async fn serve_members(self: Rc<Self>) {
        let telling = self.clients.keep_telling(|group, contact| {
            let groups = self.node.groups.load();
            let is_wanted = groups
                .get(group)
                .is_none_or(|it| it.notify_consumer_ids_changed_enable);
            !is_wanted
                || self.tell(
                    &contact.peer,
                    request::NOTIFY_CONSUMER_IDS_CHANGED,
                    |frame| frame.field("consumerGroup", group).finish(&[]),
                )
        });
        let interval = self.node.settings.offset_save_interval;
        let save = async || Ok(self.clients.remembered.save().await?);
        tokio::join!(telling, keep_saving(interval, SUBSCRIPTIONS_FILE, save));
    }

    /// Sends a one-way request, unless the peer is not reading. Says whether it did.
    pub(super) fn tell(
        &self,
        peer: &Arc<Peer>,
        code: i32,
        finish: impl FnOnce(FrameWriter<'_>),
    ) -> bool {
        let is_listening = !peer.is_behind() && !peer.is_closed();
        if is_listening {
            let mut frame = Vec::new();
            finish(FrameWriter::request(&mut frame, Form::Json, code, 0, true));
            self.node.write_to(peer, frame);
        }
        is_listening
    }

    pub(super) fn member_ids(&self, name: &str) -> Outcome {
        let members = self.clients.members();
        let group = members
            .group(name)
            .ok_or_else(|| Refused::failed(offline(name)))?;
        let encoded =
            group.encoded_ids(|ids| json::to_vec(&BTreeMap::from([("consumerIdList", ids)])));
        Ok(Answer::body(encoded.to_vec()))
    }

    pub(super) fn consumer_connections(&self, name: &str) -> Outcome {
        let members = self.clients.members();
        let found = members
            .group(name)
            .and_then(|it| Some((it, it.members.values().last()?)));
        let (group, newest) =
            found.ok_or_else(|| Refused::new(response::CONSUMER_NOT_ONLINE, offline(name)))?;
        let subscriptions = group.subscriptions.iter().map(|(topic, it)| Subscription {
            topic: topic.to_string(),
            sub_string: it.written.to_string(),
            sub_version: it.version,
            expression_type: it.wanted.kind.to_string(),
        });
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
        let connections =
            Vec::from_iter(self.clients.producers.borrow().of_group(name).map(describe));
        if connections.is_empty() {
            return Err(Refused::failed(offline(name)));
        }
        Ok(Answer::json(&json!({ "connectionSet": connections })))
    }

    pub(super) fn lock_queues(&self, request: LockRequest) -> Outcome {
        names::check_group(&request.consumer_group)?;
        names::check_client_id(&request.client_id)?;
        let (group, client) = (request.consumer_group.into(), request.client_id.into());
        let (mut locks, now) = (self.clients.locks.borrow_mut(), self.node.clock.steady());
        let mut queues = request.mq_set;
        queues
            .retain(|queue| lockable(queue).is_some_and(|it| locks.lock(&group, it, &client, now)));
        Ok(Answer::json(&LockResponse {
            lock_ok_mq_set: queues,
        }))
    }

    pub(super) fn unlock_queues(&self, request: LockRequest) -> Answer {
        let (mut locks, group) = (
            self.clients.locks.borrow_mut(),
            request.consumer_group.into(),
        );
        for queue in request.mq_set.iter().filter_map(lockable) {
            locks.unlock(&group, queue, &request.client_id);
        }
        Answer::success()
    }

    pub(super) fn check_filter(&self, check: &CheckFilter) -> Outcome {
        let Subscription {
            expression_type,
            sub_string,
            ..
        } = &check.subscription_data;
        subscription::compile(expression_type, sub_string, &self.node.settings.features)
            .map(|_| Answer::success())
    }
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

fn check_size(groups: &[ConsumerData]) -> Result<(), Refused> {
    let subscriptions = groups.iter().map(|data| data.subscription_data_set.len());
    if groups.len() > MAX_GROUPS_OF_HEARTBEAT
        || subscriptions.sum::<usize>() > MAX_SUBSCRIPTIONS_OF_HEARTBEAT
    {
        return Err(Refused::invalid(format!(
            "a heartbeat may name {MAX_GROUPS_OF_HEARTBEAT} consumer groups, with \
             {MAX_SUBSCRIPTIONS_OF_HEARTBEAT} subscriptions in all; spread them over more clients"
        )));
    }
    Ok(())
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
        language: contact.language.name().to_owned(),
        version: contact.version,
    }
}

fn offline(group: &str) -> String {
    format!("group {} has no members online", quote(group))
}
