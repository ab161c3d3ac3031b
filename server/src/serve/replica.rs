//! The life of a broker that is not always the leader: a slave, or a replica that takes turns.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use ullage_engine::replication::{Candidate, NextRole, Quorum, ReplicaSet};

use super::following::Following;
use super::host::Host;
use super::listen::Ports;
use super::{banner, leading};
use crate::config::VoterSettings;
use crate::controller;
use crate::dial::Dialer;
use crate::process::{spawn, tell_systemd};
use crate::replication::{Forwarder, Room, SetWatch, Target, Term, boot_id, check_not_stock};
use crate::serving::listener::Capacity;

/// Clients ask for routes every 30 seconds, so by then none sends here any more.
const LINGER: Duration = Duration::from_secs(35);
const RETRY: Duration = Duration::from_millis(100);
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(1);
/// A follower keeps so many descriptors free for its files and for its connections to the leader.
const STORE_DESCRIPTORS: u64 = 1024;

/// What a replica keeps from one role to the next.
struct Seat<'a> {
    host: &'a Host,
    ports: Ports,
    forwarder: Arc<Forwarder>,
    /// The main thread runs this while it follows.
    runtime: Runtime,
    stop: watch::Receiver<bool>,
}

pub(super) fn follow_master(host: &Host, master_address: Option<&str>) -> anyhow::Result<()> {
    let seat = Seat::take(host)?;
    let mut following = Following::start(host, &seat.ports, &seat.forwarder, None)?;
    seat.announce_readiness();
    let follow = async {
        loop {
            let found = match master_address {
                Some(address) => check_not_stock(address).await.map(|()| address.to_owned()),
                None => seat.look_master_up().await,
            };
            match found {
                Ok(address) => {
                    seat.forwarder
                        .leader
                        .send_replace(Target::At(address.clone()));
                    following.follow(&address, 0).await;
                }
                Err(error) => {
                    seat.forwarder.leader.send_replace(Target::Unknown);
                    following.report(format!("{error:#}"));
                    sleep(RETRY).await;
                }
            }
        }
    };
    seat.runtime.block_on(async {
        tokio::select! { () = seat.stopped() => {}, () = follow => {} }
    });
    following.stop(None)
}

pub(super) fn take_turns(
    host: &Host,
    controllers: &[String],
    voter: Option<&VoterSettings>,
) -> anyhow::Result<()> {
    let seat = Seat::take(host)?;
    let dialer = &seat.forwarder.dialer;
    let start_voter = |voter| controller::start_voter(voter, host.guards.clone(), dialer.clone());
    let _voter = voter.map(start_voter).transpose()?;
    let client = controller::Client::new(controllers.to_vec(), dialer.clone());
    let set = SetWatch::new(client, &host.settings.broker_name);
    host.peers.spawn(set.clone().keep_polling());
    let boot = (!host.settings.sync_flush).then(boot_id).transpose()?;
    let mut following = Following::start(host, &seat.ports, &seat.forwarder, Some(&set))?;
    seat.announce_readiness();
    loop {
        let won = seat.runtime.block_on(async {
            tokio::select! {
                () = seat.stopped() => None,
                won = seat.await_turn(&mut following, &set, &boot) => Some(won),
            }
        });
        let leader = following.replica().identity().id;
        following.stop(won.as_ref().map(|won| won.epoch))?;
        let Some(ReplicaSet {
            epoch,
            version,
            forced_epoch,
            ..
        }) = won
        else {
            return Ok(());
        };
        seat.forwarder.leader.send_replace(Target::Unknown);
        run_promotion_hook(host, epoch)?;
        let quorum = Quorum::Controlled {
            min_copies: host.settings.replication.min_in_sync,
            leader,
            epoch,
            version,
        };
        let term = Term {
            epoch,
            forced_epoch,
            set: Some(set.clone()),
        };
        leading::lead(host, quorum, &term, Some((&seat.ports, &seat.forwarder)))?;
        if *seat.stop.borrow() && !seat.forwarder.has_clients() {
            return Ok(());
        }
        following = Following::start(host, &seat.ports, &seat.forwarder, Some(&set))?;
    }
}

impl<'a> Seat<'a> {
    fn take(host: &'a Host) -> anyhow::Result<Self> {
        let forwarder = Forwarder {
            guards: host.guards.clone(),
            dialer: Dialer::new(&host.settings.security.outbound)?,
            capacity: Capacity {
                store_descriptors: STORE_DESCRIPTORS,
                ..Capacity::default()
            },
            room: Room::default(),
            peers: host.peers.clone(),
            leader: watch::Sender::new(Target::Unknown),
        };
        Ok(Self {
            host,
            ports: Ports::bind(&mut host.settings.clone(), host)?,
            forwarder: Arc::new(forwarder),
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?,
            stop: host.stop()?,
        })
    }

    fn announce_readiness(&self) {
        let mut settings = self.host.settings.clone();
        if self.ports.lacks_grpc() {
            settings.forgo_grpc();
        }
        banner::print(&settings, &self.host.layout, None);
        tell_systemd(NotifyState::Ready);
    }

    /// Returns once a stop was asked for, and the clients that are forwarded have had time to leave.
    async fn stopped(&self) {
        drop(self.stop.clone().wait_for(|&asked| asked).await);
        if self.forwarder.has_clients() {
            tracing::info!(
                "forwarding clients for up to {LINGER:?}, until they know the new route; SIGINT ends that"
            );
        }
        let have_left = async {
            while self.forwarder.has_clients() {
                sleep(RETRY).await;
            }
        };
        let _ = timeout(LINGER, have_left).await;
    }

    /// Follows whoever leads, until this replica's own claim succeeds.
    async fn await_turn(
        &self,
        following: &mut Following<'_>,
        set: &SetWatch,
        boot: &Option<String>,
    ) -> ReplicaSet {
        let (id, address) = (
            following.replica().identity().id,
            self.host.settings.advertised_address(),
        );
        // The controllers' client keeps its connections on the thread that always runs.
        let propose = async |command| {
            let set = set.clone();
            let proposal = self
                .host
                .peers
                .spawn(async move { set.propose(command).await });
            proposal.await.expect("a panic aborts the process")
        };
        let (mut changes, mut candidate) =
            (set.subscribe(), Candidate::new(id, address, boot.clone()));
        loop {
            let now = changes.borrow_and_update().clone();
            let leader = now.leader_address().filter(|_| now.leader != Some(id));
            self.forwarder.leader.send_if_modified(|known| {
                let target = leader.map_or(Target::Unknown, |it| Target::At(it.to_owned()));
                std::mem::replace(known, target).address() != leader
            });
            let is_stopping = *self.stop.borrow();
            match candidate.next_role(&now, following.replica(), is_stopping) {
                NextRole::Join(command) => match propose(command).await {
                    Ok(_) => candidate.handle_joined(),
                    Err(error) => {
                        following.report(format!("cannot join: {error:#}"));
                        sleep(RETRY).await;
                    }
                },
                NextRole::Follow(address) => tokio::select! {
                    is_lost = following.follow(address, now.epoch) => candidate.handle_stream_end(now.epoch, is_lost),
                    _ = changes.wait_for(|set| (set.epoch, set.leader_address()) != (now.epoch, Some(address)) || !set.members.contains_key(&id)) => {}
                },
                NextRole::Claim(command, delay) => {
                    if !delay.is_zero() && timeout(delay, changes.changed()).await.is_ok() {
                        continue;
                    }
                    match propose(command).await {
                        Ok(won) => return won,
                        Err(error) => following.report(format!("cannot take the lead: {error:#}")),
                    }
                    if set.newest().version == now.version {
                        candidate.handle_unanswered_claim();
                        sleep(RETRY).await;
                    }
                }
                NextRole::Wait(vacancy) => {
                    if !is_stopping {
                        following.report(vacancy.to_string());
                    }
                    let _ = changes.changed().await;
                }
            }
        }
    }

    async fn look_master_up(&self) -> anyhow::Result<String> {
        let settings = &self.host.settings;
        for name_server in &settings.name_servers.outside {
            let cluster = async {
                self.forwarder
                    .dialer
                    .connect(name_server)
                    .await?
                    .cluster()
                    .await
            };
            if let Ok(Ok(cluster)) = timeout(LOOK_UP_TIMEOUT, cluster).await
                && let Some(address) = (cluster.broker_addr_table.get(&settings.broker_name))
                    .and_then(|it| it.master_address())
            {
                return Ok(address.to_owned());
            }
        }
        anyhow::bail!(
            "no name server knows a master of {}; start it, or set haMasterAddress",
            settings.broker_name
        )
    }
}

/// The hook runs beside the start, since a slow one must not keep the broker from leading.
fn run_promotion_hook(host: &Host, epoch: u64) -> anyhow::Result<()> {
    let Some(path) = host.settings.replication.promotion_hook.clone() else {
        return Ok(());
    };
    let mut command = std::process::Command::new(&path);
    command
        .env("ULLAGE_BROKER_NAME", &host.settings.broker_name)
        .env("ULLAGE_EPOCH", epoch.to_string());
    spawn("ullage-hook", move || {
        match command.status().context("cannot start it") {
            Ok(status) if status.success() => {}
            Ok(status) => tracing::error!("the promotionHook {path:?} has failed: {status}"),
            Err(error) => tracing::error!("the promotionHook {path:?} has failed: {error:#}"),
        }
    })?;
    Ok(())
}
