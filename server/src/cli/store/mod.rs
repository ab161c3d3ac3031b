//! `ullage store`: commands that read the files of a store that no broker has open.

mod dump;
mod fetch_users;
mod migrate;
mod verify;

use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use ullage_engine::disk::linux::{HostError, ReadOnlyDisk};
use ullage_engine::inspection::Inspection;

const EXAMPLES: &str = "\
Examples:
  ullage store verify ./store                          Look for damage
  ullage store dump ./store --topic orders --queue 0   Print one queue's records
  ullage store import ~/store /data/ullage             Move in from RocketMQ";

/// Check, print, import or export a store whose broker is stopped
///
/// verify and dump change nothing. They refuse a store that a broker has open, and keep brokers out
/// while they run. A copy or a snapshot will do, also a read-only one.
///
/// They exit with 0 for no damage, 1 for damage, and 2 if the store is in use, unreadable or not
/// Ullage's.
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
    FetchUsers(fetch_users::FetchUsers),
    Import(migrate::Import),
    Export(migrate::Export),
}

impl Store {
    /// Says whether the store is sound.
    pub(super) fn run(self) -> anyhow::Result<bool> {
        match self.action {
            Action::Verify(verify) => verify.run(),
            Action::Dump(dump) => dump.run(),
            Action::FetchUsers(fetch) => super::block_on(fetch.run()).map(|()| true),
            Action::Import(import) => import.run(),
            Action::Export(export) => export.run(),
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
