//! Opens log and index files through the ring as reads need them, and keeps the last few open.

use std::collections::VecDeque;
use std::sync::Arc;

use super::cache::Source;
use crate::disk::{self, Blocks, DiskError, File, OnDemandFile, Operation, Ring};

/// Opening costs far less than the read that follows, so a few are enough.
pub(crate) const MAX_READ_DESCRIPTORS: usize = 8;

/// When it is full, the file that has been idle longest is closed. If none is idle, reads wait
/// their turn. Their number is bounded by those who start them.
#[derive(Default)]
pub(super) struct Descriptors {
    /// The least recently used comes first.
    slots: Vec<Slot>,
    waiting: VecDeque<DiskRead>,
    next_id: u64,
}

pub(super) struct DiskRead {
    /// With `None`, the file is opened for this read alone.
    pub(super) source: Option<Source>,
    /// It is an [`OnDemandFile`].
    pub(super) file: Arc<dyn File>,
    pub(super) at: u64,
    pub(super) buffer: Blocks,
    pub(super) id: u64,
}

struct Slot {
    /// With `None`, the file is closed as soon as it is idle.
    source: Option<Source>,
    state: State,
}

enum State {
    Opening(Opening),
    Open(Arc<dyn File>),
}

struct Opening {
    id: u64,
    /// There is always one, and all are of the same file.
    reads: Vec<DiskRead>,
    is_second_path: bool,
}

impl Descriptors {
    pub(super) fn read(&mut self, read: DiskRead, ring: &mut dyn Ring) {
        self.waiting.push_back(read);
        self.drive(ring);
    }

    /// Closes what is no longer wanted, and starts the waiting reads in order.
    pub(super) fn drive(&mut self, ring: &mut dyn Ring) {
        self.slots
            .retain(|slot| slot.source.is_some() || !slot.is_idle());
        while let Some(read) = self.waiting.pop_front() {
            let is_its = |slot: &Slot| slot.source.is_some() && slot.source == read.source;
            let mut slot = match self.slots.iter().position(is_its) {
                Some(at) => self.slots.remove(at),
                None if self.make_room() => self.open(&read, ring),
                None => return self.waiting.push_front(read),
            };
            match &mut slot.state {
                State::Opening(opening) => opening.reads.push(read),
                State::Open(file) => ring.push(read.on(file)),
            }
            self.slots.push(slot);
        }
    }

    /// If the file could not be opened, returns why, with the reads that waited for it.
    pub(super) fn handle_opened(
        &mut self,
        id: u64,
        result: disk::Result<Arc<dyn File>>,
        ring: &mut dyn Ring,
    ) -> Result<(), (DiskError, Vec<DiskRead>)> {
        let mut slots = self.slots.iter_mut().enumerate();
        let found = slots.find_map(|(at, slot)| match &mut slot.state {
            State::Opening(opening) if opening.id == id => Some((at, opening)),
            _ => None,
        });
        let (at, opening) = found.expect("a slot stays until its file is open");
        let wanted = OnDemandFile::of(&*opening.reads[0].file).expect("readers get no other kind");
        // The file may have been retired since the read began. It stays whole while it is held.
        if let Err(error) = &result
            && let Some(path) = wanted.second_path(error)
            && !opening.is_second_path
        {
            ring.push(Operation::Open(path.to_owned(), id));
            opening.is_second_path = true;
            return Ok(());
        }
        let result = result.and_then(|file| wanted.accept(file));
        let reads = std::mem::take(&mut opening.reads);
        match result {
            Ok(file) => {
                for read in reads {
                    ring.push(read.on(&file));
                }
                self.slots[at].state = State::Open(file);
                Ok(())
            }
            Err(error) => {
                self.slots.remove(at);
                Err((error, reads))
            }
        }
    }

    /// Has a file closed once its reads have ended, because it was retired or replaced.
    pub(super) fn forget(&mut self, forgotten: Source) {
        let open = self.slots.iter_mut().map(|slot| &mut slot.source);
        for source in open.chain(self.waiting.iter_mut().map(|read| &mut read.source)) {
            source.take_if(|source| *source == forgotten);
        }
    }

    fn make_room(&mut self) -> bool {
        if self.slots.len() == MAX_READ_DESCRIPTORS
            && let Some(idle) = self.slots.iter().position(Slot::is_idle)
        {
            self.slots.remove(idle);
        }
        self.slots.len() < MAX_READ_DESCRIPTORS
    }

    fn open(&mut self, read: &DiskRead, ring: &mut dyn Ring) -> Slot {
        self.next_id += 1;
        ring.push(Operation::Open(read.file.path().to_owned(), self.next_id));
        Slot {
            source: read.source,
            state: State::Opening(Opening {
                id: self.next_id,
                reads: Vec::new(),
                is_second_path: false,
            }),
        }
    }
}

impl Slot {
    /// A ring holds the file of each read in flight.
    fn is_idle(&self) -> bool {
        matches!(&self.state, State::Open(file) if Arc::strong_count(file) == 1)
    }
}

impl DiskRead {
    fn on(self, opened: &Arc<dyn File>) -> Operation {
        Operation::Read {
            file: Arc::clone(opened),
            at: self.at,
            buffer: self.buffer,
            id: self.id,
        }
    }
}
