//! Finds the run that holds an offset inside a fold, by reading the directories of its files.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

use super::Log;
use super::cache::{Cache, Lookup, Source};
use super::reader::Pause;
use super::spans::Span;
use crate::index::{Index, Run};
use crate::{FileStart, QueueKey, QueueOffset};

/// When it is full it starts afresh.
const MAX_REMEMBERED: usize = 1 << 14;

/// This holds what probes have found, by queue and first offset. A run of no messages says how far they
/// came.
#[derive(Default)]
pub(super) struct Unfolded(BTreeMap<(QueueKey, QueueOffset), Run>);

impl Unfolded {
    /// Returns the fold's run that holds `offset`, or else its first one after it.
    pub(super) fn find(
        &mut self,
        queue: &QueueKey,
        fold: &Span,
        offset: QueueOffset,
        cache: &mut Cache,
        log: &Log,
    ) -> Result<Option<Run>, Pause> {
        let known = self
            .0
            .range((queue.clone(), QueueOffset(0))..=(queue.clone(), offset))
            .next_back();
        let known = known
            .map(|(_, run)| *run)
            .filter(|run| fold.files().contains(&run.file));
        if let Some(run) = known.filter(|run| offset < run.end()) {
            return Ok(Some(run));
        }
        let from = match known {
            Some(run) if run.count == 0 => Excluded(run.file),
            Some(run) => Included(run.file),
            None => Included(fold.run.file),
        };
        let mut reached = known.map_or(fold.run.first, |run| run.end());
        for (&file, segment) in log.segments.range((from, Included(*fold.files().end()))) {
            let runs = match &segment.index {
                Index::Memory(index) => index
                    .runs(file)
                    .into_iter()
                    .filter(|(key, _)| key == queue)
                    .map(|(_, run)| run)
                    .collect(),
                Index::Stored(index) => {
                    let (stored, source) = (&index.queues, Source::Index(file));
                    match cache.get(source, stored.directory_range()) {
                        Lookup::Ready(bytes) => stored
                            .runs_of(bytes, file, queue)
                            .ok_or(Pause::DamagedIndex(file))?,
                        Lookup::Loading(id) => return Err(Pause::Wait(id)),
                        Lookup::Absent => {
                            return Err(Pause::Wait(cache.load(
                                source,
                                &stored.file,
                                stored.directory_range(),
                            )));
                        }
                    }
                }
            };
            for mut run in runs {
                if run.cut_at(fold.run.end()) {
                    if offset < run.end() {
                        // It is entered under the hole before it, if that is where the read is.
                        self.remember(queue, run.first.min(offset), run);
                        return Ok(Some(run));
                    }
                    reached = run.end();
                }
            }
            self.remember(
                queue,
                reached.min(offset),
                Run {
                    file,
                    first: reached.min(offset),
                    count: 0,
                    at: 0,
                },
            );
        }
        Ok(None)
    }

    pub(super) fn forget(&mut self, file: FileStart) {
        self.0.retain(|_, run| run.file != file);
    }

    fn remember(&mut self, queue: &QueueKey, offset: QueueOffset, run: Run) {
        if self.0.len() >= MAX_REMEMBERED {
            self.0.clear();
        }
        self.0.insert((queue.clone(), offset), run);
    }
}
