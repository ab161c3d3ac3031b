//! Memory, descriptors and the time of a start, at ten times the usual size.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, value_parser};

use super::findings::{Findings, Target};
use super::process::Process;
use super::testbed::{Testbed, move_all};
use crate::usage;

/// An open file is allocated up to this far ahead of its writer.
const AHEAD_MIB: u64 = 32;

#[derive(Args)]
pub(super) struct Options {
    /// The broker's memoryBudget; the backlog is ten times as much
    #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    budget: u32,
}

pub(super) fn run(bed: &mut Testbed, &Options { budget }: &Options) -> Result<Findings> {
    let [queues, connections, timers, backlog, last] = [
        10_000,
        5000,
        1_000_000,
        10 * 256 * u64::from(budget),
        400_000,
    ]
    .map(|count| bed.scaled(count));
    bed.share_load_cpu();
    let start = || bed.start_ullage(&format!("shards=2\nmemoryBudget={budget}MiB"));
    let read =
        |words: &str, messages| move_all(&mut bed.scenario(&format!("consume {words}")), messages);
    let mut findings = Findings::new(&["Measure", "", ""], 1);
    let mut note_memory = |broker: &Process, step: &str| {
        eprintln!("== {step}");
        let memory = [
            usage::resident_mib(broker.child.id())?,
            usage::peak_mib(broker.child.id())?,
        ];
        let name = format!("Resident MiB and their peak, after {step}");
        findings.push(&[&name], &memory, Target::AtMost(f64::from(budget) + 32.0));
        anyhow::Ok(())
    };

    let broker = start()?;
    note_memory(&broker, "the start")?;
    bed.fill("few", queues, "--queues 8")?;
    let with_few = descriptors(&broker)?;
    bed.fill("many", 2 * queues, &format!("--queues {queues}"))?;
    let with_many = descriptors(&broker)?;
    note_memory(&broker, &format!("{queues} queues"))?;
    bed.fill("few", timers, "-s 64 --property TIMER_DELAY_SEC=86400")?;
    note_memory(&broker, &format!("{timers} timers"))?;
    bed.fill(
        "many",
        backlog,
        &format!("-c {connections} --in-flight 1 -s 4096"),
    )?;
    note_memory(
        &broker,
        &format!("{backlog} sends on {connections} connections"),
    )?;
    read(&format!("-t many -c {connections}"), backlog + 2 * queues)?;
    note_memory(&broker, "reading them")?;
    // These come last, so that the log that the start scans has messages of the usual size.
    bed.fill("last", last, "")?;
    note_memory(&broker, "more sends")?;

    drop(broker);
    let (unsealed, began) = (unsealed_mib(&bed.store)? as f64, Instant::now());
    let broker = start()?;
    let seconds_a_gib = began.elapsed().as_secs_f64() * 1024.0 / (unsealed + 1.0);
    read("-t last", last)?;
    note_memory(&broker, "kill -9 and a start")?;
    let name = format!("Descriptors, with 8 queues and with {queues}");
    findings.push(&[&name], &[with_few, with_many], Target::AtMost(with_few));
    let name = "That start: MiB unsealed, and seconds for each GiB";
    findings.push(&[name], &[unsealed, seconds_a_gib], Target::AtMost(1.0));
    Ok(findings)
}

/// Sockets are left out, since their number follows the connections.
fn descriptors(broker: &Process) -> Result<f64> {
    let open = fs::read_dir(format!("/proc/{}/fd", broker.child.id()))?;
    let targets = open.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    Ok(targets
        .filter(|target| !target.to_string_lossy().starts_with("socket:"))
        .count() as f64)
}

/// What was written to the files that have no index yet, at the least.
fn unsealed_mib(store: &Path) -> Result<u64> {
    let mut total = 0;
    for file in fs::read_dir(store.join("commitlog"))? {
        let (name, metadata) = file.and_then(|file| Ok((file.file_name(), file.metadata()?)))?;
        let is_log = name.to_string_lossy().parse::<u64>().is_ok();
        if is_log && !store.join("consumequeue").join(name).exists() {
            total += (metadata.blocks() >> 11).saturating_sub(AHEAD_MIB);
        }
    }
    Ok(total)
}
