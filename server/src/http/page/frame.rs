//! What surrounds every view: the header with the state of things, the notices and the footer.
//!
//! An element with `data-parts` is refreshed child by child, so each of its children needs an id.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use maud::{DOCTYPE, Markup, html};

use super::figures::{local, seconds};
use super::parts::{remedy, tone};
use super::place::Place;
use crate::admin::lag::{Lag, Severity};
use crate::admin::summary::Notice;
use crate::clock::{self, civil};
use crate::config::Settings;
use crate::human::counted;

const REFRESH_SECONDS: u32 = 5;
const MAX_NOTICES: usize = 8;
/// A vessel that is not quite full.
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
                    %3Crect x='3' y='1' width='10' height='14' rx='3' fill='none' stroke='%23397fd6' stroke-width='1.5'/%3E\
                    %3Crect x='5' y='7' width='6' height='6' rx='1.2' fill='%23397fd6'/%3E%3C/svg%3E";

/// Each has the name of its broker, if that needs saying. The gravest comes first.
pub(super) type Notices = [(Option<String>, Notice)];

pub(super) struct Frame<'a> {
    pub(super) settings: &'a Settings,
    pub(super) place: &'a Place,
    pub(super) title: &'a str,
    /// A view without a state is not refreshed.
    pub(super) state: Option<(Severity, String)>,
    pub(super) notices: &'a Notices,
}

/// The gravest notice speaks for the page, unless a group is worse off.
pub(super) fn state(notices: &Notices, backlogs: &[Lag], when_well: &str) -> (Severity, String) {
    let of_groups = backlogs.iter().map(|it| it.finding.severity).max();
    let of_groups = of_groups.unwrap_or(Severity::Ok);
    match notices.first() {
        Some((_, it)) if it.severity >= of_groups.max(Severity::Warning) => {
            (it.severity, it.title.clone())
        }
        _ if of_groups == Severity::Ok => (Severity::Ok, when_well.to_owned()),
        _ => (of_groups, "Needs attention".to_owned()),
    }
}

impl Frame<'_> {
    pub(super) fn around(&self, sections: Markup) -> String {
        let Self {
            settings,
            place,
            state,
            ..
        } = self;
        let is_live = state.is_some() && place.paused.is_none();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    @if is_live { noscript { meta http-equiv="refresh" content=(REFRESH_SECONDS * 2); } }
                    title { @if let Some((_, state)) = state { (state) " · " } (self.title) " · Ullage" }
                    link rel="icon" href=(ICON);
                    link rel="stylesheet" href="status.css";
                    script type="module" src="refresh.js" {}
                }
                body data-parts data-refresh=[is_live.then_some(REFRESH_SECONDS)] data-broker=(settings.broker_name) {
                    (self.header())
                    p #silence .notice.bad role="alert" hidden {}
                    main #main data-parts { (self.list_notices()) (sections) }
                    (self.footer())
                }
            }
        };
        page.into_string()
    }

    fn header(&self) -> Markup {
        let (settings, place) = (self.settings, self.place);
        let flush = if settings.sync_flush {
            "SYNC_FLUSH"
        } else {
            "ASYNC_FLUSH"
        };
        let current = |is_here: bool| is_here.then_some("page");
        html! {
            header #top {
                img src=(ICON) alt="" width="40" height="40";
                div {
                    h1 { (self.title) }
                    p.quiet {
                        (settings.broker_name) " in " (settings.cluster_name) " · Ullage " (env!("CARGO_PKG_VERSION"))
                        " · " (flush) " · up " (seconds(clock::steady().as_secs()))
                    }
                }
                nav {
                    a href="." aria-current=[current(place.group.is_none() && place.find.is_none())] { "Overview" }
                    a href=(Place::message("").href()) aria-current=[current(place.find.is_some())] { "Find a message" }
                }
                @if let Some((severity, state)) = &self.state { p #state .pill.(tone(*severity)) { (state) } }
            }
        }
    }

    fn list_notices(&self) -> Markup {
        let more = self.notices.len().saturating_sub(MAX_NOTICES);
        html! {
            @for (broker, it) in self.notices.iter().take(MAX_NOTICES) { (notice(broker.as_deref(), it)) }
            @if more > 0 {
                p #more-notices .quiet { "And " (counted(more as u64, "lesser notice")) "." }
            }
        }
    }

    fn footer(&self) -> Markup {
        let toggled = Place {
            paused: self.place.paused.is_none().then(String::new),
            ..self.place.clone()
        };
        html! {
            footer #foot .quiet {
                "As of " (local(civil(clock::now().wall), "%F %T %Z")) " · "
                @if self.state.is_some() {
                    @match self.place.paused {
                        Some(_) => { "paused · " a href=(toggled.href()) { "Resume" } }
                        None => { "refreshed every " (REFRESH_SECONDS) " s · " a href=(toggled.href()) { "Pause" } }
                    }
                    " · "
                }
                a href="metrics" { "Metrics" }
            }
        }
    }
}

/// A browser remembers a dismissed notice by its id, so one that changes comes back.
fn notice(broker: Option<&str>, notice: &Notice) -> Markup {
    let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((
        broker,
        &notice.title,
        &notice.detail,
    ));
    let is_news = notice.severity == Severity::Ok;
    html! {
        div.notice.(if is_news { "plain" } else { tone(notice.severity) }) id={ "notice-" (id) } {
            p {
                strong { @if let Some(broker) = broker { (broker) ": " } (notice.title) "." } " " (notice.detail) " "
                @if let Some(text) = &notice.remedy { (remedy(text)) " " }
                @if let Some(group) = &notice.group { a href=(Place::group(group).href()) { "See the group" } }
            }
            @if is_news { button.dismiss type="button" { "Dismiss" } }
        }
    }
}
