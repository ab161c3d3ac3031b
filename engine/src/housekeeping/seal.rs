//! Ends a log file with the blank marker, and writes and loads its two indexes.

use std::sync::Arc;

use super::{Kind, Need, Volume};
use crate::FileStart;
use crate::QueueKey;
use crate::disk::{self, Access, Blocks, DiskError, File, block_floor};
use crate::index::queue_file::Loaded;
use crate::index::{FileIndex, Index, Run, Segment, StoredIndex, Summary, key_file, queue_file};
use crate::record::{Checksum, MARKER_BYTES, blank_marker};

/// A closed file with all that shards need to read it.
pub(crate) struct Indexed {
    pub(crate) segment: Segment,
    pub(crate) summary: Summary,
    pub(crate) runs: Vec<(QueueKey, Run)>,
}

/// Harmless to repeat. The queue index comes last: a file that has one is sealed.
pub(crate) fn seal(
    volume: &Volume,
    Segment {
        start,
        log,
        checksum,
        ..
    }: &Segment,
    index: &FileIndex,
    summary: Summary,
    file_bytes: u32,
) -> disk::Result<Indexed> {
    // An imported file came with its marker, and may still be RocketMQ's as well.
    if *checksum == Checksum::Whole {
        volume.with_reserve(Need::Useful, || {
            write_marker(&**log, summary.end, file_bytes)
        })?;
    }
    let fingerprint = fingerprint(&**log)?;
    for kind in [Kind::KeyIndex, Kind::QueueIndex] {
        let write = if kind == Kind::KeyIndex {
            key_file::write
        } else {
            queue_file::write
        };
        let path = volume.path(kind, *start);
        let unfinished = path.with_extension("tmp");
        volume.with_reserve(Need::Useful, || {
            let file = volume.disk().create(&unfinished, Access::Direct)?;
            write(&*file, *start, fingerprint, index, summary)?;
            volume.disk().rename(&unfinished, &path)
        })?;
    }
    load(volume, *start, log)?.ok_or_else(|| {
        let cause = std::io::Error::other("it does not read back as it was written");
        DiskError::new("write", &volume.path(Kind::QueueIndex, *start), cause)
    })
}

fn write_marker(log: &dyn File, end: u32, file_bytes: u32) -> disk::Result<()> {
    let marker = blank_marker(file_bytes - end);
    let (mut blocks, at) = Blocks::read(log, end.into()..(end + MARKER_BYTES).into())?;
    // A block that cannot be read is left as it is: its records may yet be rescued.
    let is_bad = blocks
        .chunks(disk::BLOCK_BYTES)
        .any(|block| block.iter().all(|&byte| byte == 0xFF));
    let (place, after) = blocks[at..].split_at_mut(marker.len());
    if *place != marker && !is_bad {
        place.copy_from_slice(&marker);
        after.fill(0);
        log.write_at(&blocks, block_floor(end.into()))?;
    }
    log.sync()
}

/// `None` if an index is missing, damaged or another file's.
pub(crate) fn load(
    volume: &Volume,
    start: FileStart,
    log: &Arc<dyn File>,
) -> disk::Result<Option<Indexed>> {
    let open = |kind| match volume
        .disk()
        .open(&volume.path(kind, start), Access::Direct)
    {
        Err(error) if error.is_not_found() => Ok(None),
        opened => opened.map(Some),
    };
    let (Some(queues), Some(keys)) = (open(Kind::QueueIndex)?, open(Kind::KeyIndex)?) else {
        return Ok(None);
    };
    let fingerprint = fingerprint(&**log)?;
    let len = log.stat()?.len;
    let loaded = queue_file::load(queues, start, fingerprint)?;
    Ok(loaded
        .filter(|loaded| loaded.summary.fits(len))
        .zip(key_file::load(keys, start, fingerprint)?)
        .map(|(loaded, keys)| {
            let Loaded {
                queues,
                summary,
                runs,
            } = loaded;
            let index = Index::Stored(StoredIndex { queues, keys });
            Indexed {
                segment: Segment {
                    start,
                    log: Arc::clone(log),
                    checksum: volume.checksum(start),
                    index,
                },
                summary,
                runs,
            }
        }))
}

pub(crate) fn fingerprint(log: &dyn File) -> disk::Result<u32> {
    let mut first = Blocks::zeroed(1);
    disk::read_around_bad_blocks(log, &mut first, 0)?;
    Ok(crc32fast::hash(&first))
}
