//! Decides what of a RocketMQ store comes along, and lists what does not.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use ullage_engine::deferred::records::{HALF_TOPIC, UNDECIDED_TOPIC};
use ullage_engine::leases::LeaseJournal;
use ullage_engine::migration::{Advance, Destination, Room, StockMetadata, StockStore};
use ullage_engine::retention::Rules;
use ullage_engine::{QueueKey, QueueOffset, SavedFile, Timestamp};
use ullage_protocol::body::{GroupTable, ModeTable, TopicConfig, TopicTable};
use ullage_protocol::json;

use super::pop::{self, ORDERS_FILE, Orders, REVIVE_GROUP, ROCKS_DB_CURE, ROCKS_DB_DIRECTORY};
use super::room::Load;
use super::users::{COPY_FILE, UserCopy};
use super::{Moved, TRANSACTION_GROUP};
use crate::account::{self, User};
use crate::broker::consume::Committed;
use crate::broker::control::OffsetTable;
use crate::broker::metadata::{GROUPS_FILE, MODES_FILE, TOPICS_FILE};
use crate::human::counted;
use crate::names;
use crate::namesrv::KeyValueTable;

/// RocketMQ 5's own topics begin so. Only the one for timers means anything here.
const SYSTEM_PREFIX: &str = "rmq_sys_";
/// RocketMQ 5 notes how far a broadcast has come under the group's name with this suffix. Members
/// keep their own.
const BROADCAST_SUFFIX: &str = "@broadcast";
const LIGHT_PREFIX: &str = "%LMQ%";

pub(super) const DELAYS_FILE: &str = "delayOffset.json";
/// Only a mirror has this file, in place of RocketMQ's consume queues.
pub(super) const ENDS_FILE: &str = "queueEnds.json";
/// This has the next offset of each topic and queue.
pub(super) type QueueEnds = BTreeMap<String, BTreeMap<u32, u64>>;

/// RocksDB keeps these directories under `config/`, in place of the JSON files.
const ROCKS_DB_TABLES: [&str; 2] = ["consumerOffsets", "rdb"];
const ROCKS_DB_COMMAND: &str = "`mqadmin rocksDBConfigToJson -b BROKER`";

pub(crate) struct ImportPlan {
    store: StockStore,
    config: PathBuf,
    topics: TopicTable,
    groups: GroupTable,
    modes: ModeTable,
    offsets: Vec<Committed>,
    orders: Orders,
    /// An import would lose what this says, so there can be only a dry run.
    obstacle: Option<String>,
    levels: BTreeMap<u32, QueueOffset>,
    users: Option<Vec<User>>,
    keys: KeyValueTable,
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
    /// A master's answer has the mappings among its topics, under this name.
    topic_queue_mapping_detail_map: BTreeMap<String, IgnoredAny>,
    forbidden_table: BTreeMap<String, IgnoredAny>,
}

impl ImportPlan {
    /// `users` is a file from `ullage store fetch-users`. A mirror has one of its own.
    pub(crate) fn read(
        root: &Path,
        logs: &[PathBuf],
        users: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let (store, config) = (StockStore::open(root, logs)?, root.join("config"));
        let topics = load(&config, TOPICS_FILE)?;
        let offsets: Option<OffsetTable> = load(&config, OffsetTable::FILE)?;
        let has_rocks_db = ROCKS_DB_TABLES.iter().any(|it| config.join(it).is_dir());
        // Going on without the offsets would have every group start anew.
        anyhow::ensure!(
            !has_rocks_db || topics.is_some() && offsets.is_some(),
            "{config:?} has topics and offsets in RocksDB; have RocketMQ write them out with \
             {ROCKS_DB_COMMAND} just before you stop it"
        );
        anyhow::ensure!(
            topics.is_some() || store.first_file().is_none(),
            "{config:?} has no topics.json; restore it"
        );
        let levels: Option<Levels> = load(&config, DELAYS_FILE)?;
        let mirrored = Some(config.join(COPY_FILE)).filter(|it| it.exists());
        let users = users
            .or(mirrored.as_deref())
            .map(|it| UserCopy::read(it)?.to_users());
        let mut plan = Self {
            users: users.transpose()?,
            keys: KeyValueTable::default(),
            topics: topics.unwrap_or_default(),
            groups: load(&config, GROUPS_FILE)?.unwrap_or_default(),
            offsets: offsets.unwrap_or_default().into_committed(),
            modes: load(&config, MODES_FILE)?.unwrap_or_default(),
            orders: load(&config, ORDERS_FILE)?.unwrap_or_default(),
            obstacle: pop::has_rocks_db_state(root).then(|| {
                format!(
                    "Messages that POP groups have not acknowledged, if they are in RocksDB: while \
                     RocketMQ runs, {ROCKS_DB_CURE}. Then stop it, and move {:?} away.",
                    root.join(ROCKS_DB_DIRECTORY)
                )
            }),
            levels: levels.unwrap_or_default().offset_table,
            omissions: Vec::new(),
            store,
            config,
        };
        // As a group of their own, these would hold the log and never move.
        plan.offsets
            .retain(|it| !it.group.ends_with(BROADCAST_SUFFIX));
        plan.sift_topics();
        plan.sift_modes();
        plan.list_features()?;
        plan.omissions.extend(plan.obstacle.clone());
        if has_rocks_db {
            plan.omissions.push(format!(
                "Topics, groups and offsets that are only in RocksDB: run {ROCKS_DB_COMMAND} just \
                 before you stop RocketMQ."
            ));
        }
        Ok(plan)
    }

    /// Takes the name server's keys from `file`. With none, they are sought where RocketMQ keeps them
    /// by default and where an export puts them, and the newer file counts.
    pub(crate) fn bring_keys(&mut self, file: Option<&Path>) -> anyhow::Result<()> {
        let usual = [self.config.join("../../namesrv"), self.config.clone()];
        let dated = usual.into_iter().filter_map(|directory| {
            let path = directory.join(KeyValueTable::FILE);
            Some((path.metadata().ok()?.modified().ok()?, path))
        });
        let newest = dated.max().map(|(_, path)| path);
        let Some(path) = file.or(newest.as_deref()) else {
            let mut topics = self.topics.topic_config_table.values();
            if topics.any(|topic| topic.order) {
                self.omissions.push(
                    "The name server's keys, which hold the order of ordered topics' queues: give \
                     its kvConfigPath as --kv-config, unless that name server stays."
                        .to_owned(),
                );
            }
            return Ok(());
        };
        self.keys = load_file(path)?.with_context(|| {
            format!("there is no {path:?}; give --kv-config the name server's kvConfigPath")
        })?;
        Ok(())
    }

    /// Refuses what only a dry run may look at.
    pub(crate) fn check_ready(&self) -> anyhow::Result<()> {
        self.store.refuse_running()?;
        match &self.obstacle {
            Some(obstacle) => Err(anyhow!("an import would lose these. {obstacle}")),
            None => Ok(()),
        }
    }

    /// Whether RocketMQ keeps users that would stay behind.
    pub(crate) fn leaves_users(&self) -> bool {
        self.users.is_none() && self.config.join("users").exists()
    }

    /// How much the import reads.
    pub(crate) fn log_bytes(&self) -> u64 {
        self.store.bytes_to_read()
    }

    /// `log` is where the new log goes.
    pub(crate) fn warnings(&self, log: &Path, rules: &Rules) -> anyhow::Result<Vec<String>> {
        let (Some(file), Some(file_bytes)) = (self.store.first_file(), self.store.file_bytes())
        else {
            return Ok(Vec::new());
        };
        let (mut room, log_bytes) = (Room::measure(log, &file)?, self.store.stored_bytes());
        room.links &= !self.store.is_dledger();
        let load = Load {
            log_bytes,
            open_bytes: log_bytes.saturating_sub(self.store.log_bytes() - u64::from(file_bytes)),
            is_rewritten: self.store.is_dledger(),
            messages: self.store.queues().map(|(_, count)| count).sum(),
        };
        Ok(match load.shortfall(room) {
            Some(shortfall) => vec![shortfall],
            None => load.outlook(room, rules, self.store.ingest()?, self.holder()?.as_deref()),
        })
    }

    /// Names someone who has not read all of the oldest file.
    fn holder(&self) -> anyhow::Result<Option<String>> {
        let is_carried = |topic: &str| self.topics.topic_config_table.contains_key(topic);
        for it in self.offsets.iter().filter(|it| is_carried(&it.queue.topic)) {
            if self.store.reaches_oldest_file(&it.queue, it.offset)? {
                let (group, topic) = (&it.group, &it.queue.topic);
                return Ok(Some(format!("group {group:?} on topic {topic:?}")));
            }
        }
        let read: BTreeSet<_> = self.offsets.iter().map(|it| &*it.queue.topic).collect();
        for (queue, _) in self.store.queues() {
            let topic = &*queue.topic;
            if is_carried(topic)
                && !read.contains(topic)
                && topic != names::TRACE_TOPIC
                && self.store.reaches_oldest_file(queue, QueueOffset(0))?
            {
                return Ok(Some(format!("topic {topic:?}, which has no group,")));
            }
        }
        Ok(None)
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
        let ends: QueueEnds = load(&self.config, ENDS_FILE)?.unwrap_or_default();
        let ends = ends.iter().filter(|it| table.contains_key(it.0));
        let ends = ends.flat_map(|(topic, queues)| {
            (queues.iter()).map(|(&id, &end)| (QueueKey::new(&**topic, id), QueueOffset(end)))
        });
        let carried = StockMetadata {
            ends: ends.collect(),
            topics: (table.iter())
                .map(|(name, topic)| (name.clone(), queues(topic).min(names::MAX_QUEUES_OF_TOPIC)))
                .collect(),
            levels: self.levels,
            revived: (offsets.iter().filter(|it| &*it.group == REVIVE_GROUP))
                .map(|it| (it.queue.clone(), it.offset))
                .collect(),
            next_half: next_half.map(|it| it.offset).unwrap_or_default(),
        };
        let mut adopted = self.store.import(destination, &carried, now, advance)?;

        // RocketMQ 4 keeps a deleted topic's offsets, and moves a group that is past the end back.
        offsets.retain(|committed| table.contains_key(&*committed.queue.topic));
        for committed in &mut offsets {
            let bounds = adopted.bounds.get(&committed.queue).copied();
            committed.offset = committed.offset.min(bounds.unwrap_or_default().end);
        }
        let (topics, mut offsets) = (table.len() as u64, pop::by_place(offsets));
        let leases = pop::adopt_leases(
            &mut adopted,
            (&self.groups, &self.orders),
            &mut offsets,
            now,
        );
        pop::claim_retry_topics((&self.topics, &self.groups), &adopted, &mut offsets);
        if !leases.is_empty() {
            LeaseJournal::default().save_all(&adopted.volume, &leases)?;
        }
        if !self.modes.message_request_mode_map.is_empty() {
            SavedFile::new(&adopted.volume, MODES_FILE).save(&json::to_vec(&self.modes))?;
        }
        adopted.unlisted.retain(|topic, _| !is_system_topic(topic));
        let moved = Moved {
            tally: adopted.tally,
            topics,
            in_flight: pop::count_in_flight(&leases),
            groups: self.groups.subscription_group_table.len() as u64,
            users: self.users.as_ref().map_or(0, Vec::len) as u64,
            keys: self.keys.key_count(),
            file_bytes: self.store.file_bytes(),
            renumbered: Vec::new(),
            unlisted: adopted.unlisted,
        };
        for (name, bytes) in [
            (TOPICS_FILE, json::to_vec(&self.topics)),
            (GROUPS_FILE, json::to_vec(&self.groups)),
            (
                OffsetTable::FILE,
                json::to_vec(&OffsetTable::of(pop::listed(offsets))),
            ),
        ] {
            SavedFile::new(&adopted.volume, name).save(&bytes)?;
        }
        if moved.keys > 0 {
            SavedFile::new(&adopted.volume, KeyValueTable::FILE).save(&json::to_vec(&self.keys))?;
        }
        if let Some(users) = &self.users {
            account::store::replace(&adopted.volume, users)?;
        }
        Ok(moved)
    }

    fn sift_topics(&mut self) {
        let mut messages: BTreeMap<&str, u64> = BTreeMap::new();
        for (queue, count) in self.store.queues() {
            *messages.entry(&queue.topic).or_default() += count;
        }
        let (omissions, table) = (&mut self.omissions, &mut self.topics.topic_config_table);
        for (&name, &count) in &messages {
            if count > 0 && !table.contains_key(name) && !is_system_topic(name) {
                let count = counted(count, "message");
                omissions.push(format!(
                    "Topic {name:?} and its {count}: topics.json lacks it."
                ));
            }
        }
        table.retain(|name, topic| {
            if name.starts_with(SYSTEM_PREFIX) || names::is_internal_topic(name) {
                return name == UNDECIDED_TOPIC;
            }
            if let Err(why) = names::check_topic(name) {
                let count = messages.get(&**name).map(|&it| counted(it, "message"));
                let count = count.unwrap_or_else(|| "messages".to_owned());
                omissions.push(format!("Topic {name:?} and its {count}: {why}."));
                return false;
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
        let light = messages
            .keys()
            .filter(|it| it.starts_with(LIGHT_PREFIX))
            .count() as u64;
        if light > 0 {
            let count = counted(light, "light queue");
            omissions.push(format!(
                "{count} (LMQ): their messages stay in their parent topics."
            ));
        }
    }

    /// RocketMQ keeps the modes of deleted topics and groups.
    fn sift_modes(&mut self) {
        self.modes.message_request_mode_map.retain(|topic, groups| {
            groups.retain(|group, _| self.groups.subscription_group_table.contains_key(group));
            self.topics.topic_config_table.contains_key(topic) && !groups.is_empty()
        });
    }

    fn list_features(&mut self) -> anyhow::Result<()> {
        let mapped: Unsupported = load(&self.config, "topicQueueMapping.json")?.unwrap_or_default();
        let barred: Unsupported = load(&self.config, GROUPS_FILE)?.unwrap_or_default();
        let told: Unsupported = load(&self.config, TOPICS_FILE)?.unwrap_or_default();
        let leaves_users = self.leaves_users();
        let (omissions, mapped) = (&mut self.omissions, mapped.topic_queue_mapping_info_map);
        let mapped = mapped
            .keys()
            .chain(told.topic_queue_mapping_detail_map.keys());
        omissions.extend(mapped.map(|topic| {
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
        if leaves_users {
            omissions.push(
                "Users and policies, which are in RocksDB: while RocketMQ runs, copy them with \
                 `ullage store fetch-users BROKER FILE`, and give the import `--users FILE`."
                    .to_owned(),
            );
        }
        if self.config.join("tieredStoreMetadata.json").exists() {
            omissions.push("Messages that are only in tiered storage.".to_owned());
        }
        if self.store.may_have_uncommitted() {
            omissions.push(
                "DLedger's last entries, if this replica does not know them to be committed. To be \
                 sure of all that was acknowledged, stop the producers, stop the leader cleanly, and \
                 import its store."
                    .to_owned(),
            );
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

/// A system topic's records are not an application's messages, or are also in another topic.
pub(super) fn is_system_topic(name: &str) -> bool {
    name.starts_with(SYSTEM_PREFIX)
        || name.starts_with(LIGHT_PREFIX)
        || names::is_internal_topic(name)
}

fn load<T: DeserializeOwned>(config: &Path, name: &str) -> anyhow::Result<Option<T>> {
    load_file(&config.join(name))
}

/// Reads the backup if need be, as RocketMQ does. Returns `None` if there is neither.
fn load_file<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let read = |path: PathBuf| match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => {
            let bytes = read.with_context(|| format!("cannot read {path:?}"))?;
            let damaged = |error| anyhow!("{path:?} is damaged ({error}); restore it");
            json::from_slice(&bytes).map(Some).map_err(damaged)
        }
    };
    let (main, backup) = (path.to_owned(), path.with_added_extension("bak"));
    match read(main) {
        Ok(None) => read(backup),
        Err(error) => read(backup).ok().flatten().map(Some).ok_or(error),
        found => found,
    }
}
