//! The ledger of what left unread.

use ullage_engine::retention::Reason;

use super::text;
use crate::admin::retention::{self as admin, Loss};
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{self, Table, counted};
use crate::cli::reports::Reports;

/// List the messages that were lost unread, oldest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage retention losses --group billing --json")]
pub(super) struct Losses {
    /// Only this group
    #[arg(short, long)]
    group: Option<String>,
    /// Only this topic
    #[arg(short, long)]
    topic: Option<String>,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Losses {
    pub(super) fn run(self, reports: &Reports) -> anyhow::Result<()> {
        let is_wanted = |loss: &Loss| {
            (self.group.is_none() || loss.group == self.group)
                && self.topic.as_ref().is_none_or(|topic| loss.topic == *topic)
        };
        let statuses = match self.json {
            true => Vec::new(),
            false => reports.survey::<admin::Status>(admin::STATUS)?.reports,
        };
        let select = |losses: &mut Vec<Loss>| losses.retain(is_wanted);
        reports.print_each(admin::LOSSES, self.json, select, |broker, losses| {
            let status = statuses.iter().find(|(name, _)| name == broker);
            self.print(losses, status.map(|(_, status)| status))
        })
    }

    fn print(&self, losses: &[Loss], status: Option<&admin::Status>) -> anyhow::Result<()> {
        if losses.is_empty() {
            let is_narrowed = self.group.is_some() || self.topic.is_some();
            output::note(
                match is_narrowed && status.is_some_and(|it| it.lost_messages > 0) {
                    true => "No loss matches, but there are others: leave out --group and --topic.",
                    false => "Nothing has left unread.",
                },
            );
        } else {
            output::print(&table(losses))?;
            let total = counted(text::messages(losses), "unread message");
            let is_forced = losses.iter().any(|it| it.reason == Reason::ForcedFailover);
            let unknown = if is_forced {
                ", and any that a forced failover cost"
            } else {
                ""
            };
            output::note(format_args!("{total} in all{unknown}."));
        }
        if let Some(status) = status.filter(|it| it.forgotten_messages > 0) {
            output::note(format_args!(
                "The ledger is full. Entries of {} gave way to newer ones, and are only counted.",
                counted(status.forgotten_messages, "message")
            ));
        }
        Ok(())
    }
}

fn table(losses: &[Loss]) -> String {
    let mut table = Table::new([
        Left("WHEN"),
        Left("GROUP"),
        Left("TOPIC"),
        Right("QUEUE"),
        Right("FROM"),
        Right("UP TO"),
        Right("MESSAGES"),
        Left("REASON"),
    ]);
    for loss in losses {
        let known = |number: u64| match loss.reason {
            Reason::ForcedFailover => "?".to_owned(),
            _ => number.to_string(),
        };
        table.push([
            &text::local(loss.time),
            &text::group(loss),
            &loss.topic,
            &loss.queue,
            &loss.from,
            &known(loss.to),
            &known(loss.messages),
            &reason(loss),
        ]);
    }
    table.take_lines()
}

fn reason(loss: &Loss) -> String {
    let by = loss.by.iter().map(|by| format!(", by {by}"));
    let waited_in = loss.waited_in.iter().map(|it| format!(", waiting in {it}"));
    String::from_iter(
        [loss.reason.to_string()]
            .into_iter()
            .chain(by)
            .chain(waited_in),
    )
}
