//! Each group's backlog with its verdict, the gravest first.

use maud::{Markup, html};

use super::Tone;
use super::figures::{count, rate, seconds};
use crate::admin::lag::{Lag, Severity};
use crate::broker::control::Overview;
use crate::human::counted;
use crate::names::RETRY_PREFIX;

const MAX_SHOWN: usize = 25;

pub(super) fn worst(overview: &Overview) -> Tone {
    let tone = |backlogs: &Vec<Lag>| backlogs.first().map_or(Tone::Good, tone);
    overview.backlogs.as_ref().map_or(Tone::Warn, tone)
}

pub(super) fn tile(overview: &Overview) -> Markup {
    let Ok(backlogs) = &overview.backlogs else {
        return html! {};
    };
    let total = backlogs.iter().map(|lag| lag.counts.backlog).sum();
    let oldest = backlogs
        .iter()
        .filter_map(|lag| lag.counts.oldest_seconds)
        .max();
    let note = oldest.map_or("nothing waits".to_owned(), |age| {
        format!("the oldest is {} old", seconds(age))
    });
    super::tile("Backlog", &count(total), "msg", &note)
}

pub(super) fn section(overview: &Overview) -> Markup {
    html! {
        section #backlogs {
            h2 { "Backlogs" }
            @match &overview.backlogs {
                Err(why) => p.notice.warn { strong { "They cannot be counted:" } " " (why) },
                Ok(backlogs) if backlogs.is_empty() => p.empty { "No group reads a topic yet. Each appears here once it does." },
                Ok(backlogs) => (table(backlogs)),
            }
        }
    }
}

fn table(backlogs: &[Lag]) -> Markup {
    // Every group has a retry topic, and it is mostly empty.
    let is_idle_retry = |lag: &Lag| {
        lag.topic.starts_with(RETRY_PREFIX) && lag.counts.backlog == 0 && tone(lag) == Tone::Good
    };
    let shown = Vec::from_iter(backlogs.iter().filter(|lag| !is_idle_retry(lag)));
    html! {
        table {
            thead {
                tr {
                    th { "Group" } th { "Topic" }
                    @for heading in HEADINGS { th.number { (heading) } }
                    th.verdict { "Verdict" }
                }
            }
            @for lag in shown.iter().take(MAX_SHOWN) { (rows(lag)) }
        }
        @if shown.len() > MAX_SHOWN {
            p.quiet { "And " (counted((shown.len() - MAX_SHOWN) as u64, "lesser one")) ": " code { "ullage lag" } }
        }
    }
}

const HEADINGS: [&str; 7] = [
    "Members",
    "Backlog",
    "In flight",
    "Oldest",
    "In/s",
    "Out/s",
    "Drains in",
];

fn rows(lag: &Lag) -> Markup {
    let (counts, finding) = (&lag.counts, &lag.finding);
    let figures = [
        Some(count(lag.members as u64)),
        Some(format!(
            "{}{}",
            if counts.sampled { "≈ " } else { "" },
            count(counts.backlog)
        )),
        counts.in_flight.map(count),
        counts.oldest_seconds.map(seconds),
        lag.rate_in.map(rate),
        lag.rate_out.map(rate),
        lag.drain_seconds
            .filter(|_| counts.backlog > 0)
            .map(seconds),
    ];
    html! {
        tbody {
            tr {
                td.name { strong { (lag.group) } }
                td.name { (lag.topic) }
                @for (heading, figure) in HEADINGS.into_iter().zip(figures) {
                    td.number data-label=(heading) { (figure.as_deref().unwrap_or("–")) }
                }
                td.verdict { span.pill.(tone(lag).class()) { (finding.verdict.to_string().replace('-', " ")) } }
            }
            @if tone(lag) != Tone::Good {
                tr.why {
                    td colspan="10" {
                        p { (finding.summary) }
                        @if let Some(remedy) = &finding.remedy { p.quiet { (with_code(remedy)) } }
                        @if !finding.evidence.is_empty() {
                            ul.quiet { @for line in &finding.evidence { li { (line) } } }
                        }
                    }
                }
            }
        }
    }
}

/// Commands stand between backticks.
fn with_code(text: &str) -> Markup {
    html! {
        @for (number, part) in text.split('`').enumerate() {
            @if number % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

fn tone(lag: &Lag) -> Tone {
    match lag.finding.severity {
        Severity::Ok => Tone::Good,
        Severity::Warning => Tone::Warn,
        Severity::Critical => Tone::Bad,
    }
}
