//! Who leads, and how far behind each follower is.

use maud::{Markup, html};

use super::parts::pill;
use crate::admin::lag::Severity;
use crate::admin::replication::{Follower, Status};
use crate::human::human_bytes;

pub(super) fn section(status: &Status) -> Markup {
    if status.is_leader && status.epoch == 0 && status.followers.is_empty() {
        return html! {};
    }
    html! {
        section #replicas {
            h2 { "Replicas" }
            p {
                @match &status.leader {
                    _ if status.is_leader => "This broker leads",
                    Some(leader) => { "This broker follows " strong { (leader) } },
                    None => "This broker has no leader",
                }
                @if status.epoch > 0 { ", in epoch " (status.epoch) }
                "."
                @if !status.is_leader { " Backlogs and traffic are on the leader's page." }
            }
            @if !status.followers.is_empty() {
                table {
                    thead { tr { th { "Follower" } th.number { "Behind by" } th.verdict { "State" } } }
                    tbody { @for follower in &status.followers { (row(follower)) } }
                }
            }
        }
    }
}

fn row(follower: &Follower) -> Markup {
    let (tone, state) = match follower.lag_bytes {
        None => (Severity::Critical, "away"),
        Some(_) if follower.in_sync => (Severity::Ok, "in sync"),
        Some(_) => (Severity::Warning, "catching up"),
    };
    html! {
        tr {
            td.name { strong { (follower.address) } }
            td.number data-label="Behind by" { (follower.lag_bytes.map_or("–".into(), human_bytes)) }
            td.verdict { (pill(tone, state)) }
        }
    }
}
