//! Provides memory that is fit for direct I/O.

use std::ops::{Deref, DerefMut, Range};

use super::{BLOCK_BYTES, File, Result, block_ceil, block_floor, read_around_bad_blocks};

/// These bytes are aligned to a block, or to a smaller unit, and a whole number of those long. They
/// stay where they are when this value moves.
#[derive(Default)]
pub struct Blocks {
    memory: Box<[u8]>,
    start: usize,
    len: usize,
    unit: usize,
}

impl Blocks {
    pub(crate) fn zeroed(at_least: usize) -> Self {
        Self::in_units(at_least, BLOCK_BYTES)
    }

    pub(crate) fn in_units(at_least: usize, unit: usize) -> Self {
        let len = at_least.next_multiple_of(unit);
        let memory = vec![0; len + unit].into_boxed_slice();
        let start = memory.as_ptr().align_offset(unit);
        Self {
            memory,
            start,
            len,
            unit,
        }
    }

    pub(crate) fn unit(&self) -> usize {
        self.unit
    }

    /// Takes a new length and keeps its old bytes, if that uses most of its memory.
    pub(crate) fn refit(&mut self, at_least: usize, unit: usize) -> bool {
        let (len, room) = (
            at_least.next_multiple_of(unit),
            self.memory.len() - self.unit,
        );
        let fits = unit == self.unit && (room / 4 * 3..=room).contains(&len);
        if fits {
            self.len = len;
        }
        fits
    }

    /// Reads the blocks that hold `range`, and says where in them it begins. A bad one comes as 0xFF.
    pub(crate) fn read(file: &dyn File, range: Range<u64>) -> Result<(Self, usize)> {
        Self::read_with_witness(file, range, None)
    }

    /// See [`read_around_bad_blocks`] for the witness.
    pub(crate) fn read_with_witness(
        file: &dyn File,
        range: Range<u64>,
        witness: Option<&dyn File>,
    ) -> Result<(Self, usize)> {
        let start = block_floor(range.start);
        let mut blocks = Self::zeroed((block_ceil(range.end) - start) as usize);
        read_around_bad_blocks(file, &mut blocks, start, witness)?;
        Ok((blocks, (range.start - start) as usize))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory.len()
    }

    fn aligned(&self) -> Range<usize> {
        self.start..self.start + self.len
    }
}

impl Deref for Blocks {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.aligned()]
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [u8] {
        let aligned = self.aligned();
        &mut self.memory[aligned]
    }
}

/// Writes a file from its start with direct I/O, padding the end to a whole block.
pub(crate) struct BlockWriter<'a> {
    file: &'a dyn File,
    buffer: Blocks,
    filled: usize,
    written: u64,
}

impl<'a> BlockWriter<'a> {
    /// This is short enough that an append which finds one ahead of it on the device hardly waits.
    const WRITE_BYTES: usize = 512 << 10;

    pub(crate) fn new(file: &'a dyn File) -> Self {
        Self {
            file,
            buffer: Blocks::zeroed(Self::WRITE_BYTES),
            filled: 0,
            written: 0,
        }
    }

    pub(crate) fn put(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(Self::WRITE_BYTES - self.filled));
            self.buffer[self.filled..][..now.len()].copy_from_slice(now);
            self.filled += now.len();
            if self.filled == Self::WRITE_BYTES {
                self.flush()?;
            }
            bytes = later;
        }
        Ok(())
    }

    /// Writes the rest, and syncs.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.file.sync()
    }

    fn flush(&mut self) -> Result<()> {
        let len = self.filled.next_multiple_of(BLOCK_BYTES);
        self.buffer[self.filled..len].fill(0);
        self.file.write_at(&self.buffer[..len], self.written)?;
        self.written += len as u64;
        self.filled = 0;
        Ok(())
    }
}
