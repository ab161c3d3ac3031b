//! Counts and logs the refusals that no application learns of, because its client does not wait for
//! the answer or only writes it to a log of its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ullage_protocol::request::*;

use super::peer::Peer;
use super::refused::Refused;

/// After a connection's first, a kind of refusal is logged this seldom.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// As metrics name them.
const KINDS: [&str; 6] = [
    "send",
    "end-transaction",
    "commit-offset",
    "send-back",
    "heartbeat",
    "other",
];

#[derive(Default)]
pub(super) struct UnseenRefusals([Counter; KINDS.len()]);

#[derive(Default)]
struct Counter {
    total: AtomicU64,
    /// In whole seconds on the steady clock.
    quiet_until: AtomicU64,
}

impl UnseenRefusals {
    pub(super) fn note(&self, peer: &Peer, request: i32, refused: &Refused, now: Duration) {
        let kind = match request {
            SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => 0,
            END_TRANSACTION => 1,
            UPDATE_CONSUMER_OFFSET => 2,
            CONSUMER_SEND_MSG_BACK => 3,
            HEART_BEAT => 4,
            _ => 5,
        };
        let Counter { total, quiet_until } = &self.0[kind];
        let total = total.fetch_add(1, Relaxed) + 1;
        let next = |until| (now.as_secs() >= until).then(|| (now + LOG_INTERVAL).as_secs());
        let is_due = quiet_until.fetch_update(Relaxed, Relaxed, next).is_ok();
        if !peer.was_refused.swap(true, Relaxed) || is_due {
            tracing::warn!(
                "refusing request {request} ({}) from {}, which may not notice: {refused} \
                 ({total} of this kind since the start)",
                KINDS[kind],
                peer.address
            );
        }
    }

    pub(super) fn totals(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let totals = self.0.iter().map(|counter| counter.total.load(Relaxed));
        KINDS.into_iter().zip(totals)
    }
}
