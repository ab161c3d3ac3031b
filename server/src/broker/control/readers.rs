//! Tells retention which groups read which topics, and how far they have come.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ullage_engine::retention::{self, Audience};

use super::queues::Queues;
use crate::broker::consume::Committed;
use crate::broker::groups::Groups;
use crate::broker::settings::LiveSettings;
use crate::names;

pub(super) struct Readers {
    pub(super) settings: Arc<LiveSettings>,
    pub(super) queues: Rc<Queues>,
    pub(super) groups: Rc<Groups>,
}

impl Readers {
    /// Lists the groups that have an offset in a topic, or that share it now. A broadcast group keeps its
    /// offsets to itself, so what it has read is not known.
    async fn online_or_committed(&self) -> retention::Readers {
        let mut readers = retention::Readers::new();
        for Committed {
            group,
            queue,
            offset,
        } in self.queues.committed(|_| true).await
        {
            readers
                .entry(queue.topic)
                .or_default()
                .entry(group)
                .or_default()
                .insert(queue.id, offset);
        }
        for (name, group) in self.groups.members().groups() {
            if !group.is_broadcast {
                for topic in group.subscriptions.keys() {
                    readers
                        .entry(Arc::clone(topic))
                        .or_default()
                        .entry(name.clone())
                        .or_default();
                }
            }
        }
        readers
    }

    pub(super) async fn audience(&self) -> Audience {
        let (mut readers, mut broadcasts) = (self.online_or_committed().await, BTreeMap::new());
        // A group that is away still counts, also where it has yet to commit an offset.
        for (group, remembered) in self.groups.remembered.all() {
            for topic in remembered.topics.keys().cloned() {
                if remembered.broadcast {
                    broadcasts.insert(topic, Arc::clone(&group));
                } else {
                    let groups = readers.entry(topic).or_default();
                    groups.entry(Arc::clone(&group)).or_default();
                }
            }
        }
        // Tools look at messages, and do not consume them.
        readers.retain(|_, groups| {
            groups.retain(|group, _| !names::is_tool_group(group));
            !groups.is_empty()
        });
        let replies = names::reply_topic(&self.settings.initial.cluster_name);
        let unacked = (self.queues.shards).gather(|shard| shard.offsets.leases.all_unacked());
        Audience {
            unacked: unacked.await.into_iter().collect(),
            readers,
            broadcasts,
            disposable: vec![
                self.settings.initial.features.trace_topic.as_str().into(),
                replies.into(),
            ],
            ..Audience::default()
        }
    }
}
