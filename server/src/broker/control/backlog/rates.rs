//! The last minute of each group in each topic, from samples of the shards' counters.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::Backlogs;
use crate::broker::consume::Deliveries;
use crate::broker::control::queues::traffic_of;
use crate::broker::traffic::Pair;
use crate::clock;

const INTERVAL: Duration = Duration::from_secs(5);
const WINDOW: Duration = Duration::from_secs(60);
/// A rate over less time would be mostly noise.
const SHORTEST_SPAN: Duration = Duration::from_secs(2);
/// Further pairs have no rates.
const MAX_PAIRS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct History {
    pairs: BTreeMap<Pair, Samples>,
}

#[derive(Default)]
struct Samples {
    recent: VecDeque<Sample>,
    /// The counters as they stood before all of those.
    before: Deliveries,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) at: Duration,
    /// The sum of the topic's queue ends.
    pub(super) stored: u64,
    pub(super) traffic: Deliveries,
}

/// What happened between two samples.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    pub(super) span: Duration,
    pub(super) stored: u64,
    pub(super) traffic: Deliveries,
}

impl History {
    /// The pairs that are left out are forgotten.
    fn note(&mut self, samples: impl Iterator<Item = (Pair, Sample)>) {
        let mut old = std::mem::take(&mut self.pairs);
        for (pair, sample) in samples.take(MAX_PAIRS) {
            let mut samples = old.remove(&pair).unwrap_or_default();
            let is_stale = |it: &mut Sample| sample.at.saturating_sub(it.at) >= WINDOW;
            while let Some(stale) = samples.recent.pop_front_if(is_stale) {
                samples.before = stale.traffic;
            }
            samples.recent.push_back(sample);
            self.pairs.insert(pair, samples);
        }
    }

    /// Up to `now`, from the oldest sample that is not before `not_before`.
    pub(super) fn flow(&self, pair: &Pair, not_before: Duration, now: Sample) -> Option<Flow> {
        let samples = &self.pairs.get(pair)?.recent;
        let then = samples.iter().find(|sample| sample.at >= not_before)?;
        let span = now.at.saturating_sub(then.at);
        (span >= SHORTEST_SPAN).then(|| Flow {
            span,
            stored: now.stored.saturating_sub(then.stored),
            traffic: now.traffic.since(then.traffic),
        })
    }

    /// The counts of about the last minute, with what came before a new pair's first sample.
    pub(super) fn lately(&self, pair: &Pair, now: Deliveries) -> Deliveries {
        match self.pairs.get(pair) {
            Some(samples) => now.since(samples.before),
            None if self.pairs.len() < MAX_PAIRS => now,
            None => Deliveries::default(),
        }
    }
}

impl Backlogs {
    pub(crate) async fn keep_sampling(&self) {
        loop {
            let at = clock::steady();
            let cursors = self.queues.cursors(None).await;
            let bounds = self.queues.bounds_of(cursors.keys()).await;
            let mut stored = BTreeMap::<Arc<str>, u64>::new();
            for (queue, bounds) in bounds {
                *stored.entry(queue.topic).or_default() += bounds.end.0;
            }
            let samples = cursors.into_iter().filter_map(|(pair, cursors)| {
                let (stored, traffic) = (*stored.get(&pair.1)?, traffic_of(&cursors));
                Some((
                    pair,
                    Sample {
                        at,
                        stored,
                        traffic,
                    },
                ))
            });
            self.history.borrow_mut().note(samples);
            let took = clock::steady() - at;
            tokio::time::sleep((took * 50).clamp(INTERVAL, WINDOW / 2)).await;
        }
    }

    /// Returns the messages a second that were handed to a group from a topic, which has reached `traffic`.
    pub(crate) fn delivery_rate(&self, pair: &Pair, traffic: Deliveries) -> f64 {
        let (at, stored) = (clock::steady(), 0);
        let history = self.history.borrow();
        let flow = history.flow(
            pair,
            Duration::ZERO,
            Sample {
                at,
                stored,
                traffic,
            },
        );
        flow.map_or(0.0, |it| it.traffic.messages as f64 / it.span.as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(second: u64, sent_back: u64) -> Sample {
        Sample {
            at: Duration::from_secs(second),
            stored: 1000 + 40 * second,
            traffic: Deliveries {
                sent_back,
                ..Deliveries::default()
            },
        }
    }

    #[test]
    fn a_burst_counts_from_the_start_and_for_a_minute() {
        let (mut history, pair) = (History::default(), Pair::default());
        assert_eq!(history.lately(&pair, sample(1, 7).traffic).sent_back, 7);
        for second in (5..=120).step_by(5) {
            history.note([(pair.clone(), sample(second, 7))].into_iter());
            let now = sample(second + 3, 7);
            let expected = if second < 65 { 7 } else { 0 };
            assert_eq!(history.lately(&pair, now.traffic).sent_back, expected);
            let flow = history.flow(&pair, Duration::ZERO, now).unwrap();
            assert_eq!(flow.stored, 40 * flow.span.as_secs());
            assert_eq!(flow.span.as_secs(), (second - 2).min(58));
        }
        let since = |second| history.flow(&pair, Duration::from_secs(second), sample(121, 7));
        assert_eq!(since(112).unwrap().span.as_secs(), 6);
        assert!(since(118).is_none(), "one second is too short");
    }
}
