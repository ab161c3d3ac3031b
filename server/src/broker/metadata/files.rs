//! RocketMQ's `topics.json`, `subscriptionGroup.json` and `messageRequestMode.json`, which hold a
//! snapshot, and the journal of the commands since then.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ullage_dialect::DataVersion;
use ullage_dialect::json;
use ullage_engine::{Journal, JournalError, SavedError, SavedFile, Timestamp, Unreadable, Volume};

use super::modes::Modes;
use super::snapshot::{Command, Snapshot, Table};

pub(crate) const TOPICS_FILE: &str = "topics.json";
pub(crate) const GROUPS_FILE: &str = "subscriptionGroup.json";
pub(crate) const MODES_FILE: &str = "messageRequestMode.json";
pub(crate) const JOURNAL_FILE: &str = "metadata.journal";

/// One record of the journal.
#[derive(Deserialize, Serialize)]
pub(super) struct Entry {
    pub(super) time: Timestamp,
    pub(super) command: Command,
}

/// The table has no default: a file that lacks it is damaged, and not empty.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct TopicFile<Rows> {
    #[serde(default)]
    data_version: DataVersion,
    topic_config_table: Rows,
    /// This tells a store that has lost its journal from one that never had one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    ullage_journal: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct GroupFile<Rows> {
    #[serde(default)]
    data_version: DataVersion,
    subscription_group_table: Rows,
}

/// The topics and groups that the last run acknowledged, and which of their files were there.
pub(crate) struct Recovered {
    pub(crate) snapshot: Snapshot,
    pub(crate) has_topics: bool,
    pub(crate) has_groups: bool,
    pub(super) has_journal: bool,
}

impl Recovered {
    pub(crate) fn load(volume: &Volume) -> Result<Self, JournalError> {
        let topics: Option<TopicFile<_>> = load(volume, TOPICS_FILE)?;
        let groups: Option<GroupFile<_>> = load(volume, GROUPS_FILE)?;
        let modes = match SavedFile::new(volume, MODES_FILE).was_ever_saved()? {
            true => load(volume, MODES_FILE)?.map(Modes::new),
            false => None,
        };
        let had_journal = topics.as_ref().is_some_and(|file| file.ullage_journal);
        let entries: Option<Vec<Entry>> = Journal::read(volume, JOURNAL_FILE, had_journal)?;
        let topics = topics.map(|it| Table::new(it.data_version, it.topic_config_table));
        let groups = groups.map(|it| Table::new(it.data_version, it.subscription_group_table));
        Ok(Self {
            has_topics: topics.is_some(),
            has_groups: groups.is_some(),
            has_journal: entries.is_some(),
            snapshot: entries.iter().flatten().fold(
                Snapshot::new(
                    topics.unwrap_or_default(),
                    groups.unwrap_or_default(),
                    modes.unwrap_or_default(),
                ),
                |snapshot, entry| snapshot.apply(&entry.command, entry.time),
            ),
        })
    }
}

fn load<T: DeserializeOwned>(volume: &Volume, name: &str) -> Result<Option<T>, SavedError> {
    SavedFile::new(volume, name).load(|bytes| {
        json::from_slice(bytes).map_err(|error| Unreadable::Damaged(error.to_string()))
    })
}

pub(super) fn encode_topics(snapshot: &Snapshot, ullage_journal: bool) -> Vec<u8> {
    json::to_vec(&TopicFile {
        data_version: snapshot.topics.version,
        topic_config_table: sorted(&snapshot.topics),
        ullage_journal,
    })
}

pub(super) fn encode_groups(snapshot: &Snapshot) -> Vec<u8> {
    json::to_vec(&GroupFile {
        data_version: snapshot.groups.version,
        subscription_group_table: sorted(&snapshot.groups),
    })
}

fn sorted<V>(table: &Table<V>) -> BTreeMap<&str, &V> {
    BTreeMap::from_iter(table.rows.iter().map(|(name, row)| (&**name, &**row)))
}
