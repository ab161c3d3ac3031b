//! Who is in which consumer group, what each group subscribes to, and who is to be told of a change.
//!
//! A join or a leave costs in proportion to that member's subscriptions. `C` is the front end's way
//! back to a client, which nothing here looks into.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::subscription::{Subscriptions, Wants, wants};

/// This is RocketMQ's limit: four missed heartbeats.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const MAX_MEMBERSHIPS: usize = 1 << 18;
/// A connection that has ended leaves so many groups in one step.
const LEAVES_AT_ONCE: usize = 512;
/// A group up to this size is told of every change at once.
const SMALL_GROUP: usize = 16;
/// A larger one rests between two rounds of notices, for this long for each member.
const REST_PER_MEMBER: Duration = Duration::from_millis(5);
/// No rest is longer. A member that could not be told is also tried again after this time.
const MAX_REST: Duration = Duration::from_secs(1);

pub(crate) struct Members<C> {
    groups: HashMap<Arc<str>, Group<C>>,
    /// The groups that each connection is in.
    by_connection: HashMap<u64, BTreeSet<Arc<str>>>,
    memberships: usize,
    /// The groups that have members to tell, each with its [`Group::notices_due`].
    due: BTreeSet<(Duration, Arc<str>)>,
    changes: Changes<C>,
}

pub(crate) struct Group<C> {
    /// By connection, and so with the newest last.
    pub(crate) members: BTreeMap<u64, Member<C>>,
    /// This is what the latest heartbeat said.
    pub(crate) is_broadcast: bool,
    /// Each topic has the subscription of the newest member that has one.
    pub(crate) subscriptions: Subscriptions,
    /// When the first of these members joined, and when the queues were last to be shared out anew.
    pub(crate) online_since: Duration,
    pub(crate) changed_at: Duration,
    /// The connections that subscribe to each topic.
    subscribers: HashMap<Arc<str>, BTreeSet<u64>>,
    /// So many members have yet to send their subscriptions. Meanwhile the group drops no topic.
    unknown: usize,
    /// How many connections each client has. One that reconnected has two until the old one ends.
    ids: BTreeMap<Arc<str>, usize>,
    encoded_ids: OnceCell<Vec<u8>>,
    /// This counts the changes that members must be told of.
    generation: u64,
    notices_due: Option<Duration>,
    rests_until: Duration,
}

pub(crate) struct Member<C> {
    pub(crate) client: Client<C>,
    /// This is `None` while the member has sent only short heartbeats, which leave them out.
    pub(crate) subscriptions: Option<Subscriptions>,
    /// Members that agree share one.
    pub(crate) wants: Arc<Wants>,
    /// The application polls, and has no handler that the client calls.
    pub(crate) polls: bool,
    /// The last generation that it was told of.
    told: u64,
}

#[derive(Clone)]
pub(crate) struct Client<C> {
    pub(crate) id: Arc<str>,
    pub(crate) connection: u64,
    pub(crate) contact: C,
    pub(crate) last_heard: Duration,
}

/// What a heartbeat says about one group.
pub(crate) struct Join<C> {
    pub(crate) group: Arc<str>,
    pub(crate) client: Client<C>,
    /// A short heartbeat leaves them out.
    pub(crate) subscriptions: Option<Subscriptions>,
    pub(crate) is_broadcast: bool,
    pub(crate) polls: bool,
}

/// Whose filters must be published again.
pub(super) struct Changes<C> {
    /// These groups may have gone offline.
    pub(super) groups: BTreeSet<Arc<str>>,
    /// These members may have left.
    pub(super) members: Vec<(Client<C>, Arc<str>)>,
}

#[derive(Debug, thiserror::Error)]
#[error("groups have {MAX_MEMBERSHIPS} members in all, which is the limit")]
pub(crate) struct TooManyMembers;

impl<C> Default for Members<C> {
    fn default() -> Self {
        Self {
            groups: HashMap::new(),
            by_connection: HashMap::new(),
            memberships: 0,
            due: BTreeSet::new(),
            changes: Changes {
                groups: BTreeSet::new(),
                members: Vec::new(),
            },
        }
    }
}

impl<C: Clone> Members<C> {
    pub(crate) fn group(&self, name: &str) -> Option<&Group<C>> {
        self.groups.get(name)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = (&Arc<str>, &Group<C>)> {
        self.groups.iter()
    }

    pub(crate) fn member(&self, group: &str, connection: u64) -> Option<&Member<C>> {
        self.groups.get(group)?.members.get(&connection)
    }

    pub(crate) fn subscribers(&self, topic: &str) -> impl Iterator<Item = &Arc<str>> {
        let groups = self.groups.iter();
        groups.filter_map(|(name, group)| group.subscriptions.contains_key(topic).then_some(name))
    }

    /// Returns whether the member's own subscriptions are known. A group that comes online goes by
    /// `remembered` until they are.
    pub(super) fn join(
        &mut self,
        join: Join<C>,
        remembered: impl FnOnce() -> Subscriptions,
    ) -> Result<bool, TooManyMembers> {
        let (name, client) = (join.group, join.client);
        let (connection, now) = (client.connection, client.last_heard);
        if self.member(&name, connection).is_none() {
            if self.memberships >= MAX_MEMBERSHIPS {
                return Err(TooManyMembers);
            }
            self.memberships += 1;
            let groups = self.by_connection.entry(connection).or_default();
            groups.insert(Arc::clone(&name));
        }
        let group = self.groups.entry(Arc::clone(&name)).or_insert_with(|| {
            self.changes.groups.insert(Arc::clone(&name));
            Group::new(remembered(), now)
        });
        let old = group.members.get(&connection);
        let own = join.subscriptions.or_else(|| old?.subscriptions.clone());
        let wants = wants(own.as_ref().unwrap_or(&group.subscriptions));
        let mut known = old.into_iter().chain(group.members.values().next());
        let shared = known.find(|member| *member.wants == wants);
        let member = Member {
            client: client.clone(),
            wants: shared.map_or_else(|| wants.into(), |it| Arc::clone(&it.wants)),
            subscriptions: own,
            polls: join.polls,
            told: old.map_or(0, |old| old.told),
        };
        // Each reassignment raises the version, so announcing that alone would never end.
        let is_news = old.is_none_or(|old| {
            old.client.id != client.id || !old.wants.keys().eq(member.wants.keys())
        });
        let is_restated = old.is_none_or(|old| old.subscriptions != member.subscriptions);
        let is_known = member.subscriptions.is_some();
        let has_new_mode =
            std::mem::replace(&mut group.is_broadcast, join.is_broadcast) != join.is_broadcast;

        if group.replace(connection, Some(member)).1 || has_new_mode {
            self.changes.groups.insert(Arc::clone(&name));
        }
        if is_news {
            self.announce(&name, now);
        }
        if is_restated || has_new_mode {
            self.changes.members.push((client, name));
        }
        Ok(is_known)
    }

    pub(super) fn leave(&mut self, name: &str, connection: u64, now: Duration) {
        let groups = self.by_connection.get_mut(&connection);
        let Some(name) = groups.and_then(|groups| groups.take(name)) else {
            return;
        };
        self.memberships -= 1;
        let group = self.groups.get_mut(&name).expect("it has this member");
        let (left, has_changed) = group.replace(connection, None);
        if has_changed || group.members.is_empty() {
            self.changes.groups.insert(Arc::clone(&name));
        }
        if group.members.is_empty() {
            if let Some(due) = group.notices_due {
                self.due.remove(&(due, Arc::clone(&name)));
            }
            self.groups.remove(&name);
        } else {
            self.announce(&name, now);
        }
        self.changes
            .members
            .extend(left.map(|it| (it.client, name)));
    }

    /// Takes a connection out of some of its groups, and returns whether it is in none any more.
    pub(super) fn disconnect(&mut self, connection: u64, now: Duration) -> bool {
        let names = self.by_connection.get(&connection).into_iter().flatten();
        let names = Vec::from_iter(names.take(LEAVES_AT_ONCE).cloned());
        for name in &names {
            self.leave(name, connection, now);
        }
        let is_done = names.len() < LEAVES_AT_ONCE;
        if is_done {
            self.by_connection.remove(&connection);
        }
        is_done
    }

    pub(super) fn expire(&mut self, now: Duration) {
        let silent = self.groups.iter().flat_map(|(name, group)| {
            let members = group.members.iter();
            let members = members.filter(|(_, member)| member.client.is_silent(now));
            members.map(|(&connection, _)| (connection, Arc::clone(name)))
        });
        for (connection, name) in BTreeSet::from_iter(silent) {
            self.leave(&name, connection, now);
        }
    }

    pub(super) fn take_changes(&mut self) -> Changes<C> {
        Changes {
            groups: std::mem::take(&mut self.changes.groups),
            members: std::mem::take(&mut self.changes.members),
        }
    }

    pub(super) fn next_notices_due(&self) -> Option<Duration> {
        self.due.first().map(|(due, _)| *due)
    }

    /// Tells the members of one group that is due to share out the queues anew. One notice stands
    /// for all changes since a member's last. A member for which `tell` returns false is still owed it.
    pub(super) fn tell_next_group(
        &mut self,
        now: Duration,
        mut tell: impl FnMut(&str, &C) -> bool,
    ) {
        let due = self.due.first().filter(|(due, _)| *due <= now);
        let Some(name) = due.map(|(_, name)| Arc::clone(name)) else {
            return;
        };
        self.due.pop_first();
        let group = self
            .groups
            .get_mut(&name)
            .expect("a group that is due is online");
        group.notices_due = None;
        group.rests_until = now + (REST_PER_MEMBER * group.members.len() as u32).min(MAX_REST);
        let mut is_owed = false;
        for member in group.members.values_mut() {
            if member.told == group.generation || tell(&name, &member.client.contact) {
                member.told = group.generation;
            } else {
                is_owed = true;
            }
        }
        if is_owed {
            self.schedule(&name, now + MAX_REST);
        }
    }

    fn announce(&mut self, name: &Arc<str>, now: Duration) {
        let group = self.groups.get_mut(name).expect("it has just changed");
        group.generation += 1;
        group.changed_at = now;
        let due = match group.members.len() {
            ..=SMALL_GROUP => now,
            _ => now.max(group.rests_until),
        };
        self.schedule(name, due);
    }

    /// An earlier time that is already set stands.
    fn schedule(&mut self, name: &Arc<str>, due: Duration) {
        let group = self.groups.get_mut(name).expect("it is online");
        if group.notices_due.is_none_or(|set| due < set) {
            if let Some(set) = group.notices_due.replace(due) {
                self.due.remove(&(set, Arc::clone(name)));
            }
            self.due.insert((due, Arc::clone(name)));
        }
    }
}

impl<C> Group<C> {
    fn new(subscriptions: Subscriptions, now: Duration) -> Self {
        Self {
            members: BTreeMap::new(),
            is_broadcast: false,
            subscriptions,
            online_since: now,
            changed_at: now,
            subscribers: HashMap::new(),
            unknown: 0,
            ids: BTreeMap::new(),
            encoded_ids: OnceCell::new(),
            generation: 0,
            notices_due: None,
            rests_until: Duration::ZERO,
        }
    }

    pub(crate) fn clients(&self) -> impl DoubleEndedIterator<Item = &Client<C>> {
        self.members.values().map(|member| &member.client)
    }

    /// Returns a client's place among the sorted ids, and their number.
    pub(crate) fn seat(&self, id: &str) -> Option<(usize, usize)> {
        Some((self.ids.keys().position(|it| **it == *id)?, self.ids.len()))
    }

    /// What `encode` makes of the sorted client ids. It is called once for each change of them.
    pub(crate) fn encoded_ids(&self, encode: impl FnOnce(Vec<&str>) -> Vec<u8>) -> &[u8] {
        let ids = || Vec::from_iter(self.ids.keys().map(|id| &**id));
        self.encoded_ids.get_or_init(|| encode(ids()))
    }

    /// Returns the old member, and whether the group's subscriptions have changed.
    fn replace(&mut self, connection: u64, new: Option<Member<C>>) -> (Option<Member<C>>, bool) {
        let (old, was_unsure) = (self.members.remove(&connection), self.unknown > 0);
        let mut topics = BTreeSet::new();
        // The new one comes first, so that an id that stays is never taken out.
        if let Some(new) = &new {
            let connections = self.ids.entry(Arc::clone(&new.client.id)).or_default();
            *connections += 1;
            if *connections == 1 {
                self.encoded_ids.take();
            }
            self.unknown += usize::from(new.subscriptions.is_none());
        }
        if let Some(old) = &old {
            let connections = self.ids.get_mut(&old.client.id).expect("it was counted");
            *connections -= 1;
            if *connections == 0 {
                self.ids.remove(&old.client.id);
                self.encoded_ids.take();
            }
            self.unknown -= usize::from(old.subscriptions.is_none());
            for topic in old.topics() {
                let subscribers = self.subscribers.get_mut(topic).expect("it was listed");
                subscribers.remove(&connection);
                if subscribers.is_empty() {
                    self.subscribers.remove(topic);
                }
                topics.insert(Arc::clone(topic));
            }
        }
        for topic in new.iter().flat_map(Member::topics) {
            let subscribers = self.subscribers.entry(Arc::clone(topic)).or_default();
            subscribers.insert(connection);
            topics.insert(Arc::clone(topic));
        }
        if self.unknown == 0 && (was_unsure || self.members.is_empty()) {
            topics.extend(self.subscriptions.keys().cloned());
        }
        self.members.extend(new.map(|new| (connection, new)));
        let changed = topics
            .into_iter()
            .filter(|topic| self.resubscribe(topic, connection));
        (old, changed.count() > 0)
    }

    /// Returns whether the group's subscription to the topic has changed. Its version is the highest
    /// that any member has given that same filter.
    fn resubscribe(&mut self, topic: &Arc<str>, restated: u64) -> bool {
        let own = |connection| {
            self.members
                .get(connection)?
                .subscriptions
                .as_ref()?
                .get(topic)
        };
        let newest = self.subscribers.get(topic).and_then(|it| own(it.last()?));
        let Some(mut new) = newest.cloned() else {
            return self.unknown == 0 && self.subscriptions.remove(topic).is_some();
        };
        let old = self.subscriptions.get(topic);
        for known in old.into_iter().chain(own(&restated)) {
            if known.wanted == new.wanted {
                new.version = new.version.max(known.version);
            }
        }
        let has_changed = old != Some(&new);
        self.subscriptions.insert(Arc::clone(topic), new);
        has_changed
    }
}

impl<C> Member<C> {
    fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.subscriptions.iter().flat_map(BTreeMap::keys)
    }
}

impl<C> Client<C> {
    pub(super) fn is_silent(&self, now: Duration) -> bool {
        now.saturating_sub(self.last_heard) > SILENCE_LIMIT
    }
}

#[cfg(test)]
mod tests {
    use super::super::Subscription;
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    type Topics<'a> = &'a [(&'a str, &'a str, i64)];

    fn subscriptions(topics: Topics<'_>) -> Subscriptions {
        let each = topics.iter();
        each.map(|&(topic, tags, version)| (topic.into(), Subscription::new("TAG", tags, version)))
            .collect()
    }

    fn join(members: &mut Members<u64>, who: u64, topics: Option<Topics<'_>>, now: Duration) {
        let join = Join {
            group: "g".into(),
            client: Client {
                id: (who % 10_000).to_string().into(),
                connection: who,
                contact: who,
                last_heard: now,
            },
            subscriptions: topics.map(subscriptions),
            is_broadcast: false,
            polls: false,
        };
        let remembered = || subscriptions(&[("old", "*", 1)]);
        members.join(join, remembered).unwrap();
    }

    fn told(members: &mut Members<u64>, now: Duration, deaf: &[u64]) -> Vec<u64> {
        let mut told = Vec::new();
        members.tell_next_group(now, |_, who| {
            told.extend(Some(*who).filter(|who| !deaf.contains(who)));
            !deaf.contains(who)
        });
        told
    }

    #[track_caller]
    fn assert_subscribes(members: &Members<u64>, topics: Topics<'_>) {
        assert_eq!(members.groups["g"].subscriptions, subscriptions(topics));
    }

    #[test]
    fn a_small_group_is_told_at_once_and_a_crowd_in_a_few_rounds() {
        let (mut members, mut notices) = (Members::default(), 0);
        for who in 1..=2000 {
            let now = MS * who as u32;
            join(&mut members, who, Some(&[]), now);
            let round = told(&mut members, now, &[]).len();
            assert!(who as usize > SMALL_GROUP || round == who as usize);
            notices += round;
        }
        assert!(notices < 4000, "{notices}");
        let last = members.next_notices_due().unwrap();
        assert!(last <= MS * 2000 + MAX_REST);
        assert_eq!(told(&mut members, last, &[]).len(), 2000);
        assert_eq!(members.next_notices_due(), None);
    }

    #[test]
    fn a_member_that_does_not_read_is_owed_one_notice_and_delays_no_other() {
        let mut members = Members::default();
        for who in 1..=3 {
            join(&mut members, who, Some(&[]), MS);
            assert_eq!(told(&mut members, MS, &[1]), Vec::from_iter(2..=who));
        }
        assert_eq!(told(&mut members, MS + MAX_REST, &[]), [1]);
        assert_eq!(members.next_notices_due(), None);
    }

    #[test]
    fn a_group_goes_by_its_newest_member_with_the_highest_version_of_that_filter() {
        let mut members = Members::default();
        join(&mut members, 1, Some(&[("a", "x", 90), ("b", "*", 1)]), MS);
        join(&mut members, 2, Some(&[("a", "y", 5)]), MS);
        assert_subscribes(&members, &[("a", "y", 5), ("b", "*", 1)]);
        join(&mut members, 1, Some(&[("a", "y", 91)]), MS);
        assert_subscribes(&members, &[("a", "y", 91)]);
        join(&mut members, 1, Some(&[("a", "z", 92)]), MS);
        members.disconnect(2, MS);
        assert_subscribes(&members, &[("a", "z", 92)]);
    }

    #[test]
    fn a_member_of_many_groups_leaves_them_in_steps() {
        let mut members = Members::default();
        join(&mut members, 1, Some(&[]), MS);
        let client = members.groups["g"].members[&1].client.clone();
        for number in 0..2 * LEAVES_AT_ONCE {
            let join = Join {
                group: number.to_string().into(),
                client: client.clone(),
                subscriptions: None,
                is_broadcast: false,
                polls: false,
            };
            members.join(join, Subscriptions::new).unwrap();
        }
        let steps = [(); 3].map(|()| (members.disconnect(1, MS), members.groups.len()));
        assert_eq!(steps, [(false, LEAVES_AT_ONCE + 1), (false, 1), (true, 0)]);
        assert!(members.by_connection.is_empty());
    }

    #[test]
    fn no_topic_is_dropped_while_a_members_subscriptions_are_unknown() {
        let mut members = Members::default();
        join(&mut members, 1, None, MS);
        join(&mut members, 2, Some(&[("a", "*", 2)]), MS);
        assert_subscribes(&members, &[("a", "*", 2), ("old", "*", 1)]);
        members.leave("g", 1, MS);
        assert_subscribes(&members, &[("a", "*", 2)]);
    }

    #[test]
    fn the_ids_are_encoded_once_for_each_change_and_a_silent_group_leaves_nothing() {
        let (mut members, mut encodings) = (Members::default(), 0);
        // The last one is the first client again, on a new connection.
        for (who, ids) in [(1, "1"), (2, "12"), (2, "12"), (10_001, "12")] {
            join(&mut members, who, Some(&[]), MS);
            let encoded = members.groups["g"].encoded_ids(|ids| {
                encodings += 1;
                ids.concat().into()
            });
            assert_eq!(encoded, ids.as_bytes());
        }
        assert_eq!(encodings, 2);
        members.expire(SILENCE_LIMIT + MS * 2);
        assert!(members.groups.is_empty() && members.due.is_empty());
        assert_eq!(members.memberships, 0);
    }
}
