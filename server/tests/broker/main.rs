//! The real binary, seen from the wire and from the host.

mod crashes;
mod filters;
mod groups;
mod host;
mod input;
mod lifecycle;
mod load;
mod metadata;
mod offsets;
mod permissions;
mod pulls;
mod starts;
mod subscriptions;
mod talk;
mod topics;
mod wire;
