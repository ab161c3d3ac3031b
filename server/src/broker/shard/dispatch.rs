//! Decides who handles each frame: this shard, the queue's owner or the control thread.

use std::sync::Arc;

use ullage_protocol::body::TopicConfig;
use ullage_protocol::request::*;
use ullage_protocol::{Frame, Header};

use super::Shard;
use crate::broker::control::{Errand, Reply, Request};
use crate::broker::peer::{Peer, Service, Ticket};
use crate::broker::refused::Refused;

pub(super) enum Flow {
    Done,
    /// Have this topic made, then dispatch the same frame again with the outcome.
    CreateTopic(Box<TopicConfig>),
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
        header: Header<'_>,
        created: Option<Result<(), Refused>>,
    ) -> Flow {
        if header.is_response() {
            if let Ok(hold) = peer.hold(frame.wire_len()) {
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
            }
            return Flow::Done;
        }
        let ticket = || Ticket::new(peer, frame.form, &header);
        let mut account = None;
        if let Some(acl) = &self.node.guards.acl {
            match acl.admit(peer, &header, frame.body) {
                Ok(unchecked) => account = unchecked,
                Err(refused) => {
                    if matches!(
                        header.code,
                        SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE
                    ) {
                        self.inflow.sends.refuse(refused.code);
                    }
                    self.answer(&ticket(), Err(refused));
                    return Flow::Done;
                }
            }
        }
        let outcome = match (peer.service, header.code) {
            (Service::Broker, SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE) => created
                .unwrap_or(Ok(()))
                .and_then(|()| self.send(ticket(), &header, frame.body))
                .inspect_err(|refused| self.inflow.sends.refuse(refused.code)),
            (service, code) => peer.hold(frame.wire_len()).and_then(|hold| {
                match (service, code) {
                    (Service::Broker, PULL_MESSAGE | LITE_PULL_MESSAGE) => {
                        self.pull(ticket(), hold, &header.fields)?
                    }
                    (
                        Service::Broker,
                        QUERY_CONSUMER_OFFSET
                        | UPDATE_CONSUMER_OFFSET
                        | GET_MAX_OFFSET
                        | GET_MIN_OFFSET,
                    ) => {
                        self.offset_request(ticket(), hold, &header)?;
                    }
                    _ => {
                        if matches!(code, SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2)
                            && self.node.settings.features.store_replies
                        {
                            // The stored copy is only a trace: handing the reply over decides the answer.
                            let _ = self.send(ticket().silenced(), &header, frame.body);
                        }
                        // A commit must reach its queue before the unlock that follows it takes effect.
                        self.post_outboxes();
                        let (header, body) = (header.clone().into_owned(), frame.body.to_vec());
                        self.node.tell_control(Errand::Request(
                            Box::new(Request {
                                header,
                                body,
                                account,
                            }),
                            ticket(),
                            hold,
                        ));
                    }
                }
                Ok(Flow::Done)
            }),
        };
        outcome.unwrap_or_else(|refused| {
            self.answer(&ticket(), Err(refused));
            Flow::Done
        })
    }
}
