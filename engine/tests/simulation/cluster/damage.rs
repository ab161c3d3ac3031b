//! Flips a bit on one replica, and sees it repaired. The model is not told, so no message may be lost,
//! unless retention deletes the other copies first.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use ullage_engine::record::Record;

use super::copies::sealed_files;
use super::faults::Fault;
use super::{Cluster, RECOVERY_TIMEOUT};

const SCRUB_INTERVAL: Duration = Duration::from_secs(3);
const SCRUBS: usize = 10;

impl Cluster {
    pub(super) fn damage_and_await_repair(self: &Rc<Self>) {
        self.calm_down();
        let is_well = |it: &Self| it.is_serving() && it.are_all_in_sync();
        assert!(self.run_until(RECOVERY_TIMEOUT, is_well), "no recovery");
        let host = &self.hosts[self.world.below(self.hosts.len() as u64) as usize];
        let (disk, Some(path)) = (host.world().disk.clone(), self.any_common_file()) else {
            return;
        };
        let sound = disk.peek(&path);
        // What lies behind a torn write may be in no index.
        let records = Record::all(&sound).take_while(Record::is_intact);
        let len: usize = records.map(|it| it.bytes().len()).sum();
        if len == 0 {
            return;
        }
        let at = self.world.below(len as u64);
        disk.flip_bit(&path, at, self.world.below(8) as u8);
        self.world.model().tally.harmed_files += 1;
        // A new leader's recovery, catch-up and audit then meet the damage.
        if self.world.one_in(2) {
            self.inflict(Fault::Kill);
        }
        let is_over = || !disk.paths().contains(&path) || disk.peek(&path)[..len] == sound[..len];
        // A leader can die between deleting a file and telling its followers.
        let is_last_copy = |it: &Self| {
            let mut others = it.hosts.iter().filter(|it| it.number != host.number);
            others.all(|it| !it.world().disk.paths().contains(&path))
        };
        for _ in 0..SCRUBS {
            if self.run_until(SCRUB_INTERVAL, is_last_copy) {
                let first = Record::parse(&sound).unwrap().log_offset();
                let before = Record::all(&sound).take_while(|it| it.log_offset().0 - first.0 <= at);
                let record = before.last().unwrap();
                return self.world.model().damage(&record, record.log_offset());
            }
            if is_over() {
                return;
            }
            if !host.is_doomed() {
                host.scrub(self.schedule.now());
            }
        }
        panic!("byte {at} of {path:?} is not repaired");
    }

    fn any_common_file(&self) -> Option<PathBuf> {
        let sealed = self.hosts.iter().map(|it| sealed_files(&it.world()));
        let common = sealed.reduce(|one, other| &one & &other)?;
        let number = self.world.below(common.len().max(1) as u64);
        common.into_iter().nth(number as usize)
    }
}
