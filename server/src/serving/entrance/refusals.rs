//! Logs who is turned away, at a bounded rate: a client that is set up wrongly comes back without end.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use crate::clock;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u64 = 20;

/// All ports of the process share this.
static LINES: Mutex<Lines> = Mutex::new(Lines {
    period_end: Duration::ZERO,
    asked: 0,
});

struct Lines {
    period_end: Duration,
    asked: u64,
}

impl Lines {
    /// Returns `None` for a line that is left out, or else what to add to it.
    fn admit(&mut self, now: Duration) -> Option<String> {
        let mut left_out = 0;
        if now >= self.period_end {
            left_out = std::mem::take(&mut self.asked).saturating_sub(LINES_PER_PERIOD);
            self.period_end = now + PERIOD;
        }
        self.asked += 1;
        match self.asked {
            _ if left_out > 0 => Some(format!(" ({left_out} earlier refusals were not logged)")),
            ..LINES_PER_PERIOD => Some(String::new()),
            LINES_PER_PERIOD => Some(format!(
                " (further refusals are only counted, for up to {PERIOD:?})"
            )),
            _ => None,
        }
    }
}

pub(super) fn log(line: impl Display) {
    let note = (LINES.lock().expect("a panic aborts the process")).admit(clock::steady());
    if let Some(note) = note {
        tracing::warn!("{line}{note}");
    }
}

pub(crate) fn log_closing(from: SocketAddr, why: impl Display) {
    log(format_args!("closing the connection from {from}: {why}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_a_few_lines_and_the_next_period_counts_the_rest() {
        let mut lines = Lines {
            period_end: Duration::ZERO,
            asked: 0,
        };
        let logged = Vec::from_iter((0..1000).filter_map(|_| lines.admit(PERIOD)));
        assert_eq!(logged.len() as u64, LINES_PER_PERIOD);
        assert!(logged.last().unwrap().contains("only counted"));
        assert!(lines.admit(2 * PERIOD).unwrap().contains("980 earlier"));
        assert_eq!(lines.admit(2 * PERIOD).unwrap(), "");
    }
}
