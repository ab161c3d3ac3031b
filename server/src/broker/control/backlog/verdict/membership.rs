//! Faults in who is there, what they subscribe to and which queues they have.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Case, by_duration, moment, queue_list, who};
use crate::admin::lag::{Finding, Severity, Verdict};
use crate::broker::control::backlog::facts::{Facts, GRACE, Member, Queue};
use crate::error::quote;
use crate::human::{MAX_LISTED, counted, listed, span};
use crate::names::RETRY_PREFIX;
use crate::{advice, shell};

/// Heartbeats come every 30 seconds, and a pull waits no longer. A connection that is silent for
/// more than this has been given up.
const SILENCE: Duration = Duration::from_secs(35);
/// A client that is shutting down may get one more pull off.
const LAST_PULL: Duration = Duration::from_secs(2);

impl Case<'_> {
    /// Whether anyone consumes the topic for this group, be it a member or not.
    pub(super) fn is_attended(&self) -> bool {
        let facts = self.facts;
        facts.waiting_pops > 0
            || facts.subscribers().next().is_some()
            || facts.queues.iter().any(|it| self.is_pulled(it))
    }

    pub(super) fn is_pulled(&self, queue: &Queue) -> bool {
        let (facts, Some(puller)) = (self.facts, &queue.puller) else {
            return false;
        };
        let is_recent = puller.pulled_ago < SILENCE;
        let Some(owner) = facts.owner(queue) else {
            let gone_for = facts.roster.left.map(|left| facts.now.since(left));
            return is_recent && gone_for.is_none_or(|gone| puller.pulled_ago + LAST_PULL < gone);
        };
        // A member that has its hands full does not pull.
        let is_kept = match facts.report(owner) {
            Some(report) if !owner.polls => report.queues.contains_key(&facts.key(queue)),
            _ => queue.pulled > queue.from,
        };
        is_recent || is_kept
    }

    pub(super) fn offline(&self) -> Option<Finding> {
        if self.is_attended() {
            return None;
        }
        let (facts, roster) = (self.facts, &self.facts.roster);
        let state = match roster.left {
            _ if !roster.members.is_empty() => "No member subscribes to this topic any more".into(),
            Some(left) => format!(
                "Offline since {} (for {})",
                moment(left),
                span(facts.now.since(left))
            ),
            None => format!(
                "No member has been here since the broker started, {} ago",
                span(roster.broker_uptime)
            ),
        };
        let summary = format!(
            "{state}, with {} waiting.",
            counted(self.counts.backlog, "message")
        );
        let filter = match &facts.wanted {
            Some(wanted) => format!(
                "its last subscription was {}, which passes over {} more",
                quote(&wanted.expression),
                self.counts.filtered
            ),
            None => "its subscription is unknown, so every message counts".to_owned(),
        };
        let finding = Finding::new(
            Verdict::Offline,
            self.with_backlog(Severity::Warning),
            summary,
        );
        let group = &facts.group;
        Some(finding.evidence(filter).remedy(match roster.members.is_empty() {
            true => format!(
                "Start its consumers. If the group is no longer used, delete it with its offsets: {}.",
                shell::ullage("group delete", &[group], "")
            ),
            false => format!(
                "Subscribe to it again, or give up its backlog: {}.",
                shell::ullage(
                    "group reset",
                    &[group, &facts.topic],
                    &format!("--to end --broker {}", shell::word(&roster.broker))
                )
            ),
        }))
    }

    /// A member that reads another topic here may well find this one on another broker.
    pub(super) fn no_topic(&self) -> Finding {
        let (facts, topic) = (self.facts, &self.facts.topic);
        let severity = match facts.has_other_topic {
            true => Severity::Ok,
            false => Severity::Warning,
        };
        let summary = "It waits for a topic that does not exist on this broker.";
        let members = listed(facts.subscribers().map(who));
        Finding::new(Verdict::NoTopic, severity, summary)
            .evidence(format!("subscribed: {members}"))
            .remedy(format!(
                "Compare the name with `ullage topic list`. If it is right, send to the topic, or \
                 make it: {}.",
                shell::ullage("topic create", &[topic], "")
            ))
    }

    /// These are the retries of a group that has gone over from remoting to gRPC.
    pub(super) fn left_retries(&self) -> Option<Finding> {
        let Facts { group, topic, .. } = self.facts;
        if topic.strip_prefix(RETRY_PREFIX) != Some(&**group)
            || !self.facts.roster.only_pops()
            || self.facts.subscribers().next().is_some()
            || self.counts.backlog == 0
        {
            return None;
        }
        let summary = format!(
            "All its members use gRPC, which never reads this topic, with {} waiting.",
            counted(self.counts.backlog, "message")
        );
        let finding = Finding::new(Verdict::Unassigned, Severity::Critical, summary)
            .evidence("only remoting consumers get their retries from here");
        Some(finding.remedy(format!(
            "Move them to where the group reads: {}.",
            shell::ullage("dlq resend", &[group], "--retries")
        )))
    }

    pub(super) fn conflict(&self) -> Option<Finding> {
        let mut sides = BTreeMap::<_, Vec<&Member>>::new();
        for member in self.living_members() {
            // A client that picks its queues by itself subscribes to nothing.
            let is_manual = member.polls && member.wants.is_empty();
            let wanted = member.wants.get(&self.facts.topic);
            // Under POP, a member without the topic takes none of its queues from the others.
            if !is_manual && (wanted.is_some() || !self.facts.pops) {
                sides.entry(wanted).or_default().push(member);
            }
        }
        if sides.len() < 2 || self.facts.is_retry_topic() {
            return None;
        }
        let stance = |member: &Member| match member.wants.get(&self.facts.topic) {
            Some(wanted) => format!("wants {}", quote(&wanted.expression)),
            None => "does not subscribe to this topic".to_owned(),
        };
        let firsts = sides
            .values()
            .rev()
            .map(|side| format!("{} {}", who(side[0]), stance(side[0])));
        let summary = format!("Its members' subscriptions conflict: {}.", listed(firsts));
        let mut finding = Finding::new(Verdict::Conflict, Severity::Critical, summary);
        for side in sides.values().rev().take(MAX_LISTED) {
            let members = side
                .iter()
                .map(|it| format!("{} at {}", who(it), it.address));
            finding = finding.evidence(format!("{}: {}", stance(side[0]), listed(members)));
        }
        let harm = "a group has one subscription and shares the queues among all its members, so \
                    messages are dropped or left unread whatever the backlog shows";
        Some(finding.evidence(harm).remedy(
            "Give every member the same subscriptions, or give each kind a group of its own. Then \
             read again what was dropped, with `ullage group reset`.",
        ))
    }

    pub(super) fn duplicate_id(&self) -> Option<Finding> {
        let mut by_id = BTreeMap::<_, Vec<&Member>>::new();
        for member in self.living_members() {
            by_id.entry(&member.id).or_default().push(member);
        }
        let twins = by_id.into_values().find(|twins| twins.len() > 1)?;
        let summary = format!(
            "The connections from {} share the client id {}.",
            listed(twins.iter().map(|it| it.address)),
            who(twins[0])
        );
        let unpulled = self.facts.queues.iter();
        let unpulled = Vec::from_iter(unpulled.filter(|it| it.is_readable && !self.is_pulled(it)));
        let finding = Finding::new(Verdict::DuplicateId, Severity::Critical, summary)
            .evidence("clients with one id take the same queues, and each gets those messages")
            .evidence(match unpulled.is_empty() {
                true => "every queue is pulled".to_owned(),
                false => format!("nobody pulls {}", queue_list(&unpulled)),
            });
        Some(finding.remedy(
            "Give each process its own instanceName, or leave that unset. If one client has only \
             just reconnected, this ends by itself within 35 seconds.",
        ))
    }

    pub(super) fn locked(&self) -> Option<Finding> {
        let locked = self.facts.queues.iter().filter(|it| self.is_locked_out(it));
        let locked = Vec::from_iter(locked);
        let locks = || locked.iter().filter_map(|queue| queue.lock.as_ref());
        let left = locks().map(|lock| lock.left).max()?;
        let holders = BTreeSet::from_iter(locks().map(|lock| quote(&lock.holder)));
        let summary = format!(
            "{}, which is no longer a member, holds the lock of {} for another {}.",
            listed(holders),
            queue_list(&locked),
            span(left)
        );
        let waiting = locked.iter().map(|queue| queue.counts.backlog).sum::<u64>();
        let severity = if waiting > 0 {
            Severity::Warning
        } else {
            Severity::Ok
        };
        let finding = Finding::new(Verdict::Locked, severity, summary)
            .evidence(format!("behind the lock: {}", counted(waiting, "message")))
            .evidence("a lock outlives its connection, since the handler may still be running");
        Some(finding.remedy(
            "Wait: another member takes over within 20 seconds of the lock's end. A consumer that \
             is shut down, and not killed, gives its locks up at once.",
        ))
    }

    pub(super) fn unassigned(&self) -> Option<Finding> {
        let settled_for = self.facts.roster.settled_for;
        let is_left = |queue: &&Queue| {
            queue.is_readable
                && queue.age().min(settled_for) >= GRACE
                && !self.is_pulled(queue)
                && !self.is_locked_out(queue)
        };
        let left = Vec::from_iter(self.facts.queues.iter().filter(is_left));
        let age = left.iter().map(|queue| queue.age()).max()?;
        let waiting = left.iter().map(|queue| queue.counts.backlog).sum::<u64>();
        let summary = format!(
            "Nobody pulls {}, with {} waiting for up to {}.",
            queue_list(&left),
            counted(waiting, "message"),
            span(age)
        );
        let finding = Finding::new(
            Verdict::Unassigned,
            by_duration(age.min(settled_for)),
            summary,
        );
        let settled = format!("no member has come or gone for {}", span(settled_for));
        Some(finding.evidence(settled).remedy(
            "New queues are noticed within a minute. Past that, see that all members allocate \
             queues by one strategy, and look in their client logs.",
        ))
    }

    /// No wait mends this, so it is a fault from the first moment.
    pub(super) fn unreadable_queues(&self) -> Option<Finding> {
        let is_hidden = |queue: &&Queue| !queue.is_readable && queue.counts.backlog > 0;
        let hidden = Vec::from_iter(self.facts.queues.iter().filter(is_hidden));
        let needed = hidden.last()?.id + 1;
        let waiting = hidden.iter().map(|queue| queue.counts.backlog).sum::<u64>();
        let summary = format!(
            "Nobody can pull {}, with {} waiting.",
            queue_list(&hidden),
            counted(waiting, "message")
        );
        let (topic, readable) = (&self.facts.topic, self.facts.readable_queues());
        let finding = Finding::new(Verdict::Unassigned, Severity::Critical, summary)
            .evidence(format!("the topic's readQueueNums is {readable}"));
        Some(finding.remedy(format!(
            "Raise readQueueNums until they are read: {}. To take queues away, lower \
             writeQueueNums first, with `mqadmin updateTopic`.",
            shell::ullage("topic update", &[topic], &format!("--queues {needed}"))
        )))
    }

    pub(super) fn idle_members(&self) -> Option<Finding> {
        let facts = self.facts;
        if !facts.has_spare_members() {
            return None;
        }
        let pulled = facts.queues.iter().filter(|it| self.is_pulled(it));
        let owners = pulled.filter_map(|it| Some((it.id, facts.owner(it)?)));
        let owners = Vec::from_iter(owners);
        let pullers = BTreeSet::from_iter(owners.iter().map(|(_, member)| member.peer));
        // A member with nothing here may have queues on another broker, which only it can say.
        let report = |member: &Member| facts.report(member);
        let is_idle = |member: &&Member| match report(member) {
            Some(report) => report
                .topics
                .get(&facts.topic)
                .is_none_or(|it| it.queues == 0),
            None => !pullers.contains(&member.peer),
        };
        let idle = Vec::from_iter(facts.subscribers().filter(is_idle));
        let members = facts.subscribers().count();
        // Until the queues are shared out, more than the spare members have none.
        if idle.is_empty() || idle.len() > members - facts.readable_queues() {
            return None;
        }
        let summary = format!(
            "{} of {members} members {} idle, because this broker has only {} of the topic.",
            idle.len(),
            if idle.len() == 1 { "is" } else { "are" },
            counted(facts.readable_queues() as u64, "queue"),
        );
        let severity = if self.is_behind() {
            Severity::Warning
        } else {
            Severity::Ok
        };
        let pulls = owners
            .iter()
            .map(|(id, it)| format!("{} pulls queue {id}", who(it)));
        let mut finding = Finding::new(Verdict::IdleMembers, severity, summary)
            .evidence(listed(pulls))
            .evidence(format!("idle: {}", listed(idle.iter().map(|it| who(it)))));
        if idle.iter().any(|member| report(member).is_none()) {
            finding = finding.evidence(
                "not all of them report their queues, so this is what this broker sees; they may \
                 have queues on another",
            );
        }
        let cure = advice::add_queues(&facts.group, &facts.topic, &self.roster(), members);
        Some(finding.remedy(cure))
    }

    fn living_members(&self) -> impl Iterator<Item = &Member> {
        let members = self.facts.roster.members.iter();
        members.filter(|member| member.silent_for < SILENCE)
    }

    fn is_locked_out(&self, queue: &Queue) -> bool {
        let is_member = |id: &str| self.facts.roster.members.iter().any(|it| *it.id == *id);
        queue.lock.as_ref().is_some_and(|it| !is_member(&it.holder))
    }
}
