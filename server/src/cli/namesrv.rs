//! `ullage namesrv`.

use std::path::PathBuf;

use super::logging;
use crate::{config, namesrv};

const EXAMPLES: &str = "\
Examples:
  ullage namesrv                    Listen on 127.0.0.1:9876
  ullage namesrv -c namesrv.conf    Take listenPort, bindAddress and kvConfigPath from a file";

/// Run a name server by itself
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Namesrv {
    /// A file with the keys of RocketMQ's name server
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Namesrv {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let _flush_on_exit = logging::start()?;
        let config::Loaded { settings, warnings } =
            config::load_name_server(self.config.as_deref())?;
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        namesrv::run_alone(&settings)
    }
}
