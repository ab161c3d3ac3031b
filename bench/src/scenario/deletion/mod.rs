//! Open-loop sends before, while and after a broker deletes its expired files.
//!
//! One thread sends and fills a [`timeline`]. Another makes the request and looks at the [`store`]
//! until its [`progress`] says that the deletion is over. The timeline is then cut into phases by what that thread saw.

mod progress;
mod store;
mod timeline;

use std::path::Path;
use std::slice;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use ullage_protocol::response;

use self::progress::{DeletionProgress, Limits};
use self::store::StoreFiles;
use self::timeline::{SLOT, Timeline};
use super::producer::{Producer, SendPlan, Sends};
use crate::cluster::{self, Broker};
use crate::load::{self, Answer, Link, Next, Share, Workload};
use crate::meter::Meter;
use crate::options;
use crate::report::{Report, ScenarioSettings};

const STORE_HELP: &str =
    "The broker's store on this host, which is watched to tell when files are freed";
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// This bounds the timeline, which has a histogram for every slot.
const MAX_PHASE: Duration = Duration::from_secs(3600);

#[derive(Args)]
#[command(mut_arg("store", |store| store.required(true).help(STORE_HELP)))]
pub(crate) struct Options {
    #[command(flatten)]
    sends: Sends,

    /// Send this many a second, and time each from when it was due
    #[arg(short, long, value_name = "PER_SECOND", default_value_t = 2000)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    rate: u32,

    /// How long to measure before asking for the deletion
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = phase)]
    before: Duration,

    /// How long after the last free still counts as deletion: more than a journal's commit interval
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = phase)]
    tail: Duration,

    /// How long to measure after the tail
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = phase)]
    after: Duration,

    /// Fail if files are still being freed this long after the request
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = phase)]
    timeout: Duration,
}

fn phase(text: &str) -> Result<Duration, String> {
    match options::positive_duration(text)? {
        duration if duration > MAX_PHASE => Err("the limit is an hour".into()),
        duration => Ok(duration),
    }
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let sends = &options.sends;
    let store = sends.common.store.as_deref().context("give --store")?;
    // A wrong path should show before anything is asked of a broker.
    StoreFiles::of(store)?;
    let brokers = sends.find_brokers()?;
    let [broker] = &brokers[..] else {
        bail!(
            "{} brokers hold the topic, and only one store can be watched; give --topic one that \
             a single broker holds",
            brokers.len()
        );
    };
    // A slot later than `before` ends, so that none of its sends is still in flight.
    let request_slot = timeline::slots_covering(options.before) + 1;
    let until_request = SLOT * request_slot as u32;
    let longest = sends.warm_up + until_request + options.timeout + options.tail + options.after;
    let topics = slice::from_ref(&sends.common.topic);
    let (plan, mut links) = SendPlan::connect(sends, &brokers, topics, Share::WHOLE)?;
    let producer = Producer::start(plan, Some(options.rate), longest)?;
    let window = producer.period().start + sends.warm_up..producer.period().end;
    let mut meter = Meter::new(window.clone(), sends.common.broker_pid)?;

    thread::scope(|scope| {
        // Leaving this closure hangs up, which stops the watcher.
        let (_sending, hung_up) = mpsc::channel();
        let request_at = window.start + until_request;
        let mut watched = Watched {
            producer,
            timeline: Timeline::default(),
            start: window.start,
            watcher: scope.spawn(move || watch(options, store, broker, request_at, &hung_up)),
        };
        load::run(&mut watched, &mut links, &mut meter)?;
        let mut results = meter.finish(Instant::now())?;
        let (progress, gained) = watched
            .watcher
            .join()
            .expect("the watcher does not panic")?;
        results.unsent = watched.producer.unsent();
        let timeline = watched.timeline;
        results.deletion = Some(timeline.divide(request_slot, &progress, options.tail, gained));
        let scenario = ScenarioSettings::Deletion {
            sends: sends.recorded(),
            rate: options.rate,
            tail_seconds: options.tail.as_secs_f64(),
        };
        let settings = sends.settings(&brokers, scenario);
        Ok(Report::new(&sends.common, settings, results))
    })
}

/// Asks for the deletion and follows it to its end. Also returns the free space that was gained.
fn watch(
    options: &Options,
    store: &Path,
    broker: &Broker,
    request_at: Instant,
    hung_up: &Receiver<()>,
) -> Result<(DeletionProgress, i64)> {
    let rest = |time: Duration| {
        let sending = hung_up.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        ensure!(sending, "the sends have failed");
        Ok(())
    };
    // Looking costs a little, so it goes on in every phase.
    let mut files = StoreFiles::of(store)?;
    while let Some(left) = request_at.checked_duration_since(Instant::now()) {
        files = StoreFiles::of(store)?;
        rest(left.min(LOOK_INTERVAL))?;
    }
    let free_before = store::free_space(store)?;
    cluster::delete_expired_files(broker)?;
    let mut progress = DeletionProgress::new(Limits {
        quiet: options.tail + options.after,
        timeout: options.timeout,
    });
    loop {
        let from = request_at.elapsed();
        let freed_bytes = files.freed_bytes(store)?;
        let over = progress.handle_look(from..request_at.elapsed(), freed_bytes);
        if over.with_context(|| format!("watching {store:?}"))? {
            return Ok((progress, store::free_space(store)? - free_before));
        }
        rest(LOOK_INTERVAL)?;
    }
}

/// A producer that sends for as long as the watcher runs, and keeps its answers by time.
struct Watched<'scope> {
    producer: Producer,
    timeline: Timeline,
    start: Instant,
    watcher: ScopedJoinHandle<'scope, Result<(DeletionProgress, i64)>>,
}

impl Workload for Watched<'_> {
    fn issue(&mut self, links: &mut [Link], meter: &mut Meter, now: Instant) -> Result<Next> {
        if self.watcher.is_finished() {
            self.producer.end_by(now);
        }
        self.producer.issue(links, meter, now)
    }

    fn handle_answer(&mut self, answer: Answer<'_>, meter: &mut Meter) -> Result<()> {
        if let Some(due) = answer.pending.due.checked_duration_since(self.start) {
            match answer.header.code {
                response::SUCCESS => self.timeline.record(due, answer.latency()),
                _ => self.timeline.record_refusal(due),
            }
        }
        self.producer.handle_answer(answer, meter)
    }

    fn progress(&self, now: Instant) -> f64 {
        self.producer.progress(now)
    }
}
