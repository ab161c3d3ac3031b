//! The action that makes a group, or changes its settings.

use anyhow::Context;
use clap::value_parser;
use ullage_protocol::body::{GroupConfig, GroupTable};
use ullage_protocol::client::Request;
use ullage_protocol::json;
use ullage_protocol::request::{
    GET_ALL_SUBSCRIPTIONGROUP_CONFIG, UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
};

use crate::cli::cluster::Cluster;
use crate::cli::output::{self, counted};

const EXAMPLES: &str = "\
Examples:
  ullage group update billing --ordered true    Have it get FIFO messages in order
  ullage group update billing --retries 3       Dead-letter a message at its fourth failure";

/// Make a group on every broker of the cluster, or change its order or its retries
///
/// Its other settings stay as they are. --ordered is for gRPC consumers; remoting ones choose order
/// in their own code, and may name their own retries.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Update {
    /// The consumer group
    group: String,
    /// Whether a queue's next message waits until the last is acknowledged
    #[arg(long, value_name = "BOOL")]
    ordered: Option<bool>,
    /// How often a message is tried again before it is dead-lettered
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    retries: Option<i32>,
    /// Which cluster, if the name server knows several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
}

impl Update {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let group = &self.group;
        let brokers = cluster.all_brokers(self.cluster.as_deref()).await?;
        let mut current = Vec::new();
        for broker in &brokers {
            let table = broker.ask::<GroupTable>(Request::new(GET_ALL_SUBSCRIPTIONGROUP_CONFIG));
            let failed = || format!("cannot list the groups of {}", broker.name);
            let mut table = table.await.with_context(failed)?;
            current.push(table.subscription_group_table.remove(group));
        }
        // A broker that lacks the group takes the settings of one that has it.
        let model = current.iter().flatten().next().cloned();
        let was_ordered = model.as_ref().map(|it| it.consume_message_orderly);
        let model = model.unwrap_or_else(|| GroupConfig::new(group));
        for (broker, config) in brokers.iter().zip(current) {
            let mut config = config.unwrap_or_else(|| model.clone());
            config.consume_message_orderly = self.ordered.unwrap_or(config.consume_message_orderly);
            config.retry_max_times = self.retries.unwrap_or(config.retry_max_times);
            let request = Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
            let answer = broker.connection.ask(request.body(json::to_vec(&config)));
            let failed = || format!("cannot set up {group:?} on {}", broker.name);
            answer.await.with_context(failed)?;
            let order = match config.consume_message_orderly {
                true => "ordered",
                false => "unordered",
            };
            let retries = counted(config.retry_max_times.max(0) as u64, "time");
            output::say(format!(
                "{group} is now {order}, and retries {retries}, on {}.",
                broker.name
            ))?;
        }
        if was_ordered
            .zip(self.ordered)
            .is_some_and(|(was, is)| was != is)
        {
            output::note("Restart its gRPC push consumers, which choose order when they start.");
        }
        Ok(())
    }
}
