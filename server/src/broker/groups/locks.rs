//! Queue locks, by which an orderly consumer has a queue to itself. They are in memory, belong to
//! a client id and outlive its connection, since its handler may still be running.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::QueueKey;

/// This is RocketMQ's lifetime. Clients renew every 20 seconds, and trust a lock for 30.
const LIFETIME: Duration = Duration::from_secs(60);
/// When the table is full, no further lock is granted.
const MAX_LOCKS: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Locks {
    /// By group and queue: the holder, and when its lock ends.
    held: HashMap<(Arc<str>, QueueKey), (Arc<str>, Duration)>,
    /// This counts the times that a queue has changed hands.
    changes: u64,
}

/// A group, a queue and its holder.
pub(crate) type HeldLock = (Arc<str>, QueueKey, Arc<str>);

impl Locks {
    pub(crate) fn lock(
        &mut self,
        group: &Arc<str>,
        queue: QueueKey,
        client: &Arc<str>,
        now: Duration,
    ) -> bool {
        let key = (Arc::clone(group), queue);
        let is_free = match self.held.get(&key) {
            Some((holder, ends)) => holder == client || *ends <= now,
            None => self.held.len() < MAX_LOCKS,
        };
        if is_free {
            let before = self.held.insert(key, (Arc::clone(client), now + LIFETIME));
            self.changes += u64::from(before.is_none_or(|(holder, _)| holder != *client));
        }
        is_free
    }

    pub(crate) fn unlock(&mut self, group: &Arc<str>, queue: QueueKey, client: &str) {
        let key = (Arc::clone(group), queue);
        if self
            .held
            .get(&key)
            .is_some_and(|(holder, _)| **holder == *client)
        {
            self.held.remove(&key);
            self.changes += 1;
        }
    }

    /// Who has the queue, and for how much longer.
    pub(crate) fn holder(
        &self,
        group: &Arc<str>,
        queue: &QueueKey,
        now: Duration,
    ) -> Option<(Arc<str>, Duration)> {
        let (holder, ends) = self.held.get(&(Arc::clone(group), queue.clone()))?;
        (*ends > now).then(|| (Arc::clone(holder), *ends - now))
    }

    pub(super) fn expire(&mut self, now: Duration) {
        let before = self.held.len();
        self.held.retain(|_, (_, ends)| *ends > now);
        self.changes += u64::from(self.held.len() < before);
    }

    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    pub(crate) fn all(&self) -> Vec<HeldLock> {
        let each = self.held.iter();
        Vec::from_iter(each.map(|((group, queue), (holder, _))| {
            (Arc::clone(group), queue.clone(), Arc::clone(holder))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_passes_on_when_it_is_given_up_or_has_lapsed() {
        let (mut locks, queue) = (Locks::default(), QueueKey::new("orders", 0));
        let [group, other_group, a, b] = ["g", "h", "a", "b"].map(Arc::<str>::from);
        let at = Duration::from_secs;
        assert!(locks.lock(&group, queue.clone(), &a, at(0)));
        assert!(!locks.lock(&group, queue.clone(), &b, at(1)));
        assert!(locks.lock(&other_group, queue.clone(), &b, at(1)));
        locks.unlock(&group, queue.clone(), &b);
        assert!(
            !locks.lock(&group, queue.clone(), &b, at(2)),
            "only the holder unlocks"
        );
        locks.unlock(&group, queue.clone(), &a);
        assert!(locks.lock(&group, queue.clone(), &b, at(3)));
        assert!(locks.lock(&group, queue.clone(), &b, at(23)), "a renewal");
        // The holder dies here.
        assert!(!locks.lock(&group, queue.clone(), &a, at(82)));
        assert!(locks.lock(&group, queue, &a, at(83)));
    }
}
