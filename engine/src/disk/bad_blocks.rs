//! Tells a bad block from a disk that is away.
//!
//! A block is bad only if it fails again and again while other reads, made in between, succeed.
//! Those are its *witnesses*. No outage can look like that, however short it is.

use super::{BLOCK_BYTES, Blocks, File, Result, block_floor};

const BLOCK: u64 = BLOCK_BYTES as u64;
/// A block is bad once it has failed this often, each time after a witness was read.
pub(crate) const CONFIRMATIONS: u32 = 10;
/// These count blocks. Damage often covers a whole page of flash, so the nearest may be bad as well.
const NEIGHBOUR_DISTANCES: [u64; 3] = [1, 16, 256];
/// Local damage can cover all of a file this short, so another file may be its witness.
pub(crate) const SHORT_FILE_BYTES: u64 = 16 * BLOCK;

/// Returns where the witnesses of the block at `at` are, in a file that is written up to `end`. A block
/// that was never written would read without the disk.
pub(crate) fn neighbours(at: u64, end: u64) -> impl Iterator<Item = u64> {
    let last = block_floor(end.saturating_sub(1));
    let pairs = NEIGHBOUR_DISTANCES.map(|blocks| {
        [at.saturating_sub(blocks * BLOCK), at + blocks * BLOCK].map(|it| it.min(last))
    });
    pairs.into_iter().flatten().filter(move |&it| it != at)
}

/// Reads like [`File::read_at`], but fills a bad block with bytes that are no record, so that one
/// bad sector costs only what it held.
///
/// `witness` is another file on the same disk. Without one, a sync stands in for it. Not every disk
/// has to do anything for a sync, so a caller that gives records up for good must name a witness.
pub(crate) fn read_around_bad_blocks(
    file: &dyn File,
    buffer: &mut [u8],
    at: u64,
    witness: Option<&dyn File>,
) -> Result<()> {
    if reads(file, buffer, at)? {
        return Ok(());
    }
    let (end, mut scratch) = (file.data_end()?, Blocks::zeroed(1));
    let mut check_disk = |block| {
        match witness {
            Some(witness) => witness.read_at(&mut scratch, 0)?,
            None => file.sync()?,
        }
        let mut outcome = Ok(());
        for neighbour in neighbours(block, end).filter(|_| end > SHORT_FILE_BYTES) {
            outcome = file.read_at(&mut scratch, neighbour);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    };
    for (block, at) in buffer
        .chunks_mut(BLOCK_BYTES)
        .zip((at..).step_by(BLOCK_BYTES))
    {
        let mut confirmations = 0;
        while !reads(file, block, at)? {
            if confirmations == CONFIRMATIONS {
                tracing::error!(
                    "cannot read the block at byte {at} of {:?}; taking it as damaged",
                    file.path()
                );
                block.fill(0xFF);
                break;
            }
            check_disk(at)?;
            confirmations += 1;
        }
    }
    Ok(())
}

/// Returns false if the disk failed the read, and an error if it failed for another reason.
fn reads(file: &dyn File, buffer: &mut [u8], at: u64) -> Result<bool> {
    match file.read_at(buffer, at) {
        Err(error) if error.is_unreadable() => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
