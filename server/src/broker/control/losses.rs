//! Keeps the ledger of what left unread, and warns of each entry.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use tokio::sync::Mutex;
use ullage_engine::retention::{Ledger, Loss, Readers, Reason, unread};
use ullage_engine::{QueueKey, QueueOffset, Volume};
use ullage_protocol::body::MessageModel;

use super::Control;
use crate::broker::audit::Requester;
use crate::broker::node::blocking;
use crate::broker::refused::Refused;
use crate::broker::shard::Committed;

pub(super) struct Losses {
    pub(super) ledger: RefCell<Ledger>,
    /// Messages, for every reason.
    pub(super) since_start: RefCell<BTreeMap<Reason, u64>>,
    volume: Volume,
    unsaved: Cell<bool>,
    saving: Mutex<()>,
}

impl Losses {
    pub(super) fn new(volume: &Volume, ledger: Ledger) -> Self {
        Self {
            ledger: ledger.into(),
            since_start: RefCell::new(Reason::ALL.map(|reason| (reason, 0)).into()),
            volume: volume.clone(),
            unsaved: true.into(),
            saving: Mutex::new(()),
        }
    }

    pub(super) fn record(&self, losses: Vec<Loss>) {
        if losses.is_empty() {
            return;
        }
        for loss in self.ledger.borrow_mut().record(losses) {
            tracing::warn!("{loss}");
            *self
                .since_start
                .borrow_mut()
                .entry(loss.reason)
                .or_default() += loss.messages();
            self.unsaved.set(true);
        }
    }

    pub(super) async fn save(&self) -> Result<(), Refused> {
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

impl Control {
    /// Groups that have an offset in a topic, or that share it now. A broadcast group keeps its
    /// offsets to itself, so what it has read is not known.
    pub(super) async fn readers(&self) -> Readers {
        let mut readers = Readers::new();
        for Committed {
            group,
            queue,
            offset,
        } in self.committed(|_| true).await
        {
            readers
                .entry(queue.topic)
                .or_default()
                .entry(group)
                .or_default()
                .insert(queue.id, offset);
        }
        for (name, group) in self.members.borrow().groups() {
            if group.latest.message_model == MessageModel::Clustering {
                for topic in group.subscriptions.keys() {
                    readers
                        .entry(topic.as_str().into())
                        .or_default()
                        .entry(name.clone())
                        .or_default();
                }
            }
        }
        readers
    }

    /// Records, durably, who had not read these ranges.
    pub(super) async fn record_unread(
        &self,
        ranges: &[(QueueKey, Range<QueueOffset>)],
        reason: Reason,
        by: Option<&Requester>,
    ) -> Result<(), Refused> {
        let (readers, now) = (self.readers().await, self.node.clock.now().wall);
        let losses = ranges
            .iter()
            .flat_map(|(queue, range)| unread(&readers, queue, range, reason, now));
        let by = || by.map(Requester::name);
        self.losses
            .record(losses.map(|loss| Loss { by: by(), ..loss }).collect());
        self.losses.save().await
    }
}
