//! Which producers are connected, so that checks and replies can reach them. Only logic: no I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::members::Client;
use crate::broker::peer::Peer;

/// Further groups of one connection get no checks.
const MAX_GROUPS_OF_CLIENT: usize = 1024;

#[derive(Default)]
pub(super) struct Producers {
    by_peer: HashMap<u64, (Client, BTreeSet<Arc<str>>)>,
    by_group: HashMap<Arc<str>, BTreeSet<u64>>,
    by_id: HashMap<Arc<str>, u64>,
    picks: usize,
}

impl Producers {
    /// A heartbeat lists all of its client's groups.
    pub(super) fn register(&mut self, client: Client, groups: impl Iterator<Item = Arc<str>>) {
        let peer = client.peer.id;
        self.disconnect(peer);
        let groups: BTreeSet<_> = groups.take(MAX_GROUPS_OF_CLIENT).collect();
        for group in &groups {
            self.by_group
                .entry(Arc::clone(group))
                .or_default()
                .insert(peer);
        }
        self.by_id.insert(Arc::clone(&client.id), peer);
        self.by_peer.insert(peer, (client, groups));
    }

    pub(super) fn leave(&mut self, group: &str, peer: u64) {
        if let Some(peers) = self.by_group.get_mut(group) {
            peers.remove(&peer);
            if peers.is_empty() {
                self.by_group.remove(group);
            }
        }
    }

    pub(super) fn disconnect(&mut self, peer: u64) {
        let Some((client, groups)) = self.by_peer.remove(&peer) else {
            return;
        };
        groups.iter().for_each(|group| self.leave(group, peer));
        if self.by_id.get(&client.id) == Some(&peer) {
            self.by_id.remove(&client.id);
        }
    }

    pub(super) fn expire(&mut self, now: Duration) {
        let silent = self
            .by_peer
            .iter()
            .filter(|(_, (client, _))| client.is_silent(now));
        for peer in Vec::from_iter(silent.map(|(&peer, _)| peer)) {
            self.disconnect(peer);
        }
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &str> {
        self.by_group.keys().map(|name| &**name)
    }

    /// Java clients always have a producer of their own, for retries, which does not count.
    pub(super) fn connections(&self) -> usize {
        let own = self
            .by_group
            .iter()
            .filter(|(name, _)| &***name != "CLIENT_INNER_PRODUCER");
        BTreeSet::from_iter(own.flat_map(|(_, peers)| peers)).len()
    }

    pub(super) fn of_group(&self, group: &str) -> impl Iterator<Item = &Client> {
        self.by_group
            .get(group)
            .into_iter()
            .flatten()
            .map(|peer| &self.by_peer[peer].0)
    }

    /// The group's producers take turns, so that one that does not know cannot use up all checks.
    pub(super) fn pick(&mut self, group: &str) -> Option<Arc<Peer>> {
        self.picks += 1;
        let turn = self.picks % self.by_group.get(group)?.len();
        self.of_group(group)
            .nth(turn)
            .map(|client| Arc::clone(&client.peer))
    }

    pub(super) fn by_id(&self, id: &str) -> Option<Arc<Peer>> {
        Some(Arc::clone(&self.by_peer.get(self.by_id.get(id)?)?.0.peer))
    }
}
