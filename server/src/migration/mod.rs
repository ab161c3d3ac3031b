//! The part of an import or an export that concerns RocketMQ's JSON files: topics, groups and
//! offsets. The engine moves the log.

mod export;
mod import;
mod linked;
mod room;

pub(crate) use export::ExportPlan;
pub(crate) use import::ImportPlan;
pub(crate) use linked::warn_of_unwritable_files;

use std::collections::BTreeMap;

use serde::Serialize;
use ullage_engine::migration::Tally;

/// RocketMQ keeps its progress through half messages and resolutions as this group's offsets.
const TRANSACTION_GROUP: &str = "CID_RMQ_SYS_TRANS";

#[derive(Serialize)]
pub(crate) struct Moved {
    #[serde(flatten)]
    pub(crate) tally: Tally,
    pub(crate) topics: u64,
    pub(crate) groups: u64,
    /// What `mappedFileSizeCommitLog` must be; absent if the log is empty.
    pub(crate) file_bytes: Option<u32>,
    /// The queues in which messages have new offsets.
    pub(crate) renumbered: Vec<String>,
    /// This counts each topic's records that stay behind because their queue is gone.
    pub(crate) unlisted: BTreeMap<String, u64>,
}
