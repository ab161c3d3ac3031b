//! Reads one of RocketMQ's log files, and tells its messages from all else.
//!
//! Only a record's body has a checksum. Its other fields are trusted if it is its queue's next
//! message, or if RocketMQ's index has it there.

use std::collections::BTreeMap;
use std::ops::Range;

use super::StockStore;
use crate::housekeeping::imported::Imported;
use crate::migration::Advance;
use crate::migration::log_copy::Edits;
use crate::record::{self, Checksum, Header, MARKER_BYTES, MAX_HEADER_BYTES, Record};
use crate::recovery::window::Window;
use crate::{FileStart, QueueKey, QueueOffset, disk};

const MARKER: usize = MARKER_BYTES as usize;

pub(super) struct Walk<'a> {
    pub(super) store: &'a StockStore,
    pub(super) imported: &'a Imported,
    /// These offsets have been seen in each topic and queue.
    pub(super) seen: BTreeMap<String, BTreeMap<u32, Range<QueueOffset>>>,
    /// This counts each topic's records in queues that RocketMQ does not have.
    pub(super) unlisted: BTreeMap<String, u64>,
}

impl Walk<'_> {
    /// Files are to be walked oldest first. `on_record` also gets the records that are no messages of
    /// a queue that is taken, and those come with no position.
    pub(super) fn file(
        &mut self,
        start: FileStart,
        advance: Advance<'_>,
        mut on_record: impl FnMut(&Record<'_>, Option<usize>),
    ) -> disk::Result<Edits> {
        let (file, file_bytes) = (self.store.open_file(start)?, self.store.file_bytes as usize);
        let mut window = Window::new(&*file, self.store.file_bytes)?;
        let is_last = self.store.files.last() == Some(&start);
        let (mut edits, mut at, mut shown) = (Edits::default(), 0, 0);
        while at + MARKER <= file_bytes {
            if window.get(at, MARKER)? == record::blank_marker((file_bytes - at) as u32) {
                // RocketMQ would write over the last file's marker.
                edits.is_closed = at == edits.end() as usize && !is_last;
                break;
            }
            let offset = start.at(at as u32);
            let header = Header::parse(window.get(at, MAX_HEADER_BYTES)?)
                .filter(|it| it.log_offset == offset && at + it.size + MARKER <= file_bytes);
            let bytes = window.get(at, header.map_or(0, |it| it.size))?;
            // After a fault, what looks like a record may be a part of a body.
            let follows_record = at == edits.end() as usize;
            let record = Record::verified(bytes, offset, Checksum::Body);
            let other = record.as_ref().filter(|it| !self.imported.admits(it));
            let is_other = other.inspect(|it| on_record(it, None)).is_some();
            match record {
                Some(record) if follows_record && is_other => {
                    if record.is_for_a_queue() && !self.store.has_queue_of(&record) {
                        *self.unlisted.entry(record.topic().to_owned()).or_default() += 1;
                    }
                    edits.keep(at as u32, &record);
                }
                Some(record)
                    if edits.may_keep(at as u32) && self.accept(&record, follows_record)? =>
                {
                    edits.keep(at as u32, &record);
                    on_record(&record, Some(at));
                }
                // What follows the log's end is left over from before a crash.
                _ if is_last && offset >= self.store.dispatched => break,
                _ => match window.search(at + 1, MARKER, record::find_start)? {
                    Some(candidate) => {
                        at = candidate;
                        continue;
                    }
                    None => break,
                },
            }
            at = edits.end() as usize;
            if at - shown > 8 << 20 {
                advance((at - std::mem::replace(&mut shown, at)) as u64);
            }
        }
        advance((file_bytes - shown) as u64);
        Ok(edits)
    }

    fn accept(&mut self, record: &Record<'_>, follows_record: bool) -> disk::Result<bool> {
        if !self.imported.admits(record) {
            return Ok(false);
        }
        let (id, offset) = (record.queue_id(), record.queue_offset());
        let seen = self
            .seen
            .get_mut(record.topic())
            .and_then(|it| it.get_mut(&id));
        if let Some(seen) = seen {
            let is_next = follows_record && offset == seen.end;
            let fits = is_next || offset >= seen.end && self.store.lists(record)?;
            seen.end = if fits { offset + 1 } else { seen.end };
            return Ok(fits);
        }
        let index = self.store.queues.get(&QueueKey::of(record));
        let is_first = follows_record && index.is_none_or(|queue| queue.start == offset);
        let fits = is_first || self.store.lists(record)?;
        if fits {
            let queues = self.seen.entry(record.topic().to_owned()).or_default();
            queues.insert(id, offset..offset + 1);
        }
        Ok(fits)
    }
}
