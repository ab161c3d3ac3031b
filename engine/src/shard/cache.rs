//! Holds ranges of log and index files that were read through the ring, and those on their way.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use super::descriptors::DiskRead;
use crate::FileStart;
use crate::disk::{BLOCK_BYTES, Blocks, DiskError, File, MAX_READS_IN_FLIGHT, block_floor};

/// Reads and appends share the device. With no more than this ahead of it, an append hardly waits.
const MAX_BYTES_IN_FLIGHT: usize = 2 << 20;
/// The same goes for many short reads, which a shard that is also writing keeps to a few.
const READS_BESIDE_WRITES: RangeInclusive<usize> = 3..=8;
/// Fewer keep a quick disk busy, so it gets one for each such span that its quickest read took.
const LATENCY_FOR_EACH_READ: Duration = Duration::from_micros(12);
/// Beyond this many loads in line, nothing is read ahead.
const CROWDED_LOADS: usize = 1024;
/// Extents may overlap, so the one that begins nearest is not always the one that covers a range.
const EXTENTS_TRIED: usize = 4;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Source {
    Log(FileStart),
    Index(FileStart),
}

pub(super) type LoadId = u64;

/// The oldest extent is dropped first when it is full.
pub(super) struct Cache {
    extents: BTreeMap<Key, Extent>,
    oldest_first: VecDeque<Key>,
    bytes: usize,
    capacity_bytes: usize,
    loads: BTreeMap<LoadId, Load>,
    unstarted: VecDeque<LoadId>,
    bytes_in_flight: usize,
    next_id: LoadId,
    /// This creeps up with each slower read, so that one freak does not count for ever.
    quickest_read: Duration,
}

struct Load {
    key: Key,
    file: Arc<dyn File>,
    unit: usize,
    started_at: Duration,
}

/// `start` is a sector's boundary. `end` is exact: an open file's bytes beyond it may still change.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
struct Key {
    source: Source,
    start: u64,
    end: u64,
}

enum Extent {
    Loading(LoadId),
    Ready(Blocks),
}

pub(super) enum Lookup<'a> {
    /// This is the range, and whatever follows it in the same extent.
    Ready(&'a [u8]),
    Loading(LoadId),
    Absent,
}

impl Cache {
    pub(super) fn new(capacity_bytes: usize) -> Self {
        Self {
            extents: BTreeMap::new(),
            oldest_first: VecDeque::new(),
            bytes: 0,
            capacity_bytes,
            loads: BTreeMap::new(),
            unstarted: VecDeque::new(),
            bytes_in_flight: 0,
            next_id: 0,
            quickest_read: Duration::MAX,
        }
    }

    pub(super) fn get(&self, source: Source, range: Range<u64>) -> Lookup<'_> {
        let nearest = self
            .extents
            .range(
                ..=Key {
                    source,
                    start: range.start,
                    end: u64::MAX,
                },
            )
            .rev();
        // A load in blocks must be found behind any number of loads in sectors, or it would repeat.
        let block = block_floor(range.start);
        let covering = (0..)
            .zip(nearest)
            .take_while(|(nth, (key, _))| {
                *nth < EXTENTS_TRIED || key.source == source && key.start >= block
            })
            .map(|(_, extent)| extent)
            .filter(|(key, _)| key.source == source && key.end >= range.end);
        let mut lookup = Lookup::Absent;
        for (key, extent) in covering {
            match extent {
                Extent::Ready(blocks) => {
                    let (from, to) = (range.start - key.start, key.end - key.start);
                    return Lookup::Ready(&blocks[from as usize..to as usize]);
                }
                Extent::Loading(id) => lookup = Lookup::Loading(*id),
            }
        }
        lookup
    }

    /// Says whether a load would start at once, and would push out nothing that was loaded lately.
    pub(super) fn has_slack(&self) -> bool {
        self.unstarted.is_empty() && self.capacity_bytes >= 4 * MAX_BYTES_IN_FLIGHT
    }

    pub(super) fn is_loading(&self) -> bool {
        !self.loads.is_empty()
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.unstarted.len() >= CROWDED_LOADS
    }

    /// Lines up a read of a range that is not ready, unless one of just that range is on its way.
    pub(super) fn load(
        &mut self,
        source: Source,
        file: &Arc<dyn File>,
        range: Range<u64>,
    ) -> LoadId {
        self.load_in_units(source, file, range, BLOCK_BYTES)
    }

    pub(super) fn load_in_units(
        &mut self,
        source: Source,
        file: &Arc<dyn File>,
        range: Range<u64>,
        unit: usize,
    ) -> LoadId {
        let key = Key {
            source,
            start: range.start - range.start % unit as u64,
            end: range.end,
        };
        if let Some(&Extent::Loading(id)) = self.extents.get(&key) {
            return id;
        }
        let id = self.next_id;
        self.next_id += 1;
        self.discard(key);
        self.extents.insert(key, Extent::Loading(id));
        let load = Load {
            key,
            file: Arc::clone(file),
            unit,
            started_at: Duration::ZERO,
        };
        self.loads.insert(id, load);
        self.unstarted.push_back(id);
        id
    }

    /// Returns the next load, if it may start now.
    pub(super) fn poll_load(&mut self, beside_writes: bool, now: Duration) -> Option<DiskRead> {
        let most = if beside_writes {
            let (least, most) = READS_BESIDE_WRITES.into_inner();
            (self.quickest_read.div_duration_f32(LATENCY_FOR_EACH_READ) as usize).clamp(least, most)
        } else {
            // The last is left for the probe of a bad block.
            MAX_READS_IN_FLIGHT - 1
        };
        let has_room = self.loads.len() - self.unstarted.len() < most
            && self.bytes_in_flight < MAX_BYTES_IN_FLIGHT;
        let id = self.unstarted.pop_front_if(|_| has_room)?;
        let load = self.loads.get_mut(&id).expect("it was lined up");
        load.started_at = now;
        let (key, file, unit) = (load.key, Arc::clone(&load.file), load.unit);
        let buffer = self.buffer_for((key.end - key.start) as usize, unit);
        self.bytes_in_flight += buffer.len();
        Some(DiskRead {
            source: self.is_wanted(key, id).then_some(key.source),
            file,
            at: key.start,
            buffer,
            id,
        })
    }

    /// Returns false if the load's source has been forgotten since it was lined up.
    fn is_wanted(&self, key: Key, id: LoadId) -> bool {
        matches!(self.extents.get(&key), Some(Extent::Loading(wanted)) if *wanted == id)
    }

    /// Makes room now, so that the memory of an extent that goes can serve again. New memory has to
    /// be faulted in and zeroed, which costs more than checking the records in it.
    fn buffer_for(&mut self, len: usize, unit: usize) -> Blocks {
        while self.bytes + self.bytes_in_flight + len > self.capacity_bytes
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            if let Some(mut blocks) = self.discard(oldest)
                && blocks.refit(len, unit)
            {
                return blocks;
            }
        }
        Blocks::in_units(len, unit)
    }

    pub(super) fn place_of(&self, id: LoadId) -> (Source, u64) {
        let Key { source, start, .. } = self.loads[&id].key;
        (source, start)
    }

    pub(super) fn handle_loaded(
        &mut self,
        id: LoadId,
        buffer: Blocks,
        result: Result<usize, Arc<DiskError>>,
        now: Duration,
    ) -> Result<(), Arc<DiskError>> {
        let Load {
            key,
            file,
            started_at,
            ..
        } = self.loads.remove(&id).expect("a load ends once");
        self.bytes_in_flight -= buffer.len();
        if !self.is_wanted(key, id) {
            return Ok(());
        }
        self.extents.remove(&key);
        if (result? as u64) < key.end - key.start {
            let cause = std::io::ErrorKind::UnexpectedEof;
            return Err(Arc::new(DiskError::new("read", file.path(), cause)));
        }
        // A read that ends before the clock is read again says nothing of the disk.
        if now > started_at {
            let crept = self.quickest_read.saturating_add(Duration::from_nanos(10));
            self.quickest_read = crept.min(now - started_at);
        }
        self.bytes += buffer.memory_bytes();
        while self.bytes > self.capacity_bytes
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.discard(oldest);
        }
        self.extents.insert(key, Extent::Ready(buffer));
        self.oldest_first.push_back(key);
        Ok(())
    }

    /// Drops what is held of a file that was retired, or of an index that was replaced.
    pub(super) fn forget(&mut self, source: Source) {
        let all = Key {
            source,
            start: 0,
            end: 0,
        }..Key {
            source,
            start: u64::MAX,
            end: 0,
        };
        for (_, extent) in self.extents.extract_if(all, |_, _| true) {
            if let Extent::Ready(blocks) = extent {
                self.bytes -= blocks.memory_bytes();
            }
        }
        self.oldest_first.retain(|key| key.source != source);
    }

    fn discard(&mut self, key: Key) -> Option<Blocks> {
        let mut ready = self
            .extents
            .extract_if(key..=key, |_, extent| matches!(extent, Extent::Ready(_)));
        let (_, Extent::Ready(blocks)) = ready.next()? else {
            return None;
        };
        self.bytes -= blocks.memory_bytes();
        Some(blocks)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::disk::sim::SimDisk;
    use crate::disk::{Access, Disk};

    #[test]
    fn beside_writes_a_quick_disk_gets_fewer_reads_at_once_than_a_slow_one() {
        let file = (SimDisk::new(1).create(Path::new("/log"), Access::Direct)).unwrap();
        let depth_after = |latency, beside_writes| {
            let (mut cache, took) = (Cache::new(1 << 20), Duration::from_micros(latency));
            for start in (0..200).map(|block| block * 4096) {
                cache.load(Source::Log(FileStart(0)), &file, start..start + 100);
            }
            let DiskRead { id, buffer, .. } = cache.poll_load(beside_writes, took).unwrap();
            cache.handle_loaded(id, buffer, Ok(4096), 2 * took).unwrap();
            std::iter::from_fn(|| cache.poll_load(beside_writes, 2 * took)).count()
        };
        assert_eq!([20, 65, 1000].map(|it| depth_after(it, true)), [3, 5, 8]);
        assert_eq!(depth_after(0, true), 8);
        assert_eq!(depth_after(20, false), MAX_READS_IN_FLIGHT - 1);
    }

    #[test]
    fn a_load_in_blocks_is_found_behind_many_in_sectors() {
        let file = SimDisk::new(1)
            .create(Path::new("/log"), Access::Direct)
            .unwrap();
        let (mut cache, source) = (Cache::new(1 << 20), Source::Log(FileStart(0)));
        for start in (1..7).map(|sector| sector * 512) {
            cache.load_in_units(source, &file, start..start + 100, 512);
        }
        let id = cache.load(source, &file, 3600..3700);
        assert!(matches!(cache.get(source, 3600..3700), Lookup::Loading(found) if found == id));
    }
}
