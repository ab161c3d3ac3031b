//! The actions that change a topic.

use anyhow::{Context, bail, ensure};
use clap::value_parser;
use ullage_protocol::body::{PERM_READ, PERM_WRITE};
use ullage_protocol::client::Connection;

use super::report::queue_reports;
use crate::cli::cluster::{self, Broker, NameServers};
use crate::cli::output::{self, counted};

/// Make a topic on every broker of the cluster
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage topic create orders --queues 16")]
pub(super) struct Create {
    /// Up to 127 letters, digits and % | _ -
    topic: String,
    /// Queues on each broker; at most this many of a group's members can share them
    #[arg(short, long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = value_parser!(u32).range(1..=1024))]
    queues: u32,
    /// Which cluster, if the name server knows several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
}

impl Create {
    pub(super) async fn run(self, name_server: &Connection) -> anyhow::Result<()> {
        let Self {
            topic,
            queues,
            cluster,
        } = self;
        let known = name_server
            .cluster()
            .await
            .context("cannot list the brokers")?;
        let clusters: Vec<&str> = known
            .cluster_addr_table
            .keys()
            .map(String::as_str)
            .collect();
        let cluster = match (cluster.as_deref(), &clusters[..]) {
            (_, []) => bail!("no broker is registered with the name server; start one"),
            (None, [only]) => only,
            (Some(chosen), _) if clusters.contains(&chosen) => chosen,
            _ => bail!("give --cluster one of these: {}", clusters.join(", ")),
        };

        // Running it again is harmless, and completes a run that failed half-way.
        let existing = cluster::find_route(name_server, &topic)
            .await?
            .unwrap_or_default();
        if let Some(other) = existing
            .queue_datas
            .iter()
            .find(|on| on.write_queue_nums != queues)
        {
            let queues = counted(other.write_queue_nums, "queue");
            bail!("{topic:?} already exists, with {queues}; change it with `ullage topic update`");
        }
        for data in known
            .broker_addr_table
            .values()
            .filter(|data| data.cluster == cluster)
        {
            if existing
                .queue_datas
                .iter()
                .any(|on| on.broker_name == data.broker_name)
            {
                say(format!("{topic} already exists on {}.", data.broker_name))?;
            } else {
                set_queues(&*Broker::connect(data).await?, &topic, queues).await?;
            }
        }
        Ok(())
    }
}

/// Change a topic's number of queues
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage topic update orders --queues 32")]
pub(super) struct Update {
    /// The topic to change
    topic: String,
    /// Queues on each broker; producers that choose a queue by hash will choose differently
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    queues: u32,
    /// Do not ask before taking queues away
    #[arg(short, long)]
    yes: bool,
}

impl Update {
    pub(super) async fn run(self, name_server: &Connection) -> anyhow::Result<()> {
        let Self { topic, queues, yes } = self;
        let route = cluster::route(name_server, &topic).await?;
        ensure!(
            route
                .queue_datas
                .iter()
                .all(|on| on.perm == PERM_READ | PERM_WRITE),
            "this would reset the permissions of {topic:?}; use `mqadmin updateTopic`"
        );
        let brokers = cluster::brokers(&route).await?;
        if route
            .queue_datas
            .iter()
            .any(|on| on.read_queue_nums > queues)
        {
            let reports = queue_reports(&brokers, &topic).await?;
            let removed = reports
                .iter()
                .filter(|report| i64::from(report.queue) >= queues.into());
            let hidden = counted(
                removed.map(|report| report.messages).sum::<u64>(),
                "message",
            );
            output::confirm(
                yes,
                &format!("take queues from {topic:?}, hiding {hidden} in them"),
            )?;
        }
        for broker in brokers {
            set_queues(&broker, &topic, queues).await?;
        }
        Ok(())
    }
}

/// Delete a topic and its messages
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage topic delete orders --yes")]
pub(super) struct Delete {
    /// The topic to delete
    topic: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Delete {
    pub(super) async fn run(
        self,
        name_server: &Connection,
        all: &NameServers,
    ) -> anyhow::Result<()> {
        let Self { topic, yes } = self;
        let brokers = cluster::brokers(&cluster::route(name_server, &topic).await?).await?;
        let reports = queue_reports(&brokers, &topic).await?;
        let messages = counted(
            reports.iter().map(|report| report.messages).sum::<u64>(),
            "message",
        );
        output::confirm(yes, &format!("delete {topic:?} and its {messages}"))?;

        for broker in brokers {
            let deleted = broker.connection.delete_topic(&topic).await;
            deleted.with_context(|| format!("cannot delete {topic:?} on {}", broker.name))?;
        }
        // Name servers do not tell each other.
        let mut outcome = Ok(());
        for address in all.addresses() {
            let forgotten = async {
                Connection::connect(address)
                    .await?
                    .delete_route(&topic)
                    .await
            };
            let failed = || format!("{topic:?} is deleted, but {address} may still list it");
            outcome = outcome.and(forgotten.await.with_context(failed));
        }
        outcome?;
        say(format!("Deleted {topic} and its {messages}."))
    }
}

async fn set_queues(broker: &Broker, topic: &str, queues: u32) -> anyhow::Result<()> {
    let set = broker.connection.create_topic(topic, queues).await;
    set.with_context(|| format!("cannot set up {topic:?} on {}", broker.name))?;
    say(format!(
        "{topic} now has {} on {}.",
        counted(queues, "queue"),
        broker.name
    ))
}

fn say(line: String) -> anyhow::Result<()> {
    output::print_aside(&(output::escape(line) + "\n"))
}
