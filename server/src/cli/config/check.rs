//! `ullage config check`.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use ullage_engine::disk::linux::ReadOnlyDisk;
use ullage_engine::inspection::{InspectError, Inspection};

use super::Sources;
use crate::cli::output::{self, Column::Left, Table, counted};
use crate::config::{self, Findings, InForce, Note, Origin, Settings};
use crate::serve;

const EXAMPLES: &str = "\
Example:
  ullage config check -c /etc/ullage/broker.conf

It exits with 0 if a broker would accept the file, 1 if not, and 2 if the file cannot be read.";

/// Show each setting in force, where it came from, and what is ignored
///
/// It starts nothing and changes nothing, and also reads the accounts and certificates. Secrets are
/// masked, and the values of unknown keys are never shown.
///
/// JSON: {accepted, file, settings, ignored, warnings, errors}. A setting is {key, value, secret,
/// origin, line}, and each of the others {key, text, origin, line}. The origins, weakest first, are
/// default, environment (NAMESRV_ADDR), tls.config.file, file, variable (ULLAGE_CONF_…), flag and
/// update (updateBrokerConfig).
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Check {
    /// The same as --config
    #[arg(value_name = "FILE", conflicts_with = "config")]
    file: Option<PathBuf>,
    #[command(flatten)]
    sources: Sources,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    accepted: bool,
    file: Option<&'a str>,
    settings: Vec<SettingRow<'a>>,
    ignored: Vec<NoteRow<'a>>,
    warnings: Vec<NoteRow<'a>>,
    errors: Vec<NoteRow<'a>>,
}

#[derive(Serialize)]
struct SettingRow<'a> {
    key: &'a str,
    value: Option<&'a str>,
    secret: bool,
    #[serde(flatten)]
    place: Place,
}

#[derive(Serialize)]
struct NoteRow<'a> {
    key: &'a str,
    text: &'a str,
    #[serde(flatten)]
    place: Place,
}

#[derive(Serialize)]
struct Place {
    origin: &'static str,
    line: Option<usize>,
}

impl Check {
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let path = self.file.as_deref().or(self.sources.config.as_deref());
        let (mut settings, mut found) = config::check(path, self.sources.given())?;
        match with_saved_changes(&settings) {
            Ok(changed) => settings = changed.unwrap_or(settings),
            Err(error) => {
                let key = "storePathRootDir";
                found.warnings.push(Note {
                    key: key.into(),
                    origin: settings.in_force.origin(key),
                    text: format!(
                        "{key}: what updateBrokerConfig may have changed is not shown: {error:#}"
                    ),
                });
            }
        }
        crate::serving::guards::check(&settings, &mut found);
        let layout = serve::Layout::plan(&mut settings)?;
        let budget = layout.store_options(&settings).err();
        let budget = budget.map(|error| ("memoryBudget", error.to_string()));
        for (key, text) in budget.into_iter().chain(serve::medium_refusal(&settings)) {
            found.refusals.push(Note {
                key: key.into(),
                origin: settings.in_force.origin(key),
                text,
            });
        }
        output::print_aside(&match self.json {
            true => output::json_line(&report(&settings.in_force, &found))?,
            false => text(&settings.in_force, &found),
        })?;
        Ok(found.refusals.is_empty())
    }
}

/// `None` if there is no store yet.
fn with_saved_changes(settings: &Settings) -> anyhow::Result<Option<Settings>> {
    match Inspection::open(Arc::new(ReadOnlyDisk::unlocked()), &settings.store_dir) {
        Err(InspectError::NoStore(_)) => Ok(None),
        store => serve::with_saved_changes(store?.volume(), settings).map(Some),
    }
}

fn report<'a>(in_force: &'a InForce, found: &'a Findings) -> Report<'a> {
    let rows = |notes: &'a [Note]| {
        let row = |note: &'a Note| NoteRow {
            key: &note.key,
            text: &note.text,
            place: place(&note.origin),
        };
        notes.iter().map(row).collect()
    };
    let settings = in_force.iter().map(|setting| SettingRow {
        key: setting.key,
        value: setting.value.as_deref(),
        secret: setting.is_secret,
        place: place(&setting.origin),
    });
    Report {
        accepted: found.refusals.is_empty(),
        file: found.file.as_deref(),
        settings: settings.collect(),
        ignored: rows(&found.ignored),
        warnings: rows(&found.warnings),
        errors: rows(&found.refusals),
    }
}

fn place(origin: &Origin) -> Place {
    let (origin, line) = match *origin {
        Origin::Default => ("default", None),
        Origin::Environment(_) => ("environment", None),
        Origin::TlsFile(_, line) => ("tls.config.file", Some(line)),
        Origin::Line(line) => ("file", Some(line)),
        Origin::Variable(_) => ("variable", None),
        Origin::Flag(_) => ("flag", None),
        Origin::Update => ("update", None),
    };
    Place { origin, line }
}

fn text(in_force: &InForce, found: &Findings) -> String {
    let mut table = Table::new([Left("KEY"), Left("FROM"), Left("VALUE")]);
    for setting in in_force.iter() {
        let value = setting.value.as_deref().unwrap_or("(none)");
        table.push([&setting.key, &found.place(&setting.origin), &value]);
    }
    let mut text = table.take_lines();
    let sections = [
        ("Ignored", &found.ignored),
        ("Warnings", &found.warnings),
        ("Errors", &found.refusals),
    ];
    for (heading, notes) in sections.iter().filter(|(_, notes)| !notes.is_empty()) {
        text += &format!("\n{heading}:\n");
        for note in *notes {
            text += &format!("  {}\n", output::escape(found.render(note)));
        }
    }
    let count = |notes: &[Note], noun| counted(notes.len() as u64, noun);
    text + &match found.refusals.is_empty() {
        true => format!(
            "\nA broker would accept this, with {} and {}.\n",
            count(&found.ignored, "ignored line"),
            count(&found.warnings, "warning")
        ),
        false => format!(
            "\nA broker would refuse to start: {}.\n",
            count(&found.refusals, "error")
        ),
    }
}
