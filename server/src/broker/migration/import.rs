//! Decides what of a RocketMQ store comes along, and lists what does not.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use ullage_engine::deferred::records::{HALF_TOPIC, UNDECIDED_TOPIC};
use ullage_engine::migration::{Advance, Carried, Destination, StockStore};
use ullage_engine::{QueueOffset, SavedFile, Timestamp};
use ullage_protocol::body::{GroupConfig, GroupTable, TopicConfig, TopicTable};
use ullage_protocol::json;

use super::{Moved, TRANSACTION_GROUP};
use crate::broker::control::{OffsetTable, Row};
use crate::broker::names;
use crate::broker::shard::Committed;
use crate::human::counted;

/// RocketMQ 5's own topics begin so. Only the one for timers means anything here.
const SYSTEM_PREFIX: &str = "rmq_sys_";
const POP_PREFIX: &str = "rmq_sys_REVIVE_LOG_";

pub(crate) struct ImportPlan {
    store: StockStore,
    config: PathBuf,
    topics: TopicTable,
    groups: GroupTable,
    offsets: Vec<Committed>,
    levels: BTreeMap<u32, QueueOffset>,
    /// What cannot be carried over, a sentence for each.
    pub(crate) omissions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Levels {
    offset_table: BTreeMap<u32, QueueOffset>,
}

/// The tables of features that Ullage lacks.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Unsupported {
    topic_queue_mapping_info_map: BTreeMap<String, IgnoredAny>,
    forbidden_table: BTreeMap<String, IgnoredAny>,
}

impl ImportPlan {
    pub(crate) fn read(root: &Path, log: Option<&Path>) -> anyhow::Result<Self> {
        let (store, config) = (StockStore::open(root, log)?, root.join("config"));
        let topics = load(&config, TopicConfig::FILE)?;
        anyhow::ensure!(
            topics.is_some() || store.queues().next().is_none(),
            "{config:?} has no topics.json; restore it, or with RocksDB have RocketMQ write it \
             with `mqadmin exportMetadataInRocksDB`"
        );
        let offsets: Option<OffsetTable> = load(&config, OffsetTable::FILE)?;
        let levels: Option<Levels> = load(&config, "delayOffset.json")?;
        let mut plan = Self {
            topics: topics.unwrap_or_default(),
            groups: load(&config, GroupConfig::FILE)?.unwrap_or_default(),
            offsets: offsets.unwrap_or_default().into_committed(),
            levels: levels.unwrap_or_default().offset_table,
            omissions: Vec::new(),
            store,
            config,
        };
        plan.sift_topics();
        plan.list_features()?;
        Ok(plan)
    }

    pub(crate) fn refuse_running(&self) -> anyhow::Result<()> {
        Ok(self.store.refuse_running()?)
    }

    pub(crate) fn log_bytes(&self) -> u64 {
        self.store.log_bytes()
    }

    pub(crate) fn run(
        mut self,
        destination: &Destination,
        now: Timestamp,
        advance: Advance<'_>,
    ) -> anyhow::Result<Moved> {
        let (progress, mut offsets): (Vec<_>, Vec<_>) = (self.offsets.into_iter())
            .partition(|committed| &*committed.group == TRANSACTION_GROUP);
        let next_half = progress.iter().find(|it| &*it.queue.topic == HALF_TOPIC);
        let table = &mut self.topics.topic_config_table;
        let queues = |topic: &TopicConfig| topic.read_queue_nums.max(topic.write_queue_nums);
        let carried = Carried {
            topics: (table.iter())
                .map(|(name, topic)| (name.clone(), queues(topic).min(names::MAX_QUEUES_OF_TOPIC)))
                .collect(),
            levels: self.levels,
            next_half: next_half.map(|it| it.offset).unwrap_or_default(),
        };
        let adopted = self.store.import(destination, &carried, now, advance)?;

        // RocketMQ 4 keeps a deleted topic's offsets, and moves a group that is past the end back.
        offsets.retain(|committed| table.contains_key(&*committed.queue.topic));
        for committed in &mut offsets {
            let bounds = adopted.bounds.get(&committed.queue).copied();
            committed.offset = committed.offset.min(bounds.unwrap_or_default().end);
        }
        let moved = Moved {
            tally: adopted.tally,
            topics: table.len() as u64,
            groups: self.groups.subscription_group_table.len() as u64,
            file_bytes: self.store.file_bytes(),
            renumbered: Vec::new(),
        };
        for (name, bytes) in [
            (TopicConfig::FILE, json::to_vec(&self.topics)),
            (GroupConfig::FILE, json::to_vec(&self.groups)),
            (OffsetTable::FILE, json::to_vec(&OffsetTable::of(offsets))),
        ] {
            SavedFile::new(&adopted.volume, name).save(&bytes)?;
        }
        Ok(moved)
    }

    fn sift_topics(&mut self) {
        let mut messages: BTreeMap<&str, u64> = BTreeMap::new();
        for (queue, count) in self.store.queues() {
            *messages.entry(&queue.topic).or_default() += count;
        }
        let omissions = &mut self.omissions;
        self.topics.topic_config_table.retain(|name, topic| {
            let mut omit = |why: &str| {
                let count = counted(messages.get(&**name).copied().unwrap_or(0), "message");
                omissions.push(format!("Topic {name:?} and its {count}: {why}."));
                false
            };
            if name.starts_with(SYSTEM_PREFIX) || names::is_internal_topic(name) {
                return name == UNDECIDED_TOPIC;
            }
            if let Err(why) = names::check_topic(name) {
                return omit(&why);
            }
            if (topic.attributes.get("queue.type")).is_some_and(|kind| kind != "SimpleCQ") {
                omissions.push(format!("Topic {name:?}: Ullage has no batch queues."));
                return false;
            }
            let policy = topic.attributes.remove("cleanup.policy");
            if policy.is_some_and(|policy| policy != "DELETE") {
                omissions.push(format!(
                    "Compaction of topic {name:?}: its messages in the log come along, and expire by age."
                ));
            }
            true
        });
        let light = messages.keys().filter(|it| it.starts_with("%LMQ%")).count() as u64;
        if light > 0 {
            let count = counted(light, "light queue");
            omissions.push(format!(
                "{count} (LMQ): their messages stay in their parent topics."
            ));
        }
        if (messages.iter()).any(|(topic, &count)| topic.starts_with(POP_PREFIX) && count > 0) {
            omissions.push(
                "Messages that POP or gRPC consumers have taken and not acknowledged: they are not \
                 delivered again. Ullage serves neither kind of consumer."
                    .to_owned(),
            );
        }
    }

    fn list_features(&mut self) -> anyhow::Result<()> {
        let mapped: Unsupported = load(&self.config, "topicQueueMapping.json")?.unwrap_or_default();
        let barred: Unsupported = load(&self.config, GroupConfig::FILE)?.unwrap_or_default();
        let omissions = &mut self.omissions;
        omissions.extend(mapped.topic_queue_mapping_info_map.keys().map(|topic| {
            format!("The mapping of static topic {topic:?}: it becomes an ordinary topic.")
        }));
        omissions.extend(barred.forbidden_table.keys().map(|group| {
            format!("The topics that group {group:?} is barred from: use an ACL instead.")
        }));
        let groups: BTreeSet<_> = self.offsets.iter().map(|it| &*it.group).collect();
        let too_long = groups
            .into_iter()
            .filter(|it| names::retry_topic(it).is_err());
        omissions.extend(too_long.map(|group| {
            format!("Group {group:?}: its name is too long for a retry topic, so it cannot join.")
        }));
        if self.config.join("users").exists() {
            omissions
                .push("RocketMQ 5's users and policies: write them as plain_acl.yml.".to_owned());
        }
        if self.store.was_killed() {
            omissions.push(
                "The last seconds of progress, since RocketMQ did not stop cleanly: some messages may \
                 be delivered again. To avoid that, start it and stop it once."
                    .to_owned(),
            );
        }
        Ok(())
    }
}

/// As RocketMQ reads it: from the backup if need be. `None` if there is neither.
fn load<T: DeserializeOwned>(config: &Path, name: &str) -> anyhow::Result<Option<T>> {
    let read = |path: PathBuf| match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => {
            let bytes = read.with_context(|| format!("cannot read {path:?}"))?;
            let damaged = |error| anyhow!("{path:?} is damaged ({error}); restore it");
            json::from_slice(&bytes).map(Some).map_err(damaged)
        }
    };
    let (main, backup) = (config.join(name), config.join(format!("{name}.bak")));
    match read(main) {
        Ok(None) => read(backup),
        Err(error) => read(backup).ok().flatten().map(Some).ok_or(error),
        found => found,
    }
}
