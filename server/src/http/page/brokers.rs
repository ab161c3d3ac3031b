//! A row for each broker of the cluster, whether it reports or not.

use maud::{Markup, html};

use super::figures::rate;
use super::parts::{cells, headings, pill};
use crate::admin::lag::Severity;
use crate::fleet::Silence;
use crate::http::cluster::{Cluster, Seen};

const HEADINGS: [&str; 4] = ["In/s", "Out/s", "Disk", "Version"];

pub(super) fn section(cluster: &Cluster, own_name: &str) -> Markup {
    html! {
        section #brokers {
            h2 { "Brokers" }
            table.cards {
                thead { tr { th { "Broker" } (headings(&HEADINGS)) th.verdict { "State" } } }
                @for (name, seen) in &cluster.brokers { (row(name, seen, name == own_name)) }
            }
        }
    }
}

fn row(name: &str, seen: &Seen, is_own: bool) -> Markup {
    let figures = seen.summary.as_ref().map_or([const { None }; 4], |it| {
        let disk = it.disk_percent.map(|percent| format!("{percent}%"));
        [
            Some(rate(it.rate_in)),
            Some(rate(it.rate_out)),
            disk,
            Some(it.version.clone()),
        ]
    });
    let state = match &seen.summary {
        Ok(_) if seen.severity == Severity::Ok => pill(Severity::Ok, "well"),
        Ok(_) => pill(seen.severity, "needs attention"),
        Err(Silence::Stock) => html! { span.pill.plain { "stock RocketMQ" } },
        Err(_) if seen.severity == Severity::Ok => html! { span.pill.plain { "no report" } },
        Err(_) => pill(seen.severity, "no report"),
    };
    html! {
        tbody {
            tr {
                td.name {
                    strong { (name) } " "
                    span.quiet { (seen.address.as_deref().unwrap_or_default()) @if is_own { " · this one" } }
                }
                (cells(HEADINGS, figures))
                td.verdict { (state) }
            }
            @if let Err(why) = &seen.summary { tr.why { td.quiet colspan="6" { "It " (why) "." } } }
        }
    }
}

/// Says whose figures are missing from those around it.
pub(super) fn left_out(cluster: &Cluster) -> Markup {
    html! {
        @if !cluster.left_out.is_empty() {
            p #left-out .notice.plain { "These figures leave out " strong { (cluster.left_out.join(", ")) } "." }
        }
    }
}
