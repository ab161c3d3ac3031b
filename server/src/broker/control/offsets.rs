//! `config/consumerOffset.json`: gathers the shards' consumer offsets and saves them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use ullage_dialect::json;
use ullage_engine::{QueueKey, QueueOffset, SavedFile, Volume};

use super::losses::Losses;
use super::queues::Queues;
use crate::broker::consume::Committed;
use crate::broker::shard::Shards;
use crate::error::RequestError;
use crate::process::blocking;

pub(crate) struct ConsumerOffsets {
    queues: Rc<Queues>,
    shards: Shards,
    losses: Rc<Losses>,
    file: SavedFile,
    saving: Mutex<()>,
    /// Whether the file lacks changes that the shards have already reported.
    stale: Cell<bool>,
}

/// By `topic@group`, then by queue.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OffsetTable {
    offset_table: BTreeMap<String, BTreeMap<u32, i64>>,
}

impl OffsetTable {
    pub(crate) const FILE: &str = "consumerOffset.json";

    pub(crate) fn of(offsets: Vec<Committed>) -> Self {
        let mut table = Self::default();
        for Committed {
            group,
            queue,
            offset,
        } in offsets
        {
            let queues = table.offset_table.entry(format!("{}@{group}", queue.topic));
            queues.or_default().insert(queue.id, offset.0 as i64);
        }
        table
    }

    pub(crate) fn into_committed(self) -> Vec<Committed> {
        let mut all = Vec::new();
        for (name, queues) in self.offset_table {
            let Some((topic, group)) = name.split_once('@') else {
                continue;
            };
            let (topic, group): (std::sync::Arc<str>, std::sync::Arc<str>) =
                (topic.into(), group.into());
            all.extend(queues.into_iter().filter_map(|(id, offset)| {
                let (queue, offset) = (
                    QueueKey::new(topic.clone(), id),
                    QueueOffset(offset.try_into().ok()?),
                );
                Some(Committed {
                    group: group.clone(),
                    queue,
                    offset,
                })
            }));
        }
        all
    }
}

impl ConsumerOffsets {
    pub(super) fn new(volume: &Volume, queues: &Rc<Queues>, losses: &Rc<Losses>) -> Self {
        Self {
            queues: Rc::clone(queues),
            shards: queues.shards.clone(),
            losses: Rc::clone(losses),
            file: SavedFile::new(volume, OffsetTable::FILE),
            saving: Mutex::new(()),
            stale: Cell::new(true),
        }
    }

    pub(crate) async fn restore(&self, offsets: Vec<Committed>) {
        let mut by_shard = vec![Vec::new(); self.shards.count()];
        offsets
            .into_iter()
            .for_each(|committed| by_shard[self.shards.owner(&committed.queue)].push(committed));
        for (shard, offsets) in by_shard.into_iter().enumerate() {
            self.shards
                .on_shard(shard, |shard| shard.offsets.restore(offsets))
                .await;
        }
    }

    pub(crate) async fn save(&self) -> Result<(), RequestError> {
        let Self {
            file,
            saving,
            stale,
            ..
        } = self;
        let _saving = saving.lock().await;
        if self
            .shards
            .on_every_shard(|shard| shard.offsets.take_changed())
            .await
            .contains(&true)
        {
            stale.set(true);
        }
        if !stale.get() {
            return self.losses.save().await;
        }
        let (offsets, file) = (self.queues.committed(|_| true).await, file.clone());
        // An offset must not be saved past what was stepped over before the record of that is.
        self.losses.save().await?;
        blocking(move || file.save(&json::to_vec(&OffsetTable::of(offsets)))).await?;
        stale.set(false);
        Ok(())
    }
}
