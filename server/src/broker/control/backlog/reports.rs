//! Asks members what they are doing, and sums up what they say.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::Backlogs;
use super::facts::{Facts, Handling, Holding, Member, Report};
use crate::broker::response::ConsumerStatus;
use crate::clock;

/// A member is asked no more often, whether it answers or not.
const LIFETIME: Duration = Duration::from_secs(5);
/// The rest are judged by what the broker sees.
const MAX_ASKED: usize = 512;

/// By group and connection: when it was asked, and what it said.
pub(super) type Reports = HashMap<(Arc<str>, u64), (Duration, Option<Rc<Report>>)>;

impl Backlogs {
    /// Asks the members of the groups that may be in trouble. A healthy group is left alone.
    pub(super) async fn ask_members(&self, all: &[Facts], reports: &mut Reports) {
        let now = clock::steady();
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
                let info = self.status(&rows[0].group, member).await;
                let broker = &self.settings.initial.broker_name;
                let report = info.map(|info| Rc::new(digest(info, broker, rows)));
                (key(rows, member), (clock::steady(), report))
            });
        let answers = join_all(asks).await;
        reports.extend(answers);
    }

    async fn status(&self, group: &str, member: &Member) -> Option<ConsumerStatus> {
        let peer = {
            let members = self.groups.members();
            Arc::clone(&members.member(group, member.peer)?.client.contact.peer)
        };
        peer.protocol.ask_status(&peer, (group, &member.id)).await
    }
}

/// `rows` were read before the member was asked.
fn digest(status: ConsumerStatus, broker: &str, rows: &[Facts]) -> Report {
    let mut topics = BTreeMap::<Arc<str>, Handling>::new();
    for topic in status.topics {
        let sane = |figure: f64| figure.clamp(0.0, 1e9);
        let rate = sane(topic.ok_per_second) + sane(topic.failed_per_second);
        let time = status.threads.map(|threads| {
            // The time is a call's. How full its batches are follows from the rate.
            let call = sane(topic.call_seconds);
            call / (rate * call / f64::from(threads)).clamp(1.0, status.largest_batch.into())
        });
        let handling = topics.entry(topic.topic).or_default();
        handling.time_each = time.filter(|&time| time > 0.0);
        (handling.rate, handling.failure_rate) = (rate, sane(topic.failed_per_second));
    }

    let last_call = status
        .queues
        .iter()
        .map(|it| it.last_call)
        .max()
        .unwrap_or_default();
    let (mut queues, mut busy_queues, mut held) = (BTreeMap::new(), 0, 0);
    for state in status.queues {
        let handling = topics.entry(Arc::clone(&state.queue.topic)).or_default();
        handling.queues += 1;
        (busy_queues, held) = (busy_queues + u64::from(state.held > 0), held + state.held);
        let row = rows
            .binary_search_by(|row| row.topic.cmp(&state.queue.topic))
            .ok();
        let row = row.filter(|_| state.broker_name == broker);
        let Some(known) = row.and_then(|at| rows[at].queues.get(state.queue.id as usize)) else {
            continue;
        };
        let uncalled_millis = last_call.0.saturating_sub(state.last_call.0);
        let holding = Holding {
            count: state.held,
            first: state.first_held,
            is_tried: state.is_in_orderly_call || uncalled_millis < LIFETIME.as_millis() as i64,
            pulled: known.pulled,
        };
        queues.insert(state.queue, holding);
    }
    Report {
        threads: status.threads,
        is_orderly: status.is_orderly,
        topics,
        queues,
        busy_queues,
        held,
    }
}
