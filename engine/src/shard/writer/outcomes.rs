//! Acknowledges what a write or a sync has covered, or refuses what it has failed.

use std::sync::Arc;

use super::Writer;
use crate::Now;
use crate::disk::DiskError;
use crate::index::{Index, Run, Segment};
use crate::shard::{AppendError, Event, Log, Origin, Outbox};

impl<A> Writer<A> {
    pub(in crate::shard) fn handle_wrote<R>(
        &mut self,
        result: Result<usize, DiskError>,
        now: Now,
        log: &mut Log,
        outbox: &mut Outbox<A, R>,
    ) {
        let file = self
            .files
            .front_mut()
            .expect("a file stays until its write ends");
        let before = file.written;
        let took = file.handle_wrote(result, self.options.sync_flush, now.steady);
        self.feed.note_written(file.start, file.written);
        outbox.events.push_back(Event::Wrote {
            bytes: file.written - before,
            took,
        });
        if file.failure.is_none() {
            self.acknowledge(log, outbox);
        }
    }

    pub(in crate::shard) fn handle_synced<R>(
        &mut self,
        result: Result<(), DiskError>,
        outbox: &mut Outbox<A, R>,
    ) {
        let file = self
            .files
            .front_mut()
            .expect("a file stays until its sync ends");
        file.handle_synced(result);
        while let Some((token, appended, _)) =
            self.unsynced.pop_front_if(|(.., end)| *end <= file.durable)
        {
            outbox
                .events
                .push_back(Event::Appended(token, Ok(appended)));
        }
    }

    /// Acknowledges what the followers have confirmed, and refuses what they will not.
    pub(super) fn follow_replication<R>(&mut self, log: &mut Log, outbox: &mut Outbox<A, R>) {
        if self.files.front().is_some_and(|it| it.failure.is_none()) {
            self.acknowledge(log, outbox);
        }
        match self.feed.refusal() {
            Some(AppendError::Closing) if !self.placed.is_empty() => self.files[0].abandon(),
            Some(refusal @ AppendError::Replication(_)) => {
                // The records stay, since a follower may have them, and appear once there are copies.
                let of_producers = self
                    .placed
                    .iter_mut()
                    .filter(|it| it.origin != Origin::Broker);
                for token in of_producers.filter_map(|it| it.token.take()) {
                    outbox
                        .events
                        .push_back(Event::Appended(token, Err(refusal.clone())));
                }
                self.refuse_waiting(&refusal, false, outbox);
            }
            _ => {}
        }
    }

    fn acknowledge<R>(&mut self, log: &mut Log, outbox: &mut Outbox<A, R>) {
        let file = &mut self.files[0];
        let safe_end = file.safe_end(&self.feed);
        let Some(Segment {
            index: Index::Memory(index),
            ..
        }) = log.segments.get_mut(&file.start)
        else {
            unreachable!("an open file's index is in memory");
        };
        let index = Arc::make_mut(index);
        while let Some(placed) = self
            .placed
            .pop_front_if(|placed| placed.file == file.start && placed.end <= safe_end)
        {
            let (key, queue) = log.queues.at(placed.slot);
            let first = placed.appended.queue_offset;
            let run = match queue
                .spans
                .last_run()
                .filter(|run| run.file == file.start && run.end() == first)
            {
                Some(run) => {
                    run.count += placed.records;
                    run.at
                }
                None => {
                    let at = index.begin_run(key.clone(), first);
                    queue.insert(Run {
                        file: file.start,
                        first,
                        count: placed.records,
                        at,
                    });
                    at
                }
            };
            let entries = self.placed_entries.drain(..placed.records as usize);
            entries.for_each(|entry| index.push(run, entry, Some(placed.stored_at)));
            index
                .keys
                .extend(self.placed_keys.drain(..placed.keys as usize));
            queue.bounds.end = queue.bounds.end.max(first + placed.records.into());
            queue.unreported = true;
            if !std::mem::replace(&mut queue.unannounced, true) {
                self.grown_slots.push(placed.slot);
            }
            file.acknowledged = placed.end;
            let Some(token) = placed.token else {
                continue;
            };
            if placed.origin == Origin::Broker && file.durable < placed.end {
                file.sync_now();
                self.unsynced
                    .push_back((token, placed.appended, placed.end));
            } else {
                outbox
                    .events
                    .push_back(Event::Appended(token, Ok(placed.appended)));
            }
        }
        for slot in self.grown_slots.drain(..) {
            let (key, queue) = log.queues.at(slot);
            queue.unannounced = false;
            outbox.events.push_back(Event::Grew(key.clone()));
            self.grew = true;
        }
    }

    /// Refuses all that follows a failed write or sync. No one has seen those queue offsets, so
    /// they are given out again, in a later file.
    pub(super) fn roll_back<R>(
        &mut self,
        cause: &Arc<DiskError>,
        log: &mut Log,
        outbox: &mut Outbox<A, R>,
    ) {
        let refusal = AppendError::Disk(Arc::clone(cause));
        for placed in self.placed.drain(..) {
            let (_, queue) = log.queues.at(placed.slot);
            queue.next = queue.bounds.end;
            let refuse = |token| Event::Appended(token, Err(refusal.clone()));
            outbox.events.extend(placed.token.map(refuse));
        }
        for (token, ..) in self.unsynced.drain(..) {
            outbox
                .events
                .push_back(Event::Appended(token, Err(refusal.clone())));
        }
        self.placed_entries.clear();
        self.placed_keys.clear();
        self.refuse_waiting(&refusal, true, outbox);
        for unwritten in &mut self.files {
            (unwritten.buffered, unwritten.closing) = (0, true);
        }
    }
}
