//! The first view: the cluster at a glance, and then this broker's traffic and disk.

use maud::{Markup, html};

use super::figures::{count, latency, rate, seconds};
use super::frame::{self, Frame};
use super::parts::tile;
use super::place::Place;
use super::{backlogs, brokers, disk, replicas, traffic, welcome};
use crate::admin::lag::Counts;
use crate::admin::replication::Status;
use crate::broker::control::Overview;
use crate::broker::settings::LiveSettings;
use crate::config::Settings;
use crate::fleet::replica_notices;
use crate::http::cluster::Cluster;
use crate::human::{counted, human_bytes};

pub(in crate::http) fn home(
    live: &LiveSettings,
    place: &Place,
    cluster: &Cluster,
    overview: &Overview,
    status: &Status,
) -> String {
    let (settings, has_several) = (&live.initial, cluster.has_several());
    let has_traffic = overview.sent.iter().any(|(_, flow)| flow.messages > 0)
        || overview.delivered.iter().any(|(_, flow)| flow.messages > 0);
    let has_groups = !cluster.backlogs.is_empty() || !cluster.left_out.is_empty();
    let frame = Frame {
        settings,
        place,
        title: if has_several {
            &settings.cluster_name
        } else {
            &settings.broker_name
        },
        state: Some(frame::state(
            &cluster.notices,
            &cluster.backlogs,
            "All is well",
        )),
        notices: &cluster.notices,
    };
    frame.around(html! {
        @if has_traffic || has_groups { (tiles(settings, cluster, overview)) }
        @if has_several { (brokers::section(cluster, &settings.broker_name)) }
        @if has_groups { (backlogs::section(place, cluster)) } @else { (welcome::section(settings)) }
        @if has_several { h2 #own .divider { "This broker, " (settings.broker_name) } }
        @if has_traffic { div #traffic .pair { (traffic::throughput(overview)) (traffic::send_latency(overview)) } }
        (replicas::section(status))
        (disk::sections(overview))
    })
}

pub(in crate::http) fn follower(settings: &Settings, place: &Place, status: &Status) -> String {
    let notices = Vec::from_iter(replica_notices(status).into_iter().map(|it| (None, it)));
    let frame = Frame {
        settings,
        place,
        title: &settings.broker_name,
        state: Some(frame::state(&notices, &[], "Following")),
        notices: &notices,
    };
    frame.around(replicas::section(status))
}

fn tiles(settings: &Settings, cluster: &Cluster, overview: &Overview) -> Markup {
    let summaries = || cluster.summaries().map(|(_, it)| it);
    let flows = [
        (
            "In",
            summaries().map(|it| it.rate_in).sum(),
            overview.recently_sent,
        ),
        (
            "Out",
            summaries().map(|it| it.rate_out).sum(),
            overview.recently_delivered,
        ),
    ];
    let counts: Counts = cluster.backlogs.iter().map(|it| it.counts).sum();
    let oldest = (counts.oldest_seconds).map_or("nothing waits".into(), |it| {
        format!("the oldest is {} old", seconds(it))
    });
    let recent = overview.history.recent_latency();
    let here = |note: String| match cluster.has_several() {
        true => format!("on {}", settings.broker_name),
        false => note,
    };
    html! {
        dl #tiles .tiles {
            @for (name, messages, own) in flows {
                @let note = match cluster.has_several() {
                    true => format!("over {}", counted(summaries().count() as u64, "broker")),
                    false => format!("{}/s", human_bytes(own.per_second(|flow| flow.bytes) as u64)),
                };
                (tile(name, &rate(messages), "msg/s", &note))
            }
            (tile("Backlog", &count(counts.backlog), "msg", &oldest))
            @match recent.quantile(0.99).zip(recent.quantile(0.5)) {
                Some((p99, median)) => (tile("Send latency", &latency(p99), "p99", &here(format!("median {}", latency(median))))),
                None => (tile("Send latency", "–", "", &here("no send in the last minute".into()))),
            }
            @if let Ok(disk) = &overview.disk {
                (tile("Disk", &format!("{}%", disk.status.used_percent), "used", &here(format!("{} free", human_bytes(disk.status.free_bytes)))))
            }
        }
    }
}
