//! Chooses the ends and the ticks of the two axes.

const MAX_TIME_TICKS: f64 = 12.0;

/// Linear, in seconds. It always holds 0 and 1.
pub(super) struct TimeAxis {
    first: f64,
    last: f64,
}

impl TimeAxis {
    pub(super) fn holding(times: impl Iterator<Item = f64>) -> Self {
        let (first, last) = times.fold((0.0, 1.0), |(first, last), time| {
            (time.min(first), time.max(last))
        });
        Self { first, last }
    }

    /// From 0 at the left to 1 at the right.
    pub(super) fn share(&self, time: f64) -> f64 {
        (time - self.first) / (self.last - self.first)
    }

    pub(super) fn ticks(&self) -> impl Iterator<Item = f64> {
        let least = ((self.last - self.first) / MAX_TIME_TICKS).max(1.0);
        let decade = 10f64.powf(least.log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * decade);
        let step = steps.find(|&step| step >= least).unwrap_or(10.0 * decade);
        let counts = (self.first / step).ceil() as i64..=(self.last / step).floor() as i64;
        counts.map(move |count| count as f64 * step)
    }
}

/// Logarithmic, in microseconds, over whole powers of ten. It always holds 1 ms and 10 ms.
pub(super) struct LatencyAxis {
    lowest_power: i32,
    highest_power: i32,
}

impl LatencyAxis {
    pub(super) fn holding(latencies: impl Iterator<Item = f64>) -> Self {
        let powers = latencies.map(|micros| micros.max(1.0).log10());
        let (lowest, highest) = powers.fold((3.0, 4.0), |(lowest, highest), power| {
            (power.min(lowest), power.max(highest))
        });
        Self {
            lowest_power: lowest.floor() as i32,
            highest_power: highest.ceil() as i32,
        }
    }

    /// From 0 at the bottom to 1 at the top.
    pub(super) fn share(&self, micros: f64) -> f64 {
        (micros.max(1.0).log10() - f64::from(self.lowest_power))
            / f64::from(self.highest_power - self.lowest_power)
    }

    pub(super) fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.lowest_power..=self.highest_power).map(|power| 10f64.powi(power))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_ticks_are_round_and_include_zero() {
        let axis = TimeAxis::holding([-17.3, 42.0].into_iter());
        assert!(
            axis.ticks()
                .eq((-3..=8).map(|count| f64::from(count) * 5.0))
        );
        assert_eq!((axis.share(-17.3), axis.share(42.0)), (0.0, 1.0));
        assert!(TimeAxis::holding([].into_iter()).ticks().eq([0.0, 1.0]));
    }

    #[test]
    fn latency_spans_whole_powers_of_ten() {
        let axis = LatencyAxis::holding([450.0, 1_190_000.0].into_iter());
        assert!(axis.ticks().eq([1e2, 1e3, 1e4, 1e5, 1e6, 1e7]));
        assert_eq!(axis.share(1e4), 0.4);
        assert_eq!(LatencyAxis::holding([0.0].into_iter()).share(0.0), 0.0);
    }
}
