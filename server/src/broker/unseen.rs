//! Counts and logs the refusals that no application learns of, because its client does not wait for
//! the answer or only writes it to a log of its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::peer::{ReplyTo, RequestKind};
use crate::clock;
use crate::error::RequestError;

/// After a connection's first, a kind of refusal is logged this seldom.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// Metrics give the kinds of requests these names.
const KINDS: [&str; 6] = [
    "send",
    "end-transaction",
    "commit-offset",
    "send-back",
    "heartbeat",
    "other",
];

#[derive(Default)]
pub(crate) struct UnseenRefusals([Counter; KINDS.len()]);

#[derive(Default)]
struct Counter {
    total: AtomicU64,
    /// In whole seconds on the steady clock.
    quiet_until: AtomicU64,
}

impl UnseenRefusals {
    /// Every refusal of a request passes here, so that none goes unnoticed.
    pub(crate) fn note(&self, reply: &ReplyTo, error: &RequestError) {
        if reply.is_unheard {
            self.note_as(reply.kind, reply, error);
        }
    }

    /// Notes that a part of a request was refused, of which the answer says nothing.
    pub(crate) fn note_as(&self, kind: RequestKind, reply: &ReplyTo, error: &RequestError) {
        let (kind, request) = (kind as usize, reply.request.code);
        let (peer, now) = (&reply.peer, clock::steady());
        let Counter { total, quiet_until } = &self.0[kind];
        let total = total.fetch_add(1, Relaxed) + 1;
        let next = |until| (now.as_secs() >= until).then(|| (now + LOG_INTERVAL).as_secs());
        let is_due = quiet_until.fetch_update(Relaxed, Relaxed, next).is_ok();
        if !peer.was_refused.swap(true, Relaxed) || is_due {
            tracing::warn!(
                "refusing request {request} ({}) from {}, which may not notice: {error} \
                 ({total} of this kind since the start)",
                KINDS[kind],
                peer.address
            );
        }
    }

    pub(crate) fn totals(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let totals = self.0.iter().map(|counter| counter.total.load(Relaxed));
        KINDS.into_iter().zip(totals)
    }
}
