//! Keeps copies of a store on other hosts. Like the rest of the engine, it knows no socket and no clock.
//!
//! The leader publishes every write of its log and every change under `config/` to one [`Feed`], in
//! one order. A follower's [`Replica`] applies that stream, so its store is always the leader's as it
//! was a moment ago. To the machines and the ledger, a failover is therefore only a crash.
//!
//! A follower that is in sync has had one unbroken session since it caught up. One that connects
//! again first leaves the [`ReplicaSet`]'s in-sync set, and then goes through [`CatchUp`] like a new one.

mod candidate;
mod catch_up;
mod excerpt;
mod feed;
mod followers;
mod identity;
mod incoming;
mod indexer;
mod pace;
mod packet;
mod repairs;
mod replica;
mod set;

pub use candidate::{Candidate, MARK_INTERVAL, NextRole, SILENCE_LIMIT, Vacancy};
pub use catch_up::{CatchUp, CatchUpStep};
pub(crate) use excerpt::Place;
pub use feed::Feed;
pub use followers::{FollowerStatus, Quorum, Session, Shortage};
pub use identity::Identity;
pub use packet::{Message, Packet, PacketError};
pub(crate) use repairs::Settled;
pub use replica::{Replica, ReplicaError};
pub use set::{Member, ReplicaId, ReplicaSet, SetCommand, SetError};
