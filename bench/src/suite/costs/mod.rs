//! Jobs whose cost could outgrow them, each on a fresh broker of two shards. During every one,
//! heartbeats, routes and lock renewals must still be answered promptly.

mod deferred;
mod memory;
mod metadata;
mod trial;

use anyhow::Result;
use clap::{Args, ValueEnum};

use self::trial::Trial;
use super::findings::{Findings, Target};
use super::testbed::Testbed;
use crate::options;

/// Two costs count as the same within this factor, which leaves room for the machine's noise.
const SAME: f64 = 2.0;

#[derive(Args)]
pub(super) struct Options {
    /// What to measure [default: all]
    rows: Vec<Row>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    /// Memory while 200 groups pull messages of 4 MiB, on a budget of 64 MiB
    LargePulls,
    /// The same while one such message wakes 200 waiting groups
    LargeFanOut,
    /// The same while such messages are sent, sent back and committed
    LargeWrites,
    /// Memory while 50 clients ask for messages and statistics, and read no answer
    UnreadAnswers,
    /// CPU time and notices while 2,000 consumers join one group and leave
    Joins,
    /// The same while each joins 10 groups of 20,000
    JoinsOfManyGroups,
    /// The time and the writes of one more topic or group beside 20,000
    NewTopic,
    /// Reads and lateness of 200,000 timers that are due within a second
    TimerWave,
    /// The same among a million timers for the next day
    TimerBurst,
    /// Lateness of 60,000 timers among as many of a deleted topic
    DeletedTopicTimers,
    /// CPU time of groups that lose messages to a lifetime, with the ledger of losses full
    FullLedger,
    /// The rate of send-backs beside 16 look-ups by key in 2,500 files
    KeyLookUps,
    /// CPU time of a send-back, counted in sends
    SendBacks,
    /// CPU time of `ullage lag` for one group among 5,000
    LagOfOneGroup,
}

pub(super) fn run(bed: &mut Testbed, options: &Options) -> Result<Findings> {
    bed.share_load_cpu();
    let mut findings = Findings::new(&["Row", "Measure", "Figure"], 2);
    let rows = match options.rows.is_empty() {
        true => Row::value_variants(),
        false => &options.rows,
    };
    for row in rows {
        let name = options::name(row);
        eprintln!("== {name}");
        let mut trial = Trial::new(bed);
        let outcome = match row {
            Row::LargePulls => memory::large_pulls(&mut trial),
            Row::LargeFanOut => memory::large_fan_out(&mut trial),
            Row::LargeWrites => memory::large_writes(&mut trial),
            Row::UnreadAnswers => memory::unread_answers(&mut trial),
            Row::Joins => metadata::joins(&mut trial, 1),
            Row::JoinsOfManyGroups => metadata::joins(&mut trial, 10),
            Row::NewTopic => metadata::new_topic(&mut trial),
            Row::TimerWave => deferred::timer_wave(&mut trial, 1024, 0),
            Row::TimerBurst => deferred::timer_wave(&mut trial, 100, 5),
            Row::DeletedTopicTimers => deferred::deleted_topic_timers(&mut trial),
            Row::FullLedger => metadata::full_ledger(&mut trial),
            Row::KeyLookUps => deferred::key_look_ups(&mut trial),
            Row::SendBacks => deferred::send_backs(&mut trial),
            Row::LagOfOneGroup => metadata::lag_of_one_group(&mut trial),
        };
        // A broker that fails one row may still have figures for the others.
        if let Err(error) = outcome {
            findings.note(format!("{name} failed: {error:#}"));
            trial.record("runs that failed", 1.0, Target::AtMost(0.0));
        }
        for (measure, figure, target) in trial.finish() {
            findings.push(&[&name, &measure], &[figure], target);
        }
    }
    Ok(findings)
}
