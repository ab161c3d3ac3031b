//! RocketMQ 5's gRPC service, `apache.rocketmq.v2.MessagingService`, as far as Ullage serves it.
//!
//! The types are written out, so that a build needs no `protoc`. A test compares them with the
//! descriptors in the Java SDK.

mod client;
mod consume;
mod message;
mod method;
mod produce;
mod route;
mod session;
mod status;
mod time;

pub use client::Client;
pub use consume::*;
pub use message::*;
pub use method::*;
pub use produce::*;
pub use route::*;
pub use session::*;
pub use status::*;
pub use time::*;
