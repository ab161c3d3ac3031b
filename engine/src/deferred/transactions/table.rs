//! Keeps the table of open transactions. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::CheckRules;
use super::copies::Search;
use super::notes::Replay;
use crate::deferred::records::{HALF_ORIGIN, PRODUCER_GROUP};
use crate::record::Record;
use crate::time::SMALL_STEP;
use crate::{LogOffset, QueueOffset, Timestamp};

const IMMUNITY_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
/// This is longer than any group's name, so that a half's property cannot bloat the table.
const MAX_GROUP_BYTES: usize = 256;
/// This is RocketMQ's default `fileReservedTime`, past which it dead-letters a half.
const ADOPTED_MAX_IMMUNITY: Duration = Duration::from_hours(72);

/// This is the open halves, as of a point in each of the two topics.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::deferred) struct TransactionProgress {
    pub(in crate::deferred) next_half: QueueOffset,
    pub(in crate::deferred) next_note: QueueOffset,
    open: Vec<Half>,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Half {
    /// These are its first queue offset and log offset, by which its producer knows it.
    pub(super) id: QueueOffset,
    pub(super) log_offset: LogOffset,
    /// This says where it is now, if it was carried forward.
    pub(super) current: QueueOffset,
    pub(super) group: Arc<str>,
    pub(super) stored_at: Timestamp,
    pub(super) next_check: Timestamp,
    /// Only checks that were really sent count.
    pub(super) checks: u32,
    #[serde(rename = "fate")]
    pub(super) outcome: Option<Outcome>,
    /// This is set once the intent to commit is durable, since from then on the copy may exist.
    #[serde(rename = "landing")]
    pub(super) target: Option<CopyTarget>,
    /// This run has looked for the copy up to here, and goes on from here after a retryable error.
    #[serde(skip)]
    pub(super) searched: QueueOffset,
    /// It is dead-lettered at this time, which is set once this run has found it too old.
    #[serde(skip)]
    pub(super) deadline: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Outcome {
    Commit,
    Rollback,
    #[serde(rename = "giveUp")]
    DeadLetter,
}

/// This is a committed copy is in this queue of its topic, at this offset or later.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CopyTarget {
    pub(super) queue_id: u32,
    pub(super) from: QueueOffset,
    /// This is what the last search found. The evidence may have been retired since.
    #[serde(default)]
    pub(super) seen: Search,
}

pub(super) struct Table {
    next_half: QueueOffset,
    next_note: QueueOffset,
    /// Until the last run's resolutions are in, nothing here may be acted on, or saved.
    unrecovered: Option<TransactionProgress>,
    open: BTreeMap<QueueOffset, Half>,
    by_next_check: BTreeSet<(Timestamp, QueueOffset)>,
    /// Some task is working on these. Its notes come after the offset, and may not be reflected yet.
    claimed: BTreeMap<QueueOffset, QueueOffset>,
    /// Recovery notes the finished halves that had been carried, since a later copy may follow.
    finished: BTreeSet<QueueOffset>,
    /// This is the wall clock at the last step of this run.
    last_step: Option<Timestamp>,
}

impl TransactionProgress {
    /// Lists where each open half that is not rolled back was first in the log, and is now.
    pub(in crate::deferred) fn undecided(&self) -> impl Iterator<Item = (LogOffset, QueueOffset)> {
        let open = self.open.iter();
        open.filter(|half| half.outcome != Some(Outcome::Rollback))
            .map(|half| (half.log_offset, half.current))
    }

    /// Returns an offset past every known half. A copy may lie beyond those that have been read.
    pub(in crate::deferred) fn halves_end(&self) -> QueueOffset {
        let ends = self.open.iter().map(|half| half.current + 1);
        ends.fold(self.next_half, Ord::max)
    }

    /// The answer to a half's last check may have been lost with the last run, so it gets another.
    pub(super) fn leave_a_check(&mut self, max_checks: u32) {
        for half in &mut self.open {
            half.checks = half.checks.min(max_checks.saturating_sub(1));
        }
    }

    /// Opens a half that another broker stored. It is checked at once, unless it names its own time.
    pub(in crate::deferred) fn adopt(
        &mut self,
        record: &Record<'_>,
        (id, log_offset): (QueueOffset, LogOffset),
        now: Timestamp,
    ) {
        let rules = CheckRules {
            immunity: Duration::ZERO,
            interval: Duration::ZERO,
            answer_time: Duration::ZERO,
            max_checks: 0,
            max_age: ADOPTED_MAX_IMMUNITY,
        };
        self.open.push(Half {
            id,
            log_offset,
            ..Half::of(record, &rules, now)
        });
    }
}

impl Half {
    pub(super) fn of(record: &Record<'_>, rules: &CheckRules, now: Timestamp) -> Self {
        let origin = record.property(HALF_ORIGIN).and_then(|text| {
            let mut numbers = text.split(' ').map(|number| number.parse().ok());
            Some((
                QueueOffset(numbers.next()??),
                LogOffset(numbers.next()??),
                Timestamp(numbers.next()?? as i64),
            ))
        });
        let (id, log_offset, stored_at) = origin.unwrap_or((
            record.queue_offset(),
            record.log_offset(),
            record.stored_at(),
        ));
        let own_immunity = record
            .property(IMMUNITY_SECONDS)
            .and_then(|seconds| seconds.parse().ok());
        let immunity = own_immunity
            .map_or(rules.immunity, Duration::from_secs)
            .min(rules.max_age);
        let group = record.property(PRODUCER_GROUP).unwrap_or_default();
        // Store times stay in the future after the clock has been set back.
        let stored_at = stored_at.min(now);
        Self {
            id,
            log_offset,
            current: record.queue_offset(),
            group: group[..group.floor_char_boundary(MAX_GROUP_BYTES)].into(),
            stored_at,
            next_check: stored_at + immunity + Duration::from_millis(1),
            checks: 0,
            outcome: None,
            target: None,
            searched: QueueOffset(0),
            deadline: None,
        }
    }

    pub(super) fn origin(&self) -> String {
        format!("{} {} {}", self.id, self.log_offset.0, self.stored_at.0)
    }
}

impl Table {
    pub(super) fn new(progress: TransactionProgress) -> Self {
        Self {
            next_half: progress.next_half,
            next_note: progress.next_note,
            open: progress
                .open
                .iter()
                .map(|half| (half.id, half.clone()))
                .collect(),
            by_next_check: progress
                .open
                .iter()
                .map(|half| (half.next_check, half.id))
                .collect(),
            claimed: BTreeMap::new(),
            finished: BTreeSet::new(),
            last_step: None,
            unrecovered: Some(progress),
        }
    }

    pub(super) fn progress(&self) -> TransactionProgress {
        self.unrecovered
            .clone()
            .unwrap_or_else(|| TransactionProgress {
                next_half: self.next_half,
                next_note: self
                    .claimed
                    .values()
                    .copied()
                    .fold(self.next_note, Ord::min),
                open: self.open.values().cloned().collect(),
            })
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn next_half(&self) -> QueueOffset {
        self.next_half
    }

    pub(super) fn has_seen(&self, id: QueueOffset) -> bool {
        self.unrecovered.is_none() && id < self.next_half
    }

    pub(super) fn get(&self, id: QueueOffset) -> Option<&Half> {
        self.open.get(&id)
    }

    /// Returns the producer group of a half that has no outcome yet.
    pub(super) fn open_group(&self, id: QueueOffset) -> Option<Arc<str>> {
        let half = self.get(id).filter(|half| half.outcome.is_none())?;
        Some(Arc::clone(&half.group))
    }

    /// Adds the halves that were read up to `next`.
    pub(super) fn add(
        &mut self,
        halves: impl Iterator<Item = Half>,
        next: QueueOffset,
        replay: Option<&Replay>,
    ) {
        for half in halves {
            let (id, current) = (half.id, half.current);
            let before = self.open.get(&id).map_or(id, |half| half.current);
            let is_done = |replay: &Replay| {
                [id, before, current]
                    .into_iter()
                    .any(|at| replay.is_done(at))
            };
            if replay.is_some_and(is_done) || self.finished.contains(&id) {
                self.finished.extend((id != current).then_some(id));
                self.forget(id);
            } else if self.open.contains_key(&id) {
                // A copy of this run can be read before it is durable. Its carrier says when it is.
                if replay.is_some() {
                    self.update(id, |half| half.current = half.current.max(current));
                }
            } else if id == current
                || replay.is_some()
                    && self
                        .unrecovered
                        .as_ref()
                        .is_some_and(|saved| id >= saved.next_half)
            {
                // The copy of a half that was seen and is no longer open has been settled.
                self.by_next_check.insert((half.next_check, id));
                self.open.insert(id, half);
            }
        }
        self.next_half = next;
    }

    pub(super) fn recover(&mut self, replay: &Replay) {
        let is_done = |half: &&Half| replay.is_done(half.current) || replay.is_done(half.id);
        for id in Vec::from_iter(self.open.values().filter(is_done).map(|half| half.id)) {
            self.forget(id);
        }
        for (&id, &target) in &replay.intents {
            self.set_outcome(id, Outcome::Commit);
            self.update(id, |half| {
                let known = half.target.get_or_insert(target);
                known.from = known.from.min(target.from);
            });
        }
        self.next_note = replay.end;
        self.unrecovered = None;
        self.finished.clear();
    }

    /// Decides the half and makes it due at once, so that the next step finishes it if no one else
    /// does.
    pub(super) fn set_outcome(&mut self, id: QueueOffset, outcome: Outcome) {
        self.update(id, |half| {
            (half.outcome, half.next_check) = (Some(outcome), Timestamp(0))
        });
    }

    pub(super) fn update(&mut self, id: QueueOffset, change: impl FnOnce(&mut Half)) {
        if let Some(half) = self.open.get_mut(&id) {
            self.by_next_check.remove(&(half.next_check, id));
            change(half);
            self.by_next_check.insert((half.next_check, id));
        }
    }

    /// The half is finished, and its done record is at `note`.
    pub(super) fn remove(&mut self, id: QueueOffset, note: QueueOffset) {
        self.forget(id);
        self.next_note = self.next_note.max(note + 1);
    }

    pub(super) fn forget(&mut self, id: QueueOffset) {
        if let Some(half) = self.open.remove(&id) {
            self.by_next_check.remove(&(half.next_check, id));
        }
    }

    pub(super) fn claim(&mut self, id: QueueOffset) -> Option<Half> {
        let half = self
            .open
            .get(&id)
            .filter(|_| !self.claimed.contains_key(&id))?;
        self.claimed.insert(id, self.next_note);
        Some(half.clone())
    }

    pub(super) fn is_claimed(&self, id: QueueOffset) -> bool {
        self.claimed.contains_key(&id)
    }

    /// Lists the halves whose copy may exist.
    pub(super) fn copying(&self) -> Vec<QueueOffset> {
        let open = self.open.values();
        open.filter(|half| half.target.is_some())
            .map(|half| half.id)
            .collect()
    }

    pub(super) fn release(&mut self, id: QueueOffset) {
        self.claimed.remove(&id);
    }

    /// Checks that were set by a clock that was ahead must not wait for it to get there again.
    pub(super) fn follow_clock(&mut self, rules: &CheckRules, now: Timestamp) {
        let set_back = self.last_step.replace(now).map(|last| last.since(now));
        if set_back.is_some_and(|span| span <= SMALL_STEP) {
            return;
        }
        let latest = now + rules.max_age.max(rules.interval) + SMALL_STEP;
        for id in Vec::from_iter(self.open.keys().copied()) {
            self.update(id, |half| {
                let due = half.next_check - set_back.unwrap_or(half.stored_at.since(now));
                half.next_check = if due > latest { now } else { due };
                half.stored_at = half.stored_at.min(now);
            });
        }
    }

    /// Lists the unclaimed halves, each with when it is next due, soonest first.
    pub(super) fn schedule(&self) -> impl Iterator<Item = (Timestamp, QueueOffset)> {
        self.by_next_check
            .iter()
            .copied()
            .filter(|(_, id)| !self.claimed.contains_key(id))
    }

    pub(super) fn current_offsets(&self) -> impl Iterator<Item = QueueOffset> {
        self.open.values().map(|half| half.current)
    }

    pub(super) fn stored_below(&self, end: QueueOffset) -> Vec<QueueOffset> {
        self.open
            .range(..end)
            .filter(|(_, half)| half.current < end)
            .map(|(&id, _)| id)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_was_set_by_a_clock_that_was_ahead_comes_once_that_is_right() {
        let rules = CheckRules {
            immunity: Duration::from_secs(6),
            interval: Duration::from_secs(30),
            answer_time: Duration::from_secs(30),
            max_checks: 15,
            max_age: Duration::from_hours(72),
        };
        let (now, ahead) = (Timestamp(0), Timestamp(0) + Duration::from_hours(8760));
        for (stored_at, is_same_run) in [(ahead, true), (ahead, false), (now, true), (now, false)] {
            let half = Half {
                id: QueueOffset(0),
                log_offset: LogOffset(0),
                current: QueueOffset(0),
                group: "producers".into(),
                stored_at,
                next_check: ahead + rules.interval,
                checks: 0,
                outcome: None,
                target: None,
                searched: QueueOffset(0),
                deadline: None,
            };
            let mut table = Table::new(TransactionProgress {
                open: vec![half],
                ..TransactionProgress::default()
            });
            if is_same_run {
                table.follow_clock(&rules, ahead);
            }
            table.follow_clock(&rules, now);
            assert!(table.schedule().next().unwrap().0 <= now + rules.interval);
        }
    }
}
