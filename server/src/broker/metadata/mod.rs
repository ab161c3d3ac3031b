//! Topics and groups. A [`Proposal`] is decided against the current [`Snapshot`] and becomes a
//! [`Command`], which is durable in the journal before the snapshot that it leads to is shown.

mod built_in;
mod files;
mod modes;
mod proposal;
mod snapshot;
mod store;
mod view;

pub(crate) use crate::name_map::NameMap;
pub(crate) use built_in::BuiltInTopics;
pub(crate) use built_in::is_reserved;
pub(crate) use files::{GROUPS_FILE, JOURNAL_FILE, MODES_FILE, Recovered, TOPICS_FILE};
pub(crate) use proposal::{MetadataError, Proposal};
pub(crate) use snapshot::{Change, Command};
pub(crate) use view::{MetadataView, Published, check_queue_id, message_type};

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::sync::{Mutex, Notify, OwnedMutexGuard, oneshot};
use tokio::time::timeout;
use ullage_dialect::{ModeConfig, json};
use ullage_engine::{Volume, disk};

use crate::clock;
use crate::process::blocking;
use snapshot::{Row, Snapshot, listed_queues};
use store::{Outcome, Store};

/// The one writer of topics and groups. It lives on the main thread, and its futures must be
/// awaited to their end.
pub(crate) struct Metadata {
    store: Arc<Mutex<Store>>,
    /// Proposals that came during a write. They all go into the next one.
    queued: RefCell<Vec<(Proposal, oneshot::Sender<Outcome>)>>,
    changed: Notify,
    visible: RefCell<Snapshot>,
    view: MetadataView,
    /// How many queues a topic had before some were taken from it. They may hold unread messages.
    former_queues: RefCell<HashMap<Arc<str>, u32>>,
}

impl Metadata {
    /// Adds the topics that are missing, and makes the files while the disk has room for them.
    /// `in_use` counts each topic's queues, up to the last one that holds messages.
    pub(crate) async fn start(
        volume: &Volume,
        recovered: Recovered,
        built_in: &BuiltInTopics,
        in_use: &BTreeMap<Arc<str>, u32>,
        view: MetadataView,
    ) -> Self {
        let commands = built_in.complete(&recovered.snapshot.topics.rows, in_use);
        let snapshot = (commands.iter()).fold(recovered.snapshot, |snapshot, command| {
            snapshot.apply(command, clock::now().wall)
        });
        let store = Store::new(volume, snapshot.clone(), recovered.has_journal);
        let metadata = Self {
            store: Arc::new(Mutex::new(store)),
            queued: RefCell::default(),
            changed: Notify::new(),
            visible: RefCell::default(),
            view,
            former_queues: RefCell::default(),
        };
        metadata.publish(snapshot);
        for (topic, count) in in_use.iter().filter(|(topic, _)| !is_reserved(topic)) {
            metadata.note_queues(topic, *count);
        }
        metadata.checkpoint().await;
        metadata
    }

    pub(crate) async fn propose(&self, proposal: Proposal) -> Outcome {
        let (reply, mut answer) = oneshot::channel();
        self.queued.borrow_mut().push((proposal, reply));
        let store = tokio::select! {
            biased;
            outcome = &mut answer => return outcome.expect("every writer answers"),
            store = Arc::clone(&self.store).lock_owned() => store,
        };
        let (proposals, replies): (_, Vec<_>) = self.queued.take().into_iter().unzip();
        let (_store, outcomes) = self.commit(store, proposals).await;
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            let _ = reply.send(outcome);
        }
        answer.try_recv().expect("it was among those just answered")
    }

    /// Deletes a topic once `clear` has deleted what belongs to it. Meanwhile no one sees the topic
    /// or can make it again, and a crash or a failure leaves it in place.
    pub(crate) async fn delete_topic<E: From<MetadataError>>(
        &self,
        name: &Arc<str>,
        clear: impl Future<Output = Result<(), E>>,
    ) -> Result<Change, E> {
        let store = Arc::clone(&self.store).lock_owned().await;
        let command = Command::DeleteTopic(Arc::clone(name));
        let whole = store.snapshot().clone();
        self.publish(whole.clone().apply(&command, clock::now().wall));
        clear.await.inspect_err(|_| self.publish(whole))?;
        self.former_queues.borrow_mut().remove(name);
        let (_store, mut outcomes) = self.commit(store, vec![Proposal::Command(command)]).await;
        Ok(outcomes.remove(0)?)
    }

    /// The topic's queues, with those that were taken from it and may hold messages.
    pub(crate) fn queue_count(&self, topic: &str) -> Option<u32> {
        let listed = listed_queues(self.view.topics.load().get(topic)?);
        let former = self.former_queues.borrow().get(topic).copied();
        Some(listed.max(former.unwrap_or(0)))
    }

    /// All topics, in the shape of `topics.json`.
    pub(crate) async fn topics_json(&self) -> Vec<u8> {
        let snapshot = self.visible.borrow().clone();
        blocking(move || files::encode_topics(&snapshot, false)).await
    }

    /// All groups, in the shape of `subscriptionGroup.json`.
    pub(crate) async fn groups_json(&self) -> Vec<u8> {
        let snapshot = self.visible.borrow().clone();
        blocking(move || files::encode_groups(&snapshot)).await
    }

    pub(crate) fn mode(&self, group: &str, topic: &str) -> Option<Arc<ModeConfig>> {
        self.visible.borrow().modes.get(group, topic).cloned()
    }

    /// All modes, in the shape of `messageRequestMode.json`.
    pub(crate) async fn modes_json(&self) -> Vec<u8> {
        let modes = self.visible.borrow().modes.clone();
        blocking(move || json::to_vec(&modes.to_table())).await
    }

    /// Brings the JSON files up to date. A failure loses nothing, so it is only logged.
    pub(crate) async fn checkpoint(&self) {
        if let Err(error) = self.try_checkpoint().await {
            tracing::warn!("{error}; recent changes of topics and groups stay in {JOURNAL_FILE}");
        }
    }

    /// Makes a checkpoint whenever the changes pause. It never returns.
    pub(crate) async fn keep_checkpointing(&self) {
        let mut was_failing = false;
        loop {
            self.changed.notified().await;
            let idle_time = self.store.lock().await.idle_time();
            while timeout(idle_time, self.changed.notified()).await.is_ok() {}
            let failure = self.try_checkpoint().await.err();
            if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                tracing::error!("cannot save topics and groups: {error}; this will be tried again");
            }
            was_failing = failure.is_some();
        }
    }

    async fn try_checkpoint(&self) -> disk::Result<()> {
        let mut store = Arc::clone(&self.store).lock_owned().await;
        let outcome = blocking(move || store.checkpoint()).await;
        outcome.inspect_err(|_| self.changed.notify_one())
    }

    /// Hands the lock back, so that the caller can answer before the next writer begins.
    async fn commit(
        &self,
        mut store: OwnedMutexGuard<Store>,
        proposals: Vec<Proposal>,
    ) -> (OwnedMutexGuard<Store>, Vec<Outcome>) {
        let time = clock::now().wall;
        let (outcomes, store) = blocking(move || (store.commit(proposals, time), store)).await;
        self.publish(store.snapshot().clone());
        for change in outcomes.iter().flatten() {
            if let (Some(Row::Topic(old)), Some(Row::Topic(new))) = (&change.before, &change.after)
            {
                self.note_queues(&new.topic_name, listed_queues(old));
            }
        }
        self.changed.notify_one();
        (store, outcomes)
    }

    fn publish(&self, snapshot: Snapshot) {
        self.view.topics.store(Arc::clone(&snapshot.topics.rows));
        self.view.groups.store(Arc::clone(&snapshot.groups.rows));
        self.visible.replace(snapshot);
    }

    fn note_queues(&self, topic: &str, count: u32) {
        if self.queue_count(topic).is_some_and(|known| known < count) {
            self.former_queues.borrow_mut().insert(topic.into(), count);
        }
    }
}
