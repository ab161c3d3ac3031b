//! Counts that one thread keeps and another reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::unseen::UnseenRefusals;

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) open_transactions: AtomicUsize,
    /// The embedded name server's are among them.
    pub(crate) connections: Arc<AtomicUsize>,
    pub(crate) scrub_findings: AtomicU64,
    pub(crate) unseen: UnseenRefusals,
}
