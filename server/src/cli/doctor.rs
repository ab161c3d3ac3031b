//! `ullage doctor`.

use std::path::PathBuf;

use ullage_engine::disk::linux::Feature;
use ullage_engine::disk::{Backend, uring};
use ullage_tuning::checks::{self, Check, Needs, Verdict};

use super::output::{self, Column::Left, Table, counted};
use super::reasons::paragraph;
use crate::config::{self, Settings};
use crate::serve;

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
    /// The broker.conf, for the store and shards
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Skip the second of durable writes to the store's disk
    #[arg(long)]
    no_probe: bool,
    /// Explain the checks that pass too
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
        let placement = serve::Layout::plan(&mut settings)?.placement;
        let store = &settings.store_dir;

        let mut checks = checks::survey(&Needs {
            store,
            lock: &store.join("lock"),
            placement: &placement,
            locked_bytes: uring::locked_bytes_wanted(placement.shard_cpus.len()),
            descriptors: DESCRIPTORS,
        });
        checks.insert(1, io_uring(settings.io_backend));
        checks.extend(Feature::ALL.map(|feature| file_system_feature(feature, &settings)));
        checks.extend((!self.no_probe).then(|| checks::durable_writes(store)));

        output::print_aside(&match self.json {
            true => output::json_line(&checks)?,
            false => text(&checks, self.verbose),
        })?;
        Ok(checks.iter().all(|check| check.verdict != Verdict::Fail))
    }
}

fn io_uring(backend: Option<Backend>) -> Check {
    // A filter may answer the attempt by ending the process, so the setting is obeyed here too.
    let (verdict, current, cause) = match (backend != Some(Backend::Threads)).then(uring::probe) {
        None => (
            Verdict::Warn,
            "not used",
            " Here, ioBackend is threads.".into(),
        ),
        Some(Ok(())) => (Verdict::Ok, "allowed", String::new()),
        Some(Err(cause)) => (
            verdict_if_missing(backend),
            "denied",
            format!(" Here, {cause}."),
        ),
    };
    Check {
        name: "io_uring",
        subject: None,
        verdict,
        current: current.into(),
        wanted: "allowed".into(),
        reason: format!(
            "Without it the broker runs on plain threads, unless ioBackend is uring. Messages are \
             as safe, but each write and read passes to another thread and back, which costs CPU \
             time and latency, and each shard takes ten more threads.{cause}"
        ),
    }
}

fn file_system_feature(feature: Feature, settings: &Settings) -> Check {
    let cost = match feature {
        Feature::DirectIo => {
            "The log is copied through the page cache, which costs CPU time and memory beyond \
             memoryBudget, and ASYNC_FLUSH waits for the disk as SYNC_FLUSH does."
        }
        Feature::HolePunching => {
            "Expired files are deleted whole, which can hold up sends, and space that a file did \
             not use comes back only with the file."
        }
    };
    let directories = [Some(&settings.store_dir), settings.log_dir.as_ref()];
    let files = directories
        .into_iter()
        .flatten()
        .map(|it| checks::scratch_file(it));
    let (verdict, current) = match files.collect::<Result<Vec<_>, _>>() {
        Err(error) => (Verdict::Unknown, error.kind().to_string()),
        Ok(files) if files.iter().all(|file| feature.is_supported_by(file)) => {
            (Verdict::Ok, "supported".into())
        }
        Ok(_) => (verdict_if_missing(settings.io_backend), "missing".into()),
    };
    Check {
        name: feature.name(),
        subject: None,
        verdict,
        current,
        wanted: "supported".into(),
        reason: format!(
            "Without it the broker runs on plain threads, unless ioBackend is uring. {cost} \
             ext4 and XFS have it."
        ),
    }
}

fn verdict_if_missing(backend: Option<Backend>) -> Verdict {
    match backend {
        Some(Backend::Uring) => Verdict::Fail,
        _ => Verdict::Warn,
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
