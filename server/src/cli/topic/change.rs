//! The actions that change a topic.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::value_parser;
use ullage_protocol::body::TopicConfig;
use ullage_protocol::client::Request;

use super::report::{configs, queue_reports};
use crate::cli::cluster::{Broker, Cluster};
use crate::cli::output::{self, counted};
use crate::cli::time;
use crate::ttl;

/// Make a topic on every broker of the cluster
///
/// It is harmless to repeat, and refuses to change the queues or the lifetime of a topic that
/// exists. At most as many of a group's members can work as there are queues. Only Ullage has
/// lifetimes.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ullage topic create orders --queues 16\n  ullage topic create quotes --ttl 10m"
)]
pub(super) struct Create {
    /// Up to 127 letters, digits and % | _ -
    topic: String,
    /// Queues on each broker
    #[arg(short, long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = value_parser!(u32).range(1..=1024))]
    queues: u32,
    /// A lifetime: consumers skip older messages
    #[arg(long, value_name = "DURATION", value_parser = time::duration)]
    ttl: Option<Duration>,
    /// Which cluster, if the name server knows several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
}

impl Create {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let (topic, queues, ttl) = (self.topic, self.queues, self.ttl);
        let members = cluster.members_of(self.cluster.as_deref()).await?;

        // Running it again is harmless, and completes a run that failed half-way.
        let existing = cluster.find_route(&topic).await?.unwrap_or_default();
        if let Some(other) = existing
            .queue_datas
            .iter()
            .find(|on| on.write_queue_nums != queues)
        {
            let queues = counted(other.write_queue_nums, "queue");
            bail!("{topic:?} already exists, with {queues}; change it with `ullage topic update`");
        }
        for data in &members {
            let broker = cluster.connect(data).await?;
            match configs(&broker).await?.remove(&topic) {
                None => set(&broker, &TopicConfig::new(&topic, queues), ttl).await?,
                Some(config) if ttl.is_some() && ttl != ttl::of(&config.attributes) => {
                    bail!(
                        "{topic:?} already exists, without that lifetime; change it with `ullage topic update`"
                    )
                }
                Some(_) => output::say(format!("{topic} already exists on {}.", broker.name))?,
            }
        }
        Ok(())
    }
}

const UPDATE_EXAMPLES: &str = "\
Examples:
  ullage topic update orders --queues 32    Give it more queues
  ullage topic update quotes --ttl 10m      Shed a backlog that is older than ten minutes
  ullage topic update quotes --no-ttl       Deliver messages of any age again";

/// Change a topic's queues or lifetime
///
/// Producers that choose a queue by hash will choose differently. Messages in queues that are taken
/// away can no longer be read. Only Ullage has lifetimes.
#[derive(clap::Args)]
#[command(after_help = UPDATE_EXAMPLES)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(super) struct Update {
    /// The topic to change
    topic: String,
    /// Queues on each broker
    #[arg(short, long, group = "change", value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    queues: Option<u32>,
    /// A lifetime: consumers skip older messages
    #[arg(long, group = "change", value_name = "DURATION", value_parser = time::duration)]
    ttl: Option<Duration>,
    /// Take the lifetime away
    #[arg(long, group = "change", conflicts_with = "ttl")]
    no_ttl: bool,
    /// Do not ask before taking queues away or shortening the lifetime
    #[arg(short, long)]
    yes: bool,
}

impl Update {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let topic = &self.topic;
        let brokers = cluster.brokers_of(topic).await?;
        let mut current = Vec::new();
        for broker in &brokers {
            let config = configs(broker).await?.remove(topic);
            current
                .push(config.with_context(|| format!("{} no longer has {topic:?}", broker.name))?);
        }

        let mut harms = Vec::new();
        if let Some(queues) = self.queues
            && current.iter().any(|config| config.read_queue_nums > queues)
        {
            let reports = queue_reports(&brokers, topic).await?;
            let removed = reports
                .iter()
                .filter(|report| i64::from(report.queue) >= queues.into());
            let hidden = counted(
                removed.map(|report| report.messages).sum::<u64>(),
                "message",
            );
            harms.push(format!(
                "take queues from {topic:?}, hiding {hidden} in them"
            ));
        }
        if let Some(new) = self.ttl
            && current
                .iter()
                .any(|config| ttl::of(&config.attributes).is_none_or(|old| new < old))
        {
            harms.push(format!(
                "make consumers of {topic:?} skip messages older than {}",
                time::exact(new)
            ));
        }
        if !harms.is_empty() {
            output::confirm(self.yes, &harms.join(", and "))?;
        }

        for (broker, mut config) in brokers.iter().zip(current) {
            if let Some(queues) = self.queues {
                (config.read_queue_nums, config.write_queue_nums) = (queues, queues);
            }
            let ttl = self
                .ttl
                .or(ttl::of(&config.attributes))
                .filter(|_| !self.no_ttl);
            set(broker, &config, ttl).await?;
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
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let Self { topic, yes } = self;
        let brokers = cluster.brokers_of(&topic).await?;
        let reports = queue_reports(&brokers, &topic).await?;
        let messages = counted(
            reports.iter().map(|report| report.messages).sum::<u64>(),
            "message",
        );
        output::confirm(yes, &format!("delete {topic:?} and its {messages}"))?;

        cluster.delete_topic(&topic).await?;
        output::say(format!("Deleted {topic} and its {messages}."))
    }
}

/// The attributes in `config` are those that the broker has now.
async fn set(
    broker: &Broker,
    config: &TopicConfig,
    lifetime: Option<Duration>,
) -> anyhow::Result<()> {
    let (topic, name) = (&config.topic_name, &broker.name);
    let change = match lifetime {
        _ if lifetime == ttl::of(&config.attributes) => String::new(),
        Some(lifetime) => format!("+{}={}", ttl::ATTRIBUTE, lifetime.as_millis()),
        None => format!("-{}", ttl::ATTRIBUTE),
    };
    let request = Request::set_topic(config).field("attributes", &change);
    let answer = broker.connection.ask(request).await;
    answer.with_context(|| format!("cannot set up {topic:?} on {name}"))?;
    if !change.is_empty() {
        // RocketMQ 4 ignores attributes, and says that all is well.
        let kept = configs(broker)
            .await?
            .remove(topic)
            .and_then(|config| ttl::of(&config.attributes));
        ensure!(
            kept == lifetime,
            "{name} did not keep the lifetime of {topic:?}; only Ullage has them"
        );
    }
    let queues = counted(config.write_queue_nums, "queue");
    let lifetime = match lifetime {
        Some(lifetime) => format!(" and a lifetime of {}", time::exact(lifetime)),
        None if change.is_empty() => String::new(),
        None => " and no lifetime".into(),
    };
    output::say(format!("{topic} now has {queues}{lifetime} on {name}."))
}
