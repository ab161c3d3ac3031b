//! Retention as the admin API shows it.

use std::ops::Range;

use ullage_engine::Timestamp;
use ullage_engine::retention::{Level, Limits, Loss, Reclaim, Survey, time_to_limit};

use super::Proposal;
use crate::admin::retention as api;
use crate::broker::clock::civil;
use crate::broker::control::Control;
use crate::broker::refused::Refused;

impl Control {
    pub(in crate::broker) async fn retention_status(&self) -> Result<api::Status, Refused> {
        self.check_space().await?;
        let (survey, now) = (self.survey(false).await?, self.node.clock.now().wall);
        let trash = self.node.reclaimer.backlog().await;
        let rules = &self.node.current.load().retention.rules;
        let ledger = self.losses.ledger.borrow();
        Ok(api::Status {
            store: self.retention.volume.root().to_string_lossy().into_owned(),
            used_bytes: survey.space.used_bytes,
            free_bytes: survey.space.free_bytes,
            used_percent: survey.space.used_percent(),
            limits: self.limits(&survey, now),
            log_files: survey.files.len(),
            log_bytes: survey.log_bytes(),
            oldest_message: survey
                .files
                .iter()
                .filter_map(|file| file.oldest)
                .min()
                .map(civil),
            reserved_seconds: rules.reserved_time.as_secs(),
            retention_bytes: rules.max_log_bytes,
            retain_unconsumed: rules.retain_unconsumed,
            window: rules.windows.next(now).map(window),
            trash_files: trash.files,
            trash_bytes: trash.bytes,
            refusal: self.node.refusal(),
            obstacle: self
                .retention
                .obstacle
                .borrow()
                .as_ref()
                .map(ToString::to_string),
            lost_messages: ledger.entries().map(Loss::messages).sum::<u64>()
                + ledger.forgotten_messages(),
            forgotten_messages: ledger.forgotten_messages(),
        })
    }

    pub(in crate::broker) async fn retention_plan(&self) -> Result<api::Plan, Refused> {
        let (survey, now) = (self.survey(false).await?, self.node.clock.now());
        let settings = &self.node.current.load_full().retention;
        let next = settings.rules.windows.next(now.wall);
        let left = next.as_ref().map_or(now.wall..now.wall, |window| {
            window.start.max(now.wall)..window.end
        });
        let decision = self
            .retention
            .policy
            .borrow()
            .preview(&survey, left.end, now);
        let deletion = deletion(self.propose(decision, left.start).await?);
        let duration = Reclaim::time_to_spread(deletion.bytes, left.end.since(left.start));
        Ok(api::Plan {
            window: next.map(window),
            duration_seconds: if settings.paced {
                duration.as_secs_f64().ceil() as u64
            } else {
                0
            },
            deletion,
            ingest_bytes_per_second: self.ingest_rate(now.wall) as u64,
            limits: self.limits(&survey, now.wall),
        })
    }

    pub(in crate::broker) async fn retention_run(
        &self,
        run: api::Run,
    ) -> Result<api::Deletion, Refused> {
        if !run.dry_run {
            return self.retire(true).await.map(deletion);
        }
        let (survey, now) = (self.survey(true).await?, self.node.clock.now());
        let decision = self
            .retention
            .policy
            .borrow()
            .preview(&survey, now.wall, now);
        Ok(deletion(self.propose(decision, now.wall).await?))
    }

    pub(in crate::broker) fn retention_losses(&self) -> Vec<api::Loss> {
        self.losses.ledger.borrow().entries().map(loss).collect()
    }

    fn ingest_rate(&self, now: Timestamp) -> f64 {
        self.retention
            .history
            .borrow()
            .bytes_per_second(self.node.reclaimer.written_bytes(), now)
    }

    fn limits(&self, survey: &Survey, now: Timestamp) -> Vec<api::Limit> {
        let rules = &self.node.current.load().retention.rules;
        let rate = self.ingest_rate(now);
        let actions = [
            api::Action::DeleteExpired,
            api::Action::DeleteUnexpired,
            api::Action::RefuseSends,
        ];
        let describe = |(level, action)| api::Limit {
            action,
            key: rules.limits.key(level).to_owned(),
            used_percent: match rules.limits {
                Limits::Percent(percents) => Some(percents[level as usize]),
                Limits::FreeBytes(_) => None,
            },
            min_free_bytes: rules.limits.min_free_bytes(level, survey.space),
            passed: rules.limits.is_past(level, survey.space),
            reached_in_seconds: time_to_limit(rules, survey, level, rate, now)
                .map(|time| time.as_secs()),
        };
        let in_force = |(level, _): &(Level, _)| rules.force || *level != Level::Force;
        Level::ALL
            .into_iter()
            .zip(actions)
            .filter(in_force)
            .map(describe)
            .collect()
    }
}

fn window(window: Range<Timestamp>) -> api::Window {
    api::Window {
        start: civil(window.start),
        end: civil(window.end),
    }
}

fn deletion(
    Proposal {
        decision, losses, ..
    }: Proposal,
) -> api::Deletion {
    let files = decision.retire.iter().map(|(file, reason)| api::File {
        name: file.start.to_string(),
        bytes: file.bytes,
        newest_message: civil(file.newest.unwrap_or_default()),
        reason: *reason,
    });
    api::Deletion {
        files: files.collect(),
        bytes: decision.retire.iter().map(|(file, _)| file.bytes).sum(),
        losses: losses.iter().map(loss).collect(),
        obstacle: decision.obstacle.map(|obstacle| obstacle.to_string()),
    }
}

fn loss(loss: &Loss) -> api::Loss {
    api::Loss {
        group: loss.group.as_deref().map(str::to_owned),
        topic: loss.topic().to_string(),
        queue: loss.queue.id,
        from: loss.from.0,
        to: loss.to.0,
        messages: loss.messages(),
        reason: loss.reason,
        time: civil(loss.time),
        by: loss.by.as_deref().map(str::to_owned),
        waited_in: loss
            .undelivered
            .as_ref()
            .map(|_| loss.queue.topic.to_string()),
    }
}
