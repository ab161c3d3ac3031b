//! A round of retention: decides which files go, records who loses what, and takes them out of the log.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::lock::Mutex;

use super::{Driver, LifecycleError, Saver};
use crate::deferred::records::is_carried_forward;
use crate::retention::{Ages, Holds, Inquiry, Policy, Proposal, Rules, Survey};
use crate::signal::Signal;
use crate::{Catalog, FileStart, Now, SavedError, Shard, disk};

/// Runs the rounds of retention, one at a time. No borrow lives across a wait.
pub struct Rounds<D> {
    pub(super) saver: Rc<Saver<D>>,
    pub(super) catalog: Catalog,
    pub(super) policy: RefCell<Policy>,
    holds: Holds,
    /// The last round stopped part-way, to win space back first. The next goes on at any hour.
    pub(super) is_unfinished: Cell<bool>,
    /// Carrying was found not to pay from this file on, which holds until this time.
    pub(super) futile: Cell<Option<(FileStart, Duration)>>,
    hurry: Signal,
    pub(super) in_round: Mutex<()>,
}

impl<D: Driver> Rounds<D> {
    pub fn load(saver: Rc<Saver<D>>, catalog: Catalog, rules: Rules) -> Result<Self, SavedError> {
        Ok(Self {
            policy: Policy::new(rules, Ages::load(&saver.volume)?).into(),
            saver,
            catalog,
            holds: Holds::default(),
            is_unfinished: Cell::default(),
            futile: Cell::default(),
            hurry: Signal::default(),
            in_round: Mutex::new(()),
        })
    }

    pub fn policy(&self) -> Ref<'_, Policy> {
        self.policy.borrow()
    }

    /// Waits for the round under way, so that none deletes by the old rules once this returns.
    pub async fn set_rules(&self, rules: Rules) {
        let _between_rounds = self.in_round.lock().await;
        self.policy.borrow_mut().set_rules(rules);
        self.hurry();
    }

    /// Asks for a round before its time.
    pub fn hurry(&self) {
        self.hurry.raise();
    }

    /// Waits until the next round is due.
    pub async fn rest(&self, interval: Duration) {
        let driver = &self.saver.driver;
        // Whoever waited for the last round to end goes before the next, however hurried that is.
        driver.sleep(Duration::ZERO).await;
        self.hurry.wait_at_most(driver.sleep(interval)).await;
    }

    /// Returns a survey, with a copy of the policy that has seen it. Nothing changes by that.
    pub async fn outlook(&self, requested: bool) -> disk::Result<(Policy, Survey, Now)> {
        let mut policy = self.policy().clone();
        let (survey, now) = self.survey(requested).await?;
        policy.observe(&survey, now);
        Ok((policy, survey, now))
    }

    pub fn inquire(&self, now: Now) -> Inquiry<'_, Self> {
        self.holds.inquire(self, now.steady)
    }

    /// Runs one round, and returns what it saw and did. `requested` says that an operator asked for it.
    pub async fn retire(&self, requested: bool) -> Result<(Survey, Proposal), LifecycleError> {
        let _in_round = self.in_round.lock().await;
        let (survey, now) = self.survey(self.is_unfinished.take() || requested).await?;
        self.observe(&survey, now).await;
        self.holds.keep_only(&survey.files);
        let (policy, mut inquiry) = (self.policy().clone(), self.inquire(now));
        let decision = policy.decide(&survey, now, &mut inquiry).await?;
        let proposal = inquiry.propose(policy.rules(), decision).await?;
        let decision = self.carry_pending(proposal).await?;
        if !decision.retire.is_empty() {
            self.note_copies().await?;
        }
        // Those steps took time, in which a group may have joined.
        let proposal = inquiry.propose(policy.rules(), decision).await?;

        let (saver, driver) = (&self.saver, &self.saver.driver);
        if !proposal.decision.retire.is_empty() {
            saver.record(proposal.losses.clone());
            // A deletion may not have saved its floors, and would come undone with holes where these files were.
            let floors = saver.collect_floors().await;
            saver.save_ledger().await?;
            // Consumers are about to be moved past these files, and may go on with the next leader.
            if !saver.confirm().await {
                self.is_unfinished.set(true);
                return Ok((survey, Proposal::default()));
            }
            let (files, ranges) = (proposal.decision.files(), proposal.ranges.iter());
            let starts = Vec::from_iter(ranges.map(|(_, queue, it)| (queue.clone(), it.end)));
            let (count, mib) = (files.len(), proposal.decision.bytes() >> 20);
            driver.before_retiring(&policy, &survey, &proposal);
            let retiring = driver.on_segment_manager(move |manager| {
                manager.note_floors(floors);
                manager.retire(&files, starts)
            });
            retiring.await?;
            tracing::info!("retired {count} log files, of {mib} MiB in all");
            self.record_latecomers(&proposal).await?;
        }
        if proposal.decision.seal_open_files {
            driver.on_every_shard(Shard::seal_open_file).await;
        }
        Ok((survey, proposal))
    }

    pub(super) async fn survey(&self, requested: bool) -> disk::Result<(Survey, Now)> {
        let mut survey = self.saver.driver.survey().await?;
        survey.requested |= requested;
        Ok((survey, self.saver.driver.now()))
    }

    /// A group that came while the files were being retired was too late to hold them, and may
    /// have been told of their messages. The ledger counts nothing twice.
    async fn record_latecomers(&self, proposal: &Proposal) -> disk::Result<()> {
        let audience = self.saver.driver.audience().await;
        let going = proposal.decision.retire.iter();
        let going = BTreeMap::from_iter(going.map(|it| (it.file.start, it)));
        let read = (proposal.ranges.iter()).filter(|(_, queue, _)| {
            audience.readers.contains_key(&queue.topic) && !is_carried_forward(&queue.topic)
        });
        let losses = read.flat_map(|(file, queue, range)| {
            audience.unread(queue, range, going[file].reason, going[file].time)
        });
        self.saver.record(losses.collect());
        self.saver.save_ledger().await
    }
}
