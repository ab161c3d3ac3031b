//! Amounts as people read them, in commands, in the log and on the status page.

use std::time::Duration;

/// As in `1 queue` and `2 queues`.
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

/// The two largest units, as in `3h 12m`.
pub(crate) fn human_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m {}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h {}m", s / 3600, s / 60 % 60),
        s => format!("{}d {}h", s / 86_400, s / 3600 % 24),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_turn_over_at_their_bounds() {
        let sizes = [0, 1023, 1024, (1 << 20) - 1, 3 << 29].map(human_bytes);
        assert_eq!(sizes, ["0 B", "1023 B", "1.0 KiB", "1.0 MiB", "1.5 GiB"]);
        let times = [999, 59_999, 60_000, 3_720_000, 90_000_000].map(Duration::from_millis);
        assert_eq!(
            times.map(human_duration),
            ["999ms", "59s", "1m 0s", "1h 2m", "1d 1h"]
        );
    }
}
