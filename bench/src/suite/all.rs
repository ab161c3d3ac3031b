//! Runs the suites that hold the speed targets, one after another.

use std::env;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::Args;

use super::testbed::TestbedOptions;

const SUITES: [&str; 6] = [
    "targets",
    "replay",
    "deletion --mount discard",
    "replicas",
    "grpc",
    "soak",
];

#[derive(Args)]
pub(super) struct Options {
    /// Leave this suite out; may be repeated
    #[arg(long, value_name = "SUITE", value_parser = SUITES.map(name))]
    skip: Vec<String>,
}

fn name(words: &str) -> &str {
    words.split(' ').next().unwrap_or(words)
}

/// Each suite is a process of its own, with fresh namespaces, and a miss does not stop the others.
pub(super) fn run(testbed: &TestbedOptions, options: &Options) -> Result<ExitCode> {
    let mut failed = Vec::new();
    for words in SUITES {
        if options.skip.iter().any(|skipped| skipped == name(words)) {
            continue;
        }
        crate::output::print(&format!("\n# suite {words}\n"))?;
        let mut suite = Command::new(env::current_exe()?);
        suite.arg("suite").args(words.split(' '));
        if !suite.args(testbed.arguments()).status()?.success() {
            failed.push(name(words));
        }
    }
    ensure!(
        failed.is_empty(),
        "these missed a target or failed: {}",
        failed.join(", ")
    );
    Ok(ExitCode::SUCCESS)
}
