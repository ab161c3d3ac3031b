//! A histogram of times.

/// The buckets' upper bounds. They include all of those in RocketMQ's `putMessageDistributeTime`.
const BOUNDS_MICROS: [u64; 27] = [
    50, 100, 150, 200, 300, 500, 750, 1_000, 1_500, 2_000, 3_000, 5_000, 7_500, 10_000, 15_000,
    20_000, 30_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000, 3_000_000, 4_000_000,
    5_000_000, 10_000_000,
];

#[derive(Clone, Copy, Default)]
pub(in crate::broker) struct Latency {
    /// The last has no upper bound.
    counts: [u64; BOUNDS_MICROS.len() + 1],
    sum_micros: u64,
    max_micros: u64,
}

impl Latency {
    pub(in crate::broker) fn record(&mut self, nanos: u64) {
        let micros = nanos / 1000;
        self.counts[BOUNDS_MICROS.partition_point(|&bound| bound < micros)] += 1;
        self.sum_micros += micros;
        self.max_micros = self.max_micros.max(micros);
    }
}
