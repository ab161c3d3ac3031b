//! Costs that could grow with the number of members, topics, groups or losses.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use ullage_protocol::client::{Connection, NewMessage, Pull, Request};
use ullage_protocol::{request, response};

use super::trial::{TOPIC, Trial};
use crate::cluster;
use crate::suite::client::{self, Client, QUEUES, TIMEOUT, create_topic, heartbeat, queue};
use crate::suite::findings::Target;
use crate::suite::flood::Flood;
use crate::suite::process::{Process, wait_until};
use crate::suite::testbed::BROKER;

/// Unmerged, each of 2,000 members would be told of a thousand others.
const MAX_NOTICES: f64 = 10.0;
/// CPU time is counted in ticks of 10 ms, so less than this cannot be compared.
const LEAST_CPU_SECONDS: f64 = 0.05;

/// All join one group if `groups_each` is 1. Otherwise every group has one member.
pub(super) fn joins(trial: &mut Trial<'_>, groups_each: u64) -> Result<()> {
    let members = trial.bed.scaled(2000);
    let groups = if groups_each == 1 {
        1
    } else {
        members * groups_each
    };
    create_groups(&trial.start("")?, 0..groups)?;
    let client = trial.restart()?;

    let (runtime, notices) = (cluster::runtime()?, Arc::new(AtomicU64::new(0)));
    let mut connections = Vec::new();
    for _ in 0..members {
        let connection = Arc::new(runtime.block_on(Connection::connect(BROKER))?);
        let (listener, notices) = (Arc::clone(&connection), Arc::clone(&notices));
        runtime.spawn(async move {
            while listener.next_request().await.is_some() {
                notices.fetch_add(1, Ordering::Relaxed);
            }
        });
        connections.push(connection);
    }
    let join = async |(member, connection): (u64, &Arc<Connection>)| {
        let names = (0..groups_each).map(|nth| group((member * groups_each + nth) % groups));
        let request = heartbeat(&format!("member-{member}"), names, TOPIC, "*");
        connection.call(request.timeout(TIMEOUT)).await?.success()
    };
    let (heard, joining) = trial.watch(|| {
        runtime.block_on(async {
            try_join_all((0..).zip(&connections).map(join)).await?;
            // The notices have ended when a second brings none.
            loop {
                let heard = notices.load(Ordering::Relaxed);
                tokio::time::sleep(Duration::from_secs(1)).await;
                if heard == notices.load(Ordering::Relaxed) {
                    return Ok(heard);
                }
            }
        })
    })?;
    let (_, leaving) = trial.watch(|| {
        drop((connections, runtime));
        let last = Request::new(request::GET_CONSUMER_LIST_BY_GROUP)
            .field("consumerGroup", group(groups - 1));
        wait_until("the members to leave", TIMEOUT, || {
            Ok(client.call(last.clone())?.header.code != response::SUCCESS)
        })
    })?;
    trial.record(
        format!("CPU seconds, {members} join"),
        joining.cpu_seconds,
        Target::AtMost(1.0),
    );
    trial.record(
        "CPU seconds, all leave",
        leaving.cpu_seconds,
        Target::AtMost(1.0),
    );
    let each = heard as f64 / (members * groups_each) as f64;
    trial.record(
        "notices to a member about a group",
        each,
        Target::AtMost(MAX_NOTICES),
    );
    Ok(())
}

pub(super) fn new_topic(trial: &mut Trial<'_>) -> Result<()> {
    let (size, sample) = (trial.bed.scaled(20_000), trial.bed.scaled(100));
    let topic: fn(u64) -> Request = |number| create_topic(&format!("t{number}"), QUEUES);
    let group: fn(u64) -> Request = |number| heartbeat("maker", [group(number)], TOPIC, "*");
    for (kind, create) in [("topic", topic), ("group", group)] {
        let client = trial.start("")?;
        let one_by_one = |from| {
            (from..from + sample).try_for_each(|number| client.ask(create(number)).map(drop))
        };
        let (_, first) = trial.watch(|| one_by_one(size))?;
        trial.watch(|| match kind {
            "topic" => Flood::new(1, 4096, size).complete(create).map(drop),
            _ => create_groups(&Client::connect(BROKER)?, 0..size),
        })?;
        let (_, later) = trial.watch(|| one_by_one(size + sample))?;
        let (costs, beside) = ([&first, &later], format!("beside {size}"));
        let millis = costs.map(|cost| cost.seconds * 1e3 / sample as f64);
        trial.record_same(&format!("ms for one more {kind}"), millis, &beside);
        let kib = costs.map(|cost| cost.written_bytes / 1024.0 / sample as f64);
        trial.record_same("KiB written for it", kib, &beside);
    }
    Ok(())
}

/// Five groups make 1,000 pulls a second in all, and fall behind on a topic that keeps one second.
pub(super) fn full_ledger(trial: &mut Trial<'_>) -> Result<()> {
    let (bed, mut cpu) = (trial.bed, [0.0; 2]);
    for (cpu, losers) in cpu.iter_mut().zip([0, bed.scaled(200)]) {
        let client = trial.start("")?;
        // Each of these groups loses one message in each of 256 queues.
        bed.fill("old", 256, "--queues 256 -c 1")?;
        Flood::new(1, 64, losers)
            .complete(|number| client::commit_offset(&group(number), "old", 0, 0))?;
        client.ask(client::delete_topic("old"))?;
        client.ask(create_topic("quotes", 16).field("attributes", "+ttl.ms=1000"))?;
        let produce = format!(
            "produce -t quotes -s 100 -d 1h --rate {}",
            bed.scaled(20_000)
        );
        let _producer = Process::spawn(bed.scenario(&produce).stdout(Stdio::null()))?;
        thread::sleep(Duration::from_millis(1500));
        let (_, cost) = trial.watch(|| {
            let (start, mut offsets) = (Instant::now(), [0; 5 * 16]);
            for pull in 0..bed.scaled(4000) {
                let (slot, due) = (pull as usize % offsets.len(), Duration::from_millis(pull));
                thread::sleep(due.saturating_sub(start.elapsed()));
                let name = format!("slow{}", slot / 16);
                let request = Pull::new(&name, "quotes", slot as i32 % 16, offsets[slot]).request();
                offsets[slot] = client
                    .call(request)?
                    .header
                    .fields
                    .parse("nextBeginOffset")?;
            }
            Ok(())
        })?;
        *cpu = cost.cpu_seconds.max(LEAST_CPU_SECONDS);
    }
    trial.record_same("CPU seconds, with an empty ledger", cpu, "with a full one");
    Ok(())
}

/// The groups are offline, and each has a filter for one tag in a hundred and offsets of its own.
pub(super) fn lag_of_one_group(trial: &mut Trial<'_>) -> Result<()> {
    let (bed, mut cpu) = (trial.bed, [0.0; 2]);
    let (groups, messages) = (bed.scaled(5000), bed.scaled(5_000_000));
    trial.start("")?;
    // A prime stride puts every tag in every queue.
    let tagged =
        Vec::from_iter((0..101).map(|tag| NewMessage::new(vec![0; 16]).tag(&format!("t{tag}"))));
    Flood::new(4, 256, messages)
        .complete(|serial| tagged[serial as usize % tagged.len()].request(TOPIC, queue(serial)))?;
    for (cpu, added) in cpu.iter_mut().zip([0..1, 1..groups]) {
        let count = added.end - added.start;
        Flood::new(1, 256, count).complete(|nth| {
            let number = added.start + nth;
            heartbeat(
                "member",
                [group(number)],
                TOPIC,
                &format!("t{}", number % 100),
            )
        })?;
        Flood::new(1, 256, count * QUEUES).complete(|serial| {
            let number = added.start + serial / QUEUES;
            client::commit_offset(&group(number), TOPIC, queue(serial), number)
        })?;
        // The broker reuses its last answer for a while, and the members have just left.
        thread::sleep(bed.scaled_seconds(3));
        let (lag, cost) = trial.watch(|| {
            Ok(Command::new(&bed.ullage)
                .args(["lag", "g0", "--json"])
                .output()?)
        })?;
        // Its exit status is the verdict's severity.
        ensure!(
            !lag.stdout.is_empty(),
            "`ullage lag` failed: {}",
            String::from_utf8_lossy(&lag.stderr)
        );
        *cpu = cost.cpu_seconds.max(LEAST_CPU_SECONDS);
    }
    trial.record_same(
        "CPU seconds, for a lone group",
        cpu,
        &format!("among {groups}"),
    );
    Ok(())
}

fn create_groups(client: &Client, numbers: std::ops::Range<u64>) -> Result<()> {
    Vec::from_iter(numbers).chunks(500).try_for_each(|numbers| {
        client
            .ask(heartbeat(
                "maker",
                numbers.iter().copied().map(group),
                TOPIC,
                "*",
            ))
            .map(drop)
    })
}

fn group(number: u64) -> String {
    format!("g{number}")
}
