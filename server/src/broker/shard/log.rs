//! The log as the tasks of one shard's thread reach it. A call for this shard stays on the thread,
//! and calls for another cross over in batches.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::oneshot;
use ullage_engine::deferred::{LogAccess, LogReader};
use ullage_engine::record::{Draft, Record};
use ullage_engine::retention::Loss;
use ullage_engine::{
    Appended, Found, LogOffset, QueueKey, ReadError, ReadRequest, Refusal, Timestamp, shard_of,
};

use super::{Mail, Reading, Shard};
use crate::broker::budget::{Budget, MemoryPermit};
use crate::broker::node::Node;

/// A record that is longer than this waits for room before it is read.
const SHORT_RECORD_BYTES: usize = 8 << 10;
/// The long records that a shard's tasks hold take this much at most, unless one is longer.
const LONG_RECORDS_BYTES: usize = 4 << 20;
/// When the readers of so many files are known, all are forgotten and asked for again.
const MAX_KNOWN_FILES: usize = 256;
/// From this many on, losses are joined into ranges before they get more memory.
const UNJOINED_LOSSES: usize = 1024;

pub(in crate::broker) struct ShardLog {
    pub(super) node: Arc<Node>,
    pub(super) number: usize,
    /// Calls that the shard has yet to route. Each task waits for its own, which bounds them.
    calls: RefCell<Vec<(usize, Mail)>>,
    /// By a file's number, a shard that can read it.
    file_readers: RefCell<HashMap<u64, usize, foldhash::fast::RandomState>>,
    long_records: Budget,
    /// What the machines have lost waits here until the main thread collects it.
    losses: RefCell<Vec<Loss>>,
}

/// A verified record, which counts against its shard's room until it is dropped.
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
    pub(super) fn new(number: usize, node: Arc<Node>) -> Self {
        Self {
            node,
            number,
            calls: RefCell::default(),
            file_readers: RefCell::default(),
            long_records: Budget::new(LONG_RECORDS_BYTES),
            losses: RefCell::default(),
        }
    }

    /// Has `call` run on a shard. Even this shard runs it only from its loop, so a task that waits
    /// for a call lets the sockets be served.
    pub(super) fn post(&self, shard: usize, call: impl FnOnce(&mut Shard) + Send + 'static) {
        let mut calls = self.calls.borrow_mut();
        if calls.is_empty() {
            let route = Mail::Call(Box::new(Shard::post_outboxes));
            self.node.post(self.number, vec![route]);
        }
        calls.push((shard, Mail::Call(Box::new(call))));
    }

    pub(super) fn take_calls(&self) -> Vec<(usize, Mail)> {
        self.calls.take()
    }

    pub(super) fn take_losses(&self) -> Vec<Loss> {
        Loss::merged(self.losses.take())
    }

    async fn call<T: Send + 'static>(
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
        let file = offset.0 / u64::from(self.node.options.file_bytes);
        let Some(reader) = self.reader_of(file, offset).await else {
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
        let (mut found, mut room) = (read(SHORT_RECORD_BYTES).await?, None);
        if let Some(size) = found.too_long {
            room = Some(self.long_records.clone().take(size).await);
            found = read(size as usize).await?;
        }
        let Some(claim) = Record::parse(&found.records) else {
            self.file_readers.borrow_mut().remove(&file);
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

    /// Only its writer can read an open file. A sealed one is read by this shard.
    async fn reader_of(&self, file: u64, offset: LogOffset) -> Option<usize> {
        let shards = self.node.options.shards;
        for shard in (0..shards).map(|nth| (self.number + nth) % shards) {
            if let Some(&known) = self.file_readers.borrow().get(&file) {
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
                known.insert(file, shard);
                return Some(shard);
            }
        }
        None
    }
}

impl LogReader for ShardLog {
    fn now(&self) -> Timestamp {
        self.node.clock.now().wall
    }

    fn read(&self, request: ReadRequest) -> impl Future<Output = Result<Found, ReadError>> {
        self.call(self.node.owner(&request.queue), |shard, reply| {
            shard.read(request, Reading::Call(reply))
        })
    }
}

impl LogAccess for ShardLog {
    fn append(&self, draft: Draft) -> impl Future<Output = Result<Appended, Refusal>> {
        let first = draft.records().next();
        let owner = first.map_or(0, |record| {
            shard_of(record.topic(), record.queue_id(), self.node.options.shards)
        });
        self.call(owner, |shard, reply| shard.append_own(draft, reply))
    }

    async fn sleep(&self, span: std::time::Duration) {
        crate::serving::process::sleep(span).await;
    }

    /// A queue that consumers no longer read gives way to one that they do.
    fn destination(&self, topic: &str, queue_id: u32) -> Option<u32> {
        Some(queue_id % self.node.topics.load().get(topic)?.read_queue_nums.max(1))
    }

    fn record_loss(&self, loss: Loss) {
        let mut losses = self.losses.borrow_mut();
        if losses.is_empty() {
            self.node.deferred_lost.notify_one();
        }
        losses.push(loss);
        if losses.len() >= UNJOINED_LOSSES && losses.len() == losses.capacity() {
            *losses = Loss::merged(std::mem::take(&mut losses));
            let joined = losses.len();
            losses.reserve(joined);
        }
    }
}
