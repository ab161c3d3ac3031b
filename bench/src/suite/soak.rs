//! Runs sends and a consumer at half the knee for a long time, on a well-filled disk where files
//! expire as fast as they are written.

use std::fs::File;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use rustix::fs::FallocateFlags;

use super::findings::{Findings, Target};
use super::image;
use super::process::measure;
use super::testbed::Testbed;
use crate::statistics::median;
use crate::usage;

const IMAGE_GIB: u64 = 16;
/// With the log's own files, the disk is then 70% full.
const BALLAST_PERCENT: u64 = 65;
const FILE_BYTES: u64 = 256 << 20;

#[derive(Args)]
pub(super) struct Options {
    /// How long to run; the last third is compared with the first
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u32).range(3..))]
    minutes: u32,

    /// Messages a second [default: half the knee, as measured first]
    #[arg(long, value_name = "PER_SECOND", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

struct Minute {
    p50_ms: f64,
    p99_ms: f64,
    resident_mib: f64,
    used_percent: f64,
}

pub(super) fn run(bed: &Testbed, options: &Options) -> Result<Findings> {
    image::mount(bed, IMAGE_GIB, "discard")?;
    let rate = options.rate.map_or_else(|| half_the_knee(bed), Ok)?;
    let ballast_bytes = disk_bytes(bed)?.1 / 100 * BALLAST_PERCENT;
    let ballast = File::create(bed.store.join("ballast"))?;
    rustix::fs::fallocate(ballast, FallocateFlags::empty(), 0, ballast_bytes)?;
    let broker = bed.start_ullage(&settings(bed))?;

    let seconds = bed.scaled(60);
    let (mut minutes, mut messages, mut failed) = (Vec::new(), 0, 0);
    for number in 1..=options.minutes {
        let words = format!("end-to-end -t soak --rate {rate} -w 0s -d {seconds}s");
        let results = measure(&mut bed.scenario(&words))?.results;
        let (used, total) = disk_bytes(bed)?;
        let minute = Minute {
            p50_ms: results.millis(|it| it.p50),
            p99_ms: results.millis(|it| it.p99),
            resident_mib: usage::resident_mib(broker.child.id())?,
            used_percent: 100.0 * used as f64 / total as f64,
        };
        eprintln!(
            "   minute {number}: p50 {:.2} ms, p99 {:.1} ms, {:.0} MiB resident, disk at {:.0}%",
            minute.p50_ms, minute.p99_ms, minute.resident_mib, minute.used_percent
        );
        minutes.push(minute);
        (messages, failed) = (messages + results.messages, failed + results.undelivered);
    }
    drop(broker);
    image::remove(bed)?;

    let mut findings = Findings::new(&["Median minute", "first third", "last third", "ratio"], 1);
    let mut row = |name, figure: fn(&Minute) -> f64, target| {
        let third = minutes.len() / 3;
        let thirds = [&minutes[..third], &minutes[minutes.len() - third..]];
        let [first, last] = thirds.map(|it| median(it.iter().map(figure)));
        findings.push(&[name], &[first, last, last / first], target);
    };
    row(
        "Producer to consumer, p50 ms",
        |it| it.p50_ms,
        Target::AtMost(1.5),
    );
    row("The same, p99 ms", |it| it.p99_ms, Target::AtMost(1.5));
    row("Resident MiB", |it| it.resident_mib, Target::AtMost(1.2));
    row("Disk used, %", |it| it.used_percent, Target::AtMost(1.1));
    let lost = [f64::NAN, f64::NAN, failed as f64];
    findings.push(&["Acknowledged and not read"], &lost, Target::AtMost(0.0));
    findings.note(format!("{messages} messages, at {rate} a second"));
    Ok(findings)
}

/// A file expires as soon as it is full.
fn settings(bed: &Testbed) -> String {
    let hours = Vec::from_iter((0..24).map(|hour| format!("{hour:02}"))).join(";");
    let file_bytes = bed.scaled(FILE_BYTES >> 20).max(8) << 20;
    format!(
        "fileReservedTime=0\ndeleteWhen={hours}\n\
         cleanResourceInterval=1000\nmappedFileSizeCommitLog={file_bytes}"
    )
}

fn half_the_knee(bed: &Testbed) -> Result<u32> {
    eprintln!("== the knee");
    let broker = bed.start_ullage("")?;
    let sweep = format!(
        "sweep --from {} -w 500ms -d 2s --max-mib 8192",
        bed.scaled(20_000)
    );
    let knee = measure(&mut bed.scenario(&sweep))?.results.knee_per_second;
    drop(broker);
    image::remove(bed)?;
    image::mount(bed, IMAGE_GIB, "discard")?;
    Ok(knee
        .context("the broker kept up with no rate; give --rate")?
        .div_ceil(2))
}

/// Returns what is used, and the size.
fn disk_bytes(bed: &Testbed) -> Result<(u64, u64)> {
    let space = rustix::fs::statvfs(&bed.store)?;
    let total = space.f_blocks * space.f_frsize;
    Ok((total - space.f_bavail * space.f_frsize, total))
}
