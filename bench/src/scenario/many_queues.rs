//! The same closed loop on topics of more and more queues.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};

use super::producer::Sends;
use super::rounds::{Limits, Round, Rounds};
use crate::report::{Report, ScenarioSettings, Step};
use crate::{cluster, options};

#[derive(Args)]
#[command(mut_arg("queues", |queues| queues.help("The most queues on each broker [default: 10000]")))]
pub(crate) struct Options {
    #[command(flatten)]
    sends: Sends,

    /// The counts of queues to measure first
    #[arg(
        long,
        value_name = "COUNT,...",
        value_delimiter = ',',
        default_value = "8,100,1000"
    )]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    from: Vec<u32>,

    /// How long to measure each count
    #[arg(short, long, value_name = "TIME", default_value = "5s")]
    #[arg(value_parser = options::positive_duration)]
    duration: Duration,

    #[command(flatten)]
    limits: Limits,
}

const MOST_QUEUES: u32 = 10_000;

pub(crate) fn run(options: &Options) -> Result<Report> {
    let (sends, common) = (&options.sends, &options.sends.common);
    let most = sends.queues.unwrap_or(MOST_QUEUES);
    let fewer = options.from.iter().copied().filter(|&count| count < most);
    let mut rounds = Rounds::new(sends, &options.limits);
    let mut steps = Vec::new();
    let mut last = None;
    for count in fewer.chain([most]) {
        let topic = format!("{}-{count}q", common.topic);
        let brokers = cluster::for_producing(&common.namesrv, &topic, Some(count))?;
        let results = rounds.measure(&Round {
            topic: &topic,
            brokers: &brokers,
            rate: None,
            warm_up: sends.warm_up,
            duration: options.duration,
            messages: None,
        })?;
        let scenario = ScenarioSettings::ManyQueues(sends.recorded());
        let mut settings = sends.settings(&brokers, scenario);
        settings.topic = topic;
        steps.push(Step {
            rate: None,
            queues: settings.queues,
            results: results.clone(),
        });
        last = Some((settings, results));
        if rounds.is_spent() {
            break;
        }
    }
    let (settings, results) = last.context("no count of queues was measured")?;
    Ok(Report::new(common, settings, results).with_steps(steps))
}
