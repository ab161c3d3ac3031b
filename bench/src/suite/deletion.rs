//! What producers feel while RocketMQ and Ullage delete three 1 GiB files, on a fresh ext4 image.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};

use super::findings::{Findings, Target};
use super::process::{self, command, run as output, wait_until};
use super::testbed::Testbed;
use super::{image, rocketmq};
use crate::options::name;
use crate::plot;
use crate::report::Report;

/// RocketMQ's cleaner does not run in its first minute, whose last ten seconds the scenario fills.
const CLEANER_DELAY: Duration = Duration::from_secs(50);

#[derive(Args)]
pub(super) struct Options {
    /// The brokers to measure; may be repeated
    #[arg(long, value_name = "BROKER", default_values = ["rocketmq", "ullage", "unpaced"])]
    only: Vec<Broker>,

    /// How to mount the image; may be repeated
    #[arg(long, value_name = "OPTION", value_parser = ["discard", "nodiscard"])]
    #[arg(default_values = ["discard", "nodiscard"])]
    mount: Vec<String>,

    /// Where the results and the plots go
    #[arg(long, value_name = "DIR", default_value = "target/deletion")]
    out: PathBuf,

    /// The most seconds of load to wait for the JVM's compilers; more would fill a fourth file
    #[arg(long, value_name = "SECONDS", default_value_t = 45, value_parser = value_parser!(u64).range(..=70))]
    jvm_warm_up: u64,

    /// Options of `ullage-bench deletion`
    #[arg(last = true)]
    load: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Broker {
    Rocketmq,
    Ullage,
    /// Ullage with pacedDeletion=false
    Unpaced,
}

impl Options {
    pub(super) fn uses_rocketmq(&self) -> bool {
        self.only.contains(&Broker::Rocketmq)
    }

    pub(super) fn check_host(&self) -> Result<()> {
        image::check_host()?;
        fs::create_dir_all(&self.out).with_context(|| format!("cannot make {:?}", self.out))
    }
}

pub(super) fn run(bed: &Testbed, options: &Options) -> Result<Findings> {
    let headings = ["", "mount", "p99 ms before", "p99 ms during", "ratio"];
    let mut findings = Findings::new(&headings, 2);
    for mount in &options.mount {
        let mut results = Vec::new();
        for broker in Broker::value_variants()
            .iter()
            .filter(|it| options.only.contains(it))
        {
            // Four files stay well under 75% of it, where brokers begin to delete unasked.
            image::mount(bed, 8, mount)?;
            let report = measure(bed, options, *broker, &mut findings)?;
            image::remove(bed)?;

            judge(&mut findings, &report, mount, *broker == Broker::Ullage)?;
            results.push(report.write(options.out.join(format!("{mount}-{}.json", name(broker))))?);
        }
        let output = options.out.join(format!("{mount}.svg"));
        plot::run(&plot::Options { results, output })?;
    }
    findings.note(format!("Results and plots: {:?}", options.out));
    Ok(findings)
}

/// Ullage's p99 may rise by a fifth, and every send must go through.
fn judge(findings: &mut Findings, report: &Report, mount: &str, has_target: bool) -> Result<()> {
    let (label, results) = (report.label(), &report.results);
    let deletion = results.deletion.as_ref().context("it saw no deletion")?;
    let (before, during) = (deletion.before.p99_ms(), deletion.during.p99_ms());
    findings.note(format!("{label}, {mount}; {}\n{deletion}", report.title()));
    let figures = [before, during, during / before];
    if !has_target {
        findings.push(&[label, mount], &figures, Target::None);
        return Ok(());
    }
    findings.push(&[label, mount], &figures, Target::AtMost(1.2));
    let failed = [
        f64::NAN,
        f64::NAN,
        (results.refused() + results.unsent) as f64,
    ];
    findings.push(&["refused or unsent", mount], &failed, Target::AtMost(0.0));
    Ok(())
}

fn measure(
    bed: &Testbed,
    options: &Options,
    kind: Broker,
    findings: &mut Findings,
) -> Result<Report> {
    let hour = output(command("date +%H --date").arg("12 hours"))?;
    let settings = format!("fileReservedTime=0\ndeleteWhen={hour}\n");
    let unpaced = format!("{settings}pacedDeletion=false");
    let (title, broker) = match kind {
        Broker::Rocketmq => (rocketmq::TITLE, rocketmq::start(bed, &settings)?),
        Broker::Ullage => ("Ullage", bed.start_ullage(&settings)?),
        Broker::Unpaced => ("Ullage, pacing off", bed.start_ullage(&unpaced)?),
    };
    eprintln!("== {title}");
    let started = Instant::now();
    // Rounds of at most 128 MiB leave most of the fourth file. One in which the disk was too slow
    // to answer in time is no failure.
    wait_until("three files to fill", Duration::from_secs(300), || {
        let round = "produce -s 524288 -c 2 --in-flight 16 --rate 1024 -w 0s -d 250ms";
        process::ensure_accepted(&process::report(&mut bed.scenario(round))?)?;
        Ok(has_begun_fourth_file(&bed.store))
    })?;
    if kind == Broker::Rocketmq {
        let load = ["--rate=8000".into()];
        findings.note(rocketmq::warm(bed, &broker, options.jvm_warm_up, &load)?);
        thread::sleep(CLEANER_DELAY.saturating_sub(started.elapsed()));
    }
    rustix::fs::syncfs(File::open(&bed.store)?)?;
    bed.sync()?;
    let mut scenario = bed.load(&broker, "deletion");
    scenario.args(["--label", title, "--store"]).arg(&bed.store);
    let report = process::report(scenario.args(&options.load))?;
    report.ensure_passed().map(|()| report)
}

/// Brokers make a file before they need it, so this looks for a record, past the page cache.
fn has_begun_fourth_file(store: &Path) -> bool {
    let name = format!("commitlog/{:020}", 3_u64 << 30);
    let mut read = command(&format!("dd iflag=direct bs=4096 count=1 if={name}"));
    output(read.current_dir(store)).is_ok_and(|block| block.contains(|byte| byte != '\0'))
}
