//! POP. A pop is a task on its connection's shard, which visits the shards of the queues that have
//! something for it. The leases stay with their queue, and the engine keeps them.

mod dead_letters;
mod peek;
mod queue;
mod settle;

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::spawn_local;
use ullage_engine::leases::{MAX_HOLD, Terms, Watcher};
use ullage_engine::{QueueKey, ReadRequest, Timestamp};

use super::Shard;
use super::context::{ControlCommand, PopStart};
use super::log::ShardLog;
use crate::audit::Requester;
use crate::broker::budget::{LONG_ANSWER_BYTES, MemoryPermit};
use crate::broker::consume::{PopRequest, Readable, ReadyQueues};
use crate::broker::filter;
use crate::broker::metadata::check_queue_id;
use crate::broker::peer::{Peer, ReplyTo};
use crate::error::{ErrorKind, RequestError};
use crate::{clock, names};
pub(crate) use queue::{Batch, Take};
use queue::{Lent, Turn};

pub(crate) const MAX_POP_MESSAGES: u32 = 32;
const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_INVISIBLE: Duration = Duration::from_secs(7 * 86_400);
const MAX_ATTEMPT_ID_BYTES: usize = 128;
/// So many pops may be under way on one shard's connections.
const MAX_POPS: usize = 20_000;
/// A pop that has no time left still waits this long for memory, or for its dead letters.
const MIN_STEP_TIME: Duration = Duration::from_secs(1);

/// Front ends call this from any task on a shard's thread.
#[derive(Clone)]
pub(crate) struct Pops {
    log: Rc<ShardLog>,
    polls: Rc<Polls>,
}

/// The pops of one shard's connections.
#[derive(Default)]
pub(super) struct Polls {
    count: Cell<usize>,
    /// The connections are leaving this broker.
    is_dismissed: Cell<bool>,
    dismissal: Notify,
}

#[derive(Default)]
pub(crate) struct Popped {
    /// With a message's queue and offset, this is its receipt.
    pub(crate) pop_time: Timestamp,
    pub(crate) batches: Vec<Batch>,
    /// Their queues have so many more messages that were never delivered.
    pub(crate) rest: u64,
    /// This covers the records. Keep it until they are sent, or are counted elsewhere.
    pub(crate) permit: Option<MemoryPermit>,
}

/// One pop, from its arrival to its answer.
struct Poll<'a> {
    pops: &'a Pops,
    peer: &'a Arc<Peer>,
    by: &'a Requester,
    request: PopRequest<'a>,
    queues: Arc<ReadyQueues>,
    signal: Arc<Notify>,
    deadline: Duration,
    /// Its first message may be this long.
    room_bytes: usize,
    /// It repeats an ordered pop, whose answer from this queue never arrived.
    own_queue: Option<QueueKey>,
}

impl Shard {
    pub(crate) fn pops(&self) -> Pops {
        Pops {
            log: Rc::clone(&self.log),
            polls: Rc::clone(&self.polls),
        }
    }
}

impl Polls {
    pub(super) fn dismiss(&self) {
        self.is_dismissed.set(true);
        self.dismissal.notify_waiters();
    }
}

impl Pops {
    /// Answers with no batch once the wait is over. If it is dropped, what it had taken goes back.
    pub(crate) async fn pop(
        &self,
        (peer, by): (&Arc<Peer>, &Requester),
        request: PopRequest<'_>,
    ) -> Result<Popped, RequestError> {
        if !(1..=MAX_POP_MESSAGES).contains(&request.max_messages) {
            let remark = format!("ask for 1 to {MAX_POP_MESSAGES} messages at a time");
            return Err(RequestError::invalid(remark));
        }
        check_invisible(request.invisible)?;
        if request
            .attempt_id
            .is_some_and(|it| it.len() > MAX_ATTEMPT_ID_BYTES)
        {
            let remark = format!("an attempt's id may be {MAX_ATTEMPT_ID_BYTES} bytes long");
            return Err(RequestError::invalid(remark));
        }
        let popped = self.poll((peer, by), request)?.run().await?;
        Ok(popped.unwrap_or_default())
    }

    /// Waits as a pop would, and takes nothing. It does not look at filters.
    pub(crate) async fn has_messages(
        &self,
        client: (&Arc<Peer>, &Requester),
        request: PopRequest<'_>,
    ) -> Result<bool, RequestError> {
        let request = PopRequest {
            max_messages: 0,
            ..request
        };
        Ok(self.poll(client, request)?.run().await?.is_some())
    }

    /// Counts the group's pops of a topic that are under way.
    pub(crate) fn waiting(&self, group: &str, topic: &str) -> Result<usize, RequestError> {
        let Readable { group, topic, .. } = self.log.context.access.check(group, topic)?;
        Ok((self.log.context.ready.of(&group, &topic).waiting).load(Relaxed))
    }

    pub(crate) fn refuse(&self, reply: ReplyTo, error: RequestError) {
        (self.log).post(self.log.number, move |shard| {
            shard.answer(&reply, Err(error))
        });
    }

    fn poll<'a>(
        &'a self,
        (peer, by): (&'a Arc<Peer>, &'a Requester),
        request: PopRequest<'a>,
    ) -> Result<Poll<'a>, RequestError> {
        let readable = self.check(&request)?;
        if self.polls.count.get() >= MAX_POPS {
            let remark = "too many pops are waiting on this broker; use fewer consumers";
            return Err(RequestError::new(ErrorKind::TooManyPulls, remark));
        }
        let queues = self.log.context.ready.of(&readable.group, &readable.topic);
        self.polls.count.update(|count| count + 1);
        queues.waiting.fetch_add(1, Relaxed);
        Ok(Poll {
            pops: self,
            peer,
            by,
            request,
            own_queue: (request.attempt_id).and_then(|id| queues.queue_of_attempt(id)),
            signal: queues.signal(request.queue),
            queues,
            deadline: clock::steady() + request.wait.min(MAX_WAIT),
            room_bytes: LONG_ANSWER_BYTES,
        })
    }

    fn check(&self, request: &PopRequest<'_>) -> Result<Readable, RequestError> {
        let readable = self
            .log
            .context
            .access
            .check(request.group, request.topic)?;
        let Readable { topic, config, .. } = &readable;
        if let Some(id) = request.queue {
            check_queue_id(topic, id as i32, config.read_queue_nums)?;
        }
        // Its dead letters need a topic whose name is no longer than that.
        names::retry_topic(&readable.group)?;
        Ok(readable)
    }
}

impl Poll<'_> {
    async fn run(&mut self) -> Result<Option<Popped>, RequestError> {
        let (pops, signal) = (self.pops, Arc::clone(&self.signal));
        let (kind, expression) = self.request.filter;
        let filter = filter::Exact::compile(
            kind,
            expression,
            &pops.log.context.settings.initial.features,
        )?;
        loop {
            let (mut woken, dismissed) = (pin!(signal.notified()), pops.polls.dismissal.notified());
            if self.peer.is_closed() || self.peer.is_behind() || pops.polls.is_dismissed.get() {
                return Ok(None);
            }
            // Permissions and queues may have changed while it waited.
            let readable = pops.check(&self.request)?;
            self.begin(&readable).await?;
            let had_room = self.room_bytes;
            if (self.own_queue.is_some() || self.queues.count(self.request.queue) > 0)
                && let Some(popped) = self.visit_queues(&readable, &filter).await?
            {
                return Ok(Some(popped));
            }
            woken.as_mut().enable();
            let has_more_to_try = self.queues.count(self.request.queue) > 0
                || self.queues.begun.load(Relaxed) < readable.config.read_queue_nums;
            if clock::steady() >= self.deadline && self.room_bytes == had_room {
                return Ok(None);
            }
            if !has_more_to_try {
                tokio::select! {
                    biased;
                    () = woken => {}
                    () = dismissed => {}
                    () = clock::sleep_until(Some(self.deadline)) => return Ok(None),
                }
            }
        }
    }

    /// Gives the group a durable offset in each queue, before it is lent anything.
    async fn begin(&self, readable: &Readable) -> Result<(), RequestError> {
        let (queues, count) = (&self.queues, readable.config.read_queue_nums);
        if queues.begun.load(Relaxed) >= count {
            return Ok(());
        }
        let _alone = queues.beginning.lock().await;
        if queues.begun.load(Relaxed) < count {
            let start = PopStart {
                group: Arc::clone(&readable.group),
                topic: Arc::clone(&readable.topic),
                starts_at_end: self.request.starts_at_end,
                by: self.by.clone(),
            };
            let control = &self.pops.log.context.control;
            let sources = control.ask(|reply| ControlCommand::StartPopping(start, reply));
            let sources = sources.await?;
            queues.begun.store(count, Relaxed);
            sources.iter().for_each(|queue| queues.wake(queue));
        }
        Ok(())
    }

    /// Gives each queue that is ready now one turn, until the answer is full.
    async fn visit_queues(
        &mut self,
        readable: &Readable,
        filter: &filter::Exact,
    ) -> Result<Option<Popped>, RequestError> {
        let (log, request) = (&self.pops.log, self.request);
        let Some(mut permit) = self.reserve().await else {
            return Ok(None);
        };
        let terms = self.terms(readable)?;
        let (mut lent, mut failure) = (Vec::<Lent>::new(), None);
        let (mut messages, mut bytes, mut rest) = (0, 0, 0);
        let mut own_queue = self.own_queue.take();
        for _ in 0..self.queues.count(request.queue) + usize::from(own_queue.is_some()) {
            let is_own = own_queue.is_some();
            let Some(queue) = (own_queue.take()).or_else(|| self.queues.claim(request.queue))
            else {
                break;
            };
            // Clients can make receipts for only one batch of each queue.
            if lent.iter().any(|it| it.batch.queue == queue) {
                self.queues.wake(&queue);
                break;
            }
            if queue.topic == readable.topic && queue.id >= readable.config.read_queue_nums {
                self.queues
                    .begun
                    .fetch_min(readable.config.read_queue_nums, Relaxed);
                continue;
            }
            let owner = log.context.shards.owner(&queue);
            let read = ReadRequest {
                max_bytes: LONG_ANSWER_BYTES - bytes,
                max_first_bytes: self.room_bytes - bytes,
                filter: filter.coarse.clone(),
                ..ReadRequest::new(
                    queue.clone(),
                    Default::default(),
                    request.max_messages - messages,
                )
            };
            let (terms, filter, peer) = (terms.clone(), filter.clone(), Arc::clone(self.peer));
            let (queues, ttl) = (
                Arc::clone(&self.queues),
                crate::ttl::of(&readable.config.attributes),
            );
            let turn = log.call(owner, move |shard, reply| {
                let take = Take {
                    terms,
                    filter,
                    peer,
                    reply,
                };
                shard.begin_take(take, (read, ttl), queues);
            });
            match turn.await {
                Ok(Turn::Nothing) => {}
                Ok(Turn::Available) => return Ok(Some(Popped::default())),
                Ok(Turn::TooLong(_)) if !lent.is_empty() => break,
                Ok(Turn::TooLong(size)) => {
                    (self.room_bytes, self.own_queue) = (size, is_own.then_some(queue));
                    return Ok(None);
                }
                Ok(Turn::Dead(receipts)) => {
                    let group = Arc::clone(&readable.group);
                    let (by, pops) = (self.by.clone(), self.pops.clone());
                    // As a task it goes on if this pop ends first.
                    let moved = async move { pops.dead_letter_all(&group, receipts, &by).await };
                    let moved = spawn_local(moved);
                    // A pop that has nothing else waits, so that it does not start one after another.
                    if lent.is_empty() {
                        drop(permit);
                        let _ = tokio::time::timeout(self.time_left(), moved).await;
                        return Ok(None);
                    }
                }
                Ok(Turn::Lent(more)) => {
                    messages += more.batch.offsets.len() as u32;
                    (bytes, rest) = (bytes + more.batch.records.len(), rest + more.rest);
                    lent.push(more);
                    if let Some(id) = request.attempt_id.filter(|_| request.is_ordered) {
                        self.queues.note_attempt(id, &queue);
                    }
                    // An ordered answer is handled in turn, so a second queue would wait for the first.
                    if request.is_ordered
                        || messages == request.max_messages
                        || bytes >= LONG_ANSWER_BYTES
                    {
                        break;
                    }
                }
                Err(error) => failure = Some(error),
            }
        }
        if lent.is_empty() {
            return failure.map_or(Ok(None), Err);
        }
        permit.shrink_to(bytes);
        Ok((!self.peer.is_closed()).then(|| Popped {
            pop_time: terms.pop_time,
            batches: lent.into_iter().map(Lent::deliver).collect(),
            rest,
            permit: Some(permit),
        }))
    }

    async fn reserve(&self) -> Option<MemoryPermit> {
        let pool = &self.pops.log.context.budget.long_answers;
        if let Some(permit) = pool.try_take(self.room_bytes) {
            return Some(permit);
        }
        let permit = tokio::time::timeout(self.time_left(), pool.take(self.room_bytes));
        permit.await.ok()
    }

    fn time_left(&self) -> Duration {
        (self.deadline.saturating_sub(clock::steady())).max(MIN_STEP_TIME)
    }

    fn terms(&self, readable: &Readable) -> Result<Terms, RequestError> {
        let (_, config) = self.pops.log.context.view.group(&readable.group)?;
        let request = &self.request;
        Ok(Terms {
            group: Arc::clone(&readable.group),
            pop_time: clock::now().wall,
            invisible: request.holder.map_or(request.invisible, |_| MAX_HOLD),
            holder: request.holder,
            max_deliveries: config.retry_max_times.max(0) as u32 + 1,
            is_ordered: request.is_ordered,
            attempt_id: request
                .attempt_id
                .filter(|_| request.is_ordered)
                .map(Box::from),
        })
    }
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        self.pops.polls.count.update(|count| count - 1);
        self.queues.waiting.fetch_sub(1, Relaxed);
        // It may have been woken for a queue that it then left alone.
        if self.queues.count(self.request.queue) > 0 {
            self.signal.notify_one();
        }
    }
}

fn check_invisible(span: Duration) -> Result<(), RequestError> {
    match span <= MAX_INVISIBLE {
        true => Ok(()),
        false => Err(RequestError::invalid(
            "a message can be hidden for 7 days at most",
        )),
    }
}
