//! A histogram of times.

use std::ops::AddAssign;
use std::time::Duration;

/// The buckets' upper bounds. They include all of those in RocketMQ's `putMessageDistributeTime`.
const BOUNDS_MICROS: [u64; 27] = [
    50, 100, 150, 200, 300, 500, 750, 1_000, 1_500, 2_000, 3_000, 5_000, 7_500, 10_000, 15_000,
    20_000, 30_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000, 3_000_000, 4_000_000,
    5_000_000, 10_000_000,
];

#[derive(Clone, Copy, Default)]
pub(crate) struct Latency {
    /// The last has no upper bound.
    counts: [u64; BOUNDS_MICROS.len() + 1],
    sum_micros: u64,
    max_micros: u64,
}

impl Latency {
    pub(crate) fn record(&mut self, nanos: u64) {
        let micros = nanos / 1000;
        self.counts[BOUNDS_MICROS.partition_point(|&bound| bound < micros)] += 1;
        self.sum_micros += micros;
        self.max_micros = self.max_micros.max(micros);
    }

    pub(crate) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(crate) fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_micros)
    }

    pub(crate) fn max(&self) -> Duration {
        Duration::from_micros(self.max_micros)
    }

    /// Each bound, with the number of times that were within it.
    pub(crate) fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_MICROS
            .into_iter()
            .zip(self.counts)
            .scan(0, |within, (bound, count)| {
                *within += count;
                Some((Duration::from_micros(bound), *within))
            })
    }

    /// Estimated along a straight line through its bucket. `None` if nothing was recorded.
    pub(crate) fn quantile(&self, share: f64) -> Option<Duration> {
        let rank = self.count() as f64 * share;
        let (mut low, mut below) = (Duration::ZERO, 0);
        for (bound, within) in self.buckets().chain([(self.max(), self.count())]) {
            if within > below && within as f64 >= rank {
                let part = (rank - below as f64) / (within - below) as f64;
                return Some(low + bound.min(self.max()).saturating_sub(low).mul_f64(part));
            }
            (low, below) = (bound, within);
        }
        None
    }
}

impl AddAssign for Latency {
    fn add_assign(&mut self, more: Self) {
        for (count, more) in self.counts.iter_mut().zip(more.counts) {
            *count += more;
        }
        self.sum_micros += more.sum_micros;
        self.max_micros = self.max_micros.max(more.max_micros);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_follow_the_times_and_never_pass_the_longest() {
        let mut latency = Latency::default();
        assert_eq!(latency.quantile(0.5), None);
        (1..=1000).for_each(|micros| latency.record(micros * 1000));
        let micros = |latency: &Latency, share| latency.quantile(share).unwrap().as_micros();
        assert_eq!(
            [0.5, 0.99, 1.0].map(|share| micros(&latency, share)),
            [500, 990, 1000]
        );
        latency.record(60_000_000_000);
        assert_eq!(micros(&latency, 1.0), 60_000_000);
    }
}
