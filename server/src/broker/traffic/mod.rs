//! How much has come in and gone out, and how fast. Only logic: the shards count, and the control
//! thread gathers.

mod history;
mod latency;
mod meter;
mod meters;

use std::ops::{AddAssign, Sub};
use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;
use ullage_protocol::response;

pub(super) use history::{History, Point};
pub(super) use latency::Latency;
pub(super) use meter::{Meter, Span};
pub(super) use meters::{MAX_METERS, Meters};

use history::Totals;

pub(super) const TICK: Duration = Duration::from_secs(10);

/// Since the start.
#[derive(Default)]
pub(super) struct Traffic {
    /// By the topic that the producer named, also where a message waits in another first.
    pub(super) sent: Meters<Arc<str>>,
    pub(super) delivered: Meters<Pair>,
    /// What consumers failed, and handed back.
    pub(super) sent_back: Meters<Pair>,
    /// Its requests are the pulls that were answered with no message.
    pub(super) missed: Meters<()>,
    pub(super) sends: Sends,
    pub(super) history: History,
}

/// A group and a topic.
pub(super) type Pair = (Arc<str>, Arc<str>);

impl Traffic {
    pub(super) fn add_sends(&mut self, more: Sends) {
        self.sends.latency += more.latency;
        self.history.latency += more.latency;
        for (count, more) in self.sends.refused.iter_mut().zip(more.refused) {
            *count += more;
        }
    }

    pub(super) fn totals(&self) -> Totals {
        Totals {
            sent: self.sent.all.total,
            delivered: self.delivered.all.total,
        }
    }

    /// To be called every [`TICK`], with the steady clock and the local date.
    pub(super) fn tick(&mut self, now: Duration, date: Date) {
        self.sent.tick(now);
        self.delivered.tick(now);
        self.sent_back.tick(now);
        self.missed.tick(now);
        self.history.tick(self.totals(), now, date);
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) struct Flow {
    pub(super) requests: u64,
    pub(super) messages: u64,
    /// Of whole records, as they are stored.
    pub(super) bytes: u64,
}

impl AddAssign for Flow {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.messages += more.messages;
        self.bytes += more.bytes;
    }
}

impl Sub for Flow {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(earlier.requests),
            messages: self.messages.saturating_sub(earlier.messages),
            bytes: self.bytes.saturating_sub(earlier.bytes),
        }
    }
}

/// How sends have fared, whatever their topic.
#[derive(Clone, Copy, Default)]
pub(super) struct Sends {
    /// From the reading of a send to its acknowledgement.
    pub(super) latency: Latency,
    /// In the order of [`Self::REASONS`].
    pub(super) refused: [u64; Self::REASONS.len()],
}

impl Sends {
    pub(super) const REASONS: [&str; 4] = ["unavailable", "no-permission", "no-topic", "illegal"];

    pub(super) fn refuse(&mut self, code: i32) {
        let reason = match code {
            response::SERVICE_NOT_AVAILABLE | response::SYSTEM_ERROR => 0,
            response::NO_PERMISSION => 1,
            response::TOPIC_NOT_EXIST => 2,
            _ => 3,
        };
        self.refused[reason] += 1;
    }
}
