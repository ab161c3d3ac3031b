//! All that is known of one group in one topic at one moment. Times on the steady clock have
//! become ages.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::leases::Standing;
use ullage_engine::record::MessageId;
use ullage_engine::{Filter, QueueKey, QueueOffset, Timestamp};

use super::rates::Flow;
use crate::admin::lag::Counts;
use crate::broker::consume::Deliveries;
use crate::broker::groups::{Wanted, Wants};
use crate::names::{RETRY_PREFIX, popped_topic};

/// A sound client can take ten seconds to commit what it has handled, so a message that has waited
/// less than this is no sign of anything.
pub(super) const GRACE: Duration = Duration::from_secs(15);
/// Members are asked about a backlog sooner, since their answers leave less doubt.
pub(super) const FIRST_DOUBT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Facts {
    pub(super) group: Arc<str>,
    pub(super) topic: Arc<str>,
    /// A member waits for this topic, and the broker has none of that name.
    pub(super) is_missing: bool,
    /// The group has another topic that the broker does have.
    pub(super) has_other_topic: bool,
    pub(super) now: Timestamp,
    pub(super) roster: Rc<Roster>,
    /// By connection, for the members that were asked and answered.
    pub(super) reports: Rc<BTreeMap<u64, Rc<Report>>>,
    pub(super) wanted: Option<Wanted>,
    pub(super) filter: Filter,
    /// Why the broker refuses its pulls, and the cure.
    pub(super) refusal: Option<(String, String)>,
    /// The group pops this topic, and so many of its pops are under way.
    pub(super) pops: bool,
    pub(super) waiting_pops: usize,
    /// A popped message is dead once it has been delivered so often.
    pub(super) max_deliveries: u32,
    pub(super) ttl: Option<Duration>,
    /// How long the log keeps an unread message at least; `None` for ever.
    pub(super) kept_for: Option<Duration>,
    /// By id, from 0.
    pub(super) queues: Vec<Queue>,
    pub(super) flow: Option<Flow>,
    pub(super) lately: Deliveries,
    /// The same over all of the group's topics: what it has handled, and sent back.
    pub(super) group_handled: u64,
    pub(super) group_sent_back: u64,
    /// The clients that want this topic and whose heartbeats are refused, each with why.
    pub(super) refused_clients: Vec<(SocketAddr, String)>,
}

/// Who is in a group.
#[derive(Default)]
pub(super) struct Roster {
    pub(super) cluster: String,
    pub(super) broker: String,
    pub(super) members: Vec<Member>,
    pub(super) is_broadcast: bool,
    /// Since it went from no member to one, and since the last came or went.
    pub(super) online_for: Duration,
    pub(super) settled_for: Duration,
    /// When its last member left, if that is known.
    pub(super) left: Option<Timestamp>,
    pub(super) broker_uptime: Duration,
}

pub(super) struct Member {
    pub(super) peer: u64,
    pub(super) id: Arc<str>,
    pub(super) address: SocketAddr,
    /// The application polls, as with a lite pull consumer.
    pub(super) polls: bool,
    /// It is a gRPC client.
    pub(super) only_pops: bool,
    pub(super) wants: Arc<Wants>,
    pub(super) silent_for: Duration,
    /// Since it last moved an offset, in any topic.
    pub(super) still_for: Duration,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) id: u32,
    /// Its id is below the topic's `readQueueNums`.
    pub(super) is_readable: bool,
    pub(super) committed: Option<QueueOffset>,
    /// The first message that the group can still get.
    pub(super) from: QueueOffset,
    pub(super) pulled: QueueOffset,
    pub(super) end: QueueOffset,
    pub(super) puller: Option<Puller>,
    /// Since its offset last moved.
    pub(super) still_for: Duration,
    pub(super) lock: Option<Lock>,
    pub(super) pop: Option<Standing>,
    pub(super) counts: Counts,
    /// How long its first undelivered message has waited. For pulls, that is its age.
    pub(super) waited: Duration,
    pub(super) oldest: Option<Waiting>,
    pub(super) risk: Option<Risk>,
}

/// The connection that last pulled a queue, while it is open.
pub(super) struct Puller {
    pub(super) peer: u64,
    pub(super) address: SocketAddr,
    pub(super) pulled_ago: Duration,
}

pub(super) struct Lock {
    pub(super) holder: Arc<str>,
    pub(super) left: Duration,
}

pub(super) struct Waiting {
    pub(super) offset: QueueOffset,
    pub(super) id: MessageId,
    pub(super) stored_at: Timestamp,
}

/// Messages of the backlog that are about to go.
#[derive(Clone, Copy)]
pub(super) struct Risk {
    pub(super) messages: u64,
    pub(super) time: Timestamp,
    pub(super) by_ttl: bool,
}

/// What a member said of itself.
#[derive(Default)]
pub(super) struct Report {
    pub(super) threads: Option<u32>,
    pub(super) is_orderly: bool,
    pub(super) topics: BTreeMap<Arc<str>, Handling>,
    /// Those that it has on this broker.
    pub(super) queues: BTreeMap<QueueKey, Holding>,
    /// Over all topics and brokers: the queues with unfinished messages, and those messages.
    pub(super) busy_queues: u64,
    pub(super) held: u64,
}

/// A member's work on one topic, over all brokers.
#[derive(Clone, Copy, Default)]
pub(super) struct Handling {
    pub(super) time_each: Option<f64>,
    /// Failures included.
    pub(super) rate: f64,
    pub(super) failure_rate: f64,
    pub(super) queues: u64,
}

/// What a member has pulled from a queue and not finished.
#[derive(Clone, Copy)]
pub(super) struct Holding {
    pub(super) count: u64,
    pub(super) first: Option<QueueOffset>,
    /// Its handler is being called for this queue, as much as for any.
    pub(super) is_tried: bool,
    /// All before this had been handed out when it was asked.
    pub(super) pulled: QueueOffset,
}

impl Facts {
    pub(super) fn is_retry_topic(&self) -> bool {
        self.topic.starts_with(RETRY_PREFIX)
    }

    pub(super) fn counts(&self) -> Counts {
        self.queues.iter().map(|queue| queue.counts).sum()
    }

    /// Of the backlog's oldest message.
    pub(super) fn age(&self) -> Duration {
        Duration::from_secs(self.counts().oldest_seconds.unwrap_or(0))
    }

    pub(super) fn subscribers(&self) -> impl Iterator<Item = &Member> {
        let members = self.roster.members.iter();
        members.filter(|member| member.wants.contains_key(self.subscribed_topic()))
    }

    /// Pops read a retry topic along with the topic that they name.
    pub(super) fn subscribed_topic(&self) -> &str {
        let popped = popped_topic(&self.group, &self.topic).filter(|_| self.pops);
        popped.unwrap_or(&self.topic)
    }

    /// A message that is to be tried again has not waited for a consumer.
    pub(super) fn waited(&self) -> Duration {
        let each = self.queues.iter().map(|queue| queue.waited);
        each.max().unwrap_or_default()
    }

    pub(super) fn readable_queues(&self) -> usize {
        self.queues.iter().filter(|it| it.is_readable).count()
    }

    pub(super) fn has_spare_members(&self) -> bool {
        !self.pops && !self.is_retry_topic() && self.subscribers().count() > self.readable_queues()
    }

    pub(super) fn is_worth_asking(&self) -> bool {
        !self.roster.is_broadcast
            && !self.pops
            && (self.age() >= FIRST_DOUBT || self.has_spare_members())
    }

    /// The member that pulls a queue.
    pub(super) fn owner(&self, queue: &Queue) -> Option<&Member> {
        let (peer, members) = (queue.puller.as_ref()?.peer, &self.roster.members);
        let at = members.binary_search_by_key(&peer, |it| it.peer).ok()?;
        Some(&members[at])
    }

    pub(super) fn report(&self, member: &Member) -> Option<&Report> {
        self.reports.get(&member.peer).map(Rc::as_ref)
    }

    /// What its handlers have finished lately, well or not. Clients fetch far ahead of those.
    pub(super) fn handled_lately(&self) -> u64 {
        if self.pops {
            return self.lately.messages.max(self.lately.sent_back);
        }
        let unfinished = self.queues.iter().map(|queue| match self.holding(queue) {
            Some(holding) => holding.count,
            // Commits come late, so only an old backlog that they move through is known to be unhandled.
            None if queue.age() >= GRACE && queue.still_for < GRACE => {
                (queue.pulled - queue.from).min(queue.counts.backlog)
            }
            None => 0,
        });
        let lately = self.lately;
        let committed = lately
            .passed
            .saturating_sub(lately.filtered + lately.too_old);
        let fetched = lately.messages.saturating_sub(unfinished.sum());
        fetched.max(committed).max(lately.sent_back)
    }

    pub(super) fn key(&self, queue: &Queue) -> QueueKey {
        QueueKey::new(Arc::clone(&self.topic), queue.id)
    }

    /// What its owner has of a queue. A polling client forgets a message before it is handled.
    pub(super) fn holding(&self, queue: &Queue) -> Option<Holding> {
        let owner = self.owner(queue).filter(|member| !member.polls)?;
        self.report(owner)?.queues.get(&self.key(queue)).copied()
    }
}

impl Roster {
    pub(super) fn only_pops(&self) -> bool {
        !self.members.is_empty() && self.members.iter().all(|it| it.only_pops)
    }
}

impl Queue {
    pub(super) fn in_flight(&self) -> u64 {
        self.counts.in_flight.unwrap_or(0)
    }

    pub(super) fn pops_in_order(&self) -> bool {
        self.pop.is_some_and(|it| it.is_ordered)
    }

    /// How often a pop has been given its oldest message.
    pub(super) fn deliveries(&self) -> u32 {
        let oldest = self.oldest.as_ref().map(|it| it.offset);
        let pop = self.pop.filter(|it| Some(it.floor) == oldest);
        pop.map_or(0, |it| it.deliveries_of_first)
    }

    /// How long its first message has been first, with the same client.
    pub(super) fn stalled_for(&self) -> Duration {
        self.age().min(self.still_for)
    }

    pub(super) fn age(&self) -> Duration {
        Duration::from_secs(self.counts.oldest_seconds.unwrap_or(0))
    }
}
