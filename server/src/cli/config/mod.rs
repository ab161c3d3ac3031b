//! `ullage config`, and the flags that say where a broker's settings come from.

mod check;

use std::env;
use std::path::PathBuf;

use crate::config::{Given, Origin};

const EXAMPLES: &str = "\
Examples:
  ullage config check -c broker.conf    Show what a broker would make of the file
  ullage config check                   Show the defaults";

/// Check a broker.conf without starting a broker
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Config {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Check(check::Check),
}

impl Config {
    /// Says whether a broker would start.
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let Action::Check(check) = self.action;
        check.run()
    }
}

// `serve` shares these, so that a check sees exactly what a start would.
#[derive(clap::Args)]
pub(super) struct Sources {
    /// A RocketMQ broker.conf
    #[arg(short, long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Name servers, in place of namesrvAddr
    ///
    /// With neither, and with a brokerName, NAMESRV_ADDR names them.
    #[arg(short, long, value_name = "HOST:PORT;...")]
    namesrv: Option<String>,
}

impl Sources {
    pub(super) fn given(&self) -> Vec<Given> {
        const VARIABLE: &str = "NAMESRV_ADDR";
        let variable = env::var_os(VARIABLE).filter(|value| !value.is_empty());
        let variable = variable.map(|value| value.to_string_lossy().into_owned());
        let values = [
            (self.namesrv.clone(), Origin::Flag("-n")),
            (variable, Origin::Environment(VARIABLE)),
        ];
        let given = |(value, origin): (Option<String>, _)| {
            Some(Given {
                key: "namesrvAddr",
                value: value?,
                origin,
            })
        };
        values.into_iter().filter_map(given).collect()
    }
}
