//! `ullage retention`.

mod losses;
mod plan;
mod run;
mod status;
mod text;

use anyhow::Context;

use super::reports::Reports;

const EXAMPLES: &str = "\
Examples:
  ullage retention status               See how full the disk is, and why sends are refused
  ullage retention status -n mq1:9876   See that for every broker
  ullage retention plan                 See what is deleted tonight, and who has not read it
  ullage retention losses               See what was deleted unread
  ullage retention run --dry-run        See what could be deleted now";

/// See what is kept and what was lost, and delete expired files
///
/// With --json, each action prints the admin API's answer on one line, and with -n a line for each
/// broker: {broker, report, error}. A broker that gives no report is a failure. No proxy is ever used.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Retention {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    reports: Reports,
}

#[derive(clap::Subcommand)]
enum Action {
    Status(status::Status),
    Plan(plan::Plan),
    Losses(losses::Losses),
    Run(run::Run),
}

impl Retention {
    pub(super) fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::Status(status) => status.run(&self.reports),
            Action::Plan(plan) => plan.run(&self.reports),
            Action::Losses(losses) => losses.run(&self.reports),
            Action::Run(run) => run.run(self.reports.one_broker().context(
                "`retention run` deletes on one broker at a time; name it with --admin in place of -n",
            )?),
        }
    }
}
