use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};

use super::producer::{Producer, Sends};
use crate::meter::Meter;
use crate::report::{Report, ScenarioSettings};
use crate::{load, options};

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
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let sends = &options.sends;
    let brokers = sends.find_brokers()?;
    let warm_up = options.messages.map_or(sends.warm_up, |_| Duration::ZERO);
    let duration = warm_up + options.duration;
    let (mut producer, mut links) = Producer::connect(sends, &brokers, options.rate, duration)?;
    if let Some(messages) = options.messages {
        producer.end_after(messages);
    }
    let period = producer.period();
    let mut meter = Meter::new(period.start + warm_up..period.end, sends.common.broker_pid)?;
    load::run(&mut producer, &mut links, &mut meter)?;
    let mut results = meter.finish(Instant::now())?;
    results.unsent = producer.unsent();
    let scenario = ScenarioSettings::Produce {
        in_flight: sends.in_flight,
        body_bytes: sends.body_bytes,
        rate: options.rate,
        warm_up_seconds: warm_up.as_secs_f64(),
    };
    Ok(Report::new(sends.settings(&brokers, scenario), results))
}
