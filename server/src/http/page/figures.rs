//! Numbers and times, as the page writes them.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::human::human_duration;

/// With commas between thousands.
pub(super) fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Marks a count that was sampled.
pub(super) fn estimate(number: u64, is_sampled: bool) -> String {
    format!("{}{}", if is_sampled { "≈ " } else { "" }, count(number))
}

pub(super) fn rate(per_second: f64) -> String {
    match per_second {
        0.0 => "0".to_owned(),
        ..0.05 => "<0.1".to_owned(),
        ..9.95 => format!("{per_second:.1}"),
        _ => count(per_second.round() as u64),
    }
}

pub(super) fn latency(time: Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        millis @ ..1.0 => format!("{millis:.2} ms"),
        millis @ ..100.0 => format!("{millis:.1} ms"),
        millis @ ..1000.0 => format!("{millis:.0} ms"),
        millis => format!("{:.1} s", millis / 1000.0),
    }
}

/// In the broker's time zone, which is that of `deleteWhen`.
pub(super) fn local(time: Timestamp, format: &str) -> String {
    time.to_zoned_datetime(TimeZone::system())
        .strftime(format)
        .to_string()
}

pub(super) fn seconds(seconds: u64) -> String {
    match seconds {
        0 => "<1s".to_owned(),
        _ => human_duration(Duration::from_secs(seconds)),
    }
}
