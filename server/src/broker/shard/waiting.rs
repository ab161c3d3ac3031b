//! Pulls that wait for a message, by deadline and by queue.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use ullage_engine::QueueKey;

use super::pull::Pull;

const MAX_PULLS: usize = 100_000;
/// While the table is full, the pulls of closed connections are cleared out this often.
const PURGE_INTERVAL: Duration = Duration::from_millis(250);

/// A deadline, and a number that tells equal ones apart.
type Key = (Duration, u64);

#[derive(Default)]
pub(super) struct Waiting {
    pulls: BTreeMap<Key, Box<Pull>>,
    by_queue: HashMap<QueueKey, BTreeSet<Key>, foldhash::fast::RandomState>,
    inserted: u64,
    next_purge: Duration,
}

impl Waiting {
    /// Hands the pull back if there is no room.
    pub(super) fn insert(&mut self, pull: Box<Pull>, now: Duration) -> Result<(), Box<Pull>> {
        if self.pulls.len() >= MAX_PULLS && now >= self.next_purge {
            self.next_purge = now + PURGE_INTERVAL;
            self.pulls.retain(|_, pull| !pull.is_abandoned());
            self.by_queue.retain(|_, keys| {
                keys.retain(|key| self.pulls.contains_key(key));
                !keys.is_empty()
            });
        }
        if self.pulls.len() >= MAX_PULLS {
            return Err(pull);
        }
        self.inserted += 1;
        let key = (pull.deadline, self.inserted);
        self.by_queue
            .entry(pull.request.queue.clone())
            .or_default()
            .insert(key);
        self.pulls.insert(key, pull);
        Ok(())
    }

    #[expect(clippy::vec_box, reason = "a pull stays in its box as it moves about")]
    pub(super) fn take(&mut self, queue: &QueueKey) -> Vec<Box<Pull>> {
        let keys = self.by_queue.remove(queue).unwrap_or_default();
        keys.iter()
            .filter_map(|key| self.pulls.remove(key))
            .collect()
    }

    pub(super) fn pop_expired(&mut self, now: Duration) -> Option<Box<Pull>> {
        let (key, pull) = self
            .pulls
            .first_entry()
            .filter(|first| first.key().0 <= now)?
            .remove_entry();
        let keys = self.by_queue.get_mut(&pull.request.queue)?;
        keys.remove(&key);
        if keys.is_empty() {
            self.by_queue.remove(&pull.request.queue);
        }
        Some(pull)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.pulls
            .first_key_value()
            .map(|((deadline, _), _)| *deadline)
    }
}
