//! `ullage retention`.

mod losses;
mod plan;
mod run;
mod status;
mod text;

use super::api::Api;

const EXAMPLES: &str = "\
Examples:
  ullage retention status           See how full the disk is, and why sends are refused
  ullage retention plan             See what is deleted tonight, and who has not read it
  ullage retention losses           See what was deleted unread
  ullage retention run --dry-run    See what could be deleted now";

/// See what is kept and what was lost, and delete expired files
///
/// With --json, each action prints the admin API's answer on one line. No proxy is ever used.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Retention {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    api: Api,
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
            Action::Status(status) => status.run(&self.api),
            Action::Plan(plan) => plan.run(&self.api),
            Action::Losses(losses) => losses.run(&self.api),
            Action::Run(run) => run.run(&self.api),
        }
    }
}
