//! Finds and frees space that was allocated ahead of a writer and never used.

use std::ops::Range;
use std::path::Path;

use crate::disk::{self, Access, Disk, Stat};

/// A file system's own bookkeeping for a file may take this much beyond its data.
const OVERHEAD_BYTES: u64 = 64 << 10;

/// Returns where a file's blocks beyond the first `used_bytes` are. A file that has a second hard link
/// is someone's backup too, and is left alone.
pub(super) fn unused_space(stat: Stat, used_bytes: u64) -> Option<Range<u64>> {
    let is_worth_it = stat.allocated_bytes > used_bytes + OVERHEAD_BYTES && stat.links == 1;
    Some(used_bytes..stat.len.min(stat.allocated_bytes)).filter(|it| is_worth_it && !it.is_empty())
}

/// Frees a file's unused space in one step. A start has no appends to disturb, and may not live
/// long enough for the reclaimer's pace: each run of a crash loop would leave more behind.
pub(crate) fn free_unused_space(disk: &dyn Disk, path: &Path, used_bytes: u64) {
    let free = || -> disk::Result<()> {
        let stat = disk.open(path, Access::DirectReadOnly)?.stat()?;
        unused_space(stat, used_bytes).map_or(Ok(()), |range| disk.punch(path, range))
    };
    if let Err(error) = free()
        && !error.is_unsupported()
    {
        tracing::warn!("{error}; leaving that to the reclaimer");
    }
}
