//! Gathers what the shards have counted, and answers `mqadmin statsAll`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::MissedTickBehavior;
use ullage_protocol::Fields;

use super::Control;
use super::requests::Outcome;
use crate::broker::clock::civil;
use crate::broker::peer::Answer;
use crate::broker::refused::{Refused, quote};
use crate::broker::shard;
use crate::broker::traffic::{Flow, MAX_METERS, Pair, TICK, Traffic};

/// What was gathered serves for this many times as long as that took, so that a tool that asks for
/// each of many groups in turn does not have them all read each time.
const REST_FACTOR: u32 = 20;
const MAX_REST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Metering {
    pub(super) traffic: RefCell<Traffic>,
    /// Held while gathering.
    last: Mutex<Gathered>,
}

#[derive(Default)]
struct Gathered {
    /// The cursors' counts, from which the next differences are taken.
    given: BTreeMap<Pair, shard::Traffic>,
    good_until: Duration,
}

impl Control {
    pub(super) async fn keep_metering(self: Rc<Self>) {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.gather_anew(&mut *self.metering.last.lock().await)
                .await;
            let (now, topics) = (self.node.clock.now(), self.node.topics.load());
            let mut traffic = self.metering.traffic.borrow_mut();
            traffic
                .sent
                .by_key
                .retain(|topic, _| topics.contains_key(topic));
            let date = TimeZone::system().to_datetime(civil(now.wall)).date();
            traffic.tick(now.steady, date);
        }
    }

    /// Brings the totals up to date. It must be awaited to its end, or counts are lost.
    pub(super) async fn gather_traffic(&self) {
        let asked_at = self.node.clock.steady();
        let mut last = self.metering.last.lock().await;
        if asked_at >= last.good_until {
            self.gather_anew(&mut last).await;
        }
    }

    async fn gather_anew(&self, last: &mut Gathered) {
        let began = self.node.clock.steady();
        let taken = self.node.on_every_shard(move |shard| {
            (
                shard.inflow.take(began),
                std::mem::take(&mut shard.empty_pulls),
            )
        });
        let (taken, given) = (taken.await, self.traffic().await);
        let traffic = &mut *self.metering.traffic.borrow_mut();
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
        let now = self.node.clock.steady();
        *last = Gathered {
            given,
            good_until: now + ((now - began) * REST_FACTOR).min(MAX_REST),
        };
    }

    pub(super) async fn counter(&self, fields: &Fields<'_>) -> Outcome {
        let (name, key) = (fields.text("statsName")?, fields.text("statsKey")?);
        self.gather_traffic().await;
        let traffic = self.metering.traffic.borrow();
        let (topic, group) = key.split_once('@').unwrap_or((key, ""));
        let reader: Pair = (group.into(), topic.into());
        let is_cluster = key == self.node.settings.cluster_name;
        let meter = match name {
            "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => traffic.sent.by_key.get(key),
            "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => traffic.delivered.by_key.get(&reader),
            "SNDBCK_PUT_NUMS" => traffic.sent_back.by_key.get(&reader),
            "BROKER_PUT_NUMS" => is_cluster.then_some(&traffic.sent.all),
            "BROKER_GET_NUMS" => is_cluster.then_some(&traffic.delivered.all),
            _ => {
                return Err(Refused::failed(format!(
                    "Ullage does not count {}",
                    quote(name)
                )));
            }
        };
        // Tools take this code for "no traffic".
        let meter = meter.ok_or_else(|| {
            Refused::failed(format!(
                "{name} has counted nothing for {} since the start, or had {MAX_METERS} keys before it",
                quote(key)
            ))
        })?;
        let count = |flow: &Flow| {
            if name.ends_with("_SIZE") {
                flow.bytes
            } else {
                flow.messages
            }
        };
        let [minute, hour, day] = [60, 3600, 86_400].map(|seconds| {
            let span = meter.last(Duration::from_secs(seconds), self.node.clock.steady());
            json!({
                "sum": count(&span.flow),
                "tps": span.per_second(count),
                "avgpt": count(&span.flow) as f64 / span.flow.requests.max(1) as f64,
            })
        });
        Ok(Answer::json(
            &json!({ "statsMinute": minute, "statsHour": hour, "statsDay": day }),
        ))
    }
}
