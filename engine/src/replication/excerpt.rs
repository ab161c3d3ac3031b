//! Reads a stretch of a sealed file for a peer, and patches one's own file from a peer's stretch.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::disk::{self, Access, BLOCK_BYTES, Blocks, File, block_floor};
use crate::housekeeping::{Kind, seal};
use crate::record::{
    Checksum, Header, MARKER_BYTES, MAX_HEADER_BYTES, Record, blank_marker, find_start,
};
use crate::{Catalog, FileStart, Volume};

/// Damage comes in runs, so one question covers the records that follow too.
const REACH_BYTES: u64 = 1 << 20;

/// A record or the blank marker should begin here.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Place {
    pub(crate) file: FileStart,
    pub(crate) position: u32,
}

impl Place {
    /// Says whether the excerpt for this place holds that record.
    pub(crate) fn covers(self, file: FileStart, record: &Range<u64>) -> bool {
        let position = u64::from(self.position);
        let is_within = position < record.start && record.end <= position + REACH_BYTES;
        file == self.file && (record.start == position || is_within)
    }

    pub(super) fn back_half_an_excerpt(self) -> Self {
        let position = self.position.saturating_sub(REACH_BYTES as u32 / 2);
        Self { position, ..self }
    }

    /// Returns where the file's records end, unless the place is in no sealed file.
    fn records_end(self, catalog: &Catalog) -> Option<u32> {
        (catalog.record_bytes(self.file)).filter(|&end| self.position <= end)
    }
}

/// Returns whole blocks from the one that holds `place`, or none if this store lacks the file.
pub(super) fn read(volume: &Volume, catalog: &Catalog, place: Place) -> disk::Result<Vec<u8>> {
    let Some(end) = place.records_end(catalog) else {
        return Ok(Vec::new());
    };
    let path = volume.path(Kind::Log, place.file);
    let log = volume.disk().open(&path, Access::DirectReadOnly)?;
    let position = u64::from(place.position);
    let (head, at) = Blocks::read(&*log, position..position + MAX_HEADER_BYTES as u64)?;
    let first_bytes = Header::parse(&head[at..]).map_or(0, |header| header.size as u64);
    let range = position..(position + first_bytes.max(REACH_BYTES)).min(used_bytes(end));
    Ok(read_blocks(volume, &*log, range)?.to_vec())
}

/// Replaces each record that is damaged here and intact in `theirs`, durably. Says whether there was any.
pub(super) fn patch(
    volume: &Volume,
    catalog: &Catalog,
    place: Place,
    theirs: &[u8],
) -> disk::Result<bool> {
    let Some(end) = place.records_end(catalog) else {
        return Ok(false);
    };
    let path = volume.path(Kind::Log, place.file);
    let log = volume.disk().open(&path, Access::Direct)?;
    let from = block_floor(place.position.into());
    let to = (from + block_floor(theirs.len() as u64)).min(used_bytes(end));
    let mut ours = read_blocks(volume, &*log, from..to)?;
    let Some(theirs) = theirs.get(..ours.len()) else {
        return Ok(false);
    };
    let before = ours.to_vec();
    let records_len = (u64::from(end) - from) as usize;
    let checksum = volume.checksum(place.file);
    let records = merge(&mut ours, theirs, (place, records_len), checksum);
    let marker = blank_marker(catalog.file_bytes() - end);
    if let Some(stored) = ours.get_mut(records_len..records_len + marker.len()) {
        stored.copy_from_slice(&marker);
    }
    // A write that the power cuts short leaves each sector as it was or as it should be.
    let blocks = ours.chunks(BLOCK_BYTES).zip(before.chunks(BLOCK_BYTES));
    for ((new, old), at) in blocks.zip((from..).step_by(BLOCK_BYTES)) {
        if new != old {
            log.write_at(new, at)?;
        }
    }
    // An earlier attempt may have written the blocks, and failed here.
    log.sync()?;
    if *ours == *before {
        return Ok(false);
    }
    let position = place.position;
    tracing::warn!(
        "{path:?}, at byte {position}: repaired from another replica, {records} records in all; check this disk"
    );
    // Indexes that were made while the first block was damaged no longer pass for this file's.
    if from == 0 && seal::load(volume, place.file, &*log)?.is_none() {
        catalog.rebuild(place.file);
    }
    Ok(true)
}

/// Both begin with the block of `place`. Returns how many records were replaced.
fn merge(
    ours: &mut [u8],
    theirs: &[u8],
    (place, records_len): (Place, usize),
    checksum: Checksum,
) -> usize {
    let (first, len) = (
        place.position as usize % BLOCK_BYTES,
        theirs.len().min(records_len),
    );
    let intact_size = |bytes: &[u8], at: usize| {
        let offset = place.file.at(place.position + (at - first) as u32);
        Record::verified(&bytes[at..len], offset, checksum).map(|it| it.bytes().len())
    };
    let is_unreadable = Vec::from_iter(ours.chunks(BLOCK_BYTES).map(seal::is_bad));
    let (mut at, mut records) = (first, 0);
    while at < len {
        if let Some(size) = intact_size(ours, at) {
            at += size;
        } else if let Some(size) = intact_size(theirs, at) {
            // A block that cannot be read is written whole, with its other records.
            let blocks = at / BLOCK_BYTES..(at + size).div_ceil(BLOCK_BYTES);
            for block in blocks.filter(|&block| is_unreadable[block]) {
                let bytes = block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES;
                ours[bytes.clone()].copy_from_slice(&theirs[bytes]);
            }
            ours[at..at + size].copy_from_slice(&theirs[at..at + size]);
            (at, records) = (at + size, records + 1);
        } else {
            at += 1 + find_start(&theirs[at + 1..len]).unwrap_or(len);
        }
    }
    records
}

fn used_bytes(records_end: u32) -> u64 {
    u64::from(records_end) + u64::from(MARKER_BYTES)
}

fn read_blocks(volume: &Volume, log: &dyn File, range: Range<u64>) -> disk::Result<Blocks> {
    Ok(Blocks::read_with_witness(log, range, Some(&*volume.witness()))?.0)
}
