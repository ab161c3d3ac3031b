//! What the next window will delete.

use super::text;
use crate::admin::retention as admin;
use crate::cli::output::{self, human_bytes};
use crate::cli::reports::Reports;

/// Show what the next window deletes, who has not read it, and when the disk fills
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage retention plan --json")]
pub(super) struct Plan {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Plan {
    pub(super) fn run(self, reports: &Reports) -> anyhow::Result<()> {
        reports.print_each(admin::PLAN, self.json, |_| {}, |_, plan| Self::print(plan))
    }

    fn print(plan: &admin::Plan) -> anyhow::Result<()> {
        let summary = match (plan.deletion.files.len(), plan.duration_seconds) {
            (0, _) => "No file will be deleted.".to_owned(),
            (_, 0) => format!("{} will be deleted.", text::amount(&plan.deletion)),
            (_, seconds) => format!(
                "{} will be deleted, over about {}.",
                text::amount(&plan.deletion),
                text::seconds_text(seconds)
            ),
        };
        let early = plan.begins_early().map_or(String::new(), |time| {
            format!(" A limit begins that at about {}.", text::local(time))
        });
        let rate = match plan.ingest_bytes_per_second {
            Some(rate) => format!(
                "At today's rate of {} a day",
                human_bytes(rate.saturating_mul(24 * 3600))
            ),
            None => "The log's rate of growth is known after five minutes".to_owned(),
        };
        output::print(&format!(
            "Next window: {}\n{summary}{early}\n{}\n{rate}:\n{}",
            text::window(plan.window.as_ref()),
            text::details(&plan.deletion),
            text::limits(&plan.limits)
        ))
    }
}
