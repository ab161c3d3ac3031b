//! Hands out memory in chunks, and tells the kernel which of them it may take back.
//!
//! The bytes of a *lent* chunk can turn to zeros at any moment, so they are only ever copied out
//! and never borrowed. These are not huge pages, since the fault for one can hold up a shard for
//! milliseconds, while the kernel compacts memory or a hypervisor supplies it.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::shard::prefetch::prefetch;

/// The kernel takes about 100 µs to lend or release this much.
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// This names one chunk's memory.
#[derive(Clone, Copy)]
pub(super) struct Slot(usize);

pub(super) struct Pages {
    chunk_bytes: usize,
    /// Address space is taken a slab at a time, and the kernel supplies pages as they are written.
    slabs: Vec<Vec<u8>>,
    slab_chunks: usize,
    max_chunks: usize,
    /// So many slots have been handed out at some time.
    made: usize,
    /// These are free and still have their pages, so they are used first.
    spare: Vec<Slot>,
    /// So many of them were not needed since the last call of `release_idle`.
    idle: usize,
    empty: Vec<Slot>,
}

impl Pages {
    /// Returns a chunk size of which `bytes` holds 16 or more, as far as pages allow.
    pub(super) fn chunk_bytes_for(bytes: usize) -> usize {
        // SAFETY: `sysconf` takes no pointer, and every Linux knows this name.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        1 << (bytes / 16).clamp(page_bytes, MAX_CHUNK_BYTES).ilog2()
    }

    /// The first `least_chunks` can always be taken.
    pub(super) fn new(chunk_bytes: usize, least_chunks: usize, max_chunks: usize) -> Self {
        let mut pages = Self {
            chunk_bytes,
            slabs: Vec::new(),
            slab_chunks: least_chunks,
            max_chunks,
            made: 0,
            spare: Vec::new(),
            idle: 0,
            empty: Vec::new(),
        };
        pages.slabs.push(vec![0; pages.slab_bytes()]);
        pages
    }

    /// Returns `None` if all are in use, or the host grants no more.
    pub(super) fn take(&mut self) -> Option<Slot> {
        if let Some(slot) = self.spare.pop() {
            self.idle = self.idle.min(self.spare.len());
            return Some(slot);
        }
        self.empty.pop().or_else(|| self.make())
    }

    fn make(&mut self) -> Option<Slot> {
        if self.made == self.max_chunks {
            return None;
        }
        if self.made == self.slabs.len() * self.slab_chunks {
            let slab = bytemuck::try_zeroed_vec(self.slab_bytes()).ok()?;
            self.slabs.push(slab);
        }
        let slot = Slot(self.made);
        self.made += 1;
        // Smaller chunks may lie in the heap, whose mapping this would split.
        if self.chunk_bytes == MAX_CHUNK_BYTES {
            self.advise(slot, libc::MADV_NOHUGEPAGE);
        }
        Some(slot)
    }

    pub(super) fn free(&mut self, slot: Slot) {
        self.spare.push(slot);
    }

    /// Lets the kernel drop the chunk's pages when the host runs short, as it would the page cache's.
    pub(super) fn lend(&mut self, slot: Slot) {
        self.advise(slot, libc::MADV_FREE);
    }

    pub(super) fn has_spare(&self) -> bool {
        !self.spare.is_empty()
    }

    /// Releases up to `most` of the chunks that have stayed free since the last call.
    pub(super) fn release_idle(&mut self, most: usize) {
        self.release_spare(self.idle.min(most));
        self.idle = self.spare.len();
    }

    /// Gives the pages of up to `most` free chunks back to the host.
    pub(super) fn release_spare(&mut self, most: usize) {
        for _ in 0..most {
            let Some(slot) = self.spare.pop() else { break };
            self.advise(slot, libc::MADV_DONTNEED);
            self.empty.push(slot);
        }
    }

    pub(super) fn write(&mut self, slot: Slot, at: usize, bytes: &[u8]) {
        let (slab, range) = self.locate(slot, at..at + bytes.len());
        // SAFETY: `locate` has checked that the range is in the slab, which `bytes` cannot be.
        unsafe {
            let target = self.slabs[slab].as_mut_ptr().add(range.start);
            target.copy_from_nonoverlapping(bytes.as_ptr(), range.len());
        }
    }

    pub(super) fn read(&self, slot: Slot, at: usize, out: &mut [u8]) {
        let (slab, range) = self.locate(slot, at..at + out.len());
        // SAFETY: `locate` has checked that the range is in the slab, which `out` cannot be.
        unsafe {
            let source = self.slabs[slab].as_ptr().add(range.start);
            source.copy_to_nonoverlapping(out.as_mut_ptr(), range.len());
        }
    }

    pub(super) fn append_to(&self, slot: Slot, range: Range<usize>, out: &mut Vec<u8>) {
        let (slab, range) = self.locate(slot, range);
        out.reserve(range.len());
        // SAFETY: `locate` has checked that the range is in the slab. The vector has room for it,
        // and grows by just the bytes that were copied.
        unsafe {
            let source = self.slabs[slab].as_ptr().add(range.start);
            source.copy_to_nonoverlapping(out.as_mut_ptr().add(out.len()), range.len());
            out.set_len(out.len() + range.len());
        }
    }

    pub(super) fn prefetch(&self, slot: Slot, range: Range<usize>) {
        let (slab, range) = self.locate(slot, range);
        let start = self.slabs[slab].as_ptr().wrapping_add(range.start);
        prefetch(start, range.len());
    }

    /// A slab has one chunk more than it hands out, so that those can begin at pages.
    fn slab_bytes(&self) -> usize {
        (self.slab_chunks + 1) * self.chunk_bytes
    }

    /// Returns the slab of a range of a chunk, and the range's place in that.
    fn locate(&self, Slot(slot): Slot, range: Range<usize>) -> (usize, Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.chunk_bytes);
        let (slab, nth) = (slot / self.slab_chunks, slot % self.slab_chunks);
        let padding = self.slabs[slab].as_ptr().addr().wrapping_neg() & (self.chunk_bytes - 1);
        let start = padding + nth * self.chunk_bytes;
        (slab, start + range.start..start + range.end)
    }

    /// Advice that the kernel refuses costs only memory or speed.
    fn advise(&mut self, slot: Slot, advice: i32) {
        let (slab, range) = self.locate(slot, 0..self.chunk_bytes);
        // SAFETY: These are whole pages within the slab, and no reference to them exists. The advice
        // can only turn their bytes to zeros.
        unsafe {
            let start = self.slabs[slab].as_mut_ptr().add(range.start);
            libc::madvise(start.cast(), range.len(), advice);
        }
    }
}
