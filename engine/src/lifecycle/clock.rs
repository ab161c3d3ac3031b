//! Keeps the ages of files and messages true while the wall clock is not.

use std::time::Duration;

use super::{Driver, Rounds};
use crate::retention::{Obstacle, Survey};
use crate::{Now, disk, human_duration};

/// After a shorter stop a TTL holds as ever, since stale messages would do harm too.
const MAX_STOP_FOR_TTL: Duration = Duration::from_secs(7 * 24 * 3600);

impl<D: Driver> Rounds<D> {
    /// Takes the first look at the clock, before any message is served.
    pub(super) async fn observe_start(&self) -> disk::Result<()> {
        let (files, now) = (self.catalog.files()?, self.saver.driver.now());
        let jump = self.policy.borrow_mut().ages.observe(&files, now);
        if !files.is_empty() && jump > 0 {
            let (gap, cure) = (length_of(jump), Obstacle::ClockJump);
            tracing::warn!("the clock is {gap} past the store's last time: {cure}");
        }
        // Otherwise a crash before the first round could hide a jump among newer store times.
        self.save_ages().await;
        let held = files.iter().map(|it| self.policy().ages.held_for(it)).max();
        let held = held.filter(|&held| held > MAX_STOP_FOR_TTL);
        let wall = now.wall - held.unwrap_or_default();
        self.tell_shards_the_time(Now { wall, ..now }).await;
        Ok(())
    }

    /// Shows the policy a survey, and saves what that changes of the files' ages.
    pub(super) async fn observe(&self, survey: &Survey, now: Now) {
        let jump = self.policy.borrow_mut().observe(survey, now);
        if jump != 0 {
            tracing::warn!(
                "the wall clock jumped {} by {}; files go on ageing as if it had not",
                if jump > 0 { "ahead" } else { "back" },
                length_of(jump)
            );
        }
        self.save_ages().await;
    }

    async fn save_ages(&self) {
        let unsaved = self.policy.borrow_mut().ages.take_unsaved();
        // An older copy only makes files seem younger, so the broker goes on without this one.
        if let Some(ages) = unsaved
            && let Err(error) = self.saver.write(move |volume| ages.save(volume)).await
        {
            tracing::warn!("{error}; this will be tried again within ten minutes");
        }
    }

    /// An operator vouches for the clock.
    pub async fn trust_clock(&self) -> disk::Result<()> {
        let _between_rounds = self.in_round.lock().await;
        let (survey, now) = self.survey(false).await?;
        self.observe(&survey, now).await;
        self.policy.borrow_mut().ages.trust_clock(&survey.files);
        self.tell_shards_the_time(now).await;
        Ok(())
    }

    async fn tell_shards_the_time(&self, now: Now) {
        let driver = &self.saver.driver;
        driver.on_every_shard(move |it| it.trust_clock(now)).await;
    }
}

fn length_of(jump_millis: i64) -> String {
    human_duration(Duration::from_millis(jump_millis.unsigned_abs()))
}
