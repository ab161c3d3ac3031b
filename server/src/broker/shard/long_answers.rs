//! Keeps a long answer's memory permit until the socket has taken that answer.

use std::collections::VecDeque;
use std::time::Duration;

use crate::broker::budget::MemoryPermit;

/// While other consumers wait for memory, a client may take nothing for this long.
const MAX_STALL: Duration = Duration::from_secs(5);
/// By then the client has given its pull up.
const MAX_AGE: Duration = Duration::from_secs(30);

/// Those of one connection, oldest first.
#[derive(Default)]
pub(super) struct LongAnswers {
    answers: VecDeque<LongAnswer>,
    /// What the socket has taken since the connection began, and what it had at the last look.
    sent_bytes: u64,
    seen: (u64, Duration),
}

struct LongAnswer {
    _permit: MemoryPermit,
    /// Where it ends, on the scale of `sent_bytes`.
    end: u64,
    since: Duration,
}

impl LongAnswers {
    /// The answer is the last of the `unsent_bytes`.
    pub(super) fn push(&mut self, permit: MemoryPermit, unsent_bytes: usize, now: Duration) {
        if self.answers.is_empty() {
            self.seen = (self.sent_bytes, now);
        }
        self.answers.push_back(LongAnswer {
            _permit: permit,
            end: self.sent_bytes + unsent_bytes as u64,
            since: now,
        });
        self.note_sent(0);
    }

    pub(super) fn note_sent(&mut self, bytes: usize) {
        self.sent_bytes += bytes as u64;
        while (self.answers.pop_front_if(|it| it.end <= self.sent_bytes)).is_some() {}
    }

    pub(super) fn is_empty(&self) -> bool {
        self.answers.is_empty()
    }

    pub(super) fn is_overdue(&mut self, now: Duration) -> bool {
        if self.seen.0 != self.sent_bytes {
            self.seen = (self.sent_bytes, now);
        }
        let oldest = self.answers.front();
        oldest.is_some_and(|it| now >= (self.seen.1 + MAX_STALL).min(it.since + MAX_AGE))
    }
}
