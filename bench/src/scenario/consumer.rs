//! The pulls that the scenarios share: one in flight on each queue, as a Java consumer has.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use ullage_protocol::{FrameWriter, request, response};
use ullage_record::Record;

use super::audit::Audit;
use crate::cluster::Offsets;
use crate::load::{Answer, Link, Next, Pending, Share, Workload};
use crate::meter::Meter;
use crate::options::Common;

const MAY_SUSPEND_FLAG: i32 = 2;
const SUBSCRIPTION_FLAG: i32 = 4;
/// A long poll ends well before a silent broker would fail the run.
const LONG_POLL_MILLIS: u32 = 15_000;

#[derive(Args)]
pub(super) struct Pulls {
    /// The consumer group to pull as; its offsets are left alone
    #[arg(short, long, default_value = "ullage-bench")]
    group: String,

    /// Messages to ask for in each pull
    #[arg(short, long, value_name = "COUNT", default_value_t = 32)]
    #[arg(value_parser = value_parser!(u32).range(1..=65_536))]
    pub batch: u32,
}

/// What to read of the offsets that each queue was given.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Once,
    OverAndOver,
    /// Long polls read only what comes after them.
    WhatFollows,
}

pub(super) struct Consumer<'a> {
    common: &'a Common,
    pulls: &'a Pulls,
    topic: &'a str,
    reading: Reading,
    /// For each link, its broker's address and how many queues it has.
    links: Vec<(String, usize)>,
    queues: Vec<Queue>,
    /// The queues that may be pulled again and have no pull in flight.
    ready: Vec<usize>,
    /// When it pulls; nothing is pulled until this is set.
    pub period: Range<Instant>,
}

struct Queue {
    link: usize,
    id: usize,
    offsets: Range<u64>,
    next: u64,
}

impl<'a> Consumer<'a> {
    pub(super) fn new(
        common: &'a Common,
        pulls: &'a Pulls,
        (topic, offsets): (&'a str, &Offsets),
        reading: Reading,
        share: Share,
    ) -> Self {
        let mut links = Vec::new();
        let mut queues = Vec::new();
        for (broker, offsets) in offsets {
            // More connections than queues would be idle.
            let connections = offsets.len().min(common.connections as usize);
            for connection in (0..connections).filter(|&connection| share.has(connection)) {
                let ids = (connection..offsets.len()).step_by(connections);
                let link = links.len();
                links.push((broker.address.clone(), ids.len()));
                queues.extend(ids.map(|id| Queue {
                    link,
                    id,
                    offsets: offsets[id].clone(),
                    next: match reading {
                        Reading::WhatFollows => offsets[id].end,
                        Reading::Once | Reading::OverAndOver => offsets[id].start,
                    },
                }));
            }
        }
        let (ready, now) = ((0..queues.len()).collect(), Instant::now());
        Self {
            common,
            pulls,
            topic,
            reading,
            links,
            queues,
            ready,
            period: now..now,
        }
    }

    /// Consumers of topics with the same queues can take turns on the same links.
    pub(super) fn connect(&self) -> Result<Vec<Link>> {
        let connect = |(address, queues): &(String, usize)| Link::connect(address, *queues);
        self.links.iter().map(connect).collect()
    }

    /// How many messages the queues are known to hold beyond what was read.
    pub(super) fn unread(&self) -> u64 {
        let count = |queue: &Queue| queue.offsets.end.saturating_sub(queue.next);
        self.queues.iter().map(count).fold(0, u64::saturating_add)
    }

    /// Hands over each body of an answer with its queue's number, and readies the next pull.
    pub(super) fn take(
        &mut self,
        answer: &Answer<'_>,
        meter: &mut Meter,
        mut visit: impl FnMut(usize, &[u8], &mut Meter),
    ) -> Result<()> {
        let (index, fields) = (answer.pending.queue, &answer.header.fields);
        let is_following = self.reading == Reading::WhatFollows;
        match answer.header.code {
            response::SUCCESS => {
                let mut rest = answer.body;
                while !rest.is_empty() {
                    let record = Record::parse_served(rest)
                        .context("a pull's answer holds a malformed record")?;
                    visit(index, record.body(), meter);
                    rest = &rest[record.bytes().len()..];
                }
            }
            response::PULL_NOT_FOUND if is_following => {}
            // Messages expired under us, and the answer says where the rest begin.
            response::PULL_RETRY_IMMEDIATELY | response::PULL_OFFSET_MOVED => {}
            // Asking again would most likely get the same answer, so this queue is given up.
            _ => return meter.record_refusal(answer.arrived, answer.header),
        }
        let queue = &mut self.queues[index];
        queue.next = fields.parse("nextBeginOffset")?;
        if is_following {
            queue.offsets.end = fields.parse("maxOffset")?;
        }
        self.ready.push(index);
        Ok(())
    }

    /// Counts an answer as one pull, whose latency is that of the request.
    pub(super) fn count(
        &mut self,
        answer: &Answer<'_>,
        meter: &mut Meter,
        mut audit: Option<&mut Audit>,
        first_queue: usize,
    ) -> Result<()> {
        let (mut messages, mut body_bytes) = (0, 0);
        self.take(answer, meter, |queue, body, _| {
            messages += 1;
            body_bytes += body.len() as u64;
            if let Some(audit) = &mut audit {
                audit.receive(first_queue + queue, body);
            }
        })?;
        if messages > 0 {
            meter.record(answer.arrived, answer.latency(), messages, body_bytes);
        }
        Ok(())
    }
}

impl Workload for Consumer<'_> {
    fn issue(&mut self, links: &mut [Link], _: &mut Meter, now: Instant) -> Result<Next> {
        let (sys_flag, wait_millis) = match self.reading {
            Reading::WhatFollows => (SUBSCRIPTION_FLAG | MAY_SUSPEND_FLAG, LONG_POLL_MILLIS),
            Reading::Once | Reading::OverAndOver => (SUBSCRIPTION_FLAG, 0),
        };
        for index in self.ready.drain(..) {
            let queue = &mut self.queues[index];
            if self.reading == Reading::OverAndOver && queue.next >= queue.offsets.end {
                queue.next = queue.offsets.start;
            }
            let has_more = self.reading == Reading::WhatFollows || queue.next < queue.offsets.end;
            if !has_more || now >= self.period.end {
                continue;
            }
            let (opaque, out) = links[queue.link].begin(Pending {
                due: now,
                queue: index,
                serial: 0,
            });
            let form = self.common.header.into();
            FrameWriter::request(out, form, request::PULL_MESSAGE, opaque, false)
                .field("consumerGroup", &self.pulls.group)
                .field("topic", self.topic)
                .field("queueId", queue.id)
                .field("queueOffset", queue.next)
                .field("maxMsgNums", self.pulls.batch)
                .field("sysFlag", sys_flag)
                .field("commitOffset", 0)
                .field("suspendTimeoutMillis", wait_millis)
                .field("subscription", "*")
                .field("subVersion", 0)
                .field("expressionType", "TAG")
                .finish(b"");
        }
        Ok(Next::Finished)
    }

    fn handle_answer(&mut self, answer: Answer<'_>, meter: &mut Meter) -> Result<()> {
        self.count(&answer, meter, None, 0)
    }

    fn progress(&self, now: Instant) -> f64 {
        let Range { start, end } = self.period;
        let by_time = (now - start).div_duration_f64(end - start);
        let sizes = self
            .queues
            .iter()
            .map(|queue| queue.offsets.end as f64 - queue.offsets.start as f64);
        match self.reading {
            Reading::Once => by_time.max(1.0 - self.unread() as f64 / sizes.sum::<f64>()),
            Reading::OverAndOver | Reading::WhatFollows => by_time,
        }
    }
}
