//! The state of the disk and the log, with any trouble first.

use jiff::Timestamp;

use super::text;
use crate::admin::retention as admin;
use crate::cli::output::{self, counted, escape, human_bytes};
use crate::cli::reports::Reports;

/// Show how full the disk is, what is being freed, and why sends are refused
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage retention status --json")]
pub(super) struct Status {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Status {
    pub(super) fn run(self, reports: &Reports) -> anyhow::Result<()> {
        reports.print_each(
            admin::STATUS,
            self.json,
            |_| {},
            |_, status| Self::print(status),
        )
    }

    fn print(status: &admin::Status) -> anyhow::Result<()> {
        let sends = match &status.refusal {
            Some(refusal) => format!("REFUSED: {refusal}"),
            None => "accepted".to_owned(),
        };
        // A refusal ends with the obstacle.
        let obstacle = status.obstacle.clone().filter(|it| !sends.ends_with(it));
        let disk = format!(
            "{}% full: {} used, {} free",
            status.used_percent,
            human_bytes(status.used_bytes),
            human_bytes(status.free_bytes)
        );
        let lines = [
            ("sends", Some(sends)),
            ("held back", obstacle),
            ("store", Some(status.store.clone())),
            ("disk", Some(disk)),
            ("log", Some(log(status))),
            ("kept", Some(kept(status))),
            ("window", Some(text::window(status.window.as_ref()))),
            ("trash", Some(trash(status))),
            ("lost", Some(lost(status))),
        ];
        let lines: String = lines
            .into_iter()
            .filter_map(|(label, line)| Some(format!("{label:<11}{}\n", escape(line?))))
            .collect();
        output::print(&format!("{lines}\n{}", text::limits(&status.limits)))
    }
}

fn log(status: &admin::Status) -> String {
    let files = counted(status.log_files as u64, "file");
    let mut line = format!("{} in {files}", human_bytes(status.log_bytes));
    if let Some(oldest) = status.oldest_message {
        let age = text::between(oldest, Timestamp::now());
        line += &format!(", the oldest message {age} old");
    }
    line
}

fn kept(status: &admin::Status) -> String {
    let mut line = format!("for {} h", status.reserved_seconds / 3600);
    if status.retain_unconsumed {
        line += " and until read (retainUnconsumed)";
    }
    if let Some(cap) = status.retention_bytes {
        line += &format!(", within {} (retentionBytes)", human_bytes(cap));
    }
    line
}

fn trash(status: &admin::Status) -> String {
    match (status.trash_files, status.trash_bytes) {
        (0, 0) => "empty".to_owned(),
        (_, bytes) => format!("{} still to be freed", human_bytes(bytes)),
    }
}

fn lost(status: &admin::Status) -> String {
    match status.lost_messages {
        0 => "nothing".to_owned(),
        messages => format!(
            "{}; see `ullage retention losses`",
            counted(messages, "unread message")
        ),
    }
}
