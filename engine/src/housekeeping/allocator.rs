//! Makes log files and allocates their space. It has a thread to itself, so that a writer never
//! waits behind an index or a deletion.

use std::sync::Arc;

use super::{Allocation, Catalog, Granted, Kind, Need, News, Notice, Volume};
use crate::FileStart;
use crate::disk::{self, Access, File};
use crate::index::{Index, Segment};

pub struct Allocator {
    volume: Volume,
    catalog: Catalog,
    /// Whether the last request failed, so that a full disk is logged once.
    failing: bool,
}

impl Allocator {
    pub(crate) fn new(volume: Volume, catalog: Catalog) -> Self {
        Self {
            volume,
            catalog,
            failing: false,
        }
    }

    /// Returns the answer for the shard that asked.
    pub fn handle(&mut self, request: Allocation) -> Notice {
        let outcome = match (
            self.grant(&request, request.range.end),
            request.essential_end,
        ) {
            (Err(error), Some(end)) if error.is_full() => self
                .volume
                .with_reserve(Need::Useful, || self.grant(&request, end)),
            (outcome, _) => {
                match (
                    &outcome,
                    std::mem::replace(&mut self.failing, outcome.is_err()),
                ) {
                    (Err(error), false) => tracing::warn!("{error}"),
                    (Ok(_), true) => tracing::info!("the log can grow again"),
                    _ => {}
                }
                outcome
            }
        };
        Notice(News::Allocated(outcome.map_err(Arc::new)))
    }

    fn grant(&self, request: &Allocation, end: u32) -> disk::Result<Granted> {
        let Some((start, file)) = &request.file else {
            return self.create(end);
        };
        let allocated = end.max(request.range.start);
        self.allocate(&**file, request.range.start, allocated)?;
        Ok(Granted {
            start: *start,
            file: Arc::clone(file),
            allocated,
        })
    }

    /// A failed attempt leaves an empty file, which the next one takes up.
    fn create(&self, allocated: u32) -> disk::Result<Granted> {
        let (disk, start) = (self.volume.disk(), self.catalog.lock().next);
        let file = disk.create(&self.volume.path(Kind::Log, start), Access::Direct)?;
        file.set_len(self.catalog.file_bytes().into())?;
        self.allocate(&*file, 0, allocated)?;
        file.sync()?;
        disk.sync_dir(&self.volume.directory(Kind::Log))?;
        self.catalog.lock().next = FileStart(start.at(self.catalog.file_bytes()).0);
        let index = Index::Memory(Arc::default());
        self.catalog.list(
            Segment {
                start,
                log: Arc::clone(&file),
                index,
            },
            None,
        );
        Ok(Granted {
            start,
            file,
            allocated,
        })
    }

    fn allocate(&self, file: &dyn File, from: u32, to: u32) -> disk::Result<()> {
        if from == to {
            return Ok(());
        }
        // A failed `fallocate` keeps what it got, which would take the disk's last free block.
        if self.volume.space()?.free_bytes < (to - from).into() {
            let full = std::io::Error::from(rustix::io::Errno::NOSPC);
            return Err(disk::DiskError::new(
                "allocate space for",
                file.path(),
                full,
            ));
        }
        file.allocate(from.into()..to.into())
    }
}
