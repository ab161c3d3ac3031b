//! Carries one client's frames to a leader and back, and can turn to another leader between frames.
//!
//! Bodies are passed on as they come, so a long frame costs no memory here.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use ullage_protocol::request::{LITE_PULL_MESSAGE, PULL_MESSAGE, ULLAGE_FORWARD, ULLAGE_REPLICATE};
use ullage_protocol::{Form, Header, Prefix};

use super::LastHeartbeat;
use crate::dial::Duplex;
use crate::error::RequestError;
use crate::serving::accepted::AcceptedStream;
use crate::serving::answer::Answer;

const READ_BYTES: usize = 32 << 10;
/// A longer pull is refused like any other request when the leader changes, and not repeated.
const MAX_PULL_BYTES: usize = 2 << 10;
/// A client with so many unanswered requests is not read until some are answered.
const MAX_UNANSWERED: usize = 16_384;
/// A leader that hands over answers within this time, and one that is silent never does.
pub(super) const LEADER_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Relay {
    client: AcceptedStream,
    requests: Inflow,
    unanswered: watch::Sender<Unanswered>,
}

#[derive(Default)]
struct Unanswered {
    /// These are listed by their opaque.
    others: BTreeMap<i32, Form>,
    /// A pull may wait for half a minute, so the next leader is given its frame again.
    pulls: BTreeMap<i32, Vec<u8>>,
    heartbeat: LastHeartbeat,
    /// The client has been sent only a part of a frame.
    is_mid_frame: bool,
}

/// What is known of a frame once its header has arrived.
struct Head {
    prefix: Prefix,
    code: i32,
    opaque: i32,
    is_response: bool,
    wants_answer: bool,
}

#[derive(Default)]
struct Inflow {
    buffer: BytesMut,
    /// So much of the frame under way has yet to be passed on.
    rest: usize,
    /// It was closed, or has sent something that is no frame.
    has_ended: bool,
}

impl Relay {
    pub(super) fn new(client: AcceptedStream) -> Self {
        Self {
            client,
            requests: Inflow::default(),
            unanswered: watch::Sender::default(),
        }
    }

    /// Waits until there is something for a leader to do, and says whether a replica asks for it.
    pub(super) async fn await_request(&mut self) -> anyhow::Result<bool> {
        if !self.unanswered.borrow().pulls.is_empty() {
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
        let (requests, unanswered) = (&mut self.requests, &self.unanswered);
        let asking = async {
            let repeated = unanswered.borrow().to_repeat();
            to_leader.write_all(&repeated).await?;
            to_leader.flush().await?;
            let (mut replaced, mut changes) =
                (std::pin::pin!(is_replaced()), unanswered.subscribe());
            loop {
                drop(
                    changes
                        .wait_for(|it| it.others.len() + it.pulls.len() < MAX_UNANSWERED)
                        .await,
                );
                let head = tokio::select! {
                    biased;
                    () = &mut replaced => break,
                    head = requests.head(&mut from_client) => head?,
                };
                requests.rest = head.prefix.frame_bytes;
                unanswered.send_modify(|it| it.note_request(&head, &requests.buffer));
                requests.pass(&mut from_client, &mut to_leader).await?;
            }
            drop(
                changes
                    .wait_for(|it| it.others.is_empty() && !it.is_mid_frame)
                    .await,
            );
            anyhow::Ok(())
        };
        let answering = async {
            let mut answers = Inflow::default();
            loop {
                let head = answers.head(&mut from_leader).await?;
                answers.rest = head.prefix.frame_bytes;
                unanswered.send_modify(|it| it.is_mid_frame = true);
                answers.pass(&mut from_leader, &mut to_client).await?;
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
        if self.requests.has_ended || self.unanswered.borrow().is_mid_frame {
            return outcome.and(Err(anyhow!("an answer was cut off")));
        }
        let why = "the leader was lost before it answered, so this may or may not have been done; try again";
        self.refuse_unanswered(why).await?;
        self.requests
            .pass(&mut self.client, &mut tokio::io::sink())
            .await
    }

    /// Answers the request that waits, and closes the connection.
    pub(super) async fn refuse(mut self, why: &str) -> anyhow::Result<()> {
        if let Some(head) = Head::parse(&self.requests.buffer)? {
            self.unanswered
                .send_modify(|it| it.note_request(&head, &[]));
        }
        self.refuse_unanswered(why).await?;
        Ok(self.client.shutdown().await?)
    }

    /// Returns the connection, and the requests of it that are yet to be handled.
    pub(super) fn into_parts(self) -> (AcceptedStream, Vec<u8>) {
        let repeated = self.unanswered.borrow().to_repeat();
        (self.client, [&repeated, &self.requests.buffer[..]].concat())
    }

    async fn refuse_unanswered(&mut self, why: &str) -> std::io::Result<()> {
        let mut frames = Vec::new();
        self.unanswered.send_modify(|it| {
            for (opaque, form) in std::mem::take(&mut it.others) {
                Answer::from(RequestError::unavailable(why)).encode(form, opaque, &mut frames);
            }
        });
        self.client.write_all(&frames).await?;
        self.client.flush().await
    }
}

impl Unanswered {
    fn to_repeat(&self) -> Vec<u8> {
        let pulls = self.pulls.values().flatten();
        Vec::from_iter(self.heartbeat.frame().iter().chain(pulls).copied())
    }

    /// `bytes` begin with the request.
    fn note_request(&mut self, head: &Head, bytes: &[u8]) {
        let is_pull = matches!(head.code, PULL_MESSAGE | LITE_PULL_MESSAGE);
        let frame = bytes.get(..head.prefix.frame_bytes);
        if !head.is_response {
            self.heartbeat.note(head.code, frame);
        }
        match frame.filter(|it| is_pull && it.len() <= MAX_PULL_BYTES) {
            _ if !head.wants_answer => {}
            Some(pull) => drop(self.pulls.insert(head.opaque, pull.to_vec())),
            None => drop(self.others.insert(head.opaque, head.prefix.form)),
        }
    }

    fn note_answer(&mut self, head: &Head) {
        self.is_mid_frame = false;
        if head.is_response {
            self.others.remove(&head.opaque);
            self.pulls.remove(&head.opaque);
        }
    }
}

impl Head {
    fn parse(bytes: &[u8]) -> anyhow::Result<Option<Self>> {
        let Some(prefix) = Prefix::parse(bytes)? else {
            return Ok(None);
        };
        let header = prefix
            .header(bytes)
            .map(|it| Header::parse(prefix.form, it));
        Ok(header.transpose()?.map(|header| Self {
            prefix,
            code: header.code,
            opaque: header.opaque,
            is_response: header.is_response(),
            wants_answer: !header.is_response() && !header.is_one_way(),
        }))
    }
}

/// Any of these calls may be dropped, and made again.
impl Inflow {
    async fn head(&mut self, from: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Head> {
        loop {
            if let Some(head) = Head::parse(&self.buffer).inspect_err(|_| self.has_ended = true)? {
                return Ok(head);
            }
            self.fill(from).await?;
        }
    }

    async fn pass(
        &mut self,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> anyhow::Result<()> {
        while self.rest > 0 {
            if self.buffer.is_empty() {
                self.fill(from).await?;
            }
            let written = to
                .write(&self.buffer[..self.rest.min(self.buffer.len())])
                .await?;
            ensure!(written > 0, "the connection was closed");
            self.buffer.advance(written);
            self.rest -= written;
        }
        Ok(to.flush().await?)
    }

    async fn fill(&mut self, from: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<()> {
        self.buffer.reserve(READ_BYTES);
        let read = from.read_buf(&mut self.buffer).await;
        self.has_ended = !matches!(read, Ok(1..));
        ensure!(read? > 0, "the connection was closed");
        Ok(())
    }
}
