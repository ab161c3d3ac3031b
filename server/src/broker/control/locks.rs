//! Queue locks, by which an orderly consumer has a queue to itself. They are in memory, belong to
//! a client id and outlive its connection, since its handler may still be running.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::QueueKey;
use ullage_protocol::body::{LockRequest, LockResponse, MessageQueue};

use super::Control;
use super::requests::Outcome;
use crate::broker::names;
use crate::broker::peer::Answer;

/// As in RocketMQ. Clients renew every 20 seconds, and trust a lock for 30.
const LIFETIME: Duration = Duration::from_secs(60);
/// When the table is full, no further lock is granted.
const MAX_LOCKS: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Locks {
    /// By group and queue: the holder, and when its lock ends.
    held: HashMap<(Arc<str>, QueueKey), (Arc<str>, Duration)>,
}

impl Locks {
    fn lock(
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
            self.held.insert(key, (Arc::clone(client), now + LIFETIME));
        }
        is_free
    }

    fn unlock(&mut self, group: &Arc<str>, queue: QueueKey, client: &str) {
        let key = (Arc::clone(group), queue);
        if self
            .held
            .get(&key)
            .is_some_and(|(holder, _)| **holder == *client)
        {
            self.held.remove(&key);
        }
    }

    /// Who has the queue, and for how much longer.
    pub(super) fn holder(
        &self,
        group: &Arc<str>,
        queue: &QueueKey,
        now: Duration,
    ) -> Option<(Arc<str>, Duration)> {
        let (holder, ends) = self.held.get(&(Arc::clone(group), queue.clone()))?;
        (*ends > now).then(|| (Arc::clone(holder), *ends - now))
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.held.retain(|_, (_, ends)| *ends > now);
    }
}

impl Control {
    pub(super) fn lock_queues(&self, request: LockRequest) -> Outcome {
        names::check_group(&request.consumer_group)?;
        names::check_client_id(&request.client_id)?;
        let (group, client) = (request.consumer_group.into(), request.client_id.into());
        let (mut locks, now) = (self.locks.borrow_mut(), self.node.clock.steady());
        let mut queues = request.mq_set;
        queues.retain(|queue| {
            self.lockable(queue)
                .is_some_and(|queue| locks.lock(&group, queue, &client, now))
        });
        Ok(Answer::json(&LockResponse {
            lock_ok_mq_set: queues,
        }))
    }

    pub(super) fn unlock_queues(&self, request: LockRequest) -> Answer {
        let group = request.consumer_group.into();
        for queue in request
            .mq_set
            .iter()
            .filter_map(|queue| self.lockable(queue))
        {
            self.locks
                .borrow_mut()
                .unlock(&group, queue, &request.client_id);
        }
        Answer::success()
    }

    fn lockable(&self, queue: &MessageQueue) -> Option<QueueKey> {
        names::check_topic(&queue.topic).ok()?;
        Some(QueueKey::new(
            &*queue.topic,
            queue.queue_id.try_into().ok()?,
        ))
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
