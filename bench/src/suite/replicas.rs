//! Two replicas under a controller, of RocketMQ and then of Ullage, with the same guarantees.
//!
//! The first leader has the broker's CPU. Its follower and the controller share the load's.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use ullage_protocol::client::{Connection, NewMessage, Request};
use ullage_protocol::request::CONTROLLER_GET_SYNC_STATE_DATA;

use super::findings::{Findings, Target};
use super::process::{self, Process, command, measure, wait_until};
use super::rocketmq;
use super::testbed::{NAME_SERVER, Testbed};
use crate::cluster::block_on;
use crate::statistics::median;

const CONTROLLER: &str = "127.0.0.1:9878";
const PORTS: [u16; 2] = [10911, 20911];
const TOPIC: &str = "replicated";
const PROBE_INTERVAL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(180);
/// The usual latency is the median of so many rounds of a second.
const USUAL_ROUNDS: u64 = 9;

#[derive(Args)]
pub(super) struct Options {
    /// How long to measure each rate
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,

    /// How often each kind of failover is timed
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,

    /// The most seconds of load to wait for the JVM's compilers
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    jvm_warm_up: u64,

    /// Measure only Ullage, which leaves the ratios to RocketMQ unmet
    #[arg(long)]
    pub(super) only_ullage: bool,
}

struct Pair<'a> {
    bed: &'a Testbed,
    is_stock: bool,
    brokers: [Option<Process>; 2],
    _name_server: Process,
}

struct Figures {
    rate: f64,
    cpu_us: f64,
    /// The lead changed so often under load.
    false_failovers: f64,
    after_kill: f64,
    after_silence: f64,
    /// Only Ullage's is measured.
    catch_up: Option<CatchUp>,
}

/// A steady producer's p99 in each round, in ms, while the leader has no follower and while it fills one.
struct CatchUp {
    usual: Vec<f64>,
    during: Vec<f64>,
    bytes: f64,
    seconds: f64,
}

pub(super) fn run(bed: &Testbed, options: &Options) -> Result<Findings> {
    let mut findings = Findings::new(&["", rocketmq::TITLE, "Ullage", "judged"], 1);
    let load = format!("produce -t {TOPIC} -w 2s -d {}s", options.seconds);
    let mut try_pair = |is_stock| {
        eprintln!("== {}", if is_stock { rocketmq::TITLE } else { "Ullage" });
        let pair = Pair::start(bed, is_stock)?;
        if is_stock {
            let topic = ["-t".into(), TOPIC.into()];
            findings.note(rocketmq::warm(
                bed,
                pair.broker(0),
                options.jvm_warm_up,
                &topic,
            )?);
        }
        pair.measure(&load, options.rounds)
    };
    let theirs = (!options.only_ullage).then(|| try_pair(true)).transpose()?;
    let ours = try_pair(false)?;
    eprintln!("== Ullage alone");
    bed.clear_store(2)?;
    let broker = bed.start_ullage("")?;
    let lone = measure(&mut bed.load(&broker, &load))?;
    let lone_cpu_us = lone.results.broker_cpu_us_per_message.unwrap_or(f64::NAN);

    let mut row = |name, figure: fn(&Figures) -> f64, judge: &dyn Fn(f64, f64) -> f64, target| {
        let (theirs, ours) = (theirs.as_ref().map_or(f64::NAN, figure), figure(&ours));
        findings.push(&[name], &[theirs, ours, judge(theirs, ours)], target);
    };
    let (ratio, own) = (|theirs, ours| ours / theirs, |_, ours| ours);
    row(
        "seconds after kill -9, and their ratio",
        |it| it.after_kill,
        &ratio,
        Target::AtMost(1.0),
    );
    row(
        "seconds after silence",
        |it| it.after_silence,
        &own,
        Target::AtMost(3.0),
    );
    row(
        "failovers under load",
        |it| it.false_failovers,
        &own,
        Target::AtMost(0.0),
    );
    row(
        "sends a second, and their ratio",
        |it| it.rate,
        &ratio,
        Target::AtLeast(10.0),
    );
    let over_lone = |_, ours| ours / lone_cpu_us;
    row(
        "leader's CPU µs, and over a lone Ullage's",
        |it| it.cpu_us,
        &over_lone,
        Target::AtMost(1.4),
    );
    let catch_up = ours.catch_up.as_ref().context("no catch-up was measured")?;
    catch_up.report(&mut findings);
    findings.note(format!(
        "A lone Ullage: {:.0} a second, {lone_cpu_us:.2} µs each",
        lone.results.messages_per_second
    ));
    findings.note(lone.title());
    Ok(findings)
}

impl CatchUp {
    fn report(&self, findings: &mut Findings) {
        let [usual, during] = [&self.usual, &self.during].map(|it| median(it.iter().copied()));
        findings.push(
            &["p99 ms during a catch-up, and over the usual"],
            &[f64::NAN, during, during / usual],
            Target::AtMost(2.0),
        );
        let worst = |rounds: &[f64]| rounds.iter().copied().fold(0.0, f64::max);
        findings.note(format!(
            "The catch-up: {:.2} GiB in {:.1} s. The worst second's p99 was {:.2} ms, and {:.2} ms before it",
            self.bytes / f64::from(1 << 30),
            self.seconds,
            worst(&self.during),
            worst(&self.usual)
        ));
    }
}

impl<'a> Pair<'a> {
    fn start(bed: &'a Testbed, is_stock: bool) -> Result<Self> {
        bed.clear_store(2)?;
        let voter = format!(
            "enableControllerInNamesrv=true controllerDLegerGroup=bench controllerDLegerSelfId=n0 \
             controllerDLegerPeers=n0-{CONTROLLER}"
        );
        let mut lines = Vec::from_iter(voter.split(' ').map(str::to_owned));
        lines.push(format!(
            "controllerStorePath={}",
            bed.store.join("controller").display()
        ));
        let name_server = if is_stock {
            rocketmq::start_name_server(bed, &lines)?
        } else {
            let conf = bed.work.join("namesrv.conf");
            std::fs::write(&conf, lines.join("\n"))?;
            let mut serve = command(&format!("taskset --cpu-list {}", bed.load_cpu));
            serve
                .arg(&bed.ullage)
                .args(["namesrv", "-c"])
                .arg(conf)
                .env("HOME", &bed.work);
            bed.start("namesrv", &mut serve, is_ready)?
        };
        let mut pair = Self {
            bed,
            is_stock,
            brokers: [None, None],
            _name_server: name_server,
        };
        for at in 0..2 {
            pair.start_broker(at, "")?;
            await_sync(at + 1)?;
        }
        Ok(pair)
    }

    /// Ullage is started by the `launcher`, such as `chrt`.
    fn start_broker(&mut self, at: usize, launcher: &str) -> Result<()> {
        let (bed, port, name) = (self.bed, PORTS[at], format!("replica{at}"));
        let cpus = [bed.broker_cpus.clone(), bed.load_cpu.to_string()][at].clone();
        let settings = format!(
            "enableControllerMode=true\ncontrollerAddr={CONTROLLER}\nallAckInSyncStateSet=true\n\
             listenPort={port}\nstorePathRootDir={}",
            bed.store.join(&name).display()
        );
        self.brokers[at] = Some(if self.is_stock {
            let settings = format!("{settings}\nbrokerIP2=127.0.0.1\nhaListenPort={}", port + 1);
            rocketmq::start_broker(bed, (&name, &cpus), &settings)?
        } else {
            let admin = port + 69;
            let own = format!(
                "namesrvAddr={NAME_SERVER}\nshards=1\nadminListenAddress=127.0.0.1:{admin}"
            );
            let mut serve = command(&format!("{launcher} taskset --cpu-list {cpus}"));
            serve
                .arg(&bed.ullage)
                .args(["serve", "-c"])
                .arg(bed.write_conf(&format!("{settings}\n{own}"))?);
            bed.start(&name, &mut serve, is_ready)?
        });
        Ok(())
    }

    fn broker(&self, at: usize) -> &Process {
        self.brokers[at].as_ref().expect("it was started")
    }

    fn measure(mut self, load: &str, rounds: u32) -> Result<Figures> {
        wait_until("a route", PATIENCE, || {
            Ok(crate::cluster::knows_a_broker(NAME_SERVER))
        })?;
        let (leader, epoch) = await_sync(2)?;
        let results = measure(&mut self.bed.load(self.broker(leader), load))?.results;
        let after = sync_state()?;
        ensure!(
            in_sync(&after) == 2,
            "the follower fell out of sync, so that rate is not of two copies"
        );
        let catch_up = (!self.is_stock).then(|| self.fill_follower(1 - leader));
        let catch_up = catch_up.transpose()?;
        let mut time = |signal| {
            let each = (0..rounds).map(|_| self.time_failover(signal));
            anyhow::Ok(median(each.collect::<Result<Vec<_>>>()?))
        };
        Ok(Figures {
            rate: results.messages_per_second,
            cpu_us: results.broker_cpu_us_per_message.unwrap_or(f64::NAN),
            false_failovers: (after["masterEpoch"].as_u64().unwrap_or_default() - epoch) as f64,
            after_kill: time(Signal::KILL)?,
            after_silence: time(Signal::STOP)?,
            catch_up,
        })
    }

    /// Empties the follower, which then copies all that the load has left.
    fn fill_follower(&mut self, follower: usize) -> Result<CatchUp> {
        let (bed, store) = (self.bed, self.bed.store.join(format!("replica{follower}")));
        self.brokers[follower] = None;
        process::run(command("rm -rf").arg(&store))?;
        bed.sync()?;
        // A follower that is catching up is not waited for, so the usual latency is without one too.
        await_sync(1)?;
        std::thread::sleep(bed.scaled_seconds(6));
        let round = || {
            let steady = format!("produce -t {TOPIC} --rate 2000 -w 100ms -d 1s");
            let results = measure(&mut bed.scenario(&steady))?.results;
            anyhow::Ok(results.millis(|it| it.p99))
        };
        let usual = (0..bed.scaled(USUAL_ROUNDS)).map(|_| round());
        let usual = usual.collect::<Result<_>>()?;

        // The producer shares the follower's CPU, and must never wait for it.
        self.start_broker(follower, "chrt --idle 0")?;
        let (start, mut during) = (Instant::now(), Vec::new());
        wait_until("the catch-up", PATIENCE, || {
            during.push(round()?);
            Ok(in_sync(&sync_state()?) == 2)
        })?;
        let seconds = start.elapsed().as_secs_f64();
        let usage = process::run(command("du --summarize --block-size=1").arg(&store))?;
        let bytes = usage
            .split_whitespace()
            .next()
            .unwrap_or_default()
            .parse()?;
        self.brokers[follower] = None;
        await_sync(1)?;
        self.start_broker(follower, "")?;
        Ok(CatchUp {
            usual,
            during,
            bytes,
            seconds,
        })
    }

    /// Returns the seconds until the other replica has acknowledged a send.
    fn time_failover(&mut self, signal: Signal) -> Result<f64> {
        let (leader, _) = await_sync(2)?;
        self.bed.sync()?;
        // Topics reach a stock follower only every few seconds.
        std::thread::sleep(self.bed.scaled_seconds(if self.is_stock { 6 } else { 2 }));
        let start = Instant::now();
        kill_process(Pid::from_child(&self.broker(leader).child), signal)?;
        block_on(await_send(PORTS[1 - leader]))?;
        let seconds = start.elapsed().as_secs_f64();
        eprintln!("   {seconds:.2} s after {signal:?}");
        self.brokers[leader] = None;
        self.start_broker(leader, "")?;
        Ok(seconds)
    }
}

fn is_ready(output: &str) -> bool {
    output.lines().any(|line| line == "ready")
}

/// Each try has its own connection, so that one which hangs hides nothing.
async fn await_send(port: u16) -> Result<()> {
    let send = || async {
        let broker = Connection::connect(format!("127.0.0.1:{port}")).await?;
        broker.send(TOPIC, 0, &NewMessage::new("probe")).await
    };
    let (mut tries, mut ticks) = (
        FuturesUnordered::new(),
        tokio::time::interval(PROBE_INTERVAL),
    );
    let probe = async {
        loop {
            tokio::select! {
                _ = ticks.tick() => tries.push(send()),
                Some(Ok(_)) = tries.next() => return,
            }
        }
    };
    tokio::time::timeout(PATIENCE, probe)
        .await
        .context("no replica took over")
}

/// Waits until so many replicas are in sync, and returns the leader's number and its epoch.
fn await_sync(count: usize) -> Result<(usize, u64)> {
    let mut state = Value::Null;
    wait_until("the replicas to be in sync", PATIENCE, || {
        state = sync_state().unwrap_or_default();
        Ok(in_sync(&state) == count)
    })?;
    let leads = |port: &u16| state["masterAddress"] == format!("127.0.0.1:{port}");
    let leader = PORTS.iter().position(leads).context("no replica leads")?;
    Ok((leader, state["masterEpoch"].as_u64().unwrap_or_default()))
}

fn sync_state() -> Result<Value> {
    block_on(async {
        let request = Request::new(CONTROLLER_GET_SYNC_STATE_DATA).body(r#"["broker-a"]"#);
        let answer = Connection::connect(CONTROLLER).await?.ask(request).await?;
        Ok(answer.json::<Value>()?["replicasInfoTable"]["broker-a"].take())
    })
}

fn in_sync(state: &Value) -> usize {
    state["inSyncReplicas"].as_array().map_or(0, Vec::len)
}
