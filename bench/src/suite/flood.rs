//! A closed loop of any requests.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ullage_protocol::client::Request;
use ullage_protocol::{Form, MessageId, response};

use crate::load::{self, Answer, Link, Next, Pending, Workload};
use crate::meter::Meter;
use crate::report::Results;
use crate::suite::testbed::BROKER;

#[derive(Clone, Copy)]
pub(super) struct Flood {
    connections: u64,
    in_flight: usize,
    count: u64,
    duration: Duration,
}

/// Where a send was stored.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub log_offset: u64,
    pub queue_offset: u64,
}

impl Flood {
    pub(super) fn new(connections: u64, in_flight: usize, count: u64) -> Self {
        let duration = Duration::from_secs(600);
        Self {
            connections,
            in_flight,
            count,
            duration,
        }
    }

    /// Stops making requests after this long, if their count is not reached by then.
    pub(super) fn within(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    /// Makes requests that must all succeed.
    pub(super) fn complete(self, request: impl FnMut(u64) -> Request) -> Result<Vec<Stored>> {
        let (results, stored) = self.run(request)?;
        let refusals = results.refusals;
        ensure!(refusals.is_empty(), "the broker refused {}", refusals[0]);
        Ok(stored)
    }

    /// Makes the `request` for each serial number, and counts the answers.
    pub(super) fn run(self, request: impl FnMut(u64) -> Request) -> Result<(Results, Vec<Stored>)> {
        let links = (0..self.connections).map(|_| Link::connect(BROKER, self.in_flight));
        let mut links = links.collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        // Answers that are still owed at the end count too.
        let mut meter = Meter::new(start..start + crate::options::MAX_DURATION, None)?;
        let mut requests = Requests {
            request,
            issued: 0,
            count: self.count,
            end: start + self.duration,
            stored: Vec::new(),
        };
        load::run(&mut requests, &mut links, &mut meter)?;
        Ok((meter.finish(Instant::now())?, requests.stored))
    }
}

struct Requests<F> {
    request: F,
    issued: u64,
    count: u64,
    end: Instant,
    stored: Vec<Stored>,
}

impl<F: FnMut(u64) -> Request> Workload for Requests<F> {
    fn issue(&mut self, links: &mut [Link], _: &mut Meter, now: Instant) -> Result<Next> {
        for link in links {
            while link.has_room() && self.issued < self.count && now < self.end {
                let (opaque, out) = link.begin(Pending {
                    due: now,
                    queue: 0,
                    serial: self.issued,
                });
                out.extend((self.request)(self.issued).encode(Form::Json, opaque, false)?);
                self.issued += 1;
            }
        }
        Ok(match self.issued < self.count && now < self.end {
            true => Next::At(self.end),
            false => Next::Finished,
        })
    }

    fn handle_answer(&mut self, answer: Answer<'_>, meter: &mut Meter) -> Result<()> {
        if answer.header.code != response::SUCCESS {
            return meter.record_refusal(answer.arrived, answer.header);
        }
        meter.record(answer.arrived, answer.latency(), 1, 0);
        if let Some(id) = answer.header.fields.get("msgId") {
            self.stored.push(Stored {
                log_offset: id.parse::<MessageId>()?.log_offset,
                queue_offset: answer.header.fields.parse("queueOffset")?,
            });
        }
        Ok(())
    }

    fn progress(&self, _: Instant) -> f64 {
        self.issued as f64 / self.count as f64
    }
}
