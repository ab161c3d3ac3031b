//! `ullage cluster try`: a replicated cluster of child processes, on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::child::Child;
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{Table, print_aside, say};
use crate::controller::Client;
use crate::dial::Dialer;

const BROKER_NAME: &str = "broker-a";
const NAME_SERVERS: u16 = 3;
/// A broker has a VIP port, an admin port and its own.
const PORTS_PER_BROKER: u16 = 3;
const MAX_REPLICAS: u16 = 3;
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// This leaves time to see the cluster do without a process.
const RESTART_DELAY: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Run three voting name servers and a replicated broker on this machine, until Ctrl-C
///
/// A process that is killed is started again five seconds later. The messages stay in the directory
/// for the next run, which needs the same --port.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage cluster try --replicas 3")]
pub(super) struct Try {
    /// Where the settings, logs and stores go
    #[arg(long, value_name = "DIR", default_value = "ullage-cluster")]
    dir: PathBuf,
    /// How many replicas the broker has
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(2..=3))]
    replicas: u16,
    /// The first name server's port; up to 17 ports after it are used too
    #[arg(long, default_value_t = 9876, value_parser = clap::value_parser!(u16).range(1..=65518))]
    port: u16,
}

impl Try {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let (_lock, mut children) = (self.claim_directory()?, Vec::new());
        let outcome = tokio::select! {
            outcome = self.supervise(&mut children) => outcome,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        };
        // Brokers stop first, so that they can still reach the controller.
        for child in children.iter_mut().rev() {
            child.stop().await;
        }
        outcome
    }

    /// The voters' logs name their ports, so a directory serves only the ports that it began with.
    fn claim_directory(&self) -> anyhow::Result<fs::File> {
        let (dir, port) = (&self.dir, self.port.to_string());
        let unusable =
            || format!("cannot use {dir:?}; give --dir a directory that this user may write");
        fs::create_dir_all(dir).with_context(unusable)?;
        let lock = fs::File::create(dir.join("lock")).with_context(unusable)?;
        ensure!(
            lock.try_lock().is_ok(),
            "a cluster runs in {dir:?} already; stop it, or give another --dir and --port"
        );
        let has_voted = dir.join("namesrv-0/controller/log").exists();
        match fs::read_to_string(dir.join("port")) {
            Ok(earlier) if earlier != port && has_voted => {
                bail!("{dir:?} was made with --port {earlier}; give that, or delete the directory")
            }
            _ => fs::write(dir.join("port"), port).with_context(unusable)?,
        }
        Ok(lock)
    }

    async fn supervise(&self, children: &mut Vec<Child>) -> anyhow::Result<()> {
        let (dir, deadline) = (
            std::path::absolute(&self.dir)?,
            Instant::now() + START_TIMEOUT,
        );
        let client = Client::new(self.addresses(NAME_SERVERS), Dialer::default());
        for number in 0..NAME_SERVERS {
            children.push(self.start_name_server(&dir, number)?);
        }
        wait_until(children, deadline, async || {
            client.read(BROKER_NAME).await.is_ok()
        })
        .await?;
        for number in 0..self.replicas {
            children.push(self.start_broker(&dir, number)?);
        }
        let is_whole = async || {
            let set = client.read(BROKER_NAME).await;
            for address in self.addresses(0) {
                let cluster = async { Dialer::default().connect(&address).await?.cluster().await };
                if !cluster
                    .await
                    .is_ok_and(|it| it.broker_addr_table.contains_key(BROKER_NAME))
                {
                    return false;
                }
            }
            set.is_ok_and(|it| {
                it.leader.is_some() && it.in_sync.len() >= usize::from(self.replicas)
            })
        };
        wait_until(children, deadline, is_whole).await?;
        self.introduce(children, &dir)?;

        let mut announced = None;
        loop {
            for child in children.iter_mut() {
                child.keep_running(RESTART_DELAY)?;
            }
            if let Ok(set) = client.read(BROKER_NAME).await
                && let Some(leader) = children
                    .iter()
                    .find(|it| Some(&*it.address) == set.leader_address())
                && let Some(pid) = leader.pid().filter(|_| announced != Some(set.epoch))
            {
                let Child { name, address, .. } = leader;
                say(format!(
                    "{name} at {address} leads in epoch {}; to see a failover: kill -9 {pid}",
                    set.epoch
                ))?;
                announced = Some(set.epoch);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Three addresses in a row, from `offset` ports after the first.
    fn addresses(&self, offset: u16) -> Vec<String> {
        Vec::from_iter(
            (0..NAME_SERVERS).map(|number| format!("127.0.0.1:{}", self.port + offset + number)),
        )
    }

    fn start_name_server(&self, dir: &Path, number: u16) -> anyhow::Result<Child> {
        let (voters, port) = (self.addresses(NAME_SERVERS), self.port + number);
        let peers = voters
            .iter()
            .enumerate()
            .map(|(id, address)| format!("n{id}-{address}"));
        let settings = format!(
            "listenPort={port}\nkvConfigPath=kvConfig.json\nenableControllerInNamesrv=true\n\
             controllerDLegerPeers={}\ncontrollerDLegerSelfId=n{number}\n",
            Vec::from_iter(peers).join(";")
        );
        Child::start(dir, format!("namesrv-{number}"), "namesrv", port, &settings)
    }

    /// Its admin port is the one before, and its VIP port the one before that.
    fn broker_port(&self, number: u16) -> u16 {
        self.port + 2 * NAME_SERVERS + PORTS_PER_BROKER * number + 2
    }

    fn grpc_port(&self, number: u16) -> u16 {
        self.broker_port(MAX_REPLICAS - 1) + 1 + number
    }

    fn start_broker(&self, dir: &Path, number: u16) -> anyhow::Result<Child> {
        let port = self.broker_port(number);
        let settings = format!(
            "brokerName={BROKER_NAME}\nbindAddress=127.0.0.1\nlistenPort={port}\ngrpcServerPort={}\n\
             adminListenAddress=127.0.0.1:{}\nnamesrvAddr={}\nenableControllerMode=true\n\
             controllerAddr={}\nstorePathRootDir=store\n\n\
             # These keep several brokers small enough for one machine.\n\
             shards=1\nmemoryBudget=64MiB\nmappedFileSizeCommitLog=67108864\ndiskMinFreeBytes=128MiB\n",
            self.grpc_port(number),
            port - 1,
            self.addresses(0).join(";"),
            self.addresses(NAME_SERVERS).join(";"),
        );
        Child::start(dir, format!("broker-{number}"), "serve", port, &settings)
    }

    fn introduce(&self, children: &[Child], dir: &Path) -> anyhow::Result<()> {
        let mut table = Table::new([Left("PROCESS"), Left("ADDRESS"), Right("PID"), Left("LOG")]);
        for child in children {
            let log = self.dir.join(child.log().strip_prefix(dir)?);
            table.push([
                &child.name,
                &child.address,
                &child.pid().unwrap_or_default(),
                &log.display(),
            ]);
        }
        let page = |number| {
            format!(
                "  broker-{number}  http://127.0.0.1:{}\n",
                self.broker_port(number) - 1
            )
        };
        let pages = String::from_iter((0..self.replicas).map(page));
        let endpoints = (0..self.replicas).map(|it| format!("127.0.0.1:{}", self.grpc_port(it)));
        print_aside(&format!(
            "{}\nIn another terminal:\n  export NAMESRV_ADDR='{}'\n  ullage send orders hello\n  \
             ullage cluster status\n\nEndpoints for gRPC clients: {}\n\nStatus pages, and the --admin of `ullage lag` on the leader:\n{pages}\nready; Ctrl-C stops them all\n",
            table.take_lines(),
            self.addresses(0).join(";"),
            Vec::from_iter(endpoints).join(";"),
        ))
    }
}

async fn wait_until(
    children: &mut [Child],
    deadline: Instant,
    holds: impl AsyncFn() -> bool,
) -> anyhow::Result<()> {
    loop {
        let mut are_ready = true;
        for child in children.iter_mut() {
            are_ready &= child.is_ready()?;
        }
        if are_ready && holds().await {
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "the cluster has not come together in {START_TIMEOUT:?}; read the logs in its directory"
        );
        sleep(POLL_INTERVAL).await;
    }
}
