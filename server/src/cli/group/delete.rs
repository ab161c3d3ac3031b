//! The action that deletes a group.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use ullage_protocol::client::Request;
use ullage_protocol::request::DELETE_SUBSCRIPTIONGROUP;

use super::report::{members, names, progress};
use crate::cli::cluster::Cluster;
use crate::cli::output::{self, counted};
use crate::names::{RETRY_PREFIX, popped_topic};

/// Delete a group that has no members, with its offsets and retries; dead letters stay
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage group delete billing --yes")]
pub(super) struct Delete {
    /// The consumer group, which must have no members
    group: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Delete {
    pub(super) async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let Self { group, yes } = self;
        let brokers = cluster.reachable_brokers().await?;
        let groups = names(cluster, &brokers).await?;
        ensure!(
            groups.contains(&group),
            "there is no group {group:?}; `ullage group list` shows them"
        );
        let online = members(&brokers, &group).await?;
        ensure!(
            online.is_empty(),
            "group {group:?} has {}, and the next heartbeat would make it again; stop {} first",
            counted(online.len() as u64, "member"),
            Vec::from_iter(online).join(", ")
        );
        let queues = progress(&brokers, &group, None).await?;
        let unread: u64 = queues.iter().map(|queue| queue.unread).sum();
        let unread = counted(unread, "unread message");
        let action =
            format!("delete group {group:?}, its offsets and its retries, leaving {unread}");
        output::confirm(yes, &action)?;

        // While the group has its offsets, the broker records the retries that it loses.
        let read = queues.iter().map(|queue| queue.topic.clone());
        let mut retries = BTreeSet::from_iter(read.filter(|topic| {
            popped_topic(&group, topic).is_some() && !groups.contains(&topic[RETRY_PREFIX.len()..])
        }));
        retries.insert(format!("{RETRY_PREFIX}{group}"));
        for topic in retries {
            if cluster.find_route(&topic).await?.is_some() {
                cluster.delete_topic(&topic).await?;
            }
        }
        for broker in &brokers {
            let request = Request::new(DELETE_SUBSCRIPTIONGROUP)
                .field("groupName", &group)
                .field("cleanOffset", true)
                .field("removeOffset", true);
            let answer = broker.connection.ask(request).await;
            answer.with_context(|| format!("cannot delete {group:?} on {}", broker.name))?;
        }
        output::say(format!("Deleted {group}, which had {unread}."))
    }
}
