//! One shard's thread. It owns some connections and some queues; a request for another shard's
//! queue crosses over once, and its reply once.

mod connection;
mod cursor;
mod dispatch;
mod held_back;
mod inflow;
mod io_worker_yield;
mod log;
mod long_answers;
mod machines;
mod offset_requests;
mod offsets;
mod outputs;
mod pull;
mod pull_access;
mod reset;
mod send;
mod send_back;
mod spares;
mod thread;
mod transfer;
mod waiting;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use ullage_engine::deferred::Progress;
use ullage_engine::record::Draft;
use ullage_engine::retention::Loss;
use ullage_engine::{Appended, Event, Found, Now, ReadError, ReadRequest, Refusal, SegmentEvent};
use ullage_protocol::body::TopicConfig;

pub(super) use cursor::{Cursor, Traffic};
pub(super) use dispatch::Phase;
pub(super) use log::ShardLog;
pub(crate) use offsets::Committed;
pub(super) use pull_access::check_read;
pub(super) use thread::{start, stop};

use super::control::Errand;
use super::deferred::Machines;
use super::metadata::NameMap;
use super::node::Node;
use super::peer::{Answer, Peer, Ticket};
use super::recent::RecentLog;
use super::refused::Refused;
use held_back::HeldBack;
use inflow::Inflow;
use io_worker_yield::IoWorkerYield;
use offsets::Offsets;
use outputs::Outputs;
use pull::Pull;
use send::Sending;
use spares::Spares;
use transfer::TransferLimits;
use waiting::Waiting;

pub(super) struct Shard {
    number: usize,
    node: Arc<Node>,
    pub(super) engine: ullage_engine::Shard<Appending, Reading>,
    log: Rc<ShardLog>,
    machines: Rc<Machines>,
    pub(super) offsets: Offsets,
    pub(super) inflow: Inflow,
    /// Answered with no message, since they were last gathered.
    pub(super) empty_pulls: u64,
    waiting: Waiting,
    /// By the shard of their connections.
    held_back: Vec<HeldBack>,
    outputs: Outputs,
    /// For each other shard, the mail that goes to it at the next [`settle`](Self::settle).
    outboxes: Vec<Vec<Mail>>,
    /// What pulls have stepped over since then.
    losses: Vec<Loss>,
    /// The drafts that other shards have from this one and have not answered.
    away_bytes: usize,
    /// The same for sends whose clients may not notice a refusal, whichever shard has them.
    unheard_bytes: usize,
    /// Wakes the connections that wait for those to be written.
    unheard_written: Rc<Notify>,
    /// What it has added to the log and not yet reported.
    unreported_bytes: u64,
    transfer: TransferLimits,
    pub(super) phase: Phase,
    /// These three are read once for each batch of work.
    now: Now,
    topics: Arc<NameMap<TopicConfig>>,
    gate: Option<Arc<Refused>>,
    spares: Spares,
    io_worker_yield: IoWorkerYield,
    message_ids: String,
    /// Picks the queue for a send that leaves that to the broker.
    rotation: u32,
    on_closed: Option<oneshot::Sender<()>>,
}

pub(super) enum Mail {
    Connection(std::net::TcpStream, Peer),
    Append(Draft, Sending),
    Appended(Sending, Result<Appended, Refusal>),
    Pull(Box<Pull>),
    /// Made by [`Node::frame_mail`].
    Frame(Arc<Peer>, Vec<u8>),
    SegmentEvent(SegmentEvent),
    Call(Box<dyn FnOnce(&mut Shard) + Send>),
    Stop,
}

pub(super) enum Appending {
    Send(Sending),
    Call(oneshot::Sender<Result<Appended, Refusal>>),
}

pub(super) enum Reading {
    Pull(Box<Pull>),
    Call(oneshot::Sender<Result<Found, ReadError>>),
}

impl Shard {
    fn new(
        number: usize,
        node: Arc<Node>,
        engine: ullage_engine::Shard<Appending, Reading>,
    ) -> Self {
        Self {
            number,
            engine,
            log: Rc::new(ShardLog::new(number, Arc::clone(&node))),
            machines: machines::restore(&node, number, &Progress::default(), 0),
            offsets: Offsets::default(),
            inflow: Inflow::default(),
            empty_pulls: 0,
            waiting: Waiting::default(),
            held_back: (0..node.options.shards).map(|_| HeldBack::new()).collect(),
            outputs: Outputs::default(),
            outboxes: (0..node.options.shards).map(|_| Vec::new()).collect(),
            losses: Vec::new(),
            away_bytes: 0,
            unheard_bytes: 0,
            unheard_written: Rc::default(),
            unreported_bytes: 0,
            transfer: TransferLimits::new(&node.settings.pulls),
            phase: Phase::Running,
            now: node.clock.now(),
            topics: Arc::default(),
            gate: None,
            spares: Spares::default(),
            io_worker_yield: IoWorkerYield::default(),
            message_ids: String::new(),
            rotation: 0,
            on_closed: None,
            node,
        }
    }

    /// Refuses further sends and commits, and answers once the last write has ended.
    pub(super) fn close(&mut self, reply: oneshot::Sender<()>) {
        self.engine.close();
        self.offsets.is_closed = true;
        self.on_closed = Some(reply);
    }

    /// Handles mail at once if it is for this shard.
    fn route(&mut self, shard: usize, mail: Mail) {
        if shard == self.number {
            self.handle(mail)
        } else {
            self.outboxes[shard].push(mail)
        }
    }

    fn handle(&mut self, mail: Mail) {
        match mail {
            Mail::Append(draft, sending) => self.append(draft, sending),
            Mail::Appended(sending, outcome) => self.answer_send(sending, outcome),
            Mail::Pull(pull) => self.begin_pull(pull),
            Mail::Frame(peer, frame) => {
                self.node.frames_away[self.number].fetch_sub(frame.len(), Relaxed);
                self.outputs.write_counted(&peer, frame);
            }
            Mail::SegmentEvent(event) => self.engine.handle_segment_event(event, self.now),
            Mail::Call(call) => call(self),
            Mail::Connection(..) | Mail::Stop => unreachable!("the thread's loop takes these"),
        }
    }

    /// Lets the engine run, and sends off all that the work so far has produced.
    fn settle(&mut self) {
        self.now = self.node.clock.now();
        while let Some(pull) = self.waiting.pop_expired(self.now.steady) {
            self.resume_pull(pull);
        }
        self.drive_engine();
        while self.handle_events() {
            // Events can start reads. While many wait, each round ends more, so answers leave now.
            self.drive_engine();
            self.send_off();
        }
        if !self.losses.is_empty() {
            self.node
                .tell_control(Errand::Lost(std::mem::take(&mut self.losses)));
        }
        self.send_off();
        (self.outputs).check_long_answers(&self.node.long_messages, self.now.steady);
        if let Some(reply) = self.on_closed.take_if(|_| self.engine.is_closed()) {
            let _ = reply.send(());
        }
    }

    fn drive_engine(&mut self) {
        self.engine.drive(self.now);
        if self.engine.is_writing_ahead_of_reads() {
            self.io_worker_yield.yield_core();
        }
        while let Some(job) = self.engine.poll_job() {
            self.node.housekeeping.submit(job);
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
                self.route(sending.home(), Mail::Appended(sending, outcome));
            }
            Event::Appended(Appending::Call(reply), outcome) => drop(reply.send(outcome)),
            Event::Read(reading, outcome) => self.finish_read(reading, outcome),
            Event::Grew(queue) => {
                self.machines.note_growth(&queue.topic);
                self.wake_pulls(&queue);
            }
            Event::Wrote { bytes, took } => {
                self.node.reclaimer.note_write(bytes, took);
                self.report_growth(bytes);
            }
        }
    }

    fn report_growth(&mut self, bytes: u32) {
        self.unreported_bytes += u64::from(bytes);
        let step = RecentLog::step_bytes(self.node.recent_bytes, self.node.options.shards);
        if self.unreported_bytes >= step {
            let bytes = std::mem::take(&mut self.unreported_bytes);
            self.node.tell_control(Errand::Wrote(bytes, self.now.wall));
        }
    }

    /// A read from memory is answered at once, so that its bytes count before the next begins.
    pub(super) fn read(&mut self, request: ReadRequest, reading: Reading) {
        if let Some((reading, outcome)) = self.engine.read(request, reading) {
            self.finish_read(reading, outcome);
        }
    }

    fn finish_read(&mut self, reading: Reading, outcome: Result<Found, ReadError>) {
        match reading {
            Reading::Pull(pull) => self.finish_pull(pull, outcome),
            Reading::Call(reply) => drop(reply.send(outcome)),
        }
    }

    /// Sends off the mail for other shards, after routing what this shard's tasks have asked for.
    pub(super) fn post_outboxes(&mut self) {
        for (shard, call) in self.log.take_calls() {
            self.route(shard, call);
        }
        for (shard, outbox) in self
            .outboxes
            .iter_mut()
            .enumerate()
            .filter(|(_, outbox)| !outbox.is_empty())
        {
            self.node.post(shard, std::mem::take(outbox));
        }
    }

    fn deadline(&self) -> Option<Duration> {
        self.engine
            .deadline()
            .into_iter()
            .chain(self.waiting.deadline())
            .chain(self.outputs.deadline())
            .min()
    }

    /// Writes an answer for a connection of any shard.
    fn reply(&mut self, ticket: &Ticket, write: impl FnOnce(&mut Vec<u8>)) {
        let peer = &ticket.peer;
        if ticket.one_way {
            return;
        }
        if peer.home == self.number {
            self.outputs.write(peer, write);
        } else {
            let mut frame = Vec::new();
            write(&mut frame);
            self.outboxes[peer.home].push(self.node.frame_mail(peer, frame));
        }
    }

    fn answer(&mut self, ticket: &Ticket, outcome: Result<Answer, Refused>) {
        if let Err(refused) = &outcome {
            self.node.note_refusal(ticket, refused);
        }
        self.reply(ticket, |out| {
            outcome.unwrap_or_else(Answer::from).write(ticket, out)
        });
    }
}
