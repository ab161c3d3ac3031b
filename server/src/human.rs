//! Amounts as people read them, in commands, in the log and on the status page.

use std::fmt::Display;
use std::time::Duration;

pub(crate) use ullage_engine::human_duration;

/// A list in a sentence stops here.
pub(crate) const MAX_LISTED: usize = 5;

/// Gives `1 queue` or `2 queues`.
pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

pub(crate) fn human_bytes(bytes: u64) -> String {
    let (mut amount, mut unit) = (bytes as f64, "B");
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        // What would be rounded up to 1024.0 belongs to the next unit.
        if amount >= 1023.95 {
            (amount, unit) = (amount / 1024.0, larger);
        }
    }
    let decimals = usize::from(unit != "B");
    format!("{amount:.decimals$} {unit}")
}

/// A measured amount, to about three digits and with no idle zeros: `0.25`, `8`, `40.1`, `1250`.
pub(crate) fn figure(amount: f64) -> String {
    let scale = match amount {
        ..0.1 => 1000.0,
        ..10.0 => 100.0,
        ..100.0 => 10.0,
        _ => 1.0,
    };
    ((amount * scale).round() / scale).to_string()
}

/// As in `a, b and c`.
pub(crate) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let mut shown = Vec::from_iter(items.by_ref().take(MAX_LISTED).map(|it| it.to_string()));
    let last = match items.count() {
        0 => shown.pop().unwrap_or_default(),
        more => format!("{more} more"),
    };
    match shown.is_empty() {
        true => last,
        false => format!("{} and {last}", shown.join(", ")),
    }
}

/// In whole seconds at the least.
pub(crate) fn span(time: Duration) -> String {
    match time.as_secs() {
        0 => "0s".to_owned(),
        _ => human_duration(time),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_turn_over_at_their_bounds() {
        let sizes = [0, 1023, 1024, (1 << 20) - 1, 3 << 29].map(human_bytes);
        assert_eq!(sizes, ["0 B", "1023 B", "1.0 KiB", "1.0 MiB", "1.5 GiB"]);
    }
}
