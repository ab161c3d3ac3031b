//! Tells an import or an export what it needs of the progress, and makes the progress that an import
//! leaves.

use std::collections::BTreeMap;

use super::Progress;
use super::records;
use crate::record::Record;
use crate::{LogOffset, QueueOffset, Timestamp};

impl Progress {
    /// All that lies before these offsets is finished with.
    pub(crate) fn starting_at(
        levels: BTreeMap<u32, QueueOffset>,
        [timer, half, note]: [QueueOffset; 3],
    ) -> Self {
        let mut progress = Self {
            levels,
            ..Self::default()
        };
        progress.timers.done_below = timer;
        progress.transactions.next_half = half;
        progress.transactions.next_note = note;
        progress
    }

    /// `first` holds the offsets by which its producer knows it.
    pub(crate) fn adopt_half(
        &mut self,
        half: &Record<'_>,
        first: (QueueOffset, LogOffset),
        now: Timestamp,
    ) {
        self.transactions.adopt(half, first, now);
    }

    pub(crate) fn next_of_level(&self, level: u32) -> QueueOffset {
        self.levels.get(&level).copied().unwrap_or_default()
    }

    /// Says whether the timer has neither fired nor met its cancellation.
    pub(crate) fn is_timer_pending(&self, timer: &Record<'_>) -> bool {
        let time = records::timer_time(timer);
        !self.timers.is_done((time, timer.queue_offset())) && !self.timers.cancels(timer, time)
    }

    /// Returns the halves that were open at the last save, and the offset from which it knew none.
    pub(crate) fn undecided_halves(&self) -> (BTreeMap<LogOffset, QueueOffset>, QueueOffset) {
        let transactions = &self.transactions;
        (transactions.undecided().collect(), transactions.next_half)
    }
}
