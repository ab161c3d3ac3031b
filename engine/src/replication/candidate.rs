//! Decides what a replica that does not lead is to do next: join, follow, claim the lead, or wait.

use std::time::Duration;

use super::{Replica, ReplicaId, ReplicaSet, SetCommand};

/// A leader with nothing else to send sends a mark this often.
pub const MARK_INTERVAL: Duration = Duration::from_millis(200);
/// A leader is lost once it has been silent for this long, or if it cannot be reached at all. One
/// that merely closes a connection is called again first.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(2);
/// The replica that should lead has this long to claim that.
const SECOND_CHOICE_DELAY: Duration = Duration::from_secs(1);
/// An empty replica leaves the very first turn to one that has data, if both start together.
const EMPTY_DELAY: Duration = Duration::from_secs(2);

pub struct Candidate {
    id: ReplicaId,
    address: String,
    boot: Option<String>,
    has_joined: bool,
    /// This replica has tried in vain to reach the leader of this epoch.
    lost_epoch: Option<u64>,
}

#[derive(Debug, Eq, PartialEq)]
pub enum NextRole<'a> {
    Join(SetCommand),
    Follow(&'a str),
    /// The command is to be sent unless the set changes within the delay.
    Claim(SetCommand, Duration),
    Wait(Vacancy),
}

/// This says why nobody leads.
#[derive(Debug, Eq, PartialEq, thiserror::Error)]
pub enum Vacancy {
    #[error(
        "no replica that is in sync is there to lead; start one, or accept a loss with \
         `ullage cluster switch --to ADDRESS --force`"
    )]
    NoneInSync,
    #[error(
        "the controllers do not know this broker, so brokerName has changed or they have lost their state; \
         restore the name, or choose the newest replica with `ullage cluster switch --to ADDRESS --force`"
    )]
    StateLost,
}

impl Candidate {
    /// See [`Member`](super::Member) for the address and the boot.
    pub fn new(id: ReplicaId, address: String, boot: Option<String>) -> Self {
        Self {
            id,
            address,
            boot,
            has_joined: false,
            lost_epoch: None,
        }
    }

    /// One that `is_stopping` only follows, so that it can forward its last clients.
    pub fn next_role<'a>(
        &self,
        set: &'a ReplicaSet,
        replica: &Replica,
        is_stopping: bool,
    ) -> NextRole<'a> {
        let (id, version) = (self.id, set.version);
        if !self.is_member(set) {
            let (address, boot) = (self.address.clone(), self.boot.clone());
            return NextRole::Join(SetCommand::Join { id, address, boot });
        }
        let leader = set.leader_address().filter(|_| set.leader != Some(id));
        let is_vacant = leader.is_none() || self.lost_epoch == Some(set.epoch);
        if is_stopping || !is_vacant || !set.may_lead(id) {
            return leader.map_or(NextRole::Wait(Vacancy::NoneInSync), NextRole::Follow);
        }
        // A leader that has stopped or crashed is more likely than its followers to do so again.
        let has_led = set.leader == Some(id) && set.in_sync.len() > 1;
        let delay = match set.epoch {
            0 if replica.identity().epoch > 0 => return NextRole::Wait(Vacancy::StateLost),
            0 if replica.is_empty().unwrap_or(false) => EMPTY_DELAY,
            _ if set.successor.map_or(!has_led, |successor| successor == id) => Duration::ZERO,
            _ => SECOND_CHOICE_DELAY,
        };
        NextRole::Claim(SetCommand::Claim { id, version }, delay)
    }

    /// A late command of an earlier run, or an operator's, may undo a join.
    pub fn is_member(&self, set: &ReplicaSet) -> bool {
        let listed = set.members.get(&self.id);
        self.has_joined
            && listed.is_some_and(|it| it.address == self.address && it.boot == self.boot)
    }

    pub fn handle_joined(&mut self) {
        self.has_joined = true;
    }

    pub fn handle_stream_end(&mut self, epoch: u64, is_leader_lost: bool) {
        self.lost_epoch = is_leader_lost.then_some(epoch);
    }

    /// Call this if a claim has failed and the set is as it was. While the controllers are away, the
    /// leader may come back.
    pub fn handle_unanswered_claim(&mut self) {
        self.lost_epoch = None;
    }
}
