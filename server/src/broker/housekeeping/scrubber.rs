//! Drives the scrub, at the rate of `scrubBytesPerSecond`.

use std::sync::Arc;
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
        if rate == 0 {
            return Ok(None);
        }
        let (running, stopped) = bounded(0);
        let wait = move |span| stopped.recv_timeout(span) == Err(RecvTimeoutError::Timeout);
        let rest = wait.clone();
        let pace: Pace =
            Arc::new(move |bytes| wait(Duration::from_secs_f64(bytes as f64 / rate as f64)));
        let (volume, catalog, counters) = (volume.clone(), catalog.clone(), Arc::clone(counters));
        let thread = crate::process::spawn("ullage-scrub", move || {
            let mut scrub = Scrub::new(volume, catalog);
            while scrub.check_next(clock::now().wall, &pace) || rest(REST) {
                counters.scrub_findings.store(scrub.findings(), Relaxed);
            }
        })?;
        Ok(Some(Self { running, thread }))
    }

    pub(crate) fn stop(self) {
        drop(self.running);
        let _ = self.thread.join();
    }
}
