//! The broker's core. It knows no socket and no wire format: front ends hand it typed requests, and
//! encode its answers through [`peer::Protocol`].
//!
//! Each folder uses only those below it.
//!
//! | Folder | Runs on | Job |
//! |---|---|---|
//! | `control` | the main thread | topics, members, resets, retention, backlogs, saving |
//! | `shard` | each shard's thread | sends, pulls, offsets and waiting messages |
//! | `housekeeping` | threads of its own | all that blocks |
//! | `produce`, `consume`, `deferred` | the shards | their rules, with no I/O |
//! | `groups`, `metadata`, `traffic` | the main thread | who is online, what exists, what was counted |

pub(crate) mod budget;
pub(crate) mod consume;
pub(crate) mod control;
pub(crate) mod counters;
pub(crate) mod deferred;
pub(crate) mod filter;
pub(crate) mod gate;
pub(crate) mod groups;
pub(crate) mod housekeeping;
pub(crate) mod metadata;
pub(crate) mod peer;
pub(crate) mod produce;
pub(crate) mod recent;
pub(crate) mod response;
pub(crate) mod routes;
pub(crate) mod settings;
pub(crate) mod shard;
pub(crate) mod traffic;
mod unseen;
