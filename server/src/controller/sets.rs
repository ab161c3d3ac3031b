//! Reads and changes a broker name's set, on the leading voter.

use std::time::Duration;

use tokio::time::timeout;
use ullage_engine::replication::{ReplicaSet, SetCommand};

use super::state::{Applied, MAX_BROKER_NAMES, MAX_TEXT_BYTES, Proposal};
use super::voter::{LocalVoter, Refusal};
use crate::audit::Requester;
use crate::error::quote;

const COMMIT_TIMEOUT: Duration = Duration::from_millis(1500);
/// While so many entries wait for a majority, further commands are refused. That bounds the log.
const MAX_UNCOMMITTED: u64 = 256;

impl LocalVoter {
    pub(super) async fn read(&self, broker_name: &str) -> Result<ReplicaSet, Refusal> {
        self.confirm_lead().await?;
        Ok(self.machine.current().sets.get(broker_name))
    }

    pub(super) async fn propose(
        &self,
        proposal: Proposal,
        by: &Requester,
    ) -> Result<Applied, Refusal> {
        check(&proposal)?;
        // Without a majority nothing enters the log, where it could take effect much later.
        let before = self.read(&proposal.broker_name).await?;
        let preview = self.machine.current().sets.preview(&proposal);
        let (set, outcome) = preview.ok_or_else(too_many_names)?;
        if set == before {
            return Ok((set, outcome));
        }
        let metrics = self.metrics();
        if metrics.last_log_index > metrics.last_applied.map(|it| it.index + MAX_UNCOMMITTED) {
            return Err(Refusal::unavailable(
                "too many commands wait for the voters' disks",
            ));
        }
        let applied = match timeout(COMMIT_TIMEOUT, self.raft.client_write(proposal.clone())).await
        {
            Ok(Ok(written)) => written.data.ok_or_else(too_many_names)?,
            Ok(Err(_)) => return Err(Refusal::unavailable("it lost the lead during the command")),
            Err(_) => {
                return Err(Refusal::unavailable(
                    "no majority has saved the command in time",
                ));
            }
        };
        if applied.1.is_ok() {
            record(&proposal, &before, by);
        }
        Ok(applied)
    }
}

fn check(
    Proposal {
        broker_name,
        command,
    }: &Proposal,
) -> Result<(), Refusal> {
    let mut texts = vec![broker_name];
    if let SetCommand::Join { address, boot, .. } = command {
        texts.push(address);
        texts.extend(boot);
    }
    // Escapes would let a text grow in JSON.
    let is_plain = |text: &str| !text.contains(|c: char| c.is_control() || "\"\\".contains(c));
    match texts
        .into_iter()
        .find(|it| !(1..=MAX_TEXT_BYTES).contains(&it.len()) || !is_plain(it))
    {
        Some(text) => Err(Refusal::invalid(format!(
            "{} is no name or address; write 1 to {MAX_TEXT_BYTES} plain characters",
            quote(text)
        ))),
        None => Ok(()),
    }
}

fn too_many_names() -> Refusal {
    Refusal::invalid(format!(
        "this controller knows {MAX_BROKER_NAMES} broker names, which is the limit; give further brokers another"
    ))
}

/// Operators' commands go in the audit trail, and replicas' in the log.
fn record(
    Proposal {
        broker_name,
        command,
    }: &Proposal,
    before: &ReplicaSet,
    by: &Requester,
) {
    let broker = quote(broker_name);
    let at = |id| {
        before
            .members
            .get(id)
            .map_or_else(|| format!("{id}"), |it| it.address.clone())
    };
    match command {
        SetCommand::Join { address, .. } => tracing::info!("{address} has joined broker {broker}"),
        SetCommand::Claim { id, .. } => {
            tracing::info!(
                "{} leads broker {broker} in epoch {}",
                at(id),
                before.epoch + 1
            );
        }
        SetCommand::SetInSync { in_sync, .. } => {
            let listed = Vec::from_iter(in_sync.iter().map(at)).join(", ");
            tracing::info!("in sync for broker {broker}: {listed}");
        }
        SetCommand::Prefer { id, .. } if before.in_sync.contains(id) => {
            by.has(format_args!("asked that {} lead broker {broker}", at(id)));
        }
        SetCommand::Prefer { id, .. } => {
            by.has(format_args!(
                "forced {} to lead broker {broker}, though it is not in sync",
                at(id)
            ));
        }
        SetCommand::Remove { id } => {
            by.has(format_args!("removed {} from broker {broker}", at(id)))
        }
    }
}
