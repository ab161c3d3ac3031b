//! Draws results of the deletion scenario as one SVG.

mod axes;
mod svg;

use std::fs;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Deserialize;

use crate::report::FORMAT_VERSION;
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
    let picture = svg::Picture::new(runs.collect::<Result<_>>()?).to_string();
    let output = &options.output;
    fs::write(output, picture).with_context(|| format!("cannot write {output:?}"))
}

fn read(path: &Path) -> Result<Run> {
    #[derive(Deserialize)]
    struct Report {
        format_version: u32,
        settings: Settings,
        results: Results,
    }
    #[derive(Deserialize)]
    struct Settings {
        label: Option<String>,
    }
    #[derive(Deserialize)]
    struct Results {
        deletion: Deletion,
    }

    let report: Report = serde_json::from_reader(BufReader::new(fs::File::open(path)?))?;
    let (version, deletion) = (report.format_version, report.results.deletion);
    ensure!(
        version == FORMAT_VERSION,
        "its format_version is {version}, not {FORMAT_VERSION}"
    );
    let times = deletion.series.iter().map(|point| point.at);
    let mut times = times.chain([deletion.began_at, deletion.seconds]);
    ensure!(
        times.all(|time| time.abs() < MAX_SECONDS),
        "its times are out of range"
    );
    let name = || {
        path.file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    };
    Ok(Run {
        label: report.settings.label.unwrap_or_else(name),
        deletion,
    })
}
