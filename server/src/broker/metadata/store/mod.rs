//! Makes changes durable: by appending them to the journal, or else by a checkpoint, which rewrites
//! the JSON files and empties the journal. Everything here blocks.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use ullage_dialect::json;
use ullage_engine::{Journal, SavedFile, Timestamp, Volume, disk};

use super::files::{self, Entry, GROUPS_FILE, JOURNAL_FILE, MODES_FILE, TOPICS_FILE};
use super::proposal::{MetadataError, Proposal};
use super::snapshot::{Change, Snapshot};

/// The journal may grow to the size of the JSON files, or to this if they are smaller. So the
/// changes that lead to a checkpoint have written about as much as it does.
const MIN_JOURNAL_BYTES: u64 = 64 << 10;
/// A checkpoint follows a pause in the changes of a second, and another for each so many bytes of
/// JSON. So a trickle of changes keeps the disk no busier with a large table than with a small one.
const BYTES_PER_IDLE_SECOND: u64 = 256 << 10;

pub(super) type Outcome = Result<Change, MetadataError>;

pub(super) struct Store {
    volume: Volume,
    snapshot: Snapshot,
    /// There is none at a start or after a failure, when the files may differ from `snapshot`.
    journal: Option<Journal>,
    has_journal_file: bool,
    topics: JsonFile,
    groups: JsonFile,
    modes: JsonFile,
}

struct JsonFile {
    file: SavedFile,
    is_stale: bool,
    bytes: u64,
}

impl Store {
    pub(super) fn new(volume: &Volume, snapshot: Snapshot, has_journal_file: bool) -> Self {
        let json_file = |name| JsonFile {
            file: SavedFile::new(volume, name),
            is_stale: true,
            bytes: 0,
        };
        Self {
            // A store in which no mode was ever set has no such file.
            modes: JsonFile {
                is_stale: snapshot.modes.len() > 0 || snapshot.modes.changes > 0,
                ..json_file(MODES_FILE)
            },
            volume: volume.clone(),
            snapshot,
            journal: None,
            has_journal_file,
            topics: json_file(TOPICS_FILE),
            groups: json_file(GROUPS_FILE),
        }
    }

    pub(super) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Decides the proposals in turn, and makes the resulting commands durable together.
    pub(super) fn commit(&mut self, proposals: Vec<Proposal>, time: Timestamp) -> Vec<Outcome> {
        let (mut next, mut entries, mut outcomes) = (self.snapshot.clone(), Vec::new(), Vec::new());
        for proposal in proposals {
            match proposal.decide(&next) {
                Ok(Some(command)) => {
                    outcomes.push(Ok(next.effect_of(&command)));
                    next = next.apply(&command, time);
                    entries.push(Entry { time, command });
                }
                other => outcomes.push(other.map(|_| Change::default())),
            }
        }
        self.topics.is_stale |= !Arc::ptr_eq(&next.topics.rows, &self.snapshot.topics.rows);
        self.groups.is_stale |= !Arc::ptr_eq(&next.groups.rows, &self.snapshot.groups.rows);
        self.modes.is_stale |= next.modes.changes != self.snapshot.modes.changes;
        match self.persist(&entries, &next) {
            Ok(()) => self.snapshot = next,
            Err(error) => {
                let error = MetadataError::Disk(error.into());
                let accepted = outcomes.iter_mut().filter(|outcome| outcome.is_ok());
                accepted.for_each(|outcome| *outcome = Err(error.clone()));
            }
        }
        outcomes
    }

    /// Brings the JSON files up to date, if they are not.
    pub(super) fn checkpoint(&mut self) -> disk::Result<()> {
        let is_stale = self.topics.is_stale || self.groups.is_stale || self.modes.is_stale;
        if self.journal.is_some() && !is_stale {
            return Ok(());
        }
        self.save(&self.snapshot.clone())
    }

    /// How long changes must pause before a checkpoint is worth its cost.
    pub(super) fn idle_time(&self) -> Duration {
        Duration::from_secs(1 + self.json_bytes() / BYTES_PER_IDLE_SECOND)
    }

    fn json_bytes(&self) -> u64 {
        self.topics.bytes + self.groups.bytes + self.modes.bytes
    }

    fn persist(&mut self, entries: &[Entry], next: &Snapshot) -> disk::Result<()> {
        if entries.is_empty() && self.journal.is_some() {
            return Ok(());
        }
        let limit = self.json_bytes().max(MIN_JOURNAL_BYTES);
        if let Some(journal) = self.journal.take() {
            match journal.append(entries, limit) {
                Ok(journal) => self.journal = journal,
                Err(error) => tracing::warn!("{error}; saving all topics and groups instead"),
            }
        }
        match self.journal {
            Some(_) => Ok(()),
            None => self.save(next),
        }
    }

    /// A crash at any step leaves the old journal, which holds all that either copy of a file lacks.
    fn save(&mut self, snapshot: &Snapshot) -> disk::Result<()> {
        if !self.has_journal_file {
            // `topics.json` is about to say that there is one.
            Journal::create(&self.volume, JOURNAL_FILE)?;
            self.has_journal_file = true;
        }
        self.topics.save(|| files::encode_topics(snapshot, true))?;
        self.groups.save(|| files::encode_groups(snapshot))?;
        self.modes
            .save(|| json::to_vec(&snapshot.modes.to_table()))?;
        self.journal = None;
        self.journal = Some(Journal::create(&self.volume, JOURNAL_FILE)?);
        (
            self.topics.is_stale,
            self.groups.is_stale,
            self.modes.is_stale,
        ) = (false, false, false);
        Ok(())
    }
}

impl JsonFile {
    /// The backup gets the new content too, since the journal will no longer bring it up to date.
    fn save(&mut self, encode: impl FnOnce() -> Vec<u8>) -> disk::Result<()> {
        if self.is_stale {
            let bytes = encode();
            self.file.save(&bytes)?;
            self.file.save(&bytes)?;
            self.bytes = bytes.len() as u64;
        }
        Ok(())
    }
}
