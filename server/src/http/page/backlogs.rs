//! Each group's backlog with its verdicts: searched, sorted and a page at a time.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::brokers;
use super::figures::{count, estimate, rate, seconds};
use super::parts::{cells, headings, verdict};
use super::place::{Order, Place};
use crate::admin::lag::{Lag, Severity};
use crate::http::cluster::Cluster;
use crate::human::counted;
use crate::names::RETRY_PREFIX;

const ROWS_OF_PAGE: usize = 12;
const ORDERS: [(Order, &str, &str); 5] = [
    (Order::Verdict, "verdict", "Gravest first"),
    (Order::Backlog, "backlog", "Largest backlog"),
    (Order::Oldest, "oldest", "Oldest message"),
    (Order::Rate, "rate", "Busiest"),
    (Order::Name, "name", "By name"),
];
pub(super) const HEADINGS: [&str; 9] = [
    "Members",
    "Backlog",
    "In flight",
    "Filtered",
    "Expired",
    "Oldest",
    "In/s",
    "Out/s",
    "Drains in",
];

pub(super) fn section(place: &Place, cluster: &Cluster) -> Markup {
    let rows = chosen(place, &cluster.backlogs);
    let pages = rows.len().div_ceil(ROWS_OF_PAGE).max(1);
    let page = place.page.unwrap_or(1).clamp(1, pages);
    let turn = |page| {
        Place {
            page: Some(page),
            ..place.clone()
        }
        .href()
            + "#backlogs"
    };
    let troubled = rows
        .iter()
        .filter(|it| it.finding.severity != Severity::Ok)
        .count();
    html! {
        section #backlogs data-parts {
            div #choice .heading {
                h2 { "Backlogs" }
                form role="search" data-live {
                    input type="search" name="search" value=[&place.search] placeholder="Search" aria-label="Search the backlogs";
                    select name="sort" aria-label="Order" {
                        @for (order, value, name) in ORDERS {
                            option value=(value) selected[order == place.sort.unwrap_or_default()] { (name) }
                        }
                    }
                    @if place.paused.is_some() { input type="hidden" name="paused"; }
                    noscript { button { "Show" } }
                }
            }
            (brokers::left_out(cluster))
            @if rows.is_empty() {
                p #rows .empty { "No group matches." }
            } @else {
                table #rows .cards {
                    thead { tr { th { "Group and topic" } (headings(&HEADINGS)) th.verdict { "Verdict" } } }
                    @for lag in rows.iter().skip((page - 1) * ROWS_OF_PAGE).take(ROWS_OF_PAGE) { (row(lag)) }
                }
            }
            nav #pages .quiet {
                span { (counted(rows.len() as u64, "backlog")) @if troubled > 0 { ", " (troubled) " in trouble" } }
                @if page > 1 { a href=(turn(page - 1)) { "Previous" } }
                @if pages > 1 { span { "Page " (page) " of " (pages) } }
                @if page < pages { a href=(turn(page + 1)) { "Next" } }
            }
        }
    }
}

fn chosen<'a>(place: &Place, backlogs: &'a [Lag]) -> Vec<&'a Lag> {
    let search = place.search.as_deref().unwrap_or_default().to_lowercase();
    let is_wanted = |lag: &&Lag| {
        let verdicts = String::from_iter(
            lag.findings()
                .map(|it| format!(" {} {}", it.verdict, it.severity)),
        );
        let text = format!("{} {}{verdicts}", lag.group, lag.topic).to_lowercase();
        search.split_whitespace().all(|word| text.contains(word))
    };
    // Every group has a retry topic, and it is mostly empty.
    let is_idle_retry = |lag: &Lag| {
        lag.topic.starts_with(RETRY_PREFIX)
            && lag.counts.backlog == 0
            && lag.finding.severity == Severity::Ok
    };
    let mut rows = Vec::from_iter(
        backlogs
            .iter()
            .filter(|it| !is_idle_retry(it))
            .filter(is_wanted),
    );
    rows.sort_by_key(|it| (&it.group, &it.topic));
    match place.sort.unwrap_or_default() {
        Order::Verdict => rows.sort_by_key(|it| Reverse((it.finding.severity, it.counts.backlog))),
        Order::Backlog => rows.sort_by_key(|it| Reverse(it.counts.backlog)),
        Order::Oldest => rows.sort_by_key(|it| Reverse(it.counts.oldest_seconds)),
        Order::Rate => rows.sort_by(|a, b| {
            b.rate_in
                .unwrap_or(0.0)
                .total_cmp(&a.rate_in.unwrap_or(0.0))
        }),
        Order::Name => {}
    }
    rows
}

/// These go with the [`HEADINGS`].
pub(super) fn figures(lag: &Lag) -> [Option<String>; 9] {
    let counts = &lag.counts;
    let drains = lag
        .drain_seconds
        .filter(|_| counts.backlog > 0)
        .map(seconds);
    [
        Some(count(lag.members as u64)),
        Some(estimate(counts.backlog, counts.sampled)),
        counts.in_flight.map(count),
        Some(estimate(counts.filtered, counts.sampled)),
        Some(count(counts.expired)),
        counts.oldest_seconds.map(seconds),
        lag.rate_in.map(rate),
        lag.rate_out.map(rate),
        drains.or_else(|| lag.never_drains().then(|| "never".to_owned())),
    ]
}

fn row(lag: &Lag) -> Markup {
    let href = Place::group(&lag.group).href();
    html! {
        tbody {
            tr {
                td.name { a href=(href) { strong { (lag.group) } } " " span.quiet { (lag.topic) } }
                (cells(HEADINGS, figures(lag)))
                td.verdict { (verdict(lag.finding.severity, lag.finding.verdict)) }
            }
            @if lag.finding.severity != Severity::Ok {
                tr.why {
                    td colspan="11" {
                        p { (lag.finding.summary) " " a href=(href) { "What to do" } }
                        @for it in &lag.also { p { (verdict(it.severity, it.verdict)) " " (it.summary) } }
                    }
                }
            }
        }
    }
}
