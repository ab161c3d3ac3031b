//! Carries frames between the hosts, in order and without loss, on connections that stall and break.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use ullage_engine::replication::Packet;

use super::schedule::Schedule;
use crate::world::World;

/// The controller has this address, and the hosts have those below it.
pub(super) const CONTROLLER: usize = 3;

pub(super) struct Network {
    world: Rc<World>,
    schedule: Rc<Schedule>,
    max_latency_millis: u64,
    /// Nothing gets from the first address to the second until then.
    partitions: RefCell<BTreeMap<(usize, usize), Duration>>,
    /// A host without power says nothing, not even that its connections have ended.
    pub(super) is_dark: [Cell<bool>; CONTROLLER],
    /// Each of these ends all connections that a host has made so far.
    resets: [Cell<u64>; CONTROLLER],
}

/// This is one end. Dropping it closes the connection.
pub(super) struct Connection {
    network: Rc<Network>,
    ends: (usize, usize),
    /// These are the host that connected, and its count of resets then.
    origin: (usize, u64),
    incoming: Rc<Pipe>,
    outgoing: Rc<Pipe>,
}

type Pipe = RefCell<VecDeque<Frame>>;

struct Frame {
    sent_at: Duration,
    arrives_at: Duration,
    /// `None` ends the stream.
    bytes: Option<Vec<u8>>,
}

pub(super) enum Break {
    Closed,
    Silent,
}

impl Network {
    pub(super) fn new(world: &Rc<World>, schedule: &Rc<Schedule>) -> Self {
        Self {
            world: Rc::clone(world),
            schedule: Rc::clone(schedule),
            max_latency_millis: world.pick(&[0, 2, 20]),
            partitions: RefCell::default(),
            is_dark: Default::default(),
            resets: Default::default(),
        }
    }

    pub(super) fn latency(&self) -> Duration {
        self.world.span(self.max_latency_millis)
    }

    /// This stops only one direction.
    pub(super) fn partition(&self, from: usize, to: usize, span: Duration) {
        let until = self.schedule.now() + span;
        self.partitions.borrow_mut().insert((from, to), until);
    }

    /// Returns the time from which this direction is open.
    pub(super) fn open_from(&self, from: usize, to: usize) -> Duration {
        let until = self.partitions.borrow().get(&(from, to)).copied();
        until.unwrap_or_default()
    }

    pub(super) fn heal(&self) {
        self.partitions.take();
    }

    pub(super) fn reset_connections_of(&self, host: usize) {
        self.resets[host].update(|count| count + 1);
    }

    /// Returns the caller's end, and the other.
    pub(super) fn connect(self: &Rc<Self>, from: usize, to: usize) -> [Connection; 2] {
        let (there, back) = (Rc::<Pipe>::default(), Rc::<Pipe>::default());
        let end = |ends, incoming: &Rc<Pipe>, outgoing: &Rc<Pipe>| Connection {
            network: Rc::clone(self),
            ends,
            origin: (from, self.resets[from].get()),
            incoming: Rc::clone(incoming),
            outgoing: Rc::clone(outgoing),
        };
        [
            end((from, to), &back, &there),
            end((to, from), &there, &back),
        ]
    }
}

impl Connection {
    pub(super) fn peer(&self) -> usize {
        self.ends.1
    }

    pub(super) fn send(&self, packet: &Packet) {
        self.push(Some([&packet.head(), &packet.payload[..]].concat()));
    }

    /// Returns the next packet if it has arrived, and when it was sent.
    pub(super) fn try_receive(&self) -> Option<Result<(Packet, Duration), Break>> {
        let (network, (here, there)) = (&self.network, self.ends);
        if network.resets[self.origin.0].get() != self.origin.1 {
            return Some(Err(Break::Closed));
        }
        let incoming = &mut *self.incoming.borrow_mut();
        let frame = incoming.front()?;
        let arrives_at = frame.arrives_at.max(network.open_from(there, here));
        if !network.schedule.is_due(arrives_at) {
            return None;
        }
        let Some(bytes) = &frame.bytes else {
            return Some(Err(Break::Closed));
        };
        let (packet, _) = Packet::decode(bytes).unwrap().unwrap();
        Some(Ok((packet, incoming.pop_front()?.sent_at)))
    }

    pub(super) async fn receive(&self, limit: Duration) -> Result<(Packet, Duration), Break> {
        let received = self.network.schedule.within(limit, || self.try_receive());
        received.await.unwrap_or(Err(Break::Silent))
    }

    fn push(&self, bytes: Option<Vec<u8>>) {
        let sent_at = self.network.schedule.now();
        self.outgoing.borrow_mut().push_back(Frame {
            sent_at,
            arrives_at: sent_at + self.network.latency(),
            bytes,
        });
        self.network.schedule.stir();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // What had not left a host that died is lost with it.
        let (network, outgoing) = (&self.network, &self.outgoing);
        if network.world.one_in(2) {
            let kept = network.world.below(outgoing.borrow().len() as u64 + 1);
            outgoing.borrow_mut().truncate(kept as usize);
        }
        if !network.is_dark[self.ends.0].get() {
            self.push(None);
        }
    }
}
