//! What a producer feels while a consumer replays an old topic from the disk.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Result;
use clap::{Args, value_parser};

use super::findings::{Findings, Target};
use super::process::measure;
use super::testbed::{Flush, Testbed, move_all};
use crate::report::Results;
use crate::statistics::{Percentiles, median};

const TOPICS: u64 = 50;

#[derive(Args)]
pub(super) struct Options {
    /// The broker's memoryBudget; each of 50 topics holds four times as much
    #[arg(long, value_name = "MIB", default_value_t = 16, value_parser = value_parser!(u32).range(1..))]
    budget: u32,

    /// How long to measure each phase
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,

    /// How many turns each phase has; the medians are shown
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,

    /// The flush mode
    #[arg(long, default_value = "sync")]
    flush: Flush,
}

pub(super) fn run(bed: &mut Testbed, options: &Options) -> Result<Findings> {
    bed.flush = options.flush;
    let bed = &*bed;
    let _broker = bed.start_ullage(&format!("memoryBudget={}MiB", options.budget))?;
    let messages = bed.scaled(4 * 1024 * u64::from(options.budget));
    eprintln!("== filling {TOPICS} topics");
    // They fill all at once, so that each topic's records lie scattered through the whole log.
    thread::scope(|scope| {
        let fill = |topic| {
            scope.spawn(move || {
                bed.fill(
                    &format!("old-{topic}"),
                    messages,
                    "-q 4 -c 1 --in-flight 32",
                )
            })
        };
        let fillers = Vec::from_iter((0..TOPICS).map(fill));
        fillers
            .into_iter()
            .try_for_each(|filler| filler.join().expect("it does not panic").map(drop))
    })?;
    bed.sync()?;

    eprintln!("== the producer, without and beside the replay");
    let words = format!(
        "produce --topic live --rate 2000 -w 1s -d {}s",
        options.seconds
    );
    let send = || measure(&mut bed.scenario(&words));
    let (mut without, mut beside, mut replays, mut title) = (vec![], vec![], vec![], String::new());
    // The phases take turns, so that a bad minute of the machine falls on both.
    for _ in 0..options.rounds {
        let alone = send()?;
        title = alone.title();
        without.push(alone.results);
        let enough = AtomicBool::new(false);
        thread::scope(|scope| {
            let replayer = scope.spawn(|| {
                while !enough.load(Ordering::Relaxed) {
                    // The producer shares this CPU, and must never wait for it.
                    let mut replay = bed.scenario_under("chrt --idle 0", "consume --topic old-0");
                    replays.push(move_all(&mut replay, messages)?.results.seconds);
                }
                anyhow::Ok(())
            });
            let sent = send();
            enough.store(true, Ordering::Relaxed);
            beside.push(sent?.results);
            replayer.join().expect("it does not panic")
        })?;
    }

    let typical = |pick: fn(Percentiles) -> u64| {
        move |rounds: &[Results]| median(rounds.iter().map(|it| it.millis(pick)))
    };
    let worst = |pick: fn(Percentiles) -> u64| {
        move |rounds: &[Results]| rounds.iter().map(|it| it.millis(pick)).fold(0.0, f64::max)
    };
    let mut findings = Findings::new(
        &["Producer, ms", "without the replay", "beside it", "ratio"],
        1,
    );
    let mut row = |name, figure: &dyn Fn(&[Results]) -> f64, target| {
        let (without, beside) = (figure(&without), figure(&beside));
        findings.push(&[name], &[without, beside, beside / without], target);
    };
    row("p50", &typical(|it| it.p50), Target::None);
    row("p90", &typical(|it| it.p90), Target::None);
    row("p99", &typical(|it| it.p99), Target::AtMost(1.5));
    row("p99.9", &typical(|it| it.p999), Target::None);
    row(
        "send delay p99",
        &|rounds| median(rounds.iter().map(Results::send_delay_p99_ms)),
        Target::None,
    );
    row("worst round's p99", &worst(|it| it.p99), Target::None);
    row("longest send", &worst(|it| it.max), Target::None);
    let rate = messages as f64 * replays.len() as f64 / replays.iter().sum::<f64>();
    findings.note(format!(
        "{title}\nreplays: {}, and each ended with all {messages} messages; {rate:.0} messages/s",
        replays.len()
    ));
    Ok(findings)
}
