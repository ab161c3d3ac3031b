//! `ullage cluster try`, and the other `ullage cluster` commands against what it runs.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use ullage_testkit::{Need, Process, Ran, Signal, in_new_network, needs, run, wait_until};

use crate::kit::SCRATCH;

const REPLICAS: [&str; 2] = ["127.0.0.1:9884", "127.0.0.1:9887"];

fn command(home: &Path, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ullage"));
    command
        .args(words.split(' '))
        .env_remove("NAMESRV_ADDR")
        // No child may take this in place of its own port.
        .env("ULLAGE_CONF_LISTEN_PORT", "7000")
        .current_dir(home);
    command
}

fn start(home: &Path) -> Process {
    let mut trial = Process::spawn(command(home, "cluster try"), &home.join("output"));
    assert!(trial.prints("a leader", |line| line.contains("kill -9")));
    trial
}

/// Waits until both replicas are in sync, and returns the leader's number.
fn await_sync(cli: impl Fn(&str) -> Ran) -> usize {
    let mut broker = Value::Null;
    wait_until("both replicas to be in sync", || {
        broker = cli("cluster status --json").json()["brokers"][0].take();
        let replicas = Vec::from_iter(broker["replicas"].as_array().into_iter().flatten());
        replicas.iter().all(|it| it["in_sync"] == true)
            && replicas.iter().any(|it| it["lag_bytes"] == 0)
    });
    let leader = REPLICAS.iter().position(|it| broker["leader"] == *it);
    leader.unwrap()
}

#[test]
fn one_command_runs_a_cluster_that_fails_over_switches_and_keeps_its_messages() {
    if !needs(&[Need::Root]) {
        return;
    }
    let home = TempDir::with_prefix_in("trial-", SCRATCH).unwrap();
    let home = home.path();
    let cli = |words: &str| run(&mut command(home, words));
    in_new_network(|| {
        let mut trial = start(home);
        cli("cluster try").exits(1).says("runs in");
        cli("cluster try --dir other")
            .exits(1)
            .says("another --port");
        let first = await_sync(cli);
        cli("send orders before").exits(0);

        let output = trial.output();
        let pid = output.split_once("kill -9 ").unwrap().1.trim();
        kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        let successor = format!("{} leads in epoch 2", REPLICAS[1 - first]);
        assert!(trial.prints("a successor", |line| line.contains(&successor)));
        wait_until("a send", || cli("send orders after").code == Some(0));
        cli(&format!("cluster remove {}", REPLICAS[1 - first]))
            .exits(1)
            .says("leads or is in sync");
        assert_eq!(await_sync(cli), 1 - first);

        cli("cluster switch")
            .exits(0)
            .says(&format!("{} leads broker-a in epoch 3", REPLICAS[first]));
        cli("send orders switched").exits(0);
        assert_eq!(await_sync(cli), first);
        trial.signal(Signal::INT);
        wait_until("the end", || trial.status().is_some());
        assert!(trial.status().unwrap().success());
        cli("cluster status").exits(1).says("no name server at");
        cli("cluster try --port 9000").exits(1).says("--port 9876");

        let mut trial = start(home);
        let read = cli("consume orders").exits(0);
        read.says("before").says("after").says("switched");
        trial.signal(Signal::TERM);
        wait_until("the end", || trial.status().is_some());
    });
    let log = fs::read_to_string(home.join("ullage-cluster/broker-0/log")).unwrap();
    assert!(!log.contains("ERROR"), "{log}");
}
