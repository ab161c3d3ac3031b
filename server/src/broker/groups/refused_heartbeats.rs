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
pub(in crate::broker) struct RefusedHeartbeats(BTreeMap<u64, RefusedHeartbeat>);

pub(in crate::broker) struct RefusedHeartbeat {
    pub(in crate::broker) address: SocketAddr,
    pub(in crate::broker) remark: String,
    /// The groups that it names, each with the topics that it wants.
    pub(in crate::broker) pairs: Vec<(Arc<str>, Arc<str>)>,
    pub(in crate::broker) at: Duration,
}

impl RefusedHeartbeats {
    pub(in crate::broker) fn note(&mut self, connection: u64, mut heartbeat: RefusedHeartbeat) {
        self.forget(connection);
        if !heartbeat.pairs.is_empty() && self.0.len() < MAX_CONNECTIONS {
            heartbeat.pairs.truncate(MAX_PAIRS);
            heartbeat.pairs.shrink_to_fit();
            self.0.insert(connection, heartbeat);
        }
    }

    pub(in crate::broker) fn iter(&self) -> impl Iterator<Item = &RefusedHeartbeat> {
        self.0.values()
    }

    pub(in crate::broker) fn forget(&mut self, connection: u64) {
        self.0.remove(&connection);
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.0.retain(|_, refused| now < refused.at + LIFETIME);
    }
}
