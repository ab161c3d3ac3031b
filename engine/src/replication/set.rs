//! Who leads one broker name, and which of its replicas are in sync. The controllers agree on the
//! order of the commands, and each applies them with this code.
//!
//! Nothing here knows whether a replica is alive. One that has lost its leader claims the lead, and
//! a leader that has lost a follower drops it. Both name the version that they saw, so only one wins.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

/// A further replica is refused, so that the controllers' state stays small.
const MAX_MEMBERS: usize = 16;

/// It is drawn at random for a store, so a replica that comes back with an empty disk is a new one.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ReplicaId(pub u64);

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSet {
    /// This counts the leaders. It is zero until there has been one.
    pub epoch: u64,
    /// This counts the changes.
    pub version: u64,
    pub leader: Option<ReplicaId>,
    /// Each of these holds every message that was acknowledged.
    pub in_sync: BTreeSet<ReplicaId>,
    pub members: BTreeMap<ReplicaId, Member>,
    /// An operator wants the leader to hand over to this replica.
    pub successor: Option<ReplicaId>,
    /// In this epoch an operator last chose a replica that was not in sync.
    pub forced_epoch: u64,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// Clients and followers reach it here.
    pub address: String,
    /// RocketMQ's tools know it by this number, from 1 on.
    pub number: u64,
    /// Under `ASYNC_FLUSH` this names the host's boot, since a power cut costs it its last writes.
    pub boot: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum SetCommand {
    /// A replica sends this at each start, before any other command.
    Join {
        id: ReplicaId,
        address: String,
        boot: Option<String>,
    },
    /// A replica that has stopped following asks to lead. It is then the only one in sync.
    Claim { id: ReplicaId, version: u64 },
    /// Only the leader may send this.
    SetInSync {
        id: ReplicaId,
        version: u64,
        in_sync: BTreeSet<ReplicaId>,
    },
    /// An operator asks for another leader. `force` takes one that may lack messages.
    Prefer { id: ReplicaId, force: bool },
    /// An operator takes out a replica that is gone for good.
    Remove { id: ReplicaId },
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum SetError {
    #[error("the replicas have changed meanwhile; try again")]
    Outdated,
    #[error("that replica is not a member; `ullage cluster status` lists them")]
    Unknown,
    #[error("that replica is not in sync, and may lack acknowledged messages; wait until it is")]
    NotInSync,
    #[error("that replica leads or is in sync; stop it, and wait until the leader has dropped it")]
    InUse,
    #[error("a broker may have {MAX_MEMBERS} replicas; remove those that are gone")]
    Full,
}

impl ReplicaSet {
    /// A command that is refused changes nothing.
    pub fn apply(&mut self, command: SetCommand) -> Result<(), SetError> {
        match command {
            SetCommand::Join { id, address, boot } => {
                if !self.join(id, address, boot)? {
                    return Ok(());
                }
            }
            SetCommand::Claim { id, version } => {
                self.check(id, version)?;
                if !self.may_lead(id) {
                    return Err(SetError::NotInSync);
                }
                (self.leader, self.in_sync, self.successor) = (Some(id), [id].into(), None);
                self.epoch += 1;
            }
            SetCommand::SetInSync {
                id,
                version,
                in_sync,
            } => {
                self.check(id, version)?;
                if self.leader != Some(id) || !self.in_sync.contains(&id) || !in_sync.contains(&id)
                {
                    return Err(SetError::Outdated);
                }
                if !in_sync.iter().all(|id| self.members.contains_key(id)) {
                    return Err(SetError::Unknown);
                }
                self.successor
                    .take_if(|successor| !in_sync.contains(successor));
                self.in_sync = in_sync;
            }
            SetCommand::Prefer { id, force } => {
                self.check(id, self.version)?;
                if self.in_sync.contains(&id) {
                    self.successor = Some(id).filter(|&id| self.leader != Some(id));
                } else if force {
                    (self.leader, self.in_sync, self.successor) = (None, [id].into(), None);
                    self.epoch += 1;
                    self.forced_epoch = self.epoch;
                } else {
                    return Err(SetError::NotInSync);
                }
            }
            SetCommand::Remove { id } => {
                self.check(id, self.version)?;
                if self.in_sync.contains(&id) || self.leader == Some(id) {
                    return Err(SetError::InUse);
                }
                self.members.remove(&id);
            }
        }
        self.version += 1;
        Ok(())
    }

    pub fn may_lead(&self, id: ReplicaId) -> bool {
        self.epoch == 0 || self.in_sync.contains(&id)
    }

    pub fn leader_address(&self) -> Option<&str> {
        Some(&self.members.get(&self.leader?)?.address)
    }

    fn check(&self, id: ReplicaId, version: u64) -> Result<(), SetError> {
        match self.members.contains_key(&id) {
            false => Err(SetError::Unknown),
            true if version != self.version => Err(SetError::Outdated),
            true => Ok(()),
        }
    }

    /// Says whether anything has changed.
    fn join(
        &mut self,
        id: ReplicaId,
        address: String,
        boot: Option<String>,
    ) -> Result<bool, SetError> {
        let known = self.members.get(&id).cloned();
        if known
            .as_ref()
            .is_some_and(|it| it.address == address && it.boot == boot)
        {
            return Ok(false);
        }
        let replaced = self
            .members
            .iter()
            .find(|&(&other, it)| other != id && it.address == address);
        let replaced = replaced.map(|(&other, _)| other);
        if known.is_none() && replaced.is_none() && self.members.len() >= MAX_MEMBERS {
            return Err(SetError::Full);
        }
        if let Some(replaced) = replaced {
            self.drop_from_sync(replaced);
            self.members.remove(&replaced);
        }
        if known
            .as_ref()
            .is_some_and(|it| it.boot.is_some() && it.boot != boot)
        {
            self.drop_from_sync(id);
        }
        let is_free = |number: &u64| self.members.values().all(|it| it.number != *number);
        let number = known.map(|it| it.number).or_else(|| (1..).find(is_free));
        let number = number.expect("there are few members");
        self.members.insert(
            id,
            Member {
                address,
                number,
                boot,
            },
        );
        Ok(true)
    }

    /// The last one stays. No other has more than it has, or had.
    fn drop_from_sync(&mut self, id: ReplicaId) {
        if self.in_sync.len() > 1 {
            self.in_sync.remove(&id);
            self.successor.take_if(|successor| *successor == id);
        }
        self.leader.take_if(|leader| *leader == id);
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: ReplicaId = ReplicaId(1);
    const B: ReplicaId = ReplicaId(2);

    fn join(set: &mut ReplicaSet, id: ReplicaId, address: &str, boot: &str) {
        let (address, boot) = (address.to_owned(), Some(boot.to_owned()));
        set.apply(SetCommand::Join { id, address, boot }).unwrap();
    }

    fn claim(set: &mut ReplicaSet, id: ReplicaId) -> Result<(), SetError> {
        set.apply(SetCommand::Claim {
            id,
            version: set.version,
        })
    }

    fn led_by_a() -> ReplicaSet {
        let mut set = ReplicaSet::default();
        join(&mut set, A, "a", "first");
        join(&mut set, B, "b", "first");
        claim(&mut set, A).unwrap();
        assert_eq!(claim(&mut set, B), Err(SetError::NotInSync));
        let (version, in_sync) = (set.version, [A, B].into());
        set.apply(SetCommand::SetInSync {
            id: A,
            version,
            in_sync,
        })
        .unwrap();
        set
    }

    #[test]
    fn of_a_claim_and_a_drop_only_the_first_succeeds() {
        let version = led_by_a().version;
        let claim = SetCommand::Claim { id: B, version };
        let drop = SetCommand::SetInSync {
            id: A,
            version,
            in_sync: [A].into(),
        };
        for (first, second) in [(claim.clone(), drop.clone()), (drop, claim)] {
            let mut set = led_by_a();
            assert_eq!(
                (set.apply(first), set.apply(second)),
                (Ok(()), Err(SetError::Outdated))
            );
        }
    }

    #[test]
    fn a_replica_that_rebooted_leaves_the_set_unless_it_is_the_last() {
        let mut set = led_by_a();
        join(&mut set, A, "a", "second");
        join(&mut set, B, "b", "second");
        assert_eq!(claim(&mut set, A), Err(SetError::NotInSync));
        assert_eq!(claim(&mut set, B), Ok(()));
    }

    #[test]
    fn an_emptied_disk_leads_only_if_an_operator_insists() {
        let (mut set, emptied) = (led_by_a(), ReplicaId(3));
        claim(&mut set, B).unwrap();
        join(&mut set, emptied, "b", "first");
        assert_eq!(set.members[&emptied].number, 2);
        assert_eq!(claim(&mut set, emptied), Err(SetError::NotInSync));
        let prefer = |force| SetCommand::Prefer { id: A, force };
        assert_eq!(set.apply(prefer(false)), Err(SetError::NotInSync));
        set.apply(prefer(true)).unwrap();
        assert_eq!(claim(&mut set, A), Ok(()));
    }
}
