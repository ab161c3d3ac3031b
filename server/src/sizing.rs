//! The sums that size a consumer group. Rates are messages a second, and times are seconds.

/// The most that RocketMQ's Java client takes for `consumeThreadMin`.
pub(crate) const MAX_THREADS_OF_NODE: u64 = 1000;

/// Rounds up, but not for the dust of binary fractions: 30 × 0.1 is 3.
pub(crate) fn at_least(amount: f64) -> u64 {
    ((amount * (1.0 - 1e-12)).ceil() as u64).max(1)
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
