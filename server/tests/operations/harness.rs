//! `ullage-bench` on the real broker. These check what it counts, and nothing of its speed.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use ullage_testkit::{Need, needs, run};

use crate::kit::*;

#[test]
fn its_scenarios_account_for_every_message() {
    let program = Path::new(env!("CARGO_BIN_EXE_ullage")).with_file_name("ullage-bench");
    if !needs(&[Need::Built(&program)]) {
        return;
    }
    let broker = small_broker().started();
    let bench = |words: &str| -> Value {
        let mut command = Command::new(&program);
        command.args(words.split(' ')).args(["--json", "-n"]);
        run(command.arg(broker.name_server().to_string()))
            .exits(0)
            .json()
    };
    let through = bench("end-to-end --verify -t through -w 0s -d 500ms -r 200");
    let tally = &through["results"]["verification"];
    assert!(tally["acknowledged"].as_u64() > Some(0) && tally["received"] == tally["acknowledged"]);

    let backlog = bench("catch-up --verify -t backlog --topics 3 -w 0s -m 3000");
    assert_eq!(backlog["results"]["verification"]["received"], 3000);
    assert_eq!(backlog["broker_settings"]["flushDiskType"], "SYNC_FLUSH");

    let queues = bench("many-queues --from 2 -q 50 -w 0s -d 1s --in-flight 1");
    let steps = queues["steps"].as_array().unwrap();
    assert!(steps.iter().map(|step| &step["queues"]).eq([2, 50].iter()));

    bench("produce -t work -m 100");
    bench("group -t work -g workers --members 2 --threads 5 --time 10ms --until-drained");
    let lag = broker.cli("lag workers -t work --json").json();
    // Those that were in a handler's hands at the end are not committed, and `lag` warns of them.
    assert!(lag[0]["backlog"].as_u64().unwrap() <= 10, "{lag}");
}

#[test]
fn a_suite_starts_its_own_broker_and_leaves_nothing_behind() {
    let program = Path::new(env!("CARGO_BIN_EXE_ullage")).with_file_name("ullage-bench");
    if !needs(&[Need::Root, Need::Built(&program)]) {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let words = "suite costs joins send-backs --scale 0.002 --dir";
    let ran = run(Command::new(program).args(words.split(' ')).arg(dir.path()));
    let printed = ran.out + &ran.err;
    assert!(!printed.contains("failed"), "{printed}");
    assert_eq!(printed.matches("worst wait").count(), 2, "{printed}");
    // Whether a target is met depends on the machine, but the exit status must say so.
    assert_eq!(ran.code, Some(printed.contains("MISSED").into()));
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}
