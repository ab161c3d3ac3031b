//! Holds the ledger in memory, and warns of what is added to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::retention::{Ledger, Loss, Reason};

/// For each reason, this many losses get a line of the log in each period. The rest share one.
const MAX_WARNINGS: usize = 16;
const WARNING_PERIOD: Duration = Duration::from_secs(60);

pub struct Losses {
    pub ledger: Ledger,
    /// This counts messages, and has every reason.
    pub since_start: BTreeMap<Reason, u64>,
    pub(super) is_unsaved: bool,
    warnings: Warnings,
}

/// Keeps a flood of losses from filling the log.
#[derive(Default)]
struct Warnings(BTreeMap<Reason, Period>);

struct Period {
    began: Duration,
    lines: usize,
    /// This counts the messages that got no line, and has the topic of the last.
    unlisted: Option<(u64, Arc<str>)>,
}

impl Losses {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            since_start: Reason::ALL.map(|reason| (reason, 0)).into(),
            is_unsaved: true,
            warnings: Warnings::default(),
        }
    }

    pub(super) fn record(&mut self, losses: Vec<Loss>, now: Duration) {
        for loss in self.ledger.record(losses) {
            if self.warnings.admit(&loss, now) {
                tracing::warn!("{loss}");
            }
            *self.since_start.entry(loss.reason).or_default() += loss.messages();
            self.is_unsaved = true;
        }
    }

    pub(super) fn warn_of_unlisted(&mut self, now: Duration) {
        for sum in self.warnings.take_sums(now) {
            tracing::warn!("{sum}");
        }
    }
}

impl Warnings {
    /// Says whether the loss gets a line of its own.
    fn admit(&mut self, loss: &Loss, now: Duration) -> bool {
        let period = self.0.entry(loss.reason).or_insert(Period {
            began: now,
            lines: 0,
            unlisted: None,
        });
        if period.lines < MAX_WARNINGS {
            period.lines += 1;
            return true;
        }
        let before = period.unlisted.take().map_or(0, |(messages, _)| messages);
        period.unlisted = Some((before + loss.messages(), Arc::clone(loss.topic())));
        false
    }

    /// Ends the periods that are over, and returns a line for each that left losses out.
    fn take_sums(&mut self, now: Duration) -> Vec<String> {
        let over = (self.0).extract_if(.., |_, period| now >= period.began + WARNING_PERIOD);
        let sums = over.filter_map(|(reason, period)| {
            let (messages, topic) = period.unlisted?;
            Some(format!(
                "{messages} more messages left unread ({reason}), the last of them in topic {}; \
                 `ullage retention losses` lists them",
                topic.escape_debug()
            ))
        });
        sums.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{QueueKey, QueueOffset, Timestamp};

    #[test]
    fn a_flood_is_summed_up_and_silences_no_other_reason() {
        let (mut warnings, start) = (Warnings::default(), Duration::ZERO);
        let loss = |reason| {
            let (queue, offsets) = (QueueKey::new("orders", 0), QueueOffset(0)..QueueOffset(2));
            Loss::new(None, queue, offsets, reason, Timestamp(0))
        };
        let lines = (0..116).filter(|_| warnings.admit(&loss(Reason::TtlExpired), start));
        assert_eq!(lines.count(), 16);
        assert!(warnings.admit(&loss(Reason::Damaged), start));
        assert!(warnings.take_sums(start).is_empty());
        let later = start + WARNING_PERIOD;
        assert_eq!(
            warnings.take_sums(later),
            [
                "200 more messages left unread (ttl-expired), the last of them in topic orders; \
              `ullage retention losses` lists them"
            ]
        );
        assert!(warnings.admit(&loss(Reason::TtlExpired), later));
    }
}
