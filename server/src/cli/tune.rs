//! `ullage tune`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use ullage_tuning::sysctl::{Profile, State, Step, Tuner};

use super::output::{self, Column::Left, Table, counted};
use super::reasons::paragraph;

const EXAMPLES: &str = "\
Examples:
  ullage tune check                      Compare this host with a profile
  ullage tune apply latency --dry-run    Show what that profile would change
  ullage tune revert                     Undo it";

/// Check, apply or revert a profile of kernel settings
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Tune {
    #[command(subcommand)]
    action: Action,
    /// Work on the proc/sys and etc/sysctl.d of another tree
    #[arg(long, global = true, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each setting beside the profile's; exit with 1 if any differs
    #[command(after_help = "Example:\n  ullage tune check throughput")]
    Check {
        /// [default: the one that was applied, or else latency]
        #[arg(value_parser = profiles())]
        profile: Option<Profile>,
    },
    /// Set a profile's values, now and at every boot
    #[command(after_help = "Example:\n  sudo ullage tune apply latency")]
    Apply {
        /// What to favour
        #[arg(value_parser = profiles())]
        profile: Profile,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Restore the values from before the first apply
    #[command(after_help = "Example:\n  sudo ullage tune revert")]
    Revert {
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

fn profiles() -> impl TypedValueParser<Value = Profile> {
    PossibleValuesParser::new(Profile::ALL.map(|profile| profile.name))
        .try_map(|name| Profile::named(&name).ok_or("no such profile"))
}

#[derive(Serialize)]
struct Report {
    /// `None` if there was nothing to revert.
    profile: Option<String>,
    settings: Vec<Step>,
}

impl Tune {
    /// Says whether the host is as wanted, or after a dry run, whether it could be looked at.
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let dry_run = match self.action {
            Action::Check { .. } => true,
            Action::Apply { dry_run, .. } | Action::Revert { dry_run } => dry_run,
        };
        let tuner = Tuner::new(&self.root, dry_run)?;
        let (profile, settings) = match self.action {
            Action::Check { profile } => {
                let applied = || Profile::named(&tuner.applied().ok()??);
                let profile = profile.or_else(applied).unwrap_or(Profile::LATENCY);
                (Some(profile.name.into()), tuner.check(profile))
            }
            Action::Apply { profile, .. } => (Some(profile.name.into()), tuner.apply(profile)?),
            Action::Revert { .. } => (tuner.applied()?, tuner.revert()?),
        };
        let report = Report { profile, settings };
        output::print_aside(&match self.json {
            true => output::json_line(&report)?,
            false => report.table() + &report.summary(&self.action, &tuner),
        })?;
        Ok(match self.action {
            Action::Check { .. } => report.count(State::Differs) == 0,
            _ => report.count(State::Failed) == 0,
        })
    }
}

impl Report {
    fn count(&self, state: State) -> u64 {
        self.settings
            .iter()
            .filter(|step| step.state == state)
            .count() as u64
    }

    fn table(&self) -> String {
        if self.settings.is_empty() {
            return String::new();
        }
        let mut table = Table::new([Left("STATE"), Left("KEY"), Left("FOUND"), Left("WANTED")]);
        let mut reasons = String::new();
        for step in &self.settings {
            let state = match step.state {
                State::Ok => "ok",
                State::Differs => "differs",
                State::Changed => "changed",
                State::Absent => "absent",
                State::Kept => "kept",
                State::Failed => "FAILED",
            };
            table.push([
                &state,
                &step.key,
                &step.current.as_deref().unwrap_or("-"),
                &step.wanted,
            ]);
            let reason = step
                .reason
                .as_ref()
                .filter(|_| step.state == State::Differs);
            let notes = Vec::from_iter(reason.into_iter().chain(&step.problem).cloned());
            if !notes.is_empty() {
                reasons += &paragraph(&step.key, &notes.join(" "));
            }
        }
        table.take_lines() + &reasons + "\n"
    }

    fn summary(&self, action: &Action, tuner: &Tuner) -> String {
        let Some(profile) = self.profile.as_deref().map(output::escape) else {
            return "No profile is applied, so there is nothing to revert.\n".into();
        };
        let file = tuner.file();
        let [differing, changed, failed] = [State::Differs, State::Changed, State::Failed]
            .map(|state| counted(self.count(state), "setting"));
        match action {
            _ if self.count(State::Failed) > 0 => {
                format!("Changed {changed}, and failed to change {failed}.\n")
            }
            Action::Check { .. } if self.count(State::Differs) == 0 => {
                format!("This host matches the {profile} profile.\n")
            }
            Action::Check { .. } => {
                format!("`ullage tune apply {profile}` would change {differing}.\n")
            }
            Action::Apply { dry_run: true, .. } => {
                format!("Would change {differing} and write {file:?}. Nothing was changed.\n")
            }
            Action::Apply { .. } => {
                format!("Changed {changed}. {file:?} sets the {profile} profile at every boot.\n")
            }
            Action::Revert { dry_run: true } => {
                format!("Would restore {differing} and remove {file:?}. Nothing was changed.\n")
            }
            Action::Revert { .. } => format!("Restored {changed}, and removed {file:?}.\n"),
        }
    }
}
