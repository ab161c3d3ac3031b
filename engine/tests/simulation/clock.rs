//! Time, with a wall clock that jumps both ways.

use std::time::Duration;

use ullage_engine::{Now, Timestamp};

/// Shortly after 22:00 UTC, the hour of deletion.
const BEGINNING: Timestamp = Timestamp(1_700_000_000_000);

/// A jump so long that a broker must see it for what it is, also if it happens while it is stopped.
pub(crate) const WILD_JUMP: Duration = Duration::from_secs(400 * 24 * 3600);
/// Longer than any seed lasts, with all of its other jumps.
pub(crate) const AGES: Duration = Duration::from_secs(30 * 24 * 3600);
/// Store times and ages may be off by a step of the clock that is no longer than this.
pub(crate) const SMALL_STEP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Clock {
    steady: Duration,
    ahead: Duration,
    behind: Duration,
    stalled: Duration,
    /// What the wall clock showed before each time that it was set back.
    peaks: Vec<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    forward: Duration,
    peaks: usize,
}

impl Clock {
    pub(crate) fn now(&self) -> Now {
        Now {
            wall: BEGINNING + self.steady + self.ahead - self.behind,
            steady: self.steady,
        }
    }

    pub(crate) fn advance(&mut self, span: Duration, disk_is_stalled: bool) {
        self.steady += span;
        self.stalled += span * u32::from(disk_is_stalled);
    }

    /// It stands still while the disk does.
    pub(crate) fn disk_time(&self) -> Duration {
        self.steady - self.stalled
    }

    pub(crate) fn set_ahead(&mut self, span: Duration) {
        self.ahead += span;
    }

    pub(crate) fn set_back(&mut self, span: Duration) {
        self.peaks.push(self.now().wall);
        self.behind += span;
    }

    /// Makes up for every time that it was set back.
    pub(crate) fn catch_up(&mut self) {
        self.ahead += self.behind;
    }

    pub(crate) fn moment(&self) -> Moment {
        Moment {
            forward: self.steady + self.ahead,
            peaks: self.peaks.len(),
        }
    }

    /// A jump ahead counts: no broker can tell it from time spent switched off.
    pub(crate) fn passed_since(&self, moment: Moment) -> Duration {
        self.moment().forward - moment.forward
    }

    pub(crate) fn latest_since(&self, moment: Moment) -> Timestamp {
        self.peaks[moment.peaks..]
            .iter()
            .copied()
            .fold(self.now().wall, Ord::max)
    }
}
