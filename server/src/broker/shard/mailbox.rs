//! How other threads reach the shards.
//!
//! The mailboxes have no bound of their own. Whoever posts on a client's behalf has first counted
//! the request against the budget, so a reply always has room and two busy shards cannot deadlock.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, oneshot};
use ullage_engine::deferred::LogReader;
use ullage_engine::{Found, QueueKey, ReadError, ReadRequest, Timestamp};

use super::{Reading, Shard, ShardCommand};
use crate::broker::budget::MemoryPermit;
use crate::broker::peer::Peer;
use crate::broker::response::Notice;
use crate::clock;

#[derive(Clone)]
pub(crate) struct Shards(Arc<[Mailbox]>);

struct Mailbox {
    sender: mpsc::UnboundedSender<Vec<ShardCommand>>,
    /// The shard has yet to take so many bytes for its connections out of its mailbox.
    answer_bytes: AtomicUsize,
}

pub(crate) struct Inbox(pub(super) mpsc::UnboundedReceiver<Vec<ShardCommand>>);

impl Shards {
    pub(crate) fn new(count: usize) -> (Self, Vec<Inbox>) {
        let each = (0..count).map(|_| {
            let (sender, receiver) = mpsc::unbounded_channel();
            let answer_bytes = AtomicUsize::new(0);
            (
                Mailbox {
                    sender,
                    answer_bytes,
                },
                Inbox(receiver),
            )
        });
        let (mailboxes, inboxes): (Vec<_>, _) = each.unzip();
        (Self(mailboxes.into()), inboxes)
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn owner(&self, queue: &QueueKey) -> usize {
        queue.shard(self.count())
    }

    /// What is posted to a shard that has stopped is dropped.
    pub(crate) fn post(&self, shard: usize, commands: Vec<ShardCommand>) {
        let _ = self.0[shard].sender.send(commands);
    }

    /// Sends encoded bytes to a peer, from any thread. A permit is kept until they have left.
    pub(crate) fn write_to(&self, peer: &Arc<Peer>, bytes: Vec<u8>, permit: Option<MemoryPermit>) {
        let mut commands = vec![self.count_answer(peer, bytes)];
        commands.extend(permit.map(|it| ShardCommand::KeepUntilSent(Arc::clone(peer), it)));
        self.post(peer.home, commands);
    }

    /// Says whether the notice was sent. A peer that is not reading gets none.
    pub(crate) fn notify(&self, peer: &Arc<Peer>, notice: Notice<'_>) -> bool {
        let is_listening = peer.is_listening();
        if is_listening {
            let mut bytes = Vec::new();
            peer.protocol.encode_notice(notice, &mut bytes);
            self.write_to(peer, bytes, None);
        }
        is_listening
    }

    /// Counts bytes against their peer and that peer's shard, to which they must then be posted.
    pub(super) fn count_answer(&self, peer: &Arc<Peer>, bytes: Vec<u8>) -> ShardCommand {
        peer.unsent_bytes.fetch_add(bytes.len(), Relaxed);
        self.answer_bytes(peer.home).fetch_add(bytes.len(), Relaxed);
        ShardCommand::Write(Arc::clone(peer), bytes)
    }

    pub(super) fn answer_bytes(&self, shard: usize) -> &AtomicUsize {
        &self.0[shard].answer_bytes
    }

    /// Runs `call` on a shard. It is posted at once, so calls keep their order.
    pub(crate) fn on_shard<T: Send + 'static, F: FnOnce(&mut Shard) -> T + Send + 'static>(
        &self,
        shard: usize,
        call: F,
    ) -> impl Future<Output = T> + use<T, F> {
        self.await_shard(shard, |shard, reply| drop(reply.send(call(shard))))
    }

    pub(crate) async fn on_every_shard<T: Send + 'static>(
        &self,
        call: impl Fn(&mut Shard) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let calls = (0..self.count()).map(|shard| self.on_shard(shard, call.clone()));
        futures_util::future::join_all(calls).await
    }

    /// Returns the items that all shards list, together.
    pub(crate) async fn gather<T: Send + 'static>(
        &self,
        list: impl Fn(&mut Shard) -> Vec<T> + Clone + Send + 'static,
    ) -> Vec<T> {
        self.on_every_shard(list)
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// Starts something on a shard that answers when it can.
    pub(crate) fn await_shard<
        T: Send + 'static,
        F: FnOnce(&mut Shard, oneshot::Sender<T>) + Send + 'static,
    >(
        &self,
        shard: usize,
        start: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let (reply, answer) = oneshot::channel();
        self.post(
            shard,
            vec![ShardCommand::Call(Box::new(|shard| start(shard, reply)))],
        );
        async { answer.await.expect("shards outlive all who call them") }
    }
}

impl LogReader for Shards {
    fn now(&self) -> Timestamp {
        clock::now().wall
    }

    async fn read(&self, request: ReadRequest) -> Result<Found, ReadError> {
        let owner = self.owner(&request.queue);
        self.await_shard(owner, |shard, reply| {
            shard.read(request, Reading::Call(reply))
        })
        .await
    }
}
