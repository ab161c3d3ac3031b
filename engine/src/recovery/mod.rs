//! Opens a store: loads the indexes of sealed files, scans and seals the others, and works out
//! where each queue begins and ends.

mod options;
mod read_ahead;
pub(crate) mod scan;
pub(crate) mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

pub use options::Options;

use crate::deferred::records;
use crate::disk::{Access, DiskError, File};
use crate::housekeeping::checkpoint::{Checkpoint, SavedQueue};
use crate::housekeeping::seal::{self, Indexed};
use crate::housekeeping::{Kind, free_unused_space};
use crate::index::{Index, Segment};
use crate::queue::QueueRef;
use crate::replication::Identity;
use crate::shard::Queues;
use crate::{
    Allocator, Bounds, Catalog, FileStart, QueueKey, QueueOffset, SavedError, SegmentManager,
    ShardSeed, Volume, shard_of,
};
use scan::{Scan, Scanner};

/// This is a recovered store, in the parts that run on different threads.
pub struct Store {
    pub shards: Vec<ShardSeed>,
    pub allocator: Allocator,
    pub segment_manager: SegmentManager,
    pub catalog: Catalog,
    pub report: Report,
}

#[derive(Debug, Default)]
pub struct Report {
    /// The store had never been used.
    pub is_new: bool,
    pub files: usize,
    /// This says how many of them had to be scanned.
    pub scanned_files: usize,
    /// These messages at the front of a queue had not expired and are not there. Record their loss
    /// before the segment manager's first tick, which saves the queues' new starts.
    pub missing: Vec<(QueueKey, Range<QueueOffset>)>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "{0:?} holds a store that Ullage did not write, probably RocketMQ's, and was left as it is; \
         bring it in with `ullage store import SRC DST`, and set storePathRootDir to DST"
    )]
    Foreign(PathBuf),
    #[error(
        "storePathCommitLog names {0:?}, a log that Ullage did not write, probably RocketMQ's; after \
         `ullage store import`, set it as that command says, or remove it"
    )]
    ForeignLog(PathBuf),
    #[error("the import or export into {0:?} did not finish; run that command again")]
    Unfinished(PathBuf),
    #[error(
        "this store's log is in {link:?}, but storePathCommitLog is {log:?}; remove that setting, \
         or move the log's files there and remove {link:?}"
    )]
    LogElsewhere { link: PathBuf, log: PathBuf },
    #[error(
        "the log in {0:?} is another store's, or in use by another broker; stop that one, or give \
         each store its own storePathCommitLog"
    )]
    LogShared(PathBuf),
    #[error(
        "this store's log is not in {0:?}; mount its disk. If the log is gone for good, make an \
         empty file named ULLAGE there, and the broker starts without its messages"
    )]
    LogAway(PathBuf),
    #[error(
        "the log files in {path:?} are {found} bytes long, but mappedFileSizeCommitLog is \
         {configured}; set it to {found}"
    )]
    FileSize {
        path: PathBuf,
        found: u64,
        configured: u32,
    },
    #[error(transparent)]
    Saved(#[from] SavedError),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

struct Recovery<'a> {
    volume: &'a Volume,
    options: Options,
    segment_manager: SegmentManager,
    /// Each shard has its own.
    queues: Vec<Queues>,
    segments: BTreeMap<FileStart, Segment>,
    sealed_before: BTreeSet<FileStart>,
    /// The checkpoint says that the files have the configured size.
    size_is_known: bool,
    report: Report,
}

impl Store {
    /// `committed` holds the saved consumer offsets: no queue ends below one of them.
    pub fn open(
        volume: &Volume,
        options: Options,
        committed: impl IntoIterator<Item = (QueueKey, QueueOffset)>,
    ) -> Result<Self, OpenError> {
        if Identity::is_saved(volume)? {
            volume.feed().repairs().note_replica();
        }
        let checkpoint = Checkpoint::load(volume)?;
        let names = volume.disk().list(&volume.directory(Kind::Log))?;
        let files: BTreeSet<FileStart> = names
            .iter()
            .filter_map(|name| FileStart::from_name(name))
            .collect();
        let is_new = checkpoint.is_none() && files.is_empty();
        if checkpoint.is_none() && !is_new {
            tracing::warn!("config/queues.json is missing; taking the queues' bounds from the log");
        }
        let checkpoint = checkpoint.unwrap_or_default();
        if !files.is_empty() && ![0, options.file_bytes].contains(&checkpoint.file_bytes) {
            return Err(size_error(volume, checkpoint.file_bytes.into(), &options));
        }

        let after_last = files.last().map_or(0, |last| last.0 + 1);
        let next = checkpoint
            .next_file
            .0
            .max(after_last)
            .next_multiple_of(options.file_bytes.into());
        let catalog = Catalog::new(options.file_bytes, FileStart(next), volume.witness());
        let mut recovery = Recovery {
            volume,
            options,
            segment_manager: SegmentManager::new(
                volume.clone(),
                catalog.clone(),
                options,
                checkpoint.last_stored_at,
            ),
            queues: (0..options.shards).map(|_| Queues::default()).collect(),
            segments: BTreeMap::new(),
            sealed_before: checkpoint.sealed.into_iter().collect(),
            size_is_known: checkpoint.file_bytes == options.file_bytes,
            report: Report {
                is_new,
                ..Report::default()
            },
        };
        for saved in checkpoint.queues {
            recovery.queue(saved.key).raise_to(saved.bounds);
        }
        files
            .iter()
            .try_for_each(|&start| recovery.open_file(start))?;
        recovery.sweep()?;
        for (key, end) in committed {
            recovery.queue(key).raise_to(Bounds {
                end,
                ..Bounds::default()
            });
        }
        recovery.settle_bounds();

        let Recovery {
            segment_manager,
            queues,
            segments,
            report,
            ..
        } = recovery;
        let last_stored_at = segment_manager.last_stored_at();
        let seed = |(number, queues)| ShardSeed {
            number,
            options,
            queues,
            segments: segments.clone(),
            witness: volume.witness(),
            read_unit: volume.disk().read_unit(&volume.note()),
            feed: volume.feed().clone(),
            last_stored_at,
        };
        Ok(Self {
            shards: queues.into_iter().enumerate().map(seed).collect(),
            allocator: Allocator::new(volume.clone(), catalog.clone(), options.limits),
            segment_manager,
            catalog,
            report,
        })
    }
}

fn size_error(volume: &Volume, found: u64, options: &Options) -> OpenError {
    OpenError::FileSize {
        path: volume.directory(Kind::Log),
        found,
        configured: options.file_bytes,
    }
}

impl Recovery<'_> {
    fn queue(&mut self, key: QueueKey) -> &mut crate::shard::Queue {
        self.queues[key.shard(self.options.shards)].entry(key)
    }

    fn open_file(&mut self, start: FileStart) -> Result<(), OpenError> {
        let path = self.volume.path(Kind::Log, start);
        let is_imported = self.volume.imported(start).is_some();
        let log = self.volume.open_log(start)?;
        if log.data_end()? == 0 {
            free_unused_space(self.volume.disk(), &path, 0);
            self.segment_manager.throw_away(path);
            return Ok(());
        }
        let (len, file_bytes) = (log.stat()?.len, u64::from(self.options.file_bytes));
        if len != file_bytes && !self.size_is_known {
            return Err(size_error(self.volume, len, &self.options));
        }
        if len < file_bytes {
            tracing::warn!("{path:?} was cut short, to {len} bytes; keeping what is left");
            if !is_imported {
                log.set_len(file_bytes)?;
            }
        }
        let indexed = match seal::load(self.volume, start, &*log)? {
            Some(indexed) => indexed,
            None => self.scan_and_seal(start, log)?,
        };
        if !is_imported {
            free_unused_space(self.volume.disk(), &path, indexed.summary.used_bytes());
        }
        self.segment_manager.adopt(&indexed)?;
        self.volume.feed().note_recovered(start, &indexed);
        for (key, run) in indexed.runs {
            self.queue(key).insert(run);
        }
        self.segments.insert(start, indexed.segment);
        self.report.files += 1;
        for queues in &mut self.queues {
            queues.fold_within(self.options.max_spans(), &self.segments);
        }
        Ok(())
    }

    fn scan_and_seal(
        &mut self,
        start: FileStart,
        log: Arc<dyn File>,
    ) -> Result<Indexed, OpenError> {
        let was_sealed = self.sealed_before.contains(&start);
        if was_sealed {
            tracing::warn!(
                "an index of {:?} is missing or damaged; rebuilding it",
                log.path()
            );
        }
        // What a killed broker wrote may be readable and yet not durable. Nothing is served before it is.
        log.sync()?;
        let end_so_far = |key: QueueRef<'_>| {
            let queue = self.queues[shard_of(key.topic, key.id, self.options.shards)].get(key);
            let end = queue.map(|queue| {
                queue
                    .spans
                    .stored()
                    .map_or(queue.bounds.start, |stored| stored.end)
            });
            Some(end.unwrap_or_default())
        };
        let scan = Scanner::new(&*log, start, &self.options, was_sealed)?
            .of(self.volume)
            .with_old_index(self.volume)?
            .reading_ahead(&log)
            .run(&end_so_far)?;
        self.report.scanned_files += 1;
        self.keep_named_halves_used(start, &scan)?;
        let mut summary = scan.index.summary(scan.end);
        if summary.newest == crate::Timestamp::default() {
            // What could not be read is kept as long as the records before it.
            summary.newest = self.segment_manager.last_stored_at();
            summary.oldest = summary.newest;
        }
        let index = Arc::new(scan.index);
        let segment = Segment {
            start,
            log,
            checksum: self.volume.checksum(start),
            index: Index::Memory(Arc::clone(&index)),
        };
        match seal::seal(
            self.volume,
            &segment,
            &index,
            summary,
            self.options.file_bytes,
        ) {
            // The segment manager tries again; until then the index stays in memory.
            Err(error) if error.is_full() => Ok(Indexed {
                segment: Segment {
                    log: self.volume.on_demand(segment.log.path().to_owned()),
                    ..segment
                },
                summary,
                runs: index.runs(start),
            }),
            sealed => Ok(sealed?),
        }
    }

    /// A bad sector can hide the last half messages and spare their resolutions. A new half at such an
    /// offset would take that resolution for its own. The end is saved now, since a file that has been
    /// sealed is not scanned again.
    fn keep_named_halves_used(&mut self, start: FileStart, scan: &Scan) -> Result<(), OpenError> {
        let Some(named) = scan.last_named_half else {
            return Ok(());
        };
        let key = records::only_queue(records::HALF_TOPIC);
        let runs = scan.index.runs(start).into_iter();
        let ends = runs.filter_map(|(queue, run)| (queue == key).then(|| run.end()));
        let queue = self.queue(key.clone());
        let mut ends = ends
            .chain(queue.spans.stored().map(|it| it.end))
            .chain([queue.bounds.end]);
        if ends.any(|end| end > named) {
            return Ok(());
        }
        let bounds = Bounds {
            end: named + 1,
            ..Bounds::default()
        };
        queue.raise_to(bounds);
        let mut checkpoint = Checkpoint::load(self.volume)?.unwrap_or_default();
        checkpoint.queues.push(SavedQueue { key, bounds });
        Ok(checkpoint.save(self.volume)?)
    }

    /// Picks up the trash that the last run left, and adds the indexes that are unfinished or have
    /// no log file.
    fn sweep(&mut self) -> Result<(), OpenError> {
        let disk = self.volume.disk();
        for kind in [Kind::QueueIndex, Kind::KeyIndex] {
            let directory = self.volume.directory(kind);
            for name in disk.list(&directory)? {
                let start = FileStart::from_name(name.trim_end_matches(".tmp"));
                let is_unfinished = name.ends_with(".tmp");
                if start.is_some_and(|start| is_unfinished || !self.segments.contains_key(&start)) {
                    self.segment_manager.throw_away(directory.join(name));
                }
            }
        }
        for trash in self.volume.trashes() {
            disk.sync_dir(&trash)?;
            for name in disk.list(&trash)? {
                let path = trash.join(name);
                // A stop leaves each shard's next file here, allocated and never written.
                let end = disk
                    .open(&path, Access::DirectReadOnly)
                    .and_then(|it| it.data_end());
                if end.is_ok_and(|end| end == 0) {
                    free_unused_space(disk, &path, 0);
                }
                if let Err(error) = self.segment_manager.reclaim(path, None) {
                    tracing::warn!("{error}; leaving it in the trash");
                }
            }
        }
        Ok(())
    }

    fn settle_bounds(&mut self) {
        for (key, queue) in self.queues.iter_mut().flat_map(Queues::iter_mut) {
            let before = queue.bounds;
            let stored = queue.spans.stored().unwrap_or(before.end..before.end);
            if stored.start > before.start {
                self.report
                    .missing
                    .push((key.clone(), before.start..stored.start));
            }
            queue.raise_to(Bounds {
                start: stored.start,
                end: stored.end,
                ..before
            });
            if let Some(first) = queue.spans.holes(queue.bounds.end).next() {
                let count: u64 = queue
                    .spans
                    .holes(queue.bounds.end)
                    .map(|hole| hole.end - hole.start)
                    .sum();
                tracing::warn!(
                    "{count} messages of {key} are missing, the first at offset {}; consumers will step over them",
                    first.start
                );
            }
            self.segment_manager
                .note_bounds([(key.clone(), queue.bounds)]);
        }
    }
}
