//! Keeps the disk reading while a scan checks what it has, which direct I/O does not do by itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::disk::{Blocks, File};

const CHUNK_BYTES: usize = 2 << 20;
const CHUNKS: usize = 6;

pub(super) struct ReadAhead {
    file: Arc<dyn File>,
    data_end: usize,
    /// They are consecutive, from the one with the number `first`.
    chunks: VecDeque<Chunk>,
    first: usize,
}

enum Chunk {
    Reading(JoinHandle<Option<Blocks>>),
    /// It is `None` if it could not be read.
    Read(Option<Blocks>),
}

impl ReadAhead {
    /// Returns `None` if the file is too short to gain from it.
    pub(super) fn new(file: &Arc<dyn File>, data_end: usize) -> Option<Self> {
        (data_end > CHUNKS * CHUNK_BYTES).then(|| Self {
            file: Arc::clone(file),
            data_end,
            chunks: VecDeque::new(),
            first: 0,
        })
    }

    /// Returns `None` if the caller has to read for itself: it went back, or a read failed.
    pub(super) fn fill(&mut self, mut buffer: &mut [u8], mut at: usize) -> Option<()> {
        while !buffer.is_empty() {
            let (number, skipped) = (at / CHUNK_BYTES, at % CHUNK_BYTES);
            // The one before stays, since the next window begins a little before this one's end.
            self.advance_to(number.saturating_sub(1));
            let chunk = self.chunks.get_mut(number.checked_sub(self.first)?)?;
            let len = buffer.len().min(CHUNK_BYTES - skipped);
            buffer[..len].copy_from_slice(&chunk.wait().as_ref()?[skipped..][..len]);
            (buffer, at) = (&mut buffer[len..], at + len);
        }
        Some(())
    }

    fn advance_to(&mut self, first: usize) {
        let mut spares = Vec::new();
        while self.first < first {
            spares.extend(self.chunks.pop_front().and_then(|mut it| it.wait().take()));
            self.first += 1;
        }
        let next = self.first + self.chunks.len();
        let starts = (next..self.first + CHUNKS).map(|number| number * CHUNK_BYTES);
        for at in starts.take_while(|&at| at < self.data_end) {
            let mut blocks = spares.pop().unwrap_or_else(|| Blocks::zeroed(CHUNK_BYTES));
            let file = Arc::clone(&self.file);
            let read = move || file.read_at(&mut blocks, at as u64).ok().map(|()| blocks);
            let thread = thread::Builder::new().spawn(read);
            self.chunks
                .push_back(thread.map_or(Chunk::Read(None), Chunk::Reading));
        }
    }
}

impl Chunk {
    fn wait(&mut self) -> &mut Option<Blocks> {
        *self = match std::mem::replace(self, Self::Read(None)) {
            Self::Reading(thread) => Self::Read(thread.join().ok().flatten()),
            read => read,
        };
        let Self::Read(blocks) = self else {
            unreachable!("it was just waited for");
        };
        blocks
    }
}

impl Drop for ReadAhead {
    /// The file is written to next.
    fn drop(&mut self) {
        for chunk in &mut self.chunks {
            chunk.wait();
        }
    }
}
