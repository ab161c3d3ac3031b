//! The disk with its limits, and the next deletion.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};

use super::figures::{self, count, local};
use super::parts::command;
use super::place::Place;
use crate::admin::retention::{Action, Limit, Plan, Status};
use crate::broker::control::{Disk, Overview};
use crate::clock::civil;
use crate::human::{counted, human_bytes, human_duration};

const MAX_LOSERS_SHOWN: usize = 6;

pub(super) fn sections(overview: &Overview) -> Markup {
    let Ok(Disk {
        status,
        plan,
        oldest_message,
    }) = &overview.disk
    else {
        return html! {};
    };
    html! {
        div #storage .pair {
            section #disk {
                h2 { "Disk " span.path.quiet { (status.store) } }
                (usage(status))
                table {
                    thead { tr { th { "Limit" } th { "Then" } th.number { "Reached" } } }
                    tbody { @for limit in &status.limits { (limit_row(limit)) } }
                }
            }
            section #deletion {
                h2 { "Next deletion" }
                dl.facts {
                    dt { "Window" }
                    dd { (window(plan, civil(overview.now.wall))) }
                    dt { "Deletes" }
                    dd {
                        (amount(plan))
                        @if let Some(time) = plan.begins_early() { ", from about " (local(time, "%a %R")) " because of a limit" }
                    }
                    dt { "Keeps" }
                    dd {
                        (counted(status.reserved_seconds / 3600, "hour")) " of messages"
                        @if status.retain_unconsumed { ", and all that is unread" }
                        @if let Some(cap) = status.retention_bytes { ", within " (human_bytes(cap)) }
                    }
                    dt { "Oldest" }
                    dd {
                        @match oldest_message {
                            Some(oldest) => { "stored " (human_duration(overview.now.wall.since(*oldest))) " ago" }
                            None => "the log is empty",
                        }
                    }
                    dt { "Grows by" }
                    dd {
                        @match plan.ingest_bytes_per_second {
                            Some(rate) => { (human_bytes(rate.saturating_mul(86_400))) " a day" }
                            None => "not known yet",
                        }
                    }
                }
                (losers(plan))
            }
        }
    }
}

fn usage(status: &Status) -> Markup {
    let total = (status.used_bytes + status.free_bytes).max(1);
    let percent = |bytes: u64| format!("{:.2}%", bytes.min(total) as f64 * 100.0 / total as f64);
    let own = status.log_bytes + status.trash_bytes;
    let other = status.used_bytes.saturating_sub(own);
    html! {
        svg.bar role="img" aria-label={ (status.used_percent) "% used" } {
            rect.free y="5" width="100%" height="18" {}
            rect.other y="5" width=(percent(status.used_bytes)) height="18" {}
            rect.second y="5" width=(percent(own)) height="18" {}
            rect.first y="5" width=(percent(status.log_bytes)) height="18" {}
            @for limit in &status.limits {
                @let x = percent(total.saturating_sub(limit.min_free_bytes));
                line.(class(limit.action)) x1=(x) x2=(x) y1="0" y2="28" {}
            }
        }
        p.legend.quiet {
            span.key.first { "log " (human_bytes(status.log_bytes)) }
            @if status.trash_bytes > 0 { span.key.second { "being freed " (human_bytes(status.trash_bytes)) } }
            span.key.other { "other " (human_bytes(other)) }
            span.key.free { "free " (human_bytes(status.free_bytes)) }
        }
    }
}

fn limit_row(limit: &Limit) -> Markup {
    let (class, then) = (class(limit.action), limit.action.effect());
    html! {
        tr {
            td title=(limit.key) {
                span.mark.(class) {
                    @match limit.used_percent {
                        Some(percent) => { (percent) "% used" }
                        None => { (human_bytes(limit.min_free_bytes)) " free" }
                    }
                }
            }
            td { (then) }
            td.number {
                @match limit.reached_in_seconds {
                    _ if limit.passed => span.pill.(class) { "now" },
                    Some(seconds) => { "in " (figures::seconds(seconds)) }
                    None if !limit.forecast_known => span.quiet { "not known yet" },
                    None => span.quiet { "not in 90 days" },
                }
            }
        }
    }
}

fn class(action: Action) -> &'static str {
    match action {
        Action::DeleteExpired | Action::DeleteRead => "plain",
        Action::DeleteUnexpired => "warn",
        Action::RefuseSends => "bad",
    }
}

fn window(plan: &Plan, now: Timestamp) -> String {
    match &plan.window {
        None => "none, because deleteWhen is empty".to_owned(),
        Some(window) if window.start <= now => format!("open until {}", local(window.end, "%R %Z")),
        Some(window) => format!(
            "{} to {}, in {}",
            local(window.start, "%a %R"),
            local(window.end, "%R %Z"),
            figures::seconds(window.start.as_second().abs_diff(now.as_second()))
        ),
    }
}

fn amount(
    Plan {
        deletion,
        duration_seconds,
        ..
    }: &Plan,
) -> String {
    let (files, bytes) = (
        counted(deletion.files.len() as u64, "file"),
        human_bytes(deletion.bytes),
    );
    match (deletion.files.len(), *duration_seconds) {
        (0, _) => "nothing".to_owned(),
        (_, 0) => format!("{files}, {bytes}"),
        (_, seconds) => format!("{files}, {bytes}, over about {}", figures::seconds(seconds)),
    }
}

fn losers(plan: &Plan) -> Markup {
    let mut totals = BTreeMap::<_, u64>::new();
    for loss in &plan.deletion.losses {
        *totals.entry((&loss.group, &loss.topic)).or_default() += loss.messages;
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, messages)| std::cmp::Reverse(messages));
    html! {
        @if totals.is_empty() {
            p.notice.good { "No group loses an unread message." }
        } @else {
            table {
                thead { tr { th { "Group" } th { "Topic" } th.number { "Would lose unread" } } }
                tbody {
                    @for ((group, topic), messages) in totals.iter().take(MAX_LOSERS_SHOWN) {
                        tr { td.name {
                            @match group {
                                Some(group) => a href=(Place::group(group).href()) { (group) },
                                None => "(no group)",
                            }
                        } td.name { (topic) } td.number { span.pill.warn { (count(*messages)) } } }
                    }
                }
            }
            @if totals.len() > MAX_LOSERS_SHOWN {
                p.quiet { "And " (totals.len() - MAX_LOSERS_SHOWN) " more: " (command("ullage retention plan")) }
            }
        }
    }
}
