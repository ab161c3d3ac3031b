//! The keys that say how long messages are kept and how full the disk may get.

use std::time::Duration;

use jiff::tz::TimeZone;
use ullage_engine::retention::{Early, Limits, Rules, Windows};

use super::reader::Reader;
use super::value::{Value, boolean, byte_size, integer, list, millis};

pub(super) const RATIO_KEYS: [&str; 3] = [
    "diskMaxUsedSpaceRatio",
    "diskSpaceCleanForciblyRatio",
    "diskSpaceWarningLevelRatio",
];

#[derive(Clone, Debug)]
pub(crate) struct Retention {
    pub(crate) rules: Rules,
    pub(crate) round_interval: Duration,
    pub(crate) paced: bool,
}

impl Retention {
    #[rustfmt::skip]
    pub(super) fn read(file: &mut Reader, file_bytes: u32) -> Self {
        let hours: u64 = file.get("fileReservedTime", integer(0..=i32::MAX as u64));
        let rules = Rules {
            reserved_time: Duration::from_secs(hours * 3600),
            windows: Windows { hours: file.get("deleteWhen", list(hour)), zone: TimeZone::system() },
            limits: limits(file),
            early: match file.optional("cleanFileForciblyEnable", boolean) {
                None => Early::Read,
                Some(true) => Early::Any,
                Some(false) => Early::Never,
            },
            batch_files: file.get("deleteFileBatchMax", integer(1..=10_000)),
            retain_unconsumed: file.get("retainUnconsumed", boolean),
            max_log_bytes: file.optional("retentionBytes", byte_size(1..=1 << 60)),
        };
        if rules.max_log_bytes.is_some_and(|bytes| bytes < 2 * u64::from(file_bytes)) {
            file.refuse("retentionBytes", "files are deleted whole, so give room for two at least, or lower mappedFileSizeCommitLog");
        }
        Self {
            rules,
            round_interval: file.get("cleanResourceInterval", millis(10..=3_600_000)),
            paced: file.get("pacedDeletion", boolean),
        }
    }
}

fn limits(file: &mut Reader) -> Limits {
    let mut read = |key: &'static str, low: u8, high: u8| {
        let given: u8 = file.get(key, percent);
        if !(low..=high).contains(&given) {
            file.warn(
                key,
                format!("RocketMQ keeps it from {low} to {high}, and so does Ullage"),
            );
        }
        file.settle(key, given.clamp(low, high));
        given.clamp(low, high)
    };
    let percents = [
        read(RATIO_KEYS[0], 10, 95),
        read(RATIO_KEYS[1], 30, 85),
        read(RATIO_KEYS[2], 35, 90),
    ];
    if let Some(bytes) = file.optional("diskMinFreeBytes", byte_size(1 << 20..=1 << 60)) {
        if Limits::Percent(percents) != Limits::default() {
            file.warn(
                "diskMinFreeBytes",
                "it replaces the three limits that are given in percent",
            );
        }
        return Limits::FreeBytes(bytes);
    }
    let [expire, force, refuse] = percents;
    if expire > force {
        file.warn(RATIO_KEYS[0], format!(
            "this key does not move the other two limits: files may still be deleted early above {force}% ({}), \
             and sends are still refused above {refuse}% ({}); to fill a large disk further, set diskMinFreeBytes",
            RATIO_KEYS[1], RATIO_KEYS[2]
        ));
    }
    Limits::Percent(percents)
}

fn hour(value: &mut Value) -> Result<u8, String> {
    integer(0..=23)(value).map_err(|cure| format!("{cure}, or several with ; between them"))
}

fn percent(value: &mut Value) -> Result<u8, String> {
    integer(0..=100)(value).map_err(|cure| format!("{cure}, in percent"))
}
