//! The sends that `produce` and `deletion` share.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::{Args, value_parser};
use ullage_protocol::{MAX_FRAME_BYTES, MAX_HEADER_BYTES, response};

use super::schedule::Schedule;
use super::send_frames::SendFrames;
use crate::cluster::{self, Broker};
use crate::load::{Answer, Link, Next, Ticket, Workload};
use crate::meter::Meter;
use crate::options::{self, Common};
use crate::report::{ScenarioSettings, Settings};

const MAX_BODY_BYTES: i64 = (MAX_FRAME_BYTES - MAX_HEADER_BYTES) as i64;

#[derive(Args)]
pub(super) struct Sends {
    #[command(flatten)]
    pub common: Common,

    /// Sends awaiting an answer on each connection, at most
    #[arg(long, value_name = "COUNT", default_value_t = 256)]
    #[arg(value_parser = value_parser!(u32).range(1..=65_536))]
    pub in_flight: u32,

    /// The size of each message's body
    #[arg(short = 's', long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_BODY_BYTES))]
    pub body_bytes: u32,

    /// Give the topic this many queues on each broker [default: as it has, or 8 if it is new]
    #[arg(short, long, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    queues: Option<u32>,

    /// Give each message this property, such as TIMER_DELAY_SEC=60; may be repeated
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = options::property)]
    properties: Vec<(String, String)>,

    /// How long to send before measuring
    #[arg(short, long, value_name = "TIME", default_value = "2s")]
    #[arg(value_parser = options::duration)]
    pub warm_up: Duration,
}

impl Sends {
    pub(super) fn find_brokers(&self) -> Result<Vec<Broker>> {
        cluster::for_producing(&self.common.namesrv, &self.common.topic, self.queues)
    }

    pub(super) fn settings(&self, brokers: &[Broker], scenario: ScenarioSettings) -> Settings {
        Settings {
            topic: self.common.topic.clone(),
            brokers: brokers.len(),
            queues: brokers.iter().map(|broker| broker.queues as usize).sum(),
            connections: brokers.len() * self.common.connections as usize,
            header: self.common.header,
            scenario,
        }
    }
}

pub(super) struct Producer {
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
    sends_left: u64,
    finished: bool,
}

/// Each link goes round its broker's queues, as a Java producer does.
struct Lane {
    broker: usize,
    next_queue: usize,
}

impl Producer {
    /// Connects, and returns a producer that sends from then on for `duration`.
    pub(super) fn connect(
        sends: &Sends,
        brokers: &[Broker],
        rate: Option<u32>,
        duration: Duration,
    ) -> Result<(Self, Vec<Link>)> {
        let common = &sends.common;
        let mut frames = Vec::new();
        let mut links = Vec::new();
        let mut lanes = Vec::new();
        for (index, broker) in brokers.iter().enumerate() {
            let form = common.header.into();
            frames.push(SendFrames::new(
                form,
                broker,
                &common.topic,
                sends.body_bytes,
                &sends.properties,
            )?);
            // Spread out, so that few sends on each connection still reach every queue.
            let stride = broker.queues.div_ceil(common.connections) as usize;
            for connection in 0..common.connections {
                links.push(Link::connect(&broker.address, sends.in_flight as usize)?);
                lanes.push(Lane {
                    broker: index,
                    next_queue: connection as usize * stride % broker.queues as usize,
                });
            }
        }
        let start = Instant::now();
        let producer = Self {
            frames,
            lanes,
            next_lane: 0,
            body_bytes: sends.body_bytes.into(),
            schedule: rate.map(|rate| Schedule::new(start, rate)),
            run: start..start + duration,
            start_since_epoch: SystemTime::now().duration_since(UNIX_EPOCH)?,
            sends_left: u64::MAX,
            finished: false,
        };
        Ok((producer, links))
    }

    /// When it sends.
    pub(super) fn period(&self) -> Range<Instant> {
        self.run.clone()
    }

    pub(super) fn end_by(&mut self, time: Instant) {
        self.run.end = self.run.end.min(time);
    }

    pub(super) fn end_after(&mut self, sends: u64) {
        self.sends_left = sends;
    }

    /// How many sends fell due in its period and never set out.
    pub(super) fn unsent(&self) -> u64 {
        let schedule = self.schedule.as_ref();
        schedule.map_or(0, |rest| rest.overdue(self.run.end).min(self.sends_left))
    }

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
            self.sends_left -= 1;
            if self.sends_left == 0 {
                self.end_by(now);
                self.finished = true;
            }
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
