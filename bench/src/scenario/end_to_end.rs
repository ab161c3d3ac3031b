//! An open loop of sends beside long polls. A message is timed from when it was due until a
//! consumer has it, on one clock.

use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};

use super::consumer::{Consumer, Pulls, Reading};
use super::producer::{Producer, SendPlan, Sends};
use crate::load::{self, Answer, Link, Next, Share, Workload};
use crate::meter::Meter;
use crate::report::{Report, ScenarioSettings, Verification};
use crate::{cluster, options};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    sends: Sends,

    #[command(flatten)]
    pulls: Pulls,

    /// Send this many a second, and time each from when it was due
    #[arg(short, long, value_name = "PER_SECOND", default_value_t = 10_000)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    rate: u32,

    /// How long to measure
    #[arg(short, long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = options::positive_duration)]
    duration: Duration,

    /// After the last send, give up on what is missing once nothing has come for this long
    #[arg(long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = options::positive_duration)]
    patience: Duration,

    /// Fail if a message was lost, repeated, reordered or damaged
    #[arg(long)]
    verify: bool,
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let (sends, common) = (&options.sends, &options.sends.common);
    let brokers = sends.find_brokers()?;
    let offsets = cluster::for_consuming(&common.namesrv, &common.topic)?;
    let topic = (common.topic.as_str(), &offsets);
    let mut consumer = Consumer::new(
        common,
        &options.pulls,
        topic,
        Reading::WhatFollows,
        Share::WHOLE,
    );
    let topics = slice::from_ref(&common.topic);
    let (plan, mut links) = SendPlan::connect(sends, &brokers, topics, Share::WHOLE)?;
    let send_links = links.len();
    links.extend(consumer.connect()?);

    let mut producer = Producer::start(plan, Some(options.rate), sends.warm_up + options.duration)?;
    producer.begin_audit()?;
    let period = producer.period();
    consumer.period = period.start..period.end + options::MAX_DURATION;
    let mut meter = Meter::new(period.start + sends.warm_up..period.end, common.broker_pid)?;
    let mut both = SendsAndPulls {
        producer,
        consumer,
        send_links,
        patience: options.patience,
        last_news: period.start,
    };
    load::run(&mut both, &mut links, &mut meter)?;

    let mut results = meter.finish(Instant::now())?;
    results.unsent = both.producer.unsent();
    results.undelivered = both.tally().lost;
    results.verification = options.verify.then(|| both.tally());
    let scenario = ScenarioSettings::EndToEnd {
        sends: sends.recorded(),
        rate: options.rate,
        batch: options.pulls.batch,
    };
    let settings = sends.settings(&brokers, scenario);
    Ok(Report::new(common, settings, results))
}

struct SendsAndPulls<'a> {
    producer: Producer,
    consumer: Consumer<'a>,
    /// The producer's links come first.
    send_links: usize,
    patience: Duration,
    /// When a send was last answered, or one of this run's messages last came back.
    last_news: Instant,
}

impl SendsAndPulls<'_> {
    fn tally(&self) -> Verification {
        self.producer
            .audit
            .as_ref()
            .map(|audit| audit.tally())
            .unwrap_or_default()
    }
}

impl Workload for SendsAndPulls<'_> {
    fn issue(&mut self, links: &mut [Link], meter: &mut Meter, now: Instant) -> Result<Next> {
        let (sending, pulling) = links.split_at_mut(self.send_links);
        self.consumer.issue(pulling, meter, now)?;
        let next = self.producer.issue(sending, meter, now)?;
        if !matches!(next, Next::Finished) || !sending.iter().all(Link::is_idle) {
            return Ok(next);
        }
        // Reading to the end of each queue also finds a repeat of the last message.
        let has_all = self.tally().lost == 0 && self.consumer.unread() == 0;
        let deadline = self.last_news + self.patience;
        Ok(match has_all || now >= deadline {
            true => Next::Stop,
            false => Next::At(deadline),
        })
    }

    fn handle_answer(&mut self, answer: Answer<'_>, meter: &mut Meter) -> Result<()> {
        if answer.link < self.send_links {
            self.last_news = answer.arrived;
            return self.producer.settle(&answer, meter).map(drop);
        }
        self.consumer.take(&answer, meter, |queue, body, meter| {
            let audit = self.producer.audit.as_mut();
            if let Some(due) = audit.and_then(|audit| audit.receive(queue, body)) {
                meter.record(answer.arrived, answer.arrived - due, 1, body.len() as u64);
                self.last_news = answer.arrived;
            }
        })
    }

    fn progress(&self, now: Instant) -> f64 {
        self.producer.progress(now)
    }
}
