//! Which producers are connected, so that checks and replies can reach them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::members::Client;

/// Further groups of one connection get no checks.
const MAX_GROUPS_OF_CLIENT: usize = 1024;

pub(crate) struct Producers<C> {
    by_connection: HashMap<u64, (Client<C>, BTreeSet<Arc<str>>)>,
    by_group: HashMap<Arc<str>, BTreeSet<u64>>,
    by_id: HashMap<Arc<str>, u64>,
    picks: usize,
}

impl<C> Default for Producers<C> {
    fn default() -> Self {
        Self {
            by_connection: HashMap::new(),
            by_group: HashMap::new(),
            by_id: HashMap::new(),
            picks: 0,
        }
    }
}

impl<C> Producers<C> {
    /// A heartbeat lists all of its client's groups.
    pub(crate) fn register(&mut self, client: Client<C>, groups: impl Iterator<Item = Arc<str>>) {
        let connection = client.connection;
        self.disconnect(connection);
        let groups: BTreeSet<_> = groups.take(MAX_GROUPS_OF_CLIENT).collect();
        for group in &groups {
            self.by_group
                .entry(Arc::clone(group))
                .or_default()
                .insert(connection);
        }
        self.by_id.insert(Arc::clone(&client.id), connection);
        self.by_connection.insert(connection, (client, groups));
    }

    pub(crate) fn leave(&mut self, group: &str, connection: u64) {
        if let Some(members) = self.by_group.get_mut(group) {
            members.remove(&connection);
            if members.is_empty() {
                self.by_group.remove(group);
            }
        }
    }

    pub(super) fn disconnect(&mut self, connection: u64) {
        let Some((client, groups)) = self.by_connection.remove(&connection) else {
            return;
        };
        groups
            .iter()
            .for_each(|group| self.leave(group, connection));
        if self.by_id.get(&client.id) == Some(&connection) {
            self.by_id.remove(&client.id);
        }
    }

    pub(super) fn expire(&mut self, now: Duration) {
        let silent = self
            .by_connection
            .iter()
            .filter(|(_, (client, _))| client.is_silent(now));
        for connection in Vec::from_iter(silent.map(|(&connection, _)| connection)) {
            self.disconnect(connection);
        }
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &str> {
        self.by_group.keys().map(|name| &**name)
    }

    /// Java clients always have a producer of their own, for retries, which does not count.
    pub(crate) fn connections(&self) -> usize {
        let own = self
            .by_group
            .iter()
            .filter(|(name, _)| &***name != "CLIENT_INNER_PRODUCER");
        BTreeSet::from_iter(own.flat_map(|(_, members)| members)).len()
    }

    pub(crate) fn of_group(&self, group: &str) -> impl Iterator<Item = &Client<C>> {
        self.by_group
            .get(group)
            .into_iter()
            .flatten()
            .map(|connection| &self.by_connection[connection].0)
    }

    /// The group's producers take turns, so that one that does not know cannot use up all checks.
    pub(crate) fn pick(&mut self, group: &str) -> Option<&C> {
        self.picks += 1;
        let turn = self.picks % self.by_group.get(group)?.len();
        self.of_group(group).nth(turn).map(|client| &client.contact)
    }

    pub(crate) fn by_id(&self, id: &str) -> Option<&C> {
        Some(&self.by_connection.get(self.by_id.get(id)?)?.0.contact)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_take_turns_and_a_client_outlives_its_old_connection() {
        let mut producers = Producers::default();
        for (id, connection) in [("a", 1), ("b", 2), ("a", 3)] {
            let client = Client {
                id: id.into(),
                connection,
                contact: connection,
                last_heard: Duration::ZERO,
            };
            producers.register(client, ["g".into()].into_iter());
        }
        producers.disconnect(1);
        assert_eq!(producers.by_id("a"), Some(&3));
        let picked = [(); 2].map(|()| *producers.pick("g").unwrap());
        assert_eq!(BTreeSet::from(picked), [2, 3].into());
        producers.expire(Duration::from_secs(121));
        assert!(producers.pick("g").is_none() && producers.by_id("a").is_none());
    }
}
