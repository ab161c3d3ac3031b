//! Counts the sends that one shard answers. A send costs a few additions here: its topic is known
//! by the address of the settings that were looked up anyway, and its times are the batch's.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ullage_dialect::TopicConfig;

use crate::broker::traffic::{Flow, Sends};
use crate::error::ErrorKind;

/// A slot with no send for this long goes to another topic. No send is under way for that long.
const SLOT_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Inflow {
    /// By the address of a topic's settings, which the entry keeps from being used again.
    topics: HashMap<usize, Topic>,
    slots: Vec<Flow>,
    free_slots: Vec<Slot>,
    sends: Sends,
}

struct Topic {
    config: Arc<TopicConfig>,
    slot: Slot,
    last_used: Duration,
}

#[derive(Clone, Copy)]
pub(super) struct Slot(u32);

/// What a send carries until it is answered.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    slot: Slot,
    bytes: u32,
    arrived_nanos: u64,
}

impl Inflow {
    pub(super) fn slot(&mut self, config: &Arc<TopicConfig>, now: Duration) -> Slot {
        let entry = self.topics.entry(Arc::as_ptr(config).addr());
        let topic = entry.or_insert_with(|| Topic {
            config: Arc::clone(config),
            slot: self.free_slots.pop().unwrap_or_else(|| {
                self.slots.push(Flow::default());
                Slot(self.slots.len() as u32 - 1)
            }),
            last_used: now,
        });
        topic.last_used = now;
        topic.slot
    }

    pub(super) fn stored(&mut self, mark: Mark, messages: usize, now: Duration) {
        self.slots[mark.slot.0 as usize] += Flow {
            requests: 1,
            messages: messages as u64,
            bytes: mark.bytes.into(),
        };
        let nanos = (now.as_nanos() as u64).saturating_sub(mark.arrived_nanos);
        self.sends.latency.record(nanos);
    }

    pub(crate) fn refuse(&mut self, kind: ErrorKind) {
        self.sends.refuse(kind);
    }

    /// Counts a message that a consumer sent back, under its retry or dead-letter topic.
    pub(super) fn count_copy(&mut self, config: &Arc<TopicConfig>, bytes: usize, now: Duration) {
        let slot = self.slot(config, now);
        self.slots[slot.0 as usize] += Flow {
            requests: 1,
            messages: 1,
            bytes: bytes as u64,
        };
    }

    /// All that was counted since the last call.
    pub(crate) fn take(&mut self, now: Duration) -> (Sends, Vec<(Arc<TopicConfig>, Flow)>) {
        let mut flows = Vec::new();
        self.topics.retain(|_, topic| {
            let flow = std::mem::take(&mut self.slots[topic.slot.0 as usize]);
            if flow.requests > 0 {
                flows.push((Arc::clone(&topic.config), flow));
            }
            let is_live = now.saturating_sub(topic.last_used) < SLOT_LIFETIME;
            if !is_live {
                self.free_slots.push(topic.slot);
            }
            is_live
        });
        (std::mem::take(&mut self.sends), flows)
    }
}

impl Slot {
    pub(super) fn mark(self, bytes: usize, now: Duration) -> Mark {
        Mark {
            slot: self,
            bytes: bytes as u32,
            arrived_nanos: now.as_nanos() as u64,
        }
    }
}
