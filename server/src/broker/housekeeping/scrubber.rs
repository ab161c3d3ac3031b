//! Drives the scrub, at the rate of `scrubBytesPerSecond`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use ullage_engine::inspection::{Pace, Scrub};
use ullage_engine::{Catalog, Volume};

use crate::broker::counters::Counters;
use crate::clock;

/// How often it looks for work once it has none.
const REST: Duration = Duration::from_secs(3600);
/// A follower's rests begin this short and then double, since it has no files until it has a leader.
const FIRST_FOLLOWER_REST: Duration = Duration::from_millis(500);

pub(crate) struct Scrubber {
    /// Nothing is sent. Dropping it ends every wait.
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Scrubber {
    /// `None` if the scrub is turned off.
    pub(crate) fn start(
        rate: u64,
        volume: &Volume,
        catalog: &Catalog,
        counters: &Arc<Counters>,
    ) -> anyhow::Result<Option<Self>> {
        let counters = Arc::clone(counters);
        let report = move |findings| counters.scrub_findings.store(findings, Relaxed);
        Self::spawn(rate, (volume, catalog), REST, report)
    }

    pub(crate) fn start_on_follower(
        rate: u64,
        volume: &Volume,
        catalog: &Catalog,
        findings: &Arc<AtomicU64>,
    ) -> anyhow::Result<Option<Self>> {
        let counter = Arc::clone(findings);
        let report = move |findings| counter.store(findings, Relaxed);
        Self::spawn(rate, (volume, catalog), FIRST_FOLLOWER_REST, report)
    }

    fn spawn(
        rate: u64,
        (volume, catalog): (&Volume, &Catalog),
        mut next_rest: Duration,
        report: impl Fn(u64) + Send + 'static,
    ) -> anyhow::Result<Option<Self>> {
        if rate == 0 {
            return Ok(None);
        }
        let (running, stopped) = bounded(0);
        let wait = move |span| stopped.recv_timeout(span) == Err(RecvTimeoutError::Timeout);
        let sleep = wait.clone();
        let mut rest = move || {
            let longer = REST.min(2 * next_rest);
            sleep(std::mem::replace(&mut next_rest, longer))
        };
        let pace: Pace =
            Arc::new(move |bytes| wait(Duration::from_secs_f64(bytes as f64 / rate as f64)));
        let (volume, catalog) = (volume.clone(), catalog.clone());
        let thread = crate::process::spawn("ullage-scrub", move || {
            let mut scrub = Scrub::new(volume, catalog);
            while scrub.check_next(clock::now().wall, &pace) || rest() {
                report(scrub.findings());
            }
        })?;
        Ok(Some(Self { running, thread }))
    }

    pub(crate) fn stop(self) {
        drop(self.running);
        let _ = self.thread.join();
    }
}
