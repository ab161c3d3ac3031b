//! The clients that are online: consumer groups with their members and subscriptions, producers,
//! and queue locks. The shards are given each group's filters, and each member's.

mod locks;
mod members;
mod producers;
mod refused_heartbeats;
mod remembered;
mod subscription;

pub(crate) use locks::HeldLock;
pub(crate) use members::{Client, Join, TooManyMembers};
pub(crate) use refused_heartbeats::RefusedHeartbeat;
pub(crate) use remembered::FILE as SUBSCRIPTIONS_FILE;
pub(crate) use subscription::{Subscription, Wanted, Wants};

use std::cell::{Ref, RefCell};
use std::sync::Arc;

use tokio::sync::Notify;
use ullage_dialect::ConsumeFromWhere;
use ullage_engine::Volume;

use super::filter::{Filters, Subscribed, compile};
use super::metadata::{NameMap, Published};
use super::peer::Peer;
use crate::clock;
use crate::config::Features;
use locks::Locks;
use members::Members;
use producers::Producers;
use refused_heartbeats::RefusedHeartbeats;
use remembered::RememberedGroups;
use subscription::Subscriptions;

/// A client's connection, and what tools are shown of the client.
#[derive(Clone)]
pub(crate) struct Contact {
    pub(crate) peer: Arc<Peer>,
    pub(crate) language: &'static str,
    pub(crate) version: i32,
    pub(crate) starts_from: Option<ConsumeFromWhere>,
    /// As over gRPC, it never pulls, so it reads no `%RETRY%group` and leaves order to its group.
    pub(crate) only_pops: bool,
}

impl Contact {
    /// Gives this connection's pulls their own filters in these groups. `None` takes them away.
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

/// It lives on the main thread, whose tasks share it. No borrow lives across a wait.
pub(crate) struct Groups {
    members: RefCell<Members<Contact>>,
    pub(crate) remembered: RememberedGroups,
    pub(crate) producers: RefCell<Producers<Contact>>,
    pub(crate) locks: RefCell<Locks>,
    pub(crate) refused_heartbeats: RefCell<RefusedHeartbeats>,
    /// By group, what its members subscribe to, or last did.
    filters: Published<Filters>,
    features: Features,
    members_changed: Notify,
}

impl Groups {
    pub(crate) fn load(
        volume: &Volume,
        filters: &Published<Filters>,
        features: &Features,
    ) -> anyhow::Result<Self> {
        let groups = Self {
            members: RefCell::default(),
            remembered: RememberedGroups::load(volume)?,
            producers: RefCell::default(),
            locks: RefCell::default(),
            refused_heartbeats: RefCell::default(),
            filters: Arc::clone(filters),
            features: features.clone(),
            members_changed: Notify::new(),
        };
        let each = groups.remembered.all().into_iter().map(|(name, group)| {
            (
                name,
                Some(groups.compile(&group.subscriptions(), group.broadcast)),
            )
        });
        publish(filters, each);
        Ok(groups)
    }

    pub(crate) fn members(&self) -> Ref<'_, Members<Contact>> {
        self.members.borrow()
    }

    /// Returns whether all of the client's subscriptions are known, once they would outlast a crash.
    /// A join that is refused does not keep the client out of its other groups.
    pub(crate) async fn join(&self, joins: Vec<Join<Contact>>) -> Result<bool, TooManyMembers> {
        let names = Vec::from_iter(joins.iter().map(|join| Arc::clone(&join.group)));
        let outcomes = self.change(|members| {
            Vec::from_iter(joins.into_iter().map(|join| {
                let saved = self.remembered.get(&join.group);
                members.join(join, || {
                    saved.map(|it| it.subscriptions()).unwrap_or_default()
                })
            }))
        });
        self.remembered.save_filters_of(&names).await;
        outcomes
            .into_iter()
            .try_fold(true, |all, known| Ok(known? && all))
    }

    /// Marks a client that may not broadcast, whose pulls would otherwise get the group's filters.
    pub(crate) fn refuse_broadcaster(&self, contact: &Contact, group: &str) {
        let filters = self.compile(&Subscriptions::new(), true);
        contact.set_filters([(group.into(), Some(filters))].into_iter());
    }

    pub(crate) fn leave(&self, group: &str, connection: u64) {
        self.change(|members| members.leave(group, connection, clock::steady()));
    }

    pub(crate) async fn disconnect(&self, connection: u64) {
        self.refused_heartbeats.borrow_mut().forget(connection);
        self.producers.borrow_mut().disconnect(connection);
        while !self.change(|members| members.disconnect(connection, clock::steady())) {
            tokio::task::yield_now().await;
        }
    }

    pub(crate) fn expire(&self) {
        let now = clock::steady();
        self.change(|members| members.expire(now));
        self.producers.borrow_mut().expire(now);
        self.locks.borrow_mut().expire(now);
        self.refused_heartbeats.borrow_mut().expire(now);
    }

    /// Forgets what a group subscribed to, unless it has members.
    pub(crate) fn forget(&self, group: &str) {
        if self.members().group(group).is_none() {
            self.remembered.set(group, None);
            publish(&self.filters, [(group.into(), None)]);
        }
    }

    /// Tells members when their group has changed, and never returns. `tell` is given the group's
    /// name, and says whether that member has been dealt with.
    pub(crate) async fn keep_telling(&self, tell: impl Fn(&str, &Contact) -> bool) {
        loop {
            let (due, now) = (self.members().next_notices_due(), clock::steady());
            if due.is_some_and(|due| due <= now) {
                self.members.borrow_mut().tell_next_group(now, &tell);
                tokio::task::coop::consume_budget().await;
                continue;
            }
            tokio::select! {
                () = clock::sleep_until(due) => {}
                () = self.members_changed.notified() => {}
            }
        }
    }

    /// Notes that every group's members leave now, and saves that.
    pub(crate) async fn stop(&self) {
        let now = clock::now().wall;
        for (name, _) in self.members().groups() {
            self.remembered.note_offline(name, now);
        }
        if let Err(error) = self.remembered.save().await {
            tracing::warn!("cannot save {SUBSCRIPTIONS_FILE}: {error}");
        }
    }

    /// Applies a change, and gives the shards the filters that follow from it.
    fn change<T>(&self, change: impl FnOnce(&mut Members<Contact>) -> T) -> T {
        let mut members = self.members.borrow_mut();
        let outcome = change(&mut members);
        let changes = members.take_changes();
        for of_client in changes
            .members
            .chunk_by(|a, b| a.0.connection == b.0.connection)
        {
            let each = of_client.iter().map(|(client, name)| {
                let filters = members.group(name).and_then(|group| {
                    let own = group
                        .members
                        .get(&client.connection)?
                        .subscriptions
                        .as_ref();
                    Some(self.compile(own.unwrap_or(&Subscriptions::new()), group.is_broadcast))
                });
                (Arc::clone(name), filters)
            });
            of_client[0].0.contact.set_filters(each);
        }
        if !changes.groups.is_empty() {
            let now = clock::now().wall;
            let each = changes.groups.into_iter().filter_map(|name| {
                let Some(group) = members.group(&name) else {
                    // A remembered group's filters stay, for a member that reconnects and pulls at once.
                    return (!self.remembered.note_offline(&name, now)).then_some((name, None));
                };
                let (subscriptions, is_broadcast) = (&group.subscriptions, group.is_broadcast);
                // The shards have a remembered group's filters already.
                let is_same = (self.remembered).note_online(&name, subscriptions, is_broadcast);
                (!is_same).then(|| (name, Some(self.compile(subscriptions, is_broadcast))))
            });
            publish(&self.filters, each);
        }
        self.members_changed.notify_one();
        outcome
    }

    fn compile(&self, subscriptions: &Subscriptions, is_broadcast: bool) -> Arc<Filters> {
        let compiled = subscriptions.iter().map(|(topic, it)| {
            let filter = compile(&it.wanted.kind, &it.written, &self.features);
            let version = it.version;
            (Arc::clone(topic), Subscribed { version, filter })
        });
        Arc::new(Filters {
            is_broadcast,
            by_topic: compiled.collect(),
        })
    }
}

/// `None` takes a group out of the table.
fn publish(
    table: &Published<Filters>,
    groups: impl IntoIterator<Item = (Arc<str>, Option<Arc<Filters>>)>,
) {
    let mut groups = groups.into_iter().peekable();
    if groups.peek().is_none() {
        return;
    }
    let mut new = NameMap::clone(&table.load());
    for (name, filters) in groups {
        new.set(&name, filters);
    }
    table.store(Arc::new(new));
}
