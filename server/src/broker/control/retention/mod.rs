//! Drives the retention policy: a round every few seconds, and a watch on the disk beside it.

mod expiry;
mod gate;
mod report;

use std::cell::{Cell, RefCell};
use std::mem::discriminant;
use std::rc::Rc;
use std::sync::Arc;

use ullage_engine::disk;
use ullage_engine::lifecycle::Rounds;
use ullage_engine::retention::{IngestHistory, Obstacle, Proposal};

use super::driver::{Saver, StoreDriver};
use crate::broker::settings::LiveSettings;
use crate::clock;
use crate::config::Settings;
use crate::error::RequestError;

pub(crate) struct Retention {
    settings: Arc<LiveSettings>,
    store: Rc<StoreDriver>,
    saver: Rc<Saver>,
    rounds: Rounds<StoreDriver>,
    history: RefCell<IngestHistory>,
    /// This is the log's size, if the last round had to leave it above `retentionBytes`.
    over_cap: Cell<Option<u64>>,
}

impl Retention {
    pub(super) fn new(
        settings: &Arc<LiveSettings>,
        store: Rc<StoreDriver>,
        saver: &Rc<Saver>,
        rounds: Rounds<StoreDriver>,
    ) -> disk::Result<Self> {
        let files = settings.options.shards as u64 + 1;
        let needed = files * u64::from(settings.options.file_bytes);
        let cap = settings.initial.retention.rules.max_log_bytes;
        if cap.is_some_and(|cap| cap < needed) {
            tracing::warn!(
                "each shard fills a log file of its own, so under this retentionBytes messages can be deleted \
                 moments after they arrive; raise it above {needed}, or lower mappedFileSizeCommitLog"
            );
        }
        let files = store.catalog.files()?;
        let history = IngestHistory::new(&files, &rounds.policy().ages, clock::now());
        Ok(Self {
            settings: Arc::clone(settings),
            store,
            saver: Rc::clone(saver),
            rounds,
            history: history.into(),
            over_cap: Cell::default(),
        })
    }

    pub(crate) async fn keep_retiring(&self) {
        let mut last_failure = None;
        loop {
            let failure = self.retire(false).await.err().map(|error| error.message);
            if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!("cannot retire files: {failure}; this will be tried again");
            }
            last_failure = failure;
            let interval = self.settings.initial.retention.round_interval;
            self.rounds.rest(interval).await;
        }
    }

    pub(crate) async fn adopt_settings(&self, settings: Arc<Settings>) {
        (self.rounds.set_rules(settings.retention.rules.clone())).await;
        self.settings.current.store(settings);
    }

    /// Runs one round, and opens or closes the gate by what it has left.
    async fn retire(&self, requested: bool) -> Result<Proposal, RequestError> {
        let written_bytes = self.store.reclaimer.written_bytes();
        (self.history.borrow_mut()).note(written_bytes, clock::steady());
        let (survey, proposal) = self.rounds.retire(requested).await?;
        let obstacle = &proposal.decision.obstacle;
        let left_bytes = survey.log_bytes() - proposal.decision.bytes();
        let cap = self.rounds.policy().rules().max_log_bytes;
        let is_over_cap = cap.is_some_and(|cap| left_bytes > cap);
        let is_stuck = matches!(obstacle, Some(Obstacle::Unread(_) | Obstacle::Linked(_)));
        self.over_cap
            .set((is_over_cap && is_stuck).then_some(left_bytes));
        let before = self
            .store
            .gate
            .obstacle
            .swap(obstacle.clone().map(Arc::new));
        if let Some(obstacle) = obstacle
            .as_ref()
            .filter(|it| before.as_deref().map(discriminant) != Some(discriminant(it)))
        {
            tracing::warn!("{obstacle}");
        }
        self.check_space().await?;
        Ok(proposal)
    }
}
