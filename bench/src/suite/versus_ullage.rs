//! Two builds or two settings of Ullage. They take turns, so that a bad minute falls on both.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

use super::findings::{Findings, Target};
use super::process::measure;
use super::testbed::{self, Testbed};
use crate::output::figure;
use crate::statistics::median;

#[derive(Args)]
pub(super) struct Options {
    /// What to measure, under SYNC_FLUSH [default: all]
    loads: Vec<Load>,

    /// The broker to compare with [default: that of --ullage]
    #[arg(long, value_name = "FILE", value_parser = testbed::file)]
    baseline: Option<PathBuf>,

    /// Give the baseline this setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = testbed::setting)]
    baseline_set: Vec<String>,

    /// Give the candidate, the broker of --ullage, this setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = testbed::setting)]
    set: Vec<String>,

    /// The share of the baseline's rates that the candidate must reach
    #[arg(long, value_name = "SHARE", default_value_t = 0.95)]
    at_least: f64,

    /// How many turns each has, every one on an empty store
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,

    /// How long to measure each load in each turn
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
enum Load {
    /// 1 × 1 in flight
    LoneSends,
    /// 16,000 messages, over and over
    MemoryPulls,
    /// 500,000 messages, once; from the disk with memoryBudget=320MiB
    BacklogPulls,
    /// 8 × 256 in flight
    Sends,
}

pub(super) fn run(bed: &mut Testbed, options: &Options) -> Result<Findings> {
    let mut loads = match options.loads.is_empty() {
        true => Load::value_variants().to_vec(),
        false => options.loads.clone(),
    };
    // The heaviest writing comes last, so that the disk's work after it slows no other load.
    loads.sort();
    let baseline = options.baseline.as_ref().unwrap_or(&bed.ullage);
    let sides = [
        ("baseline", baseline.clone(), &options.baseline_set),
        ("candidate", bed.ullage.clone(), &options.set),
    ];
    // For each load and round, the baseline's rate and the candidate's.
    let mut rates = vec![vec![[0.0; 2]; options.rounds as usize]; loads.len()];
    for round in 0..options.rounds as usize {
        for side in [round % 2, 1 - round % 2] {
            let (name, program, settings) = &sides[side];
            bed.ullage.clone_from(program);
            bed.clear_store(2)?;
            let _broker = bed.start_ullage(&settings.join("\n"))?;
            let mut line = format!("== round {}, {name}:", round + 1);
            for (load, rates) in loads.iter().zip(&mut rates) {
                rates[round][side] = load.rate(bed, options.seconds)?;
                line += &format!(" {}", figure(rates[round][side]));
            }
            eprintln!("{line}");
        }
    }

    let headings = [
        "A second",
        "baseline",
        "candidate",
        "lowest ratio",
        "highest ratio",
        "median ratio",
    ];
    let mut findings = Findings::new(&headings, 1);
    for (load, rates) in loads.iter().zip(&rates) {
        let ratios = rates
            .iter()
            .map(|[baseline, candidate]| candidate / baseline);
        let figures = [
            median(rates.iter().map(|pair| pair[0])),
            median(rates.iter().map(|pair| pair[1])),
            ratios.clone().fold(f64::INFINITY, f64::min),
            ratios.clone().fold(0.0, f64::max),
            median(ratios),
        ];
        let name = crate::options::name(load);
        findings.push(&[&name], &figures, Target::AtLeast(options.at_least));
    }
    for (name, program, settings) in sides {
        findings.note(format!("{name}: {program:?} {}", settings.join(" ")));
    }
    Ok(findings)
}

impl Load {
    fn rate(self, bed: &Testbed, seconds: u32) -> Result<f64> {
        let words = match self {
            Self::LoneSends => format!("produce -c 1 --in-flight 1 -w 500ms -d {seconds}s"),
            Self::MemoryPulls => {
                bed.fill("recent", bed.scaled(16_000), "")?;
                format!("consume -t recent --repeat -w 500ms -d {seconds}s")
            }
            Self::BacklogPulls => format!("catch-up -t backlog -m {}", bed.scaled(500_000)),
            Self::Sends => {
                // A broker takes its memory meanwhile.
                bed.fill("ullage-bench", bed.scaled(1_500_000), "")?;
                format!("produce -w 500ms -d {seconds}s")
            }
        };
        Ok(measure(&mut bed.scenario(&words))?
            .results
            .messages_per_second)
    }
}
