//! Decides who handles each frame: this shard, the queue's owner or the control thread.

use std::sync::Arc;

use ullage_engine::Refusal;
use ullage_protocol::body::TopicConfig;
use ullage_protocol::request::*;
use ullage_protocol::{Frame, Header};

use super::Shard;
use crate::broker::control::{Errand, Reply, Request};
use crate::broker::peer::{Hold, Peer, Room, Ticket};
use crate::broker::refused::Refused;

/// Unless a frame is done, its connection waits and then dispatches it again. That slows a client
/// down where a refusal might go unnoticed, and keeps its requests in order.
pub(super) enum Flow {
    Done,
    CreateTopic(Box<TopicConfig>),
    WaitForRoom(Room),
    /// Until some of the sends that may not be refused have been written.
    WaitForDisk,
}

/// What came of the wait before a frame is dispatched again.
#[derive(Default)]
pub(super) struct Waited {
    pub(super) created: Option<Result<(), Refused>>,
    pub(super) hold: Option<Hold>,
}

/// How far a stop has come.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(in crate::broker) enum Phase {
    Running,
    /// Producers are turned away, so that only what finishes earlier work is left.
    Draining,
    /// Every request is refused.
    Halted,
}

impl Shard {
    /// To be called after frames have arrived, and before they are dispatched.
    pub(super) fn begin_batch(&mut self) {
        self.now = self.node.clock.now();
        self.topics = self.node.topics.load_full();
        self.gate = self.node.gate.load_full();
    }

    pub(super) fn dispatch(
        &mut self,
        peer: &Arc<Peer>,
        frame: Frame<'_>,
        header: &Header<'_>,
        waited: Waited,
    ) -> Flow {
        let is_send = is_send(header.code);
        let outcome = match header.is_response() {
            true => Ok(self.pass_reply(peer, frame, header, waited.hold)),
            false => self.request(peer, frame, header, waited),
        };
        outcome.unwrap_or_else(|refused| {
            if is_send {
                self.inflow.sends.refuse(refused.code);
            }
            self.answer(&Ticket::new(peer, frame.form, header), Err(refused));
            Flow::Done
        })
    }

    fn pass_reply(
        &mut self,
        peer: &Peer,
        frame: Frame<'_>,
        header: &Header<'_>,
        hold: Option<Hold>,
    ) -> Flow {
        let room = || peer.request_room(frame.wire_len(), None);
        let Some(hold) = hold.or_else(|| room().try_take()) else {
            return Flow::WaitForRoom(room());
        };
        self.node.tell_control(Errand::Answered {
            peer: peer.id,
            opaque: header.opaque,
            reply: Reply {
                code: header.code,
                remark: header.remark.as_deref().map(str::to_owned),
                body: frame.body.to_vec(),
            },
            _hold: hold,
        });
        Flow::Done
    }

    fn request(
        &mut self,
        peer: &Arc<Peer>,
        frame: Frame<'_>,
        header: &Header<'_>,
        waited: Waited,
    ) -> Result<Flow, Refused> {
        let ticket = || Ticket::new(peer, frame.form, header);
        let code = header.code;
        if self.phase == Phase::Halted {
            let refused = Refusal::Closing.into();
            if code != CONSUMER_SEND_MSG_BACK {
                return Err(refused);
            }
            // Go clients take any answer for success, and do notice that the connection ends.
            self.node.note_refusal(&ticket(), &refused);
            return Ok(Flow::Done);
        }
        let mut account = None;
        if let Some(acl) = &self.node.guards.acl {
            account = acl
                .admit(peer.address, &peer.was_refused, header, frame.body)
                .inspect_err(|refused| {
                    if code == HEART_BEAT {
                        self.report_strangers_heartbeat(peer, frame, refused);
                    }
                })?;
        }
        if is_send(code) {
            waited.created.unwrap_or(Ok(()))?;
            return self.send(ticket(), header, frame.body);
        }
        if matches!(code, PULL_MESSAGE | LITE_PULL_MESSAGE) {
            let hold = peer.hold_pull(frame.wire_len())?;
            return self
                .pull(ticket(), hold, &header.fields)
                .map(|()| Flow::Done);
        }

        let copies = matches!(
            code,
            END_TRANSACTION | CONSUMER_SEND_MSG_BACK | RECALL_MESSAGE
        );
        let room = || peer.request_room(frame.wire_len(), copies.then_some(&self.node.copy_room));
        let Some(hold) = waited.hold.or_else(|| room().try_take()) else {
            return Ok(Flow::WaitForRoom(room()));
        };
        match code {
            QUERY_CONSUMER_OFFSET | UPDATE_CONSUMER_OFFSET | GET_MAX_OFFSET | GET_MIN_OFFSET => {
                self.offset_request(ticket(), hold, header, frame.body)?;
                return Ok(Flow::Done);
            }
            CONSUMER_SEND_MSG_BACK => {
                self.send_back((ticket(), hold), header, frame.body, account)?;
                return Ok(Flow::Done);
            }
            END_TRANSACTION => {
                self.end_transaction((ticket(), hold), &header.fields, account)?;
                return Ok(Flow::Done);
            }
            RECALL_MESSAGE => {
                self.recall((ticket(), hold), &header.fields)?;
                return Ok(Flow::Done);
            }
            SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2
                if self.node.settings.features.store_replies =>
            {
                // The stored copy is only a trace: handing the reply over decides the answer.
                if let Ok(Flow::WaitForDisk) = self.send(ticket().silenced(), header, frame.body) {
                    return Ok(Flow::WaitForDisk);
                }
            }
            _ => {}
        }
        // A commit must reach its queue before the unlock that follows it takes effect.
        self.post_outboxes();
        let request = Request {
            header: header.clone().into_owned(),
            body: frame.body.to_vec(),
            account,
        };
        self.node
            .tell_control(Errand::Request(Box::new(request), ticket(), hold));
        Ok(Flow::Done)
    }

    /// A consumer with a wrong secret gets nothing, and `lag` is to say why.
    fn report_strangers_heartbeat(&self, peer: &Arc<Peer>, frame: Frame<'_>, refused: &Refused) {
        /// Anyone can send these, so they must stay cheap.
        const MAX_BYTES: usize = 64 << 10;
        if frame.body.len() <= MAX_BYTES
            && let Some(hold) = peer.request_room(frame.wire_len(), None).try_take()
        {
            let (peer, body, refused) = (Arc::clone(peer), frame.body.to_vec(), refused.clone());
            crate::broker::control::spawn(&self.node, async move |control| {
                control.note_refused_heartbeat(&peer, &body, &refused);
                drop(hold);
            });
        }
    }
}

fn is_send(code: i32) -> bool {
    matches!(code, SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE)
}
