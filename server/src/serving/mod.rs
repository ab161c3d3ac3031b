//! What the broker, the name server and a voter all need to serve RocketMQ's protocol. It knows none of them.

pub(crate) mod accepted;
pub(crate) mod acl;
pub(crate) mod answer;
mod connection;
pub(crate) mod entrance;
pub(crate) mod guards;
pub(crate) mod listener;
pub(crate) mod reload;
pub(crate) mod service;
pub(crate) mod thread;
pub(crate) mod tls;
