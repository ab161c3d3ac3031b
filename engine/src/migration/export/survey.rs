//! Checks one of Ullage's log files as RocketMQ will: it reads records end to end, and deletes the
//! rest of the log at the first that it dislikes.

use std::sync::Arc;

use super::Export;
use crate::disk::{Access, File};
use crate::housekeeping::Kind;
use crate::index::Entry;
use crate::index::queue_file::{self, Loaded};
use crate::inspection::indexes::each_entry;
use crate::migration::log_copy::Edits;
use crate::migration::{MigrationError, Result};
use crate::queue::QueueRef;
use crate::record::{self, Header, MARKER_BYTES, MAX_HEADER_BYTES, Record};
use crate::recovery::window::Window;
use crate::{FileStart, QueueKey, QueueOffset};

pub(super) struct Source {
    pub(super) start: FileStart,
    pub(super) log: Arc<dyn File>,
    pub(super) index: Loaded,
}

/// A message that the index lists, and that no deletion or later file has taken away.
pub(super) struct LiveMessage {
    pub(super) queue: QueueKey,
    pub(super) offset: QueueOffset,
    pub(super) entry: Entry,
}

impl Export {
    /// Returns `None` for a file that was made and never written.
    pub(super) fn source(&self, start: FileStart) -> Result<Option<Source>> {
        let open = |kind| (self.volume.disk()).open(&self.volume.path(kind, start), Access::Direct);
        let log = open(Kind::Log)?;
        if log.data_end()? == 0 {
            return Ok(None);
        }
        let index = match open(Kind::QueueIndex) {
            Err(error) if error.is_not_found() => None,
            opened => {
                // Damage to the log's first block must not cost its index.
                let index = opened?;
                let fingerprint = crate::index::claimed_fingerprint(&*index)?;
                queue_file::load(index, start, fingerprint)?
            }
        };
        let index = index.filter(|it| it.summary.fits(self.file_bytes.into()));
        let index = index.ok_or_else(|| MigrationError::Unindexed(log.path().to_owned()))?;
        Ok(Some(Source { start, log, index }))
    }

    /// Lists them queue by queue, and in each by offset.
    pub(super) fn live_messages(&self, source: &Source) -> Result<Vec<LiveMessage>> {
        let mut all = Vec::new();
        let damage = each_entry(&source.index, |key, offset, entry| {
            let queue = self.queues.get(key.borrowed());
            if queue
                .is_some_and(|it| offset >= it.bounds.start && it.spans.holds(source.start, offset))
            {
                let queue = key.clone();
                all.push(LiveMessage {
                    queue,
                    offset,
                    entry,
                });
            }
            Ok(())
        })?;
        match damage {
            Some(_) => Err(MigrationError::Unindexed(source.log.path().to_owned())),
            None => Ok(all),
        }
    }

    /// Shows each live message with its record, or with none if that is damaged.
    pub(super) fn survey(
        &self,
        source: &Source,
        mut visit: impl FnMut(&LiveMessage, Option<&Record<'_>>),
    ) -> Result<Edits> {
        let mut live = self.live_messages(source)?;
        live.sort_unstable_by_key(|it| it.entry.position);
        let mut window = Window::new(&*source.log, self.file_bytes)?;
        let (mut edits, end) = (Edits::default(), source.index.summary.end);
        let checksum = self.volume.checksum(source.start);
        let mut at = 0;
        for message in live.iter().map(Some).chain([None]) {
            let position = message.map_or(end, |it| it.entry.position);
            while at < position
                && let Some(header) = Header::parse(window.get(at as usize, MAX_HEADER_BYTES)?)
                && at + header.size as u32 <= position
                && let bytes = window.get(at as usize, header.size)?
                && let Some(record) = Record::verified(bytes, source.start.at(at), checksum)
            {
                if self.stays_out_of_queues(&record) && edits.may_keep(at) {
                    edits.keep(at, &record);
                }
                at += header.size as u32;
            }
            let Some(message) = message else { break };
            let bytes = window.get(position as usize, message.entry.size as usize)?;
            let record =
                Record::verified(bytes, source.start.at(position), checksum).filter(|it| {
                    it.queue_offset() == message.offset
                        && QueueKey::of(it) == message.queue
                        && it.bytes().len() == bytes.len()
                        && edits.may_keep(position)
                });
            record.inspect(|record| edits.keep(position, record));
            visit(message, record.as_ref());
            at = position + message.entry.size;
        }
        let marker = window.get(edits.end() as usize, MARKER_BYTES as usize)?;
        edits.is_closed = marker == record::blank_marker(self.file_bytes - edits.end())
            && source.log.stat()?.len == u64::from(self.file_bytes);
        Ok(edits)
    }

    /// Whether RocketMQ, when it reads the log at its first start, passes over this dead record. It
    /// does if the queue has a later message, or has a slot for this one; but never for offset 0.
    fn stays_out_of_queues(&self, record: &Record<'_>) -> bool {
        let offset = record.queue_offset();
        let is_covered = self.queues.get(QueueRef::of(record)).is_some_and(|queue| {
            let has_messages = queue
                .spans
                .stored()
                .is_some_and(|it| it.end > queue.bounds.start);
            has_messages || (QueueOffset(1)..queue.bounds.end).contains(&offset)
        });
        is_covered || !record.is_for_a_queue()
    }
}
