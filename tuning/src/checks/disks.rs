//! The disks under the store.

use std::path::{Path, PathBuf};

use super::{Check, ok_or_warn};
use crate::Root;
use crate::root::file_name;

pub(super) fn check(root: &Root, disks: &[PathBuf]) -> Vec<Check> {
    match disks {
        [] => one(root, None).into(),
        _ => disks
            .iter()
            .flat_map(|disk| one(root, Some(disk)))
            .collect(),
    }
}

fn one(root: &Root, disk: Option<&Path>) -> [Check; 2] {
    let read = |name: &str| root.read(disk?.join("queue").join(name));
    let cache = Check::new(
        "write cache",
        "write through",
        "A volatile cache is safe, but each commit must pass through it. A drive with power-loss \
         protection needs no flush. Never change this in sysfs: that stops the flushes, and not the cache.",
    );
    let rotates = read("rotational").is_some_and(|flag| flag == "1");
    let scheduler = Check::new(
        "scheduler",
        if rotates {
            "mq-deadline or none"
        } else {
            "none"
        },
        "The broker merges and paces its own requests, so a scheduler adds delay unless the disk must \
         seek. Set queue/scheduler with a udev rule.",
    );
    let judge_scheduler = |list: String| {
        let chosen = list.split(['[', ']']).nth(1).unwrap_or(&list);
        (
            ok_or_warn(chosen == "none" || rotates && chosen == "mq-deadline"),
            chosen.to_owned(),
        )
    };
    [
        cache.found(read("write_cache").map(|mode| (ok_or_warn(mode == "write through"), mode))),
        scheduler.found(read("scheduler").map(judge_scheduler)),
    ]
    .map(|check| check.of(disk.map(file_name)))
}
