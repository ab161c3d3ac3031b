//! Drives the retention policy: a round every few seconds, and a watch on the disk beside it.

mod gate;
mod report;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::mem::discriminant;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use ullage_engine::deferred::records::is_carried_forward;
use ullage_engine::disk::DiskError;
use ullage_engine::retention::{
    Decision, IngestHistory, Loss, Obstacle, Policy, Reason, Survey, unread,
};
use ullage_engine::{FileStart, LogFile, Now, QueueKey, QueueOffset, Timestamp, Volume};

use super::Control;
use crate::broker::node::{Node, blocking};
use crate::broker::refused::Refused;
use crate::config::Settings;

/// A log that is mostly pending messages frees nothing by being rewritten, so that is done slowly.
const CARRYING_REST: Duration = Duration::from_secs(10);

pub(super) struct Retention {
    volume: Volume,
    policy: RefCell<Policy>,
    history: RefCell<IngestHistory>,
    /// What stood in the way in the last round.
    obstacle: RefCell<Option<Obstacle>>,
    /// The log's size, if the last round had to leave it above `retentionBytes`.
    over_cap: Cell<Option<u64>>,
    carrying_rests_until: Cell<Duration>,
    /// The last round stopped part-way, to win space back first. The next goes on at any hour.
    is_unfinished: Cell<bool>,
    /// Asks for a round before its time.
    hurry: Notify,
    in_round: Mutex<()>,
}

/// A decision, with what follows from it.
pub(super) struct Proposal {
    decision: Decision,
    /// What each queue loses with each file.
    ranges: Vec<(FileStart, QueueKey, std::ops::Range<QueueOffset>)>,
    losses: Vec<Loss>,
}

impl Retention {
    pub(super) fn new(node: &Node, volume: &Volume) -> Result<Self, DiskError> {
        let files = node.options.shards as u64 + 1;
        let needed = files * u64::from(node.options.file_bytes);
        if node
            .settings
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
        Ok(Self {
            volume: volume.clone(),
            policy: Policy::new(node.settings.retention.rules.clone()).into(),
            history: IngestHistory::new(&node.catalog.files()?, node.clock.now().wall).into(),
            obstacle: RefCell::default(),
            over_cap: Cell::default(),
            carrying_rests_until: Cell::default(),
            is_unfinished: Cell::default(),
            hurry: Notify::new(),
            in_round: Mutex::new(()),
        })
    }
}

impl Control {
    pub(super) async fn keep_retiring(self: Rc<Self>) {
        let mut last_failure = None;
        loop {
            let failure = self.retire(false).await.err().map(|refused| refused.remark);
            if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!("cannot retire files: {failure}; this will be tried again");
            }
            last_failure = failure;
            let interval = self.node.settings.retention.round_interval;
            let _ = tokio::time::timeout(interval, self.retention.hurry.notified()).await;
        }
    }

    /// Between two rounds, so that none deletes by the old rules once the change is answered.
    pub(super) async fn adopt_settings(&self, settings: Arc<Settings>) {
        let _between_rounds = self.retention.in_round.lock().await;
        self.retention
            .policy
            .borrow_mut()
            .set_rules(settings.retention.rules.clone());
        self.node.current.store(settings);
        self.retention.hurry.notify_one();
    }

    /// One round. What is lost is on record before any file is taken out of the log.
    pub(super) async fn retire(&self, requested: bool) -> Result<Proposal, Refused> {
        let retention = &self.retention;
        let _in_round = retention.in_round.lock().await;
        let requested = retention.is_unfinished.take() || requested;
        let (survey, now) = (self.survey(requested).await?, self.node.clock.now());
        retention
            .history
            .borrow_mut()
            .note(self.node.reclaimer.written_bytes(), now.wall);
        let decision = retention.policy.borrow_mut().decide(&survey, now);
        let proposal = self.propose(decision, now.wall).await?;
        let proposal = self.save_pending(proposal, now).await?;
        let Decision {
            retire,
            obstacle,
            seal_open_files,
        } = &proposal.decision;

        let bytes: u64 = retire.iter().map(|(file, _)| file.bytes).sum();
        if !retire.is_empty() {
            let transactions = &self.machines.deferred.transactions;
            let noted = transactions.note_copies(&*self.node).await;
            if noted.map_err(|setback| Refused::unavailable(setback.to_string()))? {
                self.save_progress().await?;
            }
            self.losses.record(proposal.losses.clone());
            self.losses.save().await?;
            let files: Vec<FileStart> = retire.iter().map(|(file, _)| file.start).collect();
            let starts = proposal
                .ranges
                .iter()
                .map(|(_, queue, range)| (queue.clone(), range.end))
                .collect();
            self.steer_reclaimer(survey.space);
            self.node
                .housekeeping
                .on_keeper(move |keeper| keeper.retire(&files, starts))
                .await?;
            tracing::info!(
                "retired {} log files, of {} MiB in all",
                retire.len(),
                bytes >> 20
            );
        }
        if *seal_open_files {
            self.node
                .on_every_shard(|shard| shard.engine.seal_open_file())
                .await;
        }
        let left_bytes = survey.log_bytes() - bytes;
        let is_over_cap = self
            .node
            .current
            .load()
            .retention
            .rules
            .max_log_bytes
            .is_some_and(|cap| left_bytes > cap);
        let is_stuck = matches!(obstacle, Some(Obstacle::Unread(_) | Obstacle::Linked(_)));
        retention
            .over_cap
            .set((is_over_cap && is_stuck).then_some(left_bytes));
        let before = retention.obstacle.replace(obstacle.clone());
        if let Some(obstacle) = obstacle
            .as_ref()
            .filter(|it| before.as_ref().map(discriminant) != Some(discriminant(it)))
        {
            tracing::warn!("{obstacle}");
        }
        self.check_space().await?;
        Ok(proposal)
    }

    /// Carries pending messages out of the files, and cuts the proposal to those that are clear.
    async fn save_pending(&self, mut proposal: Proposal, now: Now) -> Result<Proposal, Refused> {
        proposal
            .ranges
            .retain(|(_, queue, _)| is_carried_forward(&queue.topic));
        let Proposal {
            mut decision,
            ranges,
            ..
        } = proposal;
        if now.steady < self.retention.carrying_rests_until.get() {
            let has_pending =
                |file: &LogFile| ranges.iter().any(|(start, ..)| *start == file.start);
            let clear = decision
                .retire
                .iter()
                .take_while(|(file, _)| !has_pending(file))
                .count();
            decision.retire.truncate(clear);
        } else if !ranges.is_empty() {
            let files: Vec<FileStart> =
                decision.retire.iter().map(|(file, _)| file.start).collect();
            let (cleared, carried_bytes) = match self.carry_forward(&files, &ranges).await {
                Ok(carried) => carried,
                Err(refused) => {
                    decision.obstacle = Some(Obstacle::Pending(refused.remark));
                    (0, 0)
                }
            };
            decision.retire.truncate(cleared);
            let is_for_space = decision
                .retire
                .iter()
                .any(|(_, reason)| *reason != Reason::Expired);
            if is_for_space
                && carried_bytes
                    > decision
                        .retire
                        .iter()
                        .map(|(file, _)| file.bytes)
                        .sum::<u64>()
                        / 2
            {
                self.retention
                    .carrying_rests_until
                    .set(now.steady + CARRYING_REST);
            } else if (1..files.len()).contains(&cleared) {
                self.retention.is_unfinished.set(true);
                self.retention.hurry.notify_one();
            }
        }
        self.propose(decision, now.wall).await
    }

    async fn survey(&self, requested: bool) -> Result<Survey, Refused> {
        let (volume, catalog) = (self.retention.volume.clone(), self.node.catalog.clone());
        // Read in this order, a writer and the reclaimer both make the store's share look larger,
        // and never that of other programs.
        let trash_bytes = self.node.reclaimer.backlog().await.bytes;
        let (space, files) =
            blocking(move || Ok::<_, DiskError>((volume.space()?, catalog.files()?))).await?;
        Ok(Survey {
            space,
            files,
            trash_bytes,
            starved: self.node.starved.load(Relaxed),
            requested,
        })
    }

    async fn propose(&self, mut decision: Decision, time: Timestamp) -> Result<Proposal, Refused> {
        if decision.retire.is_empty() {
            return Ok(Proposal {
                decision,
                ranges: Vec::new(),
                losses: Vec::new(),
            });
        }
        let files: Vec<FileStart> = decision.retire.iter().map(|(file, _)| file.start).collect();
        let catalog = self.node.catalog.clone();
        let files = Arc::new(blocking(move || catalog.listings(&files)).await?);
        let mut ranges = self
            .node
            .gather(move |shard| shard.engine.ranges_in(&files))
            .await;
        let readers = self.readers().await;
        let reasons = |decision: &Decision| {
            HashMap::<_, _>::from_iter(
                decision
                    .retire
                    .iter()
                    .map(|(file, reason)| (file.start.0, *reason)),
            )
        };
        let proposed = reasons(&decision);
        let mut losses = Vec::new();
        for (file, queue, range) in ranges
            .iter()
            .filter(|(_, queue, _)| !is_carried_forward(&queue.topic))
        {
            let lost = unread(&readers, queue, range, proposed[&file.0], time);
            losses.extend(lost.into_iter().map(|loss| (*file, loss)));
        }
        self.retention
            .policy
            .borrow()
            .spare_unread(&mut decision, &mut losses);
        let kept = reasons(&decision);
        ranges.retain(|(file, ..)| kept.contains_key(&file.0));
        Ok(Proposal {
            decision,
            ranges,
            losses: Loss::merged(losses.into_iter().map(|(_, loss)| loss).collect()),
        })
    }
}
