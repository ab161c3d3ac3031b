//! Builds a log file's index from its records, keeping all that can be trusted.
//!
//! Where a record is due, the scan finds one of these:
//!
//! | Found | Taken as | Its queue offset |
//! |---|---|---|
//! | an intact record | a message | used |
//! | the blank marker, or zeros to the end | the file's end | |
//! | a record that one flipped bit explains | damaged | used, a hole |
//! | a sound header, and a sector of zeros in the record | a torn write, unless the file's old index lists it | not used |
//! | a sound header, otherwise | damaged | a hole, if it is the queue's next |
//! | no sound header | unreadable; the scan searches on | |
//!
//! A body may imitate records, so the search trusts a chain of records only if no body could hold
//! it, if it runs to the end of the data and no torn write can have cut it out of one, or if what is
//! left of the file's old index lists its first record.

use std::ops::Range;
use std::sync::Arc;

use super::window::Window;
use crate::deferred::records;
use crate::disk::{self, File, MAX_WRITE_BYTES, SECTOR_BYTES};
use crate::housekeeping::imported::Imported;
use crate::housekeeping::seal;
use crate::index::{Entry, FileIndex};
use crate::queue::QueueRef;
use crate::record::{self, Checksum, Header, MARKER_BYTES, MAX_HEADER_BYTES, Record};
use crate::{FileStart, Options, QueueKey, QueueOffset, Timestamp, Volume};

const MARKER: usize = MARKER_BYTES as usize;
/// After this many findings in one file, only their number is logged.
const FINDINGS_LOGGED: usize = 100;
/// A watcher does not know `maxMessageSize`. This is its default, with room for properties.
const USUAL_DRAFT_BYTES: usize = (4 << 20) + 2 * record::MAX_PROPERTIES_BYTES;

/// This says where a queue ended before this file, if that is known.
pub(crate) type EndSoFar<'a> = dyn Fn(QueueRef<'_>) -> Option<QueueOffset> + 'a;

pub(crate) struct Scan {
    pub(crate) index: FileIndex,
    /// This says where the blank marker is, or belongs: after all that is worth keeping.
    pub(crate) end: u32,
    /// This is the last half message that a resolution in this file speaks of.
    pub(crate) last_named_half: Option<QueueOffset>,
}

/// This is what a watcher is shown, in order of position.
pub(crate) struct Observation<'a> {
    pub(crate) bytes: Range<usize>,
    /// For damaged bytes, this is the record that they were, if they can tell.
    pub(crate) record: Option<Record<'a>>,
    pub(crate) is_intact: bool,
    pub(crate) may_be_torn: bool,
}

pub(crate) struct Scanner<'a> {
    window: Window<'a>,
    file: &'a dyn File,
    start: FileStart,
    file_bytes: usize,
    /// No body can hold a chain of records this long, even with a torn write beside it.
    trusted_chain_bytes: usize,
    was_sealed: bool,
    /// This says where records are known to begin, in ascending order.
    indexed: Vec<u32>,
    checksum: Checksum,
    imported: Option<&'a Imported>,
    builder: Builder,
    findings: usize,
    watcher: Option<&'a mut dyn FnMut(Observation<'_>)>,
}

#[derive(Default)]
pub(crate) struct Builder {
    pub(crate) index: FileIndex,
    /// This has each queue's latest run, and the offset that would continue it.
    runs: indexmap::IndexMap<QueueKey, (u32, QueueOffset), foldhash::fast::RandomState>,
    last_stored_at: Option<Timestamp>,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(
        file: &'a dyn File,
        start: FileStart,
        options: &Options,
        was_sealed: bool,
    ) -> disk::Result<Self> {
        Ok(Self {
            window: Window::new(file, options.file_bytes)?,
            file,
            start,
            file_bytes: options.file_bytes as usize,
            trusted_chain_bytes: options.max_draft_bytes() + MAX_WRITE_BYTES,
            was_sealed,
            indexed: Vec::new(),
            checksum: Checksum::Whole,
            imported: None,
            builder: Builder::default(),
            findings: 0,
            watcher: None,
        })
    }

    /// Makes a scan that tells `watcher` what it finds. It logs nothing, and its index stays empty.
    pub(crate) fn watched(
        file: &'a dyn File,
        start: FileStart,
        file_bytes: u32,
        watcher: &'a mut dyn FnMut(Observation<'_>),
    ) -> disk::Result<Self> {
        Ok(Self {
            window: Window::new(file, file_bytes)?,
            file,
            start,
            file_bytes: file_bytes as usize,
            trusted_chain_bytes: USUAL_DRAFT_BYTES + MAX_WRITE_BYTES,
            // Sealing leaves torn writes where they are.
            was_sealed: false,
            indexed: Vec::new(),
            checksum: Checksum::Whole,
            imported: None,
            builder: Builder::default(),
            findings: 0,
            watcher: Some(watcher),
        })
    }

    /// Applies what the store knows of the file, if it was imported.
    pub(crate) fn of(mut self, volume: &'a Volume) -> Self {
        (self.checksum, self.imported) = (volume.checksum(self.start), volume.imported(self.start));
        self.window.witness = Some(volume.witness());
        self
    }

    /// Lets the index that is being replaced vouch for the records between two damaged places.
    pub(crate) fn with_old_index(mut self, volume: &Volume) -> disk::Result<Self> {
        self.indexed = seal::indexed_positions(volume, self.start, self.file)?;
        Ok(self)
    }

    /// A start can read ahead, since it has the disk to itself.
    pub(super) fn reading_ahead(mut self, file: &Arc<dyn File>) -> Self {
        self.window.read_ahead(file);
        self
    }

    pub(crate) fn run(mut self, end_so_far: &EndSoFar<'_>) -> disk::Result<Scan> {
        let (mut at, mut end, mut last_named_half) = (0, 0, None);
        loop {
            let offset = self.start.at(at as u32);
            let size = self.header(at)?.map(|header| header.size);
            if let Some(size) = size
                && let Some(record) =
                    Record::verified(self.window.get(at, size)?, offset, self.checksum)
            {
                last_named_half = last_named_half.max(records::last_half_named_by(&record));
                match &mut self.watcher {
                    _ if self.imported.is_some_and(|it| !it.admits(&record)) => {}
                    Some(watcher) => watcher(self.builder.observe(record, at, true)),
                    None => self.builder.add(&record, at, true),
                }
                at += size;
                end = at;
            } else if self.is_marker(at)? {
                end = at;
                break;
            } else if self.window.next_nonzero(at)?.is_none() {
                break;
            } else if let Some(repaired) = self.undo_one_flip(at)? {
                // The repair only tells whose record it was. Reads check the stored bytes.
                let record = Record::parse(&repaired).expect("it was verified");
                self.add_damaged(&record, at);
                at += repaired.len();
                end = at;
            } else if let Some(size) = size {
                if self.examine_bad_record(at, size, end_so_far)? {
                    end = at + size;
                }
                at += size;
            } else {
                at = self.search_past(at)?;
                end = at;
            }
        }
        if self.findings > FINDINGS_LOGGED {
            tracing::error!(
                "{:?} is damaged in {} places",
                self.file.path(),
                self.findings
            );
        }
        Ok(Scan {
            index: self.builder.index,
            end: end as u32,
            last_named_half,
        })
    }

    /// Returns a header that names this position and ends within the file.
    fn header(&mut self, at: usize) -> disk::Result<Option<Header>> {
        let header = Header::parse(self.window.get(at, MAX_HEADER_BYTES)?);
        Ok(header.filter(|header| self.is_sound(header, at)))
    }

    fn is_sound(&self, header: &Header, at: usize) -> bool {
        header.log_offset == self.start.at(at as u32)
            && at + header.size + MARKER <= self.file_bytes
    }

    /// The file's last eight bytes can hold nothing else, so they count as one whatever they are.
    fn is_marker(&mut self, at: usize) -> disk::Result<bool> {
        let left = self.file_bytes - at;
        Ok(left <= MARKER || self.window.get(at, MARKER)? == record::blank_marker(left as u32))
    }

    /// Returns the record as it was written, if flipping one bit restores it.
    fn undo_one_flip(&mut self, at: usize) -> disk::Result<Option<Vec<u8>>> {
        let mut head = self.window.get(at, MAX_HEADER_BYTES)?.to_vec();
        let located = match self.header(at)? {
            Some(header) => record::find_flip(self.window.get(at, header.size)?),
            None => None,
        };
        let in_header =
            (0..MAX_HEADER_BYTES).flat_map(|byte| (0..8).map(move |bit| (byte, 1 << bit)));
        let mut bytes = Vec::new();
        for (byte, bit) in located.into_iter().chain(in_header) {
            let flip = |bytes: &mut [u8]| bytes.get_mut(byte).map(|byte| *byte ^= bit);
            flip(&mut head);
            let header = Header::parse(&head).filter(|header| self.is_sound(header, at));
            flip(&mut head);
            let Some(Header {
                size, log_offset, ..
            }) = header
            else {
                continue;
            };
            if bytes.len() < size {
                bytes = self.window.get(at, size)?.to_vec();
            }
            flip(&mut bytes);
            if Record::verified(&bytes, log_offset, self.checksum).is_some() {
                bytes.truncate(size);
                return Ok(Some(bytes));
            }
            flip(&mut bytes);
        }
        Ok(None)
    }

    /// Says whether the record is damaged, and so worth keeping, rather than torn.
    fn examine_bad_record(
        &mut self,
        at: usize,
        size: usize,
        end_so_far: &EndSoFar<'_>,
    ) -> disk::Result<bool> {
        let bytes = self.window.get(at, size)?.to_vec();
        let may_be_torn = self.may_be_torn(at, size)?;
        if !self.was_sealed && may_be_torn {
            if !self.show_flaw(at..at + size, true) {
                tracing::info!(
                    "{:?} has an unfinished write at byte {at}",
                    self.file.path()
                );
            }
            return Ok(false);
        }
        let is_next = |record: &Record<'_>| {
            let run = self.builder.runs.get(&QueueRef::of(record));
            run.map(|&(_, next)| next)
                .or_else(|| end_so_far(QueueRef::of(record)))
                == Some(record.queue_offset())
        };
        // Sealing leaves a torn write where it is, and a later file may have been given its offset.
        let had_offset = !may_be_torn || self.indexed.binary_search(&(at as u32)).is_ok();
        match Record::parse(&bytes).filter(|it| had_offset && is_next(it)) {
            Some(record) => self.add_damaged(&record, at),
            None if self.show_flaw(at..at + size, false) => {}
            None => self.report(at, format_args!("a record of {size} bytes is damaged")),
        }
        Ok(true)
    }

    /// Says whether a sector of the range may have kept its old bytes, which in a new file are zeros.
    fn may_be_torn(&mut self, at: usize, len: usize) -> disk::Result<bool> {
        let bytes = self
            .window
            .get(at, (at + len).next_multiple_of(SECTOR_BYTES) - at)?;
        let (first, rest) = bytes.split_at(bytes.len() % SECTOR_BYTES);
        let mut pieces = rest.chunks(SECTOR_BYTES).chain([first]);
        Ok(pieces.any(|piece| !piece.is_empty() && piece.iter().all(|&byte| byte == 0)))
    }

    /// Finds where to go on after unreadable bytes: a chain of records, the marker or the data's end.
    fn search_past(&mut self, unreadable: usize) -> disk::Result<usize> {
        let may_be_torn = !self.was_sealed && self.may_be_torn(unreadable, MAX_HEADER_BYTES)?;
        let (mut from, mut set_aside) = (unreadable + 1, 0);
        let resume = loop {
            let Some(candidate) = self.window.search(from, MARKER, record::find_start)? else {
                break self.end_of_data(unreadable)?;
            };
            let (chain_end, records) = self.follow_chain(candidate)?;
            let after = chain_end
                + if self.is_marker(chain_end)? {
                    MARKER
                } else {
                    0
                };
            // A sealed file ends with its marker. A torn record may claim the bytes in which that lies.
            let has_end = if self.was_sealed {
                after > chain_end
            } else {
                after > candidate
            };
            let is_last = has_end && self.window.next_nonzero(after)?.is_none();
            if chain_end - candidate > self.trusted_chain_bytes
                || self.indexed.binary_search(&(candidate as u32)).is_ok()
                || is_last && (records == 0 || !may_be_torn)
            {
                break candidate.min(self.file_bytes - MARKER);
            }
            set_aside += records;
            from = chain_end.max(candidate + 1);
        };
        if self.show_flaw(unreadable..resume, may_be_torn) {
            return Ok(resume);
        }
        let len = resume - unreadable;
        if may_be_torn {
            tracing::warn!(
                "{:?} has a torn write of {len} bytes at byte {unreadable}; {set_aside} records in it are set aside",
                self.file.path()
            );
        } else {
            self.report(
                unreadable,
                format_args!(
                    "{len} bytes are unreadable, and {set_aside} records in them are set aside"
                ),
            );
        }
        Ok(resume)
    }

    /// Returns where the intact records from `at` end, and how many they are. A damaged one with a
    /// sound header does not break the chain.
    fn follow_chain(&mut self, from: usize) -> disk::Result<(usize, usize)> {
        let (mut at, mut records) = (from, 0);
        while at - from <= self.trusted_chain_bytes
            && let Some(Header {
                size, log_offset, ..
            }) = self.header(at)?
        {
            match Record::verified(self.window.get(at, size)?, log_offset, self.checksum) {
                Some(_) => records += 1,
                None if records == 0 => break,
                None => {}
            }
            at += size;
        }
        Ok((at, records))
    }

    /// Returns a place for the marker beyond all data, and apart from it, so that no later scan takes
    /// what was set aside for a chain that ends there.
    fn end_of_data(&mut self, mut at: usize) -> disk::Result<usize> {
        while let Some(nonzero) = self.window.next_nonzero(at)? {
            at = (nonzero + 1).next_multiple_of(SECTOR_BYTES);
        }
        Ok((at + MARKER).min(self.file_bytes - MARKER))
    }

    /// Returns false if nobody is watching.
    fn show_flaw(&mut self, bytes: Range<usize>, may_be_torn: bool) -> bool {
        let observation = Observation {
            bytes,
            record: None,
            is_intact: false,
            may_be_torn,
        };
        self.watcher.as_mut().map(|see| see(observation)).is_some()
    }

    fn add_damaged(&mut self, record: &Record<'_>, at: usize) {
        if self.imported.is_some_and(|it| !it.admits(record)) {
            return;
        }
        if let Some(watcher) = &mut self.watcher {
            return watcher(self.builder.observe(*record, at, false));
        }
        let (queue, offset) = (QueueKey::of(record), record.queue_offset());
        self.report(
            at,
            format_args!("message {offset} of {queue} is damaged, and will be stepped over"),
        );
        self.builder.add(record, at, record.passes(self.checksum));
    }

    fn report(&mut self, at: usize, finding: std::fmt::Arguments<'_>) {
        self.findings += 1;
        if self.findings <= FINDINGS_LOGGED {
            tracing::error!("{:?}, at byte {at}: {finding}", self.file.path());
        }
    }
}

impl Builder {
    /// Keeps only what [`Scanner::examine_bad_record`] needs: the queue's next offset.
    fn observe<'a>(&mut self, record: Record<'a>, at: usize, is_intact: bool) -> Observation<'a> {
        let run = (0, record.queue_offset() + 1);
        match self.runs.get_mut(&QueueRef::of(&record)) {
            Some(latest) => *latest = run,
            None => drop(self.runs.insert(QueueKey::of(&record), run)),
        }
        Observation {
            bytes: at..at + record.bytes().len(),
            record: Some(record),
            is_intact,
            may_be_torn: false,
        }
    }

    /// Forgets the records that end after `limit`, and returns where the others end.
    pub(crate) fn cut(&mut self, limit: u32) -> u32 {
        let end = self.index.cut(limit);
        let runs = self.index.runs(FileStart(0)).into_iter();
        self.runs = runs
            .map(|(queue, run)| (queue, (run.at, run.end())))
            .collect();
        end
    }

    pub(crate) fn add(&mut self, record: &Record<'_>, at: usize, is_verified: bool) {
        let (queue, offset) = (QueueRef::of(record), record.queue_offset());
        let mut entry = Entry::of(record, at as u32, |key| self.index.keys.push(key));
        // A damaged store time must not set the file's age, nor the clock of all later records.
        if is_verified {
            self.last_stored_at = Some(record.stored_at());
        } else {
            entry.time = self.last_stored_at.unwrap_or_default().0;
        }
        let run = match self
            .runs
            .get_mut(&queue)
            .filter(|(_, next)| *next == offset)
        {
            Some((run, next)) => {
                *next = offset + 1;
                *run
            }
            None => {
                let run = self.index.begin_run(queue.to_key(), offset);
                self.runs.insert(queue.to_key(), (run, offset + 1));
                run
            }
        };
        self.index.push(run, entry, self.last_stored_at);
    }
}
