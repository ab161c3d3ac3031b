//! Starts Apache RocketMQ on a testbed, and warms its JVM.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Result, ensure};

use super::process::{Process, command, measure, run, wait_until};
use super::testbed::{NAME_SERVER, Testbed};
use crate::usage;

pub(super) const TITLE: &str = "RocketMQ 5.3.3";
const OPTIONS_VARIABLE: &str = "STOCK_JAVA_OPTS";
/// On one core the serial collector is the JVM's own choice. Touching the heap at the start keeps
/// page faults out of the measurement.
const JVM_OPTIONS: &str =
    "-Xms2g -Xmx2g -Xmn1g -XX:+UseSerialGC -XX:+AlwaysPreTouch -XX:-UsePerfData";
/// Under a limit of memory, a small heap leaves the rest to the page cache.
const SMALL_HEAP: &str = "-Xms400m -Xmx400m -Xmn200m";
/// Left alone, RocketMQ sheds the sends that have waited 200 ms, and all of them while an append
/// takes a second. Here they wait instead, as Ullage's do. The other settings make it faster.
const SETTINGS: &str = "namesrvAddr=127.0.0.1:9876
brokerFastFailureEnable=false
osPageCacheBusyTimeOutMills=30000
syncFlushTimeout=30000
useEpollNativeSelector=true
enableScheduleAsyncDeliver=true
timerPutMessageThreadNum=32
endTransactionThreadPoolNums=64
maxTransferCountOnMessageInDisk=32
maxTransferBytesOnMessageInDisk=262144";
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(120);
const WARM_UP_ROUND: Duration = Duration::from_secs(5);

/// This needs the network, so it comes before the namespace.
pub(super) fn fetch(stock: &Path) -> Result<()> {
    ensure!(
        stock.is_file(),
        "there is no {stock:?}; run this in Ullage's source, or give --stock"
    );
    run(Command::new(stock.canonicalize()?).arg("fetch")).map(drop)
}

pub(super) fn start(bed: &Testbed, settings: &str) -> Result<Process> {
    let name_server = start_name_server(bed, &[])?;
    let broker = start_broker(bed, ("broker", &bed.broker_cpus), settings)?;
    await_registration(broker, name_server)
}

/// The proxy runs in its local mode, in one JVM with the broker.
pub(super) fn start_with_proxy(bed: &Testbed) -> Result<Process> {
    let name_server = start_name_server(bed, &[])?;
    let conf = serde_json::to_string(&bed.write_conf(SETTINGS)?)?;
    let mut proxy = stock(bed, bed.broker_launcher(&bed.broker_cpus), "proxy", "proxy");
    proxy
        .args([NAME_SERVER, r#""proxyMode": "local""#])
        .arg(format!(r#""brokerConfigPath": {conf}"#))
        .env(OPTIONS_VARIABLE, jvm_options(bed));
    let has_started = |log: &str| log.contains("startup successfully");
    await_registration(bed.start("proxy", &mut proxy, has_started)?, name_server)
}

fn await_registration(mut broker: Process, name_server: Process) -> Result<Process> {
    // A broker whose first registration timed out has booted all the same, and tries again later.
    let is_known = || Ok(crate::cluster::knows_a_broker(NAME_SERVER));
    wait_until("RocketMQ to register", REGISTRATION_TIMEOUT, is_known)?;
    broker.companion = Some(name_server.into());
    Ok(broker)
}

/// The `lines` go into its configuration.
pub(super) fn start_name_server(bed: &Testbed, lines: &[String]) -> Result<Process> {
    let launcher = command(&format!("taskset --cpu-list {}", bed.load_cpu));
    let mut server = stock(bed, launcher, "namesrv", "namesrv");
    bed.start("namesrv", server.arg("9876").args(lines), has_booted)
}

/// Its home and its log are called `name`.
pub(super) fn start_broker(
    bed: &Testbed,
    (name, cpus): (&str, &str),
    settings: &str,
) -> Result<Process> {
    let mut broker = stock(bed, bed.broker_launcher(cpus), "broker", name);
    broker.arg(bed.write_conf(&format!("{SETTINGS}\n{settings}"))?);
    broker.env(OPTIONS_VARIABLE, jvm_options(bed));
    bed.start(name, &mut broker, has_booted)
}

fn jvm_options(bed: &Testbed) -> String {
    let options = env::var(OPTIONS_VARIABLE).unwrap_or(JVM_OPTIONS.into());
    match bed.cgroup {
        Some(_) => format!("{options} {SMALL_HEAP}"),
        None => options,
    }
}

fn stock(bed: &Testbed, mut stock: Command, program: &str, name: &str) -> Command {
    stock.arg(&bed.stock).env_remove(OPTIONS_VARIABLE);
    stock.arg(program).arg(bed.work.join(name));
    stock
}

fn has_booted(log: &str) -> bool {
    log.contains("boot success")
}

/// Warms the JVM with sends, to which `load` adds options.
pub(super) fn warm(
    bed: &Testbed,
    broker: &Process,
    most_seconds: u64,
    load: &[String],
) -> Result<String> {
    warm_with(bed, broker, most_seconds, || {
        let mut send = bed.scenario(&format!("produce -w 0s -d {}s", WARM_UP_ROUND.as_secs()));
        Ok(measure(send.args(load))?.results.messages_per_second)
    })
}

/// Repeats a `round` of load, which returns its rate, until the JVM's compilers are nearly idle, and
/// says how that went. Among a dozen busy threads on one core they would need minutes, so meanwhile
/// they borrow the load's core.
pub(super) fn warm_with(
    bed: &Testbed,
    broker: &Process,
    most_seconds: u64,
    mut round: impl FnMut() -> Result<f64>,
) -> Result<String> {
    let pid = broker.child.id();
    let tasks = format!("/proc/{pid}/task");
    let name = |thread: &u32| fs::read_to_string(format!("{tasks}/{thread}/comm"));
    let compilers: Vec<u32> = fs::read_dir(&tasks)?
        .filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok())
        .filter(|thread| name(thread).is_ok_and(|name| name.contains("CompilerThre")))
        .collect();
    ensure!(!compilers.is_empty(), "a HotSpot JVM is needed");
    let pin = |cpus: &str| {
        let taskset = |thread| command(&format!("taskset --cpu-list --pid {cpus} {thread}"));
        (compilers.iter()).try_for_each(|thread| run(&mut taskset(thread)).map(drop))
    };
    let cpu_time = |thread: &u32| usage::thread_cpu_time(pid, *thread);
    let compiled = || compilers.iter().map(cpu_time).sum::<Result<Duration>>();

    pin(&bed.load_cpu.to_string())?;
    let mut state =
        "STILL COMPILING, so it looks slower than it is; raise --jvm-warm-up".to_owned();
    let start = Instant::now();
    while start.elapsed().as_secs() < most_seconds {
        let (before, round_start) = (compiled()?, Instant::now());
        let (rate, compiling) = (round()?, compiled()? - before);
        eprintln!("   warming up: {rate:.0} messages/s, {compiling:?} of compiling");
        if compiling < round_start.elapsed() / 50 {
            state = format!("warm after {} s of load", start.elapsed().as_secs());
            break;
        }
    }
    pin(&bed.broker_cpus)?;
    Ok(format!("RocketMQ's JVM under {}: {state}", bed.flush))
}
