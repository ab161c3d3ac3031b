//! Request-reply: hands a consumer's reply to the producer that asked, and awaits its receipt.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use ullage_engine::deferred::LogReader;
use ullage_engine::record::properties;
use ullage_protocol::{Form, FrameWriter, MAX_FRAME_BYTES, SendFields, request, response};

use super::requests::Outcome;
use super::{Control, Request};
use crate::broker::node::REGION;
use crate::broker::peer::{Answer, Peer};
use crate::broker::refused::{Refused, quote};

const REPLY_TO: &str = "REPLY_TO_CLIENT";
const ARRIVE_TIME: &str = "PUSH_REPLY_TIME";
const PATIENCE: Duration = Duration::from_secs(10);

/// The broker's requests that await a client's answer. Each belongs to a request that is counted
/// against its own sender, or to a report on backlogs, which bounds them.
#[derive(Default)]
pub(super) struct Calls {
    last_opaque: Cell<i32>,
    /// By connection and opaque.
    waiting: RefCell<HashMap<(u64, i32), oneshot::Sender<Reply>>>,
}

/// A client's answer.
pub(in crate::broker) struct Reply {
    pub(in crate::broker) code: i32,
    pub(in crate::broker) remark: Option<String>,
    pub(in crate::broker) body: Vec<u8>,
}

impl Calls {
    pub(super) fn answered(&self, peer: u64, opaque: i32, reply: Reply) {
        if let Some(waiter) = self.waiting.borrow_mut().remove(&(peer, opaque)) {
            let _ = waiter.send(reply);
        }
    }
}

impl Control {
    pub(super) async fn push_reply(
        &self,
        Request { header, body, .. }: &Request,
        replier: &Peer,
    ) -> Outcome {
        let fields = SendFields::parse(header.code, &header.fields).map_err(Refused::illegal)?;
        if body.len() > self.node.settings.max_message_bytes as usize {
            return Err(Refused::illegal(
                "the reply's body is longer than maxMessageSize",
            ));
        }
        let client = properties::get(fields.properties.as_bytes(), REPLY_TO).ok_or_else(|| {
            Refused::illegal("a reply needs the property REPLY_TO_CLIENT; make it from the request")
        })?;
        let unreachable = |why: &str| {
            Refused::failed(format!(
                "the reply cannot reach client {}: {why}",
                quote(client)
            ))
        };
        let producer = self
            .clients
            .producers
            .borrow()
            .by_id(client)
            .map(|it| Arc::clone(&it.peer))
            .filter(|peer| !peer.is_behind());
        let producer = producer
            .ok_or_else(|| unreachable("it has sent no heartbeat, has left or is not reading"))?;

        let now = self.node.now().0;
        let mut list = properties::without(fields.properties.as_bytes(), &[ARRIVE_TIME]);
        properties::push(&mut list, "MSG_REGION", REGION);
        properties::push(&mut list, ARRIVE_TIME, now.to_string());
        let receipt = self.ask(
            &producer,
            request::PUSH_REPLY_MESSAGE_TO_CLIENT,
            PATIENCE,
            |frame| {
                frame
                    .field("producerGroup", fields.producer_group)
                    .field("topic", fields.topic)
                    .field("defaultTopic", fields.default_topic)
                    .field("defaultTopicQueueNums", fields.default_queue_count)
                    .field("queueId", fields.queue_id)
                    .field("sysFlag", fields.sys_flag)
                    .field("bornTimestamp", fields.born_timestamp)
                    .field("flag", fields.flag)
                    .field("properties", &*String::from_utf8_lossy(&list))
                    .field("reconsumeTimes", fields.reconsume_times)
                    .field("unitMode", false)
                    .field(
                        "bornHost",
                        format!("{}:{}", replier.address.ip(), replier.address.port()),
                    )
                    .field(
                        "storeHost",
                        format!(
                            "{}:{}",
                            self.node.store_host.ip(),
                            self.node.store_host.port()
                        ),
                    )
                    .field("storeTimestamp", now)
                    .finish(body);
            },
        );
        match receipt.await.map(|reply| reply.code) {
            Some(response::SUCCESS) => Ok(Answer::success()
                .field("msgId", 0)
                .field("queueId", fields.queue_id.max(0))
                .field("queueOffset", 0)),
            Some(code) => Err(unreachable(&format!("it answered with code {code}"))),
            None => Err(unreachable("it did not answer")),
        }
    }

    /// `None` if the client is not reading, or does not answer in time.
    pub(super) async fn ask(
        &self,
        peer: &Arc<Peer>,
        code: i32,
        patience: Duration,
        finish: impl FnOnce(FrameWriter<'_>),
    ) -> Option<Reply> {
        let opaque = self.calls.last_opaque.get().wrapping_add(1) & i32::MAX;
        self.calls.last_opaque.set(opaque);
        let mut frame = Vec::new();
        finish(FrameWriter::request(
            &mut frame,
            Form::Json,
            code,
            opaque,
            false,
        ));
        if frame.len() > MAX_FRAME_BYTES || peer.is_behind() || peer.is_closed() {
            return None;
        }
        let (waiter, answer) = oneshot::channel();
        self.calls
            .waiting
            .borrow_mut()
            .insert((peer.id, opaque), waiter);
        self.node.write_to(peer, frame);
        let answer = tokio::time::timeout(patience, answer).await;
        self.calls.waiting.borrow_mut().remove(&(peer.id, opaque));
        answer.ok()?.ok()
    }
}
