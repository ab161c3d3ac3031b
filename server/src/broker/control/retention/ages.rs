//! Keeps the ages of files and messages true while the wall clock is not.

use std::time::Duration;

use ullage_engine::retention::{Ages, Obstacle, Survey};
use ullage_engine::{LogFile, Now};

use super::Retention;
use crate::broker::shard::Shards;
use crate::clock;
use crate::error::RequestError;
use crate::human::human_duration;
use crate::process::blocking;

/// After a shorter stop a TTL holds as ever, since stale messages would do harm too.
const MAX_STOP_FOR_TTL: Duration = Duration::from_secs(7 * 24 * 3600);

/// The first look at the clock, before any message is served.
pub(super) async fn observe_start(shards: &Shards, ages: &mut Ages, files: &[LogFile]) {
    let now = clock::now();
    let jump = ages.observe(files, now);
    if !files.is_empty() && jump > 0 {
        let gap = human_duration(Duration::from_millis(jump.unsigned_abs()));
        tracing::warn!(
            "the clock is {gap} past the store's last time: {}",
            Obstacle::ClockJump
        );
    }
    let held = files.iter().map(|file| ages.held_for(file)).max();
    let held = held.filter(|&held| held > MAX_STOP_FOR_TTL);
    let wall = now.wall - held.unwrap_or_default();
    shards
        .on_every_shard(move |shard| shard.engine.trust_clock(Now { wall, ..now }))
        .await;
}

impl Retention {
    /// Shows the policy a survey, and saves what that changes of the files' ages.
    pub(super) async fn observe(&self, survey: &Survey, now: Now) {
        let jump = self.policy.borrow_mut().observe(survey, now);
        if jump != 0 {
            tracing::warn!(
                "the wall clock jumped {} by {}; files go on ageing as if it had not",
                if jump > 0 { "ahead" } else { "back" },
                human_duration(Duration::from_millis(jump.unsigned_abs()))
            );
        }
        let unsaved = self.policy.borrow_mut().ages.take_unsaved();
        let volume = self.volume.clone();
        // An older copy only makes files seem younger, so the round goes on without this one.
        if let Some(ages) = unsaved
            && let Err(error) = blocking(move || ages.save(&volume)).await
        {
            tracing::warn!("{error}; this will be tried again within ten minutes");
        }
    }

    /// An operator vouches for the clock.
    pub(super) async fn trust_clock(&self) -> Result<(), RequestError> {
        let _between_rounds = self.in_round.lock().await;
        let (survey, now) = (self.survey(false).await?, clock::now());
        self.observe(&survey, now).await;
        (self.policy.borrow_mut().ages).trust_clock(&survey.files);
        self.shards
            .on_every_shard(move |shard| shard.engine.trust_clock(now))
            .await;
        Ok(())
    }
}
