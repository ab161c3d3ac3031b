//! `ullage store`: commands that read the files of a store that no broker has open.

mod dump;
mod verify;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::anyhow;
use ullage_engine::disk::linux::{HostError, ReadOnlyDisk};
use ullage_engine::inspection::Inspection;

use super::output;

const EXAMPLES: &str = "\
Examples:
  ullage store verify ./store                          Look for damage
  ullage store dump ./store --topic orders --queue 0   Print one queue's records";

/// Check or print the files of a store whose broker is stopped
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Store {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Verify(verify::Verify),
    Dump(dump::Dump),
}

impl Store {
    /// As with `diff`, 1 is an answer and 2 is trouble.
    pub(super) fn run(self) -> ExitCode {
        let is_sound = match self.action {
            Action::Verify(verify) => verify.run(),
            Action::Dump(dump) => dump.run(),
        };
        match is_sound {
            Ok(true) => ExitCode::SUCCESS,
            Ok(false) => ExitCode::from(1),
            Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
            Err(error) => {
                output::note(format_args!("error: {error:#}"));
                ExitCode::from(2)
            }
        }
    }
}

fn open(directory: &Path) -> anyhow::Result<Inspection> {
    let disk = ReadOnlyDisk::lock(directory).map_err(|error| match error {
        HostError::InUse(_) => {
            anyhow!("the store {directory:?} is in use by a broker; stop it, or read a snapshot")
        }
        other => other.into(),
    })?;
    Ok(Inspection::open(Arc::new(disk), directory)?)
}
