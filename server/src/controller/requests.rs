//! Which handler answers which request on a voter's port.

use serde::Serialize;
use serde::de::DeserializeOwned;
use ullage_protocol::request::*;

use super::link::encode;
use super::messages::{Appended, Overview, Question, RaftMessage, TARGET_FIELD};
use super::types::VoterId;
use super::voter::{LocalVoter, Refusal};
use crate::error::{ErrorKind, RequestError};
use crate::serving::answer::Answer;
use crate::serving::guards::Guards;
use crate::serving::service::{Outcome, Request, Service};

impl Service for LocalVoter {
    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn disconnect(&self, connection: u64) {
        self.leader_connection.disconnect(connection);
    }

    async fn handle(&self, request: &Request<'_>) -> Outcome {
        let outcome = match request.header.code {
            ULLAGE_RAFT => self.take_part(request).await,
            ULLAGE_DESCRIBE_VOTER => answer(self.describe()),
            ULLAGE_ASK_CONTROLLER => self.decide(request).await,
            CONTROLLER_ELECT_MASTER => self.elect_master(request).await,
            CONTROLLER_GET_METADATA_INFO => self.metadata(),
            CONTROLLER_GET_SYNC_STATE_DATA => self.sync_state(request.body).await,
            GET_CONTROLLER_CONFIG => Ok(self.config()),
            CLEAN_BROKER_DATA => self.remove_replicas(request).await,
            code => Err(Refusal::Failed(RequestError::new(
                ErrorKind::Unsupported,
                format!(
                    "Ullage's controller does not support request {code}; it serves only Ullage's brokers"
                ),
            ))),
        };
        Ok(outcome.unwrap_or_else(Answer::from))
    }
}

impl LocalVoter {
    async fn decide(&self, request: &Request<'_>) -> Result<Answer, Refusal> {
        let by = self.requester(request);
        match decode(request.body)? {
            Question::Read(broker_name) => answer(self.read(&broker_name).await?),
            Question::Propose(proposal) => answer(self.propose(proposal, &by).await?),
            Question::Overview => {
                self.confirm_lead().await?;
                let sets = self.machine.current().sets.0.clone();
                answer(Overview {
                    leader: self.describe(),
                    sets,
                })
            }
            Question::AddVoter(peer) => answer(self.admit(peer, true, &by).await?),
            Question::Rejoin(peer) => answer(self.admit(peer, false, &by).await?),
            Question::RemoveVoter(name) => answer(self.dismiss(&name, &by).await?),
        }
    }

    async fn take_part(&self, request: &Request<'_>) -> Result<Answer, Refusal> {
        // This keeps an emptied voter from answering for the one that made promises.
        if request.header.fields.parse::<VoterId>(TARGET_FIELD)? != self.id {
            return Err(Refusal::unavailable(
                "the voter here has a new directory, and has yet to rejoin",
            ));
        }
        let (raft, message) = (&self.raft, decode(request.body)?);
        if !is_well_formed(&message) {
            return Err(Refusal::invalid(
                "no voter would send this; keep others from this port with authenticationEnabled",
            ));
        }
        match message {
            RaftMessage::Append(append) => {
                self.leader_connection.hear(request.connection);
                relay(raft.append_entries(append).await.map(Appended::from))
            }
            RaftMessage::PreVote(vote) => relay(raft.pre_vote(vote).await),
            RaftMessage::Vote(vote) => relay(raft.vote(vote).await),
            RaftMessage::Snapshot(vote, image) => {
                relay(raft.install_full_snapshot(vote, image.into()).await)
            }
            RaftMessage::TransferLeader(transfer) => {
                relay(raft.handle_transfer_leader(transfer).await)
            }
        }
    }
}

/// Raft trusts its peers, and would take a message that contradicts itself for a bug of its own.
fn is_well_formed(message: &RaftMessage) -> bool {
    // No real count comes near this, and one that did could overflow.
    const LIMIT: u64 = 1 << 60;
    let (vote, is_from_leader, ids) = match message {
        RaftMessage::Append(it) => {
            if it.prev_log_id.is_none()
                && it
                    .entries
                    .first()
                    .is_some_and(|first| first.log_id.index != 0)
            {
                return false;
            }
            let entries = it.entries.iter().map(|entry| entry.log_id);
            (
                &it.vote,
                true,
                Vec::from_iter(it.prev_log_id.into_iter().chain(entries)),
            )
        }
        RaftMessage::PreVote(it) | RaftMessage::Vote(it) => {
            (&it.vote, false, Vec::from_iter(it.last_log_id))
        }
        RaftMessage::Snapshot(vote, image) => (vote, true, Vec::from_iter(image.meta.last_log_id)),
        RaftMessage::TransferLeader(it) => (
            it.from_leader(),
            true,
            Vec::from_iter(it.last_log_id().copied()),
        ),
    };
    vote.committed == is_from_leader
        && vote.leader_id.term < LIMIT
        && ids
            .iter()
            .all(|id| id.index < LIMIT && id.leader_id.term <= vote.leader_id.term)
        && ids.is_sorted_by(|a, b| a < b && a.index + 1 == b.index)
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| {
        Refusal::invalid(format!(
            "the voter cannot read the request, at column {}; run the same release of Ullage on both",
            error.column()
        ))
    })
}

fn answer(body: impl Serialize) -> Result<Answer, Refusal> {
    Ok(Answer::body(encode(&body)))
}

fn relay(outcome: Result<impl Serialize, impl std::fmt::Display>) -> Result<Answer, Refusal> {
    answer(
        outcome.map_err(|cause| Refusal::unavailable(format!("it has stopped voting: {cause}")))?,
    )
}
