//! The JSON bodies of the requests that only Ullage's voters answer.

use std::collections::BTreeMap;

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, TransferLeaderRequest, VoteRequest,
};
use serde::{Deserialize, Serialize};
use ullage_engine::replication::ReplicaSet;

use super::machine::Image;
use super::state::Proposal;
use super::types::{LogId, Types, Vote, VoterId};
use crate::config::Peer;

/// A `ULLAGE_RAFT` request names in this field the voter that it is meant for.
pub(super) const TARGET_FIELD: &str = "voterId";
/// A refusal with `CONTROLLER_NOT_LEADER` has the leader's address in this field, if there is one.
pub(super) const LEADER_FIELD: &str = "leader";

/// The body of `ULLAGE_RAFT`.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum RaftMessage {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(Vote, Image),
    TransferLeader(TransferLeaderRequest<Types>),
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Appended {
    UpTo(Option<LogId>),
    Conflict(LogId),
    HigherVote(Vote),
}

/// The body of `ULLAGE_ASK_CONTROLLER`, which only the leader answers.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Question {
    Read(String),
    Propose(Proposal),
    Overview,
    AddVoter(Peer),
    /// A voter with an empty directory asks for the place that it had.
    Rejoin(Peer),
    RemoveVoter(String),
}

/// All that the voters have agreed on.
#[derive(Deserialize, Serialize)]
pub(crate) struct Overview {
    pub(crate) leader: Description,
    pub(crate) sets: BTreeMap<String, ReplicaSet>,
}

/// The answer to `ULLAGE_DESCRIBE_VOTER`: what one voter believes, whether or not it has a majority.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Description {
    pub(crate) id: VoterId,
    pub(crate) group: String,
    pub(crate) own: Peer,
    /// Its settings list these.
    pub(crate) listed: Vec<Peer>,
    /// Its log names these. There are none until it has joined.
    pub(crate) voters: BTreeMap<VoterId, Peer>,
    pub(crate) founder: Option<VoterId>,
    pub(crate) term: u64,
    /// Its disk has failed.
    pub(crate) has_stopped: bool,
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::UpTo(last),
            Err(AppendError::Conflict { log_id, hint: _ }) => Self::Conflict(log_id),
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::UpTo(last) => Ok(last),
            Appended::Conflict(log_id) => Err(AppendError::Conflict { log_id, hint: None }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}
