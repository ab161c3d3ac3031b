//! The pieces that every section is made of. Words say all that colours do.

use maud::{Markup, html};

use super::place::Place;
use crate::admin::lag::{Severity, Verdict};
use crate::shell::is_one_command;

pub(super) fn tone(severity: Severity) -> &'static str {
    match severity {
        Severity::Ok => "good",
        Severity::Warning => "warn",
        Severity::Critical => "bad",
    }
}

pub(super) fn pill(severity: Severity, text: &str) -> Markup {
    html! { span.pill.(tone(severity)) { (text) } }
}

pub(super) fn verdict(severity: Severity, verdict: Verdict) -> Markup {
    pill(severity, &verdict.to_string().replace('-', " "))
}

pub(super) fn tile(name: &str, figure: &str, unit: &str, note: &str) -> Markup {
    html! {
        div {
            dt { (name) }
            dd { b { (figure) } " " (unit) }
            dd.quiet { (note) }
        }
    }
}

pub(super) fn headings(names: &[&str]) -> Markup {
    html! { @for name in names { th.number { (name) } } }
}

/// On a narrow screen each figure has its heading beside it, and those that say nothing are left out.
pub(super) fn cells<const N: usize>(names: [&str; N], figures: [Option<String>; N]) -> Markup {
    html! {
        @for (name, figure) in names.into_iter().zip(figures) {
            @let is_nil = figure.as_deref().is_none_or(|it| it == "0" && name != "Backlog");
            td.number.nil[is_nil] data-label=(name) { (figure.as_deref().unwrap_or("–")) }
        }
    }
}

pub(super) fn message_link(id: &str, text: &str) -> Markup {
    html! { a href=(Place::message(id).href()) { (text) } }
}

/// Commands stand between backticks, in a remedy and in no other text.
pub(super) fn remedy(text: &str) -> Markup {
    html! {
        @for (number, part) in text.split('`').enumerate() {
            @if number % 2 == 0 { (part) } @else { (command(part)) }
        }
    }
}

pub(super) fn command(text: &str) -> Markup {
    html! {
        span.command {
            code { (text) }
            @if is_one_command(text) { button.copy type="button" aria-label={ "Copy " (text) } {} }
        }
    }
}
