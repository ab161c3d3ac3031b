//! The action that deletes a group.

use anyhow::{Context, ensure};
use ullage_protocol::client::Request;
use ullage_protocol::request::DELETE_SUBSCRIPTIONGROUP;

use super::report::{members, names, progress};
use crate::cli::cluster::Cluster;
use crate::cli::output::{self, counted};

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
        ensure!(
            names(cluster, &brokers).await?.contains(&group),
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
        let retries = format!("%RETRY%{group}");
        if cluster.find_route(&retries).await?.is_some() {
            cluster.delete_topic(&retries).await?;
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
