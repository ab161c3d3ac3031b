//! A deletion on request.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::text;
use crate::admin::retention::{self as admin, Deletion};
use crate::cli::api::Api;
use crate::cli::output::{self, counted, human_duration};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The slowest slice takes a small part of this.
const STALL_LIMIT: Duration = Duration::from_secs(120);

/// Delete what the rules allow now, and wait until its space is free
///
/// It asks first only if unread messages would be deleted and stdin is a terminal, so a script's
/// run goes ahead. The broker goes on freeing if this command is interrupted.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage retention run --dry-run")]
pub(super) struct Run {
    /// Only show what would be deleted
    #[arg(long)]
    dry_run: bool,
    /// Release held expiry: the clock is right, so its jumps and long stops age the files too
    #[arg(long)]
    trust_clock: bool,
    /// Do not ask before unread messages are deleted; only a terminal is ever asked
    #[arg(short, long)]
    yes: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Run {
    pub(super) fn run(self, api: &Api) -> anyhow::Result<()> {
        let trust_clock = self.trust_clock;
        let ask = |dry_run| {
            api.post::<Deletion>(
                admin::RUN,
                &admin::Run {
                    dry_run,
                    trust_clock,
                },
            )
        };
        if self.dry_run {
            return output::print(&self.report(&ask(true)?, None)?);
        }
        let shown = match !self.yes && io::stdin().is_terminal() {
            true => confirm(&ask(true)?)?,
            false => None,
        };
        output::print_aside(&self.report(&ask(false)?, shown)?)?;
        await_empty_trash(api).context("the files are out of the log, but not all freed")
    }

    /// Details that were `shown` with the question are repeated only if they have changed.
    fn report(&self, deletion: &Deletion, shown: Option<String>) -> anyhow::Result<String> {
        if self.json {
            return output::json_line(deletion);
        }
        let summary = match (deletion.files.is_empty(), self.dry_run) {
            (true, _) => {
                "No file can be deleted now. `ullage retention plan` shows what is next.".into()
            }
            (false, true) => format!("{} would be deleted.", text::amount(deletion)),
            (false, false) => format!("Retired {}.", text::amount(deletion)),
        };
        let details =
            Some(text::details(deletion)).filter(|details| Some(details) != shown.as_ref());
        Ok(format!("{summary}\n{}", details.unwrap_or_default()))
    }
}

/// Returns the details that it showed, if it had to ask.
fn confirm(deletion: &Deletion) -> anyhow::Result<Option<String>> {
    if deletion.losses.is_empty() {
        return Ok(None);
    }
    let details = text::details(deletion);
    output::note(format_args!("{}\n", details.trim_start()));
    let unread = counted(text::messages(&deletion.losses), "unread message");
    let action = format!("delete {}, and {unread}", text::amount(deletion));
    output::confirm(false, &action).map(|()| Some(details))
}

/// The broker goes on freeing if this command is interrupted.
fn await_empty_trash(api: &Api) -> anyhow::Result<()> {
    let mut status: admin::Status = api.get(admin::STATUS)?;
    if status.trash_files == 0 {
        return Ok(());
    }
    let bar = output::progress_bar("Freeing", status.trash_bytes)?;
    let mut last_progress = Instant::now();
    while status.trash_files > 0 {
        std::thread::sleep(POLL_INTERVAL);
        let before = std::mem::replace(&mut status, api.get(admin::STATUS)?);
        bar.inc(before.trash_bytes.saturating_sub(status.trash_bytes));
        bar.set_length(bar.position() + status.trash_bytes);
        if (before.trash_files, before.trash_bytes) != (status.trash_files, status.trash_bytes) {
            last_progress = Instant::now();
        }
        ensure!(
            last_progress.elapsed() < STALL_LIMIT,
            "nothing was freed for {}; the broker keeps trying, and its log says what fails",
            human_duration(STALL_LIMIT)
        );
    }
    bar.finish_and_clear();
    output::note(format_args!(
        "Freed in {}. The disk is {}% full.",
        human_duration(bar.elapsed()),
        status.used_percent
    ));
    Ok(())
}
