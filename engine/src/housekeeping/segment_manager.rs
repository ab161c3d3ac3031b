//! Looks after closed files: seals and repairs them, rebuilds their indexes, retires them, and saves
//! the checkpoint. What fails is tried again at each tick.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::catalog::Listed;
use super::checkpoint::{Checkpoint, SavedQueue};
use super::seal::{self, Indexed};
use super::unused::unused_space;
use super::{
    Catalog, Kind, Need, Output, ReclaimJob, SegmentChange, SegmentEvent, SegmentJob, Task, Volume,
};
use crate::disk::{self, Access, BLOCK_BYTES, File, OnDemandFile};
use crate::index::{Index, Segment, Summary};
use crate::recovery::scan::Scanner;
use crate::{Bounds, FileStart, Options, QueueKey, QueueOffset, Timestamp};

pub struct SegmentManager {
    volume: Volume,
    catalog: Catalog,
    options: Options,
    queues: BTreeMap<QueueKey, Bounds>,
    last_stored_at: Timestamp,
    unsaved: bool,
    /// These are files that are out of use and not in the trash yet.
    discarded: BTreeMap<PathBuf, Option<Weak<dyn File>>>,
    /// These are the failures of the last tick, which are not logged again.
    failures: BTreeSet<String>,
    output: Output,
}

impl SegmentManager {
    pub(crate) fn new(
        volume: Volume,
        catalog: Catalog,
        options: Options,
        last_stored_at: Timestamp,
    ) -> Self {
        Self {
            volume,
            catalog,
            options,
            queues: BTreeMap::new(),
            last_stored_at,
            unsaved: true,
            discarded: BTreeMap::new(),
            failures: BTreeSet::new(),
            output: Output::default(),
        }
    }

    /// Takes note of a job. [`tick`](Self::tick) does the work.
    pub fn handle(&mut self, SegmentJob(task): SegmentJob) {
        match task {
            Task::Seal { start, end, index } => {
                if let Some(Listed { segment, .. }) = self.catalog.get(start) {
                    let summary = index.summary(end);
                    self.last_stored_at = self.last_stored_at.max(summary.newest);
                    let index = Index::Memory(index);
                    self.catalog
                        .list(Segment { index, ..segment }, Some(summary));
                }
            }
            Task::Discard(start) => self.discard(start),
            Task::Rebuild(start) => drop(self.catalog.rebuild(start)),
            Task::Progress(bounds) => self.note_bounds(bounds),
        }
    }

    /// Does all that is outstanding, and says whether it all succeeded. Call it after jobs, and
    /// every few seconds.
    pub fn tick(&mut self) -> bool {
        let mut outcomes = self.tend_files();
        outcomes.extend([
            self.save(),
            self.move_to_trash(),
            self.volume.refill_reserve(),
        ]);

        let failures: BTreeSet<_> = outcomes
            .iter()
            .filter_map(|it| Some(it.as_ref().err()?.to_string()))
            .collect();
        for failure in failures.difference(&self.failures) {
            tracing::warn!("{failure}; this will be tried again");
        }
        self.failures = failures;
        self.failures.is_empty()
    }

    /// Repairs files, and writes the indexes that are missing or damaged. A follower does only this.
    pub(crate) fn tend_files(&mut self) -> Vec<disk::Result<()>> {
        for settled in (self.volume.feed().repairs()).work(&self.volume, &self.catalog) {
            (self.output.events).push(SegmentEvent(SegmentChange::Repaired(settled)));
        }
        let unfinished = |file: &&Listed| {
            file.summary.is_some()
                && (file.needs_rebuild || matches!(file.segment.index, Index::Memory(_)))
        };
        let files: Vec<Listed> = self
            .catalog
            .lock()
            .listed
            .values()
            .filter(unfinished)
            .cloned()
            .collect();
        files.into_iter().map(|file| self.finish(file)).collect()
    }

    /// While this holds, ticks should come several times a second.
    pub fn is_repairing(&self) -> bool {
        self.volume.feed().repairs().awaits_peers()
    }

    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    /// Makes the floors of a deleted topic's queues durable.
    pub fn save_floors(
        &mut self,
        floors: impl IntoIterator<Item = (QueueKey, QueueOffset)>,
    ) -> disk::Result<()> {
        self.note_floors(floors);
        self.save()
    }

    pub(crate) fn note_floors(
        &mut self,
        floors: impl IntoIterator<Item = (QueueKey, QueueOffset)>,
    ) {
        self.note_bounds(floors.into_iter().map(|(key, floor)| {
            (
                key,
                Bounds {
                    floor,
                    ..Bounds::default()
                },
            )
        }));
    }

    /// Takes closed files out of the log. `starts` are the queues' starts without them.
    pub fn retire(
        &mut self,
        files: &[FileStart],
        starts: Vec<(QueueKey, QueueOffset)>,
    ) -> disk::Result<()> {
        let bounds = |(key, start): &(QueueKey, QueueOffset)| {
            (
                key.clone(),
                Bounds {
                    start: *start,
                    ..Bounds::default()
                },
            )
        };
        self.note_bounds(starts.iter().map(bounds));
        self.save()?;
        files.iter().for_each(|&file| self.discard(file));
        self.output.events.push(SegmentEvent(SegmentChange::Retired(
            files.into(),
            starts.into(),
        )));
        self.unsaved = true;
        self.move_to_trash()
    }

    pub(crate) fn note_bounds(&mut self, bounds: impl IntoIterator<Item = (QueueKey, Bounds)>) {
        for (key, bounds) in bounds {
            self.queues.entry(key).or_default().raise_to(bounds);
            self.unsaved = true;
        }
    }

    /// Lists a closed file, and hands the space that it did not use to the reclaimer.
    pub(crate) fn adopt(
        &mut self,
        Indexed {
            segment, summary, ..
        }: &Indexed,
    ) -> disk::Result<()> {
        if matches!(segment.index, Index::Stored(_))
            && let Some(range) = unused_space(segment.log.stat()?, summary.used_bytes())
        {
            let path = segment.log.path().to_owned();
            self.output.reclaim_jobs.push(ReclaimJob {
                path,
                range,
                unlink: false,
                in_use: None,
            });
        }
        self.last_stored_at = self.last_stored_at.max(summary.newest);
        self.catalog.list(segment.clone(), Some(*summary));
        Ok(())
    }

    pub(crate) fn last_stored_at(&self) -> Timestamp {
        self.last_stored_at
    }

    fn finish(
        &mut self,
        Listed {
            mut segment,
            summary,
            ..
        }: Listed,
    ) -> disk::Result<()> {
        let log = self.volume.open_log(segment.start)?;
        let for_readers = std::mem::replace(&mut segment.log, log);
        let (index, summary) = match (&segment.index, summary) {
            (Index::Memory(index), Some(summary)) => (Arc::clone(index), summary),
            _ => {
                tracing::warn!(
                    "an index of {:?} is damaged; rebuilding it",
                    segment.log.path()
                );
                let scanner = Scanner::new(&*segment.log, segment.start, &self.options, true)?
                    .of(&self.volume)
                    .with_old_index(&self.volume)?;
                let scan = scanner.run(&|_| None)?;
                // Records that can no longer be read must not make the file older.
                let summary = Summary {
                    end: scan.end,
                    ..summary.unwrap_or_else(|| scan.index.summary(scan.end))
                };
                (Arc::new(scan.index), summary)
            }
        };
        let mut indexed = seal::seal(
            &self.volume,
            &segment,
            &index,
            summary,
            self.options.file_bytes,
        )?;
        // Readers that still hold the old segment must hear of it when the file is retired.
        indexed.segment.log = for_readers;
        self.adopt(&indexed)?;
        self.output.events.push(SegmentEvent(SegmentChange::Indexed(
            indexed.segment,
            indexed.runs.into(),
        )));
        self.unsaved = true;
        Ok(())
    }

    fn save(&mut self) -> disk::Result<()> {
        if !self.unsaved {
            return Ok(());
        }
        let files = self.catalog.lock();
        let sealed = files
            .listed
            .values()
            .filter(|file| matches!(file.segment.index, Index::Stored(_)));
        let (next_file, sealed) = (files.next, sealed.map(|file| file.segment.start).collect());
        drop(files);
        let queues = self.queues.iter().map(|(key, &bounds)| SavedQueue {
            key: key.clone(),
            bounds,
        });
        let checkpoint = Checkpoint {
            file_bytes: self.options.file_bytes,
            next_file,
            last_stored_at: self.last_stored_at,
            sealed,
            queues: queues.collect(),
        };
        checkpoint.save(&self.volume)?;
        self.unsaved = false;
        Ok(())
    }

    fn discard(&mut self, start: FileStart) {
        self.volume.feed().publish_retirement(start);
        let Some(Listed { segment, .. }) = self.catalog.lock().listed.remove(&start) else {
            return;
        };
        for kind in Kind::ALL {
            let file = match kind {
                Kind::Log => Some(&segment.log),
                _ => seal::stored_file(&segment.index, kind),
            };
            let path = self.volume.path(kind, start);
            if let Some(file) = file.and_then(|file| OnDemandFile::of(&**file)) {
                file.will_move_to(self.trash_path(&path));
            }
            self.discarded.insert(path.with_extension("tmp"), None);
            self.discarded.insert(path, file.map(Arc::downgrade));
        }
    }

    fn trash_path(&self, path: &Path) -> PathBuf {
        self.volume.trash_for(path).join(trash_name(path))
    }

    /// Sends a file that nothing reads to the trash, at the next tick.
    pub(crate) fn throw_away(&mut self, path: PathBuf) {
        self.discarded.insert(path, None);
    }

    pub(crate) fn move_to_trash(&mut self) -> disk::Result<()> {
        if self.discarded.is_empty() {
            return Ok(());
        }
        let disk = self.volume.disk();
        for path in self.discarded.keys() {
            let target = self.trash_path(path);
            match self
                .volume
                .with_reserve(Need::Vital, || disk.rename(path, &target))
            {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        // A file that came back after a power cut must not have had holes punched in it.
        for trash in self.volume.trashes() {
            disk.sync_dir(&trash)?;
        }
        disk.sync_dir(&self.volume.directory(Kind::Log))?;
        while let Some((path, in_use)) = self.discarded.first_key_value() {
            self.reclaim(self.trash_path(path), in_use.clone())?;
            self.discarded.pop_first();
        }
        Ok(())
    }

    /// Hands a file in the trash to the reclaimer.
    pub(crate) fn reclaim(
        &mut self,
        path: PathBuf,
        in_use: Option<Weak<dyn File>>,
    ) -> disk::Result<()> {
        let file = match self.volume.disk().open(&path, Access::DirectReadOnly) {
            Err(error) if error.is_not_found() => return Ok(()),
            opened => opened?,
        };
        // Files are allocated from the front and freed from the back, so their blocks come first.
        let stat = file.stat()?;
        let end = stat.allocated_bytes.max(file.data_end()?).min(stat.len);
        let range = 0..end.next_multiple_of(BLOCK_BYTES as u64);
        self.output.reclaim_jobs.push(ReclaimJob {
            path,
            range,
            unlink: true,
            in_use,
        });
        Ok(())
    }
}

/// `commitlog/NAME` becomes `commitlog-NAME`.
fn trash_name(path: &Path) -> String {
    let name = |path: Option<&Path>| {
        path.and_then(Path::file_name)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    format!("{}-{}", name(path.parent()), name(Some(path)))
}
