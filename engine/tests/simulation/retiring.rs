//! The server's round of retention, in the same order.

use std::rc::Rc;

use ullage_engine::deferred::records::is_carried_forward;
use ullage_engine::disk::{self, Space};
use ullage_engine::retention::{Audience, LogContents, Policy, Ranges, Reason, Survey};
use ullage_engine::*;

use crate::clock::SMALL_STEP;
use crate::control::{Control, Outcome};

impl Control {
    /// The policy has seen it.
    pub(crate) fn survey(&self) -> disk::Result<Survey> {
        let node = &self.node;
        let mut survey = Survey {
            trash_bytes: node.reclaim.borrow().queued_bytes(),
            space: self.volume.space()?,
            files: node.catalog.files()?,
            starved: node.allocator.borrow().is_starved(),
            requested: node.world.one_in(10),
        };
        if self.is_cramped {
            let used_bytes = survey.log_bytes() + survey.trash_bytes;
            let room = (48 << 10) + 2 * u64::from(node.options.file_bytes);
            let free_bytes = room.saturating_sub(used_bytes);
            survey.space = Space {
                used_bytes,
                free_bytes: free_bytes.max(4096),
            };
        }
        let policy = &mut *self.policy.borrow_mut();
        policy.observe(&survey, node.world.now());
        if let Some(ages) = policy.ages.take_unsaved() {
            let _ = ages.save(&self.volume);
        }
        self.holds.keep_only(&survey.files);
        Ok(survey)
    }

    pub(crate) async fn retire(&self) -> Outcome {
        let (node, survey, now) = (&self.node, self.survey()?, self.node.world.now());
        let policy = self.policy.borrow().clone();
        self.check_that_all_expires(policy.clone(), survey.clone())
            .await?;
        let mut inquiry = self.holds.inquire(self, now.steady);
        let decision = policy.decide(&survey, now, &mut inquiry).await?;
        let proposal = inquiry.propose(policy.rules(), decision).await?;
        let (mut decision, mut ranges) = (proposal.decision, proposal.ranges);
        ranges.retain(|(_, queue, _)| is_carried_forward(&queue.topic));
        if !ranges.is_empty() {
            let mut cleared = 0;
            'files: for file in decision.files() {
                for (_, queue, range) in ranges.iter().filter(|(start, ..)| *start == file) {
                    match self
                        .deferred
                        .carry_forward(node, queue, range.clone())
                        .await
                    {
                        Err(_) if cleared > 0 => break 'files,
                        outcome => drop(outcome?),
                    }
                }
                cleared += 1;
            }
            self.save_progress()?;
            decision.retire.truncate(cleared);
        }
        if !decision.retire.is_empty() && self.deferred.transactions.note_copies(node).await? {
            self.save_progress()?;
        }
        let proposal = inquiry.propose(policy.rules(), decision).await?;
        if !proposal.decision.retire.is_empty() {
            node.world.model().retiring(&proposal, policy.rules());
            node.record(proposal.losses);
            self.save_ledger()?;
            let files = proposal.decision.files();
            let ends = proposal.ranges.into_iter();
            let starts = Vec::from_iter(ends.map(|(_, queue, range)| (queue, range.end)));
            node.on_segment_manager(move |segment_manager| segment_manager.retire(&files, starts))
                .await?;
        }
        if proposal.decision.seal_open_files {
            node.on_every_shard(Shard::seal_open_file).await;
        }
        Ok(())
    }

    /// Whatever their store times, the sealed files have expired once the reserved time has passed.
    async fn check_that_all_expires(&self, mut policy: Policy, mut survey: Survey) -> Outcome {
        let later = self.node.world.now() + policy.rules().reserved_time + 2 * SMALL_STEP;
        survey.requested = true;
        policy.observe(&survey, later);
        let mut inquiry = self.holds.inquire(self, self.node.world.now().steady);
        let retire = policy.decide(&survey, later, &mut inquiry).await?.retire;
        assert_eq!(
            retire
                .iter()
                .filter(|it| it.reason == Reason::Expired)
                .count(),
            survey.files.iter().filter(|it| it.newest.is_some()).count(),
            "a file outlives the reserved time"
        );
        Ok(())
    }
}

impl LogContents for Control {
    type Error = ReadError;

    async fn ranges(&self, files: &[FileStart]) -> Result<Ranges, ReadError> {
        let files = Rc::new(self.node.catalog.listings(files)?);
        let ranges = self
            .node
            .on_every_shard(move |shard| shard.ranges_in(&files));
        Ok(ranges.await.concat())
    }

    async fn audience(&self) -> Audience {
        let starts = self.node.on_every_shard(|shard| {
            Vec::from_iter(
                shard
                    .all_bounds()
                    .map(|(queue, it)| (queue.clone(), it.start)),
            )
        });
        Audience {
            starts: starts.await.into_iter().flatten().collect(),
            readers: self.readers.borrow().clone(),
            ..Audience::default()
        }
    }
}
