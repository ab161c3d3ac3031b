//! Sends in a closed loop, or at a fixed rate.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use super::producer::Sends;
use super::rounds::{Limits, Round, Rounds};
use crate::options;
use crate::report::{Report, ScenarioSettings};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    sends: Sends,

    /// Send this many a second in all, and time each from when it was due (open loop)
    #[arg(short, long, value_name = "PER_SECOND")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,

    /// How long to measure
    #[arg(short, long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = options::positive_duration)]
    duration: Duration,

    /// Stop after this many sends, if that comes first, and have no warm-up
    #[arg(short, long, value_name = "COUNT", conflicts_with = "warm_up")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    messages: Option<u64>,

    #[command(flatten)]
    limits: Limits,
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let sends = &options.sends;
    let brokers = sends.find_brokers()?;
    let warm_up = options.messages.map_or(sends.warm_up, |_| Duration::ZERO);
    let results = Rounds::new(sends, &options.limits).measure(&Round {
        topic: &sends.common.topic,
        brokers: &brokers,
        rate: options.rate,
        warm_up,
        duration: options.duration,
        messages: options.messages,
    })?;
    let mut recorded = sends.recorded();
    recorded.warm_up_seconds = warm_up.as_secs_f64();
    let scenario = ScenarioSettings::Produce {
        sends: recorded,
        rate: options.rate,
    };
    let settings = sends.settings(&brokers, scenario);
    Ok(Report::new(&sends.common, settings, results))
}
