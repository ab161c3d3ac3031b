use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::{Args, value_parser};
use ullage_protocol::{MAX_FRAME_BYTES, MAX_HEADER_BYTES, response};

use super::schedule::Schedule;
use super::send_frames::SendFrames;
use crate::cluster;
use crate::load::{self, Answer, Link, Next, Ticket, Workload};
use crate::meter::Meter;
use crate::options::{self, Common};
use crate::report::{Report, ScenarioSettings, Settings};

const MAX_BODY_BYTES: i64 = (MAX_FRAME_BYTES - MAX_HEADER_BYTES) as i64;

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    common: Common,

    /// Sends awaiting an answer on each connection, at most
    #[arg(long, value_name = "COUNT", default_value_t = 256)]
    #[arg(value_parser = value_parser!(u32).range(1..=65_536))]
    in_flight: u32,

    /// The size of each message's body
    #[arg(short = 's', long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_BODY_BYTES))]
    body_bytes: u32,

    /// Give the topic this many queues on each broker [default: as it has, or 8 if it is new]
    #[arg(short, long, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    queues: Option<u32>,

    /// Send this many a second in all, and time each from when it was due (open loop)
    #[arg(short, long, value_name = "PER_SECOND")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,

    /// How long to send before measuring
    #[arg(short, long, value_name = "TIME", default_value = "2s")]
    #[arg(value_parser = options::duration)]
    warm_up: Duration,

    /// How long to measure
    #[arg(short, long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = options::positive_duration)]
    duration: Duration,
}

pub(crate) fn run(options: &Options) -> Result<Report> {
    let common = &options.common;
    let brokers = cluster::for_producing(&common.namesrv, &common.topic, options.queues)?;
    let mut frames = Vec::new();
    let mut links = Vec::new();
    let mut lanes = Vec::new();
    for (index, broker) in brokers.iter().enumerate() {
        let form = common.header.into();
        frames.push(SendFrames::new(
            form,
            broker,
            &common.topic,
            options.body_bytes,
        )?);
        for connection in 0..common.connections {
            links.push(Link::connect(&broker.address, options.in_flight as usize)?);
            lanes.push(Lane {
                broker: index,
                next_queue: (connection % broker.queues) as usize,
            });
        }
    }
    let settings = Settings {
        topic: common.topic.clone(),
        brokers: brokers.len(),
        queues: frames.iter().map(SendFrames::queue_count).sum(),
        connections: links.len(),
        header: common.header,
        scenario: ScenarioSettings::Produce {
            in_flight: options.in_flight,
            body_bytes: options.body_bytes,
            rate: options.rate,
            warm_up_seconds: options.warm_up.as_secs_f64(),
        },
    };

    let start = Instant::now();
    let end = start + options.warm_up + options.duration;
    let mut meter = Meter::new(start + options.warm_up..end, common.broker_pid)?;
    let mut producer = Producer {
        frames,
        lanes,
        next_lane: 0,
        body_bytes: options.body_bytes.into(),
        schedule: options.rate.map(|rate| Schedule::new(start, rate)),
        run: start..end,
        start_since_epoch: SystemTime::now().duration_since(UNIX_EPOCH)?,
        finished: false,
    };
    load::run(&mut producer, &mut links, &mut meter)?;
    let mut results = meter.finish(Instant::now())?;
    results.unsent = producer.schedule.map_or(0, |rest| rest.overdue(end));
    Ok(Report::new(settings, results))
}

struct Producer {
    /// By broker.
    frames: Vec<SendFrames>,
    /// By link.
    lanes: Vec<Lane>,
    next_lane: usize,
    body_bytes: u64,
    /// `None` in a closed loop, where a send is due as soon as there is room for it.
    schedule: Option<Schedule>,
    run: Range<Instant>,
    start_since_epoch: Duration,
    finished: bool,
}

/// Each link goes round its broker's queues, as a Java producer does.
struct Lane {
    broker: usize,
    next_queue: usize,
}

impl Producer {
    fn send(&mut self, links: &mut [Link], index: usize, due: Instant) {
        let lane = &mut self.lanes[index];
        let frames = &mut self.frames[lane.broker];
        let queue = lane.next_queue;
        lane.next_queue = (queue + 1) % frames.queue_count();
        let (opaque, out) = links[index].begin(Ticket { due, queue });
        frames.push(out, queue, opaque);
    }

    /// The next link in turn that can take a send.
    fn next_with_room(&mut self, links: &[Link]) -> Option<usize> {
        let mut order = (self.next_lane..links.len()).chain(0..self.next_lane);
        let index = order.find(|&index| links[index].has_room())?;
        self.next_lane = (index + 1) % links.len();
        Some(index)
    }
}

impl Workload for Producer {
    fn issue(&mut self, links: &mut [Link], meter: &mut Meter, now: Instant) -> Result<Next> {
        for frames in &mut self.frames {
            frames.set_time(self.start_since_epoch + (now - self.run.start));
        }
        let mut wake = self.run.end;
        // The first call past the end still sends what fell due just before it.
        while !self.finished {
            let due = self.schedule.as_ref().map_or(now, Schedule::next_due);
            if due > now || due >= self.run.end {
                wake = wake.min(due);
                break;
            }
            let Some(index) = self.next_with_room(links) else {
                break;
            };
            self.send(links, index, due);
            if let Some(schedule) = &mut self.schedule {
                schedule.advance();
                meter.record_send_delay(due, now);
            }
        }
        self.finished = now >= self.run.end;
        Ok(match self.finished {
            true => Next::Finished,
            false => Next::At(wake),
        })
    }

    fn handle_answer(&mut self, answer: Answer<'_>, meter: &mut Meter) -> Result<()> {
        if answer.header.code != response::SUCCESS {
            return meter.record_refusal(&answer);
        }
        meter.record_success(&answer, 1, self.body_bytes);
        Ok(())
    }

    fn progress(&self, now: Instant) -> f64 {
        (now - self.run.start).div_duration_f64(self.run.end - self.run.start)
    }
}
