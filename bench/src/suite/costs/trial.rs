//! One row's broker, what its jobs cost, and how long other clients waited meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};
use ullage_protocol::body::{LockRequest, MessageQueue};
use ullage_protocol::client::Request;
use ullage_protocol::{json, request};

use crate::suite::client::{self, Client, QUEUES};
use crate::suite::findings::Target;
use crate::suite::process::Process;
use crate::suite::testbed::{BROKER, NAME_SERVER, Testbed};
use crate::usage;

/// The topic, of the usual queues, that every row starts with.
pub(super) const TOPIC: &str = "work";
const PROBE: &str = "probe";
const PROBE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_WAIT_MS: f64 = 100.0;

pub(super) struct Trial<'a> {
    pub bed: &'a Testbed,
    broker: Option<Process>,
    settings: String,
    figures: Vec<(String, f64, Target)>,
    /// The longest of a heartbeat, a route and a lock renewal, once a job has been watched.
    waits: Option<[Duration; 3]>,
}

/// What the broker used for a job.
pub(super) struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub read_bytes: f64,
    pub written_bytes: f64,
    pub peak_mib: f64,
}

impl<'a> Trial<'a> {
    pub(super) fn new(bed: &'a Testbed) -> Self {
        Self {
            bed,
            broker: None,
            settings: String::new(),
            figures: Vec::new(),
            waits: None,
        }
    }

    /// Starts a broker on an empty store.
    pub(super) fn start(&mut self, settings: &str) -> Result<Client> {
        self.broker = None;
        self.bed.clear_store(1)?;
        self.settings = format!("shards=2\n{settings}");
        let client = self.restart()?;
        client.ask(client::create_topic(TOPIC, QUEUES))?;
        client.ask(client::create_topic(PROBE, 1))?;
        Client::connect(BROKER)?.ask(client::heartbeat("first", [PROBE.into()], PROBE, "*"))?;
        Ok(client)
    }

    /// Stops the broker cleanly, and starts it again.
    pub(super) fn restart(&mut self) -> Result<Client> {
        if let Some(mut broker) = self.broker.take() {
            rustix::process::kill_process(Pid::from_child(&broker.child), Signal::TERM)?;
            broker.child.wait()?;
        }
        self.broker = Some(self.bed.start_ullage(&self.settings)?);
        Client::connect(BROKER)
    }

    pub(super) fn pid(&self) -> Result<u32> {
        Ok(self.broker.as_ref().context("no broker runs")?.child.id())
    }

    /// Runs a job beside three clients that time a heartbeat, a route and a lock renewal.
    pub(super) fn watch<T>(&mut self, job: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
        let (pid, done) = (self.pid()?, &AtomicBool::new(false));
        // This resets the peak of resident memory.
        fs::write(format!("/proc/{pid}/clear_refs"), "5")?;
        let io = |counter| usage::io_bytes(pid, counter).context("cannot read the broker's I/O");
        let (start, cpu) = (Instant::now(), usage::cpu_time(pid)?);
        let (read, written) = (io("read_bytes")?, io("write_bytes")?);
        let (outcome, seconds, waits) = thread::scope(|scope| {
            let probes = probes().map(|(address, request)| {
                scope.spawn(move || longest_wait(address, &request, done))
            });
            let (outcome, seconds) = (job(), start.elapsed().as_secs_f64());
            done.store(true, Ordering::Relaxed);
            (
                outcome,
                seconds,
                probes.map(|probe| probe.join().expect("a probe does not panic")),
            )
        });
        for (longest, wait) in self.waits.get_or_insert_default().iter_mut().zip(waits) {
            *longest = wait
                .context("a heartbeat, route or lock renewal failed")?
                .max(*longest);
        }
        let outcome = outcome?;
        let cost = Cost {
            seconds,
            cpu_seconds: (usage::cpu_time(pid)? - cpu).as_secs_f64(),
            read_bytes: (io("read_bytes")? - read) as f64,
            written_bytes: (io("write_bytes")? - written) as f64,
            peak_mib: usage::peak_mib(pid)?,
        };
        Ok((outcome, cost))
    }

    pub(super) fn record(&mut self, measure: impl Into<String>, figure: f64, target: Target) {
        self.figures.push((measure.into(), figure, target));
    }

    /// Records a cost in the easy case, and the same in the hard case, where it should be no more.
    pub(super) fn record_same(&mut self, measure: &str, [easy, hard]: [f64; 2], hard_case: &str) {
        self.record(measure, easy, Target::None);
        self.record(format!("the same {hard_case}"), hard, Target::None);
        self.record("their ratio", hard / easy, Target::AtMost(super::SAME));
    }

    pub(super) fn finish(mut self) -> Vec<(String, f64, Target)> {
        if let Some(waits) = self.waits {
            let [heartbeat, route, lock] = waits.map(|wait| wait.as_secs_f64() * 1e3);
            self.record(
                format!(
                    "worst wait, ms: heartbeat {heartbeat:.0}, route {route:.0}, lock {lock:.0}"
                ),
                heartbeat.max(route).max(lock),
                Target::AtMost(MAX_WAIT_MS),
            );
        }
        self.figures
    }
}

fn probes() -> [(&'static str, Request); 3] {
    let lock = LockRequest {
        consumer_group: PROBE.into(),
        client_id: PROBE.into(),
        mq_set: vec![MessageQueue {
            topic: PROBE.into(),
            broker_name: "broker-a".into(),
            queue_id: 0,
        }],
    };
    [
        (BROKER, client::heartbeat(PROBE, [PROBE.into()], PROBE, "*")),
        (
            NAME_SERVER,
            Request::new(request::GET_ROUTEINFO_BY_TOPIC).field("topic", PROBE),
        ),
        (
            BROKER,
            Request::new(request::LOCK_BATCH_MQ).body(json::to_vec(&lock)),
        ),
    ]
}

fn longest_wait(address: &str, request: &Request, done: &AtomicBool) -> Result<Duration> {
    let (client, mut longest) = (Client::connect(address)?, Duration::ZERO);
    loop {
        let start = Instant::now();
        client.ask(request.clone())?;
        longest = longest.max(start.elapsed());
        thread::sleep(PROBE_INTERVAL);
        if done.load(Ordering::Relaxed) {
            return Ok(longest);
        }
    }
}
