//! A run's result, as text and as JSON. docs/testing.md describes the fields.

pub(crate) mod deletion;
mod host;
mod results;
mod settings;

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

pub(crate) use self::host::Host;
pub(crate) use self::results::{Refusal, Results, Verification};
pub(crate) use self::settings::{ScenarioSettings, SendSettings, Settings};
use crate::cluster;
use crate::options::{Common, HeaderForm};
use crate::output::{self, Table};

/// Rises when a field is removed or changes its meaning, but not when one is added.
const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
pub(crate) struct Report {
    format_version: u32,
    pub host: Option<Host>,
    #[serde(default)]
    broker_settings: BTreeMap<String, String>,
    pub settings: Settings,
    pub results: Results,
    /// Only a scenario that measures several times has steps. `results` repeats the one that
    /// matters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// Reasons not to take the figures at face value.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Step {
    pub rate: Option<u32>,
    pub queues: usize,
    pub results: Results,
}

impl Report {
    pub(crate) fn new(common: &Common, settings: Settings, results: Results) -> Self {
        // A broker need not tell its settings, and the figures hold without them.
        let broker_settings = cluster::broker_settings(&common.namesrv, &settings.topic);
        Self {
            format_version: FORMAT_VERSION,
            host: Some(Host::this(common.store.as_deref())),
            broker_settings: broker_settings.unwrap_or_default(),
            warnings: results.warnings(),
            settings,
            results,
            steps: Vec::new(),
        }
    }

    pub(crate) fn with_steps(mut self, steps: Vec<Step>) -> Self {
        // A sweep's knee is a lower bound if it was the generator that could go no faster.
        let last = steps
            .last()
            .and_then(|step| step.results.generator_warning());
        self.warnings
            .extend(last.filter(|warning| !self.warnings.contains(warning)));
        Self { steps, ..self }
    }

    /// A result without a label gets its file's name.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut report: Self = serde_json::from_reader(BufReader::new(fs::File::open(path)?))?;
        let version = report.format_version;
        ensure!(
            version == FORMAT_VERSION,
            "its format_version is {version}, not {FORMAT_VERSION}"
        );
        let name = path.file_stem().context("it has no name")?;
        report
            .settings
            .label
            .get_or_insert_with(|| name.to_string_lossy().into());
        Ok(report)
    }

    /// Returns the path again.
    pub(crate) fn write(&self, path: PathBuf) -> Result<PathBuf> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        fs::write(&path, json).with_context(|| format!("cannot write {path:?}"))?;
        Ok(path)
    }

    pub(crate) fn label(&self) -> &str {
        self.settings.label.as_deref().unwrap_or_default()
    }

    /// All that must agree for two results to be compared.
    pub(crate) fn title(&self) -> String {
        let settings = &self.settings;
        let flush = self.broker_settings.get("flushDiskType");
        let header = match settings.header {
            HeaderForm::Json => "",
            HeaderForm::Binary => ", binary headers",
        };
        format!(
            "{}: {}{}, {} queues{header}",
            settings.scenario.name(),
            flush.map(|mode| format!("{mode}, ")).unwrap_or_default(),
            settings.load(),
            HumanCount(settings.queues as u64)
        )
    }

    /// Fails if the run as a whole did.
    pub(crate) fn ensure_passed(&self) -> Result<()> {
        let results = &self.results;
        if let Some(verification) = results.verification {
            ensure!(verification.passed(), "verification failed: {verification}");
        }
        match self.settings.scenario {
            ScenarioSettings::Sweep { .. } => ensure!(
                results.knee_per_second.is_some(),
                "no rate was served within --p99-limit; lower --from, or raise the limit"
            ),
            // A group with nothing to do has still done its job.
            ScenarioSettings::Group { .. } => {}
            _ => ensure!(results.messages > 0, "no message went through"),
        }
        Ok(())
    }

    pub(crate) fn steps_table(&self) -> Table {
        let mut table = Table::new(
            &[&["offered/s", "queues"], &Results::HEADINGS[..]].concat(),
            0,
        );
        for step in &self.steps {
            let offered = output::optional(step.rate.map(|rate| HumanCount(rate.into())));
            let queues = HumanCount(step.queues as u64).to_string();
            table.push([offered, queues].into_iter().chain(step.results.cells()));
        }
        table
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings {
            topic,
            brokers,
            queues,
            ..
        } = &self.settings;
        let topic = topic.escape_debug();
        writeln!(
            out,
            "topic       {topic} (brokers: {brokers}, queues: {queues})"
        )?;
        writeln!(
            out,
            "{:12}{}",
            self.settings.scenario.name(),
            self.settings.load()
        )?;
        write!(out, "{}", self.results)?;
        match self.steps.is_empty() {
            true => Ok(()),
            false => write!(out, "\n{}", self.steps_table()),
        }
    }
}
