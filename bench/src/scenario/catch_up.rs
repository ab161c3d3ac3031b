//! Writes a backlog, and measures reading it. With several topics their records lie mingled in the
//! log, and one topic is read at a time.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use super::audit::Audit;
use super::consumer::{Consumer, Pulls, Reading};
use super::producer::{Producer, SendPlan, Sends};
use crate::cluster::{self, Broker, Offsets};
use crate::load::{self, Answer, Link, Next, Share, Workload};
use crate::meter::Meter;
use crate::options;
use crate::report::{Report, ScenarioSettings};

const INDEX_POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
#[command(mut_arg("warm_up", |warm_up| warm_up.help("How long to rest between writing and reading")))]
pub(crate) struct Options {
    #[command(flatten)]
    sends: Sends,

    #[command(flatten)]
    pulls: Pulls,

    /// The size of the backlog, over all topics
    #[arg(short, long, value_name = "COUNT", default_value_t = 1_000_000)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    messages: u64,

    /// Spread it over this many topics, named TOPIC-0 and so on
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=1000))]
    topics: u32,

    /// Read only this many of the topics [default: all]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    read: Option<u32>,

    /// Wait this long at most for the queues to show all that was acknowledged
    #[arg(long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = options::positive_duration)]
    patience: Duration,

    /// Fail if a message was lost, repeated, reordered or damaged
    #[arg(long, conflicts_with = "read")]
    verify: bool,
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let (sends, common) = (&options.sends, &options.sends.common);
    let name = |number| format!("{}-{number}", common.topic);
    let topics: Vec<_> = (0..options.topics).map(name).collect();
    let queues = sends.queues.or(Some(cluster::NEW_TOPIC_QUEUES));
    let mut brokers = Vec::new();
    for topic in &topics {
        brokers = cluster::for_producing(&common.namesrv, topic, queues)?;
    }
    let before = offsets_of(options, &topics, &brokers)?;
    let audit = fill(options, &topics, &brokers)?;
    thread::sleep(sends.warm_up);
    let backlog = backlog_since(options, &topics, &brokers, &before)?;

    let read = |topic| Consumer::new(common, &options.pulls, topic, Reading::Once, Share::WHOLE);
    let mut consumers: Vec<_> = topics
        .iter()
        .map(String::as_str)
        .zip(&backlog)
        .take(options.read.unwrap_or(options.topics) as usize)
        .map(read)
        .collect();
    let expected = match options.read {
        Some(_) => consumers.iter().map(Consumer::unread).sum(),
        None => options.messages,
    };
    let mut links = consumers[0].connect()?;
    let start = Instant::now();
    let period = start..start + options::MAX_DURATION;
    for consumer in &mut consumers {
        consumer.period = period.clone();
    }
    let mut meter = Meter::new(period, common.broker_pid)?;
    let queues_each = brokers.iter().map(|broker| broker.queues as usize).sum();
    let mut turns = TopicsInTurn {
        consumers,
        current: 0,
        queues_each,
        audit,
    };
    load::run(&mut turns, &mut links, &mut meter)?;

    let mut results = meter.finish(Instant::now())?;
    results.undelivered = expected.saturating_sub(results.messages);
    results.verification = turns.audit.map(|audit| audit.tally());
    let scenario = ScenarioSettings::CatchUp {
        backlog: options.messages,
        topics: options.topics,
        body_bytes: sends.body_bytes,
        batch: options.pulls.batch,
    };
    let mut settings = sends.settings(&brokers, scenario);
    (settings.topic, settings.connections) = (name(0), links.len());
    Ok(Report::new(common, settings, results))
}

fn fill(options: &Options, topics: &[String], brokers: &[Broker]) -> Result<Option<Audit>> {
    let (plan, mut links) = SendPlan::connect(&options.sends, brokers, topics, Share::WHOLE)?;
    let mut producer = Producer::start(plan, None, options::MAX_DURATION)?;
    producer.end_after(options.messages);
    if options.verify {
        producer.begin_audit()?;
    }
    let mut meter = Meter::new(producer.period(), options.sends.common.broker_pid)?;
    load::run(&mut producer, &mut links, &mut meter)?;
    let refusals = meter.finish(Instant::now())?.refusals;
    ensure!(
        refusals.is_empty(),
        "cannot write the backlog: the broker refused {}",
        refusals[0]
    );
    Ok(producer.audit)
}

fn offsets_of(options: &Options, topics: &[String], brokers: &[Broker]) -> Result<Vec<Offsets>> {
    let of = |topic: &String| {
        let offsets = cluster::for_consuming(&options.sends.common.namesrv, topic)?;
        ensure!(
            offsets.iter().map(|(broker, _)| broker).eq(brokers),
            "topic {topic:?} has other brokers or queues than the rest; give another --topic"
        );
        Ok(offsets)
    };
    topics.iter().map(of).collect()
}

/// What the queues have gained. RocketMQ indexes a message some time after acknowledging it.
fn backlog_since(
    options: &Options,
    topics: &[String],
    brokers: &[Broker],
    before: &[Offsets],
) -> Result<Vec<Offsets>> {
    let deadline = Instant::now() + options.patience;
    loop {
        let mut backlog = offsets_of(options, topics, brokers)?;
        let queues = backlog.iter_mut().flatten().flat_map(|(_, queues)| queues);
        let mut gained = 0_u64;
        for (queue, old) in queues.zip(before.iter().flatten().flat_map(|(_, queues)| queues)) {
            queue.start = old.end;
            gained = gained.saturating_add(queue.end.saturating_sub(queue.start));
        }
        if gained >= options.messages || Instant::now() >= deadline {
            return Ok(backlog);
        }
        thread::sleep(INDEX_POLL);
    }
}

/// Each topic's consumer has the links until it has read all.
struct TopicsInTurn<'a> {
    consumers: Vec<Consumer<'a>>,
    current: usize,
    queues_each: usize,
    audit: Option<Audit>,
}

impl Workload for TopicsInTurn<'_> {
    fn issue(&mut self, links: &mut [Link], meter: &mut Meter, now: Instant) -> Result<Next> {
        loop {
            let next = self.consumers[self.current].issue(links, meter, now)?;
            if self.current + 1 == self.consumers.len() || !links.iter().all(Link::is_idle) {
                return Ok(next);
            }
            self.current += 1;
        }
    }

    fn handle_answer(&mut self, answer: Answer<'_>, meter: &mut Meter) -> Result<()> {
        let first_queue = self.current * self.queues_each;
        self.consumers[self.current].count(&answer, meter, self.audit.as_mut(), first_queue)
    }

    fn progress(&self, now: Instant) -> f64 {
        let done = self.current as f64 + self.consumers[self.current].progress(now);
        done / self.consumers.len() as f64
    }
}
