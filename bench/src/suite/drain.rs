//! Follows the advice of `ullage lag`, and times the backlog's end against its prediction.

use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result};
use serde_json::Value;

use super::findings::{Findings, Target};
use super::process::{Process, measure};
use super::testbed::Testbed;

const GROUP: &str = "group --topic orders --group billing --time 200ms --threads";

pub(super) fn run(bed: &Testbed) -> Result<Findings> {
    let _broker = bed.start_ullage("")?;
    bed.fill("orders", 1, "--queues 4")?;
    let start = |words: &str| Process::spawn(bed.scenario(words).stdout(Stdio::null()));
    let _producer = start("produce --topic orders --rate 40 --duration 1h")?;

    let slow_for = bed.scaled_seconds(60);
    eprintln!("== 2 threads, for {slow_for:?}");
    let mut slow = start(&format!("{GROUP} 2 --duration {}s", slow_for.as_secs() + 1))?;
    thread::sleep(slow_for);
    let words = format!(
        "lag billing --topic orders --drain-in {}s --json",
        bed.scaled(45)
    );
    // Its exit status is the verdict's severity.
    let lag = Command::new(&bed.ullage).args(words.split(' ')).output()?;
    let lag: Value = serde_json::from_slice(&lag.stdout).context("`ullage lag` gave no answer")?;
    slow.child.wait()?;
    let (advice, sizing) = (
        format!("{}\n{}", lag[0]["summary"], lag[0]["remedy"]),
        &lag[0]["sizing"],
    );
    let (threads, predicted) = (sizing["threads_each"]
        .as_u64()
        .zip(sizing["drain_seconds"].as_f64()))
    .with_context(|| format!("no threads were advised: {advice}"))?;

    eprintln!("== {threads} threads");
    let drained = measure(&mut bed.scenario(&format!("{GROUP} {threads} --until-drained -d 10m")))?;
    let took = drained
        .results
        .drained_after_seconds
        .context("the backlog never ended")?;
    let mut findings = Findings::new(&["threads", "predicted s", "took s", "off by %"], 1);
    let off = (took / predicted - 1.0).abs() * 100.0;
    findings.push(
        &[&threads.to_string()],
        &[predicted, took, off],
        Target::AtMost(25.0),
    );
    findings.note(advice);
    Ok(findings)
}
