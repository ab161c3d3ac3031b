//! `ullage lag`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use super::output::Column::{Left, Right};
use super::output::{self, Colour, Table, counted, human_duration};
use super::reasons::wrapped;
use super::reports::Reports;
use super::time;
use crate::admin::lag::{self as admin, Finding, Severity, Verdict};
use crate::fleet::{Silence, weigh};
use crate::human::figure;

const EXAMPLES: &str = "\
Examples:
  ullage lag                          Every group's backlog, with a verdict
  ullage lag -n mq1:9876              The same over all brokers, weighed together
  ullage lag billing --queues         One group, queue by queue
  ullage lag billing --drain-in 5m    What it takes to be done in five minutes
  ullage lag --watch                  Keep looking

It exits with 0 if all is well, 1 for a warning, 2 if something is critical, and 3 if it cannot tell.
With -n, a broker that gives no report makes that 3, unless something is critical.";

const UNKNOWN: u8 = 3;
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show each group's true backlog, why it exists and what to do
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Lag {
    /// Only this group
    group: Option<String>,
    /// Only this topic
    #[arg(short, long)]
    topic: Option<String>,
    /// List each queue too
    #[arg(short, long)]
    queues: bool,
    /// The time in which a backlog ought to be gone
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = time::duration)]
    drain_in: Duration,
    /// Look again every two seconds, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// Print a JSON list; with --watch, one on each line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reports: Reports,
}

impl Lag {
    pub(super) fn run(self) -> ExitCode {
        let mut seen = BTreeSet::new();
        loop {
            let mut silent = Vec::new();
            let rows = self.fetch(&mut seen, &mut silent);
            if self.watch && !self.json {
                let gap = if io::stdout().is_terminal() {
                    CLEAR_SCREEN
                } else {
                    "\n"
                };
                let _ = output::print(gap);
            }
            let severities = rows.iter().flatten().map(|row| row.finding.severity);
            let worst = severities.max().unwrap_or(Severity::Ok) as u8;
            let code = match rows.and_then(|rows| self.print(&rows)) {
                Ok(()) => worst,
                Err(error) if output::is_closed_pipe(&error) => return worst.into(),
                Err(error) => {
                    output::note(format_args!("error: {error:#}"));
                    UNKNOWN
                }
            };
            let code = match Reports::name_silent(&silent) {
                Err(error) => {
                    output::note(format_args!("error: {error:#}"));
                    if code == Severity::Critical as u8 {
                        code
                    } else {
                        UNKNOWN
                    }
                }
                Ok(()) => code,
            };
            // A broker that is restarting is worth watching too.
            if !self.watch {
                return code.into();
            }
            std::thread::sleep(WATCH_INTERVAL);
        }
    }

    /// A broker that was `seen` in an earlier look is `silent` once the name server has dropped it.
    fn fetch(
        &self,
        seen: &mut BTreeSet<String>,
        silent: &mut Vec<(String, Silence)>,
    ) -> anyhow::Result<Vec<admin::Lag>> {
        let query = admin::Query {
            group: self.group.as_deref().map(Into::into),
            queues: self.queues,
            members: self.reports.covers_all(),
            drain_in: self.drain_in,
        };
        let mut rows: Vec<admin::Lag> = match self.reports.one_broker() {
            Some(api) => api.get(&query.path())?,
            None => {
                let survey = self.reports.survey(&query.path())?;
                let listed = BTreeSet::from_iter(survey.names().map(str::to_owned));
                let gone = seen
                    .difference(&listed)
                    .map(|it| (it.clone(), Silence::Gone));
                silent.extend(survey.silent.into_iter().chain(gone));
                seen.extend(listed);
                weigh(survey.reports, self.drain_in, silent.is_empty())
            }
        };
        rows.retain(|row| self.topic.as_ref().is_none_or(|it| *it == row.topic));
        // A monitor with a misspelt name must not report that all is well.
        anyhow::ensure!(
            !rows.is_empty() || self.group.is_none() && self.topic.is_none(),
            "{} reads {} on {}; `ullage lag` lists those that do",
            self.group
                .as_ref()
                .map_or("no group".into(), |it| format!("no group {it:?}")),
            self.topic
                .as_ref()
                .map_or("anything".into(), |it| format!("{it:?}")),
            self.place()
        );
        Ok(rows)
    }

    fn place(&self) -> &'static str {
        match self.reports.covers_all() {
            true => "the brokers that answer",
            false => "this broker",
        }
    }

    fn print(&self, rows: &[admin::Lag]) -> anyhow::Result<()> {
        output::print(&match (self.json, rows) {
            (true, _) => output::json_line(&rows)?,
            (false, []) => format!("No group has read anything on {} yet.\n", self.place()),
            (false, _) => summary(rows) + &rows.iter().map(details).collect::<String>(),
        })
    }
}

fn summary(rows: &[admin::Lag]) -> String {
    let mut table = Table::new([
        Left("GROUP"),
        Left("TOPIC"),
        Right("BACKLOG"),
        Right("IN FLIGHT"),
        Right("FILTERED"),
        Right("EXPIRED"),
        Right("OLDEST"),
        Right("IN/S"),
        Right("OUT/S"),
        Right("DRAINS IN"),
        Left("VERDICT"),
    ]);
    for row in rows {
        let counts = row.counts;
        let drains = match row.never_drains() {
            true => "never".to_owned(),
            false => age(row.drain_seconds.filter(|_| counts.backlog > 0)),
        };
        table.push([
            &row.group,
            &row.topic,
            &estimate(counts.backlog, counts.sampled),
            &or_dash(counts.in_flight),
            &estimate(counts.filtered, counts.sampled),
            &counts.expired,
            &age(counts.oldest_seconds),
            &or_dash(row.rate_in.map(figure)),
            &or_dash(row.rate_out.map(figure)),
            &drains,
            &row.finding.verdict,
        ]);
    }
    let colours = [None]
        .into_iter()
        .chain(rows.iter().map(|it| colour(&it.finding)));
    let lines = table.take_lines();
    let painted = lines
        .lines()
        .zip(colours)
        .map(|(line, it)| output::paint(line, it) + "\n");
    let mut text: String = painted.collect();
    if rows.iter().any(|row| row.counts.sampled) {
        text += "~ marks an estimate: the backlog is so large that it was sampled.\n";
    }
    text
}

fn details(row: &admin::Lag) -> String {
    let mut text = String::new();
    for finding in row.findings().filter(|it| it.verdict != Verdict::Healthy) {
        let (verdict, severity) = (finding.verdict, finding.severity);
        let heading = output::escape(format!(
            "{} on {}: {verdict} ({severity})",
            row.group, row.topic
        ));
        text += &format!("\n{}\n", output::paint(&heading, colour(finding)));
        text += &wrapped("  ", &finding.summary);
        text.extend(finding.evidence.iter().map(|line| wrapped("    - ", line)));
        text.extend(
            finding
                .remedy
                .iter()
                .map(|line| wrapped("  Remedy: ", line)),
        );
    }
    if let Some(expires) = row.oldest_expires.filter(|_| !text.is_empty()) {
        let moment = |time: jiff::Timestamp| time.strftime("%F %T UTC").to_string();
        let line = match row.next_loss {
            Some(loss) => format!(
                "takes {} of it at {}.",
                counted(loss.messages, "message"),
                moment(loss.time)
            ),
            None => format!(
                "the oldest waiting message is kept until {}, if the disk has room.",
                moment(expires)
            ),
        };
        text += &wrapped("  Retention: ", &line);
    }
    if let Some(queues) = &row.queues {
        for queues in queues.chunk_by(|a, b| a.broker == b.broker) {
            let broker = queues[0].broker.as_ref().map(|it| format!(" of {it}"));
            let broker = broker.unwrap_or_default();
            let heading =
                output::escape(format!("{} on {}, by queue{broker}", row.group, row.topic));
            text += &format!("\n{heading}\n{}", queue_table(queues));
        }
    }
    text
}

fn queue_table(queues: &[admin::Queue]) -> String {
    let mut table = Table::new([
        Right("QUEUE"),
        Right("BACKLOG"),
        Right("IN FLIGHT"),
        Right("FILTERED"),
        Right("EXPIRED"),
        Right("OLDEST"),
        Right("COMMITTED"),
        Right("PULLED"),
        Right("END"),
        Left("CLIENT"),
        Left("LOCK"),
    ]);
    for queue in queues {
        let counts = queue.counts;
        table.push([
            &queue.queue,
            &estimate(counts.backlog, counts.sampled),
            &or_dash(counts.in_flight),
            &estimate(counts.filtered, counts.sampled),
            &counts.expired,
            &age(counts.oldest_seconds),
            &or_dash(queue.committed),
            &queue.pulled,
            &queue.end,
            &or_dash(queue.client.as_ref()),
            &or_dash(queue.lock_holder.as_ref()),
        ]);
    }
    table.take_lines()
}

fn colour(finding: &Finding) -> Option<Colour> {
    match finding.severity {
        Severity::Ok => None,
        Severity::Warning => Some(Colour::Yellow),
        Severity::Critical => Some(Colour::Red),
    }
}

fn estimate(count: u64, is_sampled: bool) -> String {
    format!("{}{count}", if is_sampled { "~" } else { "" })
}

fn age(seconds: Option<u64>) -> String {
    or_dash(seconds.map(|it| human_duration(Duration::from_secs(it.max(1)))))
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |it| it.to_string())
}
