//! Checks and indexes a follower's log file from its start, until a record is not intact.

use crate::disk::{self, Blocks, File, MAX_WRITE_BYTES};
use crate::index::FileIndex;
use crate::record::{Checksum, MAX_RECORD_BYTES, MIN_RECORD_BYTES, Record};
use crate::recovery::scan::Builder;
use crate::{FileStart, Volume};

pub(super) struct Indexer {
    pub(super) start: FileStart,
    checksum: Checksum,
    builder: Builder,
    end: u32,
    has_flaw: bool,
}

impl Indexer {
    pub(super) fn new(volume: &Volume, start: FileStart) -> Self {
        Self {
            start,
            checksum: volume.checksum(start),
            builder: Builder::default(),
            end: 0,
            has_flaw: false,
        }
    }

    /// Follows the records that are stored.
    pub(super) fn read(volume: &Volume, start: FileStart, file: &dyn File) -> disk::Result<Self> {
        let (mut indexer, mut len) = (Self::new(volume, start), MAX_WRITE_BYTES as u32);
        let limit = file.data_end()?.min(u32::MAX.into()) as u32;
        while !indexer.has_flaw && indexer.end < limit {
            let (from, to) = (indexer.end, limit.min(indexer.end.saturating_add(len)));
            let (blocks, at) = Blocks::read(file, from.into()..to.into())?;
            indexer.add(&blocks[at..][..(to - from) as usize]);
            if to == limit {
                break;
            }
            if indexer.end == from {
                len *= 2;
            }
        }
        Ok(indexer)
    }

    /// Returns where the intact records end.
    pub(super) fn end(&self) -> u32 {
        self.end
    }

    /// Says whether something that is no intact record follows them.
    pub(super) fn has_flaw(&self) -> bool {
        self.has_flaw
    }

    pub(super) fn index(&self) -> &FileIndex {
        &self.builder.index
    }

    /// `bytes` begin at [`Self::end`]. A record that they hold only in part is left for the next call.
    pub(super) fn add(&mut self, mut bytes: &[u8]) {
        while let Some(&size) = bytes.first_chunk().filter(|_| !self.has_flaw) {
            let size = u32::from_be_bytes(size) as usize;
            let is_plausible = (MIN_RECORD_BYTES as usize..=MAX_RECORD_BYTES).contains(&size);
            if is_plausible && size > bytes.len() {
                return;
            }
            let record = is_plausible
                .then(|| Record::verified(bytes, self.start.at(self.end), self.checksum));
            match record.flatten() {
                Some(record) => self.builder.add(&record, self.end as usize, true),
                None => return self.has_flaw = true,
            }
            (self.end, bytes) = (self.end + size as u32, &bytes[size..]);
        }
    }

    /// Forgets all that lay beyond `limit`.
    pub(super) fn cut(&mut self, limit: u32) {
        self.has_flaw &= limit > self.end;
        if limit < self.end {
            self.end = self.builder.cut(limit);
        }
    }
}
