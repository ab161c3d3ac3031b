//! How much has come in and gone out, and how fast. Only logic: the shards count, and the control
//! thread gathers.

mod history;
mod latency;
mod meter;
mod meters;

pub(crate) use history::{History, Point};
pub(crate) use latency::Latency;
pub(crate) use meter::{Meter, Span};
pub(crate) use meters::{MAX_METERS, Meters};

use std::ops::{AddAssign, Sub};
use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;

use crate::error::ErrorKind;
use history::Totals;

pub(crate) const TICK: Duration = Duration::from_secs(10);

/// Since the start.
#[derive(Default)]
pub(crate) struct Traffic {
    /// By the topic that the producer named, also where a message waits in another first.
    pub(crate) sent: Meters<Arc<str>>,
    pub(crate) delivered: Meters<Pair>,
    /// What consumers failed, and handed back.
    pub(crate) sent_back: Meters<Pair>,
    /// Its requests are the pulls that were answered with no message.
    pub(crate) missed: Meters<()>,
    pub(crate) sends: Sends,
    pub(crate) history: History,
}

/// A group and a topic.
pub(crate) type Pair = (Arc<str>, Arc<str>);

impl Traffic {
    pub(crate) fn add_sends(&mut self, more: Sends) {
        self.sends.latency += more.latency;
        self.history.latency += more.latency;
        for (count, more) in self.sends.refused.iter_mut().zip(more.refused) {
            *count += more;
        }
    }

    pub(crate) fn totals(&self) -> Totals {
        Totals {
            sent: self.sent.all.total,
            delivered: self.delivered.all.total,
        }
    }

    /// To be called every [`TICK`], with the steady clock and the local date.
    pub(crate) fn tick(&mut self, now: Duration, date: Date) {
        self.sent.tick(now);
        self.delivered.tick(now);
        self.sent_back.tick(now);
        self.missed.tick(now);
        self.history.tick(self.totals(), now, date);
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Flow {
    pub(crate) requests: u64,
    pub(crate) messages: u64,
    /// Of whole records, as they are stored.
    pub(crate) bytes: u64,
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
pub(crate) struct Sends {
    /// From the reading of a send to its acknowledgement.
    pub(crate) latency: Latency,
    /// In the order of [`Self::REASONS`].
    pub(crate) refused: [u64; Self::REASONS.len()],
}

impl Sends {
    pub(crate) const REASONS: [&str; 4] = ["unavailable", "no-permission", "no-topic", "illegal"];

    pub(crate) fn refuse(&mut self, kind: ErrorKind) {
        let reason = match kind {
            ErrorKind::Unavailable | ErrorKind::Failed => 0,
            ErrorKind::Forbidden => 1,
            ErrorKind::NoTopic => 2,
            _ => 3,
        };
        self.refused[reason] += 1;
    }
}
