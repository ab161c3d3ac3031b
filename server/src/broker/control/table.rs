//! Topics or groups, in RocketMQ's file for them. A change is durable before anyone sees it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use serde::Serialize;
use tokio::sync::{Mutex, oneshot};
use ullage_engine::{SavedFile, Volume};
use ullage_protocol::body::{DataVersion, GroupConfig, GroupTable, TopicConfig, TopicTable};
use ullage_protocol::json;

use crate::broker::audit::Requester;
use crate::broker::node::{Node, Table, blocking};
use crate::broker::refused::{Refused, quote};

const MAX_ROWS: usize = 100_000;
/// Over all topics. Reports on groups and on retention walk every queue.
const MAX_QUEUES: u64 = 1 << 20;

pub(in crate::broker) trait Row:
    Clone + Serialize + Send + Sync + 'static
{
    const FILE: &str;
    const NOUN: &str;
    fn snapshot(node: &Node) -> &ArcSwap<Table<Self>>;
    fn encode(data_version: DataVersion, rows: BTreeMap<String, Self>) -> Vec<u8>;

    /// Refuses a row for which the others leave no room.
    fn check_room(&self, _rows: &Table<Self>) -> Result<(), Refused> {
        Ok(())
    }
}

pub(super) struct SavedTable<V> {
    node: Arc<Node>,
    file: SavedFile,
    version: Cell<DataVersion>,
    /// Changes that came during a save. They all go into the next one.
    queued: RefCell<Vec<Queued<V>>>,
    saving: Mutex<()>,
}

type Queued<V> = (Arc<str>, Edit<V>, Reply<V>);
type Reply<V> = oneshot::Sender<Result<Change<V>, Refused>>;
type Edit<V> = Box<dyn FnOnce(Option<&V>) -> Result<Option<V>, Refused>>;

/// One row before and after. `None` stands for a row that does not exist.
pub(super) struct Change<V> {
    name: Arc<str>,
    pub(super) before: Option<Arc<V>>,
    pub(super) after: Option<Arc<V>>,
}

impl<V: Row> Change<V> {
    pub(super) fn audit(&self, by: &Requester) {
        let what = format_args!("{} {}", V::NOUN, quote(&self.name));
        by.has_changed(what, self.before.as_deref(), self.after.as_deref());
    }
}

impl<V: Row> SavedTable<V> {
    pub(super) fn new(node: &Arc<Node>, volume: &Volume, rows: BTreeMap<String, V>) -> Self {
        let rows = rows
            .into_iter()
            .map(|(name, row)| (name.into(), Arc::new(row)));
        V::snapshot(node).store(Arc::new(rows.collect()));
        Self {
            node: Arc::clone(node),
            file: SavedFile::new(volume, V::FILE),
            version: Cell::default(),
            queued: RefCell::default(),
            saving: Mutex::new(()),
        }
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        encode(self.version.get(), &V::snapshot(&self.node).load())
    }

    pub(super) async fn save(&self) -> Result<(), Refused> {
        let _saving = self.saving.lock().await;
        self.publish(V::snapshot(&self.node).load_full()).await
    }

    /// `edit` is given the row, and returns what it is to be.
    pub(super) async fn change(
        &self,
        name: &str,
        edit: impl FnOnce(Option<&V>) -> Result<Option<V>, Refused> + 'static,
    ) -> Result<Change<V>, Refused> {
        let (reply, mut answer) = oneshot::channel();
        (self.queued.borrow_mut()).push((name.into(), Box::new(edit), reply));
        let _saving = self.saving.lock().await;
        if let Ok(outcome) = answer.try_recv() {
            return outcome;
        }
        let mut rows = Table::clone(&V::snapshot(&self.node).load());
        let queued = self.queued.take().into_iter();
        let edited =
            Vec::from_iter(queued.map(|(name, edit, reply)| (apply(&mut rows, name, edit), reply)));
        let saved = self.publish(Arc::new(rows)).await;
        for (outcome, reply) in edited {
            let _ = reply.send(outcome.and_then(|change| saved.clone().map(|()| change)));
        }
        answer.try_recv().expect("it was among those just answered")
    }

    /// Deletes a row once `clear` has deleted what belongs to it. Meanwhile no one sees the row or
    /// can make it again, and a crash or a failure leaves it in place.
    pub(super) async fn delete_after(
        &self,
        name: &Arc<str>,
        clear: impl Future<Output = Result<(), Refused>>,
    ) -> Result<Change<V>, Refused> {
        let _saving = self.saving.lock().await;
        let snapshot = V::snapshot(&self.node);
        let mut rows = Table::clone(&snapshot.load());
        let change = apply(&mut rows, Arc::clone(name), Box::new(|_| Ok(None)))?;
        let whole = snapshot.swap(Arc::new(rows));
        let deleted = match clear.await {
            Ok(()) => self.publish(snapshot.load_full()).await,
            failure => failure,
        };
        deleted
            .inspect_err(|_| snapshot.store(whole))
            .map(|()| change)
    }

    /// Saves the rows, and then shows them. The caller holds `saving`.
    async fn publish(&self, rows: Arc<Table<V>>) -> Result<(), Refused> {
        let (counter, timestamp) = (self.version.get().counter + 1, self.node.clock.now().wall.0);
        let version = DataVersion {
            counter,
            timestamp,
            state_version: 0,
        };
        let file = self.file.clone();
        let saved = blocking(move || file.save(&encode(version, &rows)).map(|()| rows)).await;
        V::snapshot(&self.node).store(saved.map_err(Refused::unavailable)?);
        self.version.set(version);
        Ok(())
    }
}

fn apply<V: Row>(rows: &mut Table<V>, name: Arc<str>, edit: Edit<V>) -> Result<Change<V>, Refused> {
    let before = rows.get(&name).cloned();
    let after = edit(before.as_deref())?.map(Arc::new);
    match &after {
        None => drop(rows.remove(&name)),
        Some(_) if before.is_none() && rows.len() >= MAX_ROWS => {
            return Err(Refused::failed(format!(
                "there are {MAX_ROWS} {}s, which is the limit; delete unused ones",
                V::NOUN
            )));
        }
        Some(row) => {
            row.check_room(rows)?;
            rows.insert(Arc::clone(&name), Arc::clone(row));
        }
    }
    Ok(Change {
        name,
        before,
        after,
    })
}

fn encode<V: Row>(version: DataVersion, rows: &Table<V>) -> Vec<u8> {
    V::encode(
        version,
        rows.iter()
            .map(|(name, row)| (name.to_string(), V::clone(row)))
            .collect(),
    )
}

impl Row for TopicConfig {
    const FILE: &str = "topics.json";
    const NOUN: &str = "topic";

    fn snapshot(node: &Node) -> &ArcSwap<Table<Self>> {
        &node.topics
    }

    fn check_room(&self, rows: &Table<Self>) -> Result<(), Refused> {
        let queues = |topic: &Self| u64::from(topic.read_queue_nums.max(topic.write_queue_nums));
        let before = rows
            .get(self.topic_name.as_str())
            .map_or(0, |old| queues(old));
        let added = queues(self).saturating_sub(before);
        if added > 0 && added + rows.values().map(|topic| queues(topic)).sum::<u64>() > MAX_QUEUES {
            return Err(Refused::failed(format!(
                "all topics together may have {MAX_QUEUES} queues; ask for fewer, or delete unused topics"
            )));
        }
        Ok(())
    }

    fn encode(data_version: DataVersion, topic_config_table: BTreeMap<String, Self>) -> Vec<u8> {
        json::to_vec(&TopicTable {
            data_version,
            topic_config_table,
        })
    }
}

impl Row for GroupConfig {
    const FILE: &str = "subscriptionGroup.json";
    const NOUN: &str = "group";

    fn snapshot(node: &Node) -> &ArcSwap<Table<Self>> {
        &node.groups
    }

    fn encode(
        data_version: DataVersion,
        subscription_group_table: BTreeMap<String, Self>,
    ) -> Vec<u8> {
        json::to_vec(&GroupTable {
            data_version,
            subscription_group_table,
        })
    }
}
