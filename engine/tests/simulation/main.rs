//! The deterministic simulation: the whole engine on a disk and a clock that misbehave, checked
//! against a model of its promises. See docs/testing.md.

mod broker;
mod clients;
mod clock;
mod cluster;
mod driver;
mod memory;
mod messages;
mod model;
mod node;
mod play;
mod pop;
mod tasks;
mod world;

use std::ops::{AddAssign, Range};
use std::panic::catch_unwind;
use std::time::{Duration, Instant};

use ullage_engine::disk::sim::Lie;

use play::play;

const FIXED_SEEDS: Range<u64> = 0..60;
const FIXED_CLUSTER_SEEDS: Range<u64> = 0..20;
/// A run ends once so many seeds have failed.
const MAX_FAILURES: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally {
    seeds: u64,
    power_cuts: u64,
    kills: u64,
    /// These are among the power cuts and kills.
    crashes_in_recovery: u64,
    steps: u64,
    acknowledged: u64,
    deliveries: u64,
    retired_files: u64,
    /// Those of them that went early because every group had read them.
    read_files_retired: u64,
    harmed_files: u64,
    /// Another host than the last leader has begun to serve.
    failovers: u64,
    catch_ups: u64,
    compared_files: u64,
    /// Of every place and time at which a record was acknowledged or read.
    digest: u64,
}

impl Tally {
    fn note(&mut self, event: u64) {
        self.digest = (self.digest ^ event).wrapping_mul(0x100_0000_01b3);
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.power_cuts += other.power_cuts;
        self.kills += other.kills;
        self.crashes_in_recovery += other.crashes_in_recovery;
        self.steps += other.steps;
        self.acknowledged += other.acknowledged;
        self.deliveries += other.deliveries;
        self.retired_files += other.retired_files;
        self.read_files_retired += other.read_files_retired;
        self.harmed_files += other.harmed_files;
        self.failovers += other.failovers;
        self.catch_ups += other.catch_ups;
        self.compared_files += other.compared_files;
        self.note(other.digest);
    }
}

/// `SEEDS` is `7`, `0..5000` or `5000..`.
fn seeds(fixed: Range<u64>) -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_default();
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("SEEDS is like 7, 0..5000 or 5000..")
    };
    match text.split_once("..") {
        None if text.is_empty() => fixed,
        None => number(&text)..number(&text) + 1,
        Some((first, "")) => number(first)..u64::MAX,
        Some((first, end)) => number(first)..number(end),
    }
}

/// `target` is the one with which `make` replays a seed.
fn play_all(seeds: Range<u64>, target: &str, play: fn(u64) -> Tally) -> Tally {
    let (mut total, mut failed, mut reported) = (Tally::default(), Vec::new(), Instant::now());
    let report = |total: &Tally| println!("{} crashes: {total:?}", total.power_cuts + total.kills);
    for seed in seeds {
        match catch_unwind(|| play(seed)) {
            Ok(tally) => total += tally,
            Err(_) => {
                println!("seed {seed} failed; replay it with: make {target} SEEDS={seed}");
                failed.push(seed);
            }
        }
        if failed.len() == MAX_FAILURES {
            break;
        }
        if reported.elapsed() > Duration::from_secs(10) {
            report(&total);
            reported = Instant::now();
        }
    }
    report(&total);
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    total
}

#[test]
fn every_promise_holds() {
    let total = play_all(seeds(FIXED_SEEDS), "simulate", |seed| play(seed, None));
    let work = [
        total.acknowledged / 100,
        total.deliveries / 10,
        total.retired_files / 10,
        total.read_files_retired,
    ];
    assert!(
        total.seeds < 20 || work.iter().all(|&work| work > total.seeds),
        "too little happened to prove anything"
    );
}

#[test]
fn failovers_lose_nothing() {
    let total = play_all(
        seeds(FIXED_CLUSTER_SEEDS),
        "simulate-failovers",
        cluster::play,
    );
    let work = [
        total.acknowledged / 100,
        total.failovers / 5,
        total.compared_files / 10,
    ];
    assert!(
        total.seeds < 20 || work.iter().all(|&work| work > total.seeds),
        "too little happened to prove anything"
    );
}

#[test]
fn a_seed_of_a_cluster_replays_exactly() {
    for seed in FIXED_CLUSTER_SEEDS.take(2) {
        assert_eq!(cluster::play(seed), cluster::play(seed));
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in FIXED_SEEDS.take(8) {
        assert_eq!(play(seed, None), play(seed, None));
    }
}

#[test]
fn a_disk_that_only_claims_to_sync_is_caught() {
    for lie in [Lie::DurableWrite, Lie::DirectorySync] {
        let mut failures =
            FIXED_SEEDS.filter_map(|seed| catch_unwind(|| play(seed, Some(lie))).err());
        let is_loss = |text: &String| text.contains("is lost");
        assert!(
            failures.any(|failure| failure.downcast_ref().is_some_and(is_loss)),
            "{lie:?} went unseen"
        );
    }
}
