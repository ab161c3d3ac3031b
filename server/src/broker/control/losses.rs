//! Keeps the ledger of what left unread, and warns of what is added to it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use ullage_engine::Volume;
use ullage_engine::retention::{Ledger, Loss, Reason};

use crate::error::RequestError;
use crate::process::blocking;

/// For each reason, this many losses get a line of the log in each period. The rest share one.
const MAX_WARNINGS: usize = 16;
const WARNING_PERIOD: Duration = Duration::from_secs(60);

pub(crate) struct Losses {
    pub(crate) ledger: RefCell<Ledger>,
    /// Messages, for every reason.
    pub(crate) since_start: RefCell<BTreeMap<Reason, u64>>,
    warnings: RefCell<Warnings>,
    volume: Volume,
    unsaved: Cell<bool>,
    saving: Mutex<()>,
}

/// Keeps a flood of losses from filling the log. Only logic: no I/O.
#[derive(Default)]
struct Warnings(BTreeMap<Reason, Period>);

struct Period {
    began: Instant,
    lines: usize,
    /// The messages that got no line, and the topic of the last.
    unlisted: Option<(u64, Arc<str>)>,
}

impl Warnings {
    /// Whether the loss gets a line of its own.
    fn admit(&mut self, loss: &Loss, now: Instant) -> bool {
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
    fn take_sums(&mut self, now: Instant) -> Vec<String> {
        let over = self
            .0
            .extract_if(.., |_, period| now >= period.began + WARNING_PERIOD);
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

impl Losses {
    pub(crate) fn new(volume: &Volume, ledger: Ledger) -> Self {
        Self {
            ledger: ledger.into(),
            since_start: RefCell::new(Reason::ALL.map(|reason| (reason, 0)).into()),
            warnings: RefCell::default(),
            volume: volume.clone(),
            unsaved: true.into(),
            saving: Mutex::new(()),
        }
    }

    pub(crate) fn record(&self, losses: Vec<Loss>) {
        if losses.is_empty() {
            return;
        }
        let now = Instant::now();
        for loss in self.ledger.borrow_mut().record(losses) {
            if self.warnings.borrow_mut().admit(&loss, now) {
                tracing::warn!("{loss}");
            }
            *self
                .since_start
                .borrow_mut()
                .entry(loss.reason)
                .or_default() += loss.messages();
            self.unsaved.set(true);
        }
    }

    pub(crate) async fn save(&self) -> Result<(), RequestError> {
        for sum in self.warnings.borrow_mut().take_sums(Instant::now()) {
            tracing::warn!("{sum}");
        }
        let _saving = self.saving.lock().await;
        if !self.unsaved.take() {
            return Ok(());
        }
        let (ledger, volume) = (self.ledger.borrow().contents(), self.volume.clone());
        Ok(blocking(move || ledger.save(&volume))
            .await
            .inspect_err(|_| self.unsaved.set(true))?)
    }
}

#[cfg(test)]
mod tests {
    use ullage_engine::{QueueKey, QueueOffset, Timestamp};

    use super::*;

    #[test]
    fn a_flood_is_summed_up_and_silences_no_other_reason() {
        let (mut warnings, start) = (Warnings::default(), Instant::now());
        let loss = |reason| {
            let offsets = QueueOffset(0)..QueueOffset(2);
            Loss::new(
                None,
                QueueKey::new("orders", 0),
                offsets,
                reason,
                Timestamp(0),
            )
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
