//! A bounded set of meters, by topic or by topic and group.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Flow;
use super::meter::Meter;

/// This also bounds the labels of the metrics.
pub(crate) const MAX_METERS: usize = 5000;

pub(crate) struct Meters<K> {
    pub(crate) all: Meter,
    /// A key keeps its place until it is deleted, so that its total never falls.
    pub(crate) by_key: BTreeMap<K, Meter>,
    /// What came for keys that had no place.
    others: Flow,
    last_tick: (u64, Duration),
}

impl<K> Default for Meters<K> {
    fn default() -> Self {
        Self {
            all: Meter::new(0, Duration::ZERO),
            by_key: BTreeMap::new(),
            others: Flow::default(),
            last_tick: (0, Duration::ZERO),
        }
    }
}

impl<K: Clone + Ord> Meters<K> {
    /// `None` stands for the keys that had no place.
    pub(crate) fn totals(&self) -> Vec<(Option<K>, Flow)> {
        let own = self
            .by_key
            .iter()
            .map(|(key, meter)| (Some(key.clone()), meter.total));
        let has_others = self.by_key.len() == MAX_METERS || self.others != Flow::default();
        own.chain(has_others.then_some((None, self.others)))
            .collect()
    }
    pub(crate) fn add(&mut self, key: K, flow: Flow) {
        self.all.total += flow;
        if self.by_key.len() < MAX_METERS || self.by_key.contains_key(&key) {
            let (tick, at) = self.last_tick;
            let meter = self.by_key.entry(key);
            meter.or_insert_with(|| Meter::new(tick, at)).total += flow;
        } else {
            self.others += flow;
        }
    }

    pub(super) fn tick(&mut self, at: Duration) {
        let tick = self.last_tick.0 + 1;
        self.last_tick = (tick, at);
        let meters = self.by_key.values_mut().chain([&mut self.all]);
        meters.for_each(|meter| meter.tick(tick, at));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_beyond_the_limit_are_counted_together() {
        let (mut meters, one) = (
            Meters::default(),
            Flow {
                requests: 1,
                messages: 1,
                bytes: 1,
            },
        );
        for key in (0..MAX_METERS + 3).chain([0]) {
            meters.add(key, one);
        }
        assert_eq!(
            (meters.by_key.len(), meters.others.messages),
            (MAX_METERS, 3)
        );
        assert_eq!(meters.by_key[&0].total.messages, 2);
        assert_eq!(meters.all.total.messages, MAX_METERS as u64 + 4);
    }
}
