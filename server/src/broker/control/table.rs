//! Topics or groups, in RocketMQ's file for them. A change is durable before anyone sees it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::{Mutex, oneshot};
use ullage_engine::{SavedFile, Volume};
use ullage_protocol::body::{DataVersion, GroupConfig, GroupTable, TopicConfig, TopicTable};
use ullage_protocol::json;

use crate::broker::node::{Node, Table, blocking};
use crate::broker::refused::Refused;

const MAX_ROWS: usize = 100_000;
/// Over all topics. Reports on groups and on retention walk every queue.
const MAX_QUEUES: u64 = 1 << 20;

pub(in crate::broker) trait Row: Clone + Send + Sync + 'static {
    const FILE: &str;
    const PLURAL: &str;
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
    queued: RefCell<Vec<(Edit<V>, Reply)>>,
    saving: Mutex<()>,
}

type Reply = oneshot::Sender<Result<(), Refused>>;
type Edit<V> = Box<dyn FnOnce(&mut Table<V>) -> Result<(), Refused>>;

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
        self.change(|_| Ok(())).await
    }

    /// An `edit` that fails must have changed nothing.
    pub(super) async fn change(
        &self,
        edit: impl FnOnce(&mut Table<V>) -> Result<(), Refused> + 'static,
    ) -> Result<(), Refused> {
        let (reply, mut answer) = oneshot::channel();
        self.queued.borrow_mut().push((Box::new(edit), reply));
        let _saving = self.saving.lock().await;
        if let Ok(outcome) = answer.try_recv() {
            return outcome;
        }
        let mut rows = Table::clone(&V::snapshot(&self.node).load());
        let edited = Vec::from_iter(
            self.queued
                .take()
                .into_iter()
                .map(|(edit, reply)| (edit(&mut rows), reply)),
        );
        let (counter, timestamp) = (self.version.get().counter + 1, self.node.clock.now().wall.0);
        let version = DataVersion {
            counter,
            timestamp,
            state_version: 0,
        };
        let (rows, file) = (Arc::new(rows), self.file.clone());
        let saved = blocking(move || file.save(&encode(version, &rows)).map(|()| rows)).await;
        let saved = saved.map_err(Refused::unavailable).map(|rows| {
            self.version.set(version);
            V::snapshot(&self.node).store(rows);
        });
        for (outcome, reply) in edited {
            let _ = reply.send(outcome.and(saved.clone()));
        }
        answer.try_recv().expect("it was among those just answered")
    }
}

/// Adds or replaces a row, within the limit.
pub(super) fn put<V: Row>(rows: &mut Table<V>, name: &str, row: V) -> Result<(), Refused> {
    if rows.len() >= MAX_ROWS && !rows.contains_key(name) {
        let remark = format!(
            "there are {MAX_ROWS} {}, which is the limit; delete unused ones",
            V::PLURAL
        );
        return Err(Refused::failed(remark));
    }
    row.check_room(rows)?;
    rows.insert(name.into(), Arc::new(row));
    Ok(())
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
    const PLURAL: &str = "topics";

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
    const PLURAL: &str = "groups";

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
