//! The connection on which the leading voter last sent entries or a heartbeat.

use std::cell::Cell;

use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct LeaderConnection {
    id: Cell<Option<u64>>,
    closed: Notify,
}

impl LeaderConnection {
    pub(super) fn hear(&self, connection: u64) {
        self.id.set(Some(connection));
    }

    pub(super) fn disconnect(&self, connection: u64) {
        if self.id.get() == Some(connection) {
            self.closed.notify_one();
        }
    }

    pub(super) async fn closed(&self) {
        self.closed.notified().await;
    }
}
