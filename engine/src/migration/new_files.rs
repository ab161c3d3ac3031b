//! New log files after the source's last, for what is still waiting. Neither broker can be told of
//! every pattern of finished and pending messages, but both can start from an offset.

use std::sync::Arc;

use super::{Destination, log_copy};
use crate::disk::File;
use crate::record::{self, Draft, MARKER_BYTES, MIN_RECORD_BYTES};
use crate::{FileStart, QueueOffset, Timestamp, disk};

const WRITE_BYTES: usize = 1 << 20;

pub(super) struct NewFiles<'a> {
    destination: &'a Destination,
    file_bytes: u32,
    stored_at: Timestamp,
    /// The file that is open, or else the next one.
    start: FileStart,
    open: Option<Arc<dyn File>>,
    /// The bytes just before `end` that are not in the file yet.
    unwritten: Vec<u8>,
    end: u32,
}

impl<'a> NewFiles<'a> {
    pub(super) fn new(
        destination: &'a Destination,
        start: FileStart,
        file_bytes: u32,
        stored_at: Timestamp,
    ) -> Self {
        Self {
            destination,
            file_bytes,
            stored_at,
            start,
            open: None,
            unwritten: Vec::new(),
            end: 0,
        }
    }

    /// Returns false if the record is too long for any file.
    pub(super) fn push(&mut self, mut draft: Draft, offset: QueueOffset) -> disk::Result<bool> {
        let room = |end: u32| (self.file_bytes - end).saturating_sub(MARKER_BYTES) as usize;
        if draft.size() > room(0) {
            return Ok(false);
        }
        if draft.size() > room(self.end) {
            self.close()?;
        }
        self.write(draft.stamp(self.start.at(self.end), offset, self.stored_at))?;
        Ok(true)
    }

    /// Returns the first file that was not used.
    pub(super) fn close(&mut self) -> disk::Result<FileStart> {
        let (end, file_bytes) = (self.end, self.file_bytes);
        self.finish_file(|file| log_copy::close(file, end, file_bytes))?;
        Ok(self.start)
    }

    /// RocketMQ goes on writing in the last file, so that one has no marker and is never a link.
    pub(super) fn leave_open(mut self) -> disk::Result<()> {
        if self.open.is_none() {
            let offset = self.start.at(0);
            self.write(&record::filler(offset, MIN_RECORD_BYTES, self.stored_at))?;
        }
        let file_bytes = self.file_bytes;
        self.finish_file(|file| file.set_len(file_bytes.into()))
    }

    fn write(&mut self, record: &[u8]) -> disk::Result<()> {
        let file = match self.open.take() {
            Some(file) => file,
            None => (self.destination.disk).create_new(&self.destination.log_file(self.start))?,
        };
        self.unwritten.extend(record);
        self.end += record.len() as u32;
        if self.unwritten.len() >= WRITE_BYTES {
            self.flush(&*file)?;
        }
        self.open = Some(file);
        Ok(())
    }

    fn flush(&mut self, file: &dyn File) -> disk::Result<()> {
        file.write_at(
            &self.unwritten,
            u64::from(self.end) - self.unwritten.len() as u64,
        )?;
        self.unwritten.clear();
        Ok(())
    }

    fn finish_file(&mut self, end: impl FnOnce(&dyn File) -> disk::Result<()>) -> disk::Result<()> {
        let Some(file) = self.open.take() else {
            return Ok(());
        };
        self.flush(&*file)?;
        end(&*file)?;
        file.sync()?;
        (self.start.0, self.end) = (self.start.0 + u64::from(self.file_bytes), 0);
        Ok(())
    }
}
