//! Times and durations, as users write and read them.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};

/// Shorter numbers are years, dates or seconds, and as milliseconds would all mean 1970.
const MILLIS_DIGITS: usize = 12;

/// Reads `10m`, `1h30m` or `2d`, in whole milliseconds. A day has 24 hours.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let span = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let millis = span
        .ok()
        .and_then(|span| u64::try_from(span.as_millis()).ok());
    millis
        .filter(|&millis| millis > 0)
        .map(Duration::from_millis)
        .ok_or_else(|| "write a duration of 1ms or more, such as 30s, 10m, 1h30m or 2d".into())
}

/// A point in time, in milliseconds since 1970.
pub(super) fn moment(text: &str) -> Result<i64, String> {
    moment_from(text, Timestamp::now(), TimeZone::system()).ok_or_else(|| {
        "write how long ago (10m, 2d), a local time ('2030-01-31 08:00'), \
         one with its offset (2030-01-31T08:00Z), or milliseconds since 1970"
            .into()
    })
}

fn moment_from(text: &str, now: Timestamp, zone: TimeZone) -> Option<i64> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.parse().ok().filter(|_| text.len() >= MILLIS_DIGITS);
    }
    let time = match duration(text.strip_suffix(" ago").unwrap_or(text)) {
        Ok(ago) => now.saturating_sub(ago),
        Err(_) => text
            .parse()
            .or_else(|_| zone.to_timestamp(text.parse::<civil::DateTime>()?)),
    };
    // Brokers take a negative time for "the end".
    Some(time.ok()?.as_millisecond().max(0))
}

pub(super) fn local(millis: i64, zone: &TimeZone) -> String {
    match Timestamp::from_millisecond(millis) {
        Ok(time) => zone.to_datetime(time).strftime("%F %T%.3f").to_string(),
        Err(_) => millis.to_string(),
    }
}

/// Uses the largest unit that leaves no remainder, so that the text can be typed again.
pub(super) fn exact(duration: Duration) -> String {
    let millis = duration.as_millis();
    let mut units = [
        (86_400_000, "d"),
        (3_600_000, "h"),
        (60_000, "m"),
        (1000, "s"),
    ]
    .into_iter();
    let (size, unit) = units
        .find(|&(size, _)| millis.is_multiple_of(size))
        .unwrap_or((1, "ms"));
    format!("{}{unit}", millis / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_shown_as_they_can_be_typed() {
        for text in ["1ms", "1500ms", "90s", "10m", "36h", "2d"] {
            assert_eq!(exact(duration(text).unwrap()), text);
        }
        for text in ["", "10", "0s", "-1m", "5us", "1 month", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_form_of_a_time_means_the_same() {
        let now: Timestamp = "2030-01-31T08:10Z".parse().unwrap();
        let read = |text: &str| moment_from(text, now, TimeZone::fixed(jiff::tz::offset(2)));
        let meant = now.as_millisecond() - 600_000;
        for text in [
            "10m",
            "10m ago",
            "2030-01-31T08:00Z",
            "2030-01-31 10:00",
            &meant.to_string(),
        ] {
            assert_eq!(read(text), Some(meant), "{text}");
        }
        assert_eq!(read("1969-01-01"), Some(0));
        assert_eq!(["", "2030", "1896076800", "noon"].map(read), [None; 4]);
    }
}
