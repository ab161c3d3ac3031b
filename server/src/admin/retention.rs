//! What is kept, what goes and what was lost. Times are RFC 3339, in UTC.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use ullage_engine::retention::Reason;

/// GET: a [`Status`].
pub(crate) const STATUS: &str = "/v1/retention/status";
/// GET: a [`Plan`].
pub(crate) const PLAN: &str = "/v1/retention/plan";
/// GET: a list of [`Loss`], oldest first.
pub(crate) const LOSSES: &str = "/v1/retention/losses";
/// POST a [`Run`]: a [`Deletion`], once the files are retired. [`Status`] shows them being freed.
pub(crate) const RUN: &str = "/v1/retention/run";

#[derive(Deserialize, Serialize)]
pub(crate) struct Status {
    pub(crate) store: String,
    pub(crate) used_bytes: u64,
    pub(crate) free_bytes: u64,
    pub(crate) used_percent: u64,
    pub(crate) limits: Vec<Limit>,
    pub(crate) log_files: usize,
    pub(crate) log_bytes: u64,
    /// The oldest message in a sealed file.
    pub(crate) oldest_message: Option<Timestamp>,
    pub(crate) reserved_seconds: u64,
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) retain_unconsumed: bool,
    /// The window that is open, or else the next. `None` if `deleteWhen` is empty.
    pub(crate) window: Option<Window>,
    /// Retired, and not yet freed. A log file and its two indexes are three files.
    pub(crate) trash_files: usize,
    pub(crate) trash_bytes: u64,
    /// Why sends are refused, if they are.
    pub(crate) refusal: Option<String>,
    /// Why less is deleted than the limits ask for.
    pub(crate) obstacle: Option<String>,
    /// All that the ledger has recorded, and the part whose entries gave way to newer ones.
    pub(crate) lost_messages: u64,
    pub(crate) forgotten_messages: u64,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Limit {
    pub(crate) action: Action,
    /// The setting that governs it.
    pub(crate) key: String,
    /// `None` if it is given in bytes.
    pub(crate) used_percent: Option<u8>,
    pub(crate) min_free_bytes: u64,
    pub(crate) passed: bool,
    /// False until the log's growth has been seen for five minutes.
    pub(crate) forecast_known: bool,
    /// At today's rate. `None` if not within 90 days, or not known.
    pub(crate) reached_in_seconds: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    DeleteExpired,
    DeleteRead,
    DeleteUnexpired,
    RefuseSends,
}

impl Action {
    pub(crate) fn effect(self) -> &'static str {
        match self {
            Self::DeleteExpired => "expired files go at any hour",
            Self::DeleteRead => "files that every group has read go",
            Self::DeleteUnexpired => "unexpired files go",
            Self::RefuseSends => "sends are refused",
        }
    }
}

impl Plan {
    /// When files begin to go, if that is not in the window.
    pub(crate) fn begins_early(&self) -> Option<Timestamp> {
        let is_early = |time: &Timestamp| self.window.as_ref().is_none_or(|it| *time < it.start);
        self.begins.filter(is_early)
    }
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Window {
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
}

/// What is deleted from now to the end of the next window, if no group reads any further.
#[derive(Deserialize, Serialize)]
pub(crate) struct Plan {
    pub(crate) window: Option<Window>,
    /// When the first file goes. A limit can bring that before the window.
    pub(crate) begins: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) deletion: Deletion,
    /// How long freeing the space will take, at the least.
    pub(crate) duration_seconds: u64,
    /// Over the last day. `None` until it has been seen for five minutes.
    pub(crate) ingest_bytes_per_second: Option<u64>,
    pub(crate) limits: Vec<Limit>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Run {
    /// Only say what would go.
    pub(crate) dry_run: bool,
    /// The clock is right, so its jumps and long stops count towards the files' ages.
    pub(crate) trust_clock: bool,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Deletion {
    pub(crate) files: Vec<File>,
    pub(crate) bytes: u64,
    pub(crate) losses: Vec<Loss>,
    pub(crate) obstacle: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct File {
    pub(crate) name: String,
    /// With its indexes.
    pub(crate) bytes: u64,
    pub(crate) newest_message: Timestamp,
    pub(crate) reason: Reason,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Loss {
    /// `None` for messages that went early from a topic that no group reads.
    pub(crate) group: Option<String>,
    pub(crate) topic: String,
    pub(crate) queue: u32,
    pub(crate) from: u64,
    /// One past the last.
    pub(crate) to: u64,
    pub(crate) messages: u64,
    pub(crate) reason: Reason,
    pub(crate) time: Timestamp,
    /// Who asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) by: Option<String>,
    /// The system topic in which undelivered messages waited. The queue and the offsets are its.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) waited_in: Option<String>,
}
