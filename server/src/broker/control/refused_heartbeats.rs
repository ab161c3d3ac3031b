//! The consumers whose last heartbeat was refused. They get nothing and say so only in their own
//! logs, so `lag` must.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use ullage_protocol::json;

use super::Control;
use super::cursors::Pair;
use crate::broker::names;
use crate::broker::peer::Peer;
use crate::broker::refused::Refused;

/// Two heartbeats, and some slack.
const LIFETIME: Duration = Duration::from_secs(70);
/// Further connections, and further subscriptions of one, are only logged and counted.
const MAX_CONNECTIONS: usize = 1024;
const MAX_PAIRS: usize = 64;

/// By connection.
#[derive(Default)]
pub(super) struct RefusedHeartbeats(BTreeMap<u64, RefusedHeartbeat>);

pub(super) struct RefusedHeartbeat {
    pub(super) address: SocketAddr,
    pub(super) remark: String,
    /// The groups that it names, each with the topics that it wants.
    pub(super) pairs: Vec<Pair>,
    at: Duration,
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

impl RefusedHeartbeats {
    pub(super) fn iter(&self) -> impl Iterator<Item = &RefusedHeartbeat> {
        self.0.values()
    }

    pub(super) fn forget(&mut self, peer: u64) {
        self.0.remove(&peer);
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.0.retain(|_, refused| now < refused.at + LIFETIME);
    }
}

impl Control {
    pub(in crate::broker) fn note_refused_heartbeat(
        &self,
        peer: &Peer,
        body: &[u8],
        refused: &Refused,
    ) {
        let named: Names = json::from_slice(body).unwrap_or_default();
        let members = self.members.borrow();
        // One group's refusal does not keep a client out of its others.
        let is_left_out = |group: &&GroupNames| {
            let name = &*group.group_name;
            // With access control, a stranger must not be able to invent groups in a report.
            let is_real =
                self.node.guards.acl.is_none() || self.node.groups.load().contains_key(name);
            let is_member = members
                .group(name)
                .is_some_and(|it| it.members.contains_key(&peer.id));
            is_real && names::check_group(name).is_ok() && !is_member
        };
        let groups = named.consumer_data_set.iter().filter(is_left_out);
        let pairs = groups.flat_map(|group| {
            let topics = group.subscription_data_set.iter();
            let topics = topics.filter_map(|it| self.node.topic(&it.topic).ok());
            topics.map(|(topic, _)| (Arc::from(&*group.group_name), topic))
        });
        let heartbeat = RefusedHeartbeat {
            address: peer.address,
            remark: refused.remark.clone(),
            pairs: pairs.take(MAX_PAIRS).collect(),
            at: self.node.clock.steady(),
        };
        let all = &mut self.refused_heartbeats.borrow_mut().0;
        all.remove(&peer.id);
        if !heartbeat.pairs.is_empty() && !peer.is_closed() && all.len() < MAX_CONNECTIONS {
            all.insert(peer.id, heartbeat);
        }
    }
}
