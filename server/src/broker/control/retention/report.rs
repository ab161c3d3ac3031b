//! Retention as the admin API shows it.

use std::ops::Range;

use ullage_engine::disk::DiskError;
use ullage_engine::record::Record;
use ullage_engine::retention::{
    Early, Level, Limits, Loss, Policy, Proposal, Reason, Reclaim, Retirement, Survey,
};
use ullage_engine::{LogOffset, Now, Timestamp};

use super::Retention;
use crate::admin::retention as api;
use crate::clock::civil;
use crate::error::RequestError;
use crate::process::blocking;

pub(crate) struct LogExtent {
    /// From the start of the first file to the end of the last.
    pub(crate) offsets: Range<u64>,
    pub(crate) oldest: Option<Timestamp>,
}

impl Retention {
    pub(crate) async fn log_extent(&self) -> Result<LogExtent, DiskError> {
        let (catalog, file_bytes) = (self.store.catalog.clone(), self.settings.options.file_bytes);
        blocking(move || {
            let files = catalog.files()?;
            let times = files.iter().filter_map(|file| {
                file.oldest.or_else(|| {
                    let first = catalog.read_record(LogOffset(file.start.0)).ok()??;
                    Some(Record::parse(&first)?.stored_at())
                })
            });
            let ends = files.first().zip(files.last());
            Ok(LogExtent {
                offsets: ends.map_or(0..0, |(first, last)| {
                    first.start.0..last.start.0 + u64::from(file_bytes)
                }),
                oldest: times.min(),
            })
        })
        .await
    }

    pub(crate) async fn status(&self) -> Result<api::Status, RequestError> {
        self.check_space().await?;
        let (policy, survey, now) = self.rounds.outlook(false).await?;
        let limits = self.limits(&policy, &survey, now).await;
        let trash = self.store.reclaimer.backlog().await;
        let rules = policy.rules();
        let ledger = &self.saver.losses().ledger;
        Ok(api::Status {
            store: self.store.volume.root().to_string_lossy().into_owned(),
            used_bytes: survey.space.used_bytes,
            free_bytes: survey.space.free_bytes,
            used_percent: survey.space.used_percent(),
            limits,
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
            window: rules.windows.next(now.wall).map(window),
            trash_files: trash.files,
            trash_bytes: trash.bytes,
            refusal: self.store.gate.refusal(),
            obstacle: self
                .store
                .gate
                .obstacle
                .load()
                .as_ref()
                .map(ToString::to_string),
            lost_messages: ledger.entries().map(Loss::messages).sum::<u64>()
                + ledger.forgotten_messages(),
            forgotten_messages: ledger.forgotten_messages(),
        })
    }

    pub(crate) async fn plan(&self) -> Result<api::Plan, RequestError> {
        let (policy, survey, now) = self.rounds.outlook(false).await?;
        let limits = self.limits(&policy, &survey, now).await;
        let (rules, rate) = (policy.rules().clone(), self.ingest_rate(now));
        let unsealed = self
            .store
            .shards
            .gather(|it| it.engine.unsealed_files())
            .await;
        let mut inquiry = self.rounds.inquire(now);
        let plan = policy.plan(survey, &unsealed, rate.unwrap_or(0.0), now, &mut inquiry);
        let decision = plan.await?;
        let proposal = inquiry.propose(&rules, decision).await?;

        let (next, going) = (rules.windows.next(now.wall), &proposal.decision.retire);
        let left = next.as_ref().map_or(now.wall..now.wall, |window| {
            window.start.max(now.wall)..window.end
        });
        let paced = going
            .iter()
            .filter(|it| it.reason == Reason::Expired && left.contains(&it.time));
        let paced_bytes = paced.map(|it| it.file.bytes).sum();
        let duration = Reclaim::time_to_spread(paced_bytes, left.end.since(left.start));
        Ok(api::Plan {
            window: next.map(window),
            begins: going.first().map(|it| civil(it.time)),
            duration_seconds: if self.settings.current.load().retention.paced {
                duration.as_secs_f64().ceil() as u64
            } else {
                0
            },
            deletion: deletion(proposal),
            ingest_bytes_per_second: rate.map(|rate| rate as u64),
            limits,
        })
    }

    pub(crate) async fn run(&self, run: api::Run) -> Result<api::Deletion, RequestError> {
        if !run.dry_run {
            if run.trust_clock {
                self.rounds.trust_clock().await?;
            }
            return self.retire(true).await.map(deletion);
        }
        let (mut policy, survey, now) = self.rounds.outlook(true).await?;
        if run.trust_clock {
            policy.ages.trust_clock(&survey.files);
        }
        let mut inquiry = self.rounds.inquire(now);
        let decision = policy.decide(&survey, now, &mut inquiry).await?;
        Ok(deletion(inquiry.propose(policy.rules(), decision).await?))
    }

    pub(crate) fn losses(&self) -> Vec<api::Loss> {
        self.saver.losses().ledger.entries().map(loss).collect()
    }

    fn ingest_rate(&self, now: Now) -> Option<f64> {
        self.history
            .borrow()
            .bytes_per_second(self.store.reclaimer.written_bytes(), now.steady)
    }

    async fn limits(&self, policy: &Policy, survey: &Survey, now: Now) -> Vec<api::Limit> {
        let (rules, rate) = (policy.rules(), self.ingest_rate(now));
        let mut inquiry = self.rounds.inquire(now);
        let times = policy.times_to_limits(survey, rate.unwrap_or(0.0), now.wall, &mut inquiry);
        // The status is wanted most when an index cannot be read.
        let times = times.await.ok();
        let describe = |level: Level| {
            Some(api::Limit {
                action: match (level, rules.early) {
                    (Level::Expire, _) => api::Action::DeleteExpired,
                    (Level::Force, Early::Never) => return None,
                    (Level::Force, Early::Any) if !rules.retain_unconsumed => {
                        api::Action::DeleteUnexpired
                    }
                    (Level::Force, _) => api::Action::DeleteRead,
                    (Level::Refuse, _) => api::Action::RefuseSends,
                },
                key: rules.limits.key(level).to_owned(),
                used_percent: match rules.limits {
                    Limits::Percent(percents) => Some(percents[level as usize]),
                    Limits::FreeBytes(_) => None,
                },
                min_free_bytes: rules.limits.min_free_bytes(level, survey.space),
                passed: rules.limits.is_past(level, survey.space),
                forecast_known: rate.is_some() && times.is_some(),
                reached_in_seconds: times
                    .and_then(|it| it[level as usize])
                    .map(|time| time.as_secs()),
            })
        };
        Level::ALL.into_iter().filter_map(describe).collect()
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
    let files = decision
        .retire
        .iter()
        .map(|&Retirement { file, reason, .. }| api::File {
            name: file.start.to_string(),
            bytes: file.bytes,
            newest_message: civil(file.newest.unwrap_or_default()),
            reason,
        });
    api::Deletion {
        files: files.collect(),
        bytes: decision.bytes(),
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
