//! Where groups stand in their queues, and what a pull may be given. The shards run it.

mod access;
pub(crate) mod assignment;
mod cursor;
mod offsets;
mod ready;
mod request;
mod reset;
mod transfer;

pub(crate) use access::{Claim, ReadAccess, Readable};
pub(crate) use cursor::{Cursor, Deliveries};
pub(crate) use offsets::{Committed, Offsets};
pub(crate) use ready::{ReadyQueues, ReadyTable};
pub(crate) use request::{PopRequest, PullFilter, PullRequest};
pub(crate) use transfer::TransferLimits;
