//! One client of the group. Its intervals and limits are the Java push consumer's defaults.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::{LocalBoxFuture, select_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ullage_protocol::body::{
    ConsumeFromWhere, ConsumerData, Heartbeat, MessageQueue, Subscription,
};
use ullage_protocol::client::{
    BrokerRequest, ClientError, Connection, Message, Pull, Request, Response,
};
use ullage_protocol::{request, response};

use super::pool::Pool;
use super::running_info::{self, QueueInfo, Statistics};
use super::{Options, Shared};
use crate::cluster::{Offsets, now_millis};

const COMMIT_INTERVAL: Duration = Duration::from_secs(5);
/// Heartbeats go with rebalances, and so come somewhat more often than Java's.
const REBALANCE_INTERVAL: Duration = Duration::from_secs(20);
const LONG_POLL: Duration = Duration::from_secs(15);
/// A queue with more than this many messages in memory is not pulled.
const MAX_CACHED: u64 = 1000;
const COMMIT_FLAG: i32 = 1;
const MAY_SUSPEND_FLAG: i32 = 2;

pub(super) struct Member<'a> {
    options: &'a Options,
    number: usize,
    id: String,
    subscription: Subscription,
    connections: Vec<Rc<Connection>>,
    /// Every queue of the topic in order, with its broker's place in `connections`.
    queues: Vec<(MessageQueue, usize)>,
    /// By a number that is never used again, so that what outlasts an assignment is seen to be stale.
    assignments: BTreeMap<u64, Assignment>,
    next_assignment: u64,
    pulls: FuturesUnordered<LocalBoxFuture<'static, Pulled>>,
    pool: Pool<Job>,
    statistics: Statistics,
}

/// A queue, for as long as it is this member's.
struct Assignment {
    queue: usize,
    /// The first offset that has not been handled.
    commit: u64,
    next: u64,
    /// The queue's end, as last heard.
    end: u64,
    cached: u64,
    is_pulling: bool,
    pulled_at_millis: i64,
    handled_at_millis: i64,
}

struct Job {
    assignment: u64,
    offset: u64,
    stored_at_millis: i64,
    body_bytes: u64,
}

struct Pulled {
    assignment: u64,
    asked_at: Instant,
    answer: Result<Response, ClientError>,
}

impl<'a> Member<'a> {
    pub(super) async fn join(
        options: &'a Options,
        offsets: &Offsets,
        number: usize,
    ) -> Result<Self> {
        let topic = &options.common.topic;
        let mut connections = Vec::new();
        let mut queues = Vec::new();
        for (index, (broker, _)) in offsets.iter().enumerate() {
            let connection = Connection::connect(&broker.address).await?;
            connections.push(Rc::new(connection.with_form(options.common.header.into())));
            queues.extend((0..broker.queues as i32).map(|queue_id| {
                let (topic, broker_name) = (topic.clone(), broker.name.clone());
                (
                    MessageQueue {
                        topic,
                        broker_name,
                        queue_id,
                    },
                    index,
                )
            }));
        }
        let started = now_millis();
        let member = Self {
            options,
            number,
            id: format!("ullage-bench@{}#{started}-{number}", std::process::id()),
            subscription: Subscription {
                topic: topic.clone(),
                sub_version: started,
                ..Subscription::default()
            },
            connections,
            queues,
            assignments: BTreeMap::new(),
            next_assignment: 0,
            pulls: FuturesUnordered::new(),
            pool: Pool::new(options.threads, options.time),
            statistics: Statistics::new(Instant::now()),
        };
        member.heartbeat().await?;
        Ok(member)
    }

    /// Goes on until it is dropped or fails.
    pub(super) async fn consume(&mut self, shared: &RefCell<Shared>) -> Result<()> {
        let mut commit_at = Instant::now() + COMMIT_INTERVAL;
        let mut rebalance_at = Instant::now() + REBALANCE_INTERVAL;
        self.rebalance().await?;
        loop {
            let now = Instant::now();
            self.finish_jobs(&mut shared.borrow_mut(), now);
            self.pull(now);
            if now >= commit_at {
                self.commit_all().await?;
                commit_at = now + COMMIT_INTERVAL;
            }
            if now >= rebalance_at {
                self.heartbeat().await?;
                self.rebalance().await?;
                rebalance_at = now + REBALANCE_INTERVAL;
                continue;
            }
            let wake = self
                .pool
                .deadline()
                .unwrap_or(commit_at)
                .min(commit_at)
                .min(rebalance_at);
            let connections = self.connections.clone();
            let requests = connections
                .iter()
                .map(|connection| connection.next_request().boxed_local());
            tokio::select! {
                Some(pulled) = self.pulls.next() => self.handle_pulled(pulled)?,
                (request, from, _) = select_all(requests) => {
                    let request = request.context("a broker closed the connection")?;
                    self.serve(&request, &connections[from], shared).await?;
                }
                () = tokio::time::sleep_until(wake.into()) => {}
            }
        }
    }

    pub(super) async fn leave(&self) -> Result<()> {
        self.commit_all().await?;
        for connection in &self.connections {
            let request = Request::new(request::UNREGISTER_CLIENT)
                .field("clientID", &self.id)
                .field("consumerGroup", &self.options.group);
            connection.ask(request).await?;
        }
        Ok(())
    }

    async fn heartbeat(&self) -> Result<()> {
        let heartbeat = Heartbeat {
            client_id: self.id.clone(),
            producer_data_set: Vec::new(),
            consumer_data_set: vec![ConsumerData {
                group_name: self.options.group.clone(),
                consume_from_where: Some(ConsumeFromWhere::FirstOffset),
                subscription_data_set: vec![self.subscription.clone()],
                ..ConsumerData::default()
            }],
        };
        for connection in &self.connections {
            let joined = connection.heartbeat(&heartbeat).await;
            joined.with_context(|| format!("cannot join group {:?}", self.options.group))?;
        }
        Ok(())
    }

    async fn rebalance(&mut self) -> Result<()> {
        let (group, topic) = (&self.options.group, &self.options.common.topic);
        let first = self
            .connections
            .first()
            .context("the topic has no readable queue")?;
        let mut members = first.members(group).await?;
        members.sort();
        let place = members.iter().position(|id| *id == self.id);
        let mine = place.map_or(0..0, |place| share(self.queues.len(), members.len(), place));

        for assignment in self
            .assignments
            .values()
            .filter(|assignment| !mine.contains(&assignment.queue))
        {
            self.commit(assignment).await?;
        }
        self.assignments
            .retain(|_, assignment| mine.contains(&assignment.queue));
        self.pool
            .retain(|job| self.assignments.contains_key(&job.assignment));
        for queue in mine {
            if self
                .assignments
                .values()
                .any(|assignment| assignment.queue == queue)
            {
                continue;
            }
            let (MessageQueue { queue_id, .. }, broker) = self.queues[queue];
            let connection = &self.connections[broker];
            let offset = connection
                .read_offset(group, topic, queue_id)
                .await?
                .unwrap_or(0);
            let assignment = Assignment {
                queue,
                commit: offset,
                next: offset,
                end: connection.max_offset(topic, queue_id).await?,
                cached: 0,
                is_pulling: false,
                pulled_at_millis: now_millis(),
                handled_at_millis: now_millis(),
            };
            self.assignments.insert(self.next_assignment, assignment);
            self.next_assignment += 1;
        }
        Ok(())
    }

    async fn commit_all(&self) -> Result<()> {
        for assignment in self.assignments.values() {
            self.commit(assignment).await?;
        }
        Ok(())
    }

    async fn commit(&self, assignment: &Assignment) -> Result<()> {
        let ((queue, broker), group) = (&self.queues[assignment.queue], &self.options.group);
        let connection = &self.connections[*broker];
        let committed =
            connection.commit_offset(group, &queue.topic, queue.queue_id, assignment.commit);
        committed.await.context("cannot commit an offset")
    }

    fn pull(&mut self, now: Instant) {
        for (&number, assignment) in &mut self.assignments {
            // Java notes the time even when it holds a pull back.
            if !assignment.is_pulling {
                assignment.pulled_at_millis = now_millis();
            }
            if assignment.is_pulling || assignment.cached > MAX_CACHED {
                continue;
            }
            assignment.is_pulling = true;
            let (queue, broker) = &self.queues[assignment.queue];
            let commit_flag = if assignment.commit > 0 {
                COMMIT_FLAG
            } else {
                0
            };
            let mut pull = Pull::new(
                &self.options.group,
                &queue.topic,
                queue.queue_id,
                assignment.next,
            );
            pull.wait = LONG_POLL;
            // Without the flag for a subscription, the broker takes that of the heartbeat.
            let request = (pull.request())
                .field("sysFlag", commit_flag | MAY_SUSPEND_FLAG)
                .field("commitOffset", assignment.commit)
                .timeout(2 * LONG_POLL);
            let connection = Rc::clone(&self.connections[*broker]);
            self.pulls.push(Box::pin(async move {
                Pulled {
                    assignment: number,
                    asked_at: now,
                    answer: connection.call(request).await,
                }
            }));
        }
    }

    fn handle_pulled(&mut self, pulled: Pulled) -> Result<()> {
        let Some(assignment) = self.assignments.get_mut(&pulled.assignment) else {
            return Ok(());
        };
        let (Response { header, body }, now) = (pulled.answer?, Instant::now());
        match header.code {
            response::SUCCESS
            | response::PULL_NOT_FOUND
            | response::PULL_RETRY_IMMEDIATELY
            | response::PULL_OFFSET_MOVED => {}
            code => bail!(
                "a pull was refused with code {code}: {:?}",
                header.remark.unwrap_or_default()
            ),
        }
        let messages = Message::decode_all(&body)?;
        if !messages.is_empty() {
            let totals = &mut self.statistics.totals;
            totals.pulls += 1;
            totals.pull_time += now - pulled.asked_at;
            totals.pulled += messages.len() as u64;
        }
        assignment.is_pulling = false;
        assignment.cached += messages.len() as u64;
        assignment.next = header.fields.parse("nextBeginOffset")?;
        assignment.end = header.fields.parse("maxOffset")?;
        if assignment.cached == 0 {
            assignment.commit = assignment.next;
        }
        for message in messages {
            let job = Job {
                assignment: pulled.assignment,
                offset: message.queue_offset,
                stored_at_millis: message.store_timestamp,
                body_bytes: message.body.len() as u64,
            };
            self.pool.push(job, now);
        }
        Ok(())
    }

    fn finish_jobs(&mut self, shared: &mut Shared, now: Instant) {
        let millis = now_millis();
        while let Some((ended, job)) = self.pool.poll_ended(now) {
            let age = millis.saturating_sub(job.stored_at_millis).max(0) as u64;
            let age = Duration::from_millis(age).min(crate::options::MAX_DURATION);
            shared.meter.record(ended, age, 1, job.body_bytes);
            self.statistics.totals.handled += 1;
            if let Some(assignment) = self.assignments.get_mut(&job.assignment) {
                assignment.cached -= 1;
                assignment.handled_at_millis = millis;
                assignment.commit = match assignment.cached {
                    0 => assignment.next,
                    _ => job.offset.saturating_add(1),
                };
            }
        }
        self.statistics.tick(now);
        let has_pulled_all = self
            .assignments
            .values()
            .all(|assignment| assignment.next >= assignment.end);
        shared.caught_up[self.number] = has_pulled_all && !self.pool.has_waiting();
    }

    async fn serve(
        &mut self,
        request: &BrokerRequest,
        from: &Connection,
        shared: &RefCell<Shared>,
    ) -> Result<()> {
        let (code, body) = match request.header.code {
            request::NOTIFY_CONSUMER_IDS_CHANGED => {
                shared.borrow_mut().caught_up[self.number] = false;
                return self.rebalance().await;
            }
            request::GET_CONSUMER_RUNNING_INFO => (response::SUCCESS, self.running_info()),
            _ if request.header.is_one_way() => return Ok(()),
            _ => (response::REQUEST_CODE_NOT_SUPPORTED, Vec::new()),
        };
        Ok(from.respond(request, code, &body).await?)
    }

    fn running_info(&self) -> Vec<u8> {
        let queues = self.assignments.values().map(|assignment| {
            let if_cached = |offset| if assignment.cached > 0 { offset } else { 0 };
            let info = QueueInfo {
                commit_offset: assignment.commit,
                cached_msg_count: assignment.cached,
                cached_msg_min_offset: if_cached(assignment.commit),
                cached_msg_max_offset: if_cached(assignment.next.saturating_sub(1)),
                last_pull_timestamp: assignment.pulled_at_millis,
                last_consume_timestamp: assignment.handled_at_millis,
            };
            (&self.queues[assignment.queue].0, info)
        });
        running_info::encode(
            self.options,
            &self.subscription,
            &self.statistics,
            queues,
            Instant::now(),
        )
    }
}

/// Java's default allocation: runs of queues, of which the first members get the longer.
fn share(queues: usize, members: usize, place: usize) -> Range<usize> {
    let start = |place: usize| place * (queues / members) + place.min(queues % members);
    start(place)..start(place + 1)
}

#[cfg(test)]
mod tests {
    use super::share;

    #[test]
    fn queues_are_shared_as_java_shares_them() {
        assert_eq!(
            [0, 1, 2].map(|place| share(8, 3, place)),
            [0..3, 3..6, 6..8]
        );
        assert_eq!(
            [0, 1, 2].map(|place| share(2, 3, place)),
            [0..1, 1..2, 2..2]
        );
    }
}
