//! `ullage size`.

use std::time::Duration;

use super::output::Column::{Left, Right};
use super::output::{self, Table, human_bytes};
use super::reasons::wrapped;
use super::time::{self, exact};
use crate::human::figure;
use crate::sizing::{
    Order, Plan, STORED_BYTES_OF_MESSAGE, USABLE_SHARE_OF_DISK, Workload, overhang_bytes,
};

const EXAMPLES: &str = "\
Examples:
  ullage size --rate 2000 --time 50ms --cpu-time 5ms --cores 4
      Threads, nodes and queues for 2,000 messages a second
  ullage size --rate 2000 --time 50ms --threads 20 --order partitioned --message-bytes 1024 --keep 3d
      The same in order, and the disk for three days

It exits with 0, or with 1 if no number of nodes can keep up.";

/// Work out the threads, nodes, queues and disk for a load, and show the sums
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Size {
    /// Messages a second at the peak
    #[arg(long, value_parser = positive)]
    rate: f64,
    /// The handler's whole time for one message, such as 50ms
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    time: f64,
    /// The part of that time in which it uses a CPU
    #[arg(long, value_name = "DURATION", value_parser = seconds, requires = "cores")]
    cpu_time: Option<f64>,
    /// The cores of one consumer node
    #[arg(long, value_parser = positive, requires = "cpu_time")]
    cores: Option<f64>,
    /// Threads on each node [default: half of the ceiling that --cpu-time gives, or else 20]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1000))]
    threads: Option<u64>,
    /// The consumers' order
    #[arg(long, value_enum, default_value = "none")]
    order: Order,
    /// A message's body and properties, in bytes; gives the disk
    #[arg(long, value_name = "BYTES")]
    message_bytes: Option<u32>,
    /// How long messages are kept
    #[arg(long, value_name = "DURATION", default_value = "72h", value_parser = time::duration)]
    #[arg(requires = "message_bytes")]
    keep: Duration,
    /// Messages a second over a whole day, for the disk [default: the peak]
    #[arg(long, value_name = "RATE", value_parser = positive, requires = "message_bytes")]
    average_rate: Option<f64>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Size {
    /// Says whether the load can be served.
    pub(super) fn run(self) -> anyhow::Result<bool> {
        anyhow::ensure!(
            self.cpu_time.is_none_or(|cpu_time| cpu_time <= self.time),
            "--cpu-time is a part of --time, so it cannot be longer"
        );
        let load = Workload {
            peak_rate: self.rate,
            time_each: self.time,
            cpu: self.cores.zip(self.cpu_time),
            threads: self.threads,
            order: self.order,
            stored: (self.message_bytes)
                .map(|bytes| (self.average_rate.unwrap_or(self.rate), bytes, self.keep)),
        };
        let plan = load.plan();
        output::print(&match self.json {
            true => output::json_line(&plan)?,
            false => sums(&load, &plan) + "\n" + &wrapped("", &self.advice(&plan)),
        })?;
        Ok(plan.keeps_up)
    }

    fn advice(&self, plan: &Plan) -> String {
        if !plan.keeps_up {
            return format!(
                "In a global order one thread does all the work, and finishes {} a second. The \
                 handler must take {} at most, or the order must be by key.",
                figure(plan.node_rate),
                millis(1.0 / self.rate)
            );
        }
        let mut advice = format!(
            "Shorten the handler's time first: a slow one is nearly always waiting on something \
             outside. Then set consumeThreadMin to {}, and measure with `ullage lag`.",
            plan.threads_each
        );
        advice += match plan.thread_ceiling {
            Some(ceiling) if plan.threads_each > ceiling => {
                " That is past the ceiling: the threads beyond it only wait for a core."
            }
            Some(_) => {
                " The ceiling is no target: raise the threads towards it only while the rate follows."
            }
            None => {
                " With --cpu-time and --cores this also gives the most threads that are of use."
            }
        };
        advice + " These figures leave no room to catch up, or for a node that is down."
    }
}

fn sums(load: &Workload, plan: &Plan) -> String {
    let mut table = Table::new([Left("WHAT"), Right("NEEDED"), Left("SUM")]);
    let (rate, each) = (figure(load.peak_rate), millis(load.time_each));
    table.push([
        &"threads in all",
        &plan.busy_threads,
        &format!("{rate}/s × {each}"),
    ]);
    if let Some(((cores, cpu_time), ceiling)) = load.cpu.zip(plan.thread_ceiling) {
        let (cpu, waiting) = (millis(cpu_time), millis(load.time_each - cpu_time));
        let sum = format!(
            "{} cores × ({cpu} + {waiting} of waiting) ÷ {cpu}",
            figure(cores)
        );
        table.push([&"ceiling of a node's threads", &ceiling, &sum]);
    }
    let (threads, why) = (
        plan.threads_each,
        match (load.order, load.threads, load.cpu) {
            (Order::Global, ..) => "a global order has one",
            (_, Some(_), _) => "as given",
            (_, None, Some(_)) => "half of the ceiling, or all that are needed",
            (_, None, None) => "the Java client's default",
        },
    );
    table.push([&"threads on a node", &threads, &why]);
    let working = threads.min(plan.thread_ceiling.unwrap_or(threads));
    let node_rate = format!("{}/s", figure(plan.node_rate));
    table.push([
        &"a node's throughput",
        &node_rate,
        &format!("{working} ÷ {each}"),
    ]);
    let (nodes, queues) = match load.order {
        Order::Global => (
            "a second one would be idle".into(),
            "a global order has one".into(),
        ),
        Order::Partitioned => (
            format!("{rate}/s ÷ {node_rate}"),
            format!(
                "{} nodes × {working} threads: in order, a queue is one thread's work",
                plan.nodes
            ),
        ),
        Order::None => (
            format!("{rate}/s ÷ {node_rate}"),
            "one for each node at least; twice that leaves room to grow".to_owned(),
        ),
    };
    table.push([&"nodes", &plan.nodes, &nodes]);
    table.push([&"queues", &plan.queues, &queues]);
    if let Some(((rate, bytes, keep), disk)) = load.stored.zip(plan.disk_bytes) {
        let sum = format!(
            "({}/s × ({bytes} + {STORED_BYTES_OF_MESSAGE} B) × ({} + 1d until the next deletion) \
             + {} for whole files) ÷ {:.0}%",
            figure(rate),
            exact(keep),
            human_bytes(overhang_bytes(rate, bytes, keep)),
            USABLE_SHARE_OF_DISK * 100.0
        );
        table.push([&"disk", &human_bytes(disk), &sum]);
    }
    table.take_lines()
}

fn millis(seconds: f64) -> String {
    format!("{} ms", figure(seconds * 1000.0))
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|it| (1e-3..=1e9).contains(it));
    number.ok_or("write a number from 0.001 to 1000000000")
}

/// A handler can take less than a millisecond.
fn seconds(text: &str) -> Result<f64, &'static str> {
    let time = text.parse::<jiff::SignedDuration>().ok();
    let seconds = time
        .map(|it| it.as_secs_f64())
        .filter(|it| (1e-6..=86_400.0).contains(it));
    seconds.ok_or("write a time from 1us to 24h, such as 500us, 50ms or 1.5s")
}
