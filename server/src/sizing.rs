//! The sums that size a consumer group. Rates are messages a second, and times are seconds.

use std::time::Duration;

use serde::Serialize;

/// What the broker adds: a record's fields, its topic, the usual properties and its index entries.
pub(crate) const STORED_BYTES_OF_MESSAGE: u32 = 270;
/// Above the default `diskMaxUsedSpaceRatio`, deletion no longer waits for its hour.
pub(crate) const USABLE_SHARE_OF_DISK: f64 = 0.75;
/// `consumeThreadMin` in RocketMQ's Java client.
const DEFAULT_THREADS: u64 = 20;
/// The most that RocketMQ's Java client takes for `consumeThreadMin`.
pub(crate) const MAX_THREADS_OF_NODE: u64 = 1000;

/// Rounds up, but not for the dust of binary fractions: 30 × 0.1 is 3.
pub(crate) fn at_least(amount: f64) -> u64 {
    ((amount * (1.0 - 1e-12)).ceil() as u64).max(1)
}

/// A file expires with its newest message, so older ones stay for as long as it was open: until it
/// was full, or an eighth of `keep` and an hour at least. This allows for 1 GiB files on 8 shards.
pub(crate) fn overhang_bytes(rate: f64, message_bytes: u32, keep: Duration) -> u64 {
    let each = f64::from(message_bytes) + f64::from(STORED_BYTES_OF_MESSAGE);
    let open_seconds = (keep.as_secs_f64() / 8.0).max(3600.0);
    ((rate * each * open_seconds) as u64).min(9 << 30)
}

/// The threads that this rate keeps busy.
pub(crate) fn busy_threads(rate: f64, time_each: f64) -> f64 {
    rate * time_each
}

/// The rate that clears a backlog in time while more arrives.
pub(crate) fn rate_to_drain(backlog: u64, rate_in: f64, within: f64) -> f64 {
    rate_in + backlog as f64 / within
}

/// `None` if the backlog never ends.
pub(crate) fn time_to_drain(backlog: u64, rate_in: f64, rate_out: f64) -> Option<f64> {
    match backlog {
        0 => Some(0.0),
        _ => (rate_out > rate_in).then(|| backlog as f64 / (rate_out - rate_in)),
    }
}

#[derive(Clone, Copy, Eq, PartialEq, clap::ValueEnum)]
pub(crate) enum Order {
    /// Any thread takes any message
    None,
    /// Within each queue
    Partitioned,
    /// Over the whole topic, which has one queue
    Global,
}

/// A load that is yet to come.
pub(crate) struct Workload {
    pub(crate) peak_rate: f64,
    pub(crate) time_each: f64,
    /// A node's cores, and the CPU time within `time_each`.
    pub(crate) cpu: Option<(f64, f64)>,
    pub(crate) threads: Option<u64>,
    pub(crate) order: Order,
    /// The average rate, a message's bytes, and how long it is kept.
    pub(crate) stored: Option<(f64, u32, Duration)>,
}

/// The JSON of `ullage size`.
#[derive(Serialize)]
pub(crate) struct Plan {
    pub(crate) keeps_up: bool,
    pub(crate) busy_threads: u64,
    pub(crate) thread_ceiling: Option<u64>,
    pub(crate) threads_each: u64,
    pub(crate) node_rate: f64,
    pub(crate) nodes: u64,
    pub(crate) queues: u64,
    pub(crate) disk_bytes: Option<u64>,
}

impl Workload {
    pub(crate) fn plan(&self) -> Plan {
        let busy_threads = at_least(busy_threads(self.peak_rate, self.time_each));
        let ceiling = |(cores, cpu_time): (f64, f64)| {
            ((cores * self.time_each / cpu_time + 1e-9) as u64).max(1)
        };
        let thread_ceiling = self.cpu.map(ceiling);
        let below = |ceiling: u64| {
            ceiling
                .div_ceil(2)
                .min(busy_threads)
                .min(MAX_THREADS_OF_NODE)
        };
        let threads_each = match self.order {
            Order::Global => 1,
            _ => (self.threads.or(thread_ceiling.map(below))).unwrap_or(DEFAULT_THREADS),
        };
        let working = threads_each.min(thread_ceiling.unwrap_or(threads_each));
        let node_rate = working as f64 / self.time_each;
        let nodes = at_least(self.peak_rate / node_rate);
        // A file that just misses one day's window waits for the next.
        let disk_bytes = self.stored.map(|(rate, bytes, keep)| {
            let each = f64::from(bytes) + f64::from(STORED_BYTES_OF_MESSAGE);
            let log_bytes = rate * each * (keep.as_secs_f64() + 86_400.0);
            ((log_bytes + overhang_bytes(rate, bytes, keep) as f64) / USABLE_SHARE_OF_DISK) as u64
        });
        Plan {
            keeps_up: self.order != Order::Global || nodes == 1,
            busy_threads,
            thread_ceiling,
            threads_each,
            node_rate,
            nodes: if self.order == Order::Global {
                1
            } else {
                nodes
            },
            queues: match self.order {
                Order::None => nodes,
                Order::Partitioned => nodes.saturating_mul(working),
                Order::Global => 1,
            },
            disk_bytes,
        }
    }
}
