//! The whole broker's last hour, and its totals at the last two midnights.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::civil::Date;

use super::latency::Latency;
use super::meter::Span;
use super::{Flow, TICK};

const POINTS: usize = 3600 / TICK.as_secs() as usize;

#[derive(Clone, Default)]
pub(crate) struct History {
    /// One for each tick, oldest first.
    pub(crate) points: VecDeque<Point>,
    /// Of the sends since the last point.
    pub(super) latency: Latency,
    /// When that point ended, and the totals then.
    last: (Duration, Totals),
    today: Option<Date>,
    pub(crate) this_morning: Totals,
    pub(crate) yesterday_morning: Totals,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) sent: Flow,
    pub(crate) delivered: Flow,
}

#[derive(Clone, Copy)]
pub(crate) struct Point {
    /// On the steady clock.
    pub(crate) end: Duration,
    pub(crate) sent: Span,
    pub(crate) delivered: Span,
    pub(crate) latency: Latency,
}

impl History {
    pub(super) fn tick(&mut self, totals: Totals, now: Duration, date: Date) {
        let (began, before) = std::mem::replace(&mut self.last, (now, totals));
        let span = |flow| Span {
            flow,
            length: now.saturating_sub(began),
        };
        if self.points.len() == POINTS {
            self.points.pop_front();
        }
        self.points.push_back(Point {
            end: now,
            sent: span(totals.sent - before.sent),
            delivered: span(totals.delivered - before.delivered),
            latency: std::mem::take(&mut self.latency),
        });
        if self.today.replace(date).is_some_and(|today| today != date) {
            self.yesterday_morning = std::mem::replace(&mut self.this_morning, totals);
        }
    }

    /// Of the sends of about the last minute.
    pub(crate) fn recent_latency(&self) -> Latency {
        let mut latency = self.latency;
        let points = self.points.iter().rev().take(60 / TICK.as_secs() as usize);
        points.for_each(|point| latency += point.latency);
        latency
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_an_hour_and_turns_over_at_midnight() {
        let (mut history, mut totals) = (History::default(), Totals::default());
        for tick in 1..=2500 {
            totals.sent.messages += 20;
            let date = jiff::civil::date(2030, 1, 1 + (tick / 1000) as i8);
            history.tick(totals, TICK * tick, date);
        }
        assert_eq!(history.points.len(), 360);
        assert_eq!(history.points[0].sent.messages_per_second(), 2.0);
        let mornings = [history.yesterday_morning, history.this_morning];
        assert_eq!(
            mornings.map(|totals| totals.sent.messages),
            [20_000, 40_000]
        );
    }
}
