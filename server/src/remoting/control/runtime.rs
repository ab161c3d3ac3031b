//! `mqadmin brokerStatus` and `clusterList`. rocketmq-exporter fails on any key that it misses, so
//! the table has RocketMQ's keys also for parts that Ullage does without.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use ullage_engine::QueueKey;
use ullage_engine::deferred::records::SCHEDULE_TOPIC;
use ullage_protocol::Fields;

use super::{Handler, Outcome};
use crate::broker::traffic::{Flow, Latency, MAX_METERS, Meter, Pair, Span};
use crate::clock;
use crate::error::{RequestError, quote};
use crate::human::human_bytes;
use crate::serving::answer::Answer;

/// There is no pool, page cache or dispatcher for anything to wait in.
const ALWAYS_ZERO: [&str; 14] = [
    "dispatchBehindBytes",
    "dispatchMaxBuffer",
    "pageCacheLockTimeMills",
    "pullThreadPoolQueueCapacity",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "queryThreadPoolQueueCapacity",
    "queryThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueSize",
    "remainTransientStoreBufferNumbs",
    "sendThreadPoolQueueCapacity",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "sendThreadPoolQueueSize",
    "startAcceptSendRequestTimeStamp",
];
const NOT_MEASURED: i32 = -1;

/// With their upper bounds in microseconds. RocketMQ counts whole milliseconds.
const RANGES: [(&str, u64); 13] = [
    ("<=0ms", 1_000),
    ("0~10ms", 10_000),
    ("10~50ms", 50_000),
    ("50~100ms", 100_000),
    ("100~200ms", 200_000),
    ("200~500ms", 500_000),
    ("500ms~1s", 1_000_000),
    ("1~2s", 2_000_000),
    ("2~3s", 3_000_000),
    ("3~4s", 4_000_000),
    ("4~5s", 5_000_000),
    ("5~10s", 10_000_000),
    ("10s~", u64::MAX),
];

#[derive(Default)]
struct Table(BTreeMap<String, String>);

impl Table {
    fn put(&mut self, key: impl Into<String>, value: impl ToString) {
        self.0.insert(key.into(), value.to_string());
    }
}

impl Handler<'_> {
    pub(super) async fn runtime_info(&self) -> Outcome {
        let mut table = Table::default();
        ALWAYS_ZERO.into_iter().for_each(|key| table.put(key, 0));
        let now = clock::now();
        let up = now.steady.as_secs();
        let (days, hours, minutes, seconds) = (up / 86_400, up / 3600 % 24, up / 60 % 60, up % 60);
        table.put(
            "runtime",
            format!("[ {days} days, {hours} hours, {minutes} minutes, {seconds} seconds ]"),
        );
        table.put("bootTimestamp", (now.wall - now.steady).0);
        table.put("brokerActive", true);
        table.put("brokerVersion", ullage_protocol::VERSION);
        table.put(
            "brokerVersionDesc",
            concat!("Ullage_", env!("CARGO_PKG_VERSION")),
        );

        let (space, log) = (
            self.broker.retention.check_space().await?,
            self.broker.retention.log_extent().await?,
        );
        let ratio = space.used_percent() as f64 / 100.0;
        table.put("commitLogDiskRatio", ratio);
        table.put("consumeQueueDiskRatio", ratio);
        let [total, free] = [space.total_bytes(), space.free_bytes].map(human_bytes);
        table.put(
            "commitLogDirCapacity",
            format!("Total : {total}, Free : {free}."),
        );
        table.put("commitLogMinOffset", log.offsets.start);
        table.put("commitLogMaxOffset", log.offsets.end);
        table.put("earliestMessageTimeStamp", log.oldest.unwrap_or(now.wall).0);
        let unflushed = if self.settings.options.sync_flush {
            0
        } else {
            NOT_MEASURED
        };
        table.put("remainHowManyDataToFlush", format!("{unflushed} B"));
        for (level, next) in self.broker.queues.level_progress().await {
            let end = self
                .broker
                .queues
                .bounds(&QueueKey::new(SCHEDULE_TOPIC, level - 1))
                .await
                .end;
            table.put(
                format!("scheduleMessageOffset_{level}"),
                format!("{next},{end}"),
            );
        }
        self.broker.metering.gather().await;
        self.put_traffic(&mut table);
        Ok(Answer::json(&json!({ "table": table.0 })))
    }

    fn put_traffic(&self, table: &mut Table) {
        let (traffic, now) = (self.broker.metering.traffic.borrow(), clock::steady());
        let rates = |meters: &[&Meter], rate: fn(&Span) -> f64| {
            let over = |seconds| {
                let spans = meters
                    .iter()
                    .map(|it| it.last(Duration::from_secs(seconds), now));
                format!("{:.2}", spans.map(|span| rate(&span)).sum::<f64>())
            };
            [10, 60, 600].map(over).join(" ")
        };
        let (messages, requests) = (Span::messages_per_second, |span: &Span| {
            span.per_second(|flow| flow.requests)
        });
        let (found, missed) = (&traffic.delivered.all, &traffic.missed.all);
        table.put("putTps", rates(&[&traffic.sent.all], messages));
        // RocketMQ 5 mended the spelling, and each version's tools read their own.
        table.put("getTransferedTps", rates(&[found], messages));
        table.put("getTransferredTps", rates(&[found], messages));
        table.put("getFoundTps", rates(&[found], requests));
        table.put("getMissTps", rates(&[missed], requests));
        table.put("getTotalTps", rates(&[found, missed], requests));
        table.put("getMessageEntireTimeMax", NOT_MEASURED);

        for (when, totals) in [
            ("YesterdayMorning", traffic.history.yesterday_morning),
            ("TodayMorning", traffic.history.this_morning),
            ("TodayNow", traffic.totals()),
        ] {
            table.put(format!("msgPutTotal{when}"), totals.sent.messages);
            table.put(format!("msgGetTotal{when}"), totals.delivered.messages);
        }
        let sent = traffic.sent.all.total;
        table.put("putMessageTimesTotal", sent.messages);
        table.put("putMessageSizeTotal", sent.bytes);
        table.put(
            "putMessageAverageSize",
            format!("{:.2}", sent.bytes as f64 / sent.messages.max(1) as f64),
        );
        table.put(
            "putMessageFailedTimes",
            traffic.sends.refused.iter().sum::<u64>(),
        );
        table.put(
            "putMessageEntireTimeMax",
            traffic.sends.latency.max().as_millis(),
        );
        let recent = traffic.history.recent_latency();
        table.put("putMessageDistributeTime", distribution(&recent));
        for (key, share) in [("putLatency99", 0.99), ("putLatency999", 0.999)] {
            let millis = recent.quantile(share).unwrap_or_default().as_secs_f64() * 1000.0;
            table.put(key, format!("{millis:.2}"));
        }
    }

    /// Answers `mqadmin statsAll`.
    pub(super) async fn counter(&self, fields: &Fields<'_>) -> Outcome {
        let (name, key) = (fields.text("statsName")?, fields.text("statsKey")?);
        self.broker.metering.gather().await;
        let traffic = self.broker.metering.traffic.borrow();
        let (topic, group) = key.split_once('@').unwrap_or((key, ""));
        let reader: Pair = (group.into(), topic.into());
        let is_cluster = key == self.settings.initial.cluster_name;
        let meter = match name {
            "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => traffic.sent.by_key.get(key),
            "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => traffic.delivered.by_key.get(&reader),
            "SNDBCK_PUT_NUMS" => traffic.sent_back.by_key.get(&reader),
            "BROKER_PUT_NUMS" => is_cluster.then_some(&traffic.sent.all),
            "BROKER_GET_NUMS" => is_cluster.then_some(&traffic.delivered.all),
            _ => {
                return Err(RequestError::failed(format!(
                    "Ullage does not count {}",
                    quote(name)
                )));
            }
        };
        // Tools take this code for "no traffic".
        let meter = meter.ok_or_else(|| {
            RequestError::failed(format!(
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
            let span = meter.last(Duration::from_secs(seconds), clock::steady());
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

    pub(super) fn all_producers(&self) -> Answer {
        let (producers, now) = (self.broker.groups.producers.borrow(), clock::now());
        let describe = |group| {
            let clients = producers.of_group(group).map(|client| {
                json!({
                    "clientId": client.id,
                    "remoteIP": format!("/{}", client.contact.peer.address),
                    "language": client.contact.language,
                    "version": client.contact.version,
                    "lastUpdateTimestamp": (now.wall - now.steady.saturating_sub(client.last_heard)).0,
                })
            });
            (group, Vec::from_iter(clients))
        };
        Answer::json(&json!({ "data": BTreeMap::from_iter(producers.groups().map(describe)) }))
    }
}

fn distribution(latency: &Latency) -> String {
    let mut below = 0;
    let range = |(name, micros)| {
        let mut buckets = latency.buckets();
        let bucket = buckets.find(|&(bound, _)| bound >= Duration::from_micros(micros));
        let within = bucket.map_or(latency.count(), |(_, within)| within);
        format!(
            "[{name}]:{}",
            within - std::mem::replace(&mut below, within)
        )
    };
    RANGES.map(range).join(" ")
}
