//! Why groups lag. [`gather`] collects [`facts`], and [`verdict`] judges them with no I/O.

mod count;
mod facts;
mod gather;
mod rates;
mod reports;
mod verdict;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::Control;
use crate::admin::lag::{Lag, Query};
use facts::Facts;

/// What was gathered serves for this many times as long as that took. So a small broker's answers
/// are fresh, and a large one spends a tenth of its time on them at most, however often it is asked.
const REST_FACTOR: u32 = 9;

#[derive(Default)]
pub(super) struct Backlogs {
    history: RefCell<rates::History>,
    /// Held while gathering, so that those who ask at once share the work.
    latest: Mutex<Latest>,
    /// A question about one group is answered afresh, and does not wait for the others.
    of_one_group: Mutex<gather::Memory>,
}

#[derive(Default)]
struct Latest {
    facts: Rc<[Facts]>,
    good_until: Duration,
    memory: gather::Memory,
}

impl Control {
    pub(in crate::broker) async fn lag(&self, query: Query) -> Vec<Lag> {
        let facts = if let Some(group) = &query.group {
            let memory = &mut *self.backlogs.of_one_group.lock().await;
            self.gather_facts(Some(group), memory).await.0.into()
        } else {
            let asked_at = self.node.clock.steady();
            let latest = &mut *self.backlogs.latest.lock().await;
            if asked_at >= latest.good_until {
                let (facts, work) = self.gather_facts(None, &mut latest.memory).await;
                latest.facts = facts.into();
                latest.good_until = self.node.clock.steady() + work * REST_FACTOR;
            }
            Rc::clone(&latest.facts)
        };
        facts.iter().map(|it| verdict::judge(it, &query)).collect()
    }
}
