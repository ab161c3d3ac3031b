//! Heartbeats, and what clients are asked and told about their groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use ullage_protocol::body::{
    CheckFilter, ConnectionInfo, ConsumeType, ConsumerConnection, ConsumerData, ConsumerIdList,
    Heartbeat, MessageModel, Subscription, TopicConfig,
};
use ullage_protocol::{Fields, Form, FrameWriter, json, request, response};

use super::members::{Client, Group, Members};
use super::requests::Outcome;
use super::{Control, Request};
use crate::broker::audit::Requester;
use crate::broker::node::Table;
use crate::broker::peer::{Answer, Peer};
use crate::broker::refused::{Refused, quote};
use crate::broker::subscription::{Filters, Subscribed};
use crate::broker::{names, subscription};

const MAX_GROUPS_OF_HEARTBEAT: usize = 1024;
const MAX_SUBSCRIPTIONS_OF_HEARTBEAT: usize = 16_384;

/// A client that RocketMQ 5 has served leaves out the subscriptions that it takes to be known.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Brevity {
    without_sub: bool,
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
        names::check_client_id(&heartbeat.client_id)?;
        check_size(&heartbeat.consumer_data_set)?;
        let client = Client {
            id: heartbeat.client_id.into(),
            peer: Arc::clone(peer),
            language: header.language,
            version: header.version,
            last_heard: self.node.clock.steady(),
        };
        if !peer.is_closed() {
            let groups = heartbeat
                .producer_data_set
                .iter()
                .map(|data| data.group_name.as_str());
            let groups = groups
                .filter(|group| group.len() <= names::MAX_GROUP_BYTES)
                .map(Arc::from);
            self.producers.borrow_mut().register(client.clone(), groups);
        }
        let mut groups = heartbeat.consumer_data_set.iter();
        let is_short = groups.all(|data| data.subscription_data_set.is_empty())
            && json::from_slice::<Brevity>(body)?.without_sub;
        let joins = heartbeat
            .consumer_data_set
            .into_iter()
            .map(|data| self.join(client.clone(), data, is_short, by));
        let outcomes = futures_util::future::join_all(joins).await;
        self.subscriptions.save_new_filters().await;
        let known: Vec<bool> = outcomes.into_iter().collect::<Result<_, _>>()?;
        Ok(match is_short {
            // This makes the client send its subscriptions next time.
            true => Answer::success().field("IS_SUB_CHANGE", known.contains(&false)),
            false => Answer::success(),
        })
    }

    /// Returns whether the member's subscriptions are known.
    async fn join(
        &self,
        client: Client,
        data: ConsumerData,
        is_short: bool,
        by: &Requester,
    ) -> Result<bool, Refused> {
        let is_broadcast = data.message_model == MessageModel::Broadcasting;
        let retry_topic = match names::retry_topic(&data.group_name) {
            Err(refused) if !is_broadcast && data.consume_type != ConsumeType::Pull => {
                return Err(refused);
            }
            topic => topic.ok(),
        };
        let config = self.ensure_group(&data.group_name, by).await?;
        if is_broadcast && !config.consume_broadcast_enable {
            // Its pulls would otherwise be served by the group's subscription.
            let filters = self.compile([], true);
            set_filters(
                &client.peer,
                [(data.group_name.as_str().into(), Some(filters))],
            );
            return Err(Refused::no_broadcast(&data.group_name));
        }
        // Clients look for a missing route only every 30 seconds, so it is made before the answer.
        if let Some(topic) = retry_topic {
            self.ensure_topic(TopicConfig::new(topic, config.retry_queue_nums), by)
                .await?;
        }
        if client.peer.is_closed() {
            return Ok(true);
        }
        let remembered = self.subscriptions.get(&data.group_name);
        let remembered = || remembered.map(|it| it.subscriptions()).unwrap_or_default();
        self.change_members(|members| members.join(client, data, is_short, remembered))
    }

    pub(super) fn unregister(&self, fields: &Fields<'_>, peer: &Peer) -> Answer {
        if let Some(group) = fields.get("producerGroup") {
            self.producers.borrow_mut().leave(group, peer.id);
        }
        if let Some(group) = fields.get("consumerGroup") {
            self.change_members(|members| members.leave(group, peer.id));
        }
        Answer::success()
    }

    /// Applies a change, and tells the shards and the members what follows from it.
    pub(super) fn change_members<T>(&self, change: impl FnOnce(&mut Members) -> T) -> T {
        let mut members = self.members.borrow_mut();
        let outcome = change(&mut members);
        let now = self.node.clock.now();
        let changes = members.take_changes(now.steady);
        let is_broadcast = |group: &Group| group.latest.message_model == MessageModel::Broadcasting;
        for of_peer in changes.restated.chunk_by(|a, b| a.0.id == b.0.id) {
            let each = of_peer.iter().map(|(peer, name)| {
                let filters = members.group(name).and_then(|group| {
                    let own = &group.stances.get(&peer.id)?.subscriptions;
                    Some(self.compile(own.iter().flatten(), is_broadcast(group)))
                });
                (Arc::clone(name), filters)
            });
            set_filters(&of_peer[0].0, each);
        }
        if !changes.resubscribed.is_empty() {
            let mut table = Table::clone(&self.node.filters.load());
            for name in changes.resubscribed {
                if let Some(group) = members.group(&name) {
                    self.subscriptions.note_online(&name, group);
                    let filters = self.compile(group.subscriptions.values(), is_broadcast(group));
                    table.insert(name, filters);
                } else if self.subscriptions.get(&name).is_some() {
                    // Its filters stay, for a member that reconnects and pulls at once.
                    self.subscriptions.note_offline(&name, now.wall);
                } else {
                    table.remove(&name);
                }
            }
            self.node.filters.store(Arc::new(table));
        }
        for name in changes.rebalance {
            let is_wanted = self
                .node
                .group(&name)
                .is_ok_and(|(_, config)| config.notify_consumer_ids_changed_enable);
            for client in members
                .group(&name)
                .filter(|_| is_wanted)
                .iter()
                .flat_map(|group| group.members.values())
            {
                let code = request::NOTIFY_CONSUMER_IDS_CHANGED;
                self.tell(&client.peer, code, |frame| {
                    frame.field("consumerGroup", &*name).finish(&[])
                });
            }
        }
        outcome
    }

    pub(super) fn compile<'a>(
        &self,
        subscriptions: impl IntoIterator<Item = &'a Subscription>,
        is_broadcast: bool,
    ) -> Arc<Filters> {
        let compiled = subscriptions.into_iter().map(|wanted| {
            let filter = subscription::compile(
                &wanted.expression_type,
                &wanted.sub_string,
                &self.node.settings.features,
            );
            let version = wanted.sub_version;
            (wanted.topic.as_str().into(), Subscribed { version, filter })
        });
        Arc::new(Filters {
            is_broadcast,
            by_topic: compiled.collect(),
        })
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
        let members = self.members.borrow();
        let group = members
            .group(name)
            .ok_or_else(|| Refused::failed(offline(name)))?;
        // A client that reconnected is here twice until its old connection ends.
        let ids: BTreeSet<String> = group
            .members
            .values()
            .map(|client| client.id.to_string())
            .collect();
        Ok(Answer::json(&ConsumerIdList {
            consumer_id_list: ids.into_iter().collect(),
        }))
    }

    pub(super) fn consumer_connections(&self, name: &str) -> Outcome {
        let members = self.members.borrow();
        let group = members
            .group(name)
            .ok_or_else(|| Refused::new(response::CONSUMER_NOT_ONLINE, offline(name)))?;
        Ok(Answer::json(&ConsumerConnection {
            connection_set: group.members.values().map(describe).collect(),
            subscription_table: group.subscriptions.clone(),
            consume_type: group.latest.consume_type,
            message_model: group.latest.message_model,
            consume_from_where: group.latest.consume_from_where.clone(),
        }))
    }

    pub(super) fn producer_connections(&self, name: &str) -> Outcome {
        let connection_set: Vec<_> = self
            .producers
            .borrow()
            .of_group(name)
            .map(describe)
            .collect();
        if connection_set.is_empty() {
            return Err(Refused::failed(offline(name)));
        }
        Ok(Answer::json(
            &serde_json::json!({ "connectionSet": connection_set }),
        ))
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

/// `None` takes the connection out of that group.
fn set_filters(peer: &Peer, groups: impl IntoIterator<Item = (Arc<str>, Option<Arc<Filters>>)>) {
    let mut table = Table::clone(&peer.filters.load());
    for (group, filters) in groups {
        match filters {
            Some(filters) => table.insert(group, filters),
            None => table.remove(&group),
        };
    }
    peer.filters.store(Arc::new(table));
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

fn describe(client: &Client) -> ConnectionInfo {
    ConnectionInfo {
        client_id: client.id.to_string(),
        client_addr: client.peer.address.to_string(),
        language: client.language.name().to_owned(),
        version: client.version,
    }
}

fn offline(group: &str) -> String {
    format!("group {} has no members online", quote(group))
}
