//! The form that finds messages, and what it has found.

use maud::{Markup, html};
use ullage_engine::Timestamp;
use ullage_protocol::MessageId;

use super::figures::local;
use super::frame::Frame;
use super::parts::remedy;
use super::place::Place;
use crate::clock::civil;
use crate::config::Settings;
use crate::http::search::{Found, MAX_MESSAGES, Shown};
use crate::human::human_bytes;
use crate::names::DEAD_LETTER_PREFIX;
use crate::shell::ullage;

pub(in crate::http) fn messages(settings: &Settings, place: &Place, found: &Found) -> String {
    let [topic, text] =
        [&place.topic, &place.find].map(|it| it.as_deref().unwrap_or_default().trim());
    let by_hand = match topic {
        "" => text
            .parse::<MessageId>()
            .ok()
            .map(|_| ullage("message id", &[text], "")),
        _ => Some(ullage("message key", &[topic, text], "")),
    };
    let sign_in = Place {
        sign_in: Some(String::new()),
        ..place.clone()
    };
    let frame = Frame {
        settings,
        place,
        title: "Find a message",
        state: None,
        notices: &[],
    };
    frame.around(html! {
        section #search {
            form.find {
                label { "Id or key" input name="find" value=(text) required autofocus[text.is_empty()] spellcheck="false"; }
                label { "Topic" input name="topic" value=(topic) spellcheck="false"; }
                button { "Find" }
            }
            p.quiet { "The broker's id (offsetMsgId) needs no topic. A key does, and so does the producer's id (msgId)." }
            @if found.invites_sign_in {
                p { a href=(sign_in.href()) { "Sign in" } " with an access key and its secret to read the topics that it may." }
            }
        }
        @for gap in &found.gaps { p.notice.warn { (gap) } }
        @if !text.is_empty() && found.messages.is_empty() {
            section #nothing {
                p.empty {
                    @match by_hand {
                        Some(_) => "Nothing was found. A delayed or uncommitted message is found only once it is delivered.",
                        None => "That is no id of a broker's. Give the topic too.",
                    }
                }
            }
        }
        @for shown in &found.messages { (message(shown)) }
        @if let Some(command) = by_hand.filter(|_| !text.is_empty()) {
            p.quiet {
                @if found.messages.len() == MAX_MESSAGES { "These are the newest " (MAX_MESSAGES) ". " }
                "In a terminal: " (remedy(&command))
            }
        }
    })
}

fn message(shown: &Shown) -> Markup {
    let message = &shown.message;
    let time = |millis| local(civil(Timestamp(millis)), "%F %T%.3f %Z");
    html! {
        section.message {
            h2.name { code { (message.id()) } }
            dl.facts {
                dt { "Place" }
                dd {
                    (message.topic) " on " (shown.broker) ", queue " (message.queue_id) ", offset " (message.queue_offset)
                    @if let Some(group) = message.topic.strip_prefix(DEAD_LETTER_PREFIX) {
                        " · " a href={ (Place::group(group).href()) "#dead-letters" } { "All dead letters of " (group) }
                    }
                }
                dt { "Stored" } dd { (time(message.store_timestamp)) }
                @if shown.readable.is_ok() {
                    dt { "Sent" } dd { (time(message.born_timestamp)) " from " (message.born_host) }
                    dt { "Retries" } dd { (message.reconsume_times) }
                    @for (name, value) in message.properties() { dt { code { (name) } } dd { code { (value) } } }
                }
            }
            @match &shown.readable {
                Ok(()) => {
                    p.quiet {
                        "Body, " (human_bytes(shown.body_bytes as u64))
                        @if shown.is_packed { ", compressed as it is stored" }
                        @if shown.body_bytes > message.body.len() { "; these are its first " (human_bytes(message.body.len() as u64)) }
                    }
                    // A browser drops a line break that follows this tag.
                    pre { "\n" (visible(&message.body)) }
                }
                Err(why) => p.notice.plain { "Its body and its properties are hidden: " (why) "." },
            }
        }
    }
}

/// Controls, the marks that reorder text, and bytes that are not UTF-8 are written as escapes.
fn visible(body: &[u8]) -> String {
    let is_hidden = |it: char| {
        it.is_control() && !"\n\t".contains(it)
            || matches!(it, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    let mut text = String::new();
    for chunk in body.utf8_chunks() {
        for character in chunk.valid().chars() {
            match is_hidden(character) {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}
