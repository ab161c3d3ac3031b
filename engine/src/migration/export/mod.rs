//! Writes a store on which RocketMQ 4.9 or 5 starts.
//!
//! It gets an `abort` file and no checkpoint, so that RocketMQ reads the whole log and builds its
//! key index. Its consume queues are written here, since it would build them wrongly wherever
//! a queue has expired or a topic was deleted.

mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use super::consume_queue::{self, Slot};
use super::log_copy::{self, Edits};
use super::new_files::NewFiles;
use super::numbering::Numbering;
use super::waiting::{self, TIMER_SLOT_MS, Waiting};
use super::{Advance, Destination, MigrationError, Result, Tally};
use crate::deferred::Progress;
use crate::deferred::records::{HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC, only_queue};
use crate::disk::Blocks;
use crate::housekeeping::Kind;
use crate::housekeeping::checkpoint::Checkpoint;
use crate::inspection::Inspection;
use crate::record::Record;
use crate::shard::Queues;
use crate::{Bounds, FileStart, LogOffset, QueueKey, QueueOffset, Timestamp, Volume, disk};
use survey::Source;

/// A store that has never had a file gets this size.
const USUAL_FILE_BYTES: u32 = 1 << 30;

pub struct Export {
    volume: Volume,
    file_bytes: u32,
    files: Vec<FileStart>,
    stored_bytes: u64,
    /// This is the first file that Ullage has not used.
    next_file: FileStart,
    last_stored_at: Timestamp,
    queues: Queues,
    progress: Progress,
}

/// A store that lacks only RocketMQ's JSON files, with what they need.
pub struct Exported {
    pub tally: Tally,
    /// Each delay level has the offset of its first undelivered message.
    pub levels: BTreeMap<u32, QueueOffset>,
    /// The halves from here on are open.
    pub next_half: QueueOffset,
    numberings: BTreeMap<QueueKey, Numbering>,
}

/// What the pass over the log has found.
#[derive(Default)]
struct Findings {
    edits: BTreeMap<FileStart, Edits>,
    damaged: BTreeMap<QueueKey, Vec<Range<QueueOffset>>>,
    in_first_file: BTreeSet<QueueKey>,
    waiting: Waiting,
    /// Open halves whose commit has made its copy.
    committed: BTreeSet<QueueOffset>,
}

impl Export {
    pub fn open(store: &Inspection) -> Result<Self> {
        let volume = store.volume().clone();
        let checkpoint = Checkpoint::load(&volume)?.unwrap_or_default();
        let (progress, _) = Progress::load(&volume)?;
        let file_bytes = match checkpoint.file_bytes == 0 && store.files().is_empty() {
            true => USUAL_FILE_BYTES,
            false => store.file_bytes,
        };
        let after_last = store.files().last().map_or(0, |last| last.0 + 1);
        // File 0 is never used, since the blanks of a consume queue point into it.
        let next = checkpoint.next_file.0.max(after_last).max(1);
        let mut export = Self {
            volume,
            file_bytes,
            files: Vec::new(),
            stored_bytes: 0,
            next_file: FileStart(next.next_multiple_of(file_bytes.into())),
            last_stored_at: checkpoint.last_stored_at,
            queues: Queues::default(),
            progress,
        };
        for saved in checkpoint.queues {
            export.queues.entry(saved.key).raise_to(saved.bounds);
        }
        for &start in store.files() {
            for (key, run) in export.source(start)?.into_iter().flat_map(|source| {
                export.files.push(start);
                export.stored_bytes += u64::from(source.index.summary.end);
                source.index.runs
            }) {
                export.queues.entry(key).insert(run);
            }
        }
        for (key, queue) in export.queues.iter_mut() {
            let end = queue.spans.stored().unwrap_or_default().end;
            queue.raise_to(Bounds {
                end,
                ..Bounds::default()
            });
            if !is_directory_name(&key.topic) {
                return Err(MigrationError::Topic(key.topic.to_string()));
            }
        }
        Ok(export)
    }

    pub fn bounds(&self, queue: &QueueKey) -> Bounds {
        let known = self.queues.get(queue.borrowed());
        known.map(|it| it.bounds).unwrap_or_default()
    }

    pub fn file_bytes(&self) -> u32 {
        self.file_bytes
    }

    /// What the log's files take of the disk. Most end in a hole.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    pub fn messages(&self) -> u64 {
        let queues = self.queues.iter();
        queues.map(|(_, it)| it.bounds.end - it.bounds.start).sum()
    }

    pub fn log_bytes(&self) -> u64 {
        self.files.len() as u64 * u64::from(self.file_bytes)
    }

    /// The oldest file of the log.
    pub fn first_file(&self) -> Option<PathBuf> {
        Some(self.volume.path(Kind::Log, *self.files.first()?))
    }

    pub fn run(
        &self,
        destination: &Destination,
        level_delays: &[Duration],
        now: Timestamp,
        advance: Advance<'_>,
    ) -> Result<Exported> {
        let mut findings = self.read_log(advance)?;
        let mut exported = Exported {
            tally: Tally::default(),
            levels: BTreeMap::new(),
            next_half: QueueOffset(0),
            numberings: self.number(&mut findings),
        };
        // RocketMQ finds no message at this place, and it is before all that are.
        let oldest = self.files.first().unwrap_or(&self.next_file);
        let blank = Slot {
            at: LogOffset(oldest.0.max(self.file_bytes.into()) - 1),
            size: 2,
            code: 0,
        };
        for (key, numbering) in &exported.numberings {
            let Range { start, end } = numbering.after();
            let directory = consume_queue::directory(destination.root(), key);
            consume_queue::begin(&destination.disk, &directory, start, blank)?;
            exported.tally.messages += end - start;
            exported.tally.lost_messages += numbering.lost();
        }
        for (start, edits) in std::mem::take(&mut findings.edits) {
            if let Some(source) = self.source(start)? {
                self.write_file(&source, edits, destination, level_delays, &mut exported)?;
            }
        }
        self.fill_missing_files(destination)?;
        self.write_waiting(&findings, destination, now, &mut exported)?;
        destination.write("abort", &[])?;
        Ok(exported)
    }

    fn read_log(&self, advance: Advance<'_>) -> Result<Findings> {
        let (undecided, next_half) = self.progress.undecided_halves();
        let open: BTreeSet<_> = undecided.values().copied().collect();
        let mut found = Findings::default();
        for &start in &self.files {
            let Some(source) = self.source(start)? else {
                continue;
            };
            let edits = self.survey(&source, |live, record| {
                let Some(record) = record else {
                    let holes = found.damaged.entry(live.queue.clone()).or_default();
                    return holes.push(live.offset..live.offset + 1);
                };
                if start == FileStart(0) && !found.in_first_file.contains(&live.queue) {
                    found.in_first_file.insert(live.queue.clone());
                }
                // Another shard's file may hold the copy, and come before the half's.
                if record.is_committed() {
                    found
                        .committed
                        .extend(undecided.get(&record.message().prepared_offset));
                }
                found.waiting.see(record, || match record.topic() {
                    HALF_TOPIC => live.offset >= next_half || open.contains(&live.offset),
                    _ => self.progress.is_timer_pending(record),
                });
            })?;
            found.edits.insert(start, edits);
            advance(self.file_bytes.into());
        }
        Ok(found)
    }

    fn number(&self, findings: &mut Findings) -> BTreeMap<QueueKey, Numbering> {
        let numberings = self.queues.iter().map(|(key, queue)| {
            let Bounds { start, end, .. } = queue.bounds;
            let mut holes = findings.damaged.remove(key).unwrap_or_default();
            holes.push(start..queue.spans.stored().map_or(end, |it| it.start));
            holes.extend(queue.spans.holes(end));
            let mut numbering = Numbering::new(start..end, holes);
            // A reader that meets a blank skips the rest of the file that it points into.
            if findings.in_first_file.contains(key) {
                numbering.start_from_zero();
            }
            (key.clone(), numbering)
        });
        numberings.collect()
    }

    fn write_file(
        &self,
        source: &Source,
        mut edits: Edits,
        destination: &Destination,
        level_delays: &[Duration],
        exported: &mut Exported,
    ) -> Result<()> {
        let live = self.live_messages(source)?;
        for run in live.chunk_by(|one, next| one.queue == next.queue) {
            let key = &run[0].queue;
            let numbering = &exported.numberings[key];
            let delay = level_delays.get(key.id as usize).or(level_delays.last());
            let delay = delay.filter(|_| &*key.topic == SCHEDULE_TOPIC);
            let mut slots = Vec::with_capacity(run.len());
            for message in run.iter().filter(|it| !numbering.is_hole(it.offset)) {
                let entry = message.entry;
                slots.push(Slot {
                    at: source.start.at(entry.position),
                    size: entry.size,
                    code: delay.map_or(entry.tag_hash.into(), |&it| (Timestamp(entry.time) + it).0),
                });
                let offset = numbering.of(message.offset);
                if offset != message.offset {
                    let from = u64::from(entry.position);
                    let (bytes, at) =
                        Blocks::read(&*source.log, from..from + u64::from(entry.size))?;
                    for record in Record::parse(&bytes[at..]).iter() {
                        record
                            .renumber(offset, |at, bytes| edits.patch(entry.position + at, bytes));
                    }
                }
            }
            let directory = consume_queue::directory(destination.root(), key);
            consume_queue::write(
                &destination.disk,
                &directory,
                numbering.of(run[0].offset),
                &slots,
            )?;
        }
        let (path, tally) = (source.log.path(), &mut exported.tally);
        Ok(edits.place(path, destination, source.start, self.file_bytes, tally)?)
    }

    /// RocketMQ needs every file number. It deletes by age from the front, so each such file gets
    /// the age of the one before.
    fn fill_missing_files(&self, destination: &Destination) -> disk::Result<()> {
        let nexts = self.files.iter().skip(1).chain([&self.next_file]);
        for (&start, next) in self.files.iter().zip(nexts) {
            for missing in (start.0..next.0).step_by(self.file_bytes as usize).skip(1) {
                let path = destination.log_file(FileStart(missing));
                let file = destination.disk.create_new(&path)?;
                log_copy::close(&*file, 0, self.file_bytes)?;
                destination
                    .disk
                    .copy_modified(&destination.log_file(start), &*file)?;
            }
        }
        Ok(())
    }

    fn write_waiting(
        &self,
        findings: &Findings,
        destination: &Destination,
        now: Timestamp,
        exported: &mut Exported,
    ) -> disk::Result<()> {
        for (key, numbering) in &exported.numberings {
            if &*key.topic == SCHEDULE_TOPIC {
                let level = key.id.saturating_add(1);
                let next = numbering.of(self.progress.next_of_level(level));
                exported.tally.pending_delays += numbering.after().end - next;
                exported.levels.insert(level, next);
            }
        }
        let log = |start| self.volume.path(Kind::Log, start);
        let stored_at = now.max(self.last_stored_at);
        let mut new_files = NewFiles::new(destination, self.next_file, self.file_bytes, stored_at);
        let [next_timer, next_half] =
            [TIMER_TOPIC, HALF_TOPIC].map(|it| exported.end_of(&only_queue(it)));
        exported.next_half = next_half;
        let tally = &mut exported.tally;
        // RocketMQ fires at the end of the slot that it is given.
        let slot_of =
            |due: Timestamp| Timestamp(due.0.saturating_sub(1) / TIMER_SLOT_MS * TIMER_SLOT_MS);
        let timers = findings
            .waiting
            .timers()
            .map(|it| (it, Some(slot_of(it.due))));
        let halves = findings
            .waiting
            .halves()
            .filter(|it| !findings.committed.contains(&it.offset));
        let mut first_slot = slot_of(now);
        for (waiter, slot) in timers.chain(halves.map(|it| (it, None))) {
            let (first, count) = match slot {
                Some(_) => (next_timer, &mut tally.pending_timers),
                None => (next_half, &mut tally.open_transactions),
            };
            let draft = waiting::handed_over(&waiter.read(log, self.file_bytes)?, slot);
            match draft
                .map(|draft| new_files.push(draft, first + *count))
                .transpose()?
            {
                Some(true) => *count += 1,
                _ => tally.lost_messages += 1,
            }
            first_slot = first_slot.min(slot.unwrap_or(first_slot));
        }
        new_files.leave_open()?;

        let next_timer = next_timer.0 as i64;
        let mut timercheck = [first_slot.0, 0, next_timer, next_timer]
            .map(i64::to_be_bytes)
            .concat();
        timercheck.resize(disk::BLOCK_BYTES, 0);
        destination.write("config/timercheck", &timercheck)
    }
}

impl Exported {
    /// Where a group that was at `offset` resumes.
    pub fn offset_of(&self, queue: &QueueKey, offset: QueueOffset) -> QueueOffset {
        let numbering = self.numberings.get(queue);
        numbering.map(|it| it.of(offset)).unwrap_or_default()
    }

    pub fn end_of(&self, queue: &QueueKey) -> QueueOffset {
        self.offset_of(queue, QueueOffset(u64::MAX))
    }

    /// The queues in which some messages have new offsets.
    pub fn renumbered(&self) -> impl Iterator<Item = &QueueKey> {
        let numberings = self.numberings.iter();
        numberings.filter_map(|(key, numbering)| numbering.moves().then_some(key))
    }
}

/// The broker takes no other topic, but a store may have been edited.
fn is_directory_name(topic: &str) -> bool {
    !["", ".", ".."].contains(&topic) && !topic.contains(['/', '\0'])
}
