//! What members say of themselves, in answer to request 307.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ullage_engine::{QueueKey, QueueOffset};
use ullage_protocol::body::RunningInfo;
use ullage_protocol::{json, request, response};

use super::facts::{Facts, Handling, Holding, Member, Report};
use crate::broker::control::Control;

/// A member is asked no more often, whether it answers or not.
const LIFETIME: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(2);
/// The rest are judged by what the broker sees.
const MAX_ASKED: usize = 512;
const MAX_REPORT_BYTES: usize = 4 << 20;

/// By group and connection: when it was asked, and what it said.
pub(super) type Reports = HashMap<(Arc<str>, u64), (Duration, Option<Rc<Report>>)>;

impl Control {
    /// Asks the members of the groups that may be in trouble. A healthy group is left alone.
    pub(super) async fn ask_members(&self, all: &[Facts], reports: &mut Reports) {
        let now = self.node.clock.steady();
        reports.retain(|_, (at, _)| now - *at < LIFETIME);
        let groups = all.chunk_by(|a, b| a.group == b.group);
        let troubled = groups.filter(|rows| rows.iter().any(Facts::is_worth_asking));
        let members =
            troubled.flat_map(|rows| rows[0].roster.members.iter().map(move |it| (rows, it)));
        let key = |rows: &[Facts], member: &Member| (Arc::clone(&rows[0].group), member.peer);
        let asks = members
            .filter(|(rows, member)| !reports.contains_key(&key(rows, member)))
            .take(MAX_ASKED.saturating_sub(reports.len()))
            .map(async |(rows, member)| {
                let info = self.running_info(&rows[0].group, member).await;
                let broker = &self.node.settings.broker_name;
                let report = info.map(|info| Rc::new(digest(info, broker, rows)));
                (key(rows, member), (self.node.clock.steady(), report))
            });
        let answers = join_all(asks).await;
        reports.extend(answers);
    }

    async fn running_info(&self, group: &str, member: &Member) -> Option<RunningInfo> {
        let peer = {
            let members = self.clients.members();
            Arc::clone(&members.member(group, member.peer)?.client.contact.peer)
        };
        let code = request::GET_CONSUMER_RUNNING_INFO;
        let reply = self.ask(&peer, code, PATIENCE, |frame| {
            frame
                .field("consumerGroup", group)
                .field("clientId", &*member.id)
                .field("jstackEnable", false)
                .finish(&[]);
        });
        let is_sound = |code, bytes| code == response::SUCCESS && bytes <= MAX_REPORT_BYTES;
        let reply = reply.await.filter(|it| is_sound(it.code, it.body.len()))?;
        json::from_slice(&reply.body).ok()
    }
}

/// `rows` were read before the member was asked.
fn digest(info: RunningInfo, broker: &str, rows: &[Facts]) -> Report {
    let number = |name| {
        info.property(name)?
            .parse::<u32>()
            .ok()
            .filter(|&it| it > 0)
    };
    // Go gives -1 for its threads, and the time of a pull in place of its handler's.
    let threads = number("PROP_THREADPOOL_CORE_SIZE");
    let largest_batch = f64::from(number("consumeMessageBatchMaxSize").unwrap_or(1));
    let mut topics = BTreeMap::<Arc<str>, Handling>::new();
    for (topic, status) in &info.status_table {
        let sane = |figure: f64| figure.clamp(0.0, 1e9);
        let rate = sane(status.ok_per_second) + sane(status.failed_per_second);
        let time = threads.map(|threads| {
            // The time is a call's. How full its batches are follows from the rate.
            let call = sane(status.handler_millis) / 1000.0;
            call / (rate * call / f64::from(threads)).clamp(1.0, largest_batch)
        });
        let handling = topics.entry(topic.as_str().into()).or_default();
        handling.time_each = time.filter(|&time| time > 0.0);
        (handling.rate, handling.failure_rate) = (rate, sane(status.failed_per_second));
    }

    let assigned = || info.mq_table.iter().filter(|(_, it)| !it.dropped);
    let last_call = assigned().map(|(_, it)| it.last_consume_timestamp).max();
    let (mut queues, mut busy_queues, mut held) = (BTreeMap::new(), 0, 0);
    for (queue, state) in assigned() {
        let handling = topics.entry(queue.topic.as_str().into()).or_default();
        handling.queues += 1;
        let parts = [
            (
                state.transaction_msg_count,
                state.transaction_msg_min_offset,
            ),
            (state.cached_msg_count, state.cached_msg_min_offset),
        ];
        let count = parts.iter().map(|&(count, _)| u64::from(count)).sum();
        (busy_queues, held) = (busy_queues + u64::from(count > 0), held + count);
        let row = rows.binary_search_by(|row| (*row.topic).cmp(&queue.topic));
        let row = row
            .ok()
            .filter(|_| queue.broker_name == broker)
            .map(|at| &rows[at]);
        let Some((row, known)) =
            row.and_then(|row| Some((row, row.queues.get(usize::try_from(queue.queue_id).ok()?)?)))
        else {
            continue;
        };
        handling.queues_here += 1;
        let first = parts.iter().filter(|(count, _)| *count > 0);
        let first = first
            .map(|&(_, offset)| QueueOffset(offset.max(0) as u64))
            .min();
        let uncalled = last_call
            .unwrap_or(0)
            .saturating_sub(state.last_consume_timestamp);
        let holding = Holding {
            count,
            first,
            is_tried: state.transaction_msg_count > 0 || uncalled < LIFETIME.as_millis() as i64,
            pulled: known.pulled,
        };
        queues.insert(QueueKey::new(Arc::clone(&row.topic), known.id), holding);
    }
    Report {
        threads,
        is_orderly: info.property("PROP_CONSUMEORDERLY") == Some("true"),
        topics,
        queues,
        busy_queues,
        held,
    }
}
