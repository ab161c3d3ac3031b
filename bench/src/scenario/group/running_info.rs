//! The answer to request 307, in the shape of the Java client's.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;
use ullage_protocol::body::{MessageQueue, Subscription};
use ullage_protocol::json;

use super::Options;

/// Java's rates are those of the last minute.
const SAMPLES: usize = 60;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QueueInfo {
    pub commit_offset: u64,
    pub cached_msg_count: u64,
    pub cached_msg_min_offset: u64,
    pub cached_msg_max_offset: u64,
    pub last_pull_timestamp: i64,
    pub last_consume_timestamp: i64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub pulls: u64,
    pub pull_time: Duration,
    pub pulled: u64,
    pub handled: u64,
}

pub(super) struct Statistics {
    pub totals: Totals,
    samples: VecDeque<(Instant, Totals)>,
}

impl Statistics {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            totals: Totals::default(),
            samples: [(now, Totals::default())].into(),
        }
    }

    pub(super) fn tick(&mut self, now: Instant) {
        if self
            .samples
            .back()
            .is_some_and(|&(last, _)| now >= last + SAMPLE_INTERVAL)
        {
            self.samples.drain(..self.samples.len() / SAMPLES);
            self.samples.push_back((now, self.totals));
        }
    }

    fn status(&self, handler_time: Duration, now: Instant) -> serde_json::Value {
        let ((since, old), new) = (self.samples[0], self.totals);
        let seconds = (now - since).as_secs_f64().max(f64::EPSILON);
        let (pulls, handled) = (new.pulls - old.pulls, new.handled - old.handled);
        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        json!({
            "consumeRT": if handled > 0 { millis(handler_time) } else { 0.0 },
            "consumeOKTPS": handled as f64 / seconds,
            "consumeFailedTPS": 0.0,
            "consumeFailedMsgs": 0,
            "pullRT": millis(new.pull_time - old.pull_time) / pulls.max(1) as f64,
            "pullTPS": (new.pulled - old.pulled) as f64 / seconds,
        })
    }
}

pub(super) fn encode<'a>(
    options: &Options,
    subscription: &Subscription,
    statistics: &Statistics,
    queues: impl Iterator<Item = (&'a MessageQueue, QueueInfo)>,
    now: Instant,
) -> Vec<u8> {
    let threads = options.threads.to_string();
    let rest = json::to_vec(&json!({
        "properties": {
            "PROP_THREADPOOL_CORE_SIZE": threads,
            "PROP_CONSUMEORDERLY": "false",
            "PROP_CONSUME_TYPE": "CONSUME_PASSIVELY",
            "PROP_CLIENT_VERSION": "V5_3_3",
            // The subscription's version is when the member started.
            "PROP_CONSUMER_START_TIMESTAMP": subscription.sub_version.to_string(),
            "PROP_NAMESERVER_ADDR": options.common.namesrv,
            "consumerGroup": options.group,
            "messageModel": "CLUSTERING",
            "consumeThreadMin": threads,
            "consumeThreadMax": threads,
            "consumeMessageBatchMaxSize": "1",
        },
        "subscriptionSet": [subscription],
        "statusTable": { &subscription.topic: statistics.status(options.time, now) },
    }));
    // The keys of this table are objects, which JSON libraries cannot write.
    let rows = queues.map(|(queue, info)| [json::to_vec(queue), json::to_vec(&info)].join(&b':'));
    let table = rows.collect::<Vec<_>>().join(&b',');
    [br#"{"mqTable":{"#, &table[..], b"},", &rest[1..]].concat()
}
