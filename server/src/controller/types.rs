//! The types that `openraft` is given.

use serde::{Deserialize, Serialize};

use super::state::{Applied, Proposal, Sets};
use crate::config::Peer;

/// It is drawn at random for a voter's directory. One that has lost its disk, and so its promises,
/// therefore comes back as a stranger whose vote counts for nothing.
pub(super) type VoterId = u64;

/// What the log records of a voter.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(super) struct Node {
    pub(super) peer: Peer,
    /// This voter wrote the first entry. It tells apart controllers whose logs must never mix.
    pub(super) founder: VoterId,
}

openraft::declare_raft_types!(
    pub(super) Types:
        D = Proposal,
        R = Option<Applied>,
        NodeId = VoterId,
        Node = Node,
);

type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, VoterId>;
type Voters = openraft::Membership<VoterId, Node>;

pub(super) type Entry = <Types as openraft::RaftTypeConfig>::Entry;
pub(super) type LogId = openraft::LogId<LeaderId>;
pub(super) type Vote = openraft::Vote<LeaderId>;
pub(super) type Membership = openraft::StoredMembership<LeaderId, Voters>;
pub(super) type Snapshot = openraft::Snapshot<LeaderId, Voters, Sets>;
pub(super) type SnapshotMeta = openraft::SnapshotMeta<LeaderId, Voters>;
