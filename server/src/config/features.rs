//! The keys for delays, timers, transactions and the other kinds of message.

use std::time::Duration;

use super::reader::Reader;
use super::value::{Value, boolean, integer, millis, name};

const MAX_LEVELS: usize = 256;
const DAY_SECONDS: u64 = 24 * 3600;
const MAX_DELAY_SECONDS: u64 = 3660 * DAY_SECONDS;

#[derive(Clone, Debug)]
pub(crate) struct Features {
    /// The delays start at level 1, and there is at least one.
    pub(crate) level_delays: Vec<Duration>,
    pub(crate) max_timer_delay: Duration,
    pub(crate) recall: bool,
    pub(crate) transaction_immunity: Duration,
    pub(crate) transaction_check_interval: Duration,
    pub(crate) transaction_max_checks: u32,
    pub(crate) reject_transactions: bool,
    pub(crate) sql_filters: bool,
    pub(crate) lite_pulls: bool,
    /// Whether clients that want to trace are told that they may.
    pub(crate) tracing: bool,
    pub(crate) trace_topic: String,
    pub(crate) makes_trace_topic: bool,
    /// Whether the topics with the cluster's name and with the broker's can be used.
    pub(crate) cluster_topic: bool,
    pub(crate) broker_topic: bool,
    pub(crate) store_replies: bool,
}

impl Features {
    #[rustfmt::skip]
    pub(super) fn read(file: &mut Reader) -> Self {
        Self {
            level_delays: file.get("messageDelayLevel", delay_levels),
            max_timer_delay: Duration::from_secs(file.get("timerMaxDelaySec", integer(1..=MAX_DELAY_SECONDS))),
            recall: file.get("recallMessageEnable", boolean),
            transaction_immunity: file.get("transactionTimeOut", millis(0..=DAY_SECONDS * 1000)),
            transaction_check_interval: file.get("transactionCheckInterval", millis(10..=DAY_SECONDS * 1000)),
            transaction_max_checks: file.get("transactionCheckMax", integer(0..=1_000_000)),
            reject_transactions: file.get("rejectTransactionMessage", boolean),
            sql_filters: file.get("enablePropertyFilter", boolean),
            lite_pulls: file.get("litePullMessageEnable", boolean),
            tracing: file.get("traceOn", boolean),
            trace_topic: file.get("msgTraceTopicName", name),
            makes_trace_topic: file.get("traceTopicEnable", boolean),
            cluster_topic: file.get("clusterTopicEnable", boolean),
            broker_topic: file.get("brokerTopicEnable", boolean),
            store_replies: file.get("storeReplyMessageEnable", boolean),
        }
    }
}

fn delay_levels(value: &mut Value) -> Result<Vec<Duration>, String> {
    let delay = |text: &str| {
        let mut units = [('s', 1), ('m', 60), ('h', 3600), ('d', DAY_SECONDS)].into_iter();
        let (number, unit) =
            units.find_map(|(letter, seconds)| Some((text.strip_suffix(letter)?, seconds)))?;
        let seconds = number.parse::<u64>().ok()?.checked_mul(unit)?;
        (seconds <= MAX_DELAY_SECONDS).then(|| Duration::from_secs(seconds))
    };
    let delays: Option<Vec<_>> = value.text.split_whitespace().map(delay).collect();
    delays
        .filter(|delays| (1..=MAX_LEVELS).contains(&delays.len()))
        .ok_or_else(|| {
            format!("write 1 to {MAX_LEVELS} delays with spaces between, such as 10s 5m 2h 1d")
        })
}
