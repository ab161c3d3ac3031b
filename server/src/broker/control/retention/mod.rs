//! Drives the retention policy: a round every few seconds, and a watch on the disk beside it.

mod ages;
mod expiry;
mod gate;
mod report;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::discriminant;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{Mutex, Notify};
use ullage_engine::deferred::records::is_carried_forward;
use ullage_engine::disk::DiskError;
use ullage_engine::retention::{
    Ages, Decision, Holds, IngestHistory, LogContents, Obstacle, Policy, Proposal, Reason, Survey,
    unread,
};
use ullage_engine::{Catalog, Volume};

use super::losses::Losses;
use super::progress::DeferredMessages;
use super::readers::Readers;
use crate::broker::gate::SendGate;
use crate::broker::housekeeping::{Mailboxes, ReclaimerHandle};
use crate::broker::settings::LiveSettings;
use crate::broker::shard::{ShardContext, Shards};
use crate::clock;
use crate::config::Settings;
use crate::error::RequestError;
use crate::process::blocking;

pub(crate) struct Retention {
    settings: Arc<LiveSettings>,
    gate: Arc<SendGate>,
    shards: Shards,
    housekeeping: Mailboxes,
    reclaimer: ReclaimerHandle,
    volume: Volume,
    catalog: Catalog,
    readers: Rc<Readers>,
    losses: Rc<Losses>,
    deferred: Rc<DeferredMessages>,
    policy: RefCell<Policy>,
    holds: Holds,
    history: RefCell<IngestHistory>,
    /// The log's size, if the last round had to leave it above `retentionBytes`.
    over_cap: Cell<Option<u64>>,
    /// The last round stopped part-way, to win space back first. The next goes on at any hour.
    is_unfinished: Cell<bool>,
    /// Asks for a round before its time.
    hurry: Notify,
    in_round: Mutex<()>,
}

impl Retention {
    pub(crate) async fn new(
        context: &ShardContext,
        volume: &Volume,
        readers: &Rc<Readers>,
        deferred: &Rc<DeferredMessages>,
    ) -> anyhow::Result<Self> {
        let (settings, catalog) = (&context.settings, &readers.catalog);
        let files = settings.options.shards as u64 + 1;
        let needed = files * u64::from(settings.options.file_bytes);
        if settings
            .initial
            .retention
            .rules
            .max_log_bytes
            .is_some_and(|cap| cap < needed)
        {
            tracing::warn!(
                "each shard fills a log file of its own, so under this retentionBytes messages can be deleted \
                 moments after they arrive; raise it above {needed}, or lower mappedFileSizeCommitLog"
            );
        }
        let (mut ages, files) = (Ages::load(volume)?, catalog.files()?);
        ages::observe_start(&context.shards, &mut ages, &files).await;
        Ok(Self {
            settings: Arc::clone(settings),
            gate: Arc::clone(&context.gate),
            shards: context.shards.clone(),
            housekeeping: context.housekeeping.clone(),
            reclaimer: context.reclaimer.clone(),
            volume: volume.clone(),
            catalog: catalog.clone(),
            readers: Rc::clone(readers),
            losses: Rc::clone(&readers.losses),
            deferred: Rc::clone(deferred),
            history: IngestHistory::new(&files, &ages, clock::now()).into(),
            policy: Policy::new(settings.initial.retention.rules.clone(), ages).into(),
            holds: Holds::default(),
            over_cap: Cell::default(),
            is_unfinished: Cell::default(),
            hurry: Notify::new(),
            in_round: Mutex::new(()),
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
            let _ = tokio::time::timeout(interval, self.hurry.notified()).await;
        }
    }

    /// Between two rounds, so that none deletes by the old rules once the change is answered.
    pub(crate) async fn adopt_settings(&self, settings: Arc<Settings>) {
        let _between_rounds = self.in_round.lock().await;
        self.policy
            .borrow_mut()
            .set_rules(settings.retention.rules.clone());
        self.settings.current.store(settings);
        self.hurry.notify_one();
    }

    /// One round. What is lost is on record before any file is taken out of the log.
    pub(crate) async fn retire(&self, requested: bool) -> Result<Proposal, RequestError> {
        let _in_round = self.in_round.lock().await;
        let requested = self.is_unfinished.take() || requested;
        let (survey, now) = (self.survey(requested).await?, clock::now());
        self.history
            .borrow_mut()
            .note(self.reclaimer.written_bytes(), now.steady);
        self.observe(&survey, now).await;
        self.holds.keep_only(&survey.files);
        let policy = self.policy.borrow().clone();
        let mut inquiry = self.holds.inquire(&*self.readers, now.steady);
        let decision = policy.decide(&survey, now, &mut inquiry).await?;
        let proposal = inquiry.propose(policy.rules(), decision).await?;
        let decision = self.save_pending(proposal).await?;
        if !decision.retire.is_empty() {
            self.deferred.note_copies().await?;
        }
        // Those steps took time, in which a group may have joined.
        let proposal = inquiry.propose(policy.rules(), decision).await?;
        let Decision {
            retire,
            obstacle,
            seal_open_files,
        } = &proposal.decision;

        let bytes = proposal.decision.bytes();
        if !retire.is_empty() {
            self.losses.record(proposal.losses.clone());
            self.losses.save().await?;
            let files = proposal.decision.files();
            let starts = proposal
                .ranges
                .iter()
                .map(|(_, queue, range)| (queue.clone(), range.end))
                .collect();
            self.steer_reclaimer(survey.space);
            self.housekeeping
                .on_segment_manager(move |segment_manager| segment_manager.retire(&files, starts))
                .await?;
            tracing::info!(
                "retired {} log files, of {} MiB in all",
                retire.len(),
                bytes >> 20
            );
            self.record_latecomers(&proposal).await?;
        }
        if *seal_open_files {
            self.shards
                .on_every_shard(|shard| shard.engine.seal_open_file())
                .await;
        }
        let left_bytes = survey.log_bytes() - bytes;
        let is_over_cap = self
            .settings
            .current
            .load()
            .retention
            .rules
            .max_log_bytes
            .is_some_and(|cap| left_bytes > cap);
        let is_stuck = matches!(obstacle, Some(Obstacle::Unread(_) | Obstacle::Linked(_)));
        self.over_cap
            .set((is_over_cap && is_stuck).then_some(left_bytes));
        let before = self.gate.obstacle.swap(obstacle.clone().map(Arc::new));
        if let Some(obstacle) = obstacle
            .as_ref()
            .filter(|it| before.as_deref().map(discriminant) != Some(discriminant(it)))
        {
            tracing::warn!("{obstacle}");
        }
        self.check_space().await?;
        Ok(proposal)
    }

    /// A group that came while the files were being retired was too late to hold them, and may
    /// have been told of their messages. The ledger counts nothing twice.
    async fn record_latecomers(&self, proposal: &Proposal) -> Result<(), RequestError> {
        let readers = self.readers.audience().await.readers;
        let going = proposal.decision.retire.iter();
        let going = BTreeMap::from_iter(going.map(|it| (it.file.start, it)));
        let read = (proposal.ranges.iter()).filter(|(_, queue, _)| {
            readers.contains_key(&queue.topic) && !is_carried_forward(&queue.topic)
        });
        let losses = read.flat_map(|(file, queue, range)| {
            unread(&readers, queue, range, going[file].reason, going[file].time)
        });
        self.losses.record(losses.collect());
        self.losses.save().await
    }

    /// Carries pending messages out of the files, and cuts the decision to those that are clear.
    async fn save_pending(&self, mut proposal: Proposal) -> Result<Decision, RequestError> {
        proposal
            .ranges
            .retain(|(_, queue, _)| is_carried_forward(&queue.topic));
        let Proposal {
            mut decision,
            ranges,
            ..
        } = proposal;
        if let Some(first) = decision.retire.first()
            && first.reason != Reason::Expired
            && !ranges.is_empty()
            && !self.deferred.is_worth_carrying(first.file.start).await?
        {
            let why = "the log holds little else, so that would free too little";
            decision.retire.clear();
            decision
                .obstacle
                .get_or_insert(Obstacle::Pending(why.to_owned()));
        } else if !ranges.is_empty() {
            let files = decision.files();
            let cleared = match self.deferred.carry_forward(&files, &ranges).await {
                Ok(cleared) => cleared,
                Err(error) => {
                    decision.obstacle = Some(Obstacle::Pending(error.message));
                    0
                }
            };
            decision.retire.truncate(cleared);
            if (1..files.len()).contains(&cleared) {
                self.is_unfinished.set(true);
                self.hurry.notify_one();
            }
        }
        Ok(decision)
    }

    async fn survey(&self, requested: bool) -> Result<Survey, RequestError> {
        let (volume, catalog) = (self.volume.clone(), self.catalog.clone());
        // Read in this order, a writer and the reclaimer both make the store's share look larger,
        // and never that of other programs.
        let trash_bytes = self.reclaimer.backlog().await.bytes;
        let (space, files) =
            blocking(move || Ok::<_, DiskError>((volume.space()?, catalog.files()?))).await?;
        Ok(Survey {
            space,
            files,
            trash_bytes,
            starved: self.gate.is_starved.load(Relaxed),
            requested,
        })
    }
}
