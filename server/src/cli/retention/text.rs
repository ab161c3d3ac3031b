//! The tables and phrases that the actions share.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::admin::retention::{Deletion, Limit, Loss, Window};
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{Table, counted, escape, human_bytes, human_duration};

/// A longer list would push the losses off the screen.
const MAX_FILES_SHOWN: usize = 20;

pub(super) fn local(time: Timestamp) -> String {
    let time = time.to_zoned_datetime(TimeZone::system());
    time.strftime("%F %R %Z").to_string()
}

/// The broker's clock may differ from this one, so the order is not relied on.
pub(super) fn between(earlier: Timestamp, later: Timestamp) -> String {
    let seconds = (later.as_second() - earlier.as_second()).max(1);
    seconds_text(seconds as u64)
}

pub(super) fn seconds_text(seconds: u64) -> String {
    match seconds {
        0 => "0s".to_owned(),
        _ => human_duration(Duration::from_secs(seconds)),
    }
}

pub(super) fn window(window: Option<&Window>) -> String {
    let now = Timestamp::now();
    match window {
        None => "none, because deleteWhen is empty".to_owned(),
        Some(Window { start, end }) if *start <= now => format!("open until {}", local(*end)),
        Some(Window { start, end }) => format!(
            "{} (in {}), for {}",
            local(*start),
            between(now, *start),
            between(*start, *end)
        ),
    }
}

pub(super) fn group(loss: &Loss) -> &str {
    loss.group.as_deref().unwrap_or("(no group)")
}

pub(super) fn messages(losses: &[Loss]) -> u64 {
    losses.iter().map(|loss| loss.messages).sum()
}

pub(super) fn limits(limits: &[Limit]) -> String {
    let mut table = Table::new([Left("LIMIT"), Left("THEN"), Left("REACHED"), Left("KEY")]);
    for limit in limits {
        let at = match limit.used_percent {
            Some(percent) => format!("{percent}% used"),
            None => format!("{} free", human_bytes(limit.min_free_bytes)),
        };
        let reached = match limit.reached_in_seconds {
            _ if limit.passed => "NOW".to_owned(),
            Some(seconds) => format!("in {}", seconds_text(seconds)),
            None if !limit.forecast_known => "not known yet".to_owned(),
            None => "not in 90 days".to_owned(),
        };
        table.push([&at, &limit.action.effect(), &reached, &limit.key]);
    }
    table.take_lines()
}

/// Gives a phrase such as `3 files (3.0 GiB)`.
pub(super) fn amount(deletion: &Deletion) -> String {
    let files = counted(deletion.files.len() as u64, "file");
    format!("{files} ({})", human_bytes(deletion.bytes))
}

/// The files, who loses what with them, and what is held back. Each part begins with an empty line.
pub(super) fn details(deletion: &Deletion) -> String {
    let mut text = String::new();
    if !deletion.files.is_empty() {
        text += &format!("\n{}\n{}", files(deletion), unread(&deletion.losses));
    }
    if let Some(obstacle) = &deletion.obstacle {
        text += &format!("\nHeld back: {}.\n", escape(obstacle));
    }
    text
}

fn files(Deletion { files, .. }: &Deletion) -> String {
    let mut table = Table::new([
        Left("FILE"),
        Right("SIZE"),
        Left("NEWEST MESSAGE"),
        Left("REASON"),
    ]);
    for file in files.iter().take(MAX_FILES_SHOWN) {
        let (size, newest) = (human_bytes(file.bytes), local(file.newest_message));
        table.push([&file.name, &size, &newest, &file.reason]);
    }
    match files.len().saturating_sub(MAX_FILES_SHOWN) {
        0 => table.take_lines(),
        more => format!("{}and {more} more; --json lists them\n", table.take_lines()),
    }
}

/// Sums the losses by group and topic, and puts the largest first.
fn unread(losses: &[Loss]) -> String {
    if losses.is_empty() {
        return "No group loses an unread message.\n".to_owned();
    }
    let mut totals = BTreeMap::<_, u64>::new();
    for loss in losses {
        *totals.entry((group(loss), &loss.topic)).or_default() += loss.messages;
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, messages)| std::cmp::Reverse(messages));
    let mut table = Table::new([Left("GROUP"), Left("TOPIC"), Right("LOSES UNREAD")]);
    for ((group, topic), messages) in totals {
        table.push([&group, topic, &messages]);
    }
    table.take_lines()
}
