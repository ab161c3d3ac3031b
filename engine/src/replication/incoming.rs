//! A log file that a follower is receiving. Its records are checked and indexed as they come, so
//! that neither sealing nor a promotion has to read them again.

use std::sync::Arc;

use crate::disk::{
    self, Access, BLOCK_BYTES, Blocks, File, MAX_WRITE_BYTES, block_ceil, block_floor,
};
use crate::housekeeping::{Kind, free_unused_space, seal};
use crate::index::{Index, Segment, Summary};
use crate::record::{
    Checksum, MARKER_BYTES, MAX_RECORD_BYTES, MIN_RECORD_BYTES, Record, blank_marker,
};
use crate::recovery::scan::{Builder, Scanner};
use crate::{FileStart, Options, Volume};

const AHEAD_BYTES: u64 = 32 << 20;
/// As on the leader, a light write takes zeros along, so that the next ones change no extent.
const ZEROED_AHEAD_BYTES: u64 = 128 << 10;

/// `written <= received`, and the buffer ends at `received`.
pub(super) struct Incoming {
    start: FileStart,
    file: Arc<dyn File>,
    file_bytes: u32,
    buffer: Vec<u8>,
    received: u32,
    written: u32,
    /// The blocks before this have been written, if only with zeros.
    touched: u64,
    allocated: u64,
    is_synced: bool,
    indexer: Indexer,
}

/// Follows a file's records from its start, until one is not intact.
struct Indexer {
    start: FileStart,
    checksum: Checksum,
    builder: Builder,
    /// The intact records end here.
    end: u32,
    has_flaw: bool,
}

impl Indexer {
    fn new(volume: &Volume, start: FileStart) -> Self {
        Self {
            start,
            checksum: volume.checksum(start),
            builder: Builder::default(),
            end: 0,
            has_flaw: false,
        }
    }

    /// `bytes` begin at [`Self::end`]. A record that they hold only in part is left for the next call.
    fn add(&mut self, mut bytes: &[u8]) {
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

    /// Follows the stored records, up to `limit`.
    fn read(&mut self, file: &dyn File, limit: u32) -> disk::Result<()> {
        let mut len = MAX_WRITE_BYTES as u32;
        loop {
            let (from, to) = (self.end, limit.min(self.end.saturating_add(len)));
            if self.has_flaw || from >= to {
                return Ok(());
            }
            let (blocks, at) = Blocks::read(file, from.into()..to.into())?;
            self.add(&blocks[at..][..(to - from) as usize]);
            if to == limit {
                return Ok(());
            }
            if self.end == from {
                len *= 2;
            }
        }
    }
}

/// Returns how far a file holds nothing but intact records.
pub(super) fn intact_bytes(
    volume: &Volume,
    start: FileStart,
    file: &dyn File,
) -> disk::Result<u32> {
    let mut indexer = Indexer::new(volume, start);
    indexer.read(file, file.data_end()?.min(u32::MAX.into()) as u32)?;
    Ok(indexer.end)
}

impl Incoming {
    /// Makes the file, or cuts it to `keep` bytes. Recovery keeps intact records after a gap, so the
    /// cut is durable before anything is written.
    pub(super) fn open(
        volume: &Volume,
        start: FileStart,
        file_bytes: u32,
        keep: u32,
    ) -> disk::Result<Self> {
        let disk = volume.disk();
        for kind in [Kind::QueueIndex, Kind::KeyIndex] {
            if disk.exists(&volume.path(kind, start))? {
                disk.remove(&volume.path(kind, start))?;
                disk.sync_dir(&volume.directory(kind))?;
            }
        }
        let file = disk.create(&volume.path(Kind::Log, start), Access::Direct)?;
        let mut indexer = Indexer::new(volume, start);
        indexer.read(&*file, keep)?;
        let from = match indexer.has_flaw {
            true => block_floor(keep.into()),
            false => block_floor(indexer.end.into()),
        };
        let (blocks, _) = Blocks::read(&*file, from..keep.into())?;
        let buffer = blocks[..keep as usize - from as usize].to_vec();
        if file.stat()?.len > 0 {
            file.set_len(keep.into())?;
            file.sync()?;
        }
        file.set_len(file_bytes.into())?;
        file.sync()?;
        disk.sync_dir(&volume.directory(Kind::Log))?;
        let used = block_ceil(keep.into());
        Ok(Self {
            start,
            file,
            file_bytes,
            buffer,
            received: keep,
            written: keep,
            touched: used,
            allocated: used,
            is_synced: true,
            indexer,
        })
    }

    pub(super) fn received(&self) -> u32 {
        self.received
    }

    pub(super) fn push(&mut self, bytes: &[u8]) -> disk::Result<()> {
        self.buffer.extend_from_slice(bytes);
        self.received += bytes.len() as u32;
        match (self.received - self.written) as usize >= MAX_WRITE_BYTES / 2 {
            true => self.write(),
            false => Ok(()),
        }
    }

    /// Writes what has come since the last call.
    pub(super) fn write(&mut self) -> disk::Result<()> {
        if self.written == self.received {
            return Ok(());
        }
        let (file_bytes, received) = (u64::from(self.file_bytes), u64::from(self.received));
        let needed = block_ceil(received + ZEROED_AHEAD_BYTES).min(file_bytes);
        if self.allocated < needed {
            let end = (needed + AHEAD_BYTES).min(file_bytes);
            self.file.allocate(self.allocated..end)?;
            self.allocated = end;
        }
        let (from, mut end) = (block_floor(self.written.into()), block_ceil(received));
        if end > self.touched && end - from <= 4 * BLOCK_BYTES as u64 {
            end = needed;
        }
        let base = self.received as usize - self.buffer.len();
        let bytes = &self.buffer[from as usize - base..];
        let mut blocks = Blocks::zeroed((end - from) as usize);
        blocks[..bytes.len()].copy_from_slice(bytes);
        self.is_synced = false;
        self.file.write_at(&blocks, from)?;
        (self.written, self.touched) = (self.received, self.touched.max(end));

        let mut still_needed = self.received;
        if !self.indexer.has_flaw {
            self.indexer
                .add(&self.buffer[self.indexer.end as usize - base..]);
            still_needed = self.indexer.end;
        }
        self.buffer
            .drain(..block_floor(still_needed.into()) as usize - base);
        Ok(())
    }

    pub(super) fn sync(&mut self) -> disk::Result<()> {
        self.write()?;
        if !self.is_synced {
            self.file.sync()?;
            self.is_synced = true;
        }
        Ok(())
    }

    /// Seals it where its records end, unless that takes a scan or there are none.
    pub(super) fn seal_early(mut self, volume: &Volume, options: &Options) -> disk::Result<()> {
        self.write()?;
        let end = self.indexer.end;
        if self.indexer.has_flaw || end == 0 {
            return Ok(());
        }
        let summary = self.indexer.builder.index.summary(end);
        self.seal(volume, options, summary)
    }

    /// `summary.end` must not lie beyond what was received.
    pub(super) fn seal(
        mut self,
        volume: &Volume,
        options: &Options,
        summary: Summary,
    ) -> disk::Result<()> {
        let (start, end) = (self.start, summary.end);
        self.write()?;
        if self.received > end {
            // The bytes after the end were never acknowledged, and are not in the leader's file.
            self.file.set_len(end.into())?;
            self.file.sync()?;
            self.file.set_len(self.file_bytes.into())?;
        }
        // The indexes must never be durable before the records. An imported file gets its marker here too.
        let (mut blocks, at) = Blocks::read(&*self.file, end.into()..(end + MARKER_BYTES).into())?;
        blocks[at..][..MARKER_BYTES as usize].copy_from_slice(&blank_marker(self.file_bytes - end));
        self.file.write_at(&blocks, block_floor(end.into()))?;
        self.file.sync()?;
        let index = match self.indexer.end == end && volume.imported(start).is_none() {
            true => self.indexer.builder.index,
            false => {
                Scanner::new(&*self.file, start, options, true)?
                    .of(volume)
                    .run(&|_| None)?
                    .index
            }
        };
        let segment = Segment {
            start,
            log: self.file,
            checksum: self.indexer.checksum,
            index: Index::Memory(Arc::default()),
        };
        seal::seal(volume, &segment, &index, summary, self.file_bytes)?;
        free_unused_space(volume.disk(), segment.log.path(), summary.used_bytes());
        Ok(())
    }
}
