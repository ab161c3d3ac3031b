//! Stands for the controllers: one replica set, whose commands and answers are lost, late, repeated
//! and reordered. How the controllers agree among themselves is Raft's business.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ullage_engine::replication::{ReplicaId, ReplicaSet, SetCommand, SetError};

use super::Cluster;
use super::network::CONTROLLER;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Controller {
    /// A poll may be answered with any of these. The last is the present one.
    versions: RefCell<Vec<ReplicaSet>>,
    requests: RefCell<Vec<Request>>,
    pub(super) down_until: Cell<Duration>,
    pub(super) is_unreliable: Cell<bool>,
}

/// This is what one process knows of the set.
pub(super) struct Client {
    host: usize,
    pub(super) set: RefCell<ReplicaSet>,
}

#[derive(Clone)]
struct Request {
    arrives_at: Duration,
    host: usize,
    /// `None` is a poll.
    command: Option<SetCommand>,
    answers: Rc<RefCell<Vec<(Duration, Answer)>>>,
}

type Answer = (Result<(), SetError>, ReplicaSet);

impl Controller {
    pub(super) fn new() -> Self {
        Self {
            versions: vec![ReplicaSet::default()].into(),
            ..Self::default()
        }
    }

    pub(super) fn set(&self) -> Ref<'_, ReplicaSet> {
        Ref::map(self.versions.borrow(), |it| it.last().unwrap())
    }

    /// Returns one of `ids` from the latest in-sync set that had any.
    pub(super) fn last_in_sync_of(&self, ids: &[ReplicaId]) -> Option<ReplicaId> {
        let versions = self.versions.borrow();
        let mut in_sync = versions.iter().rev().flat_map(|it| &it.in_sync);
        in_sync.find(|id| ids.contains(id)).copied()
    }

    pub(super) fn apply(&self, command: SetCommand) -> Result<(), SetError> {
        let mut set = self.set().clone();
        set.apply(command)?;
        self.versions.borrow_mut().push(set);
        Ok(())
    }

    /// Loses the commands under way by which a host would become the only one in sync.
    pub(super) fn lose_claims_of(&self, host: usize) {
        let is_join = |it: &Request| matches!(it.command, Some(SetCommand::Join { .. }));
        (self.requests.borrow_mut()).retain(|it| it.host != host || is_join(it));
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.borrow().is_empty()
    }

    pub(super) fn serve(&self, cluster: &Cluster) {
        let is_due = |it: &mut Request| cluster.schedule.is_due(it.arrives_at);
        let due = Vec::from_iter(self.requests.borrow_mut().extract_if(.., is_due));
        for request in due {
            if cluster.schedule.now() < self.down_until.get() {
                continue;
            }
            let answer = match request.command {
                Some(command) => {
                    cluster.before_command(request.host, &command);
                    (self.apply(command), self.set().clone())
                }
                None => {
                    let versions = self.versions.borrow();
                    let lags = self.is_unreliable.get() && cluster.world.one_in(4);
                    let lag = cluster.world.below(if lags { 4 } else { 1 }) as usize;
                    (
                        Ok(()),
                        versions[versions.len().saturating_sub(1 + lag)].clone(),
                    )
                }
            };
            let arrivals = self.arrivals(cluster, CONTROLLER, request.host);
            (request.answers.borrow_mut()).extend(arrivals.map(|at| (at, answer.clone())));
        }
    }

    /// Returns when the copies of one message arrive, if any do.
    fn arrivals(
        &self,
        cluster: &Cluster,
        from: usize,
        to: usize,
    ) -> impl Iterator<Item = Duration> {
        let (world, network, now) = (&cluster.world, &cluster.network, cluster.schedule.now());
        let is_odd = move || self.is_unreliable.get() && world.one_in(8);
        let copies = match network.open_from(from, to) <= now {
            true if is_odd() => world.pick(&[0, 2, 2]),
            is_open => is_open.into(),
        };
        (0..copies).map(move |_| match is_odd() {
            true => now + world.span(world.pick(&[300, 6000])),
            false => now + network.latency(),
        })
    }
}

impl Client {
    pub(super) fn new(host: usize) -> Self {
        let set = RefCell::default();
        Self { host, set }
    }

    /// Returns the set as the command left it, if word comes in time that it succeeded.
    pub(super) async fn ask(
        &self,
        cluster: &Cluster,
        command: Option<SetCommand>,
    ) -> Option<ReplicaSet> {
        let (controller, schedule) = (&cluster.controller, &cluster.schedule);
        let answers = Rc::new(RefCell::new(Vec::new()));
        if cluster.hosts[self.host].world().disk.has_power() {
            for arrives_at in controller.arrivals(cluster, self.host, CONTROLLER) {
                controller.requests.borrow_mut().push(Request {
                    arrives_at,
                    host: self.host,
                    command: command.clone(),
                    answers: Rc::clone(&answers),
                });
                schedule.wake_at(arrives_at);
            }
        }
        let first = || {
            let answers = &mut *answers.borrow_mut();
            let at = answers.iter().position(|(at, _)| schedule.is_due(*at))?;
            Some(answers.remove(at).1)
        };
        let (outcome, set) = schedule.within(ANSWER_TIMEOUT, first).await?;
        if set.version > self.set.borrow().version {
            self.set.replace(set.clone());
        }
        outcome.ok().map(|()| set)
    }
}
