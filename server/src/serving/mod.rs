//! What the broker and the name server both need to serve RocketMQ's protocol. It knows neither.

pub(crate) mod acl;
pub(crate) mod answer;
pub(crate) mod guards;
pub(crate) mod listener;
mod reload;
pub(crate) mod tls;
