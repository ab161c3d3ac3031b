//! `ullage store import` and `ullage store export`.

use std::path::{Path, PathBuf};

use serde::Serialize;
use ullage_engine::Timestamp;
use ullage_engine::migration::{Advance, Destination};

use crate::cli::output;
use crate::config;
use crate::migration::{ExportPlan, ImportPlan, Moved};
use crate::namesrv::KeyValueTable;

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
    /// RocketMQ's storePathCommitLog or storePathDLedgerCommitLog, if outside SRC; commas separate several
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    src_commitlog: Vec<PathBuf>,
    /// Bring the users and policies in this file, from `ullage store fetch-users`
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    /// Leave RocketMQ's users and policies behind
    #[arg(long, conflicts_with = "users")]
    without_users: bool,
    /// The name server's kvConfigPath, if it is not namesrv/kvConfig.json beside SRC
    #[arg(long, value_name = "FILE")]
    kv_config: Option<PathBuf>,
    /// Ullage's broker.conf, to judge the disk by its retention
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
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
    /// A new or empty directory, whose owner gets the store. On the same file system, closed files are linked and not copied
    #[arg(value_name = "DST")]
    destination: PathBuf,
    /// Put the new log there, outside DST
    #[arg(long, value_name = "DIR")]
    dst_commitlog: Option<PathBuf>,
    /// Only list what cannot be carried over, and judge the disk; RocketMQ may be running
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What is said before anything is written.
#[derive(Serialize)]
struct Preview {
    not_carried: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    preview: Preview,
    #[serde(flatten)]
    moved: Option<Moved>,
}

impl Import {
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let (route, settings) = (
            &self.route,
            config::load(self.config.as_deref(), Vec::new())?.settings,
        );
        let mut plan = ImportPlan::read(&route.source, &self.src_commitlog, self.users.as_deref())?;
        plan.bring_keys(self.kv_config.as_deref())?;
        if !route.dry_run {
            anyhow::ensure!(
                self.without_users || !plan.leaves_users(),
                "this store has users and policies in RocksDB, which Ullage cannot read; while RocketMQ \
                 runs, copy them with `ullage store fetch-users BROKER FILE` and add `--users FILE` here, \
                 or add --without-users"
            );
            plan.check_ready()?;
        }
        let preview = Preview {
            not_carried: plan.omissions.clone(),
            warnings: plan.warnings(route.log_disk(), &settings.retention.rules)?,
        };
        let bytes = plan.log_bytes();
        route.follow(
            "Ullage",
            &self.src_commitlog,
            preview,
            bytes,
            |to, now, advance| plan.run(to, now, advance),
        )
    }
}

impl Export {
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let settings = config::load(self.config.as_deref(), Vec::new())?.settings;
        let store = super::open(&self.route.source)?;
        let plan = ExportPlan::read(&store)?;
        let preview = Preview {
            not_carried: plan.omissions.clone(),
            warnings: plan.warnings(self.route.log_disk())?,
        };
        let bytes = plan.log_bytes();
        (self.route).follow("RocketMQ", &[], preview, bytes, |to, now, advance| {
            plan.run(to, &settings.features.level_delays, now, advance)
        })
    }
}

impl Preview {
    fn text(&self) -> String {
        let list = |title: &str, lines: &[String]| {
            let lines = lines
                .iter()
                .map(|it| format!("  - {}\n", output::escape(it)));
            format!("{title}:\n{}", lines.collect::<String>())
        };
        let mut text = match self.not_carried.is_empty() {
            true => "Everything can be carried over.\n".to_owned(),
            false => list("Not carried over", &self.not_carried),
        };
        if !self.warnings.is_empty() {
            text += &list("Disk space", &self.warnings);
        }
        text
    }
}

impl Route {
    /// A directory on the file system of the new log.
    fn log_disk(&self) -> &Path {
        self.dst_commitlog.as_ref().unwrap_or(&self.destination)
    }

    /// Says whether every message arrived.
    fn follow(
        &self,
        broker: &str,
        source_logs: &[PathBuf],
        preview: Preview,
        log_bytes: u64,
        work: impl FnOnce(&Destination, Timestamp, Advance<'_>) -> anyhow::Result<Moved>,
    ) -> anyhow::Result<bool> {
        let sources = [std::slice::from_ref(&self.source), source_logs].concat();
        let log = self.dst_commitlog.as_deref();
        Destination::check(&self.destination, log, &sources)?;
        if !self.json {
            output::print_aside(&preview.text())?;
        }
        let (mut moved, mut owner) = (None, 0);
        if !self.dry_run {
            let destination = Destination::claim(&self.destination, log, &sources)?;
            let bar = output::progress_bar("Reading", log_bytes)?;
            let now = Timestamp(jiff::Timestamp::now().as_millisecond());
            moved = Some(work(&destination, now, &|bytes| bar.inc(bytes))?);
            owner = destination.owner();
            destination.finish()?;
        }
        let is_whole = moved.as_ref().is_none_or(|it| it.tally.lost_messages == 0);
        output::print_aside(&match (self.json, &moved) {
            (true, _) => output::json_line(&Report { preview, moved })?,
            (false, Some(moved)) => self.summary(broker, moved, owner),
            (false, None) => String::new(),
        })?;
        Ok(is_whole)
    }

    fn summary(&self, broker: &str, moved: &Moved, owner: u32) -> String {
        let mut lines = moved.sentences();
        if broker == "RocketMQ" && moved.tally.pending_timers > 0 {
            lines.push("Only RocketMQ 5 delivers timers.".to_owned());
        }
        lines.extend(moved.renumbered.iter().map(|queue| {
            format!("Messages of {queue} have new offsets, and its groups' offsets follow them.")
        }));
        let root = std::path::absolute(&self.destination).unwrap_or(self.destination.clone());
        let log = self
            .dst_commitlog
            .iter()
            .flat_map(std::path::absolute)
            .next();
        let places = log
            .as_ref()
            .map_or(format!("{root:?}"), |log| format!("{root:?} and {log:?}"));
        lines.push(format!(
            "The new store belongs to user {owner}. If {broker} runs as another, give it {places} with `chown -R`."
        ));
        lines.push(format!("Start {broker} with these lines in broker.conf:"));
        let as_setting = |path: &Path| config::escape(&path.to_string_lossy());
        lines.push(format!("  storePathRootDir={}", as_setting(&root)));
        // Also when it is the default, since the file may still name the old log.
        let log = log.unwrap_or_else(|| root.join("commitlog"));
        lines.push(format!("  storePathCommitLog={}", as_setting(&log)));
        lines.extend(
            moved
                .file_bytes
                .map(|bytes| format!("  mappedFileSizeCommitLog={bytes}")),
        );
        if broker == "RocketMQ" && moved.keys > 0 {
            let file = root.join("config").join(KeyValueTable::FILE);
            lines
                .push("Start its name server with this line in the file of `mqnamesrv -c`:".into());
            lines.push(format!("  kvConfigPath={}", as_setting(&file)));
        }
        lines
            .iter()
            .map(|line| output::escape(line) + "\n")
            .collect()
    }
}
