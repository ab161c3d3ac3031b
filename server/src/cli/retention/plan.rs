//! What the next window will delete.

use super::text;
use crate::admin::retention as admin;
use crate::cli::api::Api;
use crate::cli::output::{self, human_bytes};

/// Show what the next window deletes, who has not read it, and when the disk will fill
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage retention plan --json")]
pub(super) struct Plan {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Plan {
    pub(super) fn run(self, api: &Api) -> anyhow::Result<()> {
        let plan: admin::Plan = api.get(admin::PLAN)?;
        if self.json {
            return output::print(&output::json_line(&plan)?);
        }
        let summary = match (plan.deletion.files.len(), plan.duration_seconds) {
            (0, _) => "No file will go.".to_owned(),
            (_, 0) => format!("{} will go.", text::amount(&plan.deletion)),
            (_, seconds) => format!(
                "{} will go, over about {}.",
                text::amount(&plan.deletion),
                text::seconds_text(seconds)
            ),
        };
        output::print(&format!(
            "Next window: {}\n{summary}\n{}\nAt today's rate of {} a day:\n{}",
            text::window(plan.window.as_ref()),
            text::details(&plan.deletion),
            human_bytes(plan.ingest_bytes_per_second.saturating_mul(24 * 3600)),
            text::limits(&plan.limits)
        ))
    }
}
