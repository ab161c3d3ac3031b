//! The action that deletes a group.

use anyhow::{Context, ensure};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::DELETE_SUBSCRIPTIONGROUP;

use super::report::{members, names, progress};
use crate::cli::cluster::{self, NameServers};
use crate::cli::output::{self, counted};
use crate::cli::topic;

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
    pub(super) async fn run(
        self,
        name_server: &Connection,
        all: &NameServers,
    ) -> anyhow::Result<()> {
        let Self { group, yes } = self;
        let brokers = cluster::reachable_brokers(name_server).await?;
        ensure!(
            names(name_server, &brokers).await?.contains(&group),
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
        if let Some(route) = cluster::find_route(name_server, &retries).await? {
            topic::remove(&cluster::brokers(&route).await?, &retries, all).await?;
        }
        for broker in &brokers {
            let request = Request::new(DELETE_SUBSCRIPTIONGROUP)
                .field("groupName", &group)
                .field("cleanOffset", true)
                .field("removeOffset", true);
            let answer = broker.connection.call(request).await;
            answer
                .and_then(|answer| answer.success())
                .with_context(|| format!("cannot delete {group:?} on {}", broker.name))?;
        }
        output::print_aside(
            &(output::escape(format!("Deleted {group}, which had {unread}.")) + "\n"),
        )
    }
}
