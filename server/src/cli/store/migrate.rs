//! `ullage store import` and `ullage store export`.

use std::path::PathBuf;

use serde::Serialize;
use ullage_engine::Timestamp;
use ullage_engine::migration::{Advance, Destination};

use crate::broker::{ExportPlan, ImportPlan, Moved};
use crate::cli::output::{self, counted};
use crate::config;

const IMPORT_EXAMPLES: &str = "\
Examples:
  ullage store import ~/store /data/ullage --dry-run   List what would not come along
  ullage store import ~/store /data/ullage             Import; then set storePathRootDir";

/// Make an Ullage store from a stopped RocketMQ's, which is left as it is
#[derive(clap::Args)]
#[command(after_help = IMPORT_EXAMPLES)]
pub(super) struct Import {
    #[command(flatten)]
    route: Route,
    /// RocketMQ's storePathCommitLog, if its log is not in SRC
    #[arg(long, value_name = "DIR")]
    src_commitlog: Option<PathBuf>,
}

/// Make a RocketMQ store from a stopped Ullage's, which is left as it is
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ullage store export /data/ullage /data/rocketmq -c broker.conf"
)]
pub(super) struct Export {
    #[command(flatten)]
    route: Route,
    /// The broker.conf, if it sets messageDelayLevel
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Route {
    /// The store to read: the directory that storePathRootDir names
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// A new or empty directory. On the same file system, closed files are linked and not copied
    #[arg(value_name = "DST")]
    destination: PathBuf,
    /// Put the new store's log there, and not into DST
    #[arg(long, value_name = "DIR")]
    dst_commitlog: Option<PathBuf>,
    /// Only list what cannot be carried over; RocketMQ may be running
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    not_carried: Vec<String>,
    #[serde(flatten)]
    moved: Option<Moved>,
}

impl Import {
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let plan = ImportPlan::read(&self.route.source, self.src_commitlog.as_deref())?;
        if !self.route.dry_run {
            plan.refuse_running()?;
        }
        let (omissions, bytes) = (plan.omissions.clone(), plan.log_bytes());
        (self.route).follow("Ullage", omissions, bytes, |to, now, advance| {
            plan.run(to, now, advance)
        })
    }
}

impl Export {
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let settings = config::load(self.config.as_deref(), Vec::new())?.settings;
        let store = super::open(&self.route.source)?;
        let plan = ExportPlan::read(&store)?;
        let (omissions, bytes) = (plan.omissions.clone(), plan.log_bytes());
        (self.route).follow("RocketMQ", omissions, bytes, |to, now, advance| {
            plan.run(to, &settings.features.level_delays, now, advance)
        })
    }
}

impl Route {
    /// Says whether every message arrived.
    fn follow(
        &self,
        broker: &str,
        not_carried: Vec<String>,
        log_bytes: u64,
        work: impl FnOnce(&Destination, Timestamp, Advance<'_>) -> anyhow::Result<Moved>,
    ) -> anyhow::Result<bool> {
        let log = self.dst_commitlog.as_deref();
        Destination::check(&self.destination, log, &self.source)?;
        if !self.json {
            let lines = not_carried
                .iter()
                .map(|it| format!("  - {}\n", output::escape(it)));
            output::print_aside(&match not_carried.is_empty() {
                true => "Everything can be carried over.\n".to_owned(),
                false => format!("Not carried over:\n{}", lines.collect::<String>()),
            })?;
        }
        let mut moved = None;
        if !self.dry_run {
            let destination = Destination::claim(&self.destination, log, &self.source)?;
            let bar = super::progress_bar("Reading", log_bytes)?;
            let now = Timestamp(jiff::Timestamp::now().as_millisecond());
            moved = Some(work(&destination, now, &|bytes| bar.inc(bytes))?);
            destination.finish()?;
        }
        let is_whole = moved.as_ref().is_none_or(|it| it.tally.lost_messages == 0);
        output::print_aside(&match (self.json, &moved) {
            (true, _) => output::json_line(&Report { not_carried, moved })?,
            (false, Some(moved)) => self.summary(broker, moved),
            (false, None) => String::new(),
        })?;
        Ok(is_whole)
    }

    fn summary(&self, broker: &str, moved: &Moved) -> String {
        let tally = &moved.tally;
        let mut lines = vec![
            format!(
                "Moved {}, {} and {}. Log files: {} linked and {} copied.",
                counted(tally.messages, "message"),
                counted(moved.topics, "topic"),
                counted(moved.groups, "group"),
                tally.linked_files,
                tally.copied_files,
            ),
            format!(
                "Still waiting: {}, {} and {}.",
                counted(tally.pending_delays, "delayed message"),
                counted(tally.pending_timers, "timer"),
                counted(tally.open_transactions, "half message"),
            ),
        ];
        if tally.lost_messages > 0 {
            let lost = counted(tally.lost_messages, "message");
            lines.push(format!(
                "Left behind, as damaged or missing in the source: {lost}."
            ));
        }
        if broker == "RocketMQ" && tally.pending_timers > 0 {
            lines.push("Only RocketMQ 5 delivers timers.".to_owned());
        }
        lines.extend(moved.renumbered.iter().map(|queue| {
            format!("Messages of {queue} have new offsets, and its groups' offsets follow them.")
        }));
        let root = std::path::absolute(&self.destination).unwrap_or(self.destination.clone());
        lines.push(format!("Start {broker} with these lines in broker.conf:"));
        lines.push(format!("  storePathRootDir={}", root.display()));
        // Also when it is the default, since the file may still name the old log.
        let log = self
            .dst_commitlog
            .iter()
            .flat_map(std::path::absolute)
            .next();
        let log = log.unwrap_or_else(|| root.join("commitlog"));
        lines.push(format!("  storePathCommitLog={}", log.display()));
        lines.extend(
            moved
                .file_bytes
                .map(|bytes| format!("  mappedFileSizeCommitLog={bytes}")),
        );
        lines
            .iter()
            .map(|line| output::escape(line) + "\n")
            .collect()
    }
}
