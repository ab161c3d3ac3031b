//! Reads both indexes of a file from end to end, and sums up what they say.
//!
//! The log and an index list the same things in different orders. Comparing sums of hashes needs
//! no memory, whatever the file's size.

use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::paced::{self, Pace, READ_BYTES};
use super::{Damage, Part};
use crate::disk::{self, BLOCK_BYTES, Blocks, File};
use crate::housekeeping::Kind;
use crate::index::key_file::{self, KeyFile};
use crate::index::queue_file::{self, Loaded};
use crate::index::{self, Entry, KeyEntry};
use crate::queue::QueueRef;
use crate::record::Record;
use crate::{FileStart, QueueKey, QueueOffset, Volume};

/// These are the indexes that exist and whose headers hold.
pub(super) struct Indexes {
    pub(super) queues: Option<Loaded>,
    pub(super) keys: Option<KeyFile>,
    /// This says what each kind that exists claims of the log's first block.
    pub(super) fingerprints: Vec<(Kind, u32)>,
}

#[derive(Default)]
pub(super) struct Sums {
    pub(super) queues: u64,
    pub(super) keys: u64,
}

impl Sums {
    /// Adds what the indexes ought to say of a record. `keys` is scratch space.
    pub(super) fn add_record(&mut self, record: &Record<'_>, at: u32, keys: &mut Vec<KeyEntry>) {
        let entry = Entry::of(record, at, |key| keys.push(key));
        self.add_entry(QueueRef::of(record), record.queue_offset(), entry);
        keys.sort_unstable();
        keys.dedup();
        keys.drain(..).for_each(|key| self.add_key(key));
    }

    pub(super) fn add_entry(&mut self, queue: QueueRef<'_>, offset: QueueOffset, entry: Entry) {
        let fields = [
            queue.id.into(),
            offset.0,
            entry.time as u64,
            entry.position.into(),
            entry.size.into(),
            entry.tag_hash as u64,
        ];
        let topic = xxh3_64(queue.topic.as_bytes());
        let hash = xxh3_64_with_seed(bytemuck::bytes_of(&fields), topic);
        self.queues = self.queues.wrapping_add(hash);
    }

    pub(super) fn add_key(&mut self, key: KeyEntry) {
        self.keys = self.keys.wrapping_add(xxh3_64(bytemuck::bytes_of(&key)));
    }
}

impl Indexes {
    /// Takes each index's word for the fingerprint, since damage to the log may have changed that.
    pub(super) fn open(
        volume: &Volume,
        start: FileStart,
        file_bytes: u32,
        pace: &Pace,
    ) -> disk::Result<Self> {
        let mut fingerprints = Vec::new();
        let mut open = |kind| -> disk::Result<Option<(Arc<dyn File>, u32)>> {
            let file = match paced::open(volume.disk(), &volume.path(kind, start), pace) {
                Err(error) if error.is_not_found() => return Ok(None),
                opened => opened?,
            };
            let fingerprint = index::claimed_fingerprint(&*file)?;
            fingerprints.push((kind, fingerprint));
            Ok(Some((file, fingerprint)))
        };
        let queues = match open(Kind::QueueIndex)? {
            Some((file, fingerprint)) => queue_file::load(file, start, fingerprint)?,
            None => None,
        };
        let keys = match open(Kind::KeyIndex)? {
            Some((file, fingerprint)) => key_file::load(file, start, fingerprint)?,
            None => None,
        };
        Ok(Self {
            queues: queues.filter(|loaded| loaded.summary.fits(file_bytes.into())),
            keys,
            fingerprints,
        })
    }
}

/// Visits every sound entry, and returns the first that is not.
pub(crate) fn each_entry(
    Loaded { queues, runs, .. }: &Loaded,
    mut visit: impl FnMut(&QueueKey, QueueOffset, Entry) -> disk::Result<()>,
) -> disk::Result<Option<Damage>> {
    const ENTRIES: u32 = (READ_BYTES / size_of::<Entry>()) as u32;
    let total = runs.last().map_or(0, |(_, run)| run.at + run.count);
    let mut owners = runs
        .iter()
        .flat_map(|(key, run)| (0..run.count).map(move |step| (key, run.first + step.into())));
    let mut damage = None;
    for first in (0..total).step_by(ENTRIES as usize) {
        let numbers = first..total.min(first.saturating_add(ENTRIES));
        let (blocks, at) = Blocks::read(&*queues.file, queues.range_of(numbers.clone()))?;
        let entries = numbers.zip(blocks[at..].chunks_exact(size_of::<Entry>()));
        for ((number, bytes), (key, offset)) in entries.zip(&mut owners) {
            match queues.decode(bytes, number).next() {
                Some(entry) => visit(key, offset, entry)?,
                None if damage.is_some() => {}
                None => {
                    let problem = format!("the entry for message {offset} of {key} is damaged");
                    let byte = queues.range_of(number..number).start;
                    damage =
                        Some(Damage::in_file(Part::Index, queues.file.path(), problem).at(byte));
                }
            }
        }
    }
    Ok(damage)
}

/// Visits the entries up to the first block that is damaged or out of order, and returns that.
pub(super) fn each_key(
    keys: &KeyFile,
    mut visit: impl FnMut(KeyEntry),
) -> disk::Result<Option<Damage>> {
    const BLOCKS: usize = READ_BYTES / BLOCK_BYTES;
    let mut previous = None;
    for first in (0..keys.blocks()).step_by(BLOCKS) {
        let numbers = first..keys.blocks().min(first + BLOCKS);
        let range = key_file::block_at(numbers.start)..key_file::block_at(numbers.end);
        let (blocks, _) = Blocks::read(&*keys.file, range)?;
        for (number, block) in numbers.zip(blocks.chunks(BLOCK_BYTES)) {
            let ascends = |entries: &&[KeyEntry]| previous.iter().chain(*entries).is_sorted();
            let Some(entries) = keys.decode(block, number).filter(ascends) else {
                let damage = Damage::in_file(Part::Index, keys.file.path(), "a block is damaged");
                return Ok(Some(damage.at(key_file::block_at(number))));
            };
            entries.iter().copied().for_each(&mut visit);
            previous = entries.last().copied();
        }
    }
    Ok(None)
}
