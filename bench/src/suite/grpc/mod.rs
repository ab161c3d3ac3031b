//! RocketMQ with its proxy and then Ullage, under the calls of the gRPC SDKs.

mod load;
mod session;

use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::Result;
use clap::{Args, value_parser};
use rustix::thread::{CpuSet, sched_setaffinity};

use self::load::Topic;
use self::session::{ENDPOINT, INVISIBLE_TIME};
use super::findings::{Findings, Target};
use super::process::{Process, wait_until};
use super::rocketmq;
use super::testbed::Testbed;
use crate::cluster::block_on;
use crate::statistics::{Percentiles, millis};
use crate::usage;

const RATE_SECONDS: u64 = 15;
const LATENCY_SECONDS: u64 = 30;

#[derive(Args)]
pub(super) struct Options {
    /// Messages a second while the latency is measured
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(1..))]
    rate: u32,

    /// The most seconds of load to wait for the JVM's compilers
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    jvm_warm_up: u64,

    /// Measure only Ullage, which leaves the ratios to RocketMQ unmet
    #[arg(long)]
    pub(super) only_ullage: bool,
}

struct Figures {
    sends: Cost,
    receives: Cost,
    latency: Option<Percentiles>,
    repeats: u64,
}

type Pick = fn(&Figures) -> &Cost;

/// What a closed loop achieved.
struct Cost {
    per_second: f64,
    broker_cpu_us: f64,
    load_cpu_percent: f64,
}

pub(super) fn run(bed: &Testbed, options: &Options) -> Result<Findings> {
    let mut load_cpu = CpuSet::new();
    load_cpu.set(bed.load_cpu);
    sched_setaffinity(None, &load_cpu)?;
    let mut findings = Findings::new(&["", rocketmq::TITLE, "Ullage", "Times better"], 1);

    let mut theirs = None;
    if !options.only_ullage {
        eprintln!("== RocketMQ");
        let broker = rocketmq::start_with_proxy(bed)?;
        let round = || {
            Ok(
                measure(&broker, options.rate, [1, 2].map(Duration::from_secs))?
                    .sends
                    .per_second,
            )
        };
        let most_seconds = bed.scaled(options.jvm_warm_up);
        findings.note(rocketmq::warm_with(bed, &broker, most_seconds, round)?);
        // RocketMQ goes over each receive again when its invisible time ends.
        thread::sleep(bed.scaled_seconds(INVISIBLE_TIME.as_secs() + 10));
        theirs = Some(measure_in_full(bed, &broker, options)?);
    }
    eprintln!("== Ullage");
    bed.clear_store(5)?;
    let broker = bed.start_ullage("")?;
    let listens = || Ok(TcpStream::connect(ENDPOINT).is_ok());
    wait_until("the gRPC port", Duration::from_secs(30), listens)?;
    let ours = measure_in_full(bed, &broker, options)?;

    let mut row =
        |title: &str, pick: &dyn Fn(&Figures) -> f64, ratio: fn(f64, f64) -> f64, target| {
            let (theirs, ours) = (theirs.as_ref().map_or(f64::NAN, pick), pick(&ours));
            findings.push(&[title], &[theirs, ours, ratio(theirs, ours)], target);
        };
    let more: fn(f64, f64) -> f64 = |theirs, ours| ours / theirs;
    let less: fn(f64, f64) -> f64 = |theirs, ours| theirs / ours;
    let loops: [(&str, Pick); 2] = [
        ("Durable sends", |it| &it.sends),
        ("Receives with an ack", |it| &it.receives),
    ];
    for (title, cost) in loops {
        row(
            &format!("{title}, a second"),
            &|it| cost(it).per_second,
            more,
            Target::None,
        );
        row(
            "  broker's CPU µs each",
            &|it| cost(it).broker_cpu_us,
            less,
            Target::AtLeast(8.0),
        );
        row(
            "  load's CPU %",
            &|it| cost(it).load_cpu_percent,
            |_, _| f64::NAN,
            Target::None,
        );
    }
    let title = format!("Producer to consumer at {}/s, p50 ms", options.rate);
    row(
        &title,
        &|it| millis(it.latency, |it| it.p50),
        less,
        Target::None,
    );
    row(
        "  p99 ms",
        &|it| millis(it.latency, |it| it.p99),
        less,
        Target::AtLeast(5.0),
    );
    let repeats = theirs.map_or("-".into(), |it| it.repeats.to_string());
    findings.note(format!(
        "Every message arrived intact. Repeats: {repeats} from RocketMQ, {} from Ullage.",
        ours.repeats
    ));
    Ok(findings)
}

fn measure_in_full(bed: &Testbed, broker: &Process, options: &Options) -> Result<Figures> {
    let times = [LATENCY_SECONDS, RATE_SECONDS].map(|seconds| bed.scaled_seconds(seconds));
    measure(broker, options.rate, times)
}

/// The latency comes first, so that no work is left over from the closed loops.
fn measure(broker: &Process, rate: u32, [steady, flat_out]: [Duration; 2]) -> Result<Figures> {
    let (timed, filled) = (Topic::create()?, Topic::create()?);
    block_on(async {
        let (timed, filled) = (timed.join().await?, filled.join().await?);
        let latency = timed.time_each(rate, steady).await?;
        let sends = cost(broker, filled.fill(flat_out)).await?;
        let receives = cost(broker, filled.drain()).await?;
        Ok(Figures {
            sends,
            receives,
            latency,
            repeats: timed.repeats() + filled.repeats(),
        })
    })
}

/// The `work` returns its count of messages.
async fn cost(broker: &Process, work: impl Future<Output = Result<u64>>) -> Result<Cost> {
    let used = || {
        anyhow::Ok((
            usage::cpu_time(broker.child.id())?,
            usage::cpu_time(process::id())?,
        ))
    };
    let (before, start) = (used()?, Instant::now());
    let messages = work.await? as f64;
    let (after, seconds) = (used()?, start.elapsed().as_secs_f64());
    Ok(Cost {
        per_second: messages / seconds,
        broker_cpu_us: (after.0 - before.0).as_secs_f64() * 1e6 / messages,
        load_cpu_percent: (after.1 - before.1).as_secs_f64() * 100.0 / seconds,
    })
}
