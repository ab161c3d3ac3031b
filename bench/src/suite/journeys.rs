//! Takes messages that wait in the broker all the way from their send to a consumer.

use std::time::{Duration, Instant};

use anyhow::Result;
use ullage_protocol::client::{NewMessage, Request};
use ullage_protocol::request;

use super::client::{self, Client, QUEUES, TIMEOUT, queue};
use super::flood::{Flood, Stored};
use super::process::{Process, wait_until};
use super::testbed::{BROKER, NAME_SERVER, Testbed, move_all};
use crate::report::Results;
use crate::{cluster, usage};

/// This is the first delay level, and the timers' delay.
const DELAY: Duration = Duration::from_secs(1);
/// Ullage lets 200,000 transactions be open at once.
const MAX_MESSAGES: u64 = 150_000;
const PRODUCERS: &str = "ullage-bench";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Journey {
    Delay,
    Timer,
    Transaction,
    Retry,
}

impl Journey {
    pub(super) const ALL: [Self; 4] = [Self::Delay, Self::Timer, Self::Transaction, Self::Retry];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Delay => "delays",
            Self::Timer => "timers",
            Self::Transaction => "transactions",
            Self::Retry => "retries",
        }
    }

    /// Sends to a new `topic` for that long, and ends when a consumer has all. The rate leaves out
    /// the delay that was asked for.
    pub(super) fn measure(
        self,
        (bed, broker): (&Testbed, &Process),
        topic: &str,
        sending: Duration,
    ) -> Result<Results> {
        let client = Client::connect(BROKER)?;
        let (destination, queues) = match self {
            Self::Retry => (format!("%RETRY%{topic}"), 1),
            _ => (topic.into(), QUEUES),
        };
        cluster::for_producing(NAME_SERVER, topic, Some(QUEUES as u32))?;
        cluster::for_producing(NAME_SERVER, &destination, Some(queues as u32))?;

        let (cpu_before, start) = (usage::cpu_time(broker.child.id())?, Instant::now());
        let flood = |count| Flood::new(8, 256, count);
        let sends = flood(MAX_MESSAGES).within(sending);
        let sent = sends.complete(|serial| self.send(topic, serial))?;
        let (count, nth) = (sent.len() as u64, |serial| sent[serial as usize]);
        match self {
            Self::Transaction => flood(count).complete(|serial| commit(topic, nth(serial)))?,
            Self::Retry => flood(count).complete(|serial| send_back(topic, nth(serial)))?,
            Self::Delay | Self::Timer => Vec::new(),
        };
        wait_until(self.name(), TIMEOUT, || {
            // Asking costs the broker CPU time too.
            std::thread::sleep(Duration::from_millis(40));
            Ok(client.received(&destination)? >= count)
        })?;
        move_all(
            &mut bed.scenario(&format!("consume -t {destination}")),
            count,
        )?;

        let cpu = usage::cpu_time(broker.child.id())? - cpu_before;
        let asked = DELAY * u32::from(self != Self::Transaction);
        Ok(Results {
            messages_per_second: count as f64 / start.elapsed().saturating_sub(asked).as_secs_f64(),
            broker_cpu_us_per_message: Some(cpu.as_secs_f64() * 1e6 / count as f64),
            ..Results::default()
        })
    }

    fn send(self, topic: &str, serial: u64) -> Request {
        static BODY: [u8; 1024] = [b'x'; 1024];
        let message = NewMessage::new(&BODY[..]).property("UNIQ_KEY", &format!("{serial:032X}"));
        let request = |message: NewMessage| message.request(topic, queue(serial));
        match self {
            Self::Delay => request(message.property("DELAY", "1")),
            Self::Timer => request(message.property("TIMER_DELAY_SEC", "1")),
            Self::Transaction => {
                let half = message.property("TRAN_MSG", "true");
                request(half.property("PGROUP", PRODUCERS)).field("f", 4)
            }
            Self::Retry => request(message),
        }
    }
}

fn commit(topic: &str, half: Stored) -> Request {
    Request::new(request::END_TRANSACTION)
        .field("topic", topic)
        .field("producerGroup", PRODUCERS)
        .field("tranStateTableOffset", half.queue_offset)
        .field("commitLogOffset", half.log_offset)
        .field("commitOrRollback", 8)
        .field("fromTransactionCheck", false)
        .field("msgId", "unused")
}

fn send_back(group: &str, sent: Stored) -> Request {
    let request = client::send_back(sent.log_offset).field("group", group);
    request.field("delayLevel", 1)
}
