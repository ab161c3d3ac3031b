//! Provides a sliding view of a file, for reading it from front to back.

use std::sync::Arc;

use super::read_ahead::ReadAhead;
use crate::disk::{self, Blocks, File};

const READ_BYTES: usize = 4 << 20;

pub(crate) struct Window<'a> {
    file: &'a dyn File,
    /// The file holds only zeros from here on.
    pub(crate) data_end: usize,
    /// See [`disk::read_around_bad_blocks`].
    pub(crate) witness: Option<Arc<dyn File>>,
    blocks: Blocks,
    start: usize,
    end: usize,
    ahead: Option<ReadAhead>,
}

impl<'a> Window<'a> {
    pub(crate) fn new(file: &'a dyn File, file_bytes: u32) -> disk::Result<Self> {
        let data_end = file.data_end()?.min(file_bytes.into()) as usize;
        Ok(Self {
            file,
            data_end,
            witness: None,
            blocks: Blocks::zeroed(0),
            start: 0,
            end: 0,
            ahead: None,
        })
    }

    /// `file` is this window's, in a form that other threads can hold.
    pub(super) fn read_ahead(&mut self, file: &Arc<dyn File>) {
        self.ahead = ReadAhead::new(file, self.data_end);
    }

    /// Returns `len` bytes from `at`; zeros where they pass the file's end.
    pub(crate) fn get(&mut self, at: usize, len: usize) -> disk::Result<&[u8]> {
        if at < self.start || at + len > self.end {
            self.start = disk::block_floor(at as u64) as usize;
            let wanted = (at + len).max(self.data_end.min(at + READ_BYTES)) - self.start;
            let wanted = wanted.next_multiple_of(disk::BLOCK_BYTES);
            if self.blocks.len() < wanted {
                self.blocks = Blocks::zeroed(wanted);
            }
            self.end = self.start;
            let buffer = &mut self.blocks[..wanted];
            if self
                .ahead
                .as_mut()
                .and_then(|it| it.fill(buffer, self.start))
                .is_none()
            {
                let witness = self.witness.as_deref();
                disk::read_around_bad_blocks(self.file, buffer, self.start as u64, witness)?;
            }
            self.end += wanted;
        }
        Ok(&self.blocks[at - self.start..][..len])
    }

    /// Returns the first position at or after `from` where `find` sees something. It is shown pieces
    /// that overlap by `overlap` bytes.
    pub(crate) fn search(
        &mut self,
        mut from: usize,
        overlap: usize,
        find: impl Fn(&[u8]) -> Option<usize>,
    ) -> disk::Result<Option<usize>> {
        const PIECE_BYTES: usize = 64 << 10;
        while from < self.data_end {
            if let Some(found) = find(self.get(from, PIECE_BYTES + overlap)?) {
                return Ok(Some(from + found));
            }
            from += PIECE_BYTES;
        }
        Ok(None)
    }

    pub(crate) fn next_nonzero(&mut self, from: usize) -> disk::Result<Option<usize>> {
        self.search(from, 0, |bytes| bytes.iter().position(|&byte| byte != 0))
    }
}
