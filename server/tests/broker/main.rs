//! The real binary, seen from the wire and from the host.

mod crashes;
mod groups;
mod host;
mod input;
mod lifecycle;
mod offsets;
mod pulls;
mod talk;
mod topics;
mod wire;
