//! Which groups have been told to pull or to pop which topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use ullage_dialect::{ModeConfig, ModeTable};

use super::NameMap;

/// A copy costs a reference count.
#[derive(Clone, Default)]
pub(crate) struct Modes {
    /// Groups come and go more often than topics, so only deleting a topic looks at all.
    by_group: Arc<NameMap<BTreeMap<String, Arc<ModeConfig>>>>,
    len: usize,
    /// This counts the changes since they were loaded.
    pub(super) changes: u64,
}

impl Modes {
    pub(super) fn new(table: ModeTable) -> Self {
        let mut modes = Self::default();
        let rows = table.message_request_mode_map.into_values();
        (rows.flat_map(BTreeMap::into_values)).for_each(|row| modes.put(&Arc::new(row)));
        Self {
            changes: 0,
            ..modes
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn get(&self, group: &str, topic: &str) -> Option<&Arc<ModeConfig>> {
        self.by_group.get(group)?.get(topic)
    }

    pub(crate) fn to_table(&self) -> ModeTable {
        let mut table = ModeTable::default();
        for row in self.by_group.values().flat_map(|topics| topics.values()) {
            let groups = table.message_request_mode_map.entry(row.topic.clone());
            (groups.or_default()).insert(row.consumer_group.clone(), ModeConfig::clone(row));
        }
        table
    }

    pub(super) fn put(&mut self, row: &Arc<ModeConfig>) {
        self.change(&row.consumer_group, |topics| {
            topics.insert(row.topic.clone(), Arc::clone(row));
        });
    }

    pub(super) fn remove_group(&mut self, group: &str) {
        if self.by_group.contains_key(group) {
            self.change(group, BTreeMap::clear);
        }
    }

    pub(super) fn remove_topic(&mut self, topic: &str) {
        let by_group = Arc::clone(&self.by_group);
        for (group, _) in by_group.iter().filter(|it| it.1.contains_key(topic)) {
            self.change(group, |topics| drop(topics.remove(topic)));
        }
    }

    fn change(&mut self, group: &str, change: impl FnOnce(&mut BTreeMap<String, Arc<ModeConfig>>)) {
        let by_group = Arc::make_mut(&mut self.by_group);
        let mut topics = Arc::unwrap_or_clone(by_group.set(group, None).unwrap_or_default());
        self.len -= topics.len();
        change(&mut topics);
        (self.len, self.changes) = (self.len + topics.len(), self.changes + 1);
        by_group.set(group, (!topics.is_empty()).then(|| Arc::new(topics)));
    }
}
