use std::fs;

use ullage_testkit::{Broker, Confinement, Need, broker, needs};

use crate::kit::{ULLAGE, row, scratch, ullage};

#[test]
fn every_check_has_its_reason_and_the_probe_leaves_nothing_behind() {
    let directory = scratch();
    let ran = ullage(directory.path(), "doctor not/yet/made --json");
    let checks = ran.json();
    let manual = include_str!("../../../docs/install.md");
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
    for name in ["io_uring", "O_DIRECT", "hole punching"] {
        assert_eq!(row(&checks, "name", name)["verdict"], "ok");
    }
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
fn what_rules_out_io_uring_is_a_warning_with_its_cost_and_fails_if_io_uring_is_required() {
    for (confinement, name, words) in [
        (Confinement::NoIoUring, "io_uring", ["seccomp", "CPU time"]),
        (
            Confinement::BasicFileSystem,
            "hole punching",
            ["plain threads", "deleted whole"],
        ),
    ] {
        let broker = broker!().confined(confinement);
        for (backend, verdict) in [("auto", "warn"), ("uring", "fail")] {
            let settings = format!("storePathRootDir=store\nioBackend={backend}");
            fs::write(broker.directory().join("broker.conf"), settings).unwrap();
            let ran = broker.cli("doctor -c broker.conf --no-probe --json");
            let checks = serde_json::from_str(&ran.out).unwrap();
            let check = row(&checks, "name", name);
            assert_eq!(check["verdict"], verdict);
            let reason = check["reason"].as_str().unwrap();
            assert!(words.iter().all(|word| reason.contains(word)), "{reason}");
        }
    }
}

#[test]
fn a_store_in_memory_fails() {
    if !needs(&[Need::Root]) {
        return;
    }
    // The shell takes `serve` for a script, which runs the doctor in the broker's place.
    let mut doctor =
        Broker::new("sh", env!("CARGO_TARGET_TMPDIR")).confined(Confinement::RamfsStore);
    let script = format!("exec '{ULLAGE}' doctor \"$@\"");
    fs::write(doctor.directory().join("serve"), script).unwrap();
    let exit = doctor.start_fails();
    assert_eq!(exit.status.code(), Some(1));
    for words in ["FAIL", "ramfs", "page cache"] {
        assert!(exit.output.contains(words), "{}", exit.output);
    }
}
