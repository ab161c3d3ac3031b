//! Open loops at rising rates, to find the knee: the highest rate that is still served promptly.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use super::producer::Sends;
use super::rounds::{Limits, Round, Rounds};
use crate::options;
use crate::report::{Report, Results, ScenarioSettings, Step};

/// How often the gap above the knee is halved.
const REFINEMENTS: usize = 2;

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    sends: Sends,

    /// The first rate, which is doubled until the broker falls behind
    #[arg(long, value_name = "PER_SECOND", default_value_t = 2500)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    from: u32,

    /// A rate with a higher p99 than this is past the knee
    #[arg(long, value_name = "TIME", default_value = "100ms")]
    #[arg(value_parser = options::positive_duration)]
    p99_limit: Duration,

    /// How long to measure each rate
    #[arg(short, long, value_name = "TIME", default_value = "5s")]
    #[arg(value_parser = options::positive_duration)]
    duration: Duration,

    #[command(flatten)]
    limits: Limits,
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let sends = &options.sends;
    let brokers = sends.find_brokers()?;
    let scenario = ScenarioSettings::Sweep {
        sends: sends.recorded(),
        p99_limit_us: options.p99_limit.as_micros() as u64,
    };
    let settings = sends.settings(&brokers, scenario);
    let mut rounds = Rounds::new(sends, &options.limits);
    let mut search = Search::new(options.from);
    let mut steps = Vec::new();
    while let Some(rate) = search.next_rate() {
        let results = rounds.measure(&Round {
            topic: &sends.common.topic,
            brokers: &brokers,
            rate: Some(rate),
            warm_up: sends.warm_up,
            duration: options.duration,
            messages: None,
        })?;
        if rounds.is_spent() {
            break;
        }
        search.handle(rate, Outcome::of(&results, rate, options.p99_limit));
        steps.push(Step {
            rate: Some(rate),
            queues: settings.queues,
            results,
        });
    }
    steps.sort_by_key(|step| step.rate);
    let knee = steps.iter().find(|step| step.rate == search.knee());
    let mut results = knee.map(|step| step.results.clone()).unwrap_or_default();
    results.knee_per_second = search.knee();
    results.cut_short = rounds.is_spent();
    Ok(Report::new(&sends.common, settings, results).with_steps(steps))
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Prompt,
    /// The broker kept up, though not within the limit. That may have been one hiccup.
    Slow,
    Behind,
}

impl Outcome {
    fn of(results: &Results, rate: u32, p99_limit: Duration) -> Self {
        let p99 = results.latency_us.as_ref().map(|latency| latency.p99);
        match p99.filter(|_| results.kept_up(rate)) {
            Some(p99) if Duration::from_micros(p99) <= p99_limit => Self::Prompt,
            Some(_) => Self::Slow,
            None => Self::Behind,
        }
    }
}

/// Doubles the rate until the broker falls behind, and then closes in on the knee from above.
struct Search {
    /// `None` once the doubling is over.
    doubled: Option<u32>,
    refinements_left: usize,
    tried: Vec<(u32, Outcome)>,
}

impl Search {
    fn new(first: u32) -> Self {
        Self {
            doubled: Some(first),
            refinements_left: REFINEMENTS,
            tried: Vec::new(),
        }
    }

    fn next_rate(&self) -> Option<u32> {
        self.doubled.or_else(|| {
            let knee = self.knee().filter(|_| self.refinements_left > 0)?;
            let rates = self.tried.iter().map(|&(rate, _)| rate);
            let above = rates.filter(|&rate| rate > knee).min()?;
            Some(knee.midpoint(above)).filter(|&rate| rate > knee)
        })
    }

    fn handle(&mut self, rate: u32, outcome: Outcome) {
        self.tried.push((rate, outcome));
        match self.doubled {
            Some(_) => self.doubled = rate.checked_mul(2).filter(|_| outcome != Outcome::Behind),
            None => self.refinements_left -= 1,
        }
    }

    fn knee(&self) -> Option<u32> {
        let prompt = self
            .tried
            .iter()
            .filter(|(_, outcome)| *outcome == Outcome::Prompt);
        prompt.map(|&(rate, _)| rate).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(broker: fn(u32) -> Outcome) -> (Vec<u32>, Option<u32>) {
        let mut search = Search::new(100);
        while let Some(rate) = search.next_rate() {
            search.handle(rate, broker(rate));
        }
        (
            search.tried.iter().map(|tried| tried.0).collect(),
            search.knee(),
        )
    }

    #[test]
    fn goes_on_past_a_hiccup_and_closes_in_on_the_knee() {
        let found = search(|rate| match rate {
            200 | 520..=900 => Outcome::Slow,
            901.. => Outcome::Behind,
            _ => Outcome::Prompt,
        });
        assert_eq!(found, (vec![100, 200, 400, 800, 1600, 600, 500], Some(500)));
    }

    #[test]
    fn finds_no_knee_if_the_first_rate_is_too_much() {
        assert_eq!(search(|_| Outcome::Behind), (vec![100], None));
    }
}
