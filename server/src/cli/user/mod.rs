//! `ullage user`.

mod account;
mod policy;
mod report;

use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use ullage_protocol::client::Request;
use ullage_protocol::json;

use super::cluster::{Broker, NameServers};
use super::output::{self, counted};

const EXAMPLES: &str = "\
Examples:
  ullage user list                                            See who may do what
  ullage user create billing < password.txt                   Add a user
  ullage user allow billing Sub Topic:orders Group:billing    Let it consume
  ullage user delete billing                                  Shut it out for good";

/// Manage RocketMQ 5's users and their policies
///
/// Each broker name has its own users, so a change is made on every broker of the cluster. Sign as
/// a super user, and use TLS on a network that you do not trust.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct User {
    #[command(subcommand)]
    action: Action,
    /// Which cluster, if the name server knows several
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    name_servers: NameServers,
}

#[derive(clap::Subcommand)]
enum Action {
    List(report::List),
    Create(account::Create),
    Update(account::Update),
    Delete(account::Delete),
    /// Let a user do something, in place of its entries for those resources
    #[command(
        after_help = "Example:\n  ullage user allow billing Pub,Sub 'Topic:orders*' Group:billing"
    )]
    Allow(policy::Entries),
    /// Forbid a user something, in place of its entries for those resources
    #[command(after_help = "Example:\n  ullage user deny billing All Topic:orders-audit")]
    Deny(policy::Entries),
    Revoke(policy::Revoke),
}

impl User {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let cluster = self.name_servers.connect().await?;
        let brokers = cluster.all_brokers(self.cluster.as_deref()).await?;
        match self.action {
            Action::List(list) => list.run(&brokers).await,
            Action::Create(create) => create.run(&brokers).await,
            Action::Update(update) => update.run(&brokers).await,
            Action::Delete(delete) => delete.run(&brokers).await,
            Action::Allow(entries) => entries.run(&brokers, "Allow").await,
            Action::Deny(entries) => entries.run(&brokers, "Deny").await,
            Action::Revoke(revoke) => revoke.run(&brokers).await,
        }
    }
}

/// One broker's refusal does not keep a change from the others, so a second run completes the first.
async fn on_each(
    brokers: &[Arc<Broker>],
    receipt: &str,
    change: impl AsyncFn(&Broker) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut failures = 0_u64;
    for broker in brokers {
        match change(broker).await {
            Ok(()) => output::say(format!("{receipt} on {}.", broker.name))?,
            Err(error) => {
                failures += 1;
                output::note(format_args!("{}: {error:#}", broker.name));
            }
        }
    }
    ensure!(
        failures == 0,
        "that failed on {}",
        counted(failures, "broker")
    );
    Ok(())
}

async fn send_to_each(
    brokers: &[Arc<Broker>],
    receipt: &str,
    request: Request,
) -> anyhow::Result<()> {
    on_each(brokers, receipt, async |broker| {
        broker.connection.ask(request.clone()).await?;
        Ok(())
    })
    .await
}

/// An answer has no body where there is nothing to list.
async fn fetch<T: Default + DeserializeOwned>(
    broker: &Broker,
    request: Request,
) -> anyhow::Result<T> {
    match &*broker.connection.ask(request).await?.body {
        [] => Ok(T::default()),
        // The parser's own words could quote a password.
        body => (json::from_slice(body).ok()).context("the answer is not about users"),
    }
}
