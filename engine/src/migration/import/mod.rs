//! Adopts a RocketMQ store, in one pass over its log, or in two if it has no consume queues.

mod dledger;
mod rebuild;
mod revive;
mod stock_store;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use revive::Popped;
pub use stock_store::{Ingest, StockStore};

use super::new_files::NewFiles;
use super::waiting::{self, TIMER_SLOT_MS, Waiting};
use super::{Advance, Destination, Result, Tally};
use crate::deferred::Progress;
use crate::deferred::records::{self, HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC, only_queue};
use crate::disk::Access;
use crate::housekeeping::checkpoint::{Checkpoint, SavedQueue};
use crate::housekeeping::imported::Imported;
use crate::housekeeping::seal;
use crate::index::{Index, Segment};
use crate::leases::Place;
use crate::record::{Checksum, Record};
use crate::recovery::scan::Builder;
use crate::retention::Ledger;
use crate::{Bounds, FileStart, LogOffset, QueueKey, QueueOffset, Timestamp, Volume, disk};
use rebuild::Rebuilt;
use revive::{ReviveLog, is_revive};
use walk::Walk;

const WAITING_TOPICS: [&str; 4] = [SCHEDULE_TOPIC, TIMER_TOPIC, HALF_TOPIC, records::OP_TOPIC];

/// What RocketMQ's JSON files say.
pub struct StockMetadata {
    /// The topics to take, each with its number of queues. Those that hold waiting messages are
    /// always taken.
    pub topics: BTreeMap<String, u32>,
    /// Each delay level has the offset of its first undelivered message.
    pub levels: BTreeMap<u32, QueueOffset>,
    /// RocketMQ has finished with the halves before this one, or has appended them again.
    pub next_half: QueueOffset,
    /// Each queue of the revive topic has the offset of the last checkpoint that was dealt with.
    pub revived: BTreeMap<QueueKey, QueueOffset>,
    /// A queue of which neither the log nor an index has a trace ends here.
    pub ends: BTreeMap<QueueKey, QueueOffset>,
}

/// A store that lacks only RocketMQ's JSON files.
pub struct ImportedStore {
    pub volume: Volume,
    pub bounds: BTreeMap<QueueKey, Bounds>,
    pub tally: Tally,
    /// This counts each topic's records that stay behind because their queue is gone.
    pub unlisted: BTreeMap<String, u64>,
    /// This is what the revive log says of POP groups.
    pub popped: BTreeMap<Place, Popped>,
}

struct Import<'a> {
    store: &'a StockStore,
    destination: &'a Destination,
    result: ImportedStore,
    waiting: Waiting,
    checkpoint: Checkpoint,
}

impl StockStore {
    pub fn import(
        &mut self,
        destination: &Destination,
        metadata: &StockMetadata,
        now: Timestamp,
        advance: Advance<'_>,
    ) -> Result<ImportedStore> {
        self.refuse_running()?;
        let converted = destination.log_directory().join("converted");
        let converts = self.is_dledger();
        if converts {
            self.convert_entry_files(destination, &converted, advance)?;
        }
        if self.lacks_queues() {
            let is_wanted = |topic: &str| {
                metadata.topics.contains_key(topic) || WAITING_TOPICS.contains(&topic)
            };
            let rebuilt = Rebuilt::read(self, is_wanted, advance)?;
            (self.dispatched, self.rebuilt) = (rebuilt.end, Some(rebuilt));
        }
        let imported = self.queue_starts(metadata)?;
        let checkpoint = Checkpoint {
            file_bytes: self.file_bytes,
            next_file: imported.below,
            ..Checkpoint::default()
        };
        let disk = destination.lock_store()?;
        let volume = Volume::for_import(disk, destination.root(), imported.clone())?;
        let mut import = Import {
            store: self,
            destination,
            result: ImportedStore {
                volume,
                bounds: BTreeMap::new(),
                tally: Tally::default(),
                unlisted: BTreeMap::new(),
                popped: BTreeMap::new(),
            },
            waiting: Waiting::default(),
            checkpoint,
        };
        import.take_log(&imported, ReviveLog::new(&metadata.revived), advance)?;
        for (key, &end) in &metadata.ends {
            let (start, known) = (end, import.result.bounds.entry(key.clone()));
            known.or_insert(Bounds {
                start,
                end,
                ..Bounds::default()
            });
        }
        import.take_waiting(metadata, now)?;
        if converts {
            dledger::remove_converted(&converted)?;
            let tally = &mut import.result.tally;
            tally.copied_files += std::mem::take(&mut tally.linked_files);
        }
        import.finish()
    }

    /// A deleted topic's records stay in the log, so only the index tells where a queue's present
    /// life begins.
    fn queue_starts(&self, metadata: &StockMetadata) -> disk::Result<Imported> {
        let undispatched = self.undispatched_from()?;
        let mut queues: BTreeMap<String, BTreeMap<u32, LogOffset>> = BTreeMap::new();
        let system = [TIMER_TOPIC, HALF_TOPIC, records::OP_TOPIC].map(|topic| (topic, 1));
        let topics = metadata
            .topics
            .iter()
            .map(|(topic, &count)| (&**topic, count));
        for (topic, count) in topics.chain(system).chain([(SCHEDULE_TOPIC, 0)]) {
            let starts = queues.entry(topic.to_owned()).or_default();
            starts.extend((0..count).map(|id| (id, undispatched)));
            starts.extend(self.rebuilt.iter().flat_map(|it| it.starts(topic)));
        }
        for (key, queue) in &self.queues {
            if let Some(starts) = queues.get_mut(&*key.topic) {
                let first = Some(queue.index.get(queue.start)?).filter(|slot| slot.is_message());
                starts.insert(
                    key.id,
                    first.map_or(undispatched, |slot| self.place(slot.at)),
                );
            }
        }
        let after_last = |last: &FileStart| FileStart(last.0 + u64::from(self.file_bytes));
        Ok(Imported {
            below: self.files.last().map(after_last).unwrap_or_default(),
            queues,
        })
    }
}

impl Import<'_> {
    fn take_log(
        &mut self,
        imported: &Imported,
        mut revive: ReviveLog<'_>,
        advance: Advance<'_>,
    ) -> Result<()> {
        let store = self.store;
        let (next_timer, timers_due_from) = store.timer_progress()?;
        let is_pending = |record: &Record<'_>| {
            record.topic() == HALF_TOPIC
                || record.queue_offset() >= next_timer
                || waiting::due_of(record) >= timers_due_from
        };
        let mut walk = Walk {
            store,
            imported,
            seen: BTreeMap::new(),
            unlisted: BTreeMap::new(),
        };
        let mut log_end = LogOffset(0);
        for &start in &store.files {
            let mut builder = Builder::default();
            let edits = walk.file(start, advance, |record, at| {
                if is_revive(record) {
                    revive.see(record, || is_pending(record));
                } else if at.is_some() {
                    self.waiting.see(record, || is_pending(record));
                }
                if let Some(at) = at {
                    builder.add(record, at, true);
                    self.result.tally.messages += 1;
                }
            })?;
            log_end = start.at(edits.end());
            if builder.index.is_empty() {
                continue;
            }
            let (source, target) = (store.path(start), self.destination.log_file(start));
            edits.place(
                &source,
                self.destination,
                start,
                store.file_bytes,
                &mut self.result.tally,
            )?;
            let (index, volume) = (Arc::new(builder.index), &self.result.volume);
            let summary = index.summary(edits.end());
            let segment = Segment {
                start,
                log: volume.disk().open(&target, Access::DirectReadOnly)?,
                checksum: Checksum::Body,
                index: Index::Memory(Arc::clone(&index)),
            };
            seal::seal(volume, &segment, &index, summary, store.file_bytes)?;
            self.checkpoint.sealed.push(start);
            self.checkpoint.last_stored_at = self.checkpoint.last_stored_at.max(summary.newest);
        }
        self.settle_bounds(&walk, log_end)?;
        self.result.tally.lost_messages += revive.unreadable;
        (self.result.unlisted, self.result.popped) = (walk.unlisted, revive.finish());
        Ok(())
    }

    fn settle_bounds(&mut self, walk: &Walk<'_>, log_end: LogOffset) -> disk::Result<()> {
        let ImportedStore { bounds, tally, .. } = &mut self.result;
        let of = |start, end| Bounds {
            start,
            end,
            ..Bounds::default()
        };
        for (key, queue) in &self.store.queues {
            if walk.imported.queues.contains_key(&*key.topic) {
                // After a power cut the index can be ahead of the log, and RocketMQ cuts it back.
                let is_cut = self.store.was_killed();
                let end = (queue.index).first_where(|slot| is_cut && slot.at >= log_end)?;
                bounds.insert(key.clone(), of(queue.start.min(end), end));
            }
        }
        for (topic, queues) in &walk.seen {
            for (&id, seen) in queues {
                let known = bounds.entry(QueueKey::new(&**topic, id));
                let known = known.or_insert(of(seen.start, seen.end));
                known.end = known.end.max(seen.end);
            }
        }
        let offsets: u64 = bounds.values().map(|it| it.end - it.start).sum();
        tally.lost_messages = offsets.saturating_sub(tally.messages);
        Ok(())
    }

    fn take_waiting(&mut self, metadata: &StockMetadata, now: Timestamp) -> Result<()> {
        let ImportedStore {
            volume,
            bounds,
            tally,
            ..
        } = &mut self.result;
        let (log, file_bytes) = (|start| self.store.path(start), self.store.file_bytes);
        let end_of = |topic| bounds.get(&only_queue(topic)).map(|it| it.end);
        let ends = [TIMER_TOPIC, HALF_TOPIC, records::OP_TOPIC].map(end_of);
        let mut levels = BTreeMap::new();
        for (key, bounds) in bounds
            .iter()
            .filter(|(key, _)| &*key.topic == SCHEDULE_TOPIC)
        {
            let level = key.id.saturating_add(1);
            let next = metadata.levels.get(&level).copied().unwrap_or_default();
            let next = next.clamp(bounds.start, bounds.end);
            tally.pending_delays += bounds.end - next;
            levels.insert(level, next);
        }
        let mut progress = Progress::starting_at(levels, ends.map(Option::unwrap_or_default));

        for half in self
            .waiting
            .halves()
            .filter(|it| it.offset >= metadata.next_half)
        {
            if let Some(record) = Record::parse(&half.read(log, file_bytes)?) {
                progress.adopt_half(&record, half.first, now);
                tally.open_transactions += 1;
            }
        }

        let Checkpoint {
            next_file,
            last_stored_at,
            ..
        } = &mut self.checkpoint;
        let mut new_files = NewFiles::new(
            self.destination,
            *next_file,
            file_bytes,
            now.max(*last_stored_at),
        );
        for timer in self.waiting.timers() {
            let due = Timestamp(timer.due.0.saturating_add(TIMER_SLOT_MS));
            let end = &mut bounds.entry(only_queue(TIMER_TOPIC)).or_default().end;
            let draft = waiting::handed_over(&timer.read(log, file_bytes)?, Some(due));
            match draft.map(|draft| new_files.push(draft, *end)).transpose()? {
                Some(true) => (*end, tally.pending_timers) = (*end + 1, tally.pending_timers + 1),
                _ => tally.lost_messages += 1,
            }
        }
        *next_file = new_files.close()?;
        Ok(progress.save(volume, None)?)
    }

    fn finish(mut self) -> Result<ImportedStore> {
        let queues = self.result.bounds.iter().map(|(key, &bounds)| SavedQueue {
            key: key.clone(),
            bounds,
        });
        self.checkpoint.queues = queues.collect();
        self.checkpoint.save(&self.result.volume)?;
        Ledger::default().save(&self.result.volume)?;
        Ok(self.result)
    }
}
