//! Stores the key index: a block for the header, then blocks of entries sorted by hash.

use std::sync::Arc;

use super::header::Header;
use super::{FileIndex, KeyEntry, Summary};
use crate::FileStart;
use crate::disk::{self, BLOCK_BYTES, BlockWriter, Blocks, File};

const MAGIC: [u8; 4] = *b"ULLK";
/// A block ends with its number and its CRC-32, in the room of one entry.
const BLOCK_ENTRIES: usize = BLOCK_BYTES / size_of::<KeyEntry>() - 1;
const CRC_AT: usize = BLOCK_BYTES - 4;

#[derive(Clone)]
pub(crate) struct KeyFile {
    pub(crate) file: Arc<dyn File>,
    entries: usize,
    fingerprint: u32,
}

pub(crate) fn write(
    file: &dyn File,
    start: FileStart,
    fingerprint: u32,
    index: &FileIndex,
    summary: Summary,
) -> disk::Result<()> {
    let mut keys = index.keys.clone();
    keys.sort_unstable();
    keys.dedup();
    let mut header = Header::new(MAGIC, start, fingerprint, summary);
    header.entries = keys.len() as u32;

    let mut out = BlockWriter::new(file);
    out.put(&block_of(&header.to_bytes()))?;
    for (entries, number) in keys.chunks(BLOCK_ENTRIES).zip(0..) {
        let mut block = block_of(bytemuck::cast_slice(entries));
        block[CRC_AT - 4..CRC_AT].copy_from_slice(&(number ^ fingerprint).to_le_bytes());
        let crc = crc32fast::hash(&block[..CRC_AT]);
        block[CRC_AT..].copy_from_slice(&crc.to_le_bytes());
        out.put(&block)?;
    }
    out.finish()
}

fn block_of(bytes: &[u8]) -> [u8; BLOCK_BYTES] {
    let mut block = [0; BLOCK_BYTES];
    block[..bytes.len()].copy_from_slice(bytes);
    block
}

/// Returns `None` if the header is damaged. Blocks are checked as they are read.
pub(crate) fn load(
    file: Arc<dyn File>,
    start: FileStart,
    fingerprint: u32,
) -> disk::Result<Option<KeyFile>> {
    let header = Header::read(&*file, MAGIC, start, fingerprint)?;
    Ok(header.map(|header| KeyFile {
        file,
        entries: header.entries as usize,
        fingerprint,
    }))
}

impl KeyFile {
    /// Returns the positions listed under `hash` that are below `before`: the last `limit` of them,
    /// newest first. Returns `None` if a block is damaged.
    pub(crate) fn find(
        &self,
        hash: u32,
        before: u32,
        limit: usize,
    ) -> disk::Result<Option<Vec<u32>>> {
        let bound = KeyEntry {
            hash,
            position: before,
        };
        let (mut low, mut high) = (0, self.blocks());
        while low < high {
            let middle = (low + high) / 2;
            match self.block(middle)? {
                None => return Ok(None),
                Some(entries) if entries[0] < bound => low = middle + 1,
                Some(_) => high = middle,
            }
        }
        let mut positions = Vec::new();
        for number in (0..low).rev() {
            let Some(entries) = self.block(number)? else {
                return Ok(None);
            };
            let matching = entries
                .iter()
                .rev()
                .filter(|entry| entry.hash == hash && **entry < bound);
            positions.extend(matching.map(|entry| entry.position));
            if entries[0].hash != hash || positions.len() >= limit {
                break;
            }
        }
        positions.truncate(limit);
        Ok(Some(positions))
    }

    pub(crate) fn blocks(&self) -> usize {
        self.entries.div_ceil(BLOCK_ENTRIES)
    }

    /// Returns the entries of a block, unless it is damaged.
    pub(crate) fn decode<'a>(&self, block: &'a [u8], number: usize) -> Option<&'a [KeyEntry]> {
        let intact = block[CRC_AT - 4..CRC_AT] == (number as u32 ^ self.fingerprint).to_le_bytes()
            && block[CRC_AT..] == crc32fast::hash(&block[..CRC_AT]).to_le_bytes();
        let count = (self.entries - number * BLOCK_ENTRIES).min(BLOCK_ENTRIES);
        intact.then(|| &bytemuck::cast_slice(block)[..count])
    }

    fn block(&self, number: usize) -> disk::Result<Option<Vec<KeyEntry>>> {
        let (block, _) = Blocks::read(&*self.file, block_at(number)..block_at(number + 1))?;
        Ok(self.decode(&block, number).map(<[_]>::to_vec))
    }
}

/// Returns where a block of entries begins.
pub(crate) fn block_at(number: usize) -> u64 {
    ((number + 1) * BLOCK_BYTES) as u64
}
