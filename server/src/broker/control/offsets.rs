//! Gives consumer offsets the shape of `config/consumerOffset.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use ullage_engine::{QueueKey, QueueOffset};

use crate::broker::consume::Committed;

/// It is keyed by `topic@group`, and then by queue.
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
