//! Collects the facts: from the shards, the members, the log and the retention plan.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use ullage_engine::deferred::LogReader;
use ullage_engine::record::MessageId;
use ullage_engine::{Bounds, Listed, Now, QueueKey, QueueOffset, ReadRequest, Timestamp};

use super::Backlogs;
use super::count::{Counter, Counts, Purpose};
use super::facts::{Facts, GRACE, Lock, Member, Puller, Queue, Risk, Roster, Waiting};
use super::rates::Sample;
use super::reports::Reports;
use crate::broker::consume::Cursor;
use crate::broker::control::queues::{Cursors, traffic_of};
use crate::broker::groups::Wanted;
use crate::broker::shard::Shards;
use crate::broker::traffic::Pair;
use crate::{clock, names};

/// So many reads of a report are with the shards at a time.
const READS_AT_ONCE: usize = 4;
/// Messages are at risk from a TTL this long before it ends.
const TTL_HORIZON: Duration = Duration::from_secs(3600);
/// The plan reads the directories of a day's files and changes slowly, so it serves for this many
/// times as long as it took, up to the limit.
const PLAN_REST_FACTOR: u32 = 200;
const MAX_PLAN_AGE: Duration = Duration::from_secs(300);

/// What one round leaves for the next.
#[derive(Default)]
pub(super) struct Memory {
    counts: Counts,
    reports: Reports,
    /// Up to where the next deletion takes each queue that some group has not read, and when.
    doomed: HashMap<QueueKey, (QueueOffset, Timestamp)>,
    doomed_until: Duration,
}

impl Backlogs {
    /// Of one group or of all, by group and then by topic, with the time that the shards were kept at it.
    pub(super) async fn gather_facts(
        &self,
        group: Option<&Arc<str>>,
        memory: &mut Memory,
    ) -> (Vec<Facts>, Duration) {
        let began = clock::steady();
        let mut all = self.positions(group).await;
        let counter = Counter::new(&self.shards, std::mem::take(&mut memory.counts), &all);
        for rows in all.chunks_mut(READS_AT_ONCE) {
            join_all(rows.iter_mut().map(|it| self.count_backlog(it, &counter))).await;
        }
        let work = clock::steady() - began;

        if all.iter().any(|facts| facts.counts().backlog > 0) {
            self.refresh_plan(memory).await;
        }
        self.ask_members(&all, &mut memory.reports).await;
        let began = clock::steady();
        for rows in all.chunk_by_mut(|a, b| a.group == b.group) {
            let reports = rows[0].roster.members.iter().filter_map(|member| {
                let (_, report) = memory
                    .reports
                    .get(&(Arc::clone(&rows[0].group), member.peer))?;
                Some((member.peer, report.clone()?))
            });
            let reports = Rc::new(BTreeMap::from_iter(reports));
            rows.iter_mut()
                .for_each(|row| row.reports = Rc::clone(&reports));
            let handled = rows.iter().map(Facts::handled_lately).sum();
            let sent_back = rows.iter().map(|row| row.lately.sent_back).sum();
            for facts in rows {
                (facts.group_handled, facts.group_sent_back) = (handled, sent_back);
                count_done(facts, &counter).await;
                self.count_at_risk(facts, &counter, memory).await;
            }
        }
        memory.counts = counter.finish();
        all.retain(|facts| {
            let is_in_use = facts.counts().backlog > 0 || facts.lately.messages > 0;
            is_in_use || !facts.is_retry_topic()
        });
        (all, work + (clock::steady() - began))
    }

    /// All that can be known without reading the log or asking a client.
    async fn positions(&self, group: Option<&Arc<str>>) -> Vec<Facts> {
        let mut cursors = self.queues.cursors(group).await;
        cursors.retain(|(group, topic), queues| {
            let is_followed = |it: &Cursor| it.is_committed || it.live_puller().is_some();
            queues.values().any(is_followed)
                && !names::is_tool_group(group)
                && !names::is_internal_topic(topic)
        });
        for (name, group) in self.groups.members().groups() {
            for topic in group.members.values().flat_map(|it| it.wants.keys()) {
                let pair = (Arc::clone(name), Arc::clone(topic));
                cursors.entry(pair).or_default();
            }
            // Such members never read this topic, so nothing else might show what waits there.
            if group.members.values().all(|it| it.client.contact.only_pops)
                && let Ok(topic) = names::retry_topic(name)
            {
                cursors.entry((Arc::clone(name), topic.into())).or_default();
            }
        }
        let mut refused = BTreeMap::<Pair, Vec<_>>::new();
        for heartbeat in self.groups.refused_heartbeats.borrow().iter() {
            for pair in &heartbeat.pairs {
                cursors.entry(pair.clone()).or_default();
                let clients = refused.entry(pair.clone()).or_default();
                clients.push((heartbeat.address, heartbeat.remark.clone()));
            }
        }
        cursors.retain(|(name, _), _| group.is_none_or(|group| group == name));
        let bounds = self.queues.bounds_of(cursors.keys()).await;
        let now = clock::now();
        let rosters = self.rosters(&cursors, now.steady);
        let rows = cursors.iter().filter_map(|(pair, cursors)| {
            let mut facts = self.position(pair, cursors, &rosters[&pair.0], &bounds, now)?;
            facts.refused_clients = refused.remove(pair).unwrap_or_default();
            Some(facts)
        });
        rows.collect()
    }

    fn rosters(&self, cursors: &Cursors, now: Duration) -> BTreeMap<Arc<str>, Rc<Roster>> {
        let mut moved_at = HashMap::<(&str, u64), Duration>::new();
        for ((group, _), cursors) in cursors {
            for cursor in cursors.values() {
                if let Some(peer) = cursor.live_puller() {
                    let at = moved_at.entry((group, peer.id)).or_default();
                    *at = cursor.still_since.max(*at);
                }
            }
        }
        let members = self.groups.members();
        let roster = |name: &Arc<str>| {
            let saved = self.groups.remembered.get(name);
            let mut roster = Roster {
                cluster: self.settings.initial.cluster_name.clone(),
                broker: self.settings.initial.broker_name.clone(),
                is_broadcast: saved.as_ref().is_some_and(|it| it.broadcast),
                left: saved.and_then(|it| it.left),
                online_for: now,
                settled_for: now,
                broker_uptime: now,
                members: Vec::new(),
            };
            if let Some(group) = members.group(name) {
                roster.is_broadcast = group.is_broadcast;
                roster.online_for = now - group.online_since;
                roster.settled_for = now - group.changed_at;
                let each = group.members.iter().map(|(&peer, member)| Member {
                    peer,
                    id: Arc::clone(&member.client.id),
                    address: member.client.contact.peer.address,
                    polls: member.polls,
                    only_pops: member.client.contact.only_pops,
                    wants: Arc::clone(&member.wants),
                    silent_for: now - member.client.last_heard,
                    still_for: now - moved_at.get(&(name, peer)).copied().unwrap_or(now),
                });
                roster.members = each.collect();
            }
            Rc::new(roster)
        };
        let mut rosters = BTreeMap::new();
        for (name, _) in cursors.keys() {
            let entry = rosters.entry(Arc::clone(name));
            entry.or_insert_with(|| roster(name));
        }
        rosters
    }

    /// Remoting clients name all their topics to every broker, so only gRPC's say much by it.
    fn missing_topic(&self, (group, topic): &Pair, roster: &Rc<Roster>, now: Now) -> Option<Facts> {
        let mut members = roster.members.iter().filter(|it| it.only_pops);
        let member = members.find(|it| it.wants.contains_key(topic))?;
        let topics = self.view.topics.load();
        Some(Facts {
            group: Arc::clone(group),
            topic: Arc::clone(topic),
            is_missing: true,
            has_other_topic: member.wants.keys().any(|it| topics.contains_key(it)),
            now: now.wall,
            roster: Rc::clone(roster),
            wanted: member.wants.get(topic).cloned(),
            pops: true,
            ..Facts::default()
        })
    }

    /// `None` if there is no such topic, and nobody waits for it.
    fn position(
        &self,
        pair @ (group, topic): &Pair,
        cursors: &BTreeMap<u32, Cursor>,
        roster: &Rc<Roster>,
        bounds: &BTreeMap<QueueKey, Bounds>,
        now: Now,
    ) -> Option<Facts> {
        let Ok((_, config)) = self.view.topic(topic) else {
            return self.missing_topic(pair, roster, now);
        };
        let locks = self.groups.locks.borrow();
        // A group that reads some of the queues has read nothing of the others.
        let is_reader = !roster.is_broadcast && cursors.values().any(|it| it.is_committed);
        // Only pops read the retry topic with a `+`, also before the first has come to it.
        let pops = topic.contains('+') || cursors.values().any(|it| it.pop.is_some());
        let queue = |(key, bounds): (&QueueKey, &Bounds)| {
            let cursor = cursors.get(&key.id);
            let unread = if is_reader {
                bounds.floor
            } else {
                bounds.start
            };
            let offset = cursor.map_or(unread, |it| match roster.is_broadcast {
                true => it.pulled,
                false => it.offset,
            });
            let from = offset.clamp(bounds.start, bounds.end);
            let mut queue = Queue {
                id: key.id,
                is_readable: key.id < config.read_queue_nums,
                committed: cursor.and_then(Cursor::committed),
                from,
                pulled: cursor.map_or(from, |it| it.pulled.clamp(from, bounds.end)),
                end: bounds.end,
                puller: cursor.and_then(|cursor| {
                    cursor.live_puller().map(|peer| Puller {
                        peer: peer.id,
                        address: peer.address,
                        pulled_ago: now.steady.saturating_sub(cursor.pulled_at),
                    })
                }),
                still_for: cursor
                    .map_or(now.steady, |it| now.steady.saturating_sub(it.still_since)),
                lock: locks
                    .holder(group, key, now.steady)
                    .map(|(holder, left)| Lock { holder, left }),
                pop: cursor.and_then(|it| it.pop),
                ..Queue::default()
            };
            queue.counts.expired = bounds.start - offset.max(bounds.floor);
            queue
        };
        let key = |id| QueueKey::new(Arc::clone(topic), id);
        let mut queues = Vec::from_iter(bounds.range(key(0)..=key(u32::MAX)).map(queue));
        let is_gone = |it: &mut Queue| it.from == it.end && !self.queues.is_listed(&key(it.id));
        while queues.pop_if(is_gone).is_some() {}

        let saved = self.groups.remembered.get(group);
        let wanted = saved.and_then(|it| it.topics.get(topic).cloned());
        let wanted = wanted.or_else(|| {
            let mut members = roster.members.iter();
            members.find_map(|it| it.wants.get(topic).cloned())
        });
        let filter = wanted.as_ref().map(|Wanted { kind, expression }| {
            crate::broker::filter::compile(kind, expression, &self.settings.initial.features)
        });
        let (filter, bad_filter) = match filter.transpose() {
            Ok(filter) => (filter.unwrap_or_default(), None),
            Err(error) => (Default::default(), Some(error.message)),
        };
        let refusal = match self.access.check(group, topic) {
            Err(error) => Some(error.message),
            Ok(_) => bad_filter.filter(|_| !roster.members.is_empty()),
        };
        // A filter's text is a client's, and must not pass for a part of the cure.
        let refusal = refusal.map(|text| match text.rsplit_once("; ") {
            Some((cause, cure)) if !text.contains('"') => (cause.to_owned(), cure.to_owned()),
            _ => (text, "correct what that names".to_owned()),
        });

        let sample = Sample {
            at: now.steady,
            stored: queues.iter().map(|queue| queue.end.0).sum(),
            traffic: traffic_of(cursors),
        };
        let (history, rules) = (
            self.history.borrow(),
            &self.settings.current.load().retention.rules,
        );
        let group_config = self.view.group(group).ok();
        let mut facts = Facts {
            group: Arc::clone(group),
            topic: Arc::clone(topic),
            now: now.wall,
            roster: Rc::clone(roster),
            wanted,
            filter,
            refusal,
            pops,
            max_deliveries: group_config.map_or(0, |it| it.1.retry_max_times.max(0) as u32 + 1),
            ttl: crate::ttl::of(&config.attributes),
            kept_for: (!rules.retain_unconsumed).then_some(rules.reserved_time),
            queues,
            // The time that it spent offline says nothing of its speed.
            flow: history.flow(pair, now.steady - roster.online_for, sample),
            lately: history.lately(pair, sample.traffic),
            ..Facts::default()
        };
        if pops {
            let ready = self.ready.of(group, &facts.subscribed_topic().into());
            facts.waiting_pops = ready.waiting.load(Relaxed);
        }
        Some(facts)
    }

    async fn count_backlog(&self, facts: &mut Facts, counter: &Counter<'_, Shards>) {
        for at in 0..facts.queues.len() {
            let Queue {
                id, mut from, end, ..
            } = facts.queues[at];
            if let Some(ttl) = facts.ttl {
                from = self
                    .first_since(facts, &facts.queues[at], facts.now - ttl)
                    .await;
            }
            let queue = &facts.queues[at];
            let owed = self
                .owed((facts, queue), from..end, (counter, Purpose::Backlog))
                .await;
            let (count, mut first) = (owed.undelivered, None);
            if let Some(offset) = owed.first_in_flight {
                first = counter
                    .count(facts, id, offset..offset + 1, Purpose::Handed)
                    .await
                    .first;
            }
            // What a POP group had acknowledged was not unread when it expired.
            let mut expired = queue.counts.expired + (from - queue.from);
            if let Some(pop) = queue.pop.filter(|_| expired > 0) {
                let delivered = QueueOffset(from.0.saturating_sub(expired))..pop.next.min(from);
                expired -= delivered.end - delivered.start;
                expired += self.leases_in(facts, queue, delivered).await.0;
            }
            let (queue, first) = (&mut facts.queues[at], first.or(count.first));
            queue.oldest = first.map(|first| Waiting {
                offset: first.offset,
                id: MessageId {
                    host: self.settings.store_host(),
                    log_offset: first.log_offset.0,
                },
                stored_at: first.time,
            });
            let age = |it: Listed| facts.now.since(it.time).as_secs();
            (queue.from, queue.waited) = (from, Duration::from_secs(count.first.map_or(0, age)));
            let counts = &mut queue.counts;
            (counts.backlog, counts.sampled) = (owed.in_flight + count.matches, count.sampled);
            (counts.in_flight, counts.expired) = (facts.pops.then_some(owed.in_flight), expired);
            counts.filtered = (end - from).saturating_sub(counts.backlog + owed.finished);
            counts.oldest_seconds = first.map(age);
        }
    }

    async fn count_at_risk(
        &self,
        facts: &mut Facts,
        counter: &Counter<'_, Shards>,
        memory: &Memory,
    ) {
        for at in 0..facts.queues.len() {
            let queue = &facts.queues[at];
            let Some(oldest) = &queue.oldest else {
                continue;
            };
            let by_plan = memory.doomed.get(&facts.key(queue));
            let by_plan = by_plan.filter(|(end, _)| *end > oldest.offset);
            let mut loss = by_plan.map(|&(end, time)| (end, time.max(facts.now), false));
            if let Some(ttl) = facts.ttl.filter(|_| queue.age() >= GRACE)
                && let time = oldest.stored_at + ttl
                && time < loss.map_or(facts.now + TTL_HORIZON, |(_, planned, _)| planned)
                && time < facts.now + TTL_HORIZON
            {
                let end = self.first_since(facts, queue, facts.now + TTL_HORIZON - ttl);
                loss = Some((end.await, time, true));
            }
            if let Some((end, time, by_ttl)) = loss {
                let range = queue.from..end.min(queue.end);
                let owed = self
                    .owed((facts, queue), range, (counter, Purpose::AtRisk))
                    .await;
                let messages =
                    (owed.in_flight + owed.undelivered.matches).min(queue.counts.backlog);
                facts.queues[at].risk = (messages > 0).then_some(Risk {
                    messages,
                    time,
                    by_ttl,
                });
            }
        }
    }

    /// The first unread message that was stored at or after a time, or else the end.
    async fn first_since(&self, facts: &Facts, queue: &Queue, time: Timestamp) -> QueueOffset {
        if queue.from == queue.end {
            return queue.end;
        }
        let request = ReadRequest {
            not_before: Some(time),
            now: Some(facts.now),
            ..ReadRequest::new(facts.key(queue), queue.from, 0)
        };
        let found = self.shards.read(request).await;
        found.map_or(queue.from, |found| found.next.min(queue.end))
    }

    /// If the disk cannot be surveyed, the last plan stands. Retention's own rounds report that.
    async fn refresh_plan(&self, memory: &mut Memory) {
        let began = clock::steady();
        if began < memory.doomed_until {
            return;
        }
        if let Ok(plan) = self.retention.plan().await {
            memory.doomed.clear();
            for loss in plan.deletion.losses {
                let new = (QueueOffset(loss.to), Timestamp(loss.time.as_millisecond()));
                let known = memory.doomed.entry(QueueKey::new(loss.topic, loss.queue));
                known.and_modify(|it| *it = new.max(*it)).or_insert(new);
            }
        }
        let now = clock::steady();
        memory.doomed_until = now + ((now - began) * PLAN_REST_FACTOR).min(MAX_PLAN_AGE);
    }
}

/// Behind a message that a member still holds, what it no longer holds is done.
async fn count_done(facts: &mut Facts, counter: &Counter<'_, Shards>) {
    for at in 0..facts.queues.len() {
        let queue = &facts.queues[at];
        let first = queue.oldest.as_ref().map(|oldest| oldest.offset);
        let holding = facts
            .holding(queue)
            .filter(|it| it.first == first && !facts.pops);
        let Some(holding) = holding.filter(|_| queue.stalled_for() >= GRACE) else {
            continue;
        };
        let range = queue.from..holding.pulled;
        let handed = counter.count(facts, queue.id, range, Purpose::Handed).await;
        if !handed.sampled {
            let counts = &mut facts.queues[at].counts;
            counts.done = handed
                .matches
                .min(counts.backlog)
                .saturating_sub(holding.count);
            counts.backlog -= counts.done;
        }
    }
}
