//! What comes before a broker's role where its master is RocketMQ: a time as that master's slave,
//! and the takeover.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;
use std::{fs, future};

use anyhow::{Context, bail};
use sd_notify::NotifyState;
use tokio::sync::{mpsc, oneshot, watch};
use ullage_engine::disk::{Access, Backend, Disk};
use ullage_engine::migration::{Destination, Mirror, Stage};
use ullage_engine::retention::Urgency;

use super::host::Host;
use crate::admin::takeover::{Progress, Readiness};
use crate::broker::housekeeping::Reclaimer;
use crate::config::{Role, Settings};
use crate::dial::Dialer;
use crate::http::{TakeoverApi, TakeoverRequest};
use crate::migration::live::{self, Master, StockSlave};
use crate::process::{spawn, tell_systemd};
use crate::serving::listener::{bind, listen};

/// It is outside `config/`, which followers copy.
const MARK_NAME: &str = "TAKEN_OVER";
const MARK: &str = "Format version 1. This broker has taken over from a RocketMQ master. While this file \
                    exists, it leads even if its broker.conf says SLAVE.\n";
const RETRY: Duration = Duration::from_secs(1);

struct Move<'a> {
    host: &'a Host,
    dialer: Dialer,
    readiness: watch::Sender<Readiness>,
    progress: watch::Sender<Progress>,
    orders: mpsc::Receiver<TakeoverRequest>,
}

/// Returns false if a signal has ended the broker before it came to its role.
pub(super) fn run(host: &mut Host) -> anyhow::Result<bool> {
    let store = host.settings.store_dir.clone();
    let is_slave = matches!(host.settings.replication.role, Role::Slave { .. });
    let (stage, mark) = (Stage::of(&store)?, store.join(MARK_NAME));
    // It has done its job, or is left over from a store that was emptied.
    if !is_slave || stage == Stage::Empty {
        match fs::remove_file(&mark) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("cannot remove {mark:?}"))?,
        }
    }
    let can_ask = is_slave && !host.settings.name_servers.outside.is_empty();
    let goes_on = match stage {
        Stage::Mirroring if !can_ask => bail!(
            "{store:?} holds a copy of a RocketMQ master's log; start with brokerRole=SLAVE and its \
             namesrvAddr, and run `ullage cluster takeover`"
        ),
        Stage::Imported => finish(host).map(|()| true)?,
        Stage::Empty if !can_ask => true,
        Stage::Own if !can_ask || mark.exists() => true,
        _ => {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(follow_if_stock(host, stage))?
        }
    };
    if is_slave && goes_on && mark.exists() {
        tracing::warn!(
            "this broker has taken over from RocketMQ, so it leads; set brokerRole=ASYNC_MASTER and brokerId=0"
        );
        let Settings {
            replication,
            in_force,
            ..
        } = &mut host.settings;
        replication.role = Role::AsyncMaster;
        in_force.settle("brokerRole", "ASYNC_MASTER");
        in_force.settle("brokerId", 0);
    }
    Ok(goes_on)
}

async fn follow_if_stock(host: &Host, stage: Stage) -> anyhow::Result<bool> {
    let settings = &host.settings;
    let dialer = Dialer::new(&settings.security.outbound)?;
    if matches!(stage, Stage::Empty | Stage::Own) {
        match (is_master_stock(settings, &dialer).await, stage) {
            (Ok(true), Stage::Own) => bail!(
                "the master is RocketMQ, which can be followed only from an empty store; empty {:?}",
                settings.store_dir
            ),
            (Ok(false), _) | (_, Stage::Own) => return Ok(true),
            _ => {}
        }
    }
    let (orders, inbox) = mpsc::channel(1);
    let mut moving = Move {
        host,
        dialer,
        readiness: watch::Sender::default(),
        progress: watch::Sender::default(),
        orders: inbox,
    };
    let api = TakeoverApi {
        readiness: moving.readiness.subscribe(),
        progress: moving.progress.subscribe(),
        orders,
    };
    moving.report("it has just started");
    let serving = {
        let _within = host.peers.enter();
        let socket = listen(bind(settings.admin_address, "adminListenAddress")?)?;
        host.peers.spawn(api.serve(&socket, settings)?)
    };
    let mut stop = host.stop()?;
    announce(settings);
    let outcome = tokio::select! {
        _ = stop.wait_for(|&asked| asked) => Ok(false),
        outcome = moving.run(stage) => outcome.map(|()| true),
    };
    serving.abort();
    let _ = serving.await;
    outcome
}

async fn is_master_stock(settings: &Settings, dialer: &Dialer) -> anyhow::Result<bool> {
    Master::find(settings, dialer, None).await?.is_stock().await
}

impl Move<'_> {
    async fn run(&mut self, stage: Stage) -> anyhow::Result<()> {
        if stage == Stage::Empty && !self.await_master().await {
            return Ok(());
        }
        if stage != Stage::Importing {
            self.follow().await?;
        }
        self.orders.close();
        while self.orders.try_recv().is_ok() {}
        self.report("it is taking over");
        tracing::info!("taking over; importing the copy of the master's log");
        let (settings, disk) = (self.host.settings.clone(), self.host.disk.clone());
        let (progress, (done, outcome)) = (self.progress.clone(), oneshot::channel());
        // A stop does not wait for this thread, and the next start imports anew.
        spawn("ullage-import", move || {
            drop(done.send(live::import_mirror(&settings, disk, &progress)));
        })?;
        let cure = "the takeover has failed, and the next start tries again";
        let summary = outcome.await?.context(cure)?;
        summary.iter().for_each(|line| tracing::info!("{line}"));
        finish(self.host)?;
        self.progress.send_modify(|it| it.summary = Some(summary));
        Ok(())
    }

    /// Says whether the master is RocketMQ. Until that is known the store must stay empty, and
    /// nothing may go to `haMasterAddress`: RocketMQ would read any request as an acknowledgement.
    async fn await_master(&mut self) -> bool {
        loop {
            match is_master_stock(&self.host.settings, &self.dialer).await {
                Ok(is_stock) => return is_stock,
                Err(error) => {
                    let trouble = format!("cannot follow a master: {error:#}");
                    if self.report(&trouble) {
                        tracing::warn!("{trouble}");
                    }
                }
            }
            if let Ok(Some((.., refuse))) = tokio::time::timeout(RETRY, self.orders.recv()).await {
                drop(refuse.send("nothing has come from a master yet; start it".into()));
            }
        }
    }

    /// Returns once a takeover is decided.
    async fn follow(&mut self) -> anyhow::Result<()> {
        let (settings, disk) = (&self.host.settings, self.host.disk.clone());
        Destination::check_around_mirror(&settings.store_dir)?;
        let (mirror, deletions) = Mirror::open(&settings.store_dir, settings.file_bytes)?;
        let reclaimer = Reclaimer::start(disk, Backend::Threads, settings.retention.paced)?;
        let handle = reclaimer.handle();
        handle.set_urgency(Urgency::Prompt);
        deletions.into_iter().for_each(|job| handle.push(job));
        let slave = StockSlave::new((settings, &self.dialer), mirror, handle, &self.readiness);
        let is_ordered = async {
            while let Some((order, by, refuse)) = self.orders.recv().await {
                let Some(why) = slave.refusal(order.force).await else {
                    let manner = if order.force { ", by force" } else { "" };
                    by.has(format_args!("ordered the takeover from RocketMQ{manner}"));
                    return refuse;
                };
                drop(refuse.send(why));
            }
            future::pending().await
        };
        let _accept_on_drop = tokio::select! {
            never = slave.follow() => match never {},
            refuse = is_ordered => refuse,
        };
        reclaimer.stop();
        live::close_mirror(slave.into_mirror().await)
    }

    /// Tells the admin API why no master is followed, and says whether that is news.
    fn report(&self, trouble: &str) -> bool {
        let readiness = Readiness {
            obstacle: Some(trouble.into()),
            trouble: Some(trouble.into()),
            ..Readiness::default()
        };
        self.readiness.send_replace(readiness.clone()) != readiness
    }
}

/// The mark is durable before the mirror, which stood for it, is removed.
fn finish(host: &Host) -> anyhow::Result<()> {
    let store: &Path = &host.settings.store_dir;
    let mark = (host.disk).create(&store.join(MARK_NAME), Access::Buffered)?;
    mark.write_at(MARK.as_bytes(), 0)?;
    mark.sync()?;
    host.disk.sync_dir(store)?;
    Ok(Mirror::remove(store)?)
}

fn announce(settings: &Settings) {
    let text = format!(
        "Ullage {}\nbroker       a slave of {} that serves no clients yet\nadmin API    http://{}\nstore        {:?}\nready\n",
        env!("CARGO_PKG_VERSION"),
        settings.broker_name,
        settings.admin_address,
        settings.store_dir
    );
    // A closed stdout is no reason to stop.
    let _ = std::io::stdout().write_all(text.as_bytes());
    tell_systemd(NotifyState::Ready);
}
