//! `ullage cluster switch` and `remove`.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use ullage_engine::replication::{ReplicaId, ReplicaSet, SetCommand, SetError};

use super::find::Found;
use crate::cli::output::{note, say};
use crate::cli::time;
use crate::controller::{Client, choose_successor};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Hand a broker's lead to another replica, and wait until that leads
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage cluster switch broker-a")]
pub(super) struct Switch {
    /// The broker's name; needed only if there are several and --to is not given
    broker: Option<String>,
    /// The replica, as `status` lists it; by default a follower that is in sync
    #[arg(long, value_name = "ADDRESS")]
    to: Option<String>,
    /// Take it even if it is not in sync; acknowledged messages that it lacks are lost
    #[arg(long, requires = "to")]
    force: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = time::duration)]
    timeout: Duration,
}

/// Forget a replica that is gone for good
///
/// Stop it first. If it is started again, it joins again.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage cluster remove 10.0.0.5:10911")]
pub(super) struct Remove {
    /// The replica, as `status` lists it
    address: String,
    /// Its broker's name; needed only if several have had that address
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,
}

/// A broker name, with the controller that keeps it.
struct Chosen<'a> {
    client: &'a Client,
    name: String,
    set: ReplicaSet,
}

impl Switch {
    pub(super) async fn run(self, found: Found) -> anyhow::Result<()> {
        let chosen = Chosen::among(&found, self.broker.as_deref(), self.to.as_deref()).await?;
        let Chosen { client, name, set } = &chosen;
        let id = match &self.to {
            Some(address) => member_at(set, address),
            None => choose_successor(set),
        };
        let id = id.with_context(|| {
            format!("no follower of {name} is in sync; start one, and wait until `ullage cluster status` shows that it is")
        })?;
        let (address, start) = (&set.members[&id].address, Instant::now());
        if self.force && !set.in_sync.contains(&id) {
            note(describe_loss(set, name, address));
        }
        let (mut now, outcome) = client
            .propose(
                name,
                SetCommand::Prefer {
                    id,
                    // One that drops out meanwhile is not forced, since nobody was told of a loss.
                    force: self.force && !set.in_sync.contains(&id),
                },
            )
            .await?;
        outcome.map_err(|error| match error {
            SetError::NotInSync => anyhow!("{error}, or add --force to lose them"),
            _ => error.into(),
        })?;
        while now.leader != Some(id) {
            ensure!(
                now.in_sync.contains(&id),
                "{address} has dropped out of sync, so it will not lead {name}; read its log"
            );
            ensure!(
                start.elapsed() < self.timeout,
                "{address} has been asked to lead {name}, and does not yet; check that it runs, or switch to another"
            );
            tokio::time::sleep(POLL_INTERVAL).await;
            now = client.read(name).await?;
        }
        say(format!("{address} leads {name} in epoch {}", now.epoch))
    }
}

impl Remove {
    pub(super) async fn run(self, found: Found) -> anyhow::Result<()> {
        let Chosen { client, name, set } =
            Chosen::among(&found, self.broker.as_deref(), Some(&self.address)).await?;
        let id = member_at(&set, &self.address).expect("the set was chosen for having it");
        let (set, outcome) = client.propose(&name, SetCommand::Remove { id }).await?;
        // A command that was sent twice is refused the second time.
        if set.members.contains_key(&id) {
            outcome?;
        }
        say(format!("removed {} from {name}", self.address))
    }
}

impl<'a> Chosen<'a> {
    /// A controller that is down matters only if no other has the broker.
    async fn among(
        found: &'a Found,
        broker: Option<&str>,
        address: Option<&str>,
    ) -> anyhow::Result<Self> {
        found.require_controller()?;
        let (mut fitting, mut failure) = (Vec::new(), None);
        for client in found.controllers.iter().map(|it| &it.client) {
            match client.overview().await {
                Ok(overview) => fitting.extend(overview.sets.into_iter().map(|(name, set)| Self {
                    client,
                    name,
                    set,
                })),
                Err(error) => failure = Some(error),
            }
        }
        fitting.retain(|it| {
            broker.is_none_or(|name| name == it.name)
                && address.is_none_or(|at| member_at(&it.set, at).is_some())
        });
        let is_named = broker.or(address);
        match (fitting.len(), failure) {
            (0, Some(error)) => Err(error),
            (1, Some(error)) if is_named.is_none() => Err(error),
            (1, _) => Ok(fitting.remove(0)),
            (0, None) => match (broker, address) {
                (_, Some(address)) => {
                    bail!("there is no replica at {address}; `ullage cluster status` lists them")
                }
                (Some(name), _) => bail!(
                    "the controller knows no broker {name:?}; `ullage cluster status` lists them"
                ),
                (None, None) => bail!(
                    "no broker has joined the controller; start one with enableControllerMode=true"
                ),
            },
            _ => {
                let names = Vec::from_iter(fitting.iter().map(|it| &*it.name)).join(", ");
                bail!("that fits several brokers; name one of {names}")
            }
        }
    }
}

fn describe_loss(set: &ReplicaSet, name: &str, address: &str) -> String {
    let holders = set.in_sync.iter().filter_map(|id| set.members.get(id));
    let holders = match Vec::from_iter(holders.map(|it| &*it.address)).join(" and ") {
        holders if holders.is_empty() => "Another replica may hold them".into(),
        holders => format!("They are still on {holders}"),
    };
    format!(
        "{address} is not in sync. Whatever {name} has acknowledged since it last was will be lost: \
         messages, topics, groups and consumer offsets, and new messages will get the same offsets.\n\
         {holders}, but a replica deletes them as soon as it follows {address}. To keep them, copy \
         its store before it is started again."
    )
}

fn member_at(set: &ReplicaSet, address: &str) -> Option<ReplicaId> {
    let found = set.members.iter().find(|(_, it)| it.address == address);
    found.map(|(id, _)| *id)
}
