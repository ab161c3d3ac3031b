//! `ullage serve`.

use super::config::Sources;
use super::logging;
use crate::serving::reload::{Hangups, log_warnings};
use crate::{config, serve};

const EXAMPLES: &str = "\
Examples:
  ullage serve                         Listen on loopback and store under ./store
  ullage serve -c broker.conf          Take the settings from a RocketMQ broker.conf
  ULLAGE_LOG=debug ullage serve        Log more
  ULLAGE_CONF_SHARDS=2 ullage serve    Set any key from the environment";

/// Run the broker and its name server
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Serve {
    #[command(flatten)]
    sources: Sources,
}

impl Serve {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let hangups = Hangups::catch()?;
        let _flush_on_exit = logging::start()?;
        let load = move || config::load(self.sources.config.as_deref(), self.sources.given());
        let settings = log_warnings(load()?);
        tracing::debug!(?settings);
        if let Some((_, refusal)) = serve::medium_refusal(&settings) {
            anyhow::bail!(refusal);
        }
        serve::run(settings, hangups, load)
    }
}
