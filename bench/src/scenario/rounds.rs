//! Measures sends once or several times over, within one allowance of bytes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use super::producer::{Producer, SendPlan, Sends};
use crate::cluster::Broker;
use crate::load::{self, Share};
use crate::meter::Meter;
use crate::options::Threads;
use crate::report::Results;

/// A broker stores about this much for each message besides its body, with the indexes.
const STORED_OVERHEAD_BYTES: u64 = 300;

#[derive(Args)]
pub(super) struct Limits {
    #[command(flatten)]
    threads: Threads,

    /// Stop early rather than have the broker store more than about this much
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    max_mib: Option<u32>,
}

pub(super) struct Round<'a> {
    pub topic: &'a str,
    pub brokers: &'a [Broker],
    pub rate: Option<u32>,
    pub warm_up: Duration,
    pub duration: Duration,
    pub messages: Option<u64>,
}

pub(super) struct Rounds<'a> {
    sends: &'a Sends,
    threads: u32,
    sends_left: u64,
}

impl<'a> Rounds<'a> {
    pub(super) fn new(sends: &'a Sends, limits: &Limits) -> Self {
        let stored_bytes = u64::from(sends.body_bytes) + STORED_OVERHEAD_BYTES;
        let sends_in = |mib| (u64::from(mib) << 20) / stored_bytes;
        Self {
            sends,
            threads: limits.threads.count.min(sends.common.connections),
            sends_left: limits.max_mib.map_or(u64::MAX, sends_in),
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.sends_left == 0
    }

    pub(super) fn measure(&mut self, round: &Round<'_>) -> Result<Results> {
        ensure!(!self.is_spent(), "--max-mib allows no more sends");
        let most_sends = round.messages.unwrap_or(u64::MAX).min(self.sends_left);
        // No thread may be left with nothing to do.
        let threads = self.threads.min(round.rate.unwrap_or(u32::MAX));
        let threads = u64::from(threads).min(most_sends);
        let topics = [round.topic.to_owned()];
        let connect = |share| SendPlan::connect(self.sends, round.brokers, &topics, share);
        let outlets: Vec<_> = Share::all(threads).map(connect).collect::<Result<_>>()?;

        let mut producers = Vec::new();
        for (share, (plan, links)) in Share::all(threads).zip(outlets) {
            let rate = round.rate.map(|rate| share.of(rate.into()) as u32);
            let mut producer = Producer::start(plan, rate, round.warm_up + round.duration)?;
            producer.end_after(share.of(most_sends));
            producers.push((producer, links));
        }
        let period = producers[0].0.period();
        let window = period.start + round.warm_up..period.end;
        let mut meter = Meter::new(window, self.sends.common.broker_pid)?;
        load::run_shares(&mut producers, &mut meter)?;

        let mut results = meter.finish(Instant::now())?;
        for (producer, _) in &producers {
            results.unsent += producer.unsent();
            self.sends_left -= producer.sent();
        }
        results.cut_short = self.is_spent();
        Ok(results)
    }
}
