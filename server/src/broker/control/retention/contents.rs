//! Tells the policy what the files hold, and who reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ullage_engine::retention::{Audience, LogContents, Ranges};
use ullage_engine::{FileStart, ReadError};

use crate::broker::control::Control;
use crate::broker::names;
use crate::broker::node::blocking;
use crate::broker::refused::Refused;

impl LogContents for Control {
    type Error = Refused;

    async fn ranges(&self, files: &[FileStart]) -> Result<Ranges, Refused> {
        let (asked, catalog): (Arc<[FileStart]>, _) = (files.into(), self.node.catalog.clone());
        let in_memory = self
            .node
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
            .node
            .gather(move |shard| shard.engine.ranges_in(&listings))
            .await)
    }

    async fn audience(&self) -> Audience {
        let starts = self.node.gather(|shard| {
            let queues = shard.engine.all_bounds();
            queues
                .map(|(queue, it)| (queue.clone(), it.start))
                .collect()
        });
        let starts = starts.await.into_iter().collect();
        let (mut readers, mut broadcasts) = (self.readers().await, BTreeMap::new());
        // A group that is away still counts, also where it has yet to commit an offset.
        for (group, remembered) in self.clients.remembered.all() {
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
        let replies = names::reply_topic(&self.node.settings.cluster_name);
        Audience {
            readers,
            broadcasts,
            disposable: vec![
                self.node.settings.features.trace_topic.as_str().into(),
                replies.into(),
            ],
            starts,
        }
    }
}
