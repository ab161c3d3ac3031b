//! The status page. It is rendered here and has no script; the template escapes all text.

mod backlogs;
mod chart;
mod disk;
mod figures;
mod replicas;
mod traffic;

use maud::{DOCTYPE, Markup, html};
use ullage_engine::retention::Reason;

use crate::admin::replication::Status;
use crate::broker::control::Overview;
use crate::broker::settings::LiveSettings;
use crate::clock::{self, civil};
use crate::config::Settings;
use crate::human::{counted, human_bytes};
use figures::{count, latency, local, rate};

pub(super) const STYLE: &str = include_str!("status.css");
pub(super) const POLICY: &str = "default-src 'none'; style-src 'self'; img-src data:; \
                                 base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const REFRESH_SECONDS: u32 = 10;
/// A vessel that is not quite full.
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
                    %3Crect x='3' y='1' width='10' height='14' rx='3' fill='none' stroke='%23397fd6' stroke-width='1.5'/%3E\
                    %3Crect x='5' y='7' width='6' height='6' rx='1.2' fill='%23397fd6'/%3E%3C/svg%3E";

/// How much attention something needs. Words always say it too, for those who cannot tell colours.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Tone {
    Good,
    Warn,
    Bad,
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }
}

struct Notice {
    tone: Tone,
    title: &'static str,
    detail: String,
}

pub(super) fn render(
    live: &LiveSettings,
    overview: &Overview,
    status: &Status,
    is_paused: bool,
) -> String {
    let mut notices = notices(overview);
    notices.extend(replicas::notices(status));
    let worst = notices
        .iter()
        .map(|notice| notice.tone)
        .chain([backlogs::worst(overview)])
        .max();
    let state = match worst {
        None | Some(Tone::Good) => (Tone::Good, "All is well"),
        Some(_) if overview.refusal.is_some() => (Tone::Bad, "Refusing sends"),
        Some(tone) => (tone, "Needs attention"),
    };
    let sections = html! {
        (summary(overview))
        (backlogs::section(overview))
        div.pair { (traffic::throughput(overview)) (traffic::send_latency(overview)) }
        (replicas::section(status))
        (disk::sections(overview))
    };
    let kind = counted(live.options.shards as u64, "shard");
    frame((&live.initial, &kind), state, &notices, sections, is_paused)
}

pub(super) fn render_follower(settings: &Settings, status: &Status, is_paused: bool) -> String {
    let notices = replicas::notices(status);
    let worst = notices.iter().map(|notice| notice.tone).max();
    let state = worst.map_or((Tone::Good, "Following"), |tone| (tone, "Needs attention"));
    frame(
        (settings, "follower"),
        state,
        &notices,
        replicas::section(status),
        is_paused,
    )
}

fn frame(
    (settings, kind): (&Settings, &str),
    (tone, state): (Tone, &str),
    notices: &[Notice],
    sections: Markup,
    is_paused: bool,
) -> String {
    let now = clock::now();
    let flush = if settings.sync_flush {
        "SYNC_FLUSH"
    } else {
        "ASYNC_FLUSH"
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if !is_paused { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                title { (state) " · " (settings.broker_name) " · Ullage" }
                link rel="icon" href=(ICON);
                link rel="stylesheet" href="status.css";
            }
            body {
                header {
                    img src=(ICON) alt="" width="40" height="40";
                    div {
                        h1 { (settings.broker_name) }
                        p.quiet {
                            (settings.cluster_name) " · Ullage " (env!("CARGO_PKG_VERSION"))
                            " · " (kind) " · " (flush)
                            " · up " (figures::seconds(now.steady.as_secs()))
                        }
                    }
                    p #state .pill.(tone.class()) { (state) }
                }
                main {
                    @for Notice { tone, title, detail } in notices {
                        p.notice.(tone.class()) role="alert" { strong { (title) } " " (detail) }
                    }
                    (sections)
                }
                footer.quiet {
                    "As of " (local(civil(now.wall), "%F %T %Z")) " · "
                    @if is_paused {
                        "paused · " a href="." { "Resume" }
                    } @else {
                        "reloads every " (REFRESH_SECONDS) " s · " a href="?paused" { "Pause" }
                    }
                    " · " a href="metrics" { "Metrics" }
                }
            }
        }
    };
    page.into_string()
}

fn notices(overview: &Overview) -> Vec<Notice> {
    let notice = |tone, title, detail: Option<String>| {
        Some(Notice {
            tone,
            title,
            detail: detail?,
        })
    };
    let status = overview.disk.as_ref().ok().map(|disk| &disk.status);
    // A refusal ends with the obstacle.
    let obstacle = status
        .and_then(|status| status.obstacle.clone())
        .filter(|_| overview.refusal.is_none());
    let findings = (overview.scrub_findings > 0).then(|| {
        let places = counted(overview.scrub_findings, "place");
        format!("The scrub found {places} since the start. The broker's log names the files; check the disk.")
    });
    let lost = Vec::from_iter(
        overview
            .lost
            .iter()
            // Whoever skipped these was shown their number, and meant it.
            .filter(|(reason, _)| !matches!(reason, Reason::Reset | Reason::GroupDeleted))
            .filter(|&(_, &lost)| lost > 0)
            .map(|(reason, &lost)| format!("{} ({reason})", count(lost))),
    );
    let lost = (!lost.is_empty()).then(|| {
        format!(
            "Since the start: {}. “ullage retention losses” lists them.",
            lost.join(", ")
        )
    });
    let notices = [
        notice(Tone::Bad, "Sends are refused:", overview.refusal.clone()),
        notice(
            Tone::Bad,
            "The disk cannot be surveyed:",
            overview.disk.as_ref().err().cloned(),
        ),
        notice(Tone::Bad, "The store has damage.", findings),
        notice(Tone::Warn, "Deletion is held back:", obstacle),
        notice(Tone::Warn, "Messages left unread.", lost),
    ];
    notices.into_iter().flatten().collect()
}

fn summary(overview: &Overview) -> Markup {
    let recent = overview.history.recent_latency();
    let flows = [
        ("In", overview.recently_sent),
        ("Out", overview.recently_delivered),
    ];
    html! {
        dl.tiles {
            @for (name, span) in flows {
                (tile(name, &rate(span.messages_per_second()), "msg/s", &format!("{}/s over the last minute", human_bytes(span.per_second(|flow| flow.bytes) as u64))))
            }
            @match recent.quantile(0.99).zip(recent.quantile(0.5)) {
                Some((p99, median)) => (tile("Send latency", &latency(p99), "p99", &format!("median {}", latency(median)))),
                None => (tile("Send latency", "–", "", "no send in the last minute")),
            }
            (backlogs::tile(overview))
            @if let Ok(disk) = &overview.disk {
                (tile("Disk", &format!("{}%", disk.status.used_percent), "used", &format!("{} free", human_bytes(disk.status.free_bytes))))
            }
        }
    }
}

fn tile(name: &str, figure: &str, unit: &str, note: &str) -> Markup {
    html! {
        div {
            dt { (name) }
            dd { b { (figure) } " " (unit) }
            dd.quiet { (note) }
        }
    }
}
