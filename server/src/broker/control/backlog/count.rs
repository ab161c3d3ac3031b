//! Counts the messages of a range that a filter admits, with a bounded number of small reads.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ullage_engine::deferred::LogReader;
use ullage_engine::record::Record;
use ullage_engine::record::properties::{TAGS, tag_hash};
use ullage_engine::{Filter, Listed, QueueKey, QueueOffset, ReadError, ReadRequest};

use super::facts::Facts;
use crate::broker::groups::Wanted;

/// One read is no more work for a shard than one pull: so many index entries, or so many records.
const ENTRIES_OF_READ: u32 = 4096;
const RECORDS_OF_READ: u32 = 256;
/// The reads that all queues share, and the most for one. Each queue gets one at least.
const TAG_READS: (usize, usize) = (1024, 64);
const SQL_READS: (usize, usize) = (256, 16);

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub(super) matches: u64,
    pub(super) first: Option<Listed>,
    pub(super) sampled: bool,
}

/// Ranges that begin at one offset and end at different ones are remembered apart.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(super) enum Purpose {
    Backlog,
    AtRisk,
    Handed,
}

/// Each count of the last round with where it ended, so that a backlog that stands still is read
/// only where it has grown.
pub(super) type Counts = HashMap<Key, (QueueOffset, Count)>;
type Key = (QueueKey, Option<Wanted>, QueueOffset, Purpose);

/// One round of counting.
pub(super) struct Counter<'a, P> {
    log: &'a P,
    earlier: Counts,
    counted: RefCell<Counts>,
    tag_reads: u64,
    sql_reads: u64,
}

impl<'a, P: LogReader> Counter<'a, P> {
    pub(super) fn new(log: &'a P, earlier: Counts, all: &[Facts]) -> Self {
        let share = |(shared, most): (usize, usize), is_kind: fn(&Filter) -> bool| {
            let of_kind = all.iter().filter(|facts| is_kind(&facts.filter));
            let queues = of_kind.flat_map(|facts| &facts.queues);
            let unread = queues.filter(|queue| queue.from < queue.end).count();
            (shared / unread.max(1)).clamp(1, most) as u64
        };
        Self {
            log,
            earlier,
            counted: RefCell::default(),
            tag_reads: share(TAG_READS, |it| matches!(it, Filter::TagHashes(_))),
            sql_reads: share(SQL_READS, |it| matches!(it, Filter::Content(_))),
        }
    }

    pub(super) fn finish(self) -> Counts {
        self.counted.into_inner()
    }

    /// Where the log cannot be read just now, every message is taken to match, as an estimate.
    pub(super) async fn count(
        &self,
        facts: &Facts,
        queue: u32,
        range: Range<QueueOffset>,
        purpose: Purpose,
    ) -> Count {
        if range.is_empty() {
            return Count::default();
        }
        let queue = QueueKey::new(Arc::clone(&facts.topic), queue);
        let key = (queue.clone(), facts.wanted.clone(), range.start, purpose);
        let known = self.earlier.get(&key).filter(|(end, _)| *end <= range.end);
        let (from, known) = known.copied().unwrap_or((range.start, Count::default()));
        let more = match &facts.filter {
            Filter::All if known.first.is_some() => Ok(Count {
                matches: range.end - from,
                ..known
            }),
            filter => self.read(&queue, filter, from..range.end).await,
        };
        let Ok(more) = more else {
            return Count {
                matches: known.matches + (range.end - from),
                sampled: true,
                ..known
            };
        };
        let count = Count {
            matches: known.matches + more.matches,
            first: known.first.or(more.first),
            sampled: known.sampled || more.sampled,
        };
        self.counted.borrow_mut().insert(key, (range.end, count));
        count
    }

    /// When the reads cannot cover the range, each stands for an equal share of what is left.
    async fn read(
        &self,
        queue: &QueueKey,
        filter: &Filter,
        Range { mut start, end }: Range<QueueOffset>,
    ) -> Result<Count, ReadError> {
        let mut reads_left = match filter {
            Filter::All => 1,
            Filter::TagHashes(_) => self.tag_reads,
            Filter::Content(_) => self.sql_reads,
        };
        let mut count = Count::default();
        while start < end && reads_left > 0 {
            let (mut matches, next) = self.look(queue, filter, start..end).await?;
            matches.retain(|it| it.offset < end);
            let seen = (next.min(end) - start).max(1);
            let share = seen.max((end - start).div_ceil(reads_left));
            count.first = count.first.or(matches.first().copied());
            if matches!(filter, Filter::All) {
                count.matches += share;
            } else {
                count.matches += (matches.len() as f64 * share as f64 / seen as f64).round() as u64;
                count.sampled |= share > seen;
            }
            (start, reads_left) = (start + share, reads_left - 1);
        }
        Ok(count)
    }

    /// The matches that one read finds, and where it stopped.
    async fn look(
        &self,
        queue: &QueueKey,
        filter: &Filter,
        range: Range<QueueOffset>,
    ) -> Result<(Vec<Listed>, QueueOffset), ReadError> {
        let up_to = |most: u32| (range.end - range.start).min(most.into()) as u32;
        let listing = |most| ReadRequest {
            filter: filter.clone(),
            ..ReadRequest::listing(queue.clone(), range.start, up_to(most))
        };
        let request = match filter {
            Filter::All => listing(1),
            Filter::TagHashes(_) => listing(ENTRIES_OF_READ),
            Filter::Content(_) => {
                ReadRequest::new(queue.clone(), range.start, up_to(RECORDS_OF_READ))
            }
        };
        let mut found = self.log.read(request).await?;
        // SQL is evaluated here, to spare the shard.
        if let Filter::Content(admits) = filter {
            let records = Record::all(&found.records).filter(|record| admits(record));
            found.listed.extend(records.map(|record| Listed {
                offset: record.queue_offset(),
                log_offset: record.log_offset(),
                time: record.stored_at(),
                size: record.bytes().len() as u32,
                tag_hash: record.property(TAGS).map_or(0, tag_hash),
            }));
        }
        Ok((found.listed, found.next))
    }
}
