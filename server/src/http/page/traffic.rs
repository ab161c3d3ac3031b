//! The last hour's throughput and latency.

use maud::{Markup, html};

use super::chart::{Line, chart};
use crate::broker::control::Overview;
use crate::broker::traffic::Point;

pub(super) fn throughput(overview: &Overview) -> Markup {
    let lines = [
        Line {
            name: "in",
            value: |point| Some(point.sent.messages_per_second()),
        },
        Line {
            name: "out",
            value: |point| Some(point.delivered.messages_per_second()),
        },
    ];
    html! {
        section #throughput {
            h2 { "Throughput" }
            (chart(overview, "messages a second", lines, "No traffic to plot. A point is added every 10 seconds."))
        }
    }
}

pub(super) fn send_latency(overview: &Overview) -> Markup {
    let lines = [
        Line {
            name: "median",
            value: |point| millis(point, 0.5),
        },
        Line {
            name: "p99",
            value: |point| millis(point, 0.99),
        },
    ];
    html! {
        section #latency {
            h2 { "Send latency" }
            (chart(overview, "milliseconds in the broker", lines, "No sends to plot."))
        }
    }
}

fn millis(point: &Point, share: f64) -> Option<f64> {
    Some(point.latency.quantile(share)?.as_secs_f64() * 1000.0)
}
