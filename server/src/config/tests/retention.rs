//! Retention's keys.

use super::*;

#[test]
fn the_retention_keys_reach_the_rules() {
    use ullage_engine::retention::{Early, Limits};
    let Loaded { settings, warnings } = read(
        "fileReservedTime=48\ndeleteWhen=04;23\ndiskMaxUsedSpaceRatio=60\n\
         diskSpaceCleanForciblyRatio=70\ndiskSpaceWarningLevelRatio=80\n\
         cleanFileForciblyEnable=false\ndeleteFileBatchMax=3\ncleanResourceInterval=500\n\
         retainUnconsumed=true\nretentionBytes=20G\npacedDeletion=false",
    );
    assert_eq!(warnings, [""; 0]);
    let (retention, rules) = (&settings.retention, &settings.retention.rules);
    assert_eq!(rules.reserved_time, Duration::from_secs(48 * 3600));
    assert_eq!(rules.windows.hours, [4, 23]);
    assert_eq!(rules.limits, Limits::Percent([60, 70, 80]));
    assert_eq!(
        (rules.batch_files, rules.max_log_bytes),
        (3, Some(20 << 30))
    );
    assert_eq!(retention.round_interval, Duration::from_millis(500));
    assert!(rules.retain_unconsumed && rules.early == Early::Never && !retention.paced);

    let limits = |file, warning| assert_one_warning(file, warning).retention.rules.limits;
    assert_eq!(
        limits("diskMaxUsedSpaceRatio=5", "from 10 to 95"),
        Limits::Percent([10, 85, 90])
    );
    assert_eq!(
        limits("diskSpaceWarningLevelRatio=98", "from 35 to 90"),
        Limits::default()
    );
    assert_eq!(
        limits("diskMaxUsedSpaceRatio=95", "does not move the other two"),
        Limits::Percent([95, 85, 90])
    );
    assert_eq!(
        limits(
            "diskMinFreeBytes=50G\ndiskMaxUsedSpaceRatio=80",
            "replaces the three"
        ),
        Limits::FreeBytes(50 << 30)
    );
}

#[test]
fn retention_values_are_read_as_meant_or_refused() {
    let warned = |file, warning| assert_one_warning(file, warning).retention.rules;
    assert_eq!(
        warned("deleteWhen=04 # nightly", "comment").windows.hours,
        [4]
    );
    assert_eq!(
        warned("fileReservedTime=48 ", "blank after it").reserved_time,
        Duration::from_secs(48 * 3600)
    );
    let Loaded { settings, warnings } = read("deleteWhen=04;05;");
    assert_eq!(
        (settings.retention.rules.windows.hours, warnings),
        (vec![4, 5], vec![])
    );
    for (line, cure) in [
        ("fileReservedTime=two days", "from 0 to"),
        ("fileReservedTime=-1", "from 0 to"),
        ("deleteWhen=24", "from 0 to 23"),
        ("deleteWhen=04:00", "from 0 to 23"),
        ("deleteWhen=04,05", "with ; between"),
        ("diskSpaceCleanForciblyRatio=0.85", "in percent"),
        ("deleteFileBatchMax=0", "from 1 to"),
        ("retentionBytes=1G", "room for two"),
        ("diskMinFreeBytes=10", "from 1MiB"),
    ] {
        let error = refusal(line);
        assert!(error.contains(line) && error.contains(cure), "{error}");
    }
}
