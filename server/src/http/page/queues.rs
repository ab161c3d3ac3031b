//! A group's backlog in one topic, taken apart by broker, by queue and by member.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::figures::{count, estimate, rate, seconds};
use super::parts::{cells, headings, message_link, remedy, verdict};
use crate::admin::lag::{Lag, Member, Queue};
use crate::human::figure;
use crate::shell;

const MAX_ROWS: usize = 32;

pub(super) fn by_broker(lag: &Lag) -> Markup {
    const HEADINGS: [&str; 4] = ["Backlog", "Oldest", "In/s", "Out/s"];
    html! {
        @if lag.brokers.len() > 1 {
            h3 { "Brokers" }
            table.cards {
                thead { tr { th { "Broker" } (headings(&HEADINGS)) th.verdict { "Seen alone" } } }
                @for it in &lag.brokers {
                    @let backlog = Some(estimate(it.counts.backlog, it.counts.sampled));
                    tbody { tr {
                        td.name { (it.broker) }
                        (cells(HEADINGS, [backlog, it.counts.oldest_seconds.map(seconds), it.rate_in.map(rate), it.rate_out.map(rate)]))
                        td.verdict { (verdict(it.severity, it.verdict)) }
                    } }
                }
            }
        }
    }
}

const QUEUE_HEADINGS: [&str; 7] = [
    "Backlog",
    "In flight",
    "Attempts",
    "Oldest",
    "Committed",
    "Pulled",
    "End",
];

pub(super) fn by_queue(lag: &Lag) -> Markup {
    let mut queues = Vec::from_iter(lag.queues.iter().flatten());
    let more = queues.len().saturating_sub(MAX_ROWS);
    queues.sort_by_key(|it| Reverse((it.counts.oldest_seconds, it.counts.backlog)));
    queues.truncate(MAX_ROWS);
    queues.sort_by_key(|it| (&it.broker, it.queue));
    html! {
        @if !queues.is_empty() {
            h3 { "Queues" }
            table.cards.queues {
                thead { tr { th { "Queue" } (headings(&QUEUE_HEADINGS)) th { "Client" } th.verdict { "Waits on" } } }
                @for it in queues { (queue(it)) }
            }
        }
        @if more > 0 {
            p.quiet { "And " (more) " more, which have waited less: " (remedy(&shell::ullage("group show", &[&lag.group], ""))) }
        }
    }
}

fn queue(queue: &Queue) -> Markup {
    let counts = &queue.counts;
    let figures = [
        Some(estimate(counts.backlog, counts.sampled)),
        counts.in_flight.map(count),
        queue.attempts.map(|it| it.to_string()),
        counts.oldest_seconds.map(seconds),
        queue.committed.map(|it| it.to_string()),
        Some(queue.pulled.to_string()),
        Some(queue.end.to_string()),
    ];
    html! {
        tbody { tr {
            td.name { "Queue " (queue.queue) @if let Some(broker) = &queue.broker { " " span.quiet { (broker) } } }
            (cells(QUEUE_HEADINGS, figures))
            td.text.nil[queue.client.is_none() && queue.lock_holder.is_none()] data-label="Client" {
                (queue.client.as_deref().unwrap_or("–"))
                @if let Some(holder) = &queue.lock_holder {
                    span.quiet { ", locked" @if queue.client.as_ref() != Some(holder) { " by " (holder) } }
                }
            }
            td.verdict { @if let Some(id) = &queue.oldest_id { (message_link(id, "First message")) } }
        } }
    }
}

const MEMBER_HEADINGS: [&str; 4] = ["Queues", "Threads", "Handler", "Last heard"];

pub(super) fn by_member(lag: &Lag) -> Markup {
    let members = lag.roster.as_ref().map_or(&[][..], |it| &it.clients);
    html! {
        @if !members.is_empty() {
            h3 { "Members" }
            table.cards.members {
                thead { tr { th { "Member" } (headings(&MEMBER_HEADINGS)) th { "Subscribes to" } } }
                @for it in members.iter().take(MAX_ROWS) { (member(it)) }
            }
        }
        @if members.len() > MAX_ROWS {
            @let all = format!("`mqadmin consumerConnection -g {}`", shell::word(&lag.group));
            p.quiet { "And " (members.len() - MAX_ROWS) " more: " (remedy(&all)) }
        }
    }
}

fn member(member: &Member) -> Markup {
    let figures = [
        Some(count(member.queues)),
        member.work.map(|it| it.threads.to_string()),
        member
            .work
            .and_then(|it| Some(format!("{} ms", figure(it.handler_ms?)))),
        Some(format!("{} ago", seconds(member.silent_seconds))),
    ];
    html! {
        tbody { tr {
            td.name { bdi { (member.id) } " " span.quiet { (member.address) } }
            (cells(MEMBER_HEADINGS, figures))
            td.text data-label="Subscribes to" {
                @match &member.filter {
                    Some(filter) => code { (filter) },
                    None => "other topics only",
                }
            }
        } }
    }
}
