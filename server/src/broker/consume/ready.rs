//! Which queues of a topic have something for a POP group. The queues' shards add to this, and pops
//! on any shard wait on it, so a message wakes one pop and that goes straight to the right shard.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use tokio::sync::Notify;
use ullage_engine::QueueKey;
use ullage_engine::leases::Watcher;

type Pair = (Arc<str>, Arc<str>);
/// The id comes first, so that a topic's queue 0 lies beside those of its retry topics.
type Source = (u32, Arc<str>);

/// An entry lives while a pop waits on it or a shard has leases for it, which bounds their number.
#[derive(Default)]
pub(crate) struct ReadyTable(Mutex<HashMap<Pair, Weak<ReadyQueues>, foldhash::fast::RandomState>>);

#[derive(Default)]
pub(crate) struct ReadyQueues {
    state: Mutex<State>,
    /// The pops that take from any queue wait here.
    any: Arc<Notify>,
    /// The group is known to have an offset in so many queues, and they have been listed as ready.
    pub(crate) begun: AtomicU32,
    /// One pop at a time sees to that.
    pub(crate) beginning: tokio::sync::Mutex<()>,
    pub(crate) waiting: AtomicUsize,
}

#[derive(Default)]
struct State {
    ready: BTreeSet<Source>,
    last_claimed: Option<Source>,
    /// The pops that take from one queue wait here.
    by_id: HashMap<u32, Arc<Notify>, foldhash::fast::RandomState>,
    /// Each queue is here with the id of the last ordered pop that it gave something, both ways round.
    attempt_of: HashMap<QueueKey, Arc<str>, foldhash::fast::RandomState>,
    queue_of: HashMap<Arc<str>, QueueKey, foldhash::fast::RandomState>,
}

impl ReadyTable {
    pub(crate) fn of(&self, group: &Arc<str>, topic: &Arc<str>) -> Arc<ReadyQueues> {
        let (mut table, pair) = (lock(&self.0), (Arc::clone(group), Arc::clone(topic)));
        if let Some(queues) = table.get(&pair).and_then(Weak::upgrade) {
            return queues;
        }
        if table.len() == table.capacity() {
            table.retain(|_, it| it.strong_count() > 0);
            let alive = table.len();
            table.reserve(alive);
        }
        let queues = Arc::default();
        table.insert(pair, Arc::downgrade(&queues));
        queues
    }
}

impl ReadyQueues {
    /// Returns what is notified when that queue, or any, becomes ready.
    pub(crate) fn signal(&self, id: Option<u32>) -> Arc<Notify> {
        match id {
            Some(id) => Arc::clone(lock(&self.state).by_id.entry(id).or_default()),
            None => Arc::clone(&self.any),
        }
    }

    pub(crate) fn count(&self, id: Option<u32>) -> usize {
        let ready = &lock(&self.state).ready;
        id.map_or(ready.len(), |id| with_id(ready, id).count())
    }

    /// Takes the queues out in turn. Their shard puts one back if it has more.
    pub(crate) fn claim(&self, id: Option<u32>) -> Option<QueueKey> {
        let State {
            ready,
            last_claimed,
            ..
        } = &mut *lock(&self.state);
        let source = match id {
            Some(id) => (with_id(ready, id).find(|it| Some(*it) != last_claimed.as_ref()))
                .or_else(|| with_id(ready, id).next()),
            None => (last_claimed.as_ref())
                .and_then(|last| ready.range((Excluded(last), Unbounded)).next())
                .or(ready.first()),
        };
        let source = source?.clone();
        ready.remove(&source);
        let (id, topic) = last_claimed.insert(source);
        Some(QueueKey::new(Arc::clone(topic), *id))
    }

    pub(crate) fn note_attempt(&self, id: &str, queue: &QueueKey) {
        let (state, id) = (&mut *lock(&self.state), Arc::<str>::from(id));
        if let Some(earlier) = state.attempt_of.insert(queue.clone(), Arc::clone(&id)) {
            state.queue_of.remove(&earlier);
        }
        state.queue_of.insert(id, queue.clone());
    }

    /// Returns the queue that is blocked by this attempt's answer, if that was lost. It is not ready.
    pub(crate) fn queue_of_attempt(&self, id: &str) -> Option<QueueKey> {
        lock(&self.state).queue_of.get(id).cloned()
    }

    /// Has the next pop make sure of the group's offsets again, since one was deleted.
    pub(crate) fn begin_again(&self) {
        self.begun.store(0, Relaxed);
    }
}

impl Watcher for ReadyQueues {
    fn wake(&self, queue: &QueueKey) {
        let mut state = lock(&self.state);
        if state.ready.insert((queue.id, Arc::clone(&queue.topic))) {
            let own = state.by_id.get(&queue.id).cloned();
            drop(state);
            own.inspect(|it| it.notify_one());
            self.any.notify_one();
        }
    }
}

fn with_id(ready: &BTreeSet<Source>, id: u32) -> impl Iterator<Item = &Source> {
    (ready.range((id, Arc::default())..)).take_while(move |it| it.0 == id)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic aborts the process")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_is_always_ready_keeps_no_other_from_its_turn() {
        let queues = ReadyQueues::default();
        (0..3).for_each(|id| queues.wake(&QueueKey::new("orders", id)));
        let turns = [(); 5].map(|()| {
            let queue = queues.claim(None).unwrap();
            queues.wake(&queue);
            queue.id
        });
        assert_eq!(turns, [0, 1, 2, 0, 1]);
        assert_eq!(queues.claim(Some(2)).unwrap().id, 2);
        assert_eq!((queues.claim(Some(2)), queues.count(None)), (None, 2));
    }
}
