//! What the last run left in `config/`.

use serde::de::DeserializeOwned;
use ullage_dialect::json;
use ullage_engine::lifecycle::SavedState;
use ullage_engine::{Report, SavedError, SavedFile, Unreadable, Volume};

use super::offsets::OffsetTable;
use crate::broker::consume::Committed;
use crate::broker::metadata::{GROUPS_FILE, Recovered, TOPICS_FILE};

pub(crate) struct Saved {
    pub(crate) metadata: Recovered,
    pub(crate) offsets: Vec<Committed>,
    has_offsets: bool,
    pub(crate) engine: SavedState,
}

impl Saved {
    pub(crate) fn load(volume: &Volume) -> anyhow::Result<Self> {
        let offsets: Option<OffsetTable> = load(volume, OffsetTable::FILE, "offsetTable")?;
        Ok(Self {
            engine: SavedState::load(volume)?,
            metadata: Recovered::load(volume)?,
            has_offsets: offsets.is_some(),
            offsets: offsets.map(OffsetTable::into_committed).unwrap_or_default(),
        })
    }

    pub(crate) fn warn_of_missing(&self, report: &Report) {
        let repeats = self.engine.missing_progress.iter().map(|&file| {
            (
                false,
                file,
                "delayed messages that the log still holds are delivered again",
            )
        });
        let others = [
            (
                self.metadata.has_topics,
                TOPICS_FILE,
                "topics are taken from the log",
            ),
            (
                self.metadata.has_groups,
                GROUPS_FILE,
                "groups have the default settings",
            ),
            (
                self.has_offsets,
                OffsetTable::FILE,
                "every group starts as a new one does",
            ),
        ];
        for (is_present, file, consequence) in others.into_iter().chain(repeats) {
            if !is_present && !report.is_new {
                tracing::warn!("config/{file} and its backup are missing; {consequence}");
            }
        }
    }
}

/// A file that lacks its `table` is damaged, not empty: reading it as empty would be a silent reset.
fn load<T: DeserializeOwned>(
    volume: &Volume,
    name: &str,
    table: &str,
) -> Result<Option<T>, SavedError> {
    SavedFile::new(volume, name).load(|bytes| {
        let damaged = |error: json::JsonError| Unreadable::Damaged(error.to_string());
        let members: std::collections::BTreeMap<String, serde::de::IgnoredAny> =
            json::from_slice(bytes).map_err(damaged)?;
        if !members.contains_key(table) {
            return Err(Unreadable::Damaged(format!("it has no {table}")));
        }
        json::from_slice(bytes).map_err(damaged)
    })
}
