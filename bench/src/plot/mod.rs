//! Draws results as SVG. The `plot` command draws those of the deletion scenario.

mod axes;
mod bars;
mod deletion;
mod svg;
mod sweep;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

pub(crate) use self::bars::Bars;
pub(crate) use self::sweep::Sweeps;
use crate::report::Report;
use crate::report::deletion::Deletion;

/// Longer than any run, so that a damaged file cannot ask for an endless axis.
const MAX_SECONDS: f64 = 1e5;

#[derive(Args)]
pub(crate) struct Options {
    /// Files written by `deletion --json`, six at most
    #[arg(value_name = "RESULT", required = true, num_args = 1..=svg::COLOURS.len())]
    results: Vec<PathBuf>,

    /// The SVG file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

struct Run {
    label: String,
    deletion: Deletion,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let runs = options.results.iter().map(|path| {
        read(path).with_context(|| format!("cannot read {path:?} as a result of `deletion --json`"))
    });
    let picture = deletion::Picture::new(runs.collect::<Result<_>>()?).to_string();
    let output = &options.output;
    fs::write(output, picture).with_context(|| format!("cannot write {output:?}"))
}

fn read(path: &Path) -> Result<Run> {
    let report = Report::read(path)?;
    let label = report.label().into();
    let deletion = report
        .results
        .deletion
        .context("it is of another scenario")?;
    let times = deletion.series.iter().map(|point| point.at);
    let mut times = times.chain([deletion.began_at, deletion.seconds]);
    ensure!(
        times.all(|time| time.abs() < MAX_SECONDS),
        "its times are out of range"
    );
    Ok(Run { label, deletion })
}
