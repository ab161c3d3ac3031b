//! A client's last heartbeat, which is said again to each new leader that its connection reaches.
//!
//! The next one may be half a minute away. Until then the leader would share a group's queues among
//! too few members, and have no producer to ask about a transaction. Clients ignore the second answer.

use ullage_protocol::request::{HEART_BEAT, UNREGISTER_CLIENT};

/// A longer one is not kept.
const MAX_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct LastHeartbeat(Vec<u8>);

impl LastHeartbeat {
    /// Takes each request's code, and its frame if all of that is at hand.
    pub(crate) fn note(&mut self, code: i32, frame: Option<&[u8]>) {
        if matches!(code, HEART_BEAT | UNREGISTER_CLIENT) {
            let kept = frame.filter(|frame| code == HEART_BEAT && frame.len() <= MAX_BYTES);
            self.0 = kept.unwrap_or_default().to_vec();
        }
    }

    pub(crate) fn frame(&self) -> &[u8] {
        &self.0
    }
}
