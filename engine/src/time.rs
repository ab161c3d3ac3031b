//! The engine reads no clock: callers pass these in.

use std::ops::Add;
use std::time::Duration;

pub use ullage_record::Timestamp;

/// The wall clock has *jumped* if it was stepped by more than this.
pub(crate) const SMALL_STEP: Duration = Duration::from_secs(5);

/// This is one moment on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// This is for what is stored. It may jump either way.
    pub wall: Timestamp,
    /// This is for waiting: it is the time since some fixed moment of this run.
    pub steady: Duration,
}

impl Now {
    /// Returns what the wall clock would show at `later`, had it not jumped since this moment.
    pub(crate) fn carried_to(self, later: Self) -> Timestamp {
        self.wall + later.steady.saturating_sub(self.steady)
    }
}

/// Shows the two largest units, as in `3h 12m`.
pub fn human_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m {}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h {}m", s / 3600, s / 60 % 60),
        s => format!("{}d {}h", s / 86_400, s / 3600 % 24),
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self {
            wall: self.wall + span,
            steady: self.steady + span,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_turn_over_at_their_bounds() {
        let times = [999, 59_999, 60_000, 3_720_000, 90_000_000].map(Duration::from_millis);
        assert_eq!(
            times.map(human_duration),
            ["999ms", "59s", "1m 0s", "1h 2m", "1d 1h"]
        );
    }
}
