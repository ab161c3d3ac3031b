//! Sets results side by side: `compare` as tables on the terminal, `report` as a page with plots.

use std::fmt::{self, Display, Write as _};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;

use crate::output::{self, Table, figure, optional};
use crate::plot;
use crate::report::{Report, Results, ScenarioSettings};

#[derive(Args)]
pub(crate) struct Files {
    /// Files written with --json. Those of one load share a table, with ratios to the first
    #[arg(value_name = "RESULT", required = true)]
    pub results: Vec<PathBuf>,
}

#[derive(Args)]
pub(crate) struct PageOptions {
    #[command(flatten)]
    pub files: Files,

    /// The directory for report.md and its plots
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
}

/// Results of one load under one flush mode, so that their ratios mean something.
struct Comparison {
    title: String,
    reports: Vec<Report>,
}

pub(crate) fn tables(files: &[PathBuf]) -> Result<String> {
    let tables: Vec<_> = read(files)?.iter().map(ToString::to_string).collect();
    Ok(tables.join("\n"))
}

/// Returns the page's path.
pub(crate) fn write_page(files: &[PathBuf], directory: &Path) -> Result<PathBuf> {
    let comparisons = read(files)?;
    fs::create_dir_all(directory).with_context(|| format!("cannot make {directory:?}"))?;
    let reports = || {
        comparisons
            .iter()
            .flat_map(|comparison| &comparison.reports)
    };

    let mut page = String::from("# Results\n\n");
    let mut hosts: Vec<_> = reports()
        .filter_map(|report| Some(report.host.as_ref()?.to_string()))
        .collect();
    hosts.sort();
    hosts.dedup();
    for host in hosts {
        writeln!(page, "- {}", output::plain(&host))?;
    }
    let closed_loops: Vec<_> = comparisons
        .iter()
        .filter(|comparison| comparison.finds_a_rate())
        .map(|comparison| &comparison.reports[..])
        .collect();
    if !closed_loops.is_empty() {
        plot::rates(&directory.join("throughput.svg"), &closed_loops)?;
        page += "\n![Messages a second](throughput.svg)\n";
    }
    let is_sweep =
        |report: &&Report| matches!(report.settings.scenario, ScenarioSettings::Sweep { .. });
    let sweeps: Vec<_> = reports().filter(is_sweep).collect();
    if !sweeps.is_empty() {
        plot::sweeps(&directory.join("sweep.svg"), &sweeps)?;
        page += "\n![Send latency at rising rates](sweep.svg)\n";
    }
    for comparison in &comparisons {
        write!(page, "\n## {comparison}")?;
        for report in comparison
            .reports
            .iter()
            .filter(|report| !report.steps.is_empty())
        {
            write!(
                page,
                "\n{}:\n\n{}",
                output::plain(report.label()),
                report.steps_table()
            )?;
        }
    }
    let path = directory.join("report.md");
    fs::write(&path, page).with_context(|| format!("cannot write {path:?}"))?;
    Ok(path)
}

fn read(files: &[PathBuf]) -> Result<Vec<Comparison>> {
    let mut comparisons: Vec<Comparison> = Vec::new();
    for path in files {
        let report = Report::read(path)
            .with_context(|| format!("cannot read {path:?} as a result of --json"))?;
        let title = report.title();
        match comparisons
            .iter_mut()
            .find(|comparison| comparison.title == title)
        {
            Some(comparison) => comparison.reports.push(report),
            None => comparisons.push(Comparison {
                title,
                reports: vec![report],
            }),
        }
    }
    Ok(comparisons)
}

impl Comparison {
    /// An open loop is given its rate, so there is none to draw.
    fn finds_a_rate(&self) -> bool {
        use ScenarioSettings::*;
        let scenario = &self.reports[0].settings.scenario;
        matches!(
            scenario,
            Produce { rate: None, .. } | Consume { .. } | CatchUp { .. } | ManyQueues { .. }
        )
    }
}

impl Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings = [&[""], &Results::HEADINGS[..], &["rate ×", "p99 ×"]].concat();
        let mut table = Table::new(&headings, 1);
        let first = &self.reports[0].results;
        for report in &self.reports {
            let ratio = |pick: fn(&Results) -> Option<f64>| {
                let pair = pick(&report.results).zip(pick(first).filter(|&base| base > 0.0));
                optional(pair.map(|(value, base)| figure(value / base)))
            };
            let ratios = [
                ratio(|results| Some(results.messages_per_second)),
                ratio(Results::p99_us),
            ];
            table.push(
                [report.label().into()]
                    .into_iter()
                    .chain(report.results.cells())
                    .chain(ratios),
            );
        }
        write!(out, "{}\n\n{table}", output::plain(&self.title))?;
        for report in &self.reports {
            let refusals = report
                .results
                .refusals
                .iter()
                .map(|refusal| format!("refused {refusal}"));
            for warning in report.warnings.iter().cloned().chain(refusals) {
                writeln!(
                    out,
                    "\n{}",
                    output::plain(&format!("{}: {warning}", report.label()))
                )?;
            }
        }
        Ok(())
    }
}
