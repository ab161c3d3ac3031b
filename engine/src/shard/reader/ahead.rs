//! Decides which records to load before they are asked for, so that the disk works while a consumer
//! does.

use super::{INDEX_LOAD_ENTRIES, Pause, Read, Reader, Window};
use crate::disk::BLOCK_BYTES;
use crate::index::{Entry, Segment};
use crate::record::Checksum;
use crate::shard::Log;
use crate::shard::cache::{LoadId, Lookup, Source};
use crate::shard::loads::{is_absent, is_near, load_neighbours, range_of};
use crate::shard::queues::Queue;

/// Records are loaded for this many reads like the present one.
const READS_AHEAD: u32 = 8;

impl<R> Reader<R> {
    /// Loads the record that is needed now, with those that will be next.
    pub(super) fn load_records(
        &mut self,
        read: &Read<R>,
        needed: Entry,
        segment: &Segment,
        queue: &Queue,
        log: &Log,
    ) -> Pause {
        let most = read.request.max_messages.saturating_mul(READS_AHEAD);
        let ahead = (!read.narrow && !self.cache.is_crowded())
            .then(|| self.window((&read.request.queue, queue), read.found.next, most, log));
        let ahead = match ahead {
            Some(Ok(Some(window))) => window.entries,
            _ => Vec::new(),
        };
        let ahead = ahead.into_iter().zip(0..).skip(1);
        let wanted = ahead
            .filter(|&(entry, nth)| read.request.admits(read.found.next + nth, entry))
            .map(|(entry, _)| entry);
        let unit = self.unit_for(read, segment);
        let cache = (&mut self.cache, unit);
        Pause::Wait(load_neighbours(
            cache,
            range_of(needed),
            wanted,
            segment,
            log,
        ))
    }

    /// Goes on from the extent that a consumer has reached.
    pub(super) fn read_on(&mut self, read: &Read<R>, queue: &Queue, log: &Log) -> Option<LoadId> {
        let (file, from) = read.loaded_to.filter(|_| read.request.only.is_none())?;
        let following = self.cache.get(Source::Log(file), from..from + 1);
        if !matches!(following, Lookup::Absent) {
            return None;
        }
        let key = (&read.request.queue, queue);
        let window = self
            .window(key, read.found.next, INDEX_LOAD_ENTRIES, log)
            .ok()?;
        let Window {
            segment,
            mut entries,
            ..
        } = window.filter(|it| it.segment.start == file)?;
        entries.retain(|entry| {
            u64::from(entry.position) >= from && read.request.filter.admits_tag(entry.tag_hash)
        });
        let is_absent = |entry: &Entry| is_absent(&self.cache, *entry, segment, log);
        let first = entries.first()?;
        let (range, rest) = if is_near(from, *first) && is_absent(first) {
            // Beginning just where the extent ends leaves out nothing that other queues want.
            (from..range_of(*first).end, &entries[1..])
        } else {
            // Scattered records are topped up once half of those that were loaded are used.
            let most = read.request.max_messages.saturating_mul(READS_AHEAD) as usize;
            let wanted = &entries[..most.min(entries.len())];
            wanted.get(wanted.len() / 2).filter(|it| is_absent(it))?;
            let at = wanted.iter().position(is_absent)?;
            (range_of(wanted[at]), &wanted[at + 1..])
        };
        let unit = self.unit_for(read, segment);
        let cache = (&mut self.cache, unit);
        Some(load_neighbours(
            cache,
            range,
            rest.iter().copied(),
            segment,
            log,
        ))
    }

    /// Damage is judged by whole blocks, and an imported file may be a link to another disk.
    fn unit_for(&self, read: &Read<R>, segment: &Segment) -> usize {
        match read.narrow || segment.checksum == Checksum::Body {
            true => BLOCK_BYTES,
            false => self.read_unit,
        }
    }
}
