//! Every kind of message at once, under seeded faults, with retention running.
//!
//! [`traffic`] writes all that clients are told into a [`history`], which knows the promises. The
//! seed fixes the faults and the traffic, but not how the two fall together.

mod cluster_nemesis;
mod failovers;
mod history;
mod nemesis;
mod traffic;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use ullage_testkit::Broker;

use crate::kit::{on_disk, own_disk};
use history::{Loss, Tally};
use nemesis::Nemesis;
use traffic::Traffic;

/// A longer run takes a new store this often, so that its history and the ledger stay small.
const KILLS_OF_STORE: u64 = 50;

#[test]
fn mixed_traffic_keeps_every_promise_on_uring() {
    run_with_backend("uring");
}

#[test]
fn mixed_traffic_keeps_every_promise_on_threads() {
    run_with_backend("threads");
}

fn run_with_backend(backend: &str) {
    let (kills, seed) = (
        number("ULLAGE_FAULTS_KILLS", 15),
        number("ULLAGE_FAULTS_SEED", 1),
    );
    let binary = binary();
    let mut tally = Tally::new();
    for (seed, done) in (seed..).zip((0..kills).step_by(KILLS_OF_STORE as usize)) {
        let kills = KILLS_OF_STORE.min(kills - done);
        println!("make faults SEED={seed} KILLS={kills}");
        run(&binary, backend, seed, kills, &mut tally);
    }
    report(backend, &tally);
}

fn report(run: &str, tally: &Tally) {
    for (what, count) in tally {
        println!("{run:>10} {count:>10} {what}");
    }
}

fn number(name: &str, default: u64) -> u64 {
    setting(name).map_or(default, |text| text.parse().expect(name))
}

fn binary() -> PathBuf {
    PathBuf::from(
        setting("ULLAGE_FAULTS_BINARY")
            .as_deref()
            .unwrap_or(env!("CARGO_BIN_EXE_ullage")),
    )
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The log turns over within seconds, so that messages still wait in the files that go.
fn busy_broker(binary: &Path) -> Broker {
    Broker::new(binary, env!("CARGO_TARGET_TMPDIR"))
        .with("mappedFileSizeCommitLog", "1MiB")
        .with("maxMessageSize", "512KiB")
        .with("memoryBudget", "32MiB")
        .with("retentionBytes", "6MiB")
        .with("diskMinFreeBytes", "8MiB")
        .with("cleanResourceInterval", 100)
        .with("flushConsumerOffsetInterval", 200)
        .with("messageDelayLevel", "1s 2s 3s")
        .with("transactionTimeOut", 1000)
        .with("transactionCheckInterval", 500)
        .with("transactionCheckMax", 10_000)
}

fn run(binary: &Path, backend: &str, seed: u64, kills: u64, tally: &mut Tally) {
    let disk = own_disk();
    let mut broker = busy_broker(binary).with("ioBackend", backend);
    if let Some(disk) = &disk {
        broker = on_disk(broker, disk);
    }
    broker.start();
    traffic::prepare(broker.address());
    // The ledger knows a group by its saved offsets.
    broker.restart();

    let traffic = Traffic::start([broker.address()].into(), seed);
    Nemesis::new(&mut broker, binary, disk.as_ref(), &traffic, seed).strike(kills, tally);
    audit(&traffic, || &broker, tally);
}

/// Lets the consumers finish, and checks that nothing is owed.
fn audit<'a>(traffic: &Traffic, leader: impl Fn() -> &'a Broker, tally: &mut Tally) {
    traffic.wind_down();
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let broker = leader();
        let ends = traffic::queue_ends(broker.address());
        let ledger: Vec<Loss> =
            serde_json::from_str(&broker.cli("retention losses --json").exits(0).out).unwrap();
        let history = traffic.history();
        history.assert_no_breach();
        match history.audit(&ends, &ledger) {
            Ok(counts) => {
                for (what, count) in counts {
                    *tally.entry(what).or_default() += count;
                }
                return;
            }
            Err(owed) => assert!(Instant::now() < deadline, "{owed}"),
        }
        drop(history);
        thread::sleep(Duration::from_millis(250));
    }
}
