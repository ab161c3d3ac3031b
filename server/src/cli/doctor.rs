//! `ullage doctor`.

use std::path::PathBuf;

use ullage_engine::disk::linux::{LinuxRing, create_ring_with};
use ullage_tuning::checks::{self, Check, Needs, Verdict};

use super::output::{self, Column::Left, Table, counted};
use super::reasons::paragraph;
use crate::{broker, config};

const EXAMPLES: &str = "\
Examples:
  ullage doctor -c /etc/ullage/broker.conf    Check this host for that broker
  ullage doctor /mnt/nvme                     Check it for a store on that disk

It exits with 0 if nothing failed, 1 if a check did, and 2 if it could not check.";

/// The most connections, and the files of ten terabytes.
const DESCRIPTORS: u64 = 100_000;

/// Check this host's kernel, limits, CPUs and disk for the broker
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Doctor {
    /// The store, or the directory that will hold it [default: storePathRootDir]
    #[arg(value_name = "DIR")]
    store: Option<PathBuf>,
    /// The broker.conf that names the store and the number of shards
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Skip the second of durable writes to the store's disk
    #[arg(long)]
    no_probe: bool,
    /// Give the reason for every check, and not only for those that need attention
    #[arg(short, long)]
    verbose: bool,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Doctor {
    /// Says whether nothing failed.
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let mut settings = config::load(self.config.as_deref(), Vec::new())?.settings;
        settings.store_dir = self.store.unwrap_or(settings.store_dir);
        let placement = broker::Layout::plan(&mut settings)?.placement;
        let store = &settings.store_dir;

        let mut checks = checks::survey(&Needs {
            store,
            lock: &store.join("lock"),
            placement: &placement,
            locked_bytes: LinuxRing::locked_bytes_wanted(placement.shard_cpus.len()),
            descriptors: DESCRIPTORS,
        });
        let ring = create_ring_with(|| tokio_uring::uring_builder().build(1));
        checks.insert(
            1,
            checks::io_uring(ring.map(drop).map_err(|cause| cause.to_string())),
        );
        checks.extend((!self.no_probe).then(|| checks::durable_writes(store)));

        output::print_aside(&match self.json {
            true => output::json_line(&checks)?,
            false => text(&checks, self.verbose),
        })?;
        Ok(checks.iter().all(|check| check.verdict != Verdict::Fail))
    }
}

fn text(checks: &[Check], verbose: bool) -> String {
    let mut table = Table::new([
        Left("VERDICT"),
        Left("CHECK"),
        Left("CURRENT"),
        Left("WANTED"),
    ]);
    let mut reasons = String::new();
    for check in checks {
        let (verdict, needs_attention) = match check.verdict {
            Verdict::Ok => ("ok", false),
            Verdict::Unknown => ("unknown", false),
            Verdict::Warn => ("WARN", true),
            Verdict::Fail => ("FAIL", true),
        };
        let name = match &check.subject {
            Some(subject) => format!("{} ({subject})", check.name),
            None => check.name.into(),
        };
        table.push([&verdict, &name, &check.current, &check.wanted]);
        if verbose || needs_attention {
            reasons += &paragraph(&name, &check.reason);
        }
    }
    let count = |verdict, noun| {
        let found = checks.iter().filter(|check| check.verdict == verdict);
        counted(found.count() as u64, noun)
    };
    format!(
        "{}{reasons}\n{}, {}. `ullage tune check` covers the sysctls.\n",
        table.take_lines(),
        count(Verdict::Fail, "failure"),
        count(Verdict::Warn, "warning")
    )
}
