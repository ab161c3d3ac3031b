//! Keeps latency by when each send was due, so that phases can be marked out afterwards.

use std::ops::Range;
use std::time::Duration;

use super::progress::DeletionProgress;
use crate::report::deletion::{Deletion, Phase, Point};
use crate::statistics::Latencies;

const SLOTS_PER_SECOND: usize = 4;
pub(super) const SLOT: Duration = Duration::from_millis(1000 / SLOTS_PER_SECOND as u64);
/// A broker unmaps, seals or renames a file before any of it is seen to be freed.
const LEAD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Timeline {
    slots: Vec<Slot>,
}

struct Slot {
    latency: Latencies,
    refused: u64,
}

pub(super) fn slots_covering(time: Duration) -> usize {
    time.as_nanos().div_ceil(SLOT.as_nanos()) as usize
}

fn slot_at(time: Duration) -> usize {
    (time.as_nanos() / SLOT.as_nanos()) as usize
}

impl Timeline {
    pub(super) fn record(&mut self, due: Duration, latency: Duration) {
        self.slot(due).latency.record(latency);
    }

    pub(super) fn record_refusal(&mut self, due: Duration) {
        self.slot(due).refused += 1;
    }

    /// The request was made as `request_slot` began, and "before" ends one slot earlier.
    pub(super) fn divide(
        &self,
        request_slot: usize,
        progress: &DeletionProgress,
        tail: Duration,
        free_space_gained_bytes: i64,
    ) -> Deletion {
        let (request, span) = (SLOT * request_slot as u32, progress.span());
        let waiting = request_slot - 1;
        let during = slot_at((request + span.start).saturating_sub(LEAD)).max(waiting);
        let after = slots_covering(request + span.end + tail);
        let point = |(index, slot): (usize, &Slot)| Point {
            at: (index as f64 - request_slot as f64) * SLOT.as_secs_f64(),
            messages: slot.latency.count(),
            refused: slot.refused,
            latency_us: slot.latency.percentiles(),
            freed_bytes: progress.freed_by((SLOT * (index as u32 + 1)).saturating_sub(request)),
        };
        Deletion {
            began_at: span.start.as_secs_f64(),
            seconds: (span.end - span.start).as_secs_f64(),
            longest_pause_seconds: progress.longest_pause().as_secs_f64(),
            freed_bytes: progress.freed_by(Duration::MAX),
            free_space_gained_bytes,
            before: self.phase(0..waiting),
            waiting: self.phase(waiting..during),
            during: self.phase(during..after),
            after: self.phase(after..usize::MAX),
            series: self.slots.iter().enumerate().map(point).collect(),
        }
    }

    fn phase(&self, range: Range<usize>) -> Phase {
        let end = range.end.min(self.slots.len());
        let slots = &self.slots[range.start.min(end)..end];
        let all = Slot::sum(slots);
        let seconds = slots.windows(slots.len().clamp(1, SLOTS_PER_SECOND));
        let p99s = seconds.filter_map(|second| Some(Slot::sum(second).latency.percentiles()?.p99));
        Phase {
            seconds: slots.len() as f64 * SLOT.as_secs_f64(),
            messages: all.latency.count(),
            refused: all.refused,
            latency_us: all.latency.percentiles(),
            worst_second_p99_us: p99s.max(),
        }
    }

    fn slot(&mut self, due: Duration) -> &mut Slot {
        let index = slot_at(due);
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, Slot::new);
        }
        &mut self.slots[index]
    }
}

impl Slot {
    fn new() -> Self {
        Self {
            // With three digits, each of thousands of slots could take 100 KiB.
            latency: Latencies::with_digits(2),
            refused: 0,
        }
    }

    fn sum(slots: &[Self]) -> Self {
        slots.iter().fold(Self::new(), |mut sum, slot| {
            sum.latency.add(&slot.latency);
            sum.refused += slot.refused;
            sum
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::progress::tests::follow;
    use super::*;

    const QUICK: u64 = 100;
    const SLOW: u64 = 200;

    /// A send each millisecond, the request at 10.25 s, and slow sends in `stall`.
    fn run(seconds: u64, stall: Range<u64>, freed_kib: fn(u64) -> u64) -> Deletion {
        let mut timeline = Timeline::default();
        for due in 0..seconds * 1000 {
            let micros = if stall.contains(&due) { SLOW } else { QUICK };
            timeline.record(Duration::from_millis(due), Duration::from_micros(micros));
        }
        timeline.record_refusal(Duration::from_secs(20));
        timeline.divide(41, &follow(freed_kib).unwrap(), Duration::from_secs(6), 0)
    }

    fn p99(phase: &Phase) -> u64 {
        phase.latency_us.as_ref().unwrap().p99
    }

    #[test]
    fn a_late_burst_is_charged_with_the_next_commit_and_not_credited_with_the_wait() {
        let result = run(30, 23_000..23_200, |now| if now < 8 { 0 } else { 1024 });
        let phases = [
            &result.before,
            &result.waiting,
            &result.during,
            &result.after,
        ];
        assert_eq!(phases.map(|phase| phase.seconds), [10.0, 6.25, 8.0, 5.75]);
        assert_eq!(phases.map(p99), [QUICK, QUICK, SLOW, QUICK]);
        assert_eq!(phases.map(|phase| phase.refused), [0, 0, 1, 0]);
        assert_eq!((result.began_at, result.seconds), (7.0, 1.0));
        let first_freed = result.series.iter().find(|point| point.freed_bytes > 0);
        assert_eq!(
            (result.series[0].at, first_freed.unwrap().at),
            (-10.25, 7.75)
        );
    }

    #[test]
    fn a_stall_that_a_long_deletion_dilutes_shows_in_the_worst_second() {
        let result = run(82, 10_200..10_400, |now| now.min(60) * 1024);
        assert_eq!(
            (result.waiting.seconds, result.during.seconds),
            (0.0, 66.25)
        );
        assert_eq!(result.before.worst_second_p99_us, Some(QUICK));
        assert_eq!(p99(&result.during), QUICK);
        assert_eq!(result.during.worst_second_p99_us, Some(SLOW));
    }
}
