//! One spell as a follower: stores the leader's stream, and forwards the clients that come here.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use ullage_engine::disk::Rings;
use ullage_engine::replication::Replica;

use super::host::Host;
use super::listen::Ports;
use crate::admin::replication::Status;
use crate::broker::housekeeping::{Reclaimer, Scrubber};
use crate::dial::Dialer;
use crate::replication::{Follower, Forwarder, Hello, SetWatch, StreamEnd, Wire, load_identity};
use crate::serving::listener::Listener;

/// A leader that is starting refuses for a moment, and must get its followers soon after.
const LOST_PAUSE: Duration = Duration::from_millis(50);
const NAME_SERVER_INTERVAL: Duration = Duration::from_secs(60);
const FAULT_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Following<'a> {
    host: &'a Host,
    follower: Follower,
    reclaimer: Reclaimer,
    scrubber: Option<Scrubber>,
    status: watch::Sender<Status>,
    /// The next try to follow waits so long, so that a leader or a disk that fails is not hammered.
    pause: Duration,
    _accepting: JoinSet<()>,
}

impl<'a> Following<'a> {
    pub(super) fn start(
        host: &'a Host,
        ports: &Ports,
        forwarder: &Arc<Forwarder>,
        set: Option<&SetWatch>,
    ) -> anyhow::Result<Self> {
        let (settings, volume) = (&host.settings, host.open_volume()?);
        let backend = Rings::start(&host.disk, &volume.note(), settings.io_backend, 1)?.backend;
        let reclaimer = Reclaimer::start(host.disk.clone(), backend, settings.retention.paced)?;
        let options = host.layout.store_options(settings)?;
        let has_voter = settings.replication.role.voter().is_some();
        let mut follower = Follower {
            replica: Replica::open(&volume, options, load_identity(&volume, false)?)?,
            volume,
            limits: options.limits,
            reclaimer: reclaimer.handle(),
            dialer: forwarder.dialer.clone(),
            users: has_voter.then(|| Arc::clone(&host.guards.users)),
            are_users_stale: true,
        };
        follower.refresh_users();
        let scrub_findings = Arc::<AtomicU64>::default();
        let scrubber = Scrubber::start_on_follower(
            settings.scrub_bytes_per_second,
            &follower.volume,
            follower.replica.catalog(),
            &scrub_findings,
        )?;
        let status = watch::Sender::new(Status {
            trouble: Some("it has just started".into()),
            ..Status::default()
        });
        let (_within, mut accepting) = (host.peers.enter(), JoinSet::new());
        for socket in &ports.remoting {
            let listener = Listener::sharing(socket, forwarder.capacity.clone())?;
            accepting.spawn(Arc::clone(forwarder).accept(Wire::Remoting, listener));
        }
        for (socket, side) in &ports.grpc {
            let listener = Listener::sharing(socket, forwarder.capacity.clone())?;
            accepting.spawn(Arc::clone(forwarder).accept(Wire::Grpc(*side), listener));
        }
        accepting.spawn(watch_name_servers(
            settings.name_servers.outside.clone(),
            forwarder.dialer.clone(),
        ));
        let (known, set) = (status.subscribe(), set.cloned());
        let describe = move || Status {
            controllers_answer: set.as_ref().map(SetWatch::is_answered),
            ..known.borrow().clone()
        };
        accepting.spawn(crate::http::serve_follower(
            &ports.admin,
            settings,
            describe,
            scrub_findings,
        )?);
        Ok(Self {
            host,
            follower,
            reclaimer,
            scrubber,
            status,
            pause: Duration::ZERO,
            _accepting: accepting,
        })
    }

    pub(super) fn replica(&self) -> &Replica {
        &self.follower.replica
    }

    /// Follows until the stream ends, and says whether the leader is lost.
    pub(super) async fn follow(&mut self, address: &str, epoch: u64) -> bool {
        tokio::time::sleep(std::mem::take(&mut self.pause)).await;
        let hello = Hello {
            broker_name: self.host.settings.broker_name.clone(),
            id: self.replica().identity().id,
            address: self.host.settings.advertised_address(),
            outside_address: self.host.settings.outside.address.clone(),
            epoch,
        };
        self.status
            .send_modify(|it| (it.leader, it.epoch) = (Some(address.to_owned()), epoch));
        let status = &self.status;
        let on_caught_up = || {
            tracing::info!("following the leader at {address:?}");
            status.send_modify(|it| it.trouble = None);
        };
        let (error, is_lost);
        (error, is_lost, self.pause) =
            match self.follower.follow(address, &hello, on_caught_up).await {
                StreamEnd::LeaderLost(error) => (error, true, LOST_PAUSE),
                StreamEnd::Broken(error) if self.status.borrow().trouble.is_none() => {
                    (error, false, Duration::ZERO)
                }
                StreamEnd::Broken(error) => (error, false, LOST_PAUSE),
                StreamEnd::OwnFault(error) => (error, false, FAULT_PAUSE),
            };
        self.report(format!(
            "not following the leader at {address:?}: {error:#}"
        ));
        if is_lost {
            self.status.send_modify(|it| it.leader = None);
        }
        is_lost
    }

    /// Logs why this replica does not follow, unless that is known.
    pub(super) fn report(&self, trouble: String) {
        if self.status.borrow().trouble.as_ref() != Some(&trouble) {
            tracing::warn!("{trouble}");
            self.status.send_modify(|it| it.trouble = Some(trouble));
        }
    }

    /// With an `epoch` that this replica has won, it also prepares the store for that.
    pub(super) fn stop(self, epoch: Option<u64>) -> anyhow::Result<()> {
        drop(self._accepting);
        self.scrubber.into_iter().for_each(Scrubber::stop);
        self.reclaimer.stop();
        if let Some(epoch) = epoch {
            self.follower.replica.prepare_to_lead(epoch)?;
        }
        Ok(())
    }
}

/// A follower registers nowhere, so a wrong address would otherwise show only once it leads.
async fn watch_name_servers(addresses: Vec<String>, dialer: Dialer) {
    loop {
        for address in &addresses {
            let answer = async { dialer.connect(address).await?.cluster().await };
            if let Err(error) = answer.await {
                tracing::warn!(
                    "if this replica led, clients of name server {address} would not find it: {error:#}; check namesrvAddr"
                );
            }
        }
        tokio::time::sleep(NAME_SERVER_INTERVAL).await;
    }
}
