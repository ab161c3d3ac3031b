//! `ullage cluster takeover`.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use crate::admin::replication::{STATUS, Status};
use crate::admin::takeover::{Order, Progress, Readiness, TAKEOVER};
use crate::cli::api::Api;
use crate::cli::output::{self, escape, json_line, print};
use crate::human::human_bytes;

/// The admin API is away while the broker opens its new store.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(50);

/// Make a slave of a RocketMQ master the master, once that has stopped
///
/// Run it on the slave's host. It refuses while the master runs, and if anything may be missing. A
/// takeover that has begun goes on without this command, also after a restart.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage cluster takeover --dry-run")]
pub(super) struct Takeover {
    /// Only show how far behind the slave is, and what stands in the way
    #[arg(long)]
    dry_run: bool,
    /// Take over even so; what only the master has is lost
    #[arg(long, conflicts_with = "dry_run")]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

impl Takeover {
    pub(super) fn run(self) -> anyhow::Result<()> {
        if self.leads()? {
            bail!("this broker is a master already");
        }
        if self.dry_run {
            let readiness: Readiness = self.api.get(TAKEOVER)?;
            return print(&match self.json {
                true => json_line(&readiness)?,
                false => text(readiness),
            });
        }
        let (order, bar) = (
            Order { force: self.force },
            output::progress_bar("Reading", 0)?,
        );
        let mut progress: Progress = self.api.post(TAKEOVER, &order)?;
        while progress.summary.is_none() {
            bar.set_length(progress.total_bytes);
            bar.set_position(progress.read_bytes);
            match self.api.post(TAKEOVER, &order) {
                Ok(newer) => progress = newer,
                // The import may have ended between two requests.
                Err(_) => break,
            }
        }
        bar.finish_and_clear();
        let began = Instant::now();
        loop {
            match self.leads() {
                Ok(true) => break,
                outcome if began.elapsed() > START_TIMEOUT => {
                    let failed = "the broker has not become the master; see its log";
                    outcome.context(failed)?;
                    bail!(failed);
                }
                _ => std::thread::sleep(RETRY),
            }
        }
        if self.json {
            return print(&json_line(&progress)?);
        }
        let summary = progress.summary.iter().flatten();
        let summary = String::from_iter(summary.map(|line| escape(line) + "\n"));
        print(&format!(
            "{summary}This broker is the master. In its broker.conf, set brokerRole=ASYNC_MASTER and \
             brokerId=0, and never start RocketMQ's again.\n"
        ))
    }

    fn leads(&self) -> anyhow::Result<bool> {
        Ok(self.api.get::<Status>(STATUS)?.is_leader)
    }
}

fn text(readiness: Readiness) -> String {
    let unknown = || "unknown".to_owned();
    let refused = |why| format!("would be refused: {why}");
    let lines = [
        ("Master", readiness.master.unwrap_or_else(unknown)),
        ("Lag", readiness.lag_bytes.map_or_else(unknown, human_bytes)),
        (
            "Following",
            readiness
                .trouble
                .map_or("yes".into(), |why| format!("no: {why}")),
        ),
        (
            "Takeover",
            readiness.obstacle.map_or("can begin".into(), refused),
        ),
    ];
    String::from_iter(lines.map(|(name, value)| format!("{name:<11}{}\n", escape(value))))
}
