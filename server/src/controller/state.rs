//! What the voters agree on: the replicas of every broker name.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use ullage_engine::replication::{ReplicaSet, SetCommand, SetError};

/// With these two bounds the whole state fits in one frame.
pub(super) const MAX_BROKER_NAMES: usize = 1024;
pub(super) const MAX_TEXT_BYTES: usize = 300;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct Sets(pub(super) BTreeMap<String, ReplicaSet>);

/// An entry of the log.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Proposal {
    pub(super) broker_name: String,
    pub(super) command: SetCommand,
}

/// The set just after a command, and whether that was taken.
pub(super) type Applied = (ReplicaSet, Result<(), SetError>);

impl Sets {
    pub(super) fn get(&self, broker_name: &str) -> ReplicaSet {
        self.0.get(broker_name).cloned().unwrap_or_default()
    }

    /// Works out what a proposal would do. There is no outcome if its name would be one too many.
    pub(super) fn preview(&self, proposal: &Proposal) -> Option<Applied> {
        if self.0.len() >= MAX_BROKER_NAMES && !self.0.contains_key(&proposal.broker_name) {
            return None;
        }
        let mut set = self.get(&proposal.broker_name);
        let outcome = set.apply(proposal.command.clone());
        Some((set, outcome))
    }

    pub(super) fn apply(&mut self, proposal: Proposal) -> Option<Applied> {
        let (set, outcome) = self.preview(&proposal)?;
        if outcome.is_ok() {
            self.0.insert(proposal.broker_name, set.clone());
        }
        Some((set, outcome))
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {:?}", self.broker_name, self.command)
    }
}

#[cfg(test)]
mod tests {
    use ullage_engine::replication::ReplicaId;

    use super::*;

    #[test]
    fn a_full_table_refuses_a_new_name_and_still_serves_the_old() {
        let join = |name: usize, id| Proposal {
            broker_name: name.to_string(),
            command: SetCommand::Join {
                id: ReplicaId(id),
                address: id.to_string(),
                boot: None,
            },
        };
        let mut sets = Sets::default();
        let command = SetCommand::Remove { id: ReplicaId(1) };
        sets.apply(Proposal {
            broker_name: "refused".into(),
            command,
        });
        for name in 0..MAX_BROKER_NAMES {
            assert!(sets.apply(join(name, 1)).is_some());
        }
        assert!(sets.apply(join(MAX_BROKER_NAMES, 1)).is_none());
        assert_eq!(sets.apply(join(7, 2)).unwrap().0.members.len(), 2);
    }
}
