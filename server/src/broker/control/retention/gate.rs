//! Watches the disk, and refuses sends while it is too full. It never waits for a deletion.

use std::sync::Arc;
use std::time::Duration;

use ullage_engine::disk::Space;
use ullage_engine::retention::{Level, Obstacle};

use super::Retention;
use crate::error::RequestError;
use crate::process::blocking;

const INTERVAL: Duration = Duration::from_millis(500);
/// Once unread messages have held the log for ten seconds, a round is asked for at every fourth look.
const TICKS_OF_SHORT_HOLD: u64 = 20;
const TICKS_OF_HELD_ROUND: u64 = 4;

impl Retention {
    pub(crate) async fn watch_disk(&self) {
        let (mut written_bytes, mut ticks_held) = (0, 0);
        loop {
            tokio::time::sleep(INTERVAL).await;
            // A disk that cannot be measured fails the round too, which logs it.
            let Ok(space) = self.check_space().await else {
                continue;
            };
            let rules = &self.settings.current.load().retention.rules;
            let is_growing =
                std::mem::replace(&mut written_bytes, self.store.reclaimer.written_bytes())
                    != written_bytes;
            let is_tight = Level::ALL
                .into_iter()
                .any(|level| rules.limits.is_past(level, space));
            let is_pressed = is_tight && is_growing || rules.limits.is_past(Level::Force, space);
            // A hold can last for days, and each round looks at every queue.
            let is_held = matches!(
                self.store.gate.obstacle.load().as_deref(),
                Some(Obstacle::Held(_))
            );
            ticks_held = if is_held { ticks_held + 1 } else { 0 };
            if ticks_held > TICKS_OF_SHORT_HOLD && ticks_held % TICKS_OF_HELD_ROUND != 0 {
                continue;
            }
            if is_pressed
                || is_growing && rules.max_log_bytes.is_some()
                || self.store.gate.closed.load().is_some()
            {
                self.rounds.hurry();
            }
        }
    }

    pub(crate) async fn check_space(&self) -> Result<Space, RequestError> {
        let volume = self.store.volume.clone();
        let space = blocking(move || volume.space()).await?;
        let refusal = self.refusal(space);
        match (&refusal, &*self.store.gate.closed.load()) {
            (Some(refusal), None) => tracing::error!("{refusal}"),
            (None, Some(_)) => tracing::info!("there is room again, and sends are accepted"),
            _ => {}
        }
        self.store
            .gate
            .closed
            .store(refusal.map(|refusal| Arc::new(RequestError::unavailable(refusal))));
        self.store.steer_reclaimer(&self.rounds.policy(), space);
        Ok(space)
    }

    fn refusal(&self, space: Space) -> Option<String> {
        let rules = &self.settings.current.load().retention.rules;
        let over_cap = self.over_cap.get().zip(rules.max_log_bytes).map(|(bytes, cap)| {
            format!("the log takes {bytes} bytes, and sends are refused above {cap} (retentionBytes)")
        });
        let cause = rules.limits.refusal(space).or(over_cap)?;
        let root = self.store.volume.root();
        Some(
            self.store
                .gate
                .with_cure(format_args!("no room in {root:?}: {cause}")),
        )
    }
}
