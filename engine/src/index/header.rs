//! Encodes the 64 bytes that begin both kinds of index file.

use bytemuck::{Pod, Zeroable};

use super::Summary;
use crate::disk::{self, Blocks, File};
use crate::{FileStart, Timestamp};

const VERSION: u32 = 1;
pub(super) const HEADER_BYTES: usize = size_of::<Header>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    magic: [u8; 4],
    version: u32,
    file_start: u64,
    oldest: i64,
    newest: i64,
    end: u32,
    /// This is the CRC-32 of the log file's first block, so that no other file's index is taken for it.
    pub(super) fingerprint: u32,
    pub(super) entries: u32,
    pub(super) directory_bytes: u32,
    pub(super) directory_crc: u32,
    reserved: [u32; 2],
    crc: u32,
}

/// Returns the fingerprint in an index's header, unchecked.
pub(crate) fn claimed_fingerprint(file: &dyn File) -> disk::Result<u32> {
    let (block, _) = Blocks::read(file, 0..HEADER_BYTES as u64)?;
    Ok(bytemuck::pod_read_unaligned::<Header>(&block[..HEADER_BYTES]).fingerprint)
}

impl Header {
    pub(super) fn new(
        magic: [u8; 4],
        start: FileStart,
        fingerprint: u32,
        summary: Summary,
    ) -> Self {
        Self {
            magic,
            version: VERSION,
            file_start: start.0,
            oldest: summary.oldest.0,
            newest: summary.newest.0,
            end: summary.end,
            fingerprint,
            ..Self::zeroed()
        }
    }

    /// Returns `None` if it is damaged, of another version or another file's: the index is then
    /// rebuilt.
    pub(super) fn read(
        file: &dyn File,
        magic: [u8; 4],
        start: FileStart,
        fingerprint: u32,
    ) -> disk::Result<Option<Self>> {
        let (block, _) = Blocks::read(file, 0..HEADER_BYTES as u64)?;
        let header: Self = bytemuck::pod_read_unaligned(&block[..HEADER_BYTES]);
        let ours = (
            header.magic,
            header.version,
            header.file_start,
            header.fingerprint,
        ) == (magic, VERSION, start.0, fingerprint);
        Ok((ours && header.crc == header.checksum()).then_some(header))
    }

    pub(super) fn to_bytes(mut self) -> [u8; HEADER_BYTES] {
        self.crc = self.checksum();
        bytemuck::cast(self)
    }

    pub(super) fn summary(&self) -> Summary {
        Summary {
            end: self.end,
            oldest: Timestamp(self.oldest),
            newest: Timestamp(self.newest),
        }
    }

    fn checksum(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..HEADER_BYTES - 4])
    }
}
