//! One shard's thread. It owns some connections and some queues; a request for another shard's
//! queue crosses over once, and its reply once. Front ends call [`Shard`] with typed requests.

mod context;
mod deferred;
mod held_back;
mod inflow;
mod io_worker_yield;
mod log;
mod long_answers;
mod mailbox;
mod offsets;
mod outputs;
mod pop;
mod pull;
mod send;
mod send_back;
mod thread;
mod unsent;
mod waiting;

pub(crate) use context::{ControlCommand, ControlMailbox, Creation, PopStart, ShardContext};
pub(crate) use deferred::EndTransaction;
pub(crate) use log::ShardLog;
pub(crate) use mailbox::Shards;
pub(crate) use outputs::Sink;
pub(crate) use pop::{Batch, Popped, Pops};
pub(crate) use send::SendStep;
pub(crate) use thread::{ShardDriver, start, stop};

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::consume::TransferLimits;
use super::produce::DraftPool;
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_local;
use ullage_dialect::TopicConfig;
use ullage_engine::deferred::{Deferred, Progress};
use ullage_engine::leases::Ticket;
use ullage_engine::record::Draft;
use ullage_engine::retention::Loss;
use ullage_engine::{
    AppendError, Appended, Event, Found, Now, ReadError, ReadRequest, SegmentEvent,
};

use super::budget::MemoryPermit;
use super::consume::Offsets;
use super::metadata::NameMap;
use super::peer::{Peer, ReplyTo, RequestKind, RequestPermit};
use super::recent::RecentLog;
use super::response::Response;
use crate::clock;
use crate::error::RequestError;
use held_back::HeldBack;
use inflow::Inflow;
use io_worker_yield::IoWorkerYield;
use outputs::Outputs;
use pop::{Polls, Take};
use pull::Pull;
use send::Sending;
use waiting::Waiting;

pub(crate) struct Shard {
    number: usize,
    context: ShardContext,
    pub(crate) engine: ullage_engine::Shard<Appending, Reading>,
    log: Rc<ShardLog>,
    machines: Rc<Deferred>,
    pub(crate) offsets: Offsets,
    pub(crate) inflow: Inflow,
    /// So many pulls got no message since the count was last gathered.
    pub(crate) empty_pulls: u64,
    waiting: Waiting,
    polls: Rc<Polls>,
    /// These are listed by the shard of their connections.
    held_back: Vec<HeldBack>,
    pub(crate) outputs: Outputs,
    /// For each other shard, these commands go to it at the next [`settle`](Self::settle).
    outboxes: Vec<Vec<ShardCommand>>,
    /// Pulls have stepped over these since then.
    losses: Vec<Loss>,
    /// Other shards have so much of this one's sends, and have not answered.
    away_bytes: usize,
    /// Sends whose clients may not notice a refusal are counted here instead, wherever they are.
    unheard_bytes: usize,
    /// This wakes the connections that wait for those to be written.
    pub(crate) unheard_written: Rc<Notify>,
    /// It has added so much to the log and not yet said so.
    unreported_bytes: u64,
    transfer: TransferLimits,
    pub(crate) phase: Phase,
    /// These three are read once for each batch of work.
    now: Now,
    topics: Arc<NameMap<TopicConfig>>,
    gate: Option<Arc<RequestError>>,
    drafts: DraftPool,
    io_worker_yield: IoWorkerYield,
    message_ids: String,
    /// This picks the queue for a send that leaves that to the broker.
    rotation: u32,
    on_closed: Option<oneshot::Sender<()>>,
}

pub(crate) enum ShardCommand {
    Append(Draft, Sending),
    Appended(Sending, Result<Appended, AppendError>),
    Pull(Box<Pull>),
    /// The bytes have been counted by [`Shards::count_answer`].
    Write(Arc<Peer>, Vec<u8>),
    KeepUntilSent(Arc<Peer>, MemoryPermit),
    SegmentEvent(SegmentEvent),
    Call(Box<dyn FnOnce(&mut Shard) + Send>),
    /// A front end starts its tasks on the shard's thread.
    Attach(Box<dyn FnOnce(Rc<ShardDriver>) + Send>),
    Stop,
}

/// How far a stop has come.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Phase {
    Running,
    /// Producers are turned away, so that only what finishes earlier work is left.
    Draining,
    /// Every request is refused.
    Halted,
}

pub(crate) enum Appending {
    Send(Sending),
    Call(oneshot::Sender<Result<Appended, AppendError>>),
}

pub(crate) enum Reading {
    Pull(Box<Pull>),
    Take(Box<(Take, Ticket)>),
    Call(oneshot::Sender<Result<Found, ReadError>>),
}

impl Shard {
    fn new(
        number: usize,
        context: ShardContext,
        engine: ullage_engine::Shard<Appending, Reading>,
    ) -> Self {
        Self {
            number,
            machines: deferred::restore(&context, &Progress::default(), &engine),
            engine,
            log: Rc::new(ShardLog::new(number, context.clone())),
            offsets: Offsets::default(),
            inflow: Inflow::default(),
            empty_pulls: 0,
            waiting: Waiting::default(),
            polls: Rc::default(),
            held_back: (0..context.shards.count())
                .map(|_| HeldBack::new())
                .collect(),
            outputs: Outputs::default(),
            outboxes: (0..context.shards.count()).map(|_| Vec::new()).collect(),
            losses: Vec::new(),
            away_bytes: 0,
            unheard_bytes: 0,
            unheard_written: Rc::default(),
            unreported_bytes: 0,
            transfer: TransferLimits::new(&context.settings.initial.pulls),
            phase: Phase::Running,
            now: clock::now(),
            topics: Arc::default(),
            gate: None,
            drafts: DraftPool::default(),
            io_worker_yield: IoWorkerYield::default(),
            message_ids: String::new(),
            rotation: 0,
            on_closed: None,
            context,
        }
    }

    /// A front end calls this after requests have arrived, and before it hands them over.
    pub(crate) fn begin_batch(&mut self) {
        self.now = clock::now();
        self.topics = self.context.view.topics.load_full();
        self.gate = self.context.gate.closed.load_full();
    }

    pub(crate) fn now(&self) -> Now {
        self.now
    }

    /// Refuses further sends and commits, and answers once the last write has ended.
    pub(crate) fn close(&mut self, reply: oneshot::Sender<()>) {
        self.engine.close();
        self.offsets.is_closed = true;
        self.on_closed = Some(reply);
    }

    /// Handles a command at once if it is for this shard.
    fn route(&mut self, shard: usize, command: ShardCommand) {
        if shard == self.number {
            self.handle(command)
        } else {
            self.outboxes[shard].push(command)
        }
    }

    fn handle(&mut self, command: ShardCommand) {
        match command {
            ShardCommand::Append(draft, sending) => self.append(draft, sending),
            ShardCommand::Appended(sending, outcome) => self.answer_send(sending, outcome),
            ShardCommand::Pull(pull) => self.begin_pull(pull),
            ShardCommand::Write(peer, bytes) => {
                let waiting = self.context.shards.answer_bytes(self.number);
                waiting.fetch_sub(bytes.len(), Relaxed);
                self.outputs.write_counted(&peer, bytes);
            }
            ShardCommand::KeepUntilSent(peer, permit) => {
                self.outputs.keep_until_sent(&peer, permit, self.now.steady);
            }
            ShardCommand::SegmentEvent(event) => self.engine.handle_segment_event(event, self.now),
            ShardCommand::Call(call) => call(self),
            ShardCommand::Attach(_) | ShardCommand::Stop => {
                unreachable!("the thread's loop takes these")
            }
        }
    }

    /// Lets the engine run, and sends off all that the work so far has produced.
    fn settle(&mut self) {
        self.now = clock::now();
        while let Some(pull) = self.waiting.pop_expired(self.now.steady) {
            self.resume_pull(pull);
        }
        self.offsets.leases.tick(self.now);
        self.drive_engine();
        while self.handle_events() {
            // Events can start reads. While many wait, each round ends more, so answers leave now.
            self.drive_engine();
            self.send_off();
        }
        if !self.losses.is_empty() {
            self.context
                .control
                .tell(ControlCommand::Lost(std::mem::take(&mut self.losses)));
        }
        self.send_off();
        (self.outputs).check_long_answers(&self.context.budget.long_answers, self.now.steady);
        if let Some(reply) = self.on_closed.take_if(|_| self.engine.is_closed()) {
            let _ = reply.send(());
        }
    }

    fn drive_engine(&mut self) {
        (self.engine).drive(self.now, &|queue| self.offsets.wanted_from(queue));
        if self.engine.is_writing_ahead_of_reads() {
            self.io_worker_yield.yield_core();
        }
        while let Some(job) = self.engine.poll_job() {
            self.context.housekeeping.submit(job);
        }
    }

    fn send_off(&mut self) {
        self.post_outboxes();
        self.outputs.flush();
    }

    /// Says whether there were any.
    fn handle_events(&mut self) -> bool {
        let mut handled = false;
        while let Some(event) = self.engine.poll_event() {
            self.handle_event(event);
            handled = true;
        }
        handled
    }

    fn handle_event(&mut self, event: Event<Appending, Reading>) {
        match event {
            Event::Appended(Appending::Send(sending), outcome) => {
                self.route(sending.home(), ShardCommand::Appended(sending, outcome));
            }
            Event::Appended(Appending::Call(reply), outcome) => drop(reply.send(outcome)),
            Event::Read(reading, outcome) => self.finish_read(reading, outcome),
            Event::Grew(queue) => {
                self.machines.note_growth(&queue.topic);
                self.wake_pulls(&queue);
                let end = || self.engine.bounds(&queue.topic, queue.id).end;
                self.offsets.leases.note_growth(&queue, end, self.now);
            }
            Event::Wrote { bytes, took } => {
                self.context.reclaimer.note_write(bytes, took);
                self.report_growth(bytes);
            }
        }
    }

    fn report_growth(&mut self, bytes: u32) {
        self.unreported_bytes += u64::from(bytes);
        let step =
            RecentLog::step_bytes(self.context.recent.limit_bytes, self.context.shards.count());
        if self.unreported_bytes >= step {
            let bytes = std::mem::take(&mut self.unreported_bytes);
            self.context
                .control
                .tell(ControlCommand::Wrote(bytes, self.now.wall));
        }
    }

    /// A read from memory is answered at once, so that its bytes count before the next begins.
    pub(crate) fn read(&mut self, request: ReadRequest, reading: Reading) {
        if let Some((reading, outcome)) = self.engine.read(request, reading) {
            self.finish_read(reading, outcome);
        }
    }

    fn finish_read(&mut self, reading: Reading, outcome: Result<Found, ReadError>) {
        match reading {
            Reading::Pull(pull) => self.finish_pull(pull, outcome),
            Reading::Take(take) => self.finish_take(*take, outcome),
            Reading::Call(reply) => drop(reply.send(outcome)),
        }
    }

    /// Sends off the commands for other shards, after routing what this shard's tasks have asked for.
    pub(crate) fn post_outboxes(&mut self) {
        for (shard, call) in self.log.take_calls() {
            self.route(shard, call);
        }
        for (shard, outbox) in self
            .outboxes
            .iter_mut()
            .enumerate()
            .filter(|(_, outbox)| !outbox.is_empty())
        {
            self.context.shards.post(shard, std::mem::take(outbox));
        }
    }

    fn deadline(&self) -> Option<Duration> {
        self.engine
            .deadline()
            .into_iter()
            .chain(self.waiting.deadline())
            .chain(self.offsets.leases.deadline())
            .chain(self.outputs.deadline())
            .min()
    }

    /// Answers a request of any shard's connection.
    fn respond(&mut self, reply: &ReplyTo, response: Response<'_>) {
        let peer = &reply.peer;
        if reply.one_way {
            return;
        }
        if peer.home == self.number {
            self.outputs.write(peer, |out| reply.encode(response, out));
        } else {
            let mut bytes = Vec::new();
            reply.encode(response, &mut bytes);
            self.outboxes[peer.home].push(self.context.shards.count_answer(peer, bytes));
        }
    }

    pub(crate) fn answer(&mut self, reply: &ReplyTo, outcome: Result<Response<'_>, RequestError>) {
        if let Err(error) = &outcome {
            if reply.kind == RequestKind::Send {
                self.inflow.refuse(error.kind);
            }
            self.context.counters.unseen.note(reply, error);
        }
        self.respond(reply, outcome.unwrap_or_else(Response::Failed));
    }

    /// Answers a request with what `work` returns. Its permit is held until then.
    fn answer_later(
        &self,
        (reply, permit): (ReplyTo, RequestPermit),
        work: impl AsyncFnOnce(&ShardLog, &ReplyTo) -> Result<Response<'static>, RequestError> + 'static,
    ) {
        let log = Rc::clone(&self.log);
        spawn_local(async move {
            let outcome = work(&log, &reply).await;
            log.post(log.number, move |shard| {
                shard.answer(&reply, outcome);
                drop(permit);
            });
        });
    }
}
