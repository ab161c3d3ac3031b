//! The actions that change what a user may do.

use std::sync::Arc;

use anyhow::ensure;
use ullage_protocol::client::Request;
use ullage_protocol::json;
use ullage_protocol::request::{AUTH_CREATE_ACL, AUTH_DELETE_ACL, AUTH_GET_ACL};

use super::{fetch, on_each, send_to_each};
use crate::account::{AclInfo, EntryInfo};
use crate::cli::cluster::Broker;

#[derive(clap::Args)]
pub(super) struct Entries {
    /// The user whose policy is changed
    user: String,
    /// Pub, Sub, Create, Update, Delete, Get, List or All, with commas between
    actions: String,
    /// Topic:NAME, Group:NAME or Cluster:NAME, where NAME may end in *; or * for all
    #[arg(required = true, value_name = "RESOURCE")]
    resources: Vec<String>,
    /// Only from this address or range, such as 10.0.0.0/8; repeatable
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    from: Vec<String>,
}

impl Entries {
    pub(super) async fn run(self, brokers: &[Arc<Broker>], decision: &str) -> anyhow::Result<()> {
        let Self { user, actions, .. } = &self;
        let entries = self.resources.iter().map(|resource| EntryInfo {
            resource: resource.clone(),
            actions: actions.split(',').map(String::from).collect(),
            source_ips: self.from.clone(),
            decision: decision.into(),
        });
        let acl = AclInfo::custom(user, entries.collect());
        let request = Request::new(AUTH_CREATE_ACL).field("subject", &acl.subject);
        let resources = self.resources.join(", ");
        let receipt = format!("For {resources}, {user} now has only {decision} {actions}");
        send_to_each(brokers, &receipt, request.body(json::to_vec(&acl))).await
    }
}

/// Take away a user's entry for a resource, whether it allows or denies
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage user revoke billing Topic:orders")]
pub(super) struct Revoke {
    /// The user whose policy is changed
    user: String,
    /// The resource, as `ullage user list` shows it
    resource: String,
}

impl Revoke {
    pub(super) async fn run(self, brokers: &[Arc<Broker>]) -> anyhow::Result<()> {
        let Self { user, resource } = &self;
        let about = |code| Request::new(code).field("subject", AclInfo::subject(user));
        let receipt = format!("Took the entry for {resource} from {user}");
        on_each(brokers, &receipt, async |broker| {
            // Brokers answer that all is well to a misspelt resource, and take an empty one for all.
            let acl: AclInfo = fetch(broker, about(AUTH_GET_ACL)).await?;
            ensure!(
                acl.listed().any(|(_, it)| it.resource == *resource),
                "user {user:?} has no entry for {resource:?}; `ullage user list` shows its entries"
            );
            let request = about(AUTH_DELETE_ACL).field("resource", resource);
            broker.connection.ask(request).await?;
            Ok(())
        })
        .await
    }
}
