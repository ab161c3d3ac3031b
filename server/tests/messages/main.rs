//! Every kind of message beyond the plain one, on the real binary and from the wire.

mod delays;
mod journeys;
mod kit;
mod lifetimes;
mod locks;
mod lookups;
mod pop;
mod refusals;
mod resets;
mod retirement;
mod retries;
mod transactions;
