//! One group: for each topic, every finding with its remedy, and then its brokers, queues and members.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::figures::{count, local};
use super::frame::{self, Frame};
use super::parts::{message_link, remedy, tone, verdict};
use super::place::Place;
use super::{backlogs, brokers, letters, queues};
use crate::admin::lag::{Finding, Lag, Severity};
use crate::config::Settings;
use crate::http::cluster::Cluster;
use crate::shell;

const MAX_TOPICS: usize = 20;

pub(in crate::http) fn group(
    settings: &Settings,
    place: &Place,
    group: &str,
    cluster: &Cluster,
) -> String {
    let mut rows = Vec::from_iter(&cluster.backlogs);
    rows.sort_by_key(|it| Reverse((it.finding.severity, it.counts.backlog)));
    let has_letters = cluster.summaries().any(|(_, it)| it.letters.not_resent > 0);
    let state = match frame::state(&cluster.notices, &cluster.backlogs, "All is well") {
        (Severity::Ok, _) if has_letters => (Severity::Warning, "Has dead letters".to_owned()),
        (Severity::Ok, _) if rows.is_empty() => (Severity::Warning, "Reads nothing".to_owned()),
        state => state,
    };
    let frame = Frame {
        settings,
        place,
        title: group,
        state: Some(state),
        notices: &cluster.notices,
    };
    frame.around(html! {
        (brokers::left_out(cluster))
        @if rows.is_empty() {
            section #nothing { p.empty { "No group of this name reads a topic. The overview lists those that do." } }
        }
        @for lag in rows.iter().take(MAX_TOPICS) { (topic(lag)) }
        @if rows.len() > MAX_TOPICS {
            p #more .quiet { "And " (rows.len() - MAX_TOPICS) " more: " (remedy(&shell::ullage("group show", &[group], ""))) }
        }
        (letters::section(group, cluster))
    })
}

fn topic(lag: &Lag) -> Markup {
    let figures = backlogs::HEADINGS.into_iter().zip(backlogs::figures(lag));
    html! {
        section id={ "topic-" (lag.topic) } {
            h2.name {
                (lag.topic)
                @if let Some(filter) = lag.filter.as_ref().filter(|it| *it != "*") { span.path.quiet { " filtered by " code { (filter) } } }
            }
            dl.figures {
                @for (name, figure) in figures {
                    @if let Some(figure) = figure { div { dt { (name) } dd { (figure) } } }
                }
                @if lag.counts.done > 0 { div { dt { "Done, not committed" } dd { (count(lag.counts.done)) } } }
            }
            @for it in lag.findings() { (finding(it)) }
            @match (lag.next_loss, lag.oldest_expires) {
                (Some(loss), _) => p.quiet { "Retention takes " (count(loss.messages)) " of these at " (local(loss.time, "%F %R %Z")) "." },
                (None, Some(time)) => p.quiet { "The oldest waiting message is kept until " (local(time, "%F %R %Z")) ", if the disk has room." },
                (None, None) => {}
            }
            (queues::by_broker(lag))
            (queues::by_queue(lag))
            (queues::by_member(lag))
        }
    }
}

fn finding(finding: &Finding) -> Markup {
    html! {
        div.finding.(tone(finding.severity)) {
            p {
                (verdict(finding.severity, finding.verdict)) " " strong { (finding.summary) }
                @if let Some(id) = &finding.message_id { " " (message_link(id, "See the message")) }
            }
            @if !finding.evidence.is_empty() {
                ul.quiet { @for line in &finding.evidence { li { (line) } } }
            }
            @if let Some(text) = &finding.remedy { p.remedy { (remedy(text)) } }
        }
    }
}
