//! Makes the rules of the engine's machines from the settings.

use std::time::Duration;

use ullage_engine::Options;
use ullage_engine::deferred::{CheckRules, Rules};

use crate::config::Settings;

/// However short the interval, the last check can be answered for this long. It is RocketMQ's
/// default wait for a first resolution.
const MIN_ANSWER_TIME: Duration = Duration::from_secs(6);
/// RocketMQ dead-letters a half message when it would expire. A short retention must not hasten that.
const MIN_HALF_LIFETIME: Duration = Duration::from_secs(72 * 3600);

pub(crate) fn rules(settings: &Settings, options: &Options) -> Rules {
    let features = &settings.features;
    let (immunity, interval) = (
        features.transaction_immunity,
        features.transaction_check_interval,
    );
    Rules {
        level_delays: features.level_delays.clone(),
        timers_in_memory: (options.shard_memory_bytes * options.shards / 1024).min(1 << 18),
        checks: CheckRules {
            immunity,
            interval,
            answer_time: MIN_ANSWER_TIME.max(immunity).max(interval),
            max_checks: features.transaction_max_checks,
            max_age: MIN_HALF_LIFETIME.max(settings.retention.rules.reserved_time),
        },
    }
}
