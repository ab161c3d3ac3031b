//! `ullage size`.

use std::process::Command;

use serde_json::json;
use ullage_testkit::{Ran, run};

fn size(words: &str) -> Ran {
    run(Command::new(env!("CARGO_BIN_EXE_ullage"))
        .arg("size")
        .args(words.split(' ')))
}

#[test]
fn it_follows_the_usual_sums_and_shows_them() {
    let load = "--rate 2000 --time 50ms --cpu-time 5ms --cores 4";
    size(load)
        .exits(0)
        .says("40 4 cores × (5 ms + 45 ms of waiting) ÷ 5 ms")
        .says("nodes 5 2000/s ÷ 400/s");
    let plan = size(&format!(
        "{load} --order partitioned --message-bytes 730 --keep 2d --json"
    ))
    .json();
    let expected = json!({
        "keeps_up": true, "busy_threads": 100, "thread_ceiling": 40, "threads_each": 20, "node_rate": 400.0,
        "nodes": 5, "queues": 100, "disk_bytes": (2000_u64 * 1000 * 86_400 * 3 + (9 << 30)) * 4 / 3,
    });
    assert_eq!(plan, expected);
    size(&format!("{load} --threads 80"))
        .says("past the ceiling")
        .says("nodes 3");
}

#[test]
fn a_global_order_has_one_thread_and_wrong_figures_are_refused() {
    size("--rate 10 --time 50ms --order global")
        .exits(0)
        .says("queues 1");
    size("--rate 100 --time 50ms --order global")
        .exits(1)
        .says("must take 10 ms at most");
    for wrong in [
        "--rate 0 --time 1s",
        "--rate NaN --time 1s",
        "--rate 1 --time 0s",
        "--rate 1 --time 1s --cpu-time 2s --cores 1",
    ] {
        size(wrong).exits(2);
    }
}
