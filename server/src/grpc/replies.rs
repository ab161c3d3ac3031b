//! Hands the core's answers to the calls that wait for them. HTTP/2 does its own writing, so
//! nothing goes through the shard's outputs.

use std::any::Any;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;
use ullage_engine::record::MessageId;
use ullage_engine::{AppendError, LogOffset, QueueOffset};

use crate::broker::peer::{Peer, Protocol, ReplyTo, RequestKind};
use crate::broker::response::{ConsumerStatus, Notice, RequestId, Response};
use crate::error::RequestError;

/// Each waiter belongs to an open call, which bounds them.
#[derive(Default)]
pub(super) struct Replies(Mutex<Waiters>);

#[derive(Default)]
struct Waiters {
    last_serial: i32,
    by_serial: HashMap<i32, oneshot::Sender<Result<Reply, RequestError>>>,
}

/// What the core has said. A field that its answer lacks is empty.
#[derive(Default)]
pub(super) struct Reply {
    pub(super) queue_offset: u64,
    pub(super) transaction: Option<TransactionId>,
    pub(super) recall_handle: String,
    pub(super) recalled_id: String,
}

/// It says where the half message is, so any connection can end the transaction, at any time.
#[derive(Clone, Copy)]
pub(super) struct TransactionId(pub(super) QueueOffset, pub(super) LogOffset);

pub(super) struct PendingReply<'a> {
    replies: &'a Replies,
    serial: i32,
    answer: oneshot::Receiver<Result<Reply, RequestError>>,
}

impl Replies {
    /// `peer` must be a connection's.
    pub(super) fn expect(peer: &Arc<Peer>, kind: RequestKind) -> (ReplyTo, PendingReply<'_>) {
        let replies: Option<&Self> = (&*peer.protocol as &dyn Any).downcast_ref();
        let replies = replies.expect("a connection's peer has replies");
        let (waiter, answer) = oneshot::channel();
        let serial = replies.with_waiters(|it| {
            it.last_serial = it.last_serial.wrapping_add(1);
            it.by_serial.insert(it.last_serial, waiter);
            it.last_serial
        });
        let reply = ReplyTo {
            peer: Arc::clone(peer),
            request: RequestId {
                serial,
                code: 0,
                encoding: 0,
            },
            kind,
            one_way: false,
            is_unheard: false,
        };
        (
            reply,
            PendingReply {
                replies,
                serial,
                answer,
            },
        )
    }

    fn with_waiters<T>(&self, change: impl FnOnce(&mut Waiters) -> T) -> T {
        change(&mut self.0.lock().expect("a panic aborts the process"))
    }
}

impl PendingReply<'_> {
    pub(super) async fn get(mut self) -> Result<Reply, RequestError> {
        ((&mut self.answer).await).unwrap_or_else(|_| Err(AppendError::Closing.into()))
    }
}

impl Drop for PendingReply<'_> {
    fn drop(&mut self) {
        if !self.answer.is_terminated() {
            (self.replies).with_waiters(|it| it.by_serial.remove(&self.serial));
        }
    }
}

impl Protocol for Replies {
    fn encode_response(&self, request: RequestId, response: Response<'_>, _: &mut Vec<u8>) {
        let Some(waiter) = self.with_waiters(|it| it.by_serial.remove(&request.serial)) else {
            return;
        };
        let _ = waiter.send(match response {
            Response::Failed(error) => Err(error),
            Response::Sent(sent) => Ok(Reply {
                queue_offset: sent.queue_offset.0,
                transaction: sent.transaction_id.and_then(|_| {
                    let id: MessageId = sent.message_ids.parse().ok()?;
                    Some(TransactionId(sent.queue_offset, LogOffset(id.log_offset)))
                }),
                recall_handle: sent.recall_handle.unwrap_or_default().to_owned(),
                ..Reply::default()
            }),
            Response::Recalled { unique_key } => Ok(Reply {
                recalled_id: unique_key,
                ..Reply::default()
            }),
            _ => Ok(Reply::default()),
        });
    }

    /// Notices go to sessions, since only they join groups.
    fn encode_notice(&self, _: Notice<'_>, _: &mut Vec<u8>) {}

    fn ask_status<'a>(
        &self,
        _: &'a Arc<Peer>,
        _: (&'a str, &'a str),
    ) -> LocalBoxFuture<'a, Option<ConsumerStatus>> {
        Box::pin(std::future::ready(None))
    }
}

impl TransactionId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (id, log_offset) = text.split_once('-')?;
        Some(Self(
            QueueOffset(id.parse().ok()?),
            LogOffset(log_offset.parse().ok()?),
        ))
    }

    pub(super) fn encode(self) -> String {
        format!("{}-{}", self.0.0, self.1.0)
    }
}
