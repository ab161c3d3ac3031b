//! Replication.

mod set;

pub use set::{Member, ReplicaId, ReplicaSet, SetCommand, SetError};
