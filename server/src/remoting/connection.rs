//! The socket driver: reads one connection's bytes and hands its frames to the shard.

use std::cell::Cell;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{MutexGuard, Notify};
use tokio::time::{Instant, sleep_until, timeout};
use ullage_protocol::{Frame, Header, WireError};

use super::FrontEnd;
use super::dispatch::{Arrival, Departure, Next, Wait, Waited};
use super::link::Link;
use crate::broker::control::Pace;
use crate::broker::peer::Peer;
use crate::broker::shard::{ControlCommand, Creation, ShardDriver};
use crate::error::{ErrorKind, RequestError};
use crate::replication::LastHeartbeat;
use crate::serving::accepted::Accepted;
use crate::serving::entrance::{Port, log_closing};

const READ_BYTES: usize = 256 << 10;
const SMALL_READ_BYTES: usize = 4 << 10;
/// A connection that holds this much of one frame counts against the room for long frames.
const LONG_FRAME_BYTES: usize = 64 << 10;
/// This is RocketMQ's limit. Clients send a heartbeat every 30 seconds.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// An unfinished long frame holds memory. Its sender has long timed out by this time.
const LONG_FRAME_LIMIT: Duration = Duration::from_secs(60);
/// Once that room is used up, long frames finish one at a time, and others wait for each.
const TURN_LIMIT: Duration = Duration::from_secs(5);
/// A turn ends sooner if its sender has stalled, so that it costs the others little.
const TURN_SILENCE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum End {
    #[error("{0}")]
    Malformed(#[from] WireError),
    #[error("it was silent for {IDLE_LIMIT:?}")]
    Silent,
    #[error("it took too long to send a long frame")]
    Slow,
    #[error("it does not read its long messages, and other consumers wait for that memory")]
    NotReading,
    #[error("{0}")]
    Closed(#[from] io::Error),
}

/// What the connections of one shard share.
#[derive(Default)]
struct Input {
    /// This is lent to whichever connection is reading, so that an idle one holds no buffer.
    read_buffer: Cell<Vec<u8>>,
    /// Long frames that are still arriving hold so much. Past the budget, they take turns.
    long_frame_bytes: Cell<usize>,
    long_frame_turn: tokio::sync::Mutex<()>,
    /// Connections that wait hold so much. Past the budget, all read in small pieces.
    waiting_bytes: Cell<usize>,
}

thread_local! {
    static INPUT: Rc<Input> = Rc::default();
}

struct Connection<'a> {
    front_end: &'a Arc<FrontEnd>,
    driver: &'a ShardDriver,
    shared: &'a Input,
    link: Rc<Link>,
    peer: &'a Arc<Peer>,
    /// These bytes have been received and not yet handled.
    input: Vec<u8>,
    long_frame: Option<LongFrame<'a>>,
    last_heard: Instant,
    heartbeat: LastHeartbeat,
}

/// Only what has really arrived is counted, never the length that a frame declares.
struct LongFrame<'a> {
    total_bytes: &'a Cell<usize>,
    bytes: usize,
    deadline: Instant,
    turn: Option<MutexGuard<'a, ()>>,
}

impl Drop for LongFrame<'_> {
    fn drop(&mut self) {
        self.total_bytes.update(|total| total - self.bytes);
    }
}

pub(super) async fn serve(
    front_end: Arc<FrontEnd>,
    driver: Rc<ShardDriver>,
    (accepted, is_new): (Accepted, bool),
    mut peer: Peer,
) {
    let opened = match is_new {
        true => front_end.guards.entrance.open(accepted, Port::Broker).await,
        false => Some(accepted),
    };
    let Some(mut accepted) = opened else {
        front_end.context.counters.connections.fetch_sub(1, Relaxed);
        return;
    };
    peer.address = accepted.address;
    let peer = Arc::new(peer);
    let (input, output) = (
        std::mem::take(&mut accepted.input),
        std::mem::take(&mut accepted.output),
    );
    let outcome = async {
        let link = Rc::new(Link {
            socket: TcpStream::from_std(accepted.socket)?,
            tls: accepted.tls,
            changed: Notify::new(),
            is_paused: Cell::new(false),
            is_evicted: Cell::new(false),
        });
        driver
            .shard
            .borrow_mut()
            .outputs
            .open(&peer, Rc::clone(&link) as _);
        driver
            .shard
            .borrow_mut()
            .outputs
            .write(&peer, |out| out.extend(output));
        driver.settle();
        let shared = INPUT.with(Rc::clone);
        let mut connection = Connection {
            front_end: &front_end,
            driver: &driver,
            shared: &shared,
            link,
            peer: &peer,
            input,
            long_frame: None,
            last_heard: Instant::now(),
            heartbeat: LastHeartbeat::default(),
        };
        let departure = connection.run().await?;
        Ok::<_, End>(connection.depart(departure).await?)
    };
    match outcome.await {
        // A slave begins with zeros, to learn whether this is RocketMQ.
        Ok(()) | Err(End::Malformed(WireError::FrameTooShort { bytes: 4 })) => {}
        Err(end @ End::Malformed(_)) => log_closing(peer.address, end),
        Err(end @ (End::Slow | End::NotReading)) => {
            tracing::warn!("closing the connection from {}: {end}", peer.address)
        }
        Err(end) => tracing::debug!("the connection from {} ended: {end}", peer.address),
    }
    driver.settle();
    peer.closed.store(true, Relaxed);
    driver.shard.borrow_mut().outputs.close(&peer);
    front_end.context.counters.connections.fetch_sub(1, Relaxed);
    front_end
        .broker
        .spawn_at(Pace::InTurn, async move |broker| {
            broker.groups.disconnect(peer.id).await
        });
}

impl<'a> Connection<'a> {
    /// Takes the connection off this shard, and gives it to whoever is to have it now.
    async fn depart(mut self, departure: Departure) -> io::Result<()> {
        let (front_end, mut heir) = (self.front_end, self.front_end.heir.subscribe());
        self.long_frame = None;
        if let Departure::HandOver = departure {
            drop(heir.wait_for(Option::is_some).await);
        }
        let output = self.driver.shard.borrow_mut().outputs.close(self.peer);
        let mut link = Rc::into_inner(self.link).expect("the outputs have let go of it");
        let mut connection = Accepted {
            socket: link.socket.as_fd().try_clone_to_owned()?.into(),
            address: self.peer.address,
            tls: link.tls.take(),
            input: [self.heartbeat.frame(), &self.input].concat(),
            output,
        };
        drop(link);
        match departure {
            Departure::Follow(hello) => front_end.leader.adopt(connection, hello),
            Departure::Forward(wire, client) => {
                connection.address = client;
                front_end.adopt(wire, connection);
            }
            Departure::HandOver => heir
                .borrow()
                .as_ref()
                .expect("it was waited for")
                .adopt(connection),
        }
        Ok(())
    }

    /// Returns only if the connection is to go on elsewhere.
    async fn run(&mut self) -> Result<Departure, End> {
        let link = Rc::clone(&self.link);
        if let Some(session) = &link.tls {
            session.take_received(&mut self.input);
        }
        let mut check = std::pin::pin!(sleep_until(self.last_heard + IDLE_LIMIT));
        // A client may leave right after its last one-way request, so a failed write does not end this.
        while !self.front_end.is_paused.load(Relaxed) {
            let deadline = self
                .long_frame
                .as_ref()
                .map_or(self.last_heard + IDLE_LIMIT, |frame| match frame.turn {
                    Some(_) => frame.deadline.min(self.last_heard + TURN_SILENCE),
                    None => frame.deadline,
                });
            if deadline < check.deadline() {
                check.as_mut().reset(deadline);
            }
            let is_blocked = self.driver.shard.borrow().outputs.is_blocked(self.peer);
            let has_frame = !matches!(Frame::parse(&self.input), Ok(None));
            let (is_behind, mut has_read) = (self.peer.is_behind(), false);
            link.is_paused.set(is_behind);
            tokio::select! {
                () = std::future::ready(()), if has_frame && !is_behind => {}
                ready = link.socket.readable(), if !has_frame && !is_behind => {
                    ready?;
                    has_read = self.receive()?;
                }
                ready = link.socket.writable(), if is_blocked => {
                    ready?;
                    self.driver.shard.borrow_mut().outputs.touch(self.peer);
                }
                () = link.changed.notified() => {}
                () = &mut check => {
                    // If this thread was held up, bytes may be waiting, and it is not the sender who is late.
                    let is_waiting = self.long_frame.as_ref().is_some_and(|frame| Instant::now() < frame.deadline)
                        && rustix::io::ioctl_fionread(&link.socket).is_ok_and(|bytes| bytes > 0);
                    if is_waiting {
                        self.last_heard = Instant::now();
                    } else if deadline <= Instant::now() {
                        return Err(if self.long_frame.is_some() { End::Slow } else { End::Silent });
                    }
                    check.as_mut().reset(deadline);
                }
            }
            link.is_paused.set(false);
            if link.is_evicted.get() {
                return Err(End::NotReading);
            }
            if let Some(departure) = self.handle_frames().await? {
                return Ok(departure);
            }
            match has_read {
                true => self.driver.settle_soon(),
                false => self.driver.settle(),
            }
            self.keep_rest().await;
            if has_read || has_frame {
                tokio::task::yield_now().await;
            }
        }
        Ok(Departure::HandOver)
    }

    /// Returns whether there may be more to read at once.
    fn receive(&mut self) -> io::Result<bool> {
        let is_short = self.input.len() < LONG_FRAME_BYTES;
        let is_crowded =
            self.shared.waiting_bytes.get() > self.front_end.context.budget.arriving_bytes;
        if is_short && !is_crowded {
            let mut buffer = self.shared.read_buffer.take();
            buffer.extend_from_slice(&self.input);
            self.input = buffer;
        }
        self.input.reserve(match is_short && is_crowded {
            true => SMALL_READ_BYTES,
            false => READ_BYTES - LONG_FRAME_BYTES,
        });
        let (socket, mut read) = (&self.link.socket, None);
        if let Some(session) = &self.link.tls {
            return match session.receive(socket, &mut self.input) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
                outcome => {
                    self.last_heard = Instant::now();
                    outcome.map(|()| true)
                }
            };
        }
        // A short read has emptied the socket. Saying so saves the call that would find that out.
        let outcome = socket.try_io(tokio::io::Interest::READABLE, || {
            let room = self.input.capacity() - self.input.len();
            let len = rustix::io::read(socket, rustix::buffer::spare_capacity(&mut self.input))?;
            read = Some(len);
            if (1..room).contains(&len) {
                Err(io::ErrorKind::WouldBlock.into())
            } else {
                Ok(())
            }
        });
        if read.is_some() {
            self.last_heard = Instant::now();
        }
        match outcome {
            _ if read == Some(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn handle_frames(&mut self) -> Result<Option<Departure>, WireError> {
        let (mut handled, mut waited, mut noted) = (0, Waited::default(), 0);
        let may_hand_over = self.front_end.leader.term.set.is_some();
        self.driver.shard.borrow_mut().begin_batch();
        while !self.peer.is_behind()
            && !self.front_end.is_paused.load(Relaxed)
            && let Some(frame) = Frame::parse(&self.input[handled..])?
        {
            let header = Header::parse(frame.form, frame.header)?;
            let so_far = std::mem::take(&mut waited);
            let arrival = Arrival {
                front_end: self.front_end,
                peer: self.peer,
                frame,
                header: &header,
            };
            let next = arrival.dispatch(&mut self.driver.shard.borrow_mut(), so_far);
            match next {
                Next::Frame => {
                    if may_hand_over && !header.is_response() {
                        let bytes = &self.input[handled..][..frame.wire_len()];
                        self.heartbeat.note(header.code, Some(bytes));
                    }
                    handled += frame.wire_len();
                }
                Next::Depart(departure) => {
                    let end = handled + frame.wire_len();
                    drop(header);
                    self.input.drain(..end);
                    return Ok(Some(departure));
                }
                Next::Wait(wait) => {
                    waited = self.wait(wait, &header, frame.body).await;
                    // The silence was the broker's.
                    self.last_heard = Instant::now();
                    self.driver.shard.borrow_mut().begin_batch();
                }
            }
            self.driver.note_input(handled - noted);
            noted = handled;
        }
        if handled > 0 {
            self.input.drain(..handled);
            self.long_frame = None;
        }
        Ok(None)
    }

    /// Later frames wait too, so that they keep their order.
    async fn wait(&self, wait: Wait, header: &Header<'_>, body: &[u8]) -> Waited {
        let written = Rc::clone(&self.driver.shard.borrow().unheard_written);
        // Settling may be what ends the wait, so this must listen first.
        let written = written.notified();
        self.driver.settle();
        let (mut waited, held_bytes) = (Waited::default(), self.input.capacity());
        let has_turn = self.long_frame.as_ref().is_some_and(|it| it.turn.is_some());
        self.shared.waiting_bytes.update(|total| total + held_bytes);
        match wait {
            Wait::Topic(topic) => {
                let by = self.front_end.requester(self.peer, header, body);
                let creation = Creation {
                    topic: *topic,
                    group: None,
                    by,
                };
                let create = |reply| ControlCommand::Create(creation, reply);
                waited.failure = self.front_end.context.control.ask(create).await.err();
            }
            // Other long frames wait for this one's turn to end.
            Wait::Room(cost) if has_turn && !header.is_one_way() => {
                let message = "the broker has no memory for so long a request just now; try again";
                waited.permit = timeout(TURN_SILENCE, self.peer.admit(cost)).await.ok();
                waited.failure =
                    (waited.permit.is_none()).then(|| RequestError::new(ErrorKind::Busy, message));
            }
            Wait::Room(cost) => waited.permit = Some(self.peer.admit(cost).await),
            Wait::Disk => written.await,
        }
        self.shared.waiting_bytes.update(|total| total - held_bytes);
        waited
    }

    /// Gives the read buffer back, or accounts for the long frame in it.
    async fn keep_rest(&mut self) {
        let shared = self.shared;
        if self.input.len() < LONG_FRAME_BYTES || !matches!(Frame::parse(&self.input), Ok(None)) {
            if self.input.len() < LONG_FRAME_BYTES && self.input.capacity() > LONG_FRAME_BYTES {
                let rest = self.input.clone();
                let mut buffer = std::mem::replace(&mut self.input, rest);
                buffer.clear();
                buffer.shrink_to(READ_BYTES);
                shared.read_buffer.set(buffer);
            }
            return;
        }
        let frame = self.long_frame.get_or_insert_with(|| LongFrame {
            total_bytes: &shared.long_frame_bytes,
            bytes: 0,
            deadline: Instant::now() + LONG_FRAME_LIMIT,
            turn: None,
        });
        let before = std::mem::replace(&mut frame.bytes, self.input.len());
        frame
            .total_bytes
            .update(|total| total + frame.bytes - before);
        if frame.turn.is_none()
            && frame.total_bytes.get() > self.front_end.context.budget.arriving_bytes
        {
            frame.turn = Some(shared.long_frame_turn.lock().await);
            self.last_heard = Instant::now();
            frame.deadline = self.last_heard + TURN_LIMIT;
        }
    }
}
