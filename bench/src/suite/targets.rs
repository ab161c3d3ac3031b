//! Measures RocketMQ, Ullage and the disk itself in one run, and holds Ullage to its speed targets.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use serde_json::Value;

use super::cgroup::Cgroup;
use super::findings::Findings;
use super::findings::Target::{self, AtLeast, AtMost};
use super::journeys::Journey;
use super::process::{self, Process, command};
use super::rocketmq;
use super::testbed::{Flush, NAME_SERVER, Testbed};
use crate::comparison;
use crate::report::Results;

/// A message of 1 KiB takes this much in the log.
const RECORD_BYTES: f64 = 1258.0;
const SETTLE_SECONDS: u64 = 10;
const LIMIT_BYTES: u64 = 1 << 30;
/// A Java producer has one connection, however many threads send.
const ONE_CLIENT: &str = "-c 1 --in-flight 2048";
const ROCKETMQ: &str = "RocketMQ";
const ULLAGE: &str = "Ullage";

#[derive(Args)]
pub(super) struct Options {
    /// Where the results, report.md and its plots go
    #[arg(long, value_name = "DIR", default_value = "target/targets")]
    output: PathBuf,

    /// How long to measure each load
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,

    /// The most seconds of sends to wait for the JVM's compilers; each other load gets a third
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    jvm_warm_up: u64,

    /// Leave out the backlog under a limit of memory, which needs root
    #[arg(long)]
    no_memory_limit: bool,

    /// Also run RocketMQ's benchmark producer, from the rocketmq-example jar of 5.3.3
    #[arg(long, value_name = "JAR", value_parser = super::testbed::file)]
    examples: Option<PathBuf>,
}

impl Options {
    pub(super) fn check_host(&self) -> Result<()> {
        process::run(&mut command("fio --version"))?;
        if !self.no_memory_limit {
            Cgroup::limited_to(LIMIT_BYTES)?;
        }
        fs::create_dir_all(&self.output).with_context(|| format!("cannot make {:?}", self.output))
    }
}

struct Run<'a> {
    bed: &'a mut Testbed,
    options: &'a Options,
    /// The broker that is being measured.
    label: &'static str,
    /// The key is a load and a label.
    results: BTreeMap<(&'static str, &'static str), Results>,
    files: Vec<PathBuf>,
    findings: Findings,
}

pub(super) fn run(bed: &mut Testbed, options: &Options) -> Result<Findings> {
    let findings = Findings::new(&["Load", "Peer", "Ullage", "Ratio"], 1);
    let mut run = Run {
        bed,
        options,
        label: ROCKETMQ,
        results: BTreeMap::new(),
        files: Vec::new(),
        findings,
    };
    for loads in [Run::async_loads, Run::limited_backlog, Run::sync_loads] {
        for label in [ROCKETMQ, ULLAGE] {
            run.label = label;
            loads(&mut run)?;
        }
    }
    let disk_mb = run.disk_limits()?;
    run.label = ULLAGE;
    run.on_both_cores(|run| {
        run.bed.clear_store(SETTLE_SECONDS)?;
        let broker = run.bed.start_ullage("shards=2")?;
        (run.bed).fill("ullage-bench", run.bed.scaled(2_000_000), "")?;
        run.every_core_loads(&broker)
    })?;

    run.judge(disk_mb);
    comparison::write_page(&run.files, &options.output)?;
    fs::write(options.output.join("targets.md"), run.findings.to_string())?;
    Ok(run.findings)
}

impl Run<'_> {
    fn async_loads(&mut self) -> Result<()> {
        let broker = &self.start_afresh(Flush::Async)?;
        self.send(broker, "async-1x1", "-c 1 --in-flight 1")?;
        self.send(broker, "async-8x256", "")?;
        self.pull_from_memory(broker, "pull")?;
        let catch_up = format!("catch-up --messages {}", self.bed.scaled(500_000));
        self.measure(broker, "catch-up", &format!("{catch_up} -t backlog"))?;
        self.measure(broker, "catch-up-50", &(catch_up + " -t mixed --topics 50"))
    }

    fn limited_backlog(&mut self) -> Result<()> {
        if self.options.no_memory_limit {
            return Ok(());
        }
        self.bed.cgroup = Some(Cgroup::limited_to(LIMIT_BYTES)?);
        // Writing the backlog warms the JVM for sends, and these pulls do the rest.
        let broker = self.start_cold(Flush::Async)?;
        self.warm_pulls(&broker, "catch-up-limited")?;
        let messages = self
            .bed
            .scaled((4.0 * LIMIT_BYTES as f64 / RECORD_BYTES) as u64);
        let words = format!("catch-up -t mixed --topics 50 --read 3 --messages {messages}");
        self.measure(&broker, "catch-up-limited", &words)?;
        drop(broker);
        self.bed.cgroup = None;
        Ok(())
    }

    fn sync_loads(&mut self) -> Result<()> {
        let mut broker = self.start_afresh(Flush::Sync)?;
        let (steady, seconds) = (self.bed.scaled(10_000), self.options.seconds);
        self.send(&broker, "sync-1x1", "-c 1 --in-flight 1")?;
        self.send(&broker, "sync-64x1", "-c 64 --in-flight 1")?;
        self.send(&broker, "light", "--rate 1000")?;
        self.send(&broker, "steady", &format!("--rate {steady}"))?;
        let through = format!("end-to-end -t through --verify --rate 1000 -d {seconds}s");
        self.measure(&broker, "end-to-end", &through)?;
        self.java_producer()?;
        self.send(&broker, "sync-8x256", "")?;
        self.send(&broker, "one-client", ONE_CLIENT)?;
        if self.label == ULLAGE {
            self.send(&broker, "many-queues", "-t many --queues 10000")?;
        }
        let sweep = format!("sweep --from {} -w 500ms -d 2s", steady.div_ceil(2));
        self.measure(&broker, "sweep", &sweep)?;
        if self.label == ULLAGE {
            drop(broker);
            broker = self.start_afresh(Flush::Sync)?;
        }
        self.journeys(&broker)?;
        self.send(&broker, "large", "-s 65536 --in-flight 16")?;
        if self.label == ROCKETMQ {
            // It keeps its warm JVM, while Ullage has to start again to have a second shard.
            self.on_both_cores(|run| {
                let (cpus, pid) = (&run.bed.broker_cpus, broker.child.id());
                process::run(&mut command(&format!("taskset -acp {cpus} {pid}")))?;
                run.every_core_loads(&broker)
            })?;
        }
        Ok(())
    }

    fn on_both_cores(&mut self, loads: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let own_cpu = self.bed.broker_cpus.clone();
        self.bed.share_load_cpu();
        loads(self)?;
        self.bed.broker_cpus = own_cpu;
        Ok(())
    }

    /// The load has no core of its own here.
    fn every_core_loads(&mut self, broker: &Process) -> Result<()> {
        self.send(broker, "two-cores", "")?;
        self.send(broker, "two-cores-one-client", ONE_CLIENT)?;
        self.pull_from_memory(broker, "two-cores-pull")
    }

    fn pull_from_memory(&mut self, broker: &Process, load: &'static str) -> Result<()> {
        self.warm_pulls(broker, load)?;
        let seconds = self.options.seconds;
        let words = format!("consume -t recent --repeat -w 1s -d {seconds}s");
        self.measure(broker, load, &words)
    }

    fn warm_pulls(&mut self, broker: &Process, load: &str) -> Result<()> {
        self.bed.fill("recent", self.bed.scaled(16_000), "")?;
        self.warm(broker, load, |bed| {
            let words = format!("consume -t recent --repeat -w 0s -d {}s", bed.scaled(4));
            Ok(process::measure(&mut bed.scenario(&words))?.results)
        })
    }

    fn journeys(&mut self, broker: &Process) -> Result<()> {
        for journey in Journey::ALL {
            let (name, sending) = (journey.name(), self.bed.scaled_seconds(2));
            eprintln!("   {name}");
            let mut rounds = 0;
            self.warm(broker, name, |bed| {
                rounds += 1;
                journey.measure((bed, broker), &format!("{name}-{rounds}"), sending)
            })?;
            let results = journey.measure((self.bed, broker), name, sending)?;
            self.results.insert((name, self.label), results);
        }
        Ok(())
    }

    /// A JVM that is warm for sends has yet to compile the code of another load. Ullage has one `round`.
    fn warm(
        &mut self,
        broker: &Process,
        load: &str,
        mut round: impl FnMut(&Testbed) -> Result<Results>,
    ) -> Result<()> {
        let bed = &*self.bed;
        let mut rate = || Ok(round(bed)?.messages_per_second);
        if self.label == ULLAGE {
            return rate().map(drop);
        }
        let state = rocketmq::warm_with(bed, broker, self.options.jvm_warm_up / 3, rate)?;
        self.findings.note(format!("For {load}: {state}"));
        Ok(())
    }

    fn start_afresh(&mut self, flush: Flush) -> Result<Process> {
        let broker = self.start_cold(flush)?;
        if self.label == ROCKETMQ {
            let state = rocketmq::warm(self.bed, &broker, self.options.jvm_warm_up, &[])?;
            self.findings.note(state);
        } else {
            // Ullage is warm once it has taken its memory for records that no group reads.
            let load = match flush {
                Flush::Sync => "cold",
                Flush::Async => "cold-async",
            };
            self.send(&broker, load, "")?;
            self.bed
                .fill("ullage-bench", self.bed.scaled(1_000_000), "")?;
        }
        Ok(broker)
    }

    fn start_cold(&mut self, flush: Flush) -> Result<Process> {
        eprintln!("== {}, {flush}", self.label);
        self.bed.flush = flush;
        self.bed.clear_store(SETTLE_SECONDS)?;
        match self.label {
            ULLAGE => self.bed.start_ullage(""),
            _ => rocketmq::start(self.bed, ""),
        }
    }

    fn send(&mut self, broker: &Process, load: &'static str, options: &str) -> Result<()> {
        let words = format!("produce -w 1s -d {}s {options}", self.options.seconds);
        self.measure(broker, load, &words)
    }

    fn measure(&mut self, broker: &Process, load: &'static str, words: &str) -> Result<()> {
        eprintln!("   {load}");
        let mut scenario = self.bed.load(broker, words);
        scenario.args(["--label", self.label, "--store"]);
        let report = process::measure(scenario.arg(&self.bed.work))?;
        let file = format!("{load}.{}.json", self.label.to_lowercase());
        let file = report.write(self.options.output.join(file))?;
        // The page compares like with like, and a report does not tell of cores or of a warm-up.
        if !load.starts_with("two-cores") && !load.starts_with("cold") {
            self.files.push(file);
        }
        self.results.insert((load, self.label), report.results);
        Ok(())
    }

    /// RocketMQ's own benchmark reports every ten seconds, and its last report counts.
    fn java_producer(&mut self) -> Result<()> {
        let (Some(examples), bed) = (&self.options.examples, &*self.bed) else {
            return Ok(());
        };
        eprintln!("   the Java benchmark producer");
        let jars = process::run(Command::new(bed.stock.with_file_name("jars")).arg("stock5"))?;
        let output = command("timeout --foreground 35 taskset --cpu-list")
            .args([&bed.load_cpu.to_string(), "java", "-Xms1g", "-Xmx1g"])
            .arg(format!("-Duser.home={}", bed.work.display()))
            .args(["-cp", &format!("{}:{jars}/*", examples.display())])
            .arg("org.apache.rocketmq.example.benchmark.Producer")
            .args(["-n", NAME_SERVER, "-t", "ullage-bench", "-s", "1024"])
            .output()?;
        let text = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
        let last = text.rsplit_once("Send TPS: ");
        let rate = last.and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        let rate = rate.with_context(|| format!("the Java producer reported no rate: {text}"))?;
        let results = Results {
            messages_per_second: rate,
            ..Results::default()
        };
        self.results.insert(("java", self.label), results);
        Ok(())
    }

    /// Has fio measure the disk, in a file that is allocated as the log's are. Returns the MB that
    /// it writes durably in a second.
    fn disk_limits(&mut self) -> Result<f64> {
        eprintln!("== the disk");
        let (bed, options) = (&*self.bed, self.options);
        bed.clear_store(SETTLE_SECONDS)?;
        let (cpu, mib, seconds) = (&bed.broker_cpus, bed.scaled(2048), options.seconds);
        let probe = |name: &str, load: &str| {
            let words = format!(
                "taskset --cpu-list {cpu} fio --name {name} --filename probe --size {mib}M \
                 --direct 1 --ioengine io_uring --runtime {seconds} --output-format json {load}"
            );
            let json = process::run(command(&words).current_dir(&bed.work))?;
            fs::write(options.output.join(format!("{name}.fio")), &json)?;
            anyhow::Ok(serde_json::from_str::<Value>(&json)?["jobs"][0].take())
        };
        let small = probe("small-writes", "--rw write --bs 4k --sync dsync")?;
        fs::remove_file(bed.work.join("probe"))?;
        let writes = probe("writes", "--rw write --bs 1M --sync dsync --iodepth 4")?;
        let size = &writes["write"]["io_bytes"];
        let read_back = format!("--rw read --bs 1M --iodepth 4 --size {size}");
        let reads = probe("reads", &read_back)?;
        fs::remove_file(bed.work.join("probe"))?;
        let number = |value: &Value| value.as_f64().context("fio's report lacks a figure");
        self.findings.note(format!(
            "fio: {:.0} durable 4 KiB writes a second, one at a time; reads at {:.0} MB a second.",
            number(&small["write"]["iops"])?,
            number(&reads["read"]["bw_bytes"])? / 1e6
        ));
        Ok(number(&writes["write"]["bw_bytes"])? / 1e6)
    }

    fn judge(&mut self, disk_mb: f64) {
        type Figure = fn(&Results) -> f64;
        const RATE: Figure = |it| it.messages_per_second;
        const CPU: Figure = |it| it.broker_cpu_us_per_message.unwrap_or(f64::NAN);
        const P50: Figure = |it| it.millis(|latency| latency.p50);
        const P99: Figure = |it| it.millis(|latency| latency.p99);
        const KNEE: Figure = |it| it.knee_per_second.map_or(f64::NAN, f64::from);
        const MB: Figure = |it| it.body_bytes_per_second / 1e6;
        const NONE: Target = Target::None;
        #[rustfmt::skip]
        let against_rocketmq: [(&str, &str, Figure, Target); _] = [
            ("SYNC_FLUSH, 8 × 256, a second", "sync-8x256", RATE, AtLeast(25.0)),
            ("The same, CPU µs a message", "sync-8x256", CPU, NONE),
            ("SYNC_FLUSH, 64 × 1, a second", "sync-64x1", RATE, AtLeast(5.0)),
            ("SYNC_FLUSH, 1 × 1, a second", "sync-1x1", RATE, AtLeast(2.5)),
            ("SYNC_FLUSH, 1 × 2,048, a second", "one-client", RATE, NONE),
            ("ASYNC_FLUSH, 8 × 256, a second", "async-8x256", RATE, AtLeast(8.0)),
            ("ASYNC_FLUSH, 1 × 1, a second", "async-1x1", RATE, AtLeast(1.0)),
            ("Pull from memory, a second", "pull", RATE, AtLeast(4.0)),
            ("The same, CPU µs a message", "pull", CPU, NONE),
            ("Pull of a backlog, a second", "catch-up", RATE, AtLeast(4.0)),
            ("The same, CPU µs a message", "catch-up", CPU, NONE),
            ("Pull of one topic among 50, a second", "catch-up-50", RATE, AtLeast(2.0)),
            ("The same in a quarter of the memory", "catch-up-limited", RATE, AtLeast(2.0)),
            ("Delays, send to delivery, a second", "delays", RATE, NONE),
            ("The same, CPU µs a message", "delays", CPU, AtMost(0.125)),
            ("Timers, a second", "timers", RATE, NONE),
            ("The same, CPU µs a message", "timers", CPU, AtMost(0.125)),
            ("Transactions, a second", "transactions", RATE, NONE),
            ("The same, CPU µs a message", "transactions", CPU, AtMost(0.125)),
            ("Retries, a second", "retries", RATE, NONE),
            ("The same, CPU µs a message", "retries", CPU, AtMost(0.125)),
            ("Both cores: SYNC_FLUSH, 8 × 256, a second", "two-cores", RATE, NONE),
            ("Both cores: SYNC_FLUSH, 1 × 2,048, a second", "two-cores-one-client", RATE, NONE),
            ("Both cores: pull from memory, a second", "two-cores-pull", RATE, NONE),
            ("p99 of sends at 10,000 a second, ms", "steady", P99, AtMost(0.1)),
            ("The same before they set out, ms", "steady", Results::send_delay_p99_ms, NONE),
            ("p50 of those sends, ms", "steady", P50, NONE),
            ("p99 of sends at 1,000 a second, ms", "light", P99, NONE),
            ("The same from producer to consumer, ms", "end-to-end", P99, NONE),
            ("Knee, a second", "sweep", KNEE, NONE),
            ("Java benchmark producer, a second", "java", RATE, NONE),
            ("64 KiB bodies, MB a second", "large", MB, NONE),
        ];
        let ours = |load| &self.results[&(load, ULLAGE)];
        let rows = against_rocketmq.map(|(title, load, figure, target)| {
            let theirs = self.results.get(&(load, ROCKETMQ))?;
            Some((title, figure(theirs), figure(ours(load)), target))
        });
        let (bulk, two) = (ours("sync-8x256"), ours("two-cores"));
        let log_mb = RATE(bulk) * RECORD_BYTES / 1e6;
        #[rustfmt::skip]
        let others = [
            ("The same, against fio", disk_mb, MB(ours("large")), AtLeast(0.8)),
            ("SYNC_FLUSH, 8 × 256, against fio, MB a second", disk_mb, log_mb, NONE),
            ("The first seconds against later ones, a second", RATE(bulk), RATE(ours("cold")), NONE),
            ("10,000 queues against 8, a second", RATE(bulk), RATE(ours("many-queues")), AtLeast(0.8)),
            ("Two shards against one, CPU µs a message", CPU(bulk), CPU(two), AtMost(1.3)),
            ("On two, one connection against 8, CPU µs", CPU(two), CPU(ours("two-cores-one-client")), AtMost(1.1)),
        ];
        for (title, peer, ours, target) in rows.into_iter().flatten().chain(others) {
            let figures = [peer, ours, ours / peer];
            self.findings.push(&[title], &figures, target);
        }
    }
}
