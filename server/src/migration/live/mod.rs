//! Follows a running RocketMQ master as its slave, and turns the copy into an Ullage store.
//!
//! `master` asks for what a stock slave asks for, `stream` receives the log, and `evidence` judges
//! from what both have seen whether a takeover would lose anything.

mod evidence;
mod master;
mod stream;
mod takeover;

pub(crate) use master::Master;
pub(crate) use takeover::{close_mirror, import_mirror};

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use ullage_engine::LogOffset;
use ullage_engine::migration::Mirror;

use crate::admin::takeover::Readiness;
use crate::broker::housekeeping::ReclaimerHandle;
use crate::config::Settings;
use crate::dial::Dialer;
use crate::process::blocking;
use evidence::Evidence;

const RETRY: Duration = Duration::from_millis(500);
/// The offsets of groups and delays are at most about this old at a takeover.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A master with very many topics spends only one part in so many of its time on the polls.
const POLL_REST: u32 = 5;

/// Its work blocks the thread while it writes, and can be dropped at any wait.
pub(crate) struct StockSlave<'a> {
    settings: &'a Settings,
    dialer: &'a Dialer,
    reclaimer: ReclaimerHandle,
    mirror: RefCell<Mirror>,
    evidence: RefCell<Evidence>,
    readiness: &'a watch::Sender<Readiness>,
    /// Each poll that finds the master's log to continue the mirror sends where it is streamed.
    stream_address: watch::Sender<String>,
    /// A save holds this, since it goes on after the poll that began it is dropped.
    saving: Arc<Mutex<()>>,
}

impl<'a> StockSlave<'a> {
    pub(crate) fn new(
        (settings, dialer): (&'a Settings, &'a Dialer),
        mirror: Mirror,
        reclaimer: ReclaimerHandle,
        readiness: &'a watch::Sender<Readiness>,
    ) -> Self {
        readiness.send_replace(Evidence::default().readiness(mirror.end()));
        Self {
            settings,
            dialer,
            reclaimer,
            mirror: RefCell::new(mirror),
            evidence: RefCell::default(),
            readiness,
            stream_address: watch::Sender::default(),
            saving: Arc::default(),
        }
    }

    pub(crate) async fn follow(&self) -> Infallible {
        tokio::select! { never = self.keep_polling() => never, never = self.keep_streaming() => never }
    }

    /// Says why a takeover must not begin. Unless it is forced, nothing may be missing.
    pub(crate) async fn refusal(&self, force: bool) -> Option<String> {
        if !takeover::has_topics(&self.mirror.borrow()) {
            return Some("nothing has come from the master yet; start it".into());
        }
        if force {
            return None;
        }
        // The master may have been started again since the last try to reach it.
        let known = self.evidence.borrow().master.clone();
        if let Ok(master) = Master::find(self.settings, self.dialer, known).await {
            self.note(|it| it.reached(master.address));
        }
        self.readiness.borrow().obstacle.clone()
    }

    pub(crate) async fn into_mirror(self) -> Mirror {
        drop(self.saving.lock().await);
        self.mirror.into_inner()
    }

    async fn keep_polling(&self) -> Infallible {
        loop {
            let known = self.evidence.borrow().master.clone();
            let error = match Master::find(self.settings, self.dialer, known).await {
                Ok(master) => {
                    self.note(|it| it.reached(master.address.clone()));
                    let Err(error) = self.poll(&master).await;
                    if master.has_hung_up().await {
                        self.note(|it| it.port_closed(Instant::now()));
                    }
                    error.context(format!("cannot follow the master at {:?}", master.address))
                }
                Err(error) => {
                    self.note(|it| it.answers = false);
                    error
                }
            };
            self.note(|it| it.poll_trouble = Some(format!("{error:#}")));
            sleep(RETRY).await;
        }
    }

    async fn poll(&self, master: &Master) -> anyhow::Result<Infallible> {
        let (stream_address, lists) = master.examine(self.settings).await?;
        let (files, mut expired_to) = (self.mirror.borrow().files.clone(), LogOffset(0));
        loop {
            let (began, held) = (Instant::now(), self.mirror.borrow().end());
            let log = master.log().await?;
            // To ask for the stream from there would acknowledge what this slave does not have.
            ensure!(
                held <= log.end,
                "its log ends at {}, and the copy here at {}; to keep what it has lost, stop it and \
                 take over with --force, or else empty this store",
                log.end.0,
                held.0
            );
            self.note(|it| it.master_end = Some(log.end));
            let mut answers = master.metadata(lists).await?;
            let rest = POLL_INTERVAL.max(began.elapsed() * POLL_REST);
            if log.start > expired_to {
                let ends = master.queue_ends(&answers).await?;
                answers.push(ends);
            }
            let (files, saving) = (files.clone(), Arc::clone(&self.saving).lock_owned().await);
            blocking(move || {
                let _saving = saving;
                (answers.iter()).try_for_each(|(name, bytes)| files.save(name, bytes))?;
                files.describe(log.end)
            })
            .await?;
            let deletions = self.mirror.borrow_mut().expire(log.start)?;
            deletions.into_iter().for_each(|it| self.reclaimer.push(it));
            expired_to = log.start;
            self.note(|it| it.poll_trouble = None);
            self.stream_address.send_replace(stream_address.clone());
            let has_closed = timeout(rest, master.closed()).await.is_ok();
            ensure!(!has_closed, "it has closed the connection");
        }
    }

    async fn keep_streaming(&self) -> Infallible {
        let mut address = self.stream_address.subscribe();
        loop {
            let _ = address.changed().await;
            let to = address.borrow_and_update().clone();
            let Err(error) = self.stream(&to).await;
            self.note(|it| it.stream_trouble = Some(format!("no log from {to:?}: {error:#}")));
            address.mark_unchanged();
        }
    }

    /// Records something that was seen, and logs the trouble that it begins or ends.
    fn note(&self, event: impl FnOnce(&mut Evidence)) {
        let mut evidence = self.evidence.borrow_mut();
        let earlier = evidence.stream_trouble.clone();
        event(&mut evidence);
        let now = evidence.readiness(self.mirror.borrow().end());
        if self.readiness.send_replace(now.clone()).trouble != now.trouble {
            match now.trouble {
                // A master that is back only uncovers why its last stream ended.
                Some(trouble) if earlier.as_ref() == Some(&trouble) => {}
                Some(trouble) => tracing::warn!("{trouble}"),
                None => tracing::info!("following the RocketMQ master as its slave"),
            }
        }
    }
}
