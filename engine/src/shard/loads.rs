//! Turns the records that a reader wants into few requests to the disk.

use std::ops::Range;

use super::Log;
use super::cache::{Cache, LoadId, Lookup, Source};
use crate::index::{Entry, Segment};

/// No more than this is asked for at a time, gaps included, unless one record is longer.
const MAX_BYTES: u64 = 1 << 20;
/// Reading across a gap this short is cheaper than another request to the device.
const MERGE_GAP_BYTES: u64 = 32 << 10;

pub(super) fn range_of(entry: Entry) -> Range<u64> {
    entry.position.into()..u64::from(entry.position) + u64::from(entry.size)
}

pub(super) fn is_near(end: u64, next: Entry) -> bool {
    (end..=end + MERGE_GAP_BYTES).contains(&next.position.into())
}

/// Says whether the record is neither in memory nor on its way there.
pub(super) fn is_absent(cache: &Cache, entry: Entry, segment: &Segment, log: &Log) -> bool {
    !(log.tail).holds(segment.start, entry.position, entry.size as usize)
        && matches!(
            cache.get(Source::Log(segment.start), range_of(entry)),
            Lookup::Absent
        )
}

/// Loads `first`, and the records that follow for as long as they are absent. Returns the first's load.
pub(super) fn load_neighbours(
    (cache, unit): (&mut Cache, usize),
    first: Range<u64>,
    following: impl Iterator<Item = Entry>,
    segment: &Segment,
    log: &Log,
) -> LoadId {
    let (mut total, mut ranges) = (first.end - first.start, vec![first]);
    for entry in following.take_while(|&entry| is_absent(cache, entry, segment, log)) {
        let (next, last) = (range_of(entry), ranges.last_mut().expect("never empty"));
        let is_near = is_near(last.end, entry);
        total += next.end - if is_near { last.end } else { next.start };
        match (total <= MAX_BYTES, is_near) {
            (false, _) => break,
            (true, true) => last.end = next.end,
            (true, false) => ranges.push(next),
        }
    }
    let mut loads = ranges
        .into_iter()
        .map(|range| cache.load_in_units(Source::Log(segment.start), &segment.log, range, unit));
    let first = loads.next().expect("never empty");
    loads.for_each(drop);
    first
}
