//! New log files after the source's last, for what is still waiting. Neither broker can be told of
//! every pattern of finished and pending messages, but both can start from an offset.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use super::{Destination, failed, log_copy};
use crate::record::{self, Draft, MARKER_BYTES, MIN_RECORD_BYTES};
use crate::{FileStart, QueueOffset, Timestamp, disk};

pub(super) struct Appendix<'a> {
    destination: &'a Destination,
    file_bytes: u32,
    stored_at: Timestamp,
    /// The file that is open, or else the next one.
    start: FileStart,
    open: Option<BufWriter<File>>,
    end: u32,
}

impl<'a> Appendix<'a> {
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
            end: 0,
        }
    }

    /// False if the record is too long for any file.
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
        let path = self.path();
        let file = match &mut self.open {
            Some(file) => file,
            None => {
                let file = File::create_new(&path).map_err(failed("create", &path))?;
                self.open.insert(BufWriter::with_capacity(1 << 20, file))
            }
        };
        self.end += record.len() as u32;
        file.write_all(record).map_err(failed("write", &path))
    }

    fn finish_file(&mut self, end: impl FnOnce(&File) -> io::Result<()>) -> disk::Result<()> {
        let Some(mut file) = self.open.take() else {
            return Ok(());
        };
        let finished = file.flush().and_then(|()| end(file.get_ref()));
        finished
            .and_then(|()| file.get_ref().sync_all())
            .map_err(failed("write", &self.path()))?;
        (self.start.0, self.end) = (self.start.0 + u64::from(self.file_bytes), 0);
        Ok(())
    }

    fn path(&self) -> PathBuf {
        self.destination.log_file(self.start)
    }
}
