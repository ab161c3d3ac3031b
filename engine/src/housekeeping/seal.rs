//! Ends a log file with the blank marker, and writes and loads its two indexes.

use std::sync::Arc;

use super::{Kind, Need, Volume};
use crate::FileStart;
use crate::QueueKey;
use crate::disk::{self, Access, Blocks, DiskError, File, OnDemandFile, block_floor};
use crate::index::queue_file::Loaded;
use crate::index::{
    FileIndex, Index, Run, Segment, StoredIndex, Summary, claimed_fingerprint, key_file, queue_file,
};
use crate::inspection::indexes::each_entry;
use crate::record::{Checksum, Header, MARKER_BYTES, MAX_HEADER_BYTES, Record, blank_marker};

/// What lies behind a marker is read and cleared in pieces this short, which an append hardly waits for.
const PIECE_BYTES: u64 = 256 << 10;

/// This is a closed file with all that shards need to read it.
pub(crate) struct Indexed {
    pub(crate) segment: Segment,
    pub(crate) summary: Summary,
    pub(crate) runs: Vec<(QueueKey, Run)>,
}

impl Indexed {
    pub(crate) fn records(&self) -> u32 {
        self.runs.iter().map(|(_, run)| run.count).sum()
    }
}

/// It is harmless to repeat. The queue index comes last: a file that has one is sealed.
pub(crate) fn seal(
    volume: &Volume,
    Segment {
        start,
        log,
        checksum,
        index: old_index,
    }: &Segment,
    index: &FileIndex,
    summary: Summary,
    file_bytes: u32,
) -> disk::Result<Indexed> {
    // An imported file came with its marker, and may still be RocketMQ's as well.
    if *checksum == Checksum::Whole {
        volume.with_reserve(Need::Useful, || end_log(&**log, summary.end, file_bytes))?;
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
            if let Some(old) = stored_file(old_index, kind).and_then(|it| OnDemandFile::of(&**it)) {
                old.will_be_replaced();
            }
            volume.disk().rename(&unfinished, &path)
        })?;
    }
    load(volume, *start, &**log)?.ok_or_else(|| {
        let cause = std::io::Error::other("it does not read back as it was written");
        DiskError::new("write", &volume.path(Kind::QueueIndex, *start), cause)
    })
}

/// Returns `None` for the log, and for an index that is in memory.
pub(crate) fn stored_file(index: &Index, kind: Kind) -> Option<&Arc<dyn File>> {
    match (index, kind) {
        (Index::Stored(index), Kind::QueueIndex) => Some(&index.queues.file),
        (Index::Stored(index), Kind::KeyIndex) => Some(&index.keys.file),
        _ => None,
    }
}

/// Makes the records before `end` durable, with the marker and only zeros behind them. A torn or refused
/// write leaves other bytes there on each replica.
pub(crate) fn end_log(log: &dyn File, end: u32, file_bytes: u32) -> disk::Result<()> {
    let (mut blocks, at) = Blocks::read(log, end.into()..(end + MARKER_BYTES).into())?;
    let mut ending = blank_marker(file_bytes - end).to_vec();
    ending.resize(blocks.len() - at, 0);
    // A block that cannot be read is left as it is: its records may yet be rescued.
    if blocks[at..] != ending && !blocks.chunks(disk::BLOCK_BYTES).any(is_bad) {
        blocks[at..].copy_from_slice(&ending);
        log.write_at(&blocks, block_floor(end.into()))?;
    }
    // A scan stops at a durable marker, so it never meets what is cleared only in part.
    log.sync()?;
    clear_from(log, u64::from(end) + ending.len() as u64)
}

/// Zeros are written, since not every file system punches holes, and freeing blocks holds up appends.
fn clear_from(log: &dyn File, from: u64) -> disk::Result<()> {
    const CLEAR_ATTEMPTS: usize = 8;
    let (data_end, mut has_written) = (log.data_end()?, false);
    for at in (from..data_end).step_by(PIECE_BYTES as usize) {
        let (piece, _) = Blocks::read(log, at..data_end.min(at + PIECE_BYTES))?;
        let zeros = Blocks::zeroed(piece.len());
        if *piece != *zeros {
            let attempts = (0..CLEAR_ATTEMPTS).map(|_| log.write_at(&zeros, at));
            match attempts.take_while(Result::is_err).nth(CLEAR_ATTEMPTS - 1) {
                Some(Err(error)) if error.is_full() => return Err(error),
                // The marker is durable, so a bad sector here must not keep the file from being sealed.
                Some(Err(error)) => tracing::warn!("{error}; unused bytes stay behind its end"),
                _ => has_written = true,
            }
        }
    }
    if has_written { log.sync() } else { Ok(()) }
}

/// Returns `None` if an index is missing, damaged or another file's. The result holds no descriptor.
pub(crate) fn load(
    volume: &Volume,
    start: FileStart,
    log: &dyn File,
) -> disk::Result<Option<Indexed>> {
    let Some((loaded, fingerprint)) = load_queue_index(volume, start, log)? else {
        return Ok(None);
    };
    let keys = open_index(volume, Kind::KeyIndex, start)?;
    let keys = keys.map(|file| key_file::load(file, start, fingerprint));
    let Some(mut keys) = keys.transpose()?.flatten() else {
        return Ok(None);
    };
    let Loaded {
        mut queues,
        summary,
        runs,
    } = loaded;
    let bytes = queues.file.stat()?.len + keys.file.stat()?.len;
    let on_demand = |kind| volume.on_demand(volume.path(kind, start));
    (queues.file, keys.file) = (on_demand(Kind::QueueIndex), on_demand(Kind::KeyIndex));
    let segment = Segment {
        start,
        log: on_demand(Kind::Log),
        checksum: volume.checksum(start),
        index: Index::Stored(StoredIndex {
            queues,
            keys,
            bytes,
        }),
    };
    Ok(Some(Indexed {
        segment,
        summary,
        runs,
    }))
}

/// Returns where records begin, in ascending order, as far as the file's queue index can still tell.
pub(crate) fn indexed_positions(
    volume: &Volume,
    start: FileStart,
    log: &dyn File,
) -> disk::Result<Vec<u32>> {
    let places = indexed_places(volume, start, log)?;
    Ok(places.into_iter().map(|(position, _)| position).collect())
}

/// Returns how far the records that the file's queue index lists follow each other without a gap.
pub(crate) fn gapless_bytes(
    volume: &Volume,
    start: FileStart,
    log: &dyn File,
) -> disk::Result<u32> {
    let extend = |end, (position, size)| if position == end { end + size } else { end };
    Ok(indexed_places(volume, start, log)?
        .into_iter()
        .fold(0, extend))
}

/// Returns the position and size of each record, in ascending order.
fn indexed_places(
    volume: &Volume,
    start: FileStart,
    log: &dyn File,
) -> disk::Result<Vec<(u32, u32)>> {
    let mut places = Vec::new();
    let read = load_queue_index(volume, start, log).and_then(|loaded| {
        let Some((loaded, _)) = loaded else {
            return Ok(None);
        };
        each_entry(&loaded, |_, _, entry| {
            places.push((entry.position, entry.size));
            Ok(())
        })
    });
    match read {
        Err(error) if !error.is_unreadable() => return Err(error),
        _ => places.sort_unstable(),
    }
    Ok(places)
}

/// Returns the fingerprint that the file had when it was sealed.
pub(crate) fn indexed_fingerprint(
    volume: &Volume,
    start: FileStart,
    log: &dyn File,
) -> disk::Result<Option<u32>> {
    Ok(load_queue_index(volume, start, log)?.map(|(_, fingerprint)| fingerprint))
}

/// Says whether all records that begin in the first block are intact. If so, an index with another
/// fingerprint is another file's.
pub(crate) fn begins_intact(
    volume: &Volume,
    start: FileStart,
    log: &dyn File,
    file_bytes: u32,
) -> disk::Result<bool> {
    let mut position = 0;
    while (position as usize) < disk::BLOCK_BYTES {
        let read = |len| Blocks::read(log, position.into()..u64::from(position) + len as u64);
        let (head, at) = read(MAX_HEADER_BYTES)?;
        let Some(header) = Header::parse(&head[at..]) else {
            return Ok(head[at..].starts_with(&blank_marker(file_bytes.saturating_sub(position))));
        };
        let (blocks, at) = read(header.size)?;
        if Record::verified(&blocks[at..], start.at(position), volume.checksum(start)).is_none() {
            return Ok(false);
        }
        position += header.size as u32;
    }
    Ok(true)
}

/// Also returns the fingerprint by which it was accepted.
fn load_queue_index(
    volume: &Volume,
    start: FileStart,
    log: &dyn File,
) -> disk::Result<Option<(Loaded, u32)>> {
    let Some(file) = open_index(volume, Kind::QueueIndex, start)? else {
        return Ok(None);
    };
    let (fingerprint, len) = (claimed_fingerprint(&*file)?, log.stat()?.len);
    // A damaged first block must not cost the index, which alone knows whose records it held.
    if fingerprint != self::fingerprint(log)? && begins_intact(volume, start, log, len as u32)? {
        return Ok(None);
    }
    let loaded = queue_file::load(file, start, fingerprint)?;
    let loaded = loaded.filter(|loaded| loaded.summary.fits(len));
    Ok(loaded.map(|loaded| (loaded, fingerprint)))
}

fn open_index(
    volume: &Volume,
    kind: Kind,
    start: FileStart,
) -> disk::Result<Option<Arc<dyn File>>> {
    match (volume.disk()).open(&volume.path(kind, start), Access::DirectReadOnly) {
        Err(error) if error.is_not_found() => Ok(None),
        opened => opened.map(Some),
    }
}

/// Says whether this is what a read gives for a bad block.
pub(crate) fn is_bad(block: &[u8]) -> bool {
    block.iter().all(|&byte| byte == 0xFF)
}

pub(crate) fn fingerprint(log: &dyn File) -> disk::Result<u32> {
    Ok(crc32fast::hash(&Blocks::read(log, 0..1)?.0))
}
