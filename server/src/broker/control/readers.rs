//! Tells retention what the files hold and who reads it, and enters what they miss in the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use ullage_engine::retention::{self, Audience, LogContents, Loss, Ranges, Reason, unread};
use ullage_engine::{Catalog, FileStart, QueueKey, QueueOffset, ReadError};

use super::losses::Losses;
use super::queues::Queues;
use crate::audit::Requester;
use crate::broker::consume::Committed;
use crate::broker::groups::Groups;
use crate::broker::settings::LiveSettings;
use crate::broker::shard::Shards;
use crate::error::RequestError;
use crate::process::blocking;
use crate::{clock, names};

/// It tells who has yet to read what.
pub(crate) struct Readers {
    pub(super) settings: Arc<LiveSettings>,
    pub(super) shards: Shards,
    pub(super) catalog: Catalog,
    pub(super) queues: Rc<Queues>,
    pub(super) groups: Rc<Groups>,
    pub(super) losses: Rc<Losses>,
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

    /// Records, durably, who had not read these ranges.
    pub(crate) async fn record_unread(
        &self,
        ranges: &[(QueueKey, Range<QueueOffset>)],
        reason: Reason,
        by: Option<&Requester>,
    ) -> Result<(), RequestError> {
        let (readers, now) = (self.audience().await.readers, clock::now().wall);
        let losses = ranges
            .iter()
            .flat_map(|(queue, range)| unread(&readers, queue, range, reason, now));
        let by = || by.map(Requester::name);
        self.losses
            .record(losses.map(|loss| Loss { by: by(), ..loss }).collect());
        self.losses.save().await
    }
}

impl LogContents for Readers {
    type Error = RequestError;

    async fn ranges(&self, files: &[FileStart]) -> Result<Ranges, RequestError> {
        let (asked, catalog): (Arc<[FileStart]>, _) = (files.into(), self.catalog.clone());
        let in_memory = self
            .shards
            .gather(move |shard| shard.engine.unsealed_listings(&asked));
        let mut in_memory = BTreeMap::from_iter(in_memory.await);
        let files = BTreeSet::from_iter(files.iter().copied());
        let listings = blocking(move || {
            let mut listings = Vec::new();
            for file in files {
                match in_memory.remove(&file) {
                    Some(listing) => listings.push(listing),
                    None => listings.extend(catalog.listings(&[file])?),
                }
            }
            Ok::<_, ReadError>(Arc::new(listings))
        })
        .await?;
        Ok(self
            .shards
            .gather(move |shard| shard.engine.ranges_in(&listings))
            .await)
    }

    async fn audience(&self) -> Audience {
        let starts = self.shards.gather(|shard| {
            let queues = shard.engine.all_bounds();
            queues
                .map(|(queue, it)| (queue.clone(), it.start))
                .collect()
        });
        let starts = starts.await.into_iter().collect();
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
        Audience {
            readers,
            broadcasts,
            disposable: vec![
                self.settings.initial.features.trace_topic.as_str().into(),
                replies.into(),
            ],
            starts,
        }
    }
}
