//! The sends that the scenarios share.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::{Args, value_parser};
use ullage_protocol::{MAX_FRAME_BYTES, MAX_HEADER_BYTES, response};

use super::audit::Audit;
use super::schedule::Schedule;
use super::send_frames::{self, SendFrames};
use crate::cluster::{self, Broker};
use crate::load::{Answer, Link, Next, Pending, Share, Workload};
use crate::meter::Meter;
use crate::options::{self, Common};
use crate::report::{ScenarioSettings, SendSettings, Settings};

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
    pub queues: Option<u32>,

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

    pub(super) fn recorded(&self) -> SendSettings {
        SendSettings {
            in_flight: self.in_flight,
            body_bytes: self.body_bytes,
            warm_up_seconds: self.warm_up.as_secs_f64(),
        }
    }

    pub(super) fn settings(&self, brokers: &[Broker], scenario: ScenarioSettings) -> Settings {
        let connections = brokers.len() * self.common.connections as usize;
        Settings::new(&self.common, brokers, connections, scenario)
    }
}

/// What to send on each open connection.
pub(super) struct SendPlan {
    /// Each broker has its own frames.
    frames: Vec<SendFrames>,
    /// Each link has its own cursor.
    cursors: Vec<QueueCursor>,
    body: Vec<u8>,
}

/// Each link goes round its broker's queues, as a Java producer does.
struct QueueCursor {
    broker: usize,
    next_queue: usize,
}

impl SendPlan {
    /// Each of the `topics` must have the queues of `brokers`.
    pub(super) fn connect(
        sends: &Sends,
        brokers: &[Broker],
        topics: &[String],
        share: Share,
    ) -> Result<(Self, Vec<Link>)> {
        let common = &sends.common;
        let body = send_frames::noise(sends.body_bytes);
        let mut frames = Vec::new();
        let mut links = Vec::new();
        let mut cursors = Vec::new();
        for (index, broker) in brokers.iter().enumerate() {
            let form = common.header.into();
            frames.push(SendFrames::new(
                form,
                broker,
                topics,
                body.clone(),
                &sends.properties,
            )?);
            let (queues, connections) = (frames[index].queue_count(), common.connections as usize);
            // Spread out, so that few sends on each connection still reach every queue.
            let stride = queues.div_ceil(connections);
            for connection in (0..connections).filter(|&connection| share.has(connection)) {
                links.push(Link::connect(&broker.address, sends.in_flight as usize)?);
                cursors.push(QueueCursor {
                    broker: index,
                    next_queue: connection * stride % queues,
                });
            }
        }
        Ok((
            Self {
                frames,
                cursors,
                body,
            },
            links,
        ))
    }
}

pub(super) struct Producer {
    plan: SendPlan,
    next_link: usize,
    /// `None` in a closed loop, where a send is due as soon as there is room for it.
    schedule: Option<Schedule>,
    run: Range<Instant>,
    start_since_epoch: Duration,
    sent: u64,
    most_sends: u64,
    finished: bool,
    /// With one, each body is stamped so that it can be told apart when it is read back.
    pub audit: Option<Audit>,
}

impl Producer {
    /// A producer that sends from now on, for `duration`.
    pub(super) fn start(plan: SendPlan, rate: Option<u32>, duration: Duration) -> Result<Self> {
        let start = Instant::now();
        Ok(Self {
            plan,
            next_link: 0,
            schedule: rate.map(|rate| Schedule::new(start, rate)),
            run: start..start + duration,
            start_since_epoch: SystemTime::now().duration_since(UNIX_EPOCH)?,
            sent: 0,
            most_sends: u64::MAX,
            finished: false,
            audit: None,
        })
    }

    pub(super) fn begin_audit(&mut self) -> Result<()> {
        self.audit = Some(Audit::new(&self.plan.body, self.run.start)?);
        Ok(())
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    /// Notes the answer to a send, and says whether it was a success.
    pub(super) fn settle(&mut self, answer: &Answer<'_>, meter: &mut Meter) -> Result<bool> {
        if answer.header.code != response::SUCCESS {
            return meter
                .record_refusal(answer.arrived, answer.header)
                .map(|()| false);
        }
        if let Some(audit) = &mut self.audit {
            audit.acknowledge(answer.pending.serial);
        }
        Ok(true)
    }

    /// When it sends.
    pub(super) fn period(&self) -> Range<Instant> {
        self.run.clone()
    }

    pub(super) fn end_by(&mut self, time: Instant) {
        self.run.end = self.run.end.min(time);
    }

    pub(super) fn end_after(&mut self, sends: u64) {
        self.most_sends = sends;
    }

    /// How many sends fell due in its period and never set out.
    pub(super) fn unsent(&self) -> u64 {
        let schedule = self.schedule.as_ref();
        schedule.map_or(0, |rest| {
            rest.overdue(self.run.end).min(self.most_sends - self.sent)
        })
    }

    fn send(&mut self, links: &mut [Link], index: usize, due: Instant) {
        let cursor = &mut self.plan.cursors[index];
        let frames = &mut self.plan.frames[cursor.broker];
        let queue = cursor.next_queue;
        cursor.next_queue = (queue + 1) % frames.queue_count();
        let (opaque, out) = links[index].begin(Pending {
            due,
            queue,
            serial: self.sent,
        });
        frames.push(out, queue, opaque);
        if let Some(audit) = &mut self.audit {
            let body_at = out.len() - self.plan.body.len();
            audit.stamp(&mut out[body_at..], index, self.sent, due);
        }
        self.sent += 1;
    }

    /// The next link in turn that can take a send.
    fn next_with_room(&mut self, links: &[Link]) -> Option<usize> {
        let mut order = (self.next_link..links.len()).chain(0..self.next_link);
        let index = order.find(|&index| links[index].has_room())?;
        self.next_link = (index + 1) % links.len();
        Some(index)
    }
}

impl Workload for Producer {
    fn issue(&mut self, links: &mut [Link], meter: &mut Meter, now: Instant) -> Result<Next> {
        for frames in &mut self.plan.frames {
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
            if self.sent == self.most_sends {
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
        if self.settle(&answer, meter)? {
            meter.record(
                answer.arrived,
                answer.latency(),
                1,
                self.plan.body.len() as u64,
            );
        }
        Ok(())
    }

    fn progress(&self, now: Instant) -> f64 {
        let by_time = (now - self.run.start).div_duration_f64(self.run.end - self.run.start);
        by_time.max(self.sent as f64 / self.most_sends as f64)
    }
}
