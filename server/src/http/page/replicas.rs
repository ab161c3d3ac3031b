//! Who leads, and how far behind each follower is.

use maud::{Markup, html};

use super::{Notice, Tone};
use crate::admin::replication::{Follower, Status, stock_slave_warning};
use crate::human::{counted, human_bytes};

/// A shortage of replicas is not among these, since the notice of refused sends names it.
pub(super) fn notices(status: &Status) -> Vec<Notice> {
    let behind = status.followers.len() - status.followers_in_sync();
    let behind = (behind > 0).then(|| Notice {
        tone: Tone::Warn,
        title: "Copies are missing:",
        detail: format!(
            "new messages are not safe on {}.",
            counted(behind as u64, "follower")
        ),
    });
    let no_controller = (status.controllers_answer == Some(false)).then(|| Notice {
        tone: Tone::Bad,
        title: "There is no failover:",
        detail: "no majority of the controllers answers. See “ullage cluster status”.".into(),
    });
    let not_following = status.trouble.clone().filter(|_| !status.is_leader);
    let not_following = not_following.map(|detail| Notice {
        tone: Tone::Bad,
        title: "This replica is not up to date:",
        detail,
    });
    let stock_slaves = status.stock_slaves.iter().map(|address| Notice {
        tone: Tone::Bad,
        title: "A slave gets nothing:",
        detail: stock_slave_warning(address),
    });
    let others = [not_following, no_controller, behind].into_iter().flatten();
    Vec::from_iter(stock_slaves.chain(others))
}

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
        None => (Tone::Bad, "away"),
        Some(_) if follower.in_sync => (Tone::Good, "in sync"),
        Some(_) => (Tone::Warn, "catching up"),
    };
    html! {
        tr {
            td.name { strong { (follower.address) } }
            td.number data-label="Behind by" { (follower.lag_bytes.map_or("–".into(), human_bytes)) }
            td.verdict { span.pill.(tone.class()) { (state) } }
        }
    }
}
