//! What each group last subscribed to, and when it was last here. It serves reports, and the pulls
//! that come before their client's next heartbeat.
//!
//! After a crash, an old filter would drop wanted messages. So a new one goes into a journal before
//! its heartbeat is answered, and `config/subscriptions.json` takes it in at the next regular save.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use ullage_engine::{Journal, JournalError, SavedError, SavedFile, Timestamp, Volume, disk};

use super::subscription::{Subscription, Subscriptions, Wants, wants};
use crate::broker::metadata::NameMap;
use crate::process::blocking;

pub(crate) const FILE: &str = "subscriptions.json";
const JOURNAL_FILE: &str = "subscriptions.journal";
const VERSION: u32 = 1;
/// A group that would take the file past this is not remembered. A longer journal is taken in at once.
const MAX_BYTES: usize = 16 << 20;
/// The JSON around a group, or around one of its topics.
const FRAME_BYTES: usize = 72;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub(crate) struct Remembered {
    pub(crate) topics: Wants,
    /// By topic, the highest version that a member has given that filter.
    #[serde(default)]
    versions: BTreeMap<Arc<str>, i64>,
    pub(crate) broadcast: bool,
    /// When its last member left. It is `None` while it has one, and if it had one at a crash.
    pub(crate) left: Option<Timestamp>,
}

pub(crate) struct RememberedGroups {
    groups: RefCell<NameMap<Remembered>>,
    bytes: Cell<usize>,
    is_unsaved: Cell<bool>,
    /// These groups have a filter that no write has taken yet.
    new_filters: RefCell<BTreeSet<Arc<str>>>,
    /// These have one in the write that is under way.
    in_flight: RefCell<BTreeSet<Arc<str>>>,
    volume: Volume,
    /// Whoever writes holds this. It is empty after a failure, until the file has been saved.
    journal: Mutex<Option<Journal>>,
}

/// A group that is `None` has been forgotten.
type Record = (Arc<str>, Option<Arc<Remembered>>);

impl RememberedGroups {
    pub(super) fn load(volume: &Volume) -> anyhow::Result<Self> {
        let loaded = SavedFile::new(volume, FILE)
            .load_json(VERSION)
            .map_err(JournalError::from);
        let loaded = loaded.and_then(|saved: Option<BTreeMap<_, _>>| {
            let newer = Journal::read::<Record>(volume, JOURNAL_FILE, false)?;
            Ok((saved.unwrap_or_default(), newer.unwrap_or_default()))
        });
        let (saved, newer, is_whole) = match loaded {
            Ok((saved, newer)) => (saved, newer, true),
            // One without the other could hold a filter that has been replaced.
            Err(
                error @ (JournalError::Damaged { .. }
                | JournalError::Saved(SavedError::Damaged { .. })),
            ) => {
                tracing::warn!(
                    "starting without the groups' last subscriptions, so until a group is online \
                     again its backlog includes what its filter would pass over: {error}"
                );
                (BTreeMap::new(), Vec::new(), false)
            }
            Err(error) => return Err(error.into()),
        };
        let is_saved = is_whole && newer.is_empty();
        // On a full disk there is no journal until a save succeeds.
        let journal = is_saved.then(|| Journal::create(volume, JOURNAL_FILE).ok());
        let all = Self {
            groups: RefCell::default(),
            bytes: Cell::new(0),
            is_unsaved: Cell::new(false),
            new_filters: RefCell::default(),
            in_flight: RefCell::default(),
            volume: volume.clone(),
            journal: Mutex::new(journal.flatten()),
        };
        for (name, group) in saved.into_iter().chain(newer) {
            all.set(&name, group);
        }
        all.is_unsaved.set(!is_saved);
        Ok(all)
    }

    pub(crate) fn get(&self, group: &str) -> Option<Arc<Remembered>> {
        self.groups.borrow().get(group).cloned()
    }

    pub(crate) fn all(&self) -> BTreeMap<Arc<str>, Arc<Remembered>> {
        to_map(&self.groups.borrow())
    }

    /// Returns whether the group was remembered with just these filters.
    pub(super) fn note_online(
        &self,
        name: &Arc<str>,
        subscriptions: &Subscriptions,
        broadcast: bool,
    ) -> bool {
        let versions = subscriptions.iter();
        let new = Remembered {
            topics: wants(subscriptions),
            versions: BTreeMap::from_iter(
                versions.map(|(topic, it)| (Arc::clone(topic), it.version)),
            ),
            broadcast,
            left: None,
        };
        let old = self.get(name);
        if old.as_deref() == Some(&new) {
            return true;
        }
        let is_same = old.as_ref().is_some_and(|old| {
            (&old.topics, &old.versions, old.broadcast) == (&new.topics, &new.versions, broadcast)
        });
        let others = self.bytes.get() - old.as_ref().map_or(0, |old| old.bytes(name));
        let new = Some(new).filter(|new| others + new.bytes(name) <= MAX_BYTES);
        if old.as_ref().map(|old| &old.topics) != new.as_ref().map(|new| &new.topics) {
            self.new_filters.borrow_mut().insert(Arc::clone(name));
        }
        self.set(name, new.map(Arc::new));
        is_same
    }

    /// Returns whether the group is remembered.
    pub(super) fn note_offline(&self, name: &str, now: Timestamp) -> bool {
        let Some(mut group) = self.get(name) else {
            return false;
        };
        Arc::make_mut(&mut group).left = Some(now);
        self.set(name, Some(group));
        true
    }

    pub(super) fn set(&self, name: &str, group: Option<Arc<Remembered>>) {
        let bytes = |group: &Option<Arc<Remembered>>| group.as_ref().map_or(0, |it| it.bytes(name));
        let added = bytes(&group);
        let old = self.groups.borrow_mut().set(name, group);
        self.bytes.update(|total| total + added - bytes(&old));
        self.is_unsaved.set(true);
    }

    /// Returns once these groups' filters are durable, so other groups' writes hold up no one. A
    /// failure is left to the next regular save, which reports it.
    pub(super) async fn save_filters_of(&self, groups: &[Arc<str>]) {
        let any_in = |set: &RefCell<BTreeSet<_>>| groups.iter().any(|it| set.borrow().contains(it));
        if !any_in(&self.new_filters) && !any_in(&self.in_flight) {
            return;
        }
        let mut slot = self.journal.lock().await;
        if !any_in(&self.new_filters) {
            return;
        }
        if let Some(journal) = slot.take() {
            let names = self.new_filters.take();
            let records: Vec<Record> =
                Vec::from_iter(names.iter().map(|name| (Arc::clone(name), self.get(name))));
            self.in_flight.replace(names);
            let appended = blocking(move || journal.append(&records, MAX_BYTES as u64));
            *slot = appended.await.ok().flatten();
        }
        if slot.is_none() {
            let _ = self.checkpoint(&mut slot).await;
        }
        self.in_flight.take();
    }

    pub(crate) async fn save(&self) -> disk::Result<()> {
        let mut slot = self.journal.lock().await;
        match self.is_unsaved.get() {
            true => self.checkpoint(&mut slot).await,
            false => Ok(()),
        }
    }

    /// Saves the file, and then empties the journal if it has records.
    async fn checkpoint(&self, slot: &mut Option<Journal>) -> disk::Result<()> {
        self.is_unsaved.set(false);
        self.in_flight.borrow_mut().extend(self.new_filters.take());
        let (groups, volume) = (self.groups.borrow().clone(), self.volume.clone());
        let empty = slot.take().filter(Journal::is_empty);
        let saved = blocking(move || {
            SavedFile::new(&volume, FILE).save_json(VERSION, &to_map(&groups))?;
            empty.map_or_else(|| Journal::create(&volume, JOURNAL_FILE), Ok)
        });
        let saved = saved.await.inspect_err(|_| self.is_unsaved.set(true));
        self.in_flight.take();
        *slot = Some(saved?);
        Ok(())
    }
}

fn to_map(groups: &NameMap<Remembered>) -> BTreeMap<Arc<str>, Arc<Remembered>> {
    BTreeMap::from_iter(
        groups
            .iter()
            .map(|(name, it)| (Arc::clone(name), Arc::clone(it))),
    )
}

impl Remembered {
    pub(super) fn subscriptions(&self) -> Subscriptions {
        let each = self.topics.iter().map(|(topic, wanted)| {
            let subscription = Subscription {
                wanted: wanted.clone(),
                written: Arc::clone(&wanted.expression),
                version: self.versions.get(topic).copied().unwrap_or(0),
            };
            (Arc::clone(topic), subscription)
        });
        each.collect()
    }

    fn bytes(&self, name: &str) -> usize {
        let topics = self.topics.iter().map(|(topic, wanted)| {
            FRAME_BYTES + 2 * topic.len() + wanted.kind.len() + wanted.expression.len()
        });
        FRAME_BYTES + name.len() + topics.sum::<usize>()
    }
}
