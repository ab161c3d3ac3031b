//! RocketMQ and then Ullage under one load, on one core and one file system.

use std::thread;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

use super::findings::{Findings, Target};
use super::process::{Process, measure};
use super::rocketmq;
use super::testbed::{self, Flush, Testbed};
use crate::report::Report;
use crate::usage;

#[derive(Args)]
pub(super) struct Options {
    /// The flush mode of both brokers
    #[arg(long, default_value = "sync")]
    flush: Flush,

    /// How long to measure each broker
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,

    /// The most seconds of load to wait for the JVM's compilers
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    jvm_warm_up: u64,

    /// Add a line to RocketMQ's broker.conf; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = testbed::setting)]
    rocketmq: Vec<String>,

    /// Measure one broker
    #[arg(long, value_name = "BROKER")]
    only: Option<Broker>,

    /// Options of `ullage-bench produce`
    #[arg(last = true)]
    load: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Broker {
    Rocketmq,
    Ullage,
}

impl Options {
    pub(super) fn uses_rocketmq(&self) -> bool {
        self.only != Some(Broker::Ullage)
    }
}

pub(super) fn run(bed: &mut Testbed, options: &Options) -> Result<Findings> {
    bed.flush = options.flush;
    let words = format!("produce -w 2s -d {}s", options.seconds);
    let send = |broker: &Process| measure(bed.load(broker, &words).args(&options.load));
    let headings = [
        "",
        "messages/s",
        "p50 ms",
        "p99 ms",
        "p99.9 ms",
        "max ms",
        "CPU µs each",
        "load CPU %",
    ];
    let mut findings = Findings::new(&headings, 1);
    let mut reports: Vec<(&str, Report)> = Vec::new();
    if options.uses_rocketmq() {
        eprintln!("== RocketMQ");
        bed.clear_store(0)?;
        let broker = rocketmq::start(bed, &options.rocketmq.join("\n"))?;
        findings.note(rocketmq::warm(
            bed,
            &broker,
            options.jvm_warm_up,
            &options.load,
        )?);
        reports.push((rocketmq::TITLE, send(&broker)?));
    }
    if options.only != Some(Broker::Rocketmq) {
        eprintln!("== Ullage");
        bed.clear_store(0)?;
        let broker = bed.start_ullage("")?;
        let before = watch_idle(bed, &broker)?;
        reports.push(("Ullage", send(&broker)?));
        let after = watch_idle(bed, &broker)?;
        findings.note(format!(
            "Ullage idle, at start:   {before}\nUllage idle, after load: {after}"
        ));
    }
    for (title, Report { results, .. }) in &reports {
        let figures = [
            results.messages_per_second,
            results.millis(|latency| latency.p50),
            results.millis(|latency| latency.p99),
            results.millis(|latency| latency.p999),
            results.millis(|latency| latency.max),
            results.broker_cpu_us_per_message.unwrap_or(f64::NAN),
            results.generator_cores * 100.0,
        ];
        findings.push(&[title], &figures, Target::None);
    }
    findings.note(reports[0].1.title());
    if let [(_, theirs), (_, ours)] = &reports[..] {
        let ratio = ours.results.messages_per_second / theirs.results.messages_per_second;
        findings.note(format!("Ullage / RocketMQ: {ratio:.2} times the rate"));
    }
    Ok(findings)
}

fn watch_idle(bed: &Testbed, broker: &Process) -> Result<String> {
    let (pid, period) = (broker.child.id(), bed.scaled_seconds(5));
    thread::sleep(bed.scaled_seconds(1));
    let before = usage::cpu_time(pid)?;
    thread::sleep(period);
    let (cpu, resident) = (usage::cpu_time(pid)? - before, usage::resident_mib(pid)?);
    Ok(format!(
        "{resident:.1} MiB resident, {} ms of CPU in {period:?}",
        cpu.as_millis()
    ))
}
