//! Fires timers that are set to any time. The timer topic's index holds due times, so finding the next
//! ones reads no record. Only those are in memory; when they run out, the index is read again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::lock::Mutex;
use serde::{Deserialize, Serialize};

use super::copy_batch::CopyBatch;
use super::delivery::{self, BATCH_MESSAGES};
use super::records::{self, CANCEL_REACH, SWEEP_SPAN, TIMER_CANCELS, TIMER_TOPIC};
use super::sweep::{self, Batch, Key, Sweep, Wave};
use super::{LogAccess, RetryableError};
use crate::record::{Record, properties};
use crate::{Listed, Options, QueueKey, QueueOffset, Timestamp};

/// A delivered timer tells when it was stored, and when it fired.
const STORED_AT: &str = "TIMER_ENQUEUE_MS";
const FIRED_AT: &str = "TIMER_DEQUEUE_MS";
/// A step is added only while timers arrive already overdue. Dropping one can only cause repeats.
const MAX_STEPS: usize = 1024;
/// Cancellations are held only around their target's due time.
const MAX_CANCELLATIONS: usize = 1 << 21;
/// While a full batch fires, the shard gets so many turns to read the next and to serve its clients.
const TURNS_IN_BATCH: usize = 16;

pub struct Timers {
    state: Mutex<State>,
    settled: RefCell<TimerProgress>,
}

/// This says which timers have fired. They fire by due time and arrive by offset, so that is a
/// staircase.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TimerProgress {
    /// All timers below this offset have fired.
    pub(super) done_below: QueueOffset,
    /// For each step, the timers below its offset and up to its key have fired too. No step covers
    /// another.
    pub(super) steps: Vec<(QueueOffset, Key)>,
    /// Maps the hash of each target's name to the last due time that its cancellation reaches.
    cancellations: BTreeMap<u64, Timestamp>,
    /// Below this offset there may be cancellations of version 0.1.0, which a sweep could put behind
    /// their targets. If it is not known, the next scan sets it to the queue's end.
    sweep_from: Option<QueueOffset>,
}

struct State {
    queue: QueueKey,
    progress: TimerProgress,
    /// These are the first timers to fire among the offsets below `scanned`, with their sizes. Those
    /// of a sweep stay until it ends.
    soonest: BTreeMap<Key, u32>,
    capacity: usize,
    scanned: QueueOffset,
    /// If some did not fit, this has the first key and the lowest offset among those.
    left_out: Option<(Key, QueueOffset)>,
    sweep: Option<Sweep>,
    /// The next sweep waits for most of it.
    wave: Option<Wave>,
    /// These are the records of the sweep's next batch, which were read while the last one fired.
    read_ahead: Option<Vec<Vec<u8>>>,
    copies: CopyBatch,
    settled_at: Timestamp,
}

impl TimerProgress {
    pub(super) fn cancels(&self, timer: &Record<'_>, due: Timestamp) -> bool {
        if self.cancellations.is_empty() {
            return false;
        }
        let topic = records::unwrap(timer).map_or("", |message| message.topic);
        let key = timer.property(properties::UNIQUE_KEY);
        key.and_then(|key| self.cancellations.get(&records::timer_name(topic, key)))
            .is_some_and(|&reach| reach >= due)
    }

    pub(super) fn is_done(&self, key: Key) -> bool {
        key.1 < self.done_below
            || self
                .steps
                .iter()
                .any(|&(below, last)| key.1 < below && key <= last)
    }

    fn add_step(&mut self, below: QueueOffset, last: Key) {
        self.steps.retain(|&(end, key)| key > last || end > below);
        if self.steps.len() >= MAX_STEPS {
            self.steps.pop();
        }
        self.steps.push((below, last));
    }
}

impl Timers {
    pub(super) fn new(capacity: usize, progress: TimerProgress, options: &Options) -> Self {
        let state = State {
            queue: records::only_queue(TIMER_TOPIC),
            scanned: progress.done_below,
            progress: progress.clone(),
            soonest: BTreeMap::new(),
            capacity,
            left_out: None,
            sweep: None,
            wave: None,
            read_ahead: None,
            copies: CopyBatch::new(records::only_queue(TIMER_TOPIC), options),
            settled_at: Timestamp::default(),
        };
        Self {
            state: Mutex::new(state),
            settled: progress.into(),
        }
    }

    pub(super) fn progress(&self) -> TimerProgress {
        // Working it out takes a pass over the timers, so it is done here and not at each step.
        if let Some(mut state) = self.state.try_lock() {
            self.settle(&mut state);
        }
        self.settled.borrow().clone()
    }

    pub(super) fn is_waiting(&self, timer: &Listed) -> bool {
        !self.settled.borrow().is_done((timer.time, timer.offset))
    }

    /// Fires a batch of what is due, and says when to step again. Step also when the topic grows.
    pub async fn step(&self, log: &impl LogAccess) -> Result<Option<Timestamp>, RetryableError> {
        let state = &mut *self.state.lock().await;
        state.copies.send(log).await?;
        // The rest of the wave joins in, or it would need a second pass over the same blocks.
        if state.wave.take_if(|it| it.all_due <= log.now()).is_some() {
            state.end_sweep();
        }
        if state.sweep.is_none() {
            state.scan(log).await?;
            let (now, most) = (log.now(), state.batch_messages());
            let sweep_from = *state.progress.sweep_from.get_or_insert(state.scanned);
            // A clock that is set back must not prolong the wait.
            state.wave = (state.wave)
                .filter(|it| it.all_due < now + SWEEP_SPAN)
                .or_else(|| sweep::coming_wave(&state.soonest, sweep_from, now));
            if let Some(wave) = state.wave.filter(|it| now < it.mostly_due) {
                return Ok(Some(wave.mostly_due));
            }
            state.sweep = Sweep::plan(&state.soonest, sweep_from, state.scanned, now, most);
        }
        let is_firing = state.sweep.is_some();
        state.fire(log).await?;
        // Under steady load `progress` never finds the lock free.
        let now = log.now();
        if now.0.abs_diff(state.settled_at.0) >= 1000 {
            state.settled_at = now;
            self.settle(state);
        }
        if is_firing {
            return Ok(Some(now));
        }
        let first = state.soonest.first_key_value().map(|((due, _), _)| *due);
        Ok(first.or(state.left_out.map(|_| now)))
    }

    pub(super) async fn carry_forward(
        &self,
        log: &impl LogAccess,
        end: QueueOffset,
    ) -> Result<u64, RetryableError> {
        let mut bytes = 0;
        // The lock is given up between batches, so that timers go on firing.
        while self.settled.borrow().done_below < end {
            let state = &mut *self.state.lock().await;
            state.copies.send(log).await?;
            state.carry_batch(log, end).await?;
            bytes += state.copies.send(log).await?;
            if state.progress.done_below >= end {
                self.settle(state);
            }
        }
        Ok(bytes)
    }

    fn settle(&self, state: &mut State) {
        if !state.copies.is_idle() {
            return;
        }
        let waiting = state
            .soonest
            .keys()
            .map(|&(_, offset)| offset)
            .chain(state.left_out.map(|(_, lowest)| lowest));
        let progress = &mut state.progress;
        progress.done_below = progress
            .done_below
            .max(waiting.min().unwrap_or(state.scanned));
        progress
            .steps
            .retain(|&(below, _)| below > progress.done_below);
        self.settled.replace(progress.clone());
    }
}

impl State {
    /// Takes in the timers that are new, or all that wait if those in memory have run out.
    async fn scan(&mut self, log: &impl LogAccess) -> Result<(), RetryableError> {
        if self.soonest.is_empty()
            && let Some((_, lowest)) = self.left_out.take()
        {
            self.scanned = lowest;
        }
        loop {
            let from = self.scanned.max(self.progress.done_below);
            let found = delivery::list(log, &self.queue, from).await?;
            found
                .holes
                .iter()
                .for_each(|hole| delivery::lose(log, &self.queue, hole.clone()));
            found.listed.iter().for_each(|entry| self.admit(entry));
            self.scanned = found.next;
            if found.next >= found.bounds.end {
                return Ok(());
            }
        }
    }

    fn admit(&mut self, entry: &Listed) {
        let key = (entry.time, entry.offset);
        if self.progress.is_done(key) {
            return;
        }
        let spilled = if self.left_out.is_some_and(|(first, _)| key > first) {
            Some(key)
        } else {
            self.soonest.insert(key, entry.size);
            (self.soonest.len() > self.capacity)
                .then(|| self.soonest.pop_last())
                .flatten()
                .map(|(key, _)| key)
        };
        if let Some(key) = spilled {
            let (first, lowest) = self.left_out.unwrap_or((key, key.1));
            self.left_out = Some((first.min(key), lowest.min(key.1)));
        }
    }

    fn batch_messages(&self) -> usize {
        (self.capacity / 4).clamp(1, BATCH_MESSAGES)
    }

    /// Fires the sweep's next batch.
    async fn fire(&mut self, log: &impl LogAccess) -> Result<(), RetryableError> {
        let Some(batch) = self.sweep.as_ref().and_then(Sweep::peek) else {
            return Ok(());
        };
        let pieces = match self.read_ahead.take() {
            Some(pieces) => pieces,
            None => fetch(log, &self.queue, batch).await?,
        };
        let Some((batch, (below, last))) = self.sweep.as_mut().and_then(Sweep::pop) else {
            return Ok(());
        };
        let next = self.sweep.as_ref().and_then(Sweep::peek).cloned();
        let (queue, at_once) = (
            self.queue.clone(),
            self.batch_messages().div_ceil(TURNS_IN_BATCH),
        );
        // A read that fails is tried again, and reported, at the next step.
        let reading = async { fetch(log, &queue, next.as_ref()?).await.ok() };
        let firing = async {
            for (nth, (key, record)) in (1..).zip(self.records_of(log, &batch, &pieces)) {
                self.fire_one(log, key.0, &record);
                if nth % at_once == 0 {
                    log.sleep(Duration::ZERO).await;
                }
            }
            self.progress.add_step(below, last);
            self.copies.send(log).await
        };
        let (read, sent) = join(reading, firing).await;
        self.read_ahead = read;
        if next.is_none() {
            self.end_sweep();
            let cancellations = &mut self.progress.cancellations;
            // Their order is random, so one that is spent shows that a pass is worth its time.
            if (cancellations.values().next()).is_some_and(|&reach| reach < last.0) {
                cancellations.retain(|_, reach| *reach >= last.0);
            }
        }
        sent.map(drop)
    }

    fn end_sweep(&mut self) {
        self.read_ahead = None;
        if let Some(sweep) = self.sweep.take() {
            sweep.end(&mut self.soonest);
        }
    }

    /// Returns a batch's records by due time. A timer whose record is not in `pieces` is recorded as
    /// lost.
    fn records_of<'a>(
        &self,
        log: &impl LogAccess,
        batch: &Batch,
        pieces: &'a [Vec<u8>],
    ) -> Vec<(Key, Record<'a>)> {
        let mut records = pieces.iter().flat_map(|it| Record::all(it)).peekable();
        let mut timers = Vec::new();
        for key in batch.keys() {
            let record = records.next_if(|record| record.queue_offset() == key.1);
            match record {
                Some(record) => timers.push((key, record)),
                None => delivery::lose(log, &self.queue, key.1..key.1 + 1),
            }
        }
        timers.sort_by_key(|&(key, _)| key);
        timers
    }

    fn fire_one(&mut self, log: &impl LogAccess, time: Timestamp, record: &Record<'_>) {
        let cancellations = &mut self.progress.cancellations;
        if let Some(target) = record.property(TIMER_CANCELS) {
            if cancellations.len() >= MAX_CANCELLATIONS {
                return tracing::error!(
                    "a timer is not cancelled: {MAX_CANCELLATIONS} others are due within seconds of it"
                );
            }
            let topic = records::unwrap(record).map_or("", |message| message.topic);
            let (topic, unique_key) = target.split_once('+').unwrap_or((topic, target));
            cancellations.insert(
                records::timer_name(topic, unique_key),
                records::timer_due(record) + CANCEL_REACH,
            );
            return;
        }
        if !self.progress.cancels(record, time) {
            let times = [(STORED_AT, record.stored_at().0), (FIRED_AT, log.now().0)];
            self.copies.release(log, record, &times);
        }
    }

    async fn carry_batch(
        &mut self,
        log: &impl LogAccess,
        end: QueueOffset,
    ) -> Result<(), RetryableError> {
        // The sweep may hold timers that get new offsets now, so it is planned again.
        self.end_sweep();
        let from = self.progress.done_below;
        let found = delivery::list(log, &self.queue, from).await?;
        let keys = found
            .listed
            .iter()
            .map(|entry| ((entry.time, entry.offset), entry.size));
        let waiting: Vec<_> = keys
            .filter(|&(key, _)| key.1 < end && !self.progress.is_done(key))
            .collect();
        let batch = Batch::take(&mut waiting.iter().copied(), self.batch_messages());
        let pieces = fetch(log, &self.queue, &batch).await?;
        for key in batch.keys() {
            self.soonest.remove(&key);
        }
        for (_, record) in self.records_of(log, &batch, &pieces) {
            if records::is_unmarked_cancellation(&record) {
                self.progress.sweep_from = None;
            }
            self.copies.add_again(log, &record);
        }
        let listed_end = if found.next >= found.bounds.end {
            end
        } else {
            found.next.min(end)
        };
        self.progress.done_below = from.max(
            waiting
                .get(batch.len())
                .map_or(listed_end, |&((_, offset), _)| offset),
        );
        Ok(())
    }
}

/// Reads a batch's records, which then ascend by offset.
async fn fetch(
    log: &impl LogAccess,
    queue: &QueueKey,
    batch: &Batch,
) -> Result<Vec<Vec<u8>>, RetryableError> {
    let reads = (batch.runs()).map(|offsets| delivery::fetch_only(log, queue, offsets));
    let mut pieces = Vec::new();
    for outcome in join_all(reads).await {
        pieces.extend(outcome?);
    }
    Ok(pieces)
}
