//! Costs of timers and retries.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ullage_protocol::client::{Message, NewMessage, Pull, Request};
use ullage_protocol::request;

use super::trial::{Cost, TOPIC, Trial};
use crate::cluster::now_millis;
use crate::suite::client::{self, Client, QUEUES, TIMEOUT, queue};
use crate::suite::findings::Target;
use crate::suite::flood::{Flood, Stored};
use crate::suite::process::wait_until;
use crate::suite::testbed::BROKER;

const DAY_MS: u64 = 86_400_000;
/// Timers are set far enough ahead for a broker that stores this many in a millisecond.
const SENDS_A_MS: u64 = 60;
/// A timer's record holds about this much besides its body.
const RECORD_OVERHEAD_BYTES: usize = 200;

/// The timers are due within one second, in random order. After each come `far_each` for the next day.
pub(super) fn timer_wave(trial: &mut Trial<'_>, body_bytes: usize, far_each: u64) -> Result<()> {
    let client = trial.start("memoryBudget=512MiB")?;
    let (count, random) = (trial.bed.scaled(200_000), RandomState::new());
    let (stride, far) = (1 + far_each, now_millis() as u64 + DAY_MS);
    let due = first_due(count * stride);
    trial.watch(|| {
        Flood::new(4, 256, count * stride).complete(|serial| {
            let at = match serial % stride {
                0 => due + random.hash_one(serial) % 1000,
                _ => far + random.hash_one(serial) % DAY_MS,
            };
            timer(at, body_bytes).request(TOPIC, queue(serial / stride))
        })
    })?;
    let cost = record_lateness(trial, &client, due, count)?;
    // Timers that lie among others cannot be read without their neighbours, so those count too.
    let stored = (count * stride) as f64 * (body_bytes + RECORD_OVERHEAD_BYTES) as f64;
    trial.record(
        "bytes read for each byte of timers",
        cost.read_bytes / stored,
        Target::AtMost(super::SAME),
    );
    Ok(())
}

pub(super) fn deleted_topic_timers(trial: &mut Trial<'_>) -> Result<()> {
    let client = trial.start("")?;
    client.ask(client::create_topic("gone", QUEUES))?;
    let count = trial.bed.scaled(60_000);
    let due = first_due(2 * count);
    let message = timer(due, 100);
    Flood::new(1, 512, 2 * count).complete(|serial| {
        message.request([TOPIC, "gone"][serial as usize % 2], queue(serial / 2))
    })?;
    client.ask(client::delete_topic("gone"))?;
    record_lateness(trial, &client, due, count).map(drop)
}

pub(super) fn send_backs(trial: &mut Trial<'_>) -> Result<()> {
    trial.start("")?;
    let (count, message) = (trial.bed.scaled(50_000), NewMessage::new(vec![b'x'; 1024]));
    let (sent, sends) = trial.watch(|| {
        Flood::new(4, 64, 2 * count).complete(|serial| message.request(TOPIC, queue(serial)))
    })?;
    let (_, backs) =
        trial.watch(|| Flood::new(4, 64, count).complete(|serial| send_back(&sent, serial)))?;
    let [send, back] =
        [sends.cpu_seconds / 2.0, backs.cpu_seconds].map(|cpu| cpu * 1e6 / count as f64);
    trial.record("CPU µs for a send", send, Target::None);
    trial.record("CPU µs for a send-back", back, Target::None);
    trial.record("their ratio", back / send, Target::AtMost(3.0));
    Ok(())
}

pub(super) fn key_look_ups(trial: &mut Trial<'_>) -> Result<()> {
    trial.start("mappedFileSizeCommitLog=1048576\nmaxMessageSize=262144")?;
    let message = NewMessage::new(vec![b'x'; 1024]);
    // About 780 of them fill a file.
    let sent = Flood::new(2, 128, trial.bed.scaled(2500 * 780)).complete(|serial| {
        message
            .clone()
            .property("KEYS", &format!("k{serial}"))
            .request(TOPIC, queue(serial))
    })?;
    trial.restart()?;
    let one_by_one = Flood::new(1, 1, u64::MAX).within(trial.bed.scaled_seconds(2));
    let millis_each = |first: u64| {
        let (results, _) = one_by_one.run(|serial| send_back(&sent, first + serial))?;
        anyhow::Ok(1e3 / results.messages_per_second)
    };
    let (alone, _) = trial.watch(|| millis_each(0))?;
    let done = AtomicBool::new(false);
    let look_up = || {
        let client = Client::connect(BROKER)?;
        let request = Request::new(request::QUERY_MESSAGE)
            .field("topic", TOPIC)
            .field("key", "k5")
            .field("maxNum", 32)
            .field("beginTimestamp", 0)
            .field("endTimestamp", i64::MAX);
        while !done.load(Ordering::Relaxed) {
            client.call(request.clone())?;
        }
        anyhow::Ok(())
    };
    let (beside, _) = trial.watch(|| {
        thread::scope(|scope| {
            let askers = [(); 16].map(|()| scope.spawn(look_up));
            let beside = millis_each(sent.len() as u64 / 2);
            done.store(true, Ordering::Relaxed);
            askers
                .into_iter()
                .try_for_each(|asker| asker.join().expect("it does not panic"))?;
            beside
        })
    })?;
    trial.record_same("ms for a send-back", [alone, beside], "beside 16 look-ups");
    Ok(())
}

/// Waits for `count` timers of which the first is `due` then, and reads them back.
fn record_lateness(trial: &mut Trial<'_>, client: &Client, due: u64, count: u64) -> Result<Cost> {
    // The wait is watched too, since a broker may read ahead.
    let early = due
        .checked_sub(now_millis() as u64)
        .context("the timers fell due before all were stored")?;
    let (_, cost) = trial.watch(|| {
        thread::sleep(Duration::from_millis(early));
        wait_until("the timers", TIMEOUT, || {
            Ok(client.received(TOPIC)? >= count)
        })
    })?;
    let mut latest = 0;
    for queue in 0..QUEUES as i32 {
        let mut pull = Pull {
            max_messages: 1024,
            ..Pull::new("checker", TOPIC, queue, 0)
        };
        loop {
            let messages = Message::decode_all(&client.call(pull.request())?.body)?;
            let Some(last) = messages.last() else { break };
            pull.offset = last.queue_offset + 1;
            for message in &messages {
                let due = message
                    .body
                    .first_chunk()
                    .context("a timer lost its body")?;
                latest = latest.max(message.store_timestamp - i64::from_be_bytes(*due));
            }
        }
    }
    let measure = format!("seconds by which the latest of {count} was late");
    trial.record(measure, latest as f64 / 1e3, Target::AtMost(2.0));
    Ok(cost)
}

/// The body begins with the due time.
fn timer(due_ms: u64, body_bytes: usize) -> NewMessage {
    let mut body = due_ms.to_be_bytes().to_vec();
    body.resize(body_bytes, b'x');
    NewMessage::new(body).property("TIMER_DELIVER_MS", &due_ms.to_string())
}

fn send_back(sent: &[Stored], serial: u64) -> Request {
    client::send_back(sent[serial as usize % sent.len()].log_offset)
}

fn first_due(sends: u64) -> u64 {
    now_millis() as u64 + 3000 + sends / SENDS_A_MS
}
