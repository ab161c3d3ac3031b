//! Reads each sealed file about once a week, so that damage is found before a consumer meets it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::log_file::Check;
use super::{Damage, Pace, Part};
use crate::index::Index;
use crate::replication::Place;
use crate::{Catalog, FileStart, SavedFile, Timestamp, Volume};

const NAME: &str = "scrub.json";
const VERSION: u32 = 1;
const INTERVAL: Duration = Duration::from_secs(7 * 24 * 3600);
/// A replica reads a damaged file again this soon, since no peer may have been there to repair it.
const DAMAGED_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// After this many findings in one file, only their number is logged.
const FINDINGS_LOGGED: usize = 100;

pub struct Scrub {
    volume: Volume,
    catalog: Catalog,
    saved: SavedFile,
    progress: Progress,
    findings: u64,
}

#[derive(Default, Deserialize, Serialize)]
struct Progress {
    /// This says when each file was last read.
    checked: BTreeMap<FileStart, Timestamp>,
}

impl Scrub {
    pub fn new(volume: Volume, catalog: Catalog) -> Self {
        let saved = SavedFile::new(&volume, NAME);
        let progress = saved.load_json(VERSION).unwrap_or_else(|_| {
            tracing::warn!("{:?} is unreadable; the scrub starts over", saved.path());
            None
        });
        Self {
            volume,
            catalog,
            saved,
            progress: progress.unwrap_or_default(),
            findings: 0,
        }
    }

    /// Returns the damaged places and the unreadable files that it has met so far.
    pub fn findings(&self) -> u64 {
        self.findings
    }

    /// Checks the file that has waited longest. Returns false if none is due, or `pace` has said no.
    pub fn check_next(&mut self, now: Timestamp, pace: &Pace) -> bool {
        let Some(start) = self.next(now) else {
            return false;
        };
        let needs_repair = self.check(start, pace);
        if !pace(0) {
            return false;
        }
        let (files, checked) = (self.catalog.lock(), &mut self.progress.checked);
        checked.retain(|start, _| files.listed.contains_key(start));
        drop(files);
        let backdated = now - (INTERVAL - DAMAGED_INTERVAL);
        checked.insert(start, if needs_repair { backdated } else { now });
        if let Err(error) = self.saved.save_json(VERSION, &self.progress) {
            tracing::warn!("{error}; after a restart the scrub will read some files again");
        }
        true
    }

    fn next(&self, now: Timestamp) -> Option<FileStart> {
        let (files, checked) = (self.catalog.lock(), &self.progress.checked);
        let due = files.listed.iter().filter_map(|(&start, file)| {
            let is_sealed = matches!(file.segment.index, Index::Stored(_));
            let since = match checked.get(&start) {
                // The clock may have been set back since.
                Some(&time) if now.since(time).max(time.since(now)) < INTERVAL => return None,
                Some(&time) => time,
                None => file.summary?.newest,
            };
            is_sealed.then_some((since, start))
        });
        due.min().map(|(_, start)| start)
    }

    /// The check opens the files anew, so the reclaimer never waits for it. A file leaves the catalog
    /// before it is freed, so what was read while it was still listed is its real content.
    /// Says whether the peers are being asked for a repair.
    fn check(&mut self, start: FileStart, pace: &Pace) -> bool {
        let catalog = self.catalog.clone();
        let is_listed = move || catalog.has(start);
        let (outer, goes_on) = (Arc::clone(pace), is_listed.clone());
        let pace: Pace = Arc::new(move |bytes| outer(bytes) && goes_on());
        let (mut findings, mut needs_rebuild) = (0, false);
        let (repairs, mut needs_repair) = (self.volume.feed().repairs(), false);
        let check = Check {
            volume: &self.volume,
            start,
            file_bytes: self.catalog.file_bytes(),
            is_sealed: true,
            pace: &pace,
            on_record: &mut |_| {},
            on_damage: &mut |damage: Damage| {
                if is_listed() {
                    findings += 1;
                    needs_rebuild |= damage.part == Part::Index;
                    if findings <= FINDINGS_LOGGED {
                        tracing::error!("the scrub found damage: {damage}");
                    }
                    if let (Part::Log, Some(byte)) = (damage.part, damage.byte) {
                        repairs.want_unless_near(Place {
                            file: start,
                            position: byte as u32,
                        });
                        needs_repair = repairs.is_replica();
                    }
                }
            },
        };
        match check.run(&|_| None) {
            Ok(_) => tracing::debug!("scrubbed log file {start}"),
            Err(error) if pace(0) => {
                tracing::error!("the scrub {error}");
                self.findings += 1;
            }
            Err(_) => {}
        }
        self.findings += findings as u64;
        if findings > FINDINGS_LOGGED {
            tracing::error!("the scrub found log file {start} damaged in {findings} places");
        }
        if needs_rebuild {
            self.catalog.rebuild(start);
        }
        needs_repair
    }
}
