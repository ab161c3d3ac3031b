//! What the broker and the name server both need to serve RocketMQ's protocol. It knows neither.

pub(crate) mod acl;
pub(crate) mod answer;
pub(crate) mod audit;
pub(crate) mod guards;
pub(crate) mod listener;
pub(crate) mod process;
mod reload;
pub(crate) mod tls;
