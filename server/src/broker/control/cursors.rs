//! Reads the shards' state of many queues, a page at a time, so that no send waits long behind it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use ullage_engine::QueueKey;

use super::Control;
use crate::broker::shard::{Cursor, Shard, Traffic};
pub(super) use crate::broker::traffic::Pair;

/// What one call to a shard looks at, in queues or in cursors.
const PAGE: usize = 512;

/// Each pair's cursors, by queue.
pub(super) type Cursors = BTreeMap<Pair, BTreeMap<u32, Cursor>>;

impl Control {
    /// What each group has been given from each topic.
    pub(in crate::broker) async fn traffic(&self) -> BTreeMap<Pair, Traffic> {
        let cursors = self.cursors(None).await.into_iter();
        cursors.map(|(pair, it)| (pair, traffic_of(&it))).collect()
    }

    /// Those of one group, or of all.
    pub(super) async fn cursors(&self, group: Option<&Arc<str>>) -> Cursors {
        let of_shard = async |number| {
            let (mut all, mut next) = (Vec::new(), Some(0));
            while let Some(from) = next {
                let (group, now) = (group.cloned(), self.node.clock.steady());
                let list =
                    move |shard: &mut Shard| shard.offsets.page(from, PAGE, group.as_deref(), now);
                let page;
                (page, next) = self.node.on_shard(number, list).await;
                all.extend(page);
            }
            all
        };
        let mut cursors = Cursors::new();
        let listed = join_all((0..self.node.options.shards).map(of_shard)).await;
        for (group, queue, cursor) in listed.into_iter().flatten() {
            let pair = cursors.entry((group, queue.topic)).or_default();
            pair.insert(queue.id, cursor);
        }
        cursors
    }

    /// What `look` finds out about each queue, on the shard that owns it.
    pub(super) async fn at_queues<T: Send + 'static>(
        &self,
        queues: impl IntoIterator<Item = QueueKey>,
        look: impl Fn(&Shard, &QueueKey) -> T + Clone + Send + 'static,
    ) -> BTreeMap<QueueKey, T> {
        let mut by_shard = vec![Vec::new(); self.node.options.shards];
        for queue in queues {
            by_shard[self.node.owner(&queue)].push(queue);
        }
        let of_shard = async |(number, queues): (usize, Vec<QueueKey>)| {
            let mut all = Vec::new();
            for page in queues.chunks(PAGE) {
                let (keys, look) = (page.to_vec(), look.clone());
                let seen = self.node.on_shard(number, move |shard| {
                    Vec::from_iter(keys.iter().map(|queue| look(shard, queue)))
                });
                all.extend(page.iter().cloned().zip(seen.await));
            }
            all
        };
        let seen = join_all(by_shard.into_iter().enumerate().map(of_shard)).await;
        seen.into_iter().flatten().collect()
    }
}

pub(super) fn traffic_of(cursors: &BTreeMap<u32, Cursor>) -> Traffic {
    let each = cursors.values().map(|cursor| cursor.traffic);
    each.fold(Traffic::default(), |sum, one| sum + one)
}
