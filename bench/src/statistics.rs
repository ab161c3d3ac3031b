//! Percentiles of latencies, and the median of rounds.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Counts durations, in microseconds.
pub(crate) struct Latencies(Histogram<u64>);

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Percentiles {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

impl Latencies {
    pub(crate) fn with_digits(digits: u8) -> Self {
        Self(Histogram::new(digits).expect("up to five digits are allowed"))
    }

    pub(crate) fn record(&mut self, duration: Duration) {
        let recorded = self.0.record(duration.as_micros() as u64);
        recorded.expect("the histogram grows as needed");
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0 += &other.0;
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.len()
    }

    pub(crate) fn percentiles(&self) -> Option<Percentiles> {
        (!self.0.is_empty()).then(|| Percentiles {
            p50: self.0.value_at_quantile(0.5),
            p90: self.0.value_at_quantile(0.9),
            p99: self.0.value_at_quantile(0.99),
            p999: self.0.value_at_quantile(0.999),
            max: self.0.max(),
        })
    }
}

/// Picks one figure in milliseconds, which is not a number if nothing was counted.
pub(crate) fn millis(percentiles: Option<Percentiles>, pick: fn(Percentiles) -> u64) -> f64 {
    percentiles.map_or(f64::NAN, |it| pick(it) as f64 / 1e3)
}

impl fmt::Display for Percentiles {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p90, p99, p999, max] =
            [self.p50, self.p90, self.p99, self.p999, self.max].map(|micros| micros as f64 / 1e3);
        write!(
            out,
            "p50 {p50:.3}  p90 {p90:.3}  p99 {p99:.3}  p99.9 {p999:.3}  max {max:.3} ms"
        )
    }
}

/// An even count gives the mean of the middle two. There must be a value.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_is_the_middle_whatever_the_order() {
        assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([9.0, 1.0, 2.0, 4.0]), 3.0);
    }
}
