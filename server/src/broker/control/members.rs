//! Who is in which consumer group, and what each group subscribes to. Only logic: no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ullage_protocol::Language;
use ullage_protocol::body::{ConsumeType, ConsumerData, Subscription};

use super::subscriptions::{self, Wanted, Wants};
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
    /// By topic, the subscription of the newest member that has one.
    pub(super) subscriptions: BTreeMap<String, Subscription>,
    /// What each member itself said, by connection.
    pub(super) stances: BTreeMap<u64, Stance>,
    /// When the first of these members joined, and when the queues were last to be shared out anew.
    pub(super) online_since: Duration,
    pub(super) changed_at: Duration,
}

pub(super) struct Stance {
    /// `None` while the member has sent only short heartbeats, which leave them out.
    pub(super) subscriptions: Option<Vec<Subscription>>,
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
    /// The same for single members, which may have left.
    pub(super) restated: Vec<(Arc<Peer>, Arc<str>)>,
}

impl Client {
    pub(super) fn is_silent(&self, now: Duration) -> bool {
        now.saturating_sub(self.last_heard) > SILENCE_LIMIT
    }
}

impl Group {
    /// Makes `subscriptions` those of the members that are here, and says whether that changed them.
    /// A version is a reading of its member's clock, so it never decides between two filters.
    fn gather_subscriptions(&mut self, restated: Option<u64>) -> bool {
        let (mut gathered, mut last) = (BTreeMap::new(), None);
        let mut is_complete = true;
        for stance in self.stances.values().rev() {
            match &stance.subscriptions {
                None => is_complete = false,
                Some(_) if last.is_some_and(|last| Arc::ptr_eq(last, &stance.wants)) => {}
                Some(own) => {
                    last = Some(&stance.wants);
                    for it in own {
                        gathered
                            .entry(it.topic.clone())
                            .or_insert_with(|| it.clone());
                    }
                }
            }
        }
        let own = restated.and_then(|peer| self.stances[&peer].subscriptions.as_ref());
        for known in self.subscriptions.values().chain(own.into_iter().flatten()) {
            match gathered.get_mut(&known.topic) {
                Some(it) if Wanted::of(it) == Wanted::of(known) => {
                    it.sub_version = it.sub_version.max(known.sub_version);
                }
                None if !is_complete => drop(gathered.insert(known.topic.clone(), known.clone())),
                _ => {}
            }
        }
        gathered != std::mem::replace(&mut self.subscriptions, gathered.clone())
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

    /// Returns whether the member's own subscriptions are known. A short heartbeat leaves them out,
    /// and the group then goes by `remembered` until it has been told.
    pub(super) fn join(
        &mut self,
        client: Client,
        mut data: ConsumerData,
        is_short: bool,
        remembered: impl FnOnce() -> BTreeMap<String, Subscription>,
    ) -> Result<bool, Refused> {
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
        let group = self.groups.entry(Arc::clone(&name)).or_insert_with(|| {
            self.changes.resubscribed.insert(Arc::clone(&name));
            Group {
                members: BTreeMap::new(),
                latest: ConsumerData::default(),
                subscriptions: remembered(),
                stances: BTreeMap::new(),
                online_since: client.last_heard,
                changed_at: client.last_heard,
            }
        });
        let old = group.stances.remove(&peer);
        let own = match is_short {
            true => old.as_ref().and_then(|old| old.subscriptions.clone()),
            false => Some(std::mem::take(&mut data.subscription_data_set)),
        };
        let wants = match &own {
            Some(own) => subscriptions::wants(own),
            None => subscriptions::wants(group.subscriptions.values()),
        };
        let mut known = old.iter().chain(group.stances.values().next());
        let stance = Stance {
            wants: (known.find(|it| *it.wants == wants))
                .map_or_else(|| wants.into(), |it| Arc::clone(&it.wants)),
            subscriptions: own,
            polls: data.consume_type == ConsumeType::Pull,
        };
        // Each reassignment raises the version, so announcing that alone would never end.
        if old
            .as_ref()
            .is_some_and(|old| !old.wants.keys().eq(stance.wants.keys()))
        {
            self.changes.rebalance.insert(Arc::clone(&name));
        }
        let is_known = stance.subscriptions.is_some();
        let is_restated = old.is_none_or(|old| old.subscriptions != stance.subscriptions);
        if is_restated {
            let member = (Arc::clone(&client.peer), Arc::clone(&name));
            self.changes.restated.push(member);
        }
        group.stances.insert(peer, stance);
        group.members.insert(peer, client);
        group.latest = data;
        if is_restated && group.gather_subscriptions(Some(peer)) {
            self.changes.resubscribed.insert(name);
        }
        Ok(is_known)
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
            let left = group.members.remove(&peer);
            (self.changes.restated).extend(left.map(|client| (client.peer, Arc::clone(&name))));
            group.stances.remove(&peer);
            let is_empty = group.members.is_empty();
            if is_empty || group.gather_subscriptions(None) {
                self.changes.resubscribed.insert(Arc::clone(&name));
            }
            if is_empty {
                self.groups.remove(&name);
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
