//! A group's newest dead letters, over all brokers.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::figures::{count, local};
use super::parts::{message_link, pill, remedy};
use crate::admin::lag::Severity;
use crate::http::cluster::Cluster;
use crate::shell::ullage;

const MAX_SHOWN: usize = 10;

pub(super) fn section(group: &str, cluster: &Cluster) -> Markup {
    let all = || {
        cluster
            .summaries()
            .map(|(broker, it)| (broker, &it.letters))
    };
    let total: u64 = all().map(|(_, it)| it.count).sum();
    let not_resent: u64 = all().map(|(_, it)| it.not_resent).sum();
    let mut newest =
        Vec::from_iter(all().flat_map(|(broker, it)| it.newest.iter().map(move |it| (broker, it))));
    newest.sort_by_key(|(_, it)| Reverse(it.stored));
    let cure = format!(
        "Once the handler is mended, {} gives them to the group again. {} prints them all.",
        ullage("dlq resend", &[group], ""),
        ullage("dlq export", &[group], "")
    );
    html! {
        section #dead-letters {
            h2 {
                "Dead letters"
                @if total > 0 { span.path.quiet { " " (count(total)) ", of which " (count(not_resent)) " not resent" } }
            }
            @if total == 0 { p.quiet { "The group has none." } } @else {
                p.remedy { (remedy(&cure)) }
                table.cards {
                    thead { tr { th { "Message" } th { "Broker" } th { "Dead since" } th.verdict { "State" } } }
                    @for (broker, letter) in newest.iter().take(MAX_SHOWN) {
                        tbody { tr {
                            td.name { code { (message_link(&letter.id, &letter.id)) } }
                            td.text data-label="Broker" { (broker) }
                            td.text data-label="Dead since" { (local(letter.stored, "%F %T")) }
                            td.verdict {
                                @if letter.is_resent { (pill(Severity::Ok, "resent")) } @else { (pill(Severity::Warning, "not resent")) }
                            }
                        } }
                    }
                }
            }
        }
    }
}
