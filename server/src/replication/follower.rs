//! The follower's side: receives the stream, and applies it on the calling thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ullage_engine::Volume;
use ullage_engine::replication::{Message, Packet, Replica, SILENCE_LIMIT};
use ullage_engine::retention::{Level, Limits, Urgency};

use super::Hello;
use super::link::{Inbound, Silence, dial, send};
use crate::account::Users;
use crate::account::store::{self, Stored};
use crate::broker::housekeeping::ReclaimerHandle;
use crate::clock;
use crate::dial::Dialer;

/// A long answer fills the socket of a leader that has died.
const SEND_TIMEOUT: Duration = Duration::from_secs(5);
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Follower {
    pub(crate) replica: Replica,
    pub(crate) volume: Volume,
    pub(crate) limits: Limits,
    pub(crate) reclaimer: ReclaimerHandle,
    pub(crate) dialer: Dialer,
    /// The leader checks forwarded clients, so only a voter in this process needs these.
    pub(crate) users: Option<Arc<Users>>,
    pub(crate) are_users_stale: bool,
}

pub(crate) enum StreamEnd {
    /// The leader cannot be reached, has gone silent, or says that it does not lead.
    LeaderLost(anyhow::Error),
    /// The connection broke, and the leader may be well.
    Broken(anyhow::Error),
    /// This replica could not store what it got, which is no reason for it to lead.
    OwnFault(anyhow::Error),
}

impl Follower {
    /// It blocks its thread while it writes, so nothing else may need that thread. It can be dropped
    /// at any wait. `on_caught_up` is called at the first answer that says so.
    pub(crate) async fn follow(
        &mut self,
        address: &str,
        hello: &Hello,
        on_caught_up: impl FnOnce(),
    ) -> StreamEnd {
        let mut stream = match dial(&self.dialer, address, hello.request()).await {
            Ok(stream) => stream,
            Err(error) => return StreamEnd::LeaderLost(error),
        };
        let (mut inbound, mut on_caught_up, mut next_survey) =
            (Inbound::new(usize::MAX), Some(on_caught_up), Duration::ZERO);
        loop {
            let packets = match inbound.receive(&mut stream, SILENCE_LIMIT).await {
                Ok(packets) => packets,
                Err(error) if error.is::<Silence>() => return StreamEnd::LeaderLost(error),
                Err(error) => return StreamEnd::Broken(error),
            };
            let is_log = |it: &&Packet| matches!(it.message, Message::Log { .. });
            let bytes: usize = packets
                .iter()
                .filter(is_log)
                .map(|it| it.payload.len())
                .sum();
            self.are_users_stale |= packets.iter().any(changes_users);
            let (began, now) = (Instant::now(), clock::steady());
            let outcome = self.replica.apply(packets, now);
            if bytes > 0 {
                self.reclaimer.note_write(bytes as u32, began.elapsed());
            }
            (self.replica.take_reclaim_jobs().into_iter()).for_each(|job| self.reclaimer.push(job));
            match outcome {
                Err(error) => return StreamEnd::OwnFault(error.into()),
                Ok(answers) if answers.is_empty() => {}
                Ok(answers) => {
                    if let Some(tell) =
                        on_caught_up.take_if(|_| matches!(answers[0].message, Message::Ack(_)))
                    {
                        tell();
                    }
                    let answers = Vec::from_iter(answers.into_iter().map(Into::into));
                    let sent =
                        tokio::time::timeout(SEND_TIMEOUT, send(&mut stream, &answers)).await;
                    if let Err(error) = sent.unwrap_or_else(|late| Err(late.into())) {
                        return StreamEnd::Broken(error.into());
                    }
                }
            }
            if now >= next_survey {
                next_survey = now + SURVEY_INTERVAL;
                self.steer_reclaimer();
                self.refresh_users();
            }
            // A long catch-up must not keep a signal or the controllers' news waiting.
            tokio::task::yield_now().await;
        }
    }

    /// Reads the users again, if the leader has changed them.
    pub(crate) fn refresh_users(&mut self) {
        if std::mem::take(&mut self.are_users_stale)
            && let Some(users) = &self.users
        {
            let stored = Stored::load(&self.volume).unwrap_or_else(|error| {
                tracing::error!("{error:#}; this voter knows no stored user for now");
                Stored::default()
            });
            users.replace(stored.users.into_values());
        }
    }

    /// The leader has chosen the time for a deletion, and this disk chooses its pace.
    fn steer_reclaimer(&self) {
        let is_tight = |space| {
            Level::ALL
                .into_iter()
                .any(|level| self.limits.is_past(level, space))
        };
        self.reclaimer
            .set_urgency(match self.volume.space().is_ok_and(is_tight) {
                true => Urgency::Pressed,
                false => Urgency::Prompt,
            });
    }
}

fn changes_users(packet: &Packet) -> bool {
    match &packet.message {
        Message::Configs(_) => true,
        Message::Save { name, .. } | Message::ResetJournal(name) | Message::AppendJournal(name) => {
            [store::FILE, store::JOURNAL_FILE].contains(&&**name)
        }
        _ => false,
    }
}
