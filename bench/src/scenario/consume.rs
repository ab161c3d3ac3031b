//! Pulls what a topic holds, once or over and over.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;

use super::consumer::{Consumer, Pulls, Reading};
use crate::cluster;
use crate::load::{self, Share};
use crate::meter::Meter;
use crate::options::{self, Common, Threads};
use crate::report::{Report, ScenarioSettings, Settings};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    pulls: Pulls,

    /// Stop after this long, if the queues have not ended by then
    #[arg(short, long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = options::positive_duration)]
    duration: Duration,

    /// Begin a queue again when it has ended
    #[arg(long)]
    repeat: bool,

    /// With --repeat, how long to pull before measuring
    #[arg(
        short,
        long,
        value_name = "TIME",
        default_value = "2s",
        requires = "repeat"
    )]
    #[arg(value_parser = options::duration)]
    warm_up: Duration,

    #[command(flatten)]
    threads: Threads,
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let common = &options.common;
    let offsets = cluster::for_consuming(&common.namesrv, &common.topic)?;
    let (reading, warm_up) = match options.repeat {
        true => (Reading::OverAndOver, options.warm_up),
        false => (Reading::Once, Duration::ZERO),
    };
    let queues = offsets.iter().map(|(broker, _)| broker.queues).max();
    let threads = options
        .threads
        .count
        .min(common.connections)
        .min(queues.unwrap_or(1));
    let mut consumers = Vec::new();
    for share in Share::all(threads.into()) {
        let topic = (common.topic.as_str(), &offsets);
        let consumer = Consumer::new(common, &options.pulls, topic, reading, share);
        let links = consumer.connect()?;
        consumers.push((consumer, links));
    }
    ensure!(
        consumers.iter().any(|(consumer, _)| consumer.unread() > 0),
        "topic {:?} has no readable messages; run `produce` first",
        common.topic
    );

    let start = Instant::now();
    let end = start + warm_up + options.duration;
    for (consumer, _) in &mut consumers {
        consumer.period = start..end;
    }
    let mut meter = Meter::new(start + warm_up..end, common.broker_pid)?;
    load::run_shares(&mut consumers, &mut meter)?;
    let results = meter.finish(Instant::now())?;

    let scenario = ScenarioSettings::Consume {
        batch: options.pulls.batch,
        repeat: options.repeat,
    };
    let brokers = offsets.iter().map(|(broker, _)| broker);
    let connections = consumers.iter().map(|(_, links)| links.len()).sum();
    Ok(Report::new(
        common,
        Settings::new(common, brokers, connections, scenario),
        results,
    ))
}
