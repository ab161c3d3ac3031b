//! Decides how long a catch-up rests after each piece, so that producers keep the disk, the network and the CPU.

use std::time::Duration;

/// Beside producers, a rest is this many times as long as the piece took.
const RESTS_FOR_WORK: u32 = 4;
/// No rest brings the copy below this many bytes in a second: one copy is too few for long.
const MIN_RATE: f64 = (48 << 20) as f64;
/// Producers count as gone after this long.
const QUIET: Duration = Duration::from_secs(1);
/// The copy must outrun the producers, so each of their bytes lets it send this many without a rest.
const OUTRUN: u64 = 2;
/// A burst of sends that is long over hurries nothing.
const MAX_OWED_BYTES: u64 = 64 << 20;

pub(super) struct Pace {
    published_bytes: u64,
    published_at: Option<Duration>,
    owed_bytes: u64,
}

impl Pace {
    pub(super) fn new(published_bytes: u64) -> Self {
        Self {
            published_bytes,
            published_at: None,
            owed_bytes: 0,
        }
    }

    /// A piece of so many `bytes` took so long to read and send. `published_bytes` counts the leader's writes.
    pub(super) fn rest(
        &mut self,
        (bytes, took): (u64, Duration),
        published_bytes: u64,
        now: Duration,
    ) -> Duration {
        let new_bytes =
            published_bytes - std::mem::replace(&mut self.published_bytes, published_bytes);
        if new_bytes > 0 {
            self.published_at = Some(now);
        }
        let owed_bytes = (self.owed_bytes + OUTRUN * new_bytes).min(MAX_OWED_BYTES);
        self.owed_bytes = owed_bytes.saturating_sub(bytes);
        if self.owed_bytes > 0 || self.published_at.is_none_or(|at| now >= at + QUIET) {
            return Duration::ZERO;
        }
        let longest = Duration::from_secs_f64(bytes as f64 / MIN_RATE).saturating_sub(took);
        (took * RESTS_FOR_WORK).min(longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: f64 = (1 << 20) as f64;

    /// Returns the MiB that are copied in a second, by a copy that could do `most` beside sends of `ingest`.
    fn rate(most: f64, ingest: f64) -> f64 {
        let (mut pace, mut now) = (Pace::new(0), Duration::ZERO);
        let piece = (1 << 18, Duration::from_secs_f64(0.25 / most));
        for _ in 0..40_000 {
            now += piece.1;
            now += pace.rest(piece, (now.as_secs_f64() * ingest * MIB) as u64, now);
        }
        (10_000.0 / now.as_secs_f64()).round()
    }

    #[test]
    fn a_copy_gives_way_to_producers_and_still_outruns_them() {
        assert_eq!(rate(1000.0, 0.0), 1000.0);
        assert_eq!(rate(1000.0, 2.0), 200.0);
        assert_eq!(rate(100.0, 2.0), 48.0);
        assert_eq!(rate(1000.0, 300.0), 600.0);
        assert_eq!(rate(1000.0, 900.0), 1000.0);
    }
}
