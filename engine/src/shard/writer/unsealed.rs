//! Tells a forecast what it needs to know of the files that are still being written.

use crate::index::Index;
use crate::retention::Unsealed;
use crate::shard::open_file::OpenFile;
use crate::{FileStart, Listing, Shard};

impl<A, R> Shard<A, R> {
    /// Returns the open files that hold a message.
    pub fn unsealed_files(&self) -> Vec<Unsealed> {
        let files = self.writer.files.iter();
        let describe = |file: &OpenFile| {
            Some(Unsealed {
                start: file.start,
                newest: self.log.segments.get(&file.start)?.index.times().1,
                sealed_at: file.expires,
            })
        };
        let written = files.filter(|file| file.acknowledged > 0);
        written.filter_map(describe).collect()
    }

    /// Returns the listings of those of `files` whose index is in memory, which the catalog may lack.
    pub fn unsealed_listings(&self, files: &[FileStart]) -> Vec<(FileStart, Listing)> {
        let list = |start: &FileStart| match &self.log.segments.get(start)?.index {
            Index::Memory(index) => Some((*start, Listing(index.runs(*start)))),
            Index::Stored(_) => None,
        };
        files.iter().filter_map(list).collect()
    }
}
