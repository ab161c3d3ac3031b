//! A consumer group whose handler takes a set time, as a broker would see one of Java clients.
//!
//! Each [`member`] joins, takes its share of the queues and commits offsets. Its [`pool`] of threads
//! is a matter of bookkeeping, so a thousand of them cost no more than one.

mod member;
mod pool;
mod running_info;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};
use futures_util::future::try_join_all;

use self::member::Member;
use crate::cluster;
use crate::meter::Meter;
use crate::options::{self, Common};
use crate::report::{Report, ScenarioSettings, Settings};

const LOOK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Args)]
#[command(mut_arg("connections", |connections| connections
    .default_value("1")
    .visible_alias("members")
    .help("Members of the group, each with one connection to each broker")))]
pub(crate) struct Options {
    #[command(flatten)]
    common: Common,

    /// The consumer group. Its offsets are committed; a new one starts at the oldest message
    #[arg(short, long, default_value = "ullage-bench-group")]
    group: String,

    /// Handler threads in each member
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    threads: u32,

    /// How long the handler takes for each message
    #[arg(long, value_name = "TIME", value_parser = options::duration)]
    time: Duration,

    /// How long to consume
    #[arg(short, long, value_name = "TIME", default_value = "1m")]
    #[arg(value_parser = options::positive_duration)]
    duration: Duration,

    /// Stop as soon as no message is waiting for a thread
    #[arg(long)]
    until_drained: bool,
}

/// What the members have in common. They all run on one thread.
struct Shared {
    meter: Meter,
    /// A member has caught up when it knows of no message that is waiting for a thread.
    caught_up: Vec<bool>,
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let common = &options.common;
    let offsets = cluster::for_consuming(&common.namesrv, &common.topic)?;
    let members = common.connections as usize;
    let results = cluster::block_on(async {
        // All join before any takes queues, so that the run does not begin with a rebalance.
        let joining = (0..members).map(|number| Member::join(options, &offsets, number));
        let mut members = try_join_all(joining).await?;
        let start = Instant::now();
        let shared = RefCell::new(Shared {
            meter: Meter::new(start..start + options.duration, common.broker_pid)?,
            caught_up: vec![false; members.len()],
        });
        let consuming = try_join_all(members.iter_mut().map(|member| member.consume(&shared)));
        let drained_after = tokio::select! {
            outcome = watch(options, start, &shared) => outcome?,
            outcome = consuming => outcome.map(|_| None)?,
        };
        let mut results = shared.into_inner().meter.finish(Instant::now())?;
        results.drained_after_seconds = drained_after.map(|time| time.as_secs_f64());
        try_join_all(members.iter().map(Member::leave)).await?;
        Ok(results)
    })?;
    let scenario = ScenarioSettings::Group {
        group: options.group.clone(),
        members: common.connections,
        threads: options.threads,
        handler_seconds: options.time.as_secs_f64(),
    };
    let brokers = offsets.iter().map(|(broker, _)| broker);
    let settings = Settings::new(common, brokers, members * offsets.len(), scenario);
    Ok(Report::new(common, settings, results))
}

/// Returns when the run is over, with how long it was until all members had caught up.
async fn watch(
    options: &Options,
    start: Instant,
    shared: &RefCell<Shared>,
) -> Result<Option<Duration>> {
    let mut drained_after = None;
    loop {
        let elapsed = start.elapsed();
        let progress = || elapsed.div_duration_f64(options.duration);
        shared.borrow_mut().meter.tick(start + elapsed, progress)?;
        if !shared.borrow().caught_up.contains(&false) {
            drained_after.get_or_insert(elapsed);
        }
        if elapsed >= options.duration || (options.until_drained && drained_after.is_some()) {
            return Ok(drained_after);
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
