//! Carries one client's frames to a leader and back, and can turn to another leader between frames.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use ullage_protocol::request::{ULLAGE_FORWARD, ULLAGE_REPLICATE};

use super::IDLE_LIMIT;
use super::inflow::{Head, Inflow, Room};
use super::unanswered::Unanswered;
use crate::dial::Duplex;
use crate::serving::accepted::AcceptedStream;

/// A leader that hands over answers within this time, and one that is silent never does.
pub(super) const LEADER_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Relay {
    client: AcceptedStream,
    requests: Inflow,
    unanswered: watch::Sender<Unanswered>,
    room: Room,
    last_heard: Instant,
}

impl Relay {
    pub(super) fn new(client: AcceptedStream, room: &Room) -> Self {
        Self {
            client,
            requests: Inflow::new(room),
            unanswered: watch::Sender::default(),
            room: room.clone(),
            last_heard: Instant::now(),
        }
    }

    /// Waits until there is something for a leader to do, and says whether a replica asks for it.
    pub(super) async fn await_request(&mut self) -> anyhow::Result<bool> {
        if self.unanswered.borrow().needs_leader() {
            // Its repeated heartbeat would keep a client that has vanished in its groups for ever.
            let is_silent = self.last_heard.elapsed() >= IDLE_LIMIT;
            ensure!(!is_silent, "it was silent for {IDLE_LIMIT:?}");
            return Ok(false);
        }
        let head = self.requests.head(&mut self.client).await?;
        Ok(matches!(head.code, ULLAGE_REPLICATE | ULLAGE_FORWARD))
    }

    /// Returns once this leader is gone or `is_replaced`, with the client between two frames. The
    /// requests that it had are answered first, so that the next leader's keep their order.
    pub(super) async fn carry<F: Future<Output = ()>>(
        &mut self,
        leader: Box<dyn Duplex>,
        is_replaced: impl Fn() -> F,
    ) -> anyhow::Result<()> {
        let (mut from_client, mut to_client) = tokio::io::split(&mut self.client);
        let (mut from_leader, mut to_leader) = tokio::io::split(leader);
        let (requests, unanswered, room) = (&mut self.requests, &self.unanswered, &self.room);
        let (last_heard, mut has_passed_one_way) = (&mut self.last_heard, false);
        let asking = async {
            let repeated = unanswered.borrow().frames_to_repeat();
            to_leader.write_all(&repeated).await?;
            to_leader.flush().await?;
            let mut replaced = std::pin::pin!(is_replaced());
            let mut changes = unanswered.subscribe();
            loop {
                drop(changes.wait_for(Unanswered::has_room).await);
                let head = tokio::select! {
                    biased;
                    () = &mut replaced => break,
                    head = requests.head(&mut from_client) => head?,
                };
                *last_heard = Instant::now();
                has_passed_one_way |= head.is_one_way;
                requests.rest = head.prefix.frame_bytes;
                unanswered.send_modify(|it| it.note_request(&head, &requests.buffer, room));
                requests.pass(&mut from_client, &mut to_leader).await?;
            }
            drop(changes.wait_for(Unanswered::is_settled).await);
            anyhow::Ok(())
        };
        let answering = async {
            let mut answers = Inflow::new(room);
            loop {
                let head = answers.head(&mut from_leader).await?;
                answers.rest = head.prefix.frame_bytes;
                unanswered.send_modify(|it| it.is_mid_frame = true);
                if let Err(error) = answers.pass(&mut from_leader, &mut to_client).await {
                    // A client that has left may have one-way requests yet to be passed on.
                    copy(&mut from_leader, &mut sink()).await?;
                    return Err(error);
                }
                unanswered.send_modify(|it| it.note_answer(&head));
            }
        };
        let overdue = async {
            is_replaced().await;
            tokio::time::sleep(LEADER_TIMEOUT).await;
            Ok(())
        };
        let outcome: anyhow::Result<()> = tokio::select! {
            outcome = asking => outcome,
            outcome = answering => outcome,
            outcome = overdue => outcome,
        };
        // Only the leader's own close shows that it has read the requests which get no answer.
        if has_passed_one_way && to_leader.shutdown().await.is_ok() {
            let _ = timeout(LEADER_TIMEOUT, copy(&mut from_leader, &mut sink())).await;
        }
        if self.requests.has_ended || self.unanswered.borrow().is_mid_frame {
            return outcome.and(Err(anyhow!("an answer was cut off")));
        }
        let why = "the leader was lost before it answered, so this may or may not have been done; try again";
        self.refuse_unanswered(why).await?;
        self.requests.pass(&mut self.client, &mut sink()).await
    }

    /// Answers the request that waits, and closes the connection.
    pub(super) async fn refuse(mut self, why: &str) -> anyhow::Result<()> {
        if let Some(head) = Head::parse(&self.requests.buffer)? {
            (self.unanswered).send_modify(|it| it.note_request(&head, &[], &self.room));
        }
        self.refuse_unanswered(why).await?;
        Ok(self.client.shutdown().await?)
    }

    /// Returns the connection, and the requests of it that are yet to be handled.
    pub(super) fn into_parts(self) -> (AcceptedStream, Vec<u8>) {
        let repeated = self.unanswered.borrow().frames_to_repeat();
        (self.client, [&repeated, &self.requests.buffer[..]].concat())
    }

    async fn refuse_unanswered(&mut self, why: &str) -> std::io::Result<()> {
        let mut frames = Vec::new();
        self.unanswered.send_modify(|it| frames = it.refuse(why));
        self.client.write_all(&frames).await?;
        self.client.flush().await
    }
}
