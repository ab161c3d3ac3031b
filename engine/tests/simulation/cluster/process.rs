//! One run of a replica, which joins the set and then follows or leads, as the server's does.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::error::Error;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::Volume;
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

pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(2);
const SECOND_CHOICE_DELAY: Duration = Duration::from_secs(1);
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
        assert!(self.world.is_failing(), "on a healthy disk: {error}");
    }

    /// Nothing leaves a process that has died within this round.
    pub(super) fn send(&self, connection: &Connection, packet: &Packet) {
        if self.world.disk.has_power() {
            connection.send(packet);
        }
    }

    async fn take_roles(&self) -> Result<Infallible, Box<dyn Error>> {
        let mut has_joined = false;
        loop {
            let volume = Volume::open(Arc::new(self.world.disk.clone()), Path::new(ROOT))?;
            let identity = Identity::load(&volume, "here", self.world.below(u64::MAX))?;
            let id = identity.id;
            let earlier = self.host().id.replace(Some(id));
            assert!(earlier.is_none_or(|it| it == id), "a store has lost its id");
            while !has_joined {
                has_joined = self.join(id).await;
            }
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

    async fn join(&self, id: ReplicaId) -> bool {
        let (address, boot) = (self.number.to_string(), self.boot());
        let join = SetCommand::Join { id, address, boot };
        self.client.ask(&self.cluster, Some(join)).await.is_some()
    }

    /// An operator, or a late `Join` of an earlier run, can undo this one's.
    fn is_member(&self, id: ReplicaId) -> bool {
        let set = self.client.set.borrow();
        (set.members.get(&id)).is_some_and(|it| it.boot == self.boot())
    }

    /// Returns the set as this replica's claim left it.
    async fn follow_until_elected(&self, replica: &mut Replica) -> ReplicaSet {
        let (cluster, id) = (&*self.cluster, replica.identity().id);
        let (mut lost_epoch, mut reclaim) = (None, Reclaim::new(self.world.one_in(2)));
        loop {
            if !self.is_member(id) {
                self.join(id).await;
                continue;
            }
            let set = self.client.set.borrow().clone();
            match set.next_role(id, lost_epoch) {
                NextRole::Claim { is_first_choice } => {
                    if !is_first_choice {
                        cluster.schedule.sleep(SECOND_CHOICE_DELAY).await;
                    }
                    let version = set.version;
                    let claim = SetCommand::Claim { id, version };
                    if let Some(set) = self.client.ask(cluster, Some(claim)).await {
                        return set;
                    }
                    // The leader may be well, and only the controller away.
                    lost_epoch = lost_epoch.filter(|_| self.world.one_in(2));
                    continue;
                }
                NextRole::Follow(address) => {
                    let connection = self.call(address.parse().unwrap(), id, set.epoch);
                    let following = self.follow(&connection, replica, &mut reclaim);
                    let is_lost = race(following, self.await_change(id, set.epoch)).await;
                    lost_epoch = is_lost.then_some(set.epoch);
                    if !is_lost || set.may_lead(id) {
                        continue;
                    }
                }
                NextRole::Wait => {}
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

    async fn await_change(&self, id: ReplicaId, epoch: u64) -> bool {
        while self.client.set.borrow().epoch == epoch && self.is_member(id) {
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
            let mut batch = match connection.receive(SILENCE_TIMEOUT).await {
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
