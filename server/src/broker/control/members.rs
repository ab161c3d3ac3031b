//! Who is in which consumer group, and what each group subscribes to. Only logic: no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ullage_protocol::Language;
use ullage_protocol::body::{ConsumeType, ConsumerData, Subscription};

use super::subscriptions::{self, Wants};
use crate::broker::peer::Peer;
use crate::broker::refused::Refused;

/// As in RocketMQ: four missed heartbeats.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const MAX_MEMBERSHIPS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Members {
    groups: HashMap<Arc<str>, Group>,
    /// The groups that each connection is in.
    by_peer: HashMap<u64, BTreeSet<Arc<str>>>,
    memberships: usize,
    changes: Changes,
}

pub(super) struct Group {
    /// By connection.
    pub(super) members: BTreeMap<u64, Client>,
    /// What the latest heartbeat said, but for the subscriptions.
    pub(super) latest: ConsumerData,
    /// What pulls are filtered by, by topic.
    pub(super) subscriptions: BTreeMap<String, Subscription>,
    /// What each member itself said, by connection.
    pub(super) stances: BTreeMap<u64, Stance>,
    /// When the first of these members joined, and when the queues were last to be shared out anew.
    pub(super) online_since: Duration,
    pub(super) changed_at: Duration,
}

pub(super) struct Stance {
    /// Members that agree share one.
    pub(super) wants: Arc<Wants>,
    /// The application polls, and has no handler that the client calls.
    pub(super) polls: bool,
}

#[derive(Clone)]
pub(super) struct Client {
    pub(super) id: Arc<str>,
    pub(super) peer: Arc<Peer>,
    pub(super) language: Language,
    pub(super) version: i32,
    pub(super) last_heard: Duration,
}

#[derive(Default)]
pub(super) struct Changes {
    /// Groups whose members should share out the queues anew.
    pub(super) rebalance: BTreeSet<Arc<str>>,
    /// Groups whose subscriptions the shards must be given again.
    pub(super) resubscribed: BTreeSet<Arc<str>>,
}

impl Client {
    pub(super) fn is_silent(&self, now: Duration) -> bool {
        now.saturating_sub(self.last_heard) > SILENCE_LIMIT
    }
}

impl Members {
    pub(super) fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name)
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = (&Arc<str>, &Group)> {
        self.groups.iter()
    }

    pub(super) fn subscribers(&self, topic: &str) -> impl Iterator<Item = &Arc<str>> {
        self.groups
            .iter()
            .filter(move |(_, group)| group.subscriptions.contains_key(topic))
            .map(|(name, _)| name)
    }

    pub(super) fn take_changes(&mut self, now: Duration) -> Changes {
        for name in &self.changes.rebalance {
            if let Some(group) = self.groups.get_mut(name) {
                group.changed_at = now;
            }
        }
        std::mem::take(&mut self.changes)
    }

    pub(super) fn join(&mut self, client: Client, mut data: ConsumerData) -> Result<(), Refused> {
        let name: Arc<str> = data.group_name.as_str().into();
        let peer = client.peer.id;
        if !self
            .by_peer
            .get(&peer)
            .is_some_and(|groups| groups.contains(&name))
        {
            if self.memberships >= MAX_MEMBERSHIPS {
                return Err(Refused::failed(format!(
                    "groups have {MAX_MEMBERSHIPS} members in all, which is the limit"
                )));
            }
            self.by_peer
                .entry(peer)
                .or_default()
                .insert(Arc::clone(&name));
            self.memberships += 1;
            self.changes.rebalance.insert(Arc::clone(&name));
        }
        let wanted = std::mem::take(&mut data.subscription_data_set);
        let group = self
            .groups
            .entry(Arc::clone(&name))
            .or_insert_with(|| Group {
                members: BTreeMap::new(),
                latest: ConsumerData::default(),
                subscriptions: BTreeMap::new(),
                stances: BTreeMap::new(),
                online_since: client.last_heard,
                changed_at: client.last_heard,
            });
        let wants = subscriptions::wants(&wanted);
        let mut known = group
            .stances
            .get(&peer)
            .into_iter()
            .chain(group.stances.values().next());
        let stance = Stance {
            wants: known
                .find(|it| *it.wants == wants)
                .map_or_else(|| wants.into(), |it| Arc::clone(&it.wants)),
            polls: data.consume_type == ConsumeType::Pull,
        };
        group.stances.insert(peer, stance);
        let is_first = group.members.is_empty();
        group.members.insert(peer, client);
        group.latest = data;

        // The latest heartbeat decides the topics, and for each the highest version wins.
        let newest = |new: Subscription| {
            let old = group
                .subscriptions
                .get(&new.topic)
                .filter(|old| old.sub_version >= new.sub_version);
            (new.topic.clone(), old.cloned().unwrap_or(new))
        };
        let subscriptions: BTreeMap<_, _> = wanted.into_iter().map(newest).collect();
        // Each reassignment raises the version, so announcing that alone would never end.
        if !subscriptions.keys().eq(group.subscriptions.keys()) {
            self.changes.rebalance.insert(Arc::clone(&name));
        }
        if subscriptions != group.subscriptions || is_first {
            group.subscriptions = subscriptions;
            self.changes.resubscribed.insert(name);
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, name: &str, peer: u64) {
        let Some(name) = self
            .by_peer
            .get_mut(&peer)
            .and_then(|groups| groups.take(name))
        else {
            return;
        };
        self.memberships -= 1;
        if let Some(group) = self.groups.get_mut(&name) {
            group.members.remove(&peer);
            group.stances.remove(&peer);
            if group.members.is_empty() {
                self.groups.remove(&name);
                self.changes.resubscribed.insert(Arc::clone(&name));
            }
        }
        self.changes.rebalance.insert(name);
    }

    pub(super) fn disconnect(&mut self, peer: &Peer) {
        for name in self.by_peer.get(&peer.id).cloned().unwrap_or_default() {
            self.leave(&name, peer.id);
        }
        self.by_peer.remove(&peer.id);
    }

    pub(super) fn expire(&mut self, now: Duration) {
        let silent = self.groups.iter().flat_map(|(name, group)| {
            let members = group
                .members
                .iter()
                .filter(|(_, client)| client.is_silent(now));
            members.map(|(&peer, _)| (Arc::clone(name), peer))
        });
        for (name, peer) in silent.collect::<Vec<_>>() {
            self.leave(&name, peer);
        }
    }
}
