//! Gathers what the shards have counted.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::tz::TimeZone;
use tokio::sync::Mutex;
use tokio::time::MissedTickBehavior;

use super::queues::Queues;
use crate::broker::consume::Deliveries;
use crate::broker::metadata::MetadataView;
use crate::broker::shard::Shards;
use crate::broker::traffic::{Flow, Pair, TICK, Traffic};
use crate::clock::{self, civil};

/// What was gathered serves for this many times as long as that took, so that a tool that asks for
/// each of many groups in turn does not have them all read each time.
const REST_FACTOR: u32 = 20;
const MAX_REST: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Gathered {
    /// The cursors' counts, from which the next differences are taken.
    given: BTreeMap<Pair, Deliveries>,
    good_until: Duration,
}

pub(crate) struct Metering {
    queues: Rc<Queues>,
    shards: Shards,
    view: MetadataView,
    pub(crate) traffic: RefCell<Traffic>,
    /// This is held while gathering.
    last: Mutex<Gathered>,
}

impl Metering {
    pub(super) fn new(queues: &Rc<Queues>, shards: &Shards, view: &MetadataView) -> Self {
        Self {
            queues: Rc::clone(queues),
            shards: shards.clone(),
            view: view.clone(),
            traffic: RefCell::default(),
            last: Mutex::default(),
        }
    }

    pub(crate) async fn keep_metering(&self) {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.gather_anew(&mut *self.last.lock().await).await;
            let (now, topics) = (clock::now(), self.view.topics.load());
            let mut traffic = self.traffic.borrow_mut();
            traffic
                .sent
                .by_key
                .retain(|topic, _| topics.contains_key(topic));
            let date = TimeZone::system().to_datetime(civil(now.wall)).date();
            traffic.tick(now.steady, date);
        }
    }

    /// Brings the totals up to date. It must be awaited to its end, or counts are lost.
    pub(crate) async fn gather(&self) {
        let asked_at = clock::steady();
        let mut last = self.last.lock().await;
        if asked_at >= last.good_until {
            self.gather_anew(&mut last).await;
        }
    }

    async fn gather_anew(&self, last: &mut Gathered) {
        let began = clock::steady();
        let taken = self.shards.on_every_shard(move |shard| {
            (
                shard.inflow.take(began),
                std::mem::take(&mut shard.empty_pulls),
            )
        });
        let (taken, given) = (taken.await, self.queues.deliveries().await);
        let traffic = &mut *self.traffic.borrow_mut();
        for ((sends, flows), requests) in taken {
            traffic.add_sends(sends);
            traffic.missed.add(
                (),
                Flow {
                    requests,
                    ..Flow::default()
                },
            );
            for (topic, flow) in flows {
                traffic.sent.add(topic.topic_name.as_str().into(), flow);
            }
        }
        for (pair, total) in &given {
            let more = total.since(last.given.get(pair).copied().unwrap_or_default());
            let (requests, messages, bytes) = (more.pulls, more.messages, more.bytes);
            traffic.delivered.add(
                pair.clone(),
                Flow {
                    requests,
                    messages,
                    bytes,
                },
            );
            if more.sent_back > 0 {
                let (requests, messages) = (more.sent_back, more.sent_back);
                traffic.sent_back.add(
                    pair.clone(),
                    Flow {
                        requests,
                        messages,
                        bytes: 0,
                    },
                );
            }
        }
        for meters in [&mut traffic.delivered, &mut traffic.sent_back] {
            meters.by_key.retain(|pair, _| given.contains_key(pair));
        }
        let now = clock::steady();
        *last = Gathered {
            given,
            good_until: now + ((now - began) * REST_FACTOR).min(MAX_REST),
        };
    }
}
