//! Joins a leader's rig to a follower, and passes packets only when a test says so.

use std::path::Path;
use std::sync::Arc;

use ullage_engine::disk::sim::SimDisk;
use ullage_engine::replication::*;
use ullage_engine::*;

use crate::rig::{ROOT, Rig, body, options};

pub(super) const FOLLOWER: ReplicaId = ReplicaId(2);

pub(super) struct Pair {
    pub(super) leader: Rig,
    pub(super) identity: Identity,
    pub(super) feed: Feed,
    pub(super) follower: Replica,
    pub(super) follower_disk: SimDisk,
    pub(super) follower_volume: Volume,
    pub(super) session: Option<Session>,
    /// These are all frames that the follower has been given.
    pub(super) frames: Vec<Vec<u8>>,
}

pub(super) fn open_replica(disk: &SimDisk) -> Replica {
    open_with_volume(disk).0
}

fn open_with_volume(disk: &SimDisk) -> (Replica, Volume) {
    let volume = Volume::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap();
    let identity = Identity::load(&volume, "follower", FOLLOWER.0).unwrap();
    (
        Replica::open(&volume, options(1), identity).unwrap(),
        volume,
    )
}

pub(super) fn decode(frame: &[u8]) -> Packet {
    Packet::decode(frame).unwrap().unwrap().0
}

impl Pair {
    pub(super) fn new(leader_disk: SimDisk, follower_disk: SimDisk, quorum: Quorum) -> Self {
        let feed = Feed::new(quorum, 64 << 10);
        let leader = Rig::with_feed(leader_disk, options(2), feed.clone()).unwrap();
        let (follower, follower_volume) = open_with_volume(&follower_disk);
        Self {
            identity: Identity::load(&leader.volume, "leader", 1).unwrap(),
            leader,
            feed,
            follower,
            follower_disk,
            follower_volume,
            session: None,
            frames: Vec::new(),
        }
    }

    pub(super) fn begin_catch_up(&mut self) -> (CatchUp, Packet) {
        let session = self.feed.connect(FOLLOWER, "follower").unwrap();
        self.session = Some(session);
        CatchUp::begin(&self.leader.volume, &options(2), &self.identity, session).unwrap()
    }

    /// Returns how many bytes of the log had to be sent.
    pub(super) fn connect(&mut self) -> Result<usize, ReplicaError> {
        self.connect_while(|_| {})
    }

    /// Calls `meanwhile` after each packet of the copy.
    pub(super) fn connect_while(
        &mut self,
        mut meanwhile: impl FnMut(&mut Rig),
    ) -> Result<usize, ReplicaError> {
        let (mut catch_up, manifest) = self.begin_catch_up();
        let Some(Packet {
            message: Message::Inventory(inventory),
            payload,
        }) = self.deliver(&manifest)?.pop()
        else {
            panic!("a manifest has no answer");
        };
        self.deliver(&catch_up.handle_inventory(inventory, &payload)?)?;
        let mut log_bytes = 0;
        while let CatchUpStep::Send(packet) = catch_up.step()? {
            if let Message::Log { .. } = packet.message {
                log_bytes += packet.payload.len();
            }
            self.deliver(&packet)?;
            meanwhile(&mut self.leader);
        }
        self.pump();
        Ok(log_bytes)
    }

    fn deliver(&mut self, packet: &Packet) -> Result<Vec<Packet>, ReplicaError> {
        let frame = [&packet.head(), &packet.payload[..]].concat();
        let answers = (self.follower).apply(vec![decode(&frame)], self.leader.now.steady)?;
        self.frames.push(frame);
        Ok(answers)
    }

    /// Gives the follower what is new, and the leader its answers.
    pub(super) fn pump(&mut self) {
        let session = self.session.unwrap();
        for packet in self.feed.take(session).unwrap() {
            for answer in self.deliver(&packet).unwrap() {
                assert!(self.feed.handle(session, answer, self.leader.now.steady));
            }
        }
    }

    /// Sends numbered 1 KiB messages one by one, and has the follower confirm each.
    pub(super) fn send(&mut self, queue: &QueueKey, numbers: std::ops::Range<u64>) {
        for number in numbers {
            self.leader.submit(queue, number, &body(number, 1024), "");
            self.leader.wait(std::time::Duration::ZERO);
            self.pump();
            self.leader.outcome().unwrap();
        }
    }

    /// The new leader has another number of shards.
    pub(super) fn promote(self) -> Rig {
        self.follower.prepare_to_lead(1).unwrap();
        Rig::open(self.follower_disk, options(3)).unwrap()
    }
}
