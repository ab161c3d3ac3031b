//! One run of a replica, which joins the set and then follows or leads, as the server's does.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::error::Error;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::Volume;
use ullage_engine::disk::Disk;
use ullage_engine::replication::*;
use ullage_engine::retention::Reclaim;

use super::Cluster;
use super::controller::Client;
use super::host::{Caller, Host};
use super::network::{Break, Connection};
use super::schedule::race;
use crate::broker::draw_options;
use crate::model::ASYNC_WINDOW;
use crate::node::run_reclaimer;
use crate::world::{ROOT, World};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Process {
    pub(super) cluster: Rc<Cluster>,
    pub(super) world: Rc<World>,
    pub(super) client: Client,
    number: usize,
}

impl Process {
    /// Returns if the disk makes the process give up.
    pub(super) async fn run(cluster: Rc<Cluster>, number: usize) {
        let process = Self {
            world: cluster.hosts[number].world(),
            client: Client::new(number),
            cluster,
            number,
        };
        let Err(error) = process.take_roles().await;
        process.blame_disk(&*error);
    }

    pub(super) fn host(&self) -> &Host {
        &self.cluster.hosts[self.number]
    }

    pub(super) fn blame_disk(&self, error: &dyn Error) {
        // A long log can fill even a disk that was given room.
        let is_full = || {
            let space = self.world.disk.space(Path::new(ROOT));
            space.is_ok_and(|it| it.free_bytes < self.world.file_bytes.into())
        };
        assert!(
            self.world.is_failing() || is_full(),
            "on a healthy disk: {error}"
        );
    }

    /// Nothing leaves a process that has died within this round.
    pub(super) fn send(&self, connection: &Connection, packet: &Packet) {
        if self.world.disk.has_power() {
            connection.send(packet);
        }
    }

    async fn take_roles(&self) -> Result<Infallible, Box<dyn Error>> {
        loop {
            let volume = Volume::open(Arc::new(self.world.disk.clone()), Path::new(ROOT))?;
            let identity = Identity::load(&volume, "here", self.world.below(u64::MAX))?;
            let id = identity.id;
            let earlier = self.host().id.replace(Some(id));
            assert!(earlier.is_none_or(|it| it == id), "a store has lost its id");
            let mut replica = Replica::open(&volume, draw_options(&self.world), identity)?;
            self.host().offer_to_scrub(&volume, replica.catalog());
            let set = self.follow_until_elected(&mut replica).await;
            let identity = replica.prepare_to_lead(set.epoch)?;
            self.lead(&identity, &set).await?;
        }
    }

    fn boot(&self) -> Option<String> {
        let boot = self.host().boots.get().to_string();
        (!self.world.model().sync_flush).then_some(boot)
    }

    /// Returns the set as this replica's claim left it.
    async fn follow_until_elected(&self, replica: &mut Replica) -> ReplicaSet {
        let (cluster, id) = (&*self.cluster, replica.identity().id);
        let mut candidate = Candidate::new(id, self.number.to_string(), self.boot());
        let mut reclaim = Reclaim::new(self.world.one_in(2));
        loop {
            let set = self.client.set.borrow().clone();
            match candidate.next_role(&set, replica, false) {
                NextRole::Join(join) => {
                    if self.client.ask(cluster, Some(join)).await.is_some() {
                        candidate.handle_joined();
                    }
                    continue;
                }
                NextRole::Claim(claim, delay) => {
                    cluster.schedule.sleep(delay).await;
                    if let Some(set) = self.client.ask(cluster, Some(claim)).await {
                        return set;
                    }
                    if self.client.set.borrow().version == set.version {
                        candidate.handle_unanswered_claim();
                    }
                    continue;
                }
                NextRole::Follow(address) => {
                    let connection = self.call(address.parse().unwrap(), id, set.epoch);
                    let following = self.follow(&connection, replica, &mut reclaim);
                    let is_lost = race(following, self.await_change(&candidate, set.epoch)).await;
                    candidate.handle_stream_end(set.epoch, is_lost);
                    if !is_lost || set.may_lead(id) {
                        continue;
                    }
                }
                NextRole::Wait(_) => {}
            }
            cluster.schedule.sleep(self.world.span(100)).await;
            self.client.ask(cluster, None).await;
        }
    }

    fn call(&self, leader: usize, id: ReplicaId, epoch: u64) -> Connection {
        let [own, connection] = self.cluster.network.connect(self.number, leader);
        let callers = &mut *self.cluster.hosts[leader].callers.borrow_mut();
        callers.push_back(Caller {
            connection,
            host: self.number,
            id,
            epoch,
        });
        self.cluster.schedule.stir();
        own
    }

    async fn await_change(&self, candidate: &Candidate, epoch: u64) -> bool {
        let is_unchanged = |set: &ReplicaSet| set.epoch == epoch && candidate.is_member(set);
        while is_unchanged(&self.client.set.borrow()) {
            self.cluster.schedule.sleep(POLL_INTERVAL).await;
            self.client.ask(&self.cluster, None).await;
        }
        false
    }

    /// Says, once the stream has ended, whether the leader counts as lost.
    async fn follow(
        &self,
        connection: &Connection,
        replica: &mut Replica,
        reclaim: &mut Reclaim,
    ) -> bool {
        let (world, schedule) = (&self.world, &self.cluster.schedule);
        let (mut was_accepted, mut answered_marks) = (false, VecDeque::new());
        loop {
            let mut batch = match connection.receive(SILENCE_LIMIT).await {
                Ok(first) => vec![first],
                Err(Break::Closed) => return !was_accepted,
                Err(Break::Silent) => return true,
            };
            was_accepted = true;
            let more = std::iter::from_fn(|| connection.try_receive()?.ok());
            batch.extend(more.take(world.pick(&[0, 2, 100])));
            schedule.until(|| !world.is_stalled()).await;
            for (Packet { message, payload }, _) in &batch {
                if let Message::Log { file, position, .. } = *message {
                    let leader = self.cluster.hosts[connection.peer()].world();
                    leader.note_copy(file, position + payload.len() as u32);
                }
            }
            let is_mark = |it: &&(Packet, _)| matches!(it.0.message, Message::Mark(1..));
            let marked_at = batch.iter().rfind(is_mark).map(|(_, sent_at)| *sent_at);
            let (packets, now) = (batch.into_iter().map(|it| it.0).collect(), schedule.now());
            let outcome = replica.apply(packets, now);
            (replica.take_reclaim_jobs().into_iter()).for_each(|job| reclaim.push(job));
            while run_reclaimer(world, reclaim) == Some(now) {}
            match outcome {
                Ok(answer) => answer.iter().for_each(|it| self.send(connection, it)),
                Err(error) => {
                    // A file that the leader cuts or deletes during the last round of copying does this.
                    if !matches!(error, ReplicaError::OutOfOrder) {
                        assert!(!matches!(error, ReplicaError::OtherLog), "{error}");
                        self.blame_disk(&error);
                    }
                    schedule.sleep(RETRY_PAUSE).await;
                    return false;
                }
            }
            // An answer promises that what was answered a while before it has been synced.
            if let Some(marked_at) = marked_at {
                answered_marks.push_back((now + ASYNC_WINDOW, marked_at));
                while let Some((_, marked_at)) = answered_marks.pop_front_if(|it| it.0 <= now) {
                    self.host().synced_until.update(|it| it.max(marked_at));
                }
            }
        }
    }
}
