//! Drives the scrub, at the rate of `scrubBytesPerSecond`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use ullage_engine::Volume;
use ullage_engine::inspection::{Pace, Scrub};

use crate::broker::node::Node;

/// How often it looks for work once it has none.
const REST: Duration = Duration::from_secs(3600);

pub(in crate::broker) struct Scrubber {
    /// Nothing is sent. Dropping it ends every wait.
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Scrubber {
    /// `None` if the scrub is turned off.
    pub(in crate::broker) fn start(
        node: &Arc<Node>,
        volume: &Volume,
    ) -> anyhow::Result<Option<Self>> {
        let rate = node.settings.scrub_bytes_per_second;
        if rate == 0 {
            return Ok(None);
        }
        let (running, stopped) = bounded(0);
        let wait = move |span| stopped.recv_timeout(span) == Err(RecvTimeoutError::Timeout);
        let rest = wait.clone();
        let pace: Pace =
            Arc::new(move |bytes| wait(Duration::from_secs_f64(bytes as f64 / rate as f64)));
        let (volume, node) = (volume.clone(), Arc::clone(node));
        let thread = super::spawn("ullage-scrub", move || {
            let mut scrub = Scrub::new(volume, node.catalog.clone());
            while scrub.check_next(node.clock.now().wall, &pace) || rest(REST) {
                node.scrub_findings.store(scrub.findings(), Relaxed);
            }
        })?;
        Ok(Some(Self { running, thread }))
    }

    pub(in crate::broker) fn stop(self) {
        drop(self.running);
        let _ = self.thread.join();
    }
}
