use std::fs;

use ullage_testkit::{Broker, Confinement, Need, broker, needs};

use crate::kit::{ULLAGE, row, scratch, ullage};

#[test]
fn every_check_has_its_reason_and_the_probe_leaves_nothing_behind() {
    let directory = scratch();
    let ran = ullage(directory.path(), "doctor not/yet/made --json");
    let checks = ran.json();
    let manual = include_str!("../../../docs/tuning.md");
    for check in checks.as_array().unwrap() {
        let [name, current, wanted, reason] =
            ["name", "current", "wanted", "reason"].map(|field| check[field].as_str().unwrap());
        assert!(
            !current.is_empty() && !wanted.is_empty() && reason.ends_with('.'),
            "{check}"
        );
        assert!(
            manual.contains(&format!("| `{name}` |")),
            "{name} is not in the manual"
        );
    }
    assert_eq!(row(&checks, "name", "io_uring")["verdict"], "ok");
    let probe = row(&checks, "name", "durable write");
    assert!(
        probe["current"].as_str().unwrap().starts_with("median"),
        "{probe}"
    );
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn the_limits_are_those_of_the_broker_that_runs_on_the_store() {
    if !needs(&[Need::Root]) {
        return;
    }
    let locked_bytes = 3 << 20;
    let broker = broker!()
        .confined(Confinement::User { locked_bytes })
        .started();
    ullage(broker.directory(), "doctor -c broker.conf --no-probe")
        .says(&format!(
            "WARN memlock (process {}) 3 MiB 8 MiB or more",
            broker.pid()
        ))
        .says("Raise LimitMEMLOCK");
}

#[test]
fn a_host_that_cannot_run_the_broker_fails() {
    if !needs(&[Need::Root]) {
        return;
    }
    for (confinement, words) in [
        (Confinement::NoIoUring, "seccomp"),
        (Confinement::RamfsStore, "no O_DIRECT"),
    ] {
        // The shell takes `serve` for a script, which runs the doctor in the broker's place.
        let mut doctor = Broker::new("sh", env!("CARGO_TARGET_TMPDIR")).confined(confinement);
        let script = format!("exec '{ULLAGE}' doctor \"$@\"");
        fs::write(doctor.directory().join("serve"), script).unwrap();
        let exit = doctor.start_fails();
        assert_eq!(exit.status.code(), Some(1));
        assert!(
            exit.output.contains("FAIL") && exit.output.contains(words),
            "{}",
            exit.output
        );
    }
}
