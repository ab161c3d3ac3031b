//! `ullage namesrv`.

use std::path::PathBuf;

use super::logging;
use crate::serving::reload::{Hangups, log_warnings};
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
        let hangups = Hangups::catch()?;
        let _flush_on_exit = logging::start()?;
        let file = self.config.clone();
        let load = move || config::load_name_server(self.config.as_deref()).map(log_warnings);
        let settings = load()?;
        let written = hangups.handle(file, &settings.in_force, move || Ok(load()?.in_force))?;
        namesrv::run_alone(&settings, written)
    }
}
