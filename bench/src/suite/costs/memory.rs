//! Resident memory under large messages and unread answers, on a small budget.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ullage_protocol::client::{NewMessage, Pull, Request};
use ullage_protocol::{Form, request};

use super::trial::{TOPIC, Trial};
use crate::suite::client::{self, QUEUES, TIMEOUT, queue};
use crate::suite::findings::Target;
use crate::suite::flood::{Flood, Stored};
use crate::suite::process::wait_until;
use crate::suite::testbed::BROKER;
use crate::usage;

const BUDGET: &str = "memoryBudget=64MiB";
const BUDGET_MIB: f64 = 64.0;
const PEAK: Target = Target::AtMost(BUDGET_MIB + 64.0);
const PREPARED_FLAG: i32 = 4;
const COMMIT: i32 = 8;

pub(super) fn large_pulls(trial: &mut Trial<'_>) -> Result<()> {
    trial.start(BUDGET)?;
    let (groups, depth, message) = (trial.bed.scaled(200), trial.bed.scaled(12), large());
    Flood::new(1, 1, depth * QUEUES).complete(|serial| message.request(TOPIC, queue(serial)))?;
    let pulls = Flood::new(groups, QUEUES as usize, u64::MAX).within(trial.bed.scaled_seconds(4));
    record_peak(trial, "pulls", pulls, |serial| {
        let (turn, group) = (serial / QUEUES / groups, serial / QUEUES % groups);
        Pull::new(&format!("g{group}"), TOPIC, queue(serial), turn % depth).request()
    })?;
    record_idle(trial)
}

pub(super) fn large_fan_out(trial: &mut Trial<'_>) -> Result<()> {
    let client = trial.start(BUDGET)?;
    let groups = trial.bed.scaled(200);
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            // By then the pulls are waiting.
            thread::sleep(Duration::from_secs(1));
            client.ask(large().request(TOPIC, 0))
        });
        record_peak(trial, "pulls", Flood::new(groups, 1, groups), |group| {
            let (group, wait) = (format!("g{group}"), Duration::from_secs(20));
            Pull {
                wait,
                ..Pull::new(&group, TOPIC, 0, 0)
            }
            .request()
        })?;
        sender.join().expect("it does not panic")
    })?;
    record_idle(trial)
}

pub(super) fn large_writes(trial: &mut Trial<'_>) -> Result<()> {
    let client = trial.start(BUDGET)?;
    let (count, message) = (trial.bed.scaled(100), large());
    let send = |serial| message.request(TOPIC, queue(serial));
    let (one_by_one, at_once) = (
        Flood::new(1, 1, count),
        Flood::new(1, count as usize, count),
    );
    let sent = one_by_one.complete(send)?;
    record_peak(
        trial,
        "sends of 32 senders",
        Flood::new(32, 1, 2 * count),
        send,
    )?;
    record_peak(trial, "send-backs at once", at_once, |serial| {
        client::send_back(sent[serial as usize].log_offset)
    })?;

    let half = large()
        .property("TRAN_MSG", "true")
        .property("PGROUP", "makers");
    let halves = one_by_one.complete(|serial| {
        half.request(TOPIC, queue(serial))
            .field("a", "makers")
            .field("f", PREPARED_FLAG)
    })?;
    let before = client.received(TOPIC)?;
    let (_, cost) = trial.watch(|| {
        at_once.complete(|serial| commit(halves[serial as usize]))?;
        wait_until("the commits", TIMEOUT, || {
            Ok(client.received(TOPIC)? >= before + count)
        })
    })?;
    trial.record(
        format!("peak MiB, {count} commits at once"),
        cost.peak_mib,
        PEAK,
    );
    record_idle(trial)
}

pub(super) fn unread_answers(trial: &mut Trial<'_>) -> Result<()> {
    let message = NewMessage::new(vec![b'x'; 200 << 10]);
    let pull = Pull::new("idle", TOPIC, 0, 0).request();
    // This topic has 1,024 queues, so its statistics are long.
    let stats = Request::new(request::GET_TOPIC_STATS_INFO).field("topic", "BenchmarkTest");
    for (what, request, clients, each) in [("pulls", pull, 50, 100), ("statistics", stats, 1, 800)]
    {
        trial.start(BUDGET)?.ask(message.request(TOPIC, 0))?;
        let frames = request.encode(Form::Binary, 0, false)?.repeat(each);
        let ask = |_| {
            let mut socket = TcpStream::connect(BROKER)?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            socket.write_all(&frames)?;
            // The first byte of an answer shows that the broker has begun.
            socket.read_exact(&mut [0])?;
            Ok(socket)
        };
        let (_, cost) = trial.watch(|| {
            let _sockets = (0..clients).map(ask).collect::<Result<Vec<_>>>()?;
            thread::sleep(Duration::from_secs(1));
            Ok(())
        })?;
        trial.record(format!("peak MiB, unread {what}"), cost.peak_mib, PEAK);
    }
    Ok(())
}

/// A broker may refuse what it has no memory for, so refusals are shown but fail nothing.
fn record_peak(
    trial: &mut Trial<'_>,
    what: &str,
    flood: Flood,
    request: impl FnMut(u64) -> Request,
) -> Result<()> {
    let ((results, _), cost) = trial.watch(|| flood.run(request))?;
    for refusal in &results.refusals {
        eprintln!("   refused {refusal}");
    }
    let refused = results.refused();
    ensure!(results.messages > 0, "all {refused} {what} were refused");
    let measure = format!(
        "peak MiB, {} {what} and {refused} refused",
        results.messages
    );
    trial.record(measure, cost.peak_mib, PEAK);
    Ok(())
}

/// Memory counts as given back once no more than the budget is resident.
fn record_idle(trial: &mut Trial<'_>) -> Result<()> {
    thread::sleep(trial.bed.scaled_seconds(6));
    let resident = usage::resident_mib(trial.pid()?)?;
    trial.record(
        "resident MiB, idle afterwards",
        resident,
        Target::AtMost(BUDGET_MIB),
    );
    Ok(())
}

fn large() -> NewMessage {
    NewMessage::new(vec![b'x'; 4 << 20])
}

fn commit(half: Stored) -> Request {
    Request::new(request::END_TRANSACTION)
        .field("producerGroup", "makers")
        .field("tranStateTableOffset", half.queue_offset)
        .field("commitLogOffset", half.log_offset)
        .field("commitOrRollback", COMMIT)
        .field("fromTransactionCheck", false)
}
