//! The log as the tasks of one shard's thread reach it. A call for this shard stays on the thread,
//! and calls for another cross over in batches.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;
use ullage_engine::deferred::{LogAccess, LogReader};
use ullage_engine::record::{Draft, Record};
use ullage_engine::retention::Loss;
use ullage_engine::{
    AppendError, Appended, Found, LogOffset, QueueKey, ReadError, ReadRequest, Timestamp, shard_of,
};

use super::context::{ControlCommand, ShardContext};
use super::{Reading, Shard, ShardCommand};
use crate::broker::budget::MemoryPermit;
use crate::clock;

/// A record that is longer than this waits for a permit before it is read.
pub(super) const SHORT_RECORD_BYTES: usize = 8 << 10;
/// When the readers of so many files are known, all are forgotten and asked for again.
const MAX_KNOWN_FILES: usize = 256;
/// From this many on, losses are joined into ranges before they get more memory.
const UNJOINED_LOSSES: usize = 1024;

pub(crate) struct ShardLog {
    pub(super) context: ShardContext,
    pub(super) number: usize,
    /// Calls that the shard has yet to route. Each task waits for its own, which bounds them.
    calls: RefCell<Vec<(usize, ShardCommand)>>,
    /// By a file's number, a shard that can read it.
    file_readers: RefCell<HashMap<u64, usize, foldhash::fast::RandomState>>,
    /// What the machines have lost waits here until the main thread collects it.
    losses: RefCell<Vec<Loss>>,
}

/// A verified record, which counts against the budget until it is dropped.
pub(super) struct HeldRecord {
    bytes: Vec<u8>,
    _room: Option<MemoryPermit>,
}

impl HeldRecord {
    pub(super) fn record(&self) -> Record<'_> {
        Record::parse(&self.bytes).expect("it was verified")
    }
}

impl ShardLog {
    pub(super) fn new(number: usize, context: ShardContext) -> Self {
        Self {
            context,
            number,
            calls: RefCell::default(),
            file_readers: RefCell::default(),
            losses: RefCell::default(),
        }
    }

    /// Has `call` run on a shard. Even this shard runs it only from its loop, so a task that waits
    /// for a call lets the sockets be served.
    pub(super) fn post(&self, shard: usize, call: impl FnOnce(&mut Shard) + Send + 'static) {
        let mut calls = self.calls.borrow_mut();
        if calls.is_empty() {
            let route = ShardCommand::Call(Box::new(Shard::post_outboxes));
            self.context.shards.post(self.number, vec![route]);
        }
        calls.push((shard, ShardCommand::Call(Box::new(call))));
    }

    pub(super) fn take_calls(&self) -> Vec<(usize, ShardCommand)> {
        self.calls.take()
    }

    pub(super) fn take_losses(&self) -> Vec<Loss> {
        Loss::merged(self.losses.take())
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        shard: usize,
        start: impl FnOnce(&mut Shard, oneshot::Sender<T>) + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        self.post(shard, |shard| start(shard, reply));
        match answer.await {
            Ok(value) => value,
            // That shard has stopped, and this one is about to.
            Err(_) => std::future::pending().await,
        }
    }

    /// Returns the message that begins at `offset`, if one does.
    pub(super) async fn record_at(
        &self,
        offset: LogOffset,
    ) -> Result<Option<HeldRecord>, ReadError> {
        let Some(reader) = self.reader_of(offset).await else {
            return Ok(None);
        };
        let read = |max_bytes| {
            self.call(reader, move |shard, reply| {
                let read = (shard.engine).read_record(offset, max_bytes, Reading::Call(reply));
                if let Some((reading, outcome)) = read {
                    shard.finish_read(reading, outcome);
                }
            })
        };
        let (found, room) = self.read_one(read).await?;
        let Some(claim) = Record::parse(&found.records) else {
            self.file_readers.borrow_mut().remove(&self.file_of(offset));
            return Ok(None);
        };
        // A body can imitate a record, so the queue that it names must agree.
        let queue = QueueKey::new(claim.topic(), claim.queue_id());
        let listing = ReadRequest::listing(queue, claim.queue_offset(), 1);
        let listed = self.read(listing).await?.listed;
        let is_listed = listed.first().is_some_and(|it| it.log_offset == offset);
        Ok(is_listed.then_some(HeldRecord {
            bytes: found.records,
            _room: room,
        }))
    }

    /// `read` reads one record unless it is longer than it is told. A long one waits for its memory.
    pub(super) async fn read_one<F: Future<Output = Result<Found, ReadError>>>(
        &self,
        read: impl Fn(usize) -> F,
    ) -> Result<(Found, Option<MemoryPermit>), ReadError> {
        let found = read(SHORT_RECORD_BYTES).await?;
        let Some(size) = found.too_long else {
            return Ok((found, None));
        };
        let room = self.context.budget.copies.take(size as usize).await;
        Ok((read(size as usize).await?, Some(room)))
    }

    fn file_of(&self, offset: LogOffset) -> u64 {
        offset.0 / u64::from(self.context.settings.options.file_bytes)
    }

    pub(super) fn known_reader_of(&self, offset: LogOffset) -> Option<usize> {
        (self.file_readers.borrow().get(&self.file_of(offset))).copied()
    }

    /// Only its writer can read an open file. A sealed one is read by this shard.
    async fn reader_of(&self, offset: LogOffset) -> Option<usize> {
        let shards = self.context.shards.count();
        for shard in (0..shards).map(|nth| (self.number + nth) % shards) {
            if let Some(known) = self.known_reader_of(offset) {
                return Some(known);
            }
            let has_file = self.call(shard, move |shard, reply| {
                let _ = reply.send(shard.engine.has_file_of(offset));
            });
            if has_file.await {
                let mut known = self.file_readers.borrow_mut();
                if known.len() >= MAX_KNOWN_FILES {
                    known.clear();
                }
                known.insert(self.file_of(offset), shard);
                return Some(shard);
            }
        }
        None
    }
}

impl LogReader for ShardLog {
    fn now(&self) -> Timestamp {
        clock::now().wall
    }

    fn read(&self, request: ReadRequest) -> impl Future<Output = Result<Found, ReadError>> {
        self.call(self.context.shards.owner(&request.queue), |shard, reply| {
            shard.read(request, Reading::Call(reply))
        })
    }
}

impl LogAccess for ShardLog {
    fn append(&self, draft: Draft) -> impl Future<Output = Result<Appended, AppendError>> {
        let first = draft.records().next();
        let owner = first.map_or(0, |record| {
            shard_of(
                record.topic(),
                record.queue_id(),
                self.context.shards.count(),
            )
        });
        self.call(owner, |shard, reply| shard.append_own(draft, reply))
    }

    async fn sleep(&self, span: Duration) {
        clock::sleep(span).await;
    }

    /// A queue that consumers no longer read gives way to one that they do.
    fn destination(&self, topic: &str, queue_id: u32) -> Option<u32> {
        Some(
            queue_id
                % self
                    .context
                    .view
                    .topics
                    .load()
                    .get(topic)?
                    .read_queue_nums
                    .max(1),
        )
    }

    fn record_loss(&self, loss: Loss) {
        let mut losses = self.losses.borrow_mut();
        if losses.is_empty() {
            self.context.control.tell(ControlCommand::DeferredLost);
        }
        losses.push(loss);
        if losses.len() >= UNJOINED_LOSSES && losses.len() == losses.capacity() {
            *losses = Loss::merged(std::mem::take(&mut losses));
            let joined = losses.len();
            losses.reserve(joined);
        }
    }
}
