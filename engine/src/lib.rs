//! This is Ullage's store. It knows no sockets and no async runtime: it takes requests, completions and
//! the time, and reaches the disk only through [`disk`].
//!
//! [`Store::open`] recovers a store and returns its parts: a [`Shard`] for each core, which never
//! blocks, and the [`Allocator`] and the [`SegmentManager`], which do all that can. They talk in
//! [`Job`]s and [`SegmentEvent`]s, which the caller carries between them. [`lifecycle`] has the
//! order of the steps that involve several of them.
//!
//! This crate is a part of the `ullage` binary, not a library with a stable interface.

pub mod deferred;
pub mod disk;
mod housekeeping;
mod index;
pub mod inspection;
pub mod leases;
pub mod lifecycle;
pub mod migration;
mod position;
mod queue;
mod recovery;
pub mod replication;
pub mod retention;
mod shard;
mod signal;
mod time;

pub use housekeeping::{
    Allocation, Allocator, Catalog, Job, Journal, JournalError, Listing, LogFile, Output,
    ReclaimJob, SavedError, SavedFile, SegmentEvent, SegmentJob, SegmentManager, Unreadable,
    Volume, prepare_directories,
};
pub use position::{FileStart, LogOffset, QueueOffset};
pub use queue::{Bounds, QueueKey, shard_of};
pub use recovery::{OpenError, Options, Report, Store};
pub use shard::{
    AppendError, Appended, Event, Filter, Found, Listed, Origin, ReadError, ReadRequest, Shard,
    ShardSeed,
};
pub use time::{Now, Timestamp, human_duration};
pub use ullage_record as record;
