//! A private network, a work directory, one CPU for the broker and another for the load.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use rustix::process::{Pid, Resource, Signal};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use super::cgroup::Cgroup;
use super::process::{self, Process, command, measure, run};
use crate::cluster;
use crate::report::Report;

pub(super) const NAME_SERVER: &str = "127.0.0.1:9876";
pub(super) const BROKER: &str = "127.0.0.1:10911";
/// Tells the copy of this program that runs in the namespaces where its work directory is.
const WORK_VARIABLE: &str = "ULLAGE_BENCH_WORK";
const CPUS: &str = "/sys/devices/system/cpu";
const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
#[command(next_help_heading = "Options of every suite")]
pub(super) struct TestbedOptions {
    /// Put the stores under this directory; they are removed afterwards
    #[arg(long, global = true, value_name = "DIR", default_value = "target")]
    dir: PathBuf,

    /// The broker to measure [default: the ullage beside this program]
    #[arg(long, global = true, value_name = "FILE", value_parser = file)]
    ullage: Option<PathBuf>,

    /// The script in Ullage's source that fetches and starts RocketMQ
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(default_value = "server/tests/peers/stock")]
    pub stock: PathBuf,

    /// Cut the fixed counts and waits to this share, for a trial; targets are meant for 1
    #[arg(long, global = true, value_name = "SHARE", default_value_t = 1.0, value_parser = share)]
    scale: f64,
}

impl TestbedOptions {
    /// Returns these options as a command line gives them.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let values = [
            ("--dir", Some(self.dir.clone().into())),
            ("--ullage", self.ullage.clone().map(OsString::from)),
            ("--stock", Some(self.stock.clone().into())),
            ("--scale", Some(self.scale.to_string().into())),
        ];
        let given = values
            .into_iter()
            .filter_map(|(name, value)| Some([name.into(), value?]));
        given.flatten().collect()
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Flush {
    Sync,
    Async,
}

pub(super) struct Testbed {
    pub work: PathBuf,
    pub store: PathBuf,
    pub ullage: PathBuf,
    pub stock: PathBuf,
    pub flush: Flush,
    /// A list for `taskset`.
    pub broker_cpus: String,
    pub load_cpu: usize,
    /// Brokers start in this, if there is one.
    pub cgroup: Option<Cgroup>,
    bench: PathBuf,
    scale: f64,
}

/// Runs this program again with a network and mounts of its own, and clears up however that ends.
pub(super) fn run_isolated(options: &TestbedOptions) -> Result<ExitCode> {
    let dir = &options.dir;
    let work = TempDir::with_prefix_in("ullage-bench.", dir);
    let work = work.with_context(|| format!("cannot make a directory in {dir:?} (--dir)"))?;
    let unshare = match rustix::process::geteuid().is_root() {
        true => "unshare --net --mount",
        false => "unshare --net --mount --map-root-user",
    };
    run(command(unshare).arg("true"))
        .context("cannot make namespaces; run as root, or allow user namespaces")?;
    let mut isolated = command(unshare);
    isolated
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1));
    isolated.env(WORK_VARIABLE, work.path()).process_group(0);
    cluster::block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut child = isolated.spawn()?;
        let group = Pid::from_child(&child);
        let passed = tokio::select! {
            status = tokio::task::spawn_blocking(move || child.wait()) => status??.success(),
            _ = interrupt.recv() => false,
            _ = terminate.recv() => false,
            _ = hangup.recv() => false,
        };
        // The group holds every server and load that is left, and is usually empty.
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
        Ok(ExitCode::from(u8::from(!passed)))
    })
}

impl Testbed {
    /// `None` unless this process was started by [`run_isolated`].
    pub(super) fn enter(options: &TestbedOptions) -> Result<Option<Self>> {
        let Some(work) = env::var_os(WORK_VARIABLE).map(PathBuf::from) else {
            return Ok(None);
        };
        run(&mut command("ip link set lo up"))?;
        let mut open_files = rustix::process::getrlimit(Resource::Nofile);
        open_files.current = open_files.maximum;
        rustix::process::setrlimit(Resource::Nofile, open_files)?;
        let (broker_cpu, load_cpu) = choose_cpus()?;
        let bench = env::current_exe()?;
        Ok(Some(Self {
            store: work.join("store"),
            work,
            ullage: (options.ullage.clone()).unwrap_or(bench.with_file_name("ullage")),
            stock: path::absolute(&options.stock)?,
            flush: Flush::Sync,
            broker_cpus: broker_cpu.to_string(),
            load_cpu,
            cgroup: None,
            bench,
            scale: options.scale,
        }))
    }

    /// Lets the brokers that start from now on use the load's CPU too.
    pub(super) fn share_load_cpu(&mut self) {
        self.broker_cpus += &format!(",{}", self.load_cpu);
    }

    /// Returns the start of a command that runs a broker on these CPUs.
    pub(super) fn broker_launcher(&self, cpus: &str) -> Command {
        let taskset = format!("taskset --cpu-list {cpus}");
        let Some(Cgroup(group)) = &self.cgroup else {
            return command(&taskset);
        };
        let mut launcher = command("sh -c");
        launcher
            .arg(format!(
                r#"echo $$ >"$0/cgroup.procs" && exec {taskset} "$@""#
            ))
            .arg(group);
        launcher
    }

    pub(super) fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale).ceil() as u64
    }

    pub(super) fn scaled_seconds(&self, seconds: u64) -> Duration {
        Duration::from_secs(self.scaled(seconds))
    }

    /// A scenario on the load's CPU.
    pub(super) fn scenario(&self, words: &str) -> Command {
        self.scenario_under("", words)
    }

    /// The same, started by a `launcher` such as `chrt`.
    pub(super) fn scenario_under(&self, launcher: &str, words: &str) -> Command {
        let mut scenario = command(&format!("{launcher} taskset --cpu-list {}", self.load_cpu));
        scenario
            .arg(&self.bench)
            .args(words.split_whitespace())
            .arg("--json");
        scenario
    }

    /// A scenario that also reports the CPU time of `broker`.
    pub(super) fn load(&self, broker: &Process, words: &str) -> Command {
        self.scenario(&format!("{words} --broker-pid {}", broker.child.id()))
    }

    /// Sends just that many messages.
    pub(super) fn fill(&self, topic: &str, messages: u64, options: &str) -> Result<Report> {
        let words = format!("produce -t {topic} -m {messages} {options}");
        move_all(&mut self.scenario(&words), messages)
    }

    /// Spares what follows from paying for earlier write-back and discards.
    pub(super) fn sync(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(&self.work)?)?)
    }

    /// Removes the store, and gives the disk some seconds for what it does after a sync returns.
    pub(super) fn clear_store(&self, seconds: u64) -> Result<()> {
        run(command("rm -rf").arg(&self.store))?;
        self.sync()?;
        std::thread::sleep(self.scaled_seconds(seconds));
        Ok(())
    }

    /// Starts Ullage, with one shard unless the `settings` say otherwise.
    pub(super) fn start_ullage(&self, settings: &str) -> Result<Process> {
        let conf = self.write_conf(&format!("namesrvListenPort=9876\nshards=1\n{settings}"))?;
        let mut serve = self.broker_launcher(&self.broker_cpus);
        serve.arg(&self.ullage).args(["serve", "-c"]).arg(conf);
        let listens = |address| TcpStream::connect(address).is_ok();
        let is_ready = |_: &str| listens(NAME_SERVER) && listens(BROKER);
        self.start("ullage", &mut serve, is_ready)
    }

    /// Writes what both brokers get, and then the lines of `settings`.
    pub(super) fn write_conf(&self, settings: &str) -> Result<PathBuf> {
        let (path, store, flush) = (self.work.join("conf"), self.store.display(), self.flush);
        let text = format!(
            "brokerName=broker-a\nbrokerIP1=127.0.0.1\nlistenPort=10911\n\
             storePathRootDir={store}\nflushDiskType={flush}\n{settings}\n"
        );
        fs::write(&path, text)?;
        Ok(path)
    }

    /// Starts a server, and waits until `is_ready`, which is shown the server's output so far.
    pub(super) fn start(
        &self,
        name: &str,
        server: &mut Command,
        is_ready: impl Fn(&str) -> bool,
    ) -> Result<Process> {
        let path = self.work.join(name).with_extension("log");
        let log = File::create(&path)?;
        let mut server = Process::spawn(server.stdout(log.try_clone()?).stderr(log))?;
        let output = || fs::read_to_string(&path).unwrap_or_default();
        process::wait_until("it", START_TIMEOUT, || {
            ensure!(server.child.try_wait()?.is_none(), "it has ended");
            Ok(is_ready(&output()))
        })
        .with_context(|| format!("{}\n{name} did not start", output().trim_end()))?;
        Ok(server)
    }
}

/// Runs a scenario that must move just that many messages.
pub(super) fn move_all(scenario: &mut Command, messages: u64) -> Result<Report> {
    let report = measure(scenario.args(["--duration", "10m"]))?;
    let (load, moved) = (report.title(), report.results.messages);
    ensure!(moved == messages, "`{load}` moved {moved} of {messages}");
    Ok(report)
}

/// The last CPU for the broker, and for the load the first that is not its SMT sibling.
fn choose_cpus() -> Result<(usize, usize)> {
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let mut cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let (broker, first) = (cpus.next_back().zip(cpus.clone().next()))
        .context("two CPUs are needed: one for the broker and one for the load")?;
    let core = |cpu| fs::read(format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list")).ok();
    let apart = cpus.find(|&cpu| core(cpu) != core(broker));
    if apart.is_none() {
        eprintln!("warning: CPUs {first} and {broker} share a core, so the load slows the broker");
    }
    Ok((broker, apart.unwrap_or(first)))
}

impl fmt::Display for Testbed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (broker, load, scale) = (&self.broker_cpus, self.load_cpu, self.scale);
        write!(out, "CPUs  broker on {broker}, load on {load}")?;
        if scale < 1.0 {
            write!(out, "\nsize  {scale} of that which the targets assume")?;
        }
        Ok(())
    }
}

impl fmt::Display for Flush {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Sync => "SYNC_FLUSH",
            Self::Async => "ASYNC_FLUSH",
        })
    }
}

pub(super) fn file(text: &str) -> Result<PathBuf, String> {
    let path = fs::canonicalize(text).ok().filter(|path| path.is_file());
    path.ok_or("there is no such file".into())
}

pub(super) fn setting(text: &str) -> Result<String, String> {
    crate::options::property(text).map(|_| text.into())
}

fn share(text: &str) -> Result<f64, String> {
    let share = text.parse().ok().filter(|&it| it > 0.0 && it <= 1.0);
    share.ok_or("give a number above 0 and up to 1".into())
}
