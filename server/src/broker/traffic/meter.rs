//! A running total that remembers its past, finely for a minute and coarsely for a day.

use std::time::Duration;

use super::Flow;

/// Every so many ticks a sample is taken that is kept for so many.
const TIERS: [(u64, u64); 4] = [(1, 7), (6, 66), (60, 420), (360, 9000)];

pub(crate) struct Meter {
    pub(crate) total: Flow,
    /// Oldest first, and never empty.
    samples: Vec<Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Duration,
    last_tick: u64,
    total: Flow,
}

/// What flowed in a span of time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub(crate) flow: Flow,
    pub(crate) length: Duration,
}

impl Meter {
    /// It stood at zero at that tick.
    pub(super) fn new(tick: u64, at: Duration) -> Self {
        let total = Flow::default();
        let last_tick = tick + TIERS[TIERS.len() - 1].1;
        Self {
            total,
            samples: vec![Sample {
                at,
                last_tick,
                total,
            }],
        }
    }

    pub(super) fn tick(&mut self, tick: u64, at: Duration) {
        let tiers = TIERS
            .iter()
            .filter(|(every, _)| tick.is_multiple_of(*every));
        let last_tick = tick + tiers.map(|&(_, kept)| kept).max().unwrap_or(0);
        self.samples.retain(|sample| sample.last_tick >= tick);
        self.samples.push(Sample {
            at,
            last_tick,
            total: self.total,
        });
    }

    /// Up to now, from the sample that is nearest to `length` ago.
    pub(crate) fn last(&self, length: Duration, now: Duration) -> Span {
        let age = |sample: &Sample| now.saturating_sub(sample.at);
        let nearest = self
            .samples
            .iter()
            .min_by_key(|it| age(it).abs_diff(length));
        nearest.map_or_else(Span::default, |sample| Span {
            flow: self.total - sample.total,
            length: age(sample),
        })
    }
}

impl Span {
    pub(crate) fn per_second(&self, count: impl Fn(&Flow) -> u64) -> f64 {
        count(&self.flow) as f64 / self.length.as_secs_f64().max(1.0)
    }

    pub(crate) fn messages_per_second(&self) -> f64 {
        self.per_second(|flow| flow.messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::traffic::TICK;

    #[test]
    fn three_days_take_few_samples_and_give_each_span_its_own_rate() {
        let (mut meter, ticks) = (Meter::new(0, Duration::ZERO), 3 * 8640);
        for tick in 1..=ticks {
            meter.total.messages += match ticks - tick {
                ..6 => 700,
                6..8640 => 100,
                _ => 9999,
            };
            meter.tick(tick, TICK * tick as u32);
            assert!(meter.samples.len() < 50);
        }
        let last = |seconds| meter.last(Duration::from_secs(seconds), TICK * ticks as u32);
        assert_eq!(last(60).messages_per_second(), 70.0);
        assert_eq!(last(3600).flow.messages, 36_000 + 3600);
        assert_eq!(last(86_400).flow.messages, 864_000 + 3600);
    }
}
