//! Flips a bit on one replica, and sees it repaired. No message may be lost to that, unless
//! retention has deleted the other copies.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use ullage_engine::FileStart;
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
        let name = path.file_name().unwrap().to_str().unwrap();
        let file = FileStart(name.parse().unwrap());
        let starts = Record::all(&sound).map(|it| it.log_offset());
        let record = starts.take_while(|it| *it <= file.at(at as u32)).last();
        self.world.model().damage_one_copy(file, record.unwrap());
        // A new leader's recovery, catch-up and audit then meet the damage.
        if self.world.one_in(2) {
            self.inflict(Fault::Kill);
        }
        let is_over = || !disk.paths().contains(&path) || disk.peek(&path)[..len] == sound[..len];
        for _ in 0..SCRUBS {
            self.run_until(SCRUB_INTERVAL, |_| false);
            if is_over() {
                return;
            }
            if !host.is_doomed() {
                host.scrub(self.schedule.now());
            }
        }
        assert!(
            self.world.model().is_retired(file),
            "byte {at} of {path:?} is not repaired"
        );
    }

    fn any_common_file(&self) -> Option<PathBuf> {
        let sealed = self.hosts.iter().map(|it| sealed_files(&it.world()));
        let common = sealed.reduce(|one, other| &one & &other)?;
        let number = self.world.below(common.len().max(1) as u64);
        common.into_iter().nth(number as usize)
    }
}
