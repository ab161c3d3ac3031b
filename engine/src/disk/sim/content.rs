//! Holds a simulated file's bytes: what a read sees, and what would outlive the power.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::disk::{BLOCK_BYTES, SECTOR_BYTES};

const BLOCK: u64 = BLOCK_BYTES as u64;

#[derive(Default)]
pub(super) struct Content {
    current: Image,
    durable: Image,
    /// This has each version of each sector written since it was last synced, oldest first.
    unsynced: Vec<(u64, [u8; SECTOR_BYTES])>,
    allocated_blocks: BTreeSet<u64>,
    /// This says where the sectors that cannot be read begin.
    bad_sectors: BTreeSet<u64>,
}

/// This is a file of `len` bytes, which are zeros beyond `bytes`.
#[derive(Clone, Default)]
struct Image {
    bytes: Vec<u8>,
    len: u64,
}

impl Image {
    fn read(&self, buffer: &mut [u8], at: u64) {
        let stored = self.bytes.get(at as usize..).unwrap_or_default();
        let len = stored.len().min(buffer.len());
        buffer[..len].copy_from_slice(&stored[..len]);
        buffer[len..].fill(0);
    }

    fn write(&mut self, bytes: &[u8], at: u64) {
        let end = at as usize + bytes.len();
        if self.bytes.len() < end {
            self.bytes
                .extend_from_slice(&vec![0; end - self.bytes.len()]);
        }
        self.bytes[at as usize..end].copy_from_slice(bytes);
    }

    fn set_len(&mut self, len: u64) {
        self.bytes.truncate(len as usize);
        self.len = len;
    }
}

fn blocks(range: Range<u64>) -> Range<u64> {
    range.start / BLOCK..range.end.div_ceil(BLOCK)
}

impl Content {
    pub(super) fn len(&self) -> u64 {
        self.current.len
    }

    pub(super) fn data_end(&self) -> u64 {
        self.current.bytes.len() as u64
    }

    pub(super) fn allocated_bytes(&self) -> u64 {
        self.allocated_blocks.len() as u64 * BLOCK
    }

    pub(super) fn unallocated_bytes(&self, range: Range<u64>) -> u64 {
        blocks(range)
            .filter(|block| !self.allocated_blocks.contains(block))
            .count() as u64
            * BLOCK
    }

    pub(super) fn allocate(&mut self, range: Range<u64>) {
        self.current.len = self.current.len.max(range.end);
        self.allocated_blocks.extend(blocks(range));
    }

    pub(super) fn punch(&mut self, range: Range<u64>) {
        let end = range.end.min(self.data_end());
        self.write(
            &vec![0; end.saturating_sub(range.start) as usize],
            range.start.min(end),
        );
        self.allocated_blocks
            .retain(|block| !range.contains(&(block * BLOCK)));
    }

    pub(super) fn set_len(&mut self, len: u64) {
        self.current.set_len(len);
        self.bad_sectors.split_off(&len);
        self.allocated_blocks.split_off(&len.div_ceil(BLOCK));
    }

    pub(super) fn read(&self, buffer: &mut [u8], at: u64) {
        self.current.read(buffer, at);
    }

    pub(super) fn write(&mut self, bytes: &[u8], at: u64) {
        self.current.write(bytes, at);
        let first = at - at % SECTOR_BYTES as u64;
        for start in (first..at + bytes.len() as u64).step_by(SECTOR_BYTES) {
            self.bad_sectors.remove(&start);
            let mut sector = [0; SECTOR_BYTES];
            self.current.read(&mut sector, start);
            self.unsynced.push((start, sector));
        }
    }

    pub(super) fn sync(&mut self, range: Range<u64>) {
        for (at, sector) in self.unsynced.extract_if(.., |(at, _)| range.contains(at)) {
            self.durable.write(&sector, at);
        }
        self.durable.set_len(self.current.len);
    }

    /// Each unsynced change survives with the given chance.
    pub(super) fn lose_unsynced(&mut self, random: &mut fastrand::Rng, chance: f64) {
        if self.unsynced.is_empty() && self.current.len == self.durable.len {
            return;
        }
        for (at, sector) in self.unsynced.drain(..) {
            if random.f64() < chance {
                self.durable.write(&sector, at);
            }
        }
        let len = if random.f64() < chance {
            self.current.len
        } else {
            self.durable.len
        };
        self.durable.set_len(len);
        self.current = self.durable.clone();
        self.set_len(len);
    }

    /// Changes every version of one byte, and makes nothing durable.
    pub(super) fn flip(&mut self, at: u64, mask: u8) {
        let images = [&mut self.current, &mut self.durable];
        let stored = images.map(|image| image.bytes.get_mut(at as usize));
        let unsynced = self
            .unsynced
            .iter_mut()
            .map(|(start, sector)| sector.get_mut(at.checked_sub(*start)? as usize));
        for byte in stored.into_iter().chain(unsynced).flatten() {
            *byte ^= mask;
        }
    }

    pub(super) fn spoil(&mut self, at: u64) {
        self.bad_sectors.insert(at - at % SECTOR_BYTES as u64);
    }

    pub(super) fn heal(&mut self) {
        self.bad_sectors.clear();
    }

    pub(super) fn is_spoilt(&self, range: Range<u64>) -> bool {
        self.bad_sectors.range(range).next().is_some()
    }

    pub(super) fn damage(&mut self, change: impl Fn(&mut [u8])) {
        self.sync(0..u64::MAX);
        change(&mut self.current.bytes);
        self.durable = self.current.clone();
    }
}
