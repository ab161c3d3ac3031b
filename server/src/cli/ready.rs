//! `ullage ready`.

use super::api::Api;
use super::output;

const EXAMPLES: &str = "\
Example:
  ullage ready --admin 127.0.0.1:10980";

/// Ask whether a broker takes sends, or a follower has caught up
///
/// This asks `/readyz`, for a container's health check. It exits with 1 if the broker is not ready
/// or does not answer.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Ready {
    #[command(flatten)]
    api: Api,
}

impl Ready {
    pub(super) fn run(self) -> anyhow::Result<()> {
        self.api.check_readiness()?;
        output::print("ready\n")
    }
}
