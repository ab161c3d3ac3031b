//! Every command here has `--root`, so the host is never tuned.

use std::fs;

use crate::kit::{row, scratch, ullage};

#[test]
fn a_profile_is_checked_previewed_applied_twice_and_reverted() {
    let root = scratch();
    let swappiness = root.path().join("proc/sys/vm/swappiness");
    let file = root.path().join("etc/sysctl.d/60-ullage.conf");
    fs::create_dir_all(swappiness.parent().unwrap()).unwrap();
    fs::write(&swappiness, "60\n").unwrap();
    let tune = |arguments| ullage(root.path(), &format!("tune --root . {arguments}"));
    let state = || (fs::read_to_string(&swappiness).unwrap(), file.exists());

    tune("check")
        .exits(1)
        .says("differs vm.swappiness 60 1")
        .says("A shard that waits for swap");
    tune("apply throughput --dry-run")
        .exits(0)
        .says("Would change 1 setting");
    assert_eq!(state(), ("60\n".into(), false));

    tune("apply throughput")
        .exits(0)
        .says("changed vm.swappiness 60 1");
    tune("apply throughput").exits(0).says("Changed 0 settings");
    let report = tune("check --json").exits(0).json();
    assert_eq!(report["profile"], "throughput");
    assert_eq!(
        row(&report["settings"], "key", "net.core.somaxconn")["state"],
        "absent"
    );
    tune("revert --dry-run")
        .exits(0)
        .says("Would restore 1 setting");
    assert_eq!(state(), ("1\n".into(), true));

    tune("revert").exits(0).says("changed vm.swappiness 1 60");
    assert_eq!(state(), ("60\n".into(), false));
    tune("revert").exits(0).says("nothing to revert");
}

#[test]
fn a_wrong_root_or_profile_is_refused() {
    let directory = scratch();
    ullage(directory.path(), "tune --root missing apply latency")
        .exits(2)
        .says("cannot open \"missing\"");
    ullage(directory.path(), "tune --root . apply fast")
        .exits(2)
        .says("latency, throughput");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}
