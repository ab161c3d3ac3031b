//! Checks one log file and its two indexes.
//!
//! The scanner finds the intact records, and the flaws between them. The queue index then says
//! which messages lay in each flaw. One that held none may be a write that a crash cut short:
//! sealing leaves those where they are.

use std::collections::HashMap;
use std::ops::Range;

use super::indexes::{self, Indexes, Sums};
use super::paced::{self, Pace};
use super::{Damage, Part};
use crate::disk::{self, Blocks, File, MAX_WRITE_BYTES};
use crate::housekeeping::{Kind, seal};
use crate::index::queue_file::Loaded;
use crate::index::{Entry, Run};
use crate::record::{MARKER_BYTES, Record, blank_marker};
use crate::recovery::scan::{EndSoFar, Observation, Scanner};
use crate::{FileStart, QueueKey, QueueOffset, Volume};

/// Past this many, the rest of the file counts as one flaw.
const MAX_FLAWS: usize = 1 << 16;

pub(super) struct Check<'a> {
    pub(super) volume: &'a Volume,
    pub(super) start: FileStart,
    pub(super) file_bytes: u32,
    /// It is on record as sealed, so it must have its indexes.
    pub(super) is_sealed: bool,
    pub(super) pace: &'a Pace,
    pub(super) on_record: &'a mut dyn FnMut(&Record<'_>),
    pub(super) on_damage: &'a mut dyn FnMut(Damage),
}

/// This sums up what one file holds, apart from damage.
#[derive(Default)]
pub struct Checked {
    /// Only intact records count.
    pub records: u64,
    pub record_bytes: u64,
    /// The next start will recover it.
    pub is_unsealed: bool,
    /// Its last write may have been torn, with some of the later records surviving.
    pub(super) has_torn_tail: bool,
    pub(super) runs: Vec<(QueueKey, Run)>,
}

/// These are bytes that the scanner did not take as records.
struct Flaw {
    bytes: Range<usize>,
    may_be_torn: bool,
    /// This says whose record it was, by its own account.
    message: Option<(QueueKey, QueueOffset)>,
    /// The index has said what is there.
    is_explained: bool,
}

#[derive(Default)]
struct Scanned {
    checked: Checked,
    /// They are in order of position.
    flaws: Vec<Flaw>,
    sums: Sums,
}

impl Check<'_> {
    pub(super) fn run(mut self, end_so_far: &EndSoFar<'_>) -> disk::Result<Checked> {
        let path = self.volume.path(Kind::Log, self.start);
        let log = paced::open(self.volume.disk(), &path, self.pace)?;
        let (len, file_bytes) = (log.stat()?.len, self.file_bytes);
        // A crash can leave a new file before it has its length.
        if len != u64::from(file_bytes) && (self.is_sealed || log.data_end()? > 0) {
            let problem = format!("it is {len} bytes long, and should be {file_bytes}");
            (self.on_damage)(Damage::in_file(Part::Log, &path, problem));
        }
        let mut indexes = Indexes::open(self.volume, self.start, file_bytes, self.pace)?;
        let fingerprint = seal::fingerprint(&*log)?;
        if indexes.fingerprints.iter().any(|it| it.1 != fingerprint) {
            self.drop_foreign(&mut indexes, &*log, fingerprint)?;
        }
        let has_queue_index = indexes
            .fingerprints
            .iter()
            .any(|it| it.0 == Kind::QueueIndex);
        self.is_sealed |= has_queue_index;
        self.report_unusable(&indexes);

        let end = indexes.queues.as_ref().map(|loaded| loaded.summary.end);
        let mut scanned = self.scan(&*log, end, end_so_far)?;
        scanned.checked.is_unsealed = !self.is_sealed;
        let mut listed = Sums::default();
        if let Some(loaded) = indexes.queues {
            let damage = self.check_entries(&*log, &loaded, &mut scanned, &mut listed)?;
            self.report_index(
                Kind::QueueIndex,
                damage,
                listed.queues == scanned.sums.queues,
            );
            self.check_marker(&*log, loaded.summary.end)?;
            scanned.checked.runs = loaded.runs;
        }
        if let Some(keys) = indexes.keys.filter(|_| self.is_sealed) {
            let damage = indexes::each_key(&keys, |key| {
                if scanned.flaw_at(key.position).is_none() {
                    listed.add_key(key);
                }
            })?;
            self.report_index(Kind::KeyIndex, damage, listed.keys == scanned.sums.keys);
        }
        for flaw in scanned.flaws {
            if !flaw.is_explained && !flaw.may_be_torn {
                self.report_bytes(flaw.bytes, flaw.message);
            }
        }
        Ok(scanned.checked)
    }

    /// The first block is not the one that an index knew. If the records that begin in it are all
    /// intact, that index is another file's.
    fn drop_foreign(&self, indexes: &mut Indexes, log: &dyn File, found: u32) -> disk::Result<()> {
        if !seal::begins_intact(self.volume, self.start, log, self.file_bytes)? {
            return Ok(());
        }
        for (kind, _) in indexes.fingerprints.iter().filter(|it| it.1 != found) {
            match kind {
                Kind::KeyIndex => indexes.keys = None,
                _ => indexes.queues = None,
            }
        }
        Ok(())
    }

    fn report_unusable(&mut self, indexes: &Indexes) {
        for (kind, is_usable) in [
            (Kind::QueueIndex, indexes.queues.is_some()),
            (Kind::KeyIndex, indexes.keys.is_some()),
        ] {
            let problem = match indexes.fingerprints.iter().any(|it| it.0 == kind) {
                _ if is_usable || !self.is_sealed => continue,
                true => "its header is damaged, or is another file's",
                false => "it is missing",
            };
            let path = self.volume.path(kind, self.start);
            (self.on_damage)(Damage::in_file(Part::Index, &path, problem));
        }
    }

    /// `end` is where the index has the marker.
    fn scan(
        &mut self,
        log: &dyn File,
        end: Option<u32>,
        end_so_far: &EndSoFar<'_>,
    ) -> disk::Result<Scanned> {
        let (start, limit) = (self.start, end.unwrap_or(self.file_bytes) as usize);
        let (mut scanned, mut reached, mut keys) = (Scanned::default(), 0, Vec::new());
        let mut last_runs = HashMap::new();
        let mut watch = |observation: Observation<'_>| {
            if observation.bytes.start >= limit || scanned.flaws.len() == MAX_FLAWS {
                return;
            }
            reached = observation.bytes.end;
            if let Some(record) = observation.record.filter(|_| end.is_none()) {
                scanned.extend_runs(&record, start, &mut last_runs);
            }
            match observation.record {
                Some(record) if observation.is_intact => {
                    let at = observation.bytes.start as u32;
                    scanned.sums.add_record(&record, at, &mut keys);
                    scanned.count(&record);
                    (self.on_record)(&record);
                }
                record => scanned.flaws.push(Flaw {
                    bytes: observation.bytes,
                    may_be_torn: observation.may_be_torn,
                    message: record.map(|it| (QueueKey::of(&it), it.queue_offset())),
                    is_explained: false,
                }),
            }
        };
        Scanner::watched(log, start, self.file_bytes, &mut watch)?
            .of(self.volume)
            .run(end_so_far)?;
        let is_torn =
            |flaw: &Flaw| flaw.may_be_torn && flaw.bytes.start + MAX_WRITE_BYTES >= reached;
        scanned.checked.has_torn_tail =
            !self.is_sealed && scanned.flaws.iter().all(is_torn) && !scanned.flaws.is_empty();
        if reached < limit && (end.is_some() || scanned.flaws.len() == MAX_FLAWS) {
            scanned.flaws.push(Flaw {
                bytes: reached..limit,
                may_be_torn: scanned.flaws.len() < MAX_FLAWS,
                message: None,
                is_explained: false,
            });
        }
        Ok(scanned)
    }

    /// Sums the entries of the records that the scanner took, and reads the others as a pull would.
    fn check_entries(
        &mut self,
        log: &dyn File,
        loaded: &Loaded,
        scanned: &mut Scanned,
        listed: &mut Sums,
    ) -> disk::Result<Option<Damage>> {
        indexes::each_entry(loaded, |key, offset, entry| {
            let Some(flaw) = scanned.flaw_at(entry.position) else {
                listed.add_entry(key.borrowed(), offset, entry);
                return Ok(());
            };
            flaw.is_explained = true;
            let Entry { position, size, .. } = entry;
            let (blocks, at) = read(log, position, size as usize)?;
            match self.verified(&blocks[at..][..size as usize], position) {
                Some(record) => {
                    scanned.count(&record);
                    (self.on_record)(&record);
                }
                None => {
                    let bytes = position as usize..(position + size) as usize;
                    self.report_bytes(bytes, Some((key.clone(), offset)));
                }
            }
            Ok(())
        })
    }

    fn check_marker(&mut self, log: &dyn File, end: u32) -> disk::Result<()> {
        if !self.has_marker(log, end)? {
            let problem = "the marker that ends the file is damaged; that costs no message";
            (self.on_damage)(Damage::in_file(Part::Log, log.path(), problem).at(end.into()));
        }
        Ok(())
    }

    fn has_marker(&self, log: &dyn File, position: u32) -> disk::Result<bool> {
        let (blocks, at) = read(log, position, MARKER_BYTES as usize)?;
        Ok(blocks[at..].starts_with(&blank_marker(self.file_bytes.saturating_sub(position))))
    }

    fn verified<'b>(&self, bytes: &'b [u8], position: u32) -> Option<Record<'b>> {
        Record::verified(
            bytes,
            self.start.at(position),
            self.volume.checksum(self.start),
        )
    }

    fn report_index(&mut self, kind: Kind, damage: Option<Damage>, agrees: bool) {
        let path = self.volume.path(kind, self.start);
        let mismatch = || Damage::in_file(Part::Index, &path, "it does not match its log file");
        if let Some(damage) = damage.or_else(|| (!agrees).then(mismatch)) {
            (self.on_damage)(damage);
        }
    }

    fn report_bytes(&mut self, bytes: Range<usize>, message: Option<(QueueKey, QueueOffset)>) {
        let problem = match message {
            Some(_) => "its record is damaged, and consumers step over it".to_owned(),
            None => format!("{} bytes are not a sound record", bytes.len()),
        };
        let path = self.volume.path(Kind::Log, self.start);
        (self.on_damage)(Damage {
            messages: message.map(|(key, offset)| (key, offset..offset + 1)),
            ..Damage::in_file(Part::Log, &path, problem).at(bytes.start as u64)
        });
    }
}

/// Returns the blocks that hold so many bytes, and where in them those begin.
fn read(log: &dyn File, position: u32, len: usize) -> disk::Result<(Blocks, usize)> {
    Blocks::read(log, position.into()..u64::from(position) + len as u64)
}

impl Scanned {
    fn flaw_at(&mut self, position: u32) -> Option<&mut Flaw> {
        let position = position as usize;
        let at = (self.flaws).partition_point(|flaw| flaw.bytes.end <= position);
        (self.flaws.get_mut(at)).filter(|flaw| flaw.bytes.contains(&position))
    }

    fn count(&mut self, record: &Record<'_>) {
        self.checked.records += 1;
        self.checked.record_bytes += record.bytes().len() as u64;
    }

    /// `last` has the number of each queue's latest run.
    fn extend_runs(
        &mut self,
        record: &Record<'_>,
        file: FileStart,
        last: &mut HashMap<QueueKey, usize>,
    ) {
        let (runs, key, first) = (
            &mut self.checked.runs,
            QueueKey::of(record),
            record.queue_offset(),
        );
        match last.get(&key).map(|&number| &mut runs[number].1) {
            Some(run) if run.end() == first => run.count += 1,
            _ => {
                last.insert(key.clone(), runs.len());
                let (count, at) = (1, 0);
                runs.push((
                    key,
                    Run {
                        file,
                        first,
                        count,
                        at,
                    },
                ));
            }
        }
    }
}
