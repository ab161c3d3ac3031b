//! The store's files, as an operator meets them: `ullage store`, the scrub, and old stores.

mod dump;
mod fixture;
mod journal;
mod kit;
mod pending;
mod scrub;
mod verify;
