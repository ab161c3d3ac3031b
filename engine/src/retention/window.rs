//! Finds the hours of the day in which expired files are deleted.

use std::ops::Range;

use jiff::ToSpan;
use jiff::tz::TimeZone;

use crate::Timestamp;

const HOUR_MILLIS: i64 = 3_600_000;

#[derive(Clone, Debug)]
pub struct Windows {
    /// They range from 0 to 23, in local time.
    pub hours: Vec<u8>,
    pub zone: TimeZone,
}

impl Windows {
    /// Returns the window that `now` is in, or else the next. Hours that touch make one window.
    ///
    /// An hour that daylight saving skips is taken as the one after it, and one that it repeats
    /// lasts for both, so that every day has its deletion.
    pub fn next(&self, now: Timestamp) -> Option<Range<Timestamp>> {
        let today = self
            .zone
            .to_datetime(jiff::Timestamp::from_millisecond(now.0).ok()?)
            .date();
        let instant = |time| Some(self.zone.to_timestamp(time).ok()?.as_millisecond());
        let mut hours = Vec::new();
        for date in (-1..=1).filter_map(|days| today.checked_add(days.days()).ok()) {
            for &hour in &self.hours {
                let time = date.at(hour as i8, 0, 0, 0);
                let (start, end) = (instant(time)?, instant(time.checked_add(1.hour()).ok()?)?);
                hours.push(Timestamp(start)..Timestamp(end.max(start + HOUR_MILLIS)));
            }
        }
        hours.sort_by_key(|hour| hour.start);
        let ahead = hours.into_iter().filter(|hour| hour.end > now);
        ahead.reduce(|window, hour| match hour.start <= window.end {
            true => window.start..window.end.max(hour.end),
            false => window,
        })
    }
}
