//! Judges whether a master that is gone has left anything behind.
//!
//! It can no longer be asked. But at a clean stop RocketMQ closes its clients' connections first,
//! and its slaves' only seconds later. A stream that was idle in between has delivered everything.

use std::time::{Duration, Instant};

use ullage_engine::LogOffset;

use crate::admin::takeover::Readiness;
use crate::human::human_bytes;

/// A master that has anything to send does so within a fifth of this.
const IDLE_TIME: Duration = Duration::from_millis(500);

pub(super) struct Evidence {
    pub(super) master: Option<String>,
    pub(super) master_end: Option<LogOffset>,
    pub(super) answers: bool,
    pub(super) poll_trouble: Option<String>,
    /// There is none while the stream is open.
    pub(super) stream_trouble: Option<String>,
    port_closed_at: Option<Instant>,
    is_drained: bool,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            master: None,
            master_end: None,
            answers: false,
            poll_trouble: None,
            stream_trouble: Some("the master's log has not begun to arrive".into()),
            port_closed_at: None,
            is_drained: false,
        }
    }
}

impl Evidence {
    pub(super) fn reached(&mut self, master: String) {
        (self.master, self.answers) = (Some(master), true);
        (self.port_closed_at, self.is_drained) = (None, false);
    }

    pub(super) fn port_closed(&mut self, now: Instant) {
        (self.answers, self.port_closed_at) = (false, Some(now));
    }

    /// The master has closed the stream, on which it had sent no log since `idle_since`.
    pub(super) fn stream_closed(&mut self, idle_since: Instant, now: Instant) {
        let quiet_since = self.port_closed_at.map(|closed| closed.max(idle_since));
        self.is_drained = quiet_since.is_some_and(|since| since + IDLE_TIME <= now);
    }

    pub(super) fn readiness(&self, held: LogOffset) -> Readiness {
        const CURE: &str = "start the master, wait for a lag of 0 and stop it with `mqshutdown \
                            broker`, or accept the loss with --force";
        let lag_bytes = self.master_end.map(|end| end.0.saturating_sub(held.0));
        let obstacle = match lag_bytes {
            _ if self.answers || self.stream_trouble.is_none() => Some(
                "the master still runs, and may take writes; when the lag is near 0, stop it with \
                 `mqshutdown broker` and wait for its end"
                    .to_owned(),
            ),
            Some(lag @ 1..) => Some(format!(
                "{} or more of the master's log has not arrived; {CURE}",
                human_bytes(lag)
            )),
            _ if !self.is_drained => Some(format!(
                "this broker has not seen the master stop cleanly, so its last messages may be \
                 missing; {CURE}"
            )),
            _ => None,
        };
        Readiness {
            master: self.master.clone(),
            lag_bytes,
            trouble: (self.poll_trouble.clone()).or_else(|| self.stream_trouble.clone()),
            obstacle,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stream_that_was_idle_after_the_port_closed_allows_a_takeover() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        for (port_closed, last_log, held, obstacle) in [
            (Some(0), 100, 70, None),
            (Some(0), 100, 60, Some("10 B or more")),
            (Some(0), 2900, 70, Some("stop cleanly")),
            (Some(2990), 100, 70, Some("stop cleanly")),
            (None, 100, 70, Some("still runs")),
        ] {
            let mut evidence = Evidence::default();
            evidence.reached("master:1".into());
            evidence.master_end = Some(LogOffset(70));
            if let Some(millis) = port_closed {
                evidence.port_closed(at(millis));
            }
            evidence.stream_closed(at(last_log), at(3000));
            let found = evidence.readiness(LogOffset(held)).obstacle;
            assert_eq!(found.is_some(), obstacle.is_some(), "{found:?}");
            assert!(found.iter().zip(obstacle).all(|(it, why)| it.contains(why)));
            evidence.reached("master:1".into());
            evidence.answers = false;
            assert!(evidence.readiness(LogOffset(70)).obstacle.is_some());
        }
    }
}
