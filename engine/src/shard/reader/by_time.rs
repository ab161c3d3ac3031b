//! Steps over the messages that were stored before a time.
//!
//! Store times never decrease within a file, but they do from one file to the next when the clock
//! is set back. So files are taken in turn, and a binary search looks only within one.

use super::{Pause, Read, Reader};
use crate::index::Segment;
use crate::shard::Log;
use crate::shard::queues::Queue;
use crate::time::SMALL_STEP;
use crate::{FileStart, QueueOffset, Timestamp};

/// This is how far a search has come. It lasts while the read waits for an index.
#[derive(Default)]
pub(super) struct Search {
    /// It is ahead of the read only past messages from the future.
    at: QueueOffset,
    /// Within a file, this is the first message that is known to be new enough, with its time.
    bound: Option<(FileStart, QueueOffset, Timestamp)>,
    is_done: bool,
}

impl<R> Reader<R> {
    /// A message from the future is too old if one that was stored after it is.
    pub(super) fn skip_too_old(
        &mut self,
        read: &mut Read<R>,
        queue: &Queue,
        log: &Log,
    ) -> Result<(), Pause> {
        let Read {
            request,
            found,
            search,
            ..
        } = read;
        let Some(not_before) = request.not_before.filter(|_| !search.is_done) else {
            return Ok(());
        };
        let now = request.now.filter(|&now| not_before <= now);
        let is_future = |time| now.is_some_and(|now| time > now + SMALL_STEP);
        let is_old = |segment: &Segment| segment.index.times().1 < not_before;
        let queue = (&request.queue, queue);
        if found.too_old.is_empty() {
            found.too_old = found.next..found.next;
        }
        search.at = search.at.max(found.next);
        while let Some(span) = queue.1.spans.at_or_after(search.at) {
            let mut files = log.segments.range(span.files());
            let old_end = if files.all(|(_, segment)| is_old(segment)) {
                span.run.end()
            } else {
                let Some(run) = self.run_at(queue, search.at, log)? else {
                    break;
                };
                let (segment, from) = (&log.segments[&run.file], search.at.max(run.first));
                let bound = search.bound.filter(|&(file, ..)| file == run.file);
                let end = bound.map_or(run.end(), |(_, end, _)| end.min(run.end()));
                if is_old(segment) {
                    run.end()
                } else if from >= end && !bound.is_some_and(|(.., time)| is_future(time)) {
                    break;
                } else if from >= end || is_future(segment.index.times().0) {
                    (search.at, search.bound) = (run.end(), None);
                    continue;
                } else {
                    // The first message is mostly new enough, so it is tried first.
                    let is_first = found.too_old.is_empty();
                    let probe = from + if is_first { 0 } else { (end - from) / 2 };
                    let Some(window) = self.window(queue, probe, 1, log)? else {
                        break;
                    };
                    let time = Timestamp(window.entries[0].time);
                    if time >= not_before {
                        search.bound = Some((run.file, probe, time));
                        continue;
                    }
                    probe + 1
                }
            };
            (search.at, found.next, found.too_old.end) = (old_end, old_end, old_end);
        }
        search.is_done = true;
        Ok(())
    }
}
