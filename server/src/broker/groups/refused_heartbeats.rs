//! The consumers whose last heartbeat was refused. They get nothing and say so only in their own
//! logs, so `lag` must.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// This allows for two heartbeats, and some slack.
const LIFETIME: Duration = Duration::from_secs(70);
/// Further connections, and further subscriptions of one, are only logged and counted.
const MAX_CONNECTIONS: usize = 1024;
const MAX_PAIRS: usize = 64;

/// By connection.
#[derive(Default)]
pub(crate) struct RefusedHeartbeats(BTreeMap<u64, RefusedHeartbeat>);

pub(crate) struct RefusedHeartbeat {
    pub(crate) address: SocketAddr,
    pub(crate) remark: String,
    /// The groups that it names, each with the topics that it wants.
    pub(crate) pairs: Vec<(Arc<str>, Arc<str>)>,
    pub(crate) at: Duration,
}

impl RefusedHeartbeats {
    pub(crate) fn note(&mut self, connection: u64, mut heartbeat: RefusedHeartbeat) {
        self.forget(connection);
        if !heartbeat.pairs.is_empty() && self.0.len() < MAX_CONNECTIONS {
            heartbeat.pairs.truncate(MAX_PAIRS);
            heartbeat.pairs.shrink_to_fit();
            self.0.insert(connection, heartbeat);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &RefusedHeartbeat> {
        self.0.values()
    }

    pub(crate) fn forget(&mut self, connection: u64) {
        self.0.remove(&connection);
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.0.retain(|_, it| now < it.at + LIFETIME);
    }
}
