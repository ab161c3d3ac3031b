//! Warns of a group that is given FIFO messages and keeps no order, which no client would notice.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use ullage_engine::record::Record;

use super::properties::MESSAGE_GROUP;
use crate::broker::shard::Popped;
use crate::names::DEAD_LETTER_PREFIX;

const MAX_GROUPS: usize = 1024;

/// These groups have had their warning.
#[derive(Default)]
pub(super) struct UnorderedGroups(Mutex<HashSet<Arc<str>>>);

impl UnorderedGroups {
    /// `popped` is what a group that keeps no order was given.
    pub(super) fn note(&self, group: &Arc<str>, topic: &str, popped: &Popped) {
        let mut records = (popped.batches.iter()).flat_map(|it| Record::all(&it.records));
        // Dead letters have lost their order already.
        if topic.starts_with(DEAD_LETTER_PREFIX)
            || !records.any(|it| it.property(MESSAGE_GROUP).is_some())
        {
            return;
        }
        let mut warned = self.0.lock().expect("a panic aborts the process");
        if warned.len() < MAX_GROUPS && warned.insert(Arc::clone(group)) {
            tracing::warn!(
                "group {group} keeps no order, and is given FIFO messages of topic {topic}; run \
                 `ullage group update {group} --ordered true`, and restart its push consumers"
            );
            if warned.len() == MAX_GROUPS {
                tracing::warn!("{MAX_GROUPS} such groups have been named, and no more will be");
            }
        }
    }
}
