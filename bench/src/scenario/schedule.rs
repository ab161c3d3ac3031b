//! The timetable of an open loop.

use std::time::{Duration, Instant};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// When each message of an open loop is due, however the broker is doing.
pub(super) struct Schedule {
    start: Instant,
    per_second: u32,
    taken: u64,
}

impl Schedule {
    pub(super) fn new(start: Instant, per_second: u32) -> Self {
        Self {
            start,
            per_second,
            taken: 0,
        }
    }

    /// Reckoned from the start, so that rounding does not add up.
    pub(super) fn next_due(&self) -> Instant {
        self.start + Duration::from_secs(self.taken) / self.per_second
    }

    pub(super) fn advance(&mut self) {
        self.taken += 1;
    }

    /// How many messages are due before `time` and have not been taken.
    pub(super) fn overdue(&self, time: Instant) -> u64 {
        let nanos = (time - self.start).as_nanos();
        let due = (nanos * u128::from(self.per_second)).div_ceil(NANOS_PER_SECOND);
        (due as u64).saturating_sub(self.taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_a_rate_that_does_not_divide_a_second() {
        let start = Instant::now();
        let end = start + Duration::from_secs(3);
        let mut schedule = Schedule::new(start, 70_001);
        assert_eq!(schedule.overdue(end), 210_003);
        while schedule.next_due() < end {
            schedule.advance();
        }
        assert_eq!(schedule.taken, 210_003);
        assert_eq!((schedule.next_due(), schedule.overdue(end)), (end, 0));
    }
}
