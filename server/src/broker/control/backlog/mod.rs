//! Why groups lag. [`gather`] collects [`facts`], and [`verdict`] judges them with no I/O.

mod count;
mod facts;
mod gather;
mod leases;
mod rates;
mod reports;
mod verdict;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::queues::Queues;
use super::retention::Retention;
use crate::admin::lag::{Lag, Query};
use crate::broker::consume::{ReadAccess, ReadyTable};
use crate::broker::groups::Groups;
use crate::broker::metadata::MetadataView;
use crate::broker::settings::LiveSettings;
use crate::broker::shard::{ShardContext, Shards};
use crate::clock;
use facts::Facts;

/// What was gathered serves for this many times as long as that took. So a small broker's answers
/// are fresh, and a large one spends a tenth of its time on them at most, however often it is asked.
const REST_FACTOR: u32 = 9;

#[derive(Default)]
struct Latest {
    facts: Rc<[Facts]>,
    good_until: Duration,
    memory: gather::Memory,
}

pub(crate) struct Backlogs {
    settings: Arc<LiveSettings>,
    view: MetadataView,
    access: ReadAccess,
    ready: Arc<ReadyTable>,
    shards: Shards,
    queues: Rc<Queues>,
    groups: Rc<Groups>,
    retention: Rc<Retention>,
    history: RefCell<rates::History>,
    /// This is held while gathering, so that those who ask at once share the work.
    latest: Mutex<Latest>,
    /// A question about one group is answered afresh, and does not wait for the others.
    of_one_group: Mutex<gather::Memory>,
}

impl Backlogs {
    pub(super) fn new(
        context: &ShardContext,
        queues: &Rc<Queues>,
        groups: &Rc<Groups>,
        retention: &Rc<Retention>,
    ) -> Self {
        Self {
            settings: Arc::clone(&context.settings),
            view: context.view.clone(),
            access: context.access.clone(),
            ready: Arc::clone(&context.ready),
            shards: context.shards.clone(),
            queues: Rc::clone(queues),
            groups: Rc::clone(groups),
            retention: Rc::clone(retention),
            history: RefCell::default(),
            latest: Mutex::default(),
            of_one_group: Mutex::default(),
        }
    }

    pub(crate) async fn lag(&self, query: Query) -> Vec<Lag> {
        let facts = if let Some(group) = &query.group {
            let memory = &mut *self.of_one_group.lock().await;
            self.gather_facts(Some(group), memory).await.0.into()
        } else {
            let asked_at = clock::steady();
            let latest = &mut *self.latest.lock().await;
            if asked_at >= latest.good_until {
                let (facts, work) = self.gather_facts(None, &mut latest.memory).await;
                latest.facts = facts.into();
                latest.good_until = clock::steady() + work * REST_FACTOR;
            }
            Rc::clone(&latest.facts)
        };
        facts.iter().map(|it| verdict::judge(it, &query)).collect()
    }
}
