//! The driver of [`ullage_engine::replication`]: its sockets, its clock and its calls to the controllers.
//!
//! A replica reaches its leader on the broker's own port, with a signed request. After the answer the
//! connection carries packets, or the requests of a client that came to the wrong replica.

mod follower;
mod forwarding;
mod identity;
mod leader;
mod link;
mod set_watch;

pub(crate) use follower::{Follower, StreamEnd};
pub(crate) use forwarding::{Forwarder, LastHeartbeat, Room, Target, Wire};
pub(crate) use identity::{boot_id, load_identity};
pub(crate) use leader::{Leader, Term};
pub(crate) use link::{Hello, check_not_stock};
pub(crate) use set_watch::SetWatch;
