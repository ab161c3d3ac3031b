//! Changes who votes, on the leading voter.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ChangeMembers;
use tokio::time::timeout;

use super::link::Link;
use super::types::{Node, VoterId};
use super::voter::{LocalVoter, Refusal};
use crate::audit::Requester;
use crate::config::{MAX_VOTERS, Peer};
use crate::error::quote;

const STEP_TIMEOUT: Duration = Duration::from_secs(8);

impl LocalVoter {
    /// Lets the voter at this address catch up, and then vote. It takes the place of one that had
    /// its name and address. Unless `may_grow`, there must be such a one.
    pub(super) async fn admit(
        &self,
        peer: Peer,
        may_grow: bool,
        by: &Requester,
    ) -> Result<Vec<Peer>, Refusal> {
        let _turn = self.changing_voters.lock().await;
        self.confirm_lead().await?;
        let own = self.describe();
        let Peer { name, address } = &Peer::parse(&peer.to_string()).map_err(Refusal::invalid)?;
        let mut clashing =
            (own.voters.iter()).filter(|(_, it)| it.name == *name || it.address == *address);
        let replaced = match clashing.next() {
            Some((id, it)) if *it == peer => Some(*id),
            Some((_, it)) => {
                return Err(Refusal::invalid(format!(
                    "{it} votes already; choose another id and address, or run `ullage cluster remove-voter {}`",
                    it.name
                )));
            }
            None if !may_grow => {
                return Err(Refusal::invalid(format!(
                    "{name} is not one of the voters; run `ullage cluster add-voter {peer}`"
                )));
            }
            None if own.voters.len() >= MAX_VOTERS => {
                return Err(Refusal::invalid(format!(
                    "there may be {MAX_VOTERS} voters; remove one first"
                )));
            }
            None => None,
        };
        let described = Link::new(address, &self.dialer).describe().await;
        let its = described
            .map_err(|error| Refusal::invalid(format!("{error:#}; start the new voter first")))?;
        if (&its.own, &its.group) != (&peer, &own.group) {
            return Err(Refusal::invalid(format!(
                "the voter at {address} is {} of group {}; give it the id {name}, that address and the group {}",
                quote(&its.own.to_string()),
                quote(&its.group),
                own.group
            )));
        }
        let founder = own
            .founder
            .filter(|_| its.founder.is_none() || its.founder == own.founder);
        let founder = founder.ok_or_else(|| Refusal::invalid(format!(
            "{name} belongs to another controller; stop it, empty its directory, list the present voters among its peers, and start it again"
        )))?;
        if replaced != Some(its.id) {
            let node = Node {
                peer: peer.clone(),
                founder,
            };
            step(self.raft.add_learner(its.id, node, true)).await?;
            let kept = own
                .voters
                .keys()
                .copied()
                .filter(|&id| Some(id) != replaced);
            self.set_voters(kept.chain([its.id]).collect()).await?;
            match replaced {
                Some(_) => by.has(format_args!(
                    "replaced the voter {peer}, whose directory was new"
                )),
                None => by.has(format_args!("added the voter {peer}")),
            }
        }
        Ok(self.voters())
    }

    /// A name that is not a voter's is no error, since the request may have come before.
    pub(super) async fn dismiss(&self, name: &str, by: &Requester) -> Result<Vec<Peer>, Refusal> {
        let _turn = self.changing_voters.lock().await;
        self.confirm_lead().await?;
        let (gone, kept): (Vec<_>, Vec<_>) =
            (self.describe().voters.into_iter()).partition(|(_, it)| it.name == name);
        if let Some((_, peer)) = gone.first() {
            // Once begun, the change needs a majority of those that stay, and cannot be undone without one.
            let answers = join_all(kept.iter().map(async |(id, it)| {
                let described = Link::new(&it.address, &self.dialer).describe().await;
                *id == self.id || described.is_ok_and(|its| its.id == *id)
            }));
            let running = answers.await.into_iter().filter(|&runs| runs).count();
            if 2 * running <= kept.len() {
                return Err(Refusal::invalid(format!(
                    "without {name}, {running} of {} voters would run, which is no majority; start or add others first",
                    kept.len()
                )));
            }
            self.set_voters(kept.iter().map(|(id, _)| *id).collect())
                .await?;
            by.has(format_args!("removed the voter {peer}"));
        }
        Ok(self.voters())
    }

    /// Finishes a change that was cut short, and forgets a newcomer that never came to vote.
    pub(super) async fn finish_change(&self) -> Result<(), Refusal> {
        let _turn = self.changing_voters.lock().await;
        let stored = self.metrics().membership_config;
        let learners = BTreeSet::from_iter(stored.membership().non_write_voter_ids());
        if let [_, .., wanted] = &stored.get_joint_config()[..] {
            self.set_voters(wanted.clone()).await?;
        } else if !learners.is_empty() {
            step(
                self.raft
                    .change_membership(ChangeMembers::RemoveNodes(learners), false),
            )
            .await?;
        }
        Ok(())
    }

    async fn set_voters(&self, ids: BTreeSet<VoterId>) -> Result<(), Refusal> {
        step(
            self.raft
                .change_membership(ChangeMembers::ReplaceAllVoters(ids), false),
        )
        .await
    }

    fn voters(&self) -> Vec<Peer> {
        Vec::from_iter(BTreeSet::from_iter(self.describe().voters.into_values()))
    }
}

async fn step<T, E: std::fmt::Display>(
    change: impl Future<Output = Result<T, E>>,
) -> Result<(), Refusal> {
    match timeout(STEP_TIMEOUT, change).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(Refusal::unavailable(format!(
            "the change of voters was cut short: {error}"
        ))),
        Err(_) => Err(Refusal::unavailable(
            "the voters have not saved the change in time",
        )),
    }
}
