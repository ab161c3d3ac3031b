use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::{Args, value_parser};
use ullage_protocol::client::{Message, Pull};
use ullage_protocol::response;

use crate::cluster;
use crate::load::{self, Answer, Link, Next, Ticket, Workload};
use crate::meter::Meter;
use crate::options::{self, Common};
use crate::report::{Report, ScenarioSettings, Settings};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    common: Common,

    /// The consumer group to pull as; its offsets are left alone
    #[arg(short, long, default_value = "ullage-bench")]
    group: String,

    /// Messages to ask for in each pull
    #[arg(short, long, value_name = "COUNT", default_value_t = 32)]
    #[arg(value_parser = value_parser!(u32).range(1..=65_536))]
    batch: u32,

    /// Stop after this long, if the queues have not ended by then
    #[arg(short, long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = options::positive_duration)]
    duration: Duration,
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let common = &options.common;
    let brokers = cluster::for_consuming(&common.namesrv, &common.topic)?;
    let mut links = Vec::new();
    let mut queues = Vec::new();
    for (broker, offsets) in &brokers {
        // A queue has one pull in flight, so more connections than queues would be idle.
        let connections = offsets.len().min(common.connections as usize);
        queues.extend(offsets.iter().enumerate().map(|(id, offsets)| Queue {
            link: links.len() + id % connections,
            id: id as i32,
            unread: offsets.clone(),
        }));
        for _ in 0..connections {
            let in_flight = offsets.len().div_ceil(connections);
            links.push(Link::connect(&broker.address, in_flight)?);
        }
    }
    let total = unread(&queues);
    ensure!(
        total > 0,
        "topic {:?} has no readable messages; run `produce` first",
        common.topic
    );
    let settings = Settings {
        topic: common.topic.clone(),
        brokers: brokers.len(),
        queues: queues.len(),
        connections: links.len(),
        header: common.header,
        scenario: ScenarioSettings::Consume {
            batch: options.batch,
        },
    };

    let start = Instant::now();
    let run = start..start + options.duration;
    let mut meter = Meter::new(run.clone(), common.broker_pid)?;
    let mut consumer = Consumer {
        options,
        ready: (0..queues.len()).collect(),
        queues,
        total,
        run,
    };
    load::run(&mut consumer, &mut links, &mut meter)?;
    Ok(Report::new(settings, meter.finish(Instant::now())?))
}

struct Consumer<'a> {
    options: &'a Options,
    queues: Vec<Queue>,
    /// The queues that may be pulled again and have no pull in flight.
    ready: Vec<usize>,
    total: u64,
    run: Range<Instant>,
}

struct Queue {
    link: usize,
    id: i32,
    /// Up to where the queue ended when the run began.
    unread: Range<u64>,
}

fn unread(queues: &[Queue]) -> u64 {
    let count = |queue: &Queue| queue.unread.end.saturating_sub(queue.unread.start);
    queues.iter().map(count).fold(0, u64::saturating_add)
}

impl Workload for Consumer<'_> {
    fn issue(&mut self, links: &mut [Link], _: &mut Meter, now: Instant) -> Result<Next> {
        let Options { common, group, .. } = self.options;
        for index in self.ready.drain(..) {
            let queue = &self.queues[index];
            if queue.unread.is_empty() || now >= self.run.end {
                continue;
            }
            let pull = Pull {
                max_messages: self.options.batch,
                ..Pull::new(group, &common.topic, queue.id, queue.unread.start)
            };
            let (opaque, out) = links[queue.link].begin(Ticket {
                due: now,
                queue: index,
            });
            out.extend(pull.request().encode(common.header.into(), opaque, false)?);
        }
        Ok(Next::Finished)
    }

    fn handle_answer(&mut self, answer: Answer<'_>, meter: &mut Meter) -> Result<()> {
        match answer.header.code {
            response::SUCCESS => {
                let messages = Message::decode_all(&Bytes::copy_from_slice(answer.body))?;
                let body_bytes = messages.iter().map(|message| message.body.len() as u64);
                meter.record_success(&answer, messages.len() as u64, body_bytes.sum());
            }
            // Messages expired under us, and the answer says where the rest begin.
            response::PULL_RETRY_IMMEDIATELY | response::PULL_OFFSET_MOVED => {}
            // Asking again would most likely get the same answer, so this queue is given up.
            _ => return meter.record_refusal(&answer),
        }
        let index = answer.ticket.queue;
        self.queues[index].unread.start = answer.header.fields.parse("nextBeginOffset")?;
        self.ready.push(index);
        Ok(())
    }

    fn progress(&self, now: Instant) -> f64 {
        let by_time = (now - self.run.start).div_duration_f64(self.options.duration);
        by_time.max(1.0 - unread(&self.queues) as f64 / self.total as f64)
    }
}
