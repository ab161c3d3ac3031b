//! A log file that a follower is receiving. Its records are checked and indexed as they come, so
//! that neither sealing nor a promotion has to read them again.

use std::sync::Arc;

use super::indexer::Indexer;
use crate::disk::{
    self, Access, BLOCK_BYTES, Blocks, File, MAX_WRITE_BYTES, block_ceil, block_floor,
};
use crate::housekeeping::{Kind, free_unused_space, seal};
use crate::index::{Index, Segment, Summary};
use crate::recovery::scan::Scanner;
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

impl Incoming {
    /// Makes the file, or cuts it to `keep` bytes. Recovery keeps intact records after a gap, so the
    /// cut is durable before anything is written.
    pub(super) fn open(
        volume: &Volume,
        mut indexer: Indexer,
        file_bytes: u32,
        keep: u32,
    ) -> disk::Result<Self> {
        let (disk, start) = (volume.disk(), indexer.start);
        for kind in [Kind::QueueIndex, Kind::KeyIndex] {
            if disk.exists(&volume.path(kind, start))? {
                disk.remove(&volume.path(kind, start))?;
                disk.sync_dir(&volume.directory(kind))?;
            }
        }
        let file = disk.create(&volume.path(Kind::Log, start), Access::Direct)?;
        indexer.cut(keep);
        let from = block_floor(indexer.end().into());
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

    /// Call it with all written. It spares the next session a reading of the file.
    pub(super) fn into_indexer(self) -> Indexer {
        self.indexer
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
        if !self.indexer.has_flaw() {
            self.indexer
                .add(&self.buffer[self.indexer.end() as usize - base..]);
            still_needed = self.indexer.end();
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
        let end = self.indexer.end();
        if self.indexer.has_flaw() || end == 0 {
            return Ok(());
        }
        let index = self.indexer.index();
        let contents = (index.summary(end), index.records());
        self.seal(volume, options, contents).map(drop)
    }

    /// `summary.end` must not lie beyond what was received.
    pub(super) fn seal(
        mut self,
        volume: &Volume,
        options: &Options,
        (summary, records): (Summary, u32),
    ) -> disk::Result<Segment> {
        let (start, end) = (self.start, summary.end);
        self.write()?;
        // What was received after the end was never acknowledged, and the scan below must not see it.
        // An imported file gets its marker here too.
        seal::end_log(&*self.file, end, self.file_bytes)?;
        self.indexer.cut(end);
        let scanned;
        let index = match self.indexer.end() == end && volume.imported(start).is_none() {
            true => self.indexer.index(),
            false => {
                let scan = |was_sealed| {
                    let scanner = Scanner::new(&*self.file, start, options, was_sealed)?;
                    scanner.of(volume).run(&|_| None).map(|scan| scan.index)
                };
                // A gap is a torn write if the leader has left records out, and otherwise damage.
                scanned = match scan(false)? {
                    index if index.records() >= records => index,
                    index => Some(scan(true)?)
                        .filter(|it| it.records() <= records)
                        .unwrap_or(index),
                };
                &scanned
            }
        };
        let segment = Segment {
            start,
            log: self.file,
            checksum: volume.checksum(start),
            index: Index::Memory(Arc::default()),
        };
        let sealed = seal::seal(volume, &segment, index, summary, self.file_bytes)?;
        free_unused_space(volume.disk(), segment.log.path(), summary.used_bytes());
        Ok(sealed.segment)
    }
}
