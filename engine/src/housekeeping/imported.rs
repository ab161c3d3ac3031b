//! Saves in `config/import.json` which log files came from RocketMQ, and which of their records count.
//!
//! Those files are linked and never changed, so they still hold what RocketMQ had deleted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{SavedError, SavedFile, Volume};
use crate::record::Record;
use crate::{FileStart, LogOffset, disk};

pub(crate) const NAME: &str = "import.json";
const VERSION: u32 = 1;

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Imported {
    /// Ullage wrote the files from this one on.
    pub(crate) below: FileStart,
    /// This says, by topic and queue, where the queue's present life begins in the log.
    pub(crate) queues: BTreeMap<String, BTreeMap<u32, LogOffset>>,
}

impl Imported {
    /// Says whether a record of an imported file is a message.
    pub(crate) fn admits(&self, record: &Record<'_>) -> bool {
        let queues = self.queues.get(record.topic());
        let from = queues.and_then(|queues| queues.get(&record.queue_id()));
        record.is_for_a_queue() && from.is_some_and(|&from| from <= record.log_offset())
    }

    pub(super) fn load(volume: &Volume) -> Result<Self, SavedError> {
        let file = SavedFile::new(volume, NAME);
        let loaded = file.load_json(VERSION).or_else(|error| match error {
            SavedError::Damaged { .. } => Ok(None),
            other => Err(other),
        })?;
        loaded.ok_or_else(|| SavedError::NoImport(file.path().to_owned()))
    }

    pub(super) fn save(&self, volume: &Volume) -> disk::Result<()> {
        SavedFile::new(volume, NAME).save_json(VERSION, self)
    }
}
