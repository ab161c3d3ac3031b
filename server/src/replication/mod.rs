//! The driver of [`ullage_engine::replication`]: its sockets, its clock and its calls to the controllers.
//!
//! A replica reaches its leader on the broker's own port, with a signed request. After the answer the
//! connection carries packets, or the requests of a client that came to the wrong replica.

mod follower;
mod forwarder;
mod identity;
mod last_heartbeat;
mod leader;
mod link;
mod relay;
mod set_watch;

pub(crate) use follower::{Follower, StreamEnd};
pub(crate) use forwarder::{Forwarder, Target};
pub(crate) use identity::{boot_id, load_identity};
pub(crate) use last_heartbeat::LastHeartbeat;
pub(crate) use leader::{Leader, Term};
pub(crate) use link::Hello;
pub(crate) use set_watch::SetWatch;
