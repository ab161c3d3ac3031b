//! Inspects a store that no broker has open.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::indexes::Indexes;
use super::log_file::{Check, Checked};
use super::{Damage, Pace, Part};
use crate::disk::{self, Access, BLOCK_BYTES, Disk, DiskError};
use crate::housekeeping::Kind;
use crate::housekeeping::checkpoint::Checkpoint;
use crate::queue::QueueRef;
use crate::record::Record;
use crate::shard::{Queue, Queues};
use crate::{FileStart, QueueKey, QueueOffset, SavedError, Volume};

pub struct Inspection {
    volume: Volume,
    files: Vec<FileStart>,
    pub(crate) file_bytes: u32,
    sealed: BTreeSet<FileStart>,
    /// These are the saved bounds, and the runs in the files that were checked.
    queues: Queues,
    /// This says where the runs of files with a torn tail begin.
    after_torn: BTreeSet<(QueueKey, QueueOffset)>,
}

#[derive(Debug, thiserror::Error)]
pub enum InspectError {
    #[error(
        "{0:?} is not an Ullage store: it has neither commitlog/ULLAGE nor config/queues.json; \
         give the directory that storePathRootDir names"
    )]
    NoStore(PathBuf),
    #[error(transparent)]
    Saved(#[from] SavedError),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

impl Inspection {
    pub fn open(disk: Arc<dyn Disk>, root: &Path) -> Result<Self, InspectError> {
        let volume = Volume::for_inspection(disk, root)?;
        let volume = volume.ok_or_else(|| InspectError::NoStore(root.to_owned()))?;
        let names = match volume.disk().list(&volume.directory(Kind::Log)) {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        let files = names.iter().filter_map(|name| FileStart::from_name(name));
        let checkpoint = Checkpoint::load(&volume)?.unwrap_or_default();
        let mut inspection = Self {
            volume,
            files: files.collect(),
            file_bytes: checkpoint.file_bytes,
            sealed: checkpoint.sealed.into_iter().collect(),
            queues: Queues::default(),
            after_torn: BTreeSet::new(),
        };
        if inspection.file_bytes == 0 {
            inspection.file_bytes = inspection.longest_file()?;
        }
        for saved in checkpoint.queues {
            inspection.queues.entry(saved.key).raise_to(saved.bounds);
        }
        Ok(inspection)
    }

    /// Loading a saved file from it checks both copies, for [`Self::take_config_damage`].
    pub fn volume(&self) -> &Volume {
        &self.volume
    }

    pub fn take_config_damage(&self) -> Vec<Damage> {
        let mut findings = self.volume.take_findings();
        // A store with no log yet may not have got as far as saving anything.
        findings.retain(|damage| !self.files.is_empty() || damage.problem != Damage::NO_COPY);
        findings
    }

    /// The oldest comes first.
    pub fn files(&self) -> &[FileStart] {
        &self.files
    }

    /// Returns about how much [`Self::check`] reads.
    pub fn bytes_to_read(&self, start: FileStart) -> disk::Result<u64> {
        let size = |kind| match (self.volume.disk())
            .open(&self.volume.path(kind, start), Access::Direct)
        {
            Err(error) if error.is_not_found() => Ok(0),
            opened => opened?.data_end(),
        };
        Kind::ALL.into_iter().map(size).sum()
    }

    /// Returns false if the file's index lists none of the wanted messages.
    pub fn may_hold(
        &self,
        start: FileStart,
        is_wanted: impl Fn(&QueueKey, Range<QueueOffset>) -> bool,
    ) -> disk::Result<bool> {
        let unpaced: Pace = Arc::new(|_| true);
        let indexes = Indexes::open(&self.volume, start, self.file_bytes, &unpaced)?;
        Ok(indexes.queues.is_none_or(|loaded| {
            let mut runs = loaded.runs.iter();
            runs.any(|(key, run)| is_wanted(key, run.first..run.end()))
        }))
    }

    /// Checks a file and its indexes. Files are to be checked oldest first.
    pub fn check(
        &mut self,
        start: FileStart,
        pace: &Pace,
        on_record: &mut dyn FnMut(&Record<'_>),
        on_damage: &mut dyn FnMut(Damage),
    ) -> disk::Result<Checked> {
        let check = Check {
            volume: &self.volume,
            start,
            file_bytes: self.file_bytes,
            is_sealed: self.sealed.contains(&start),
            pace,
            on_record,
            on_damage,
        };
        let end_so_far = |key: QueueRef<'_>| {
            let end = |queue: &Queue| queue.spans.stored().map_or(queue.bounds.start, |it| it.end);
            Some(self.queues.get(key).map(end).unwrap_or_default())
        };
        let mut checked = check.run(&end_so_far)?;
        for (key, run) in checked.runs.drain(..) {
            if checked.has_torn_tail {
                self.after_torn.insert((key.clone(), run.first));
            }
            self.queues.entry(key).insert(run);
        }
        // Only the gaps matter here, so memory need not grow with the number of files.
        for (_, queue) in self.queues.iter_mut() {
            queue.spans.fold(|_| true);
        }
        Ok(checked)
    }

    /// Returns the offsets that have not expired and are in none of the files that were checked.
    pub fn gaps(&self) -> Vec<Damage> {
        let mut gaps = Vec::new();
        for (key, queue) in self.queues.iter() {
            let first = queue.spans.stored().map_or(queue.bounds.end, |it| it.start);
            let holes = [queue.bounds.start..first]
                .into_iter()
                .chain(queue.spans.holes(queue.bounds.end));
            // Unless the saved end says that it was acknowledged, a torn write explains a hole.
            let is_gap = |hole: &Range<QueueOffset>| {
                let follows_torn = || self.after_torn.contains(&(key.clone(), hole.end));
                !hole.is_empty() && (hole.start < queue.bounds.end || !follows_torn())
            };
            gaps.extend(holes.filter(is_gap).map(|hole| Damage {
                part: Part::Queue,
                path: None,
                byte: None,
                messages: Some((key.clone(), hole)),
                problem: "not in any log file".to_owned(),
            }));
        }
        gaps
    }

    fn longest_file(&self) -> disk::Result<u32> {
        let mut longest = BLOCK_BYTES as u64;
        for &start in &self.files {
            let path = self.volume.path(Kind::Log, start);
            longest = longest.max(self.volume.disk().open(&path, Access::Direct)?.stat()?.len);
        }
        Ok(disk::block_floor(longest.min(i32::MAX as u64)) as u32)
    }
}
