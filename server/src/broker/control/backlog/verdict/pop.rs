//! Faults of a group that pops. Its members have no queues of their own and commit nothing, so what
//! goes wrong is in its acks.

use std::time::Duration;

use super::{Case, LONG, by_duration, queue_list};
use crate::admin::lag::{Finding, Severity, Verdict};
use crate::broker::control::backlog::facts::{GRACE, Queue, Waiting};
use crate::human::{counted, span};
use crate::shell;

/// A message that has been delivered so often has failed twice, which is no accident.
const SUSPECT_DELIVERIES: u32 = 3;
/// Fewer deliveries that come again in a minute say nothing of the consumers.
const FEWEST_REPEATS: u64 = 3;

impl Case<'_> {
    /// Finds what keeps the group from moving at all.
    pub(super) fn held_up(&self) -> Option<Finding> {
        self.blocked_queue().or_else(|| self.unacknowledged())
    }

    /// Names the oldest message that keeps failing. It holds up no other.
    pub(super) fn retrying(&self) -> Option<Finding> {
        let is_suspect = |it: &Queue| !it.pops_in_order() && it.deliveries() >= SUSPECT_DELIVERIES;
        let (queue, message, others) = self.worst(is_suspect)?;
        let summary = format!(
            "The message at offset {} of queue {}, id {}, keeps failing: {}.",
            message.offset,
            queue.id,
            message.id,
            self.attempts(queue)
        );
        let mut finding =
            Finding::new(Verdict::Retrying, Severity::Warning, summary).evidence(format!(
                "it was stored {} ago; it holds up no other message, but it keeps its log file",
                span(queue.age())
            ));
        if !others.is_empty() {
            finding = finding.evidence(format!("likewise the oldest of {}", queue_list(&others)));
        }
        Some(finding.about(message.id).remedy(format!(
            "See the message with `ullage message id {}`, and mend the handler. After its last \
             attempt it becomes a dead letter, which {} brings back.",
            message.id,
            shell::ullage("dlq resend", &[&self.facts.group], "")
        )))
    }

    fn blocked_queue(&self) -> Option<Finding> {
        let (queue, message, others) = self.worst(|it| {
            let is_late = it.deliveries() >= SUSPECT_DELIVERIES || self.held_for(it) >= GRACE;
            it.pops_in_order() && is_late
        })?;
        let summary = format!(
            "Queue {} has been blocked for {} by the message at offset {}, id {}: {}.",
            queue.id,
            span(queue.stalled_for()),
            message.offset,
            message.id,
            self.attempts(queue)
        );
        let mut finding =
            Finding::new(Verdict::Blocked, Severity::Critical, summary).evidence(format!(
                "the group pops in order, which keeps {} behind that one until it is acknowledged",
                counted(queue.counts.backlog.saturating_sub(1), "message")
            ));
        if !others.is_empty() {
            finding = finding.evidence(format!("likewise held up: {}", queue_list(&others)));
        }
        Some(finding.about(message.id).remedy(format!(
            "See the message with `ullage message id {}`, and mend the handler, or step over it: \
             {}. After its last attempt it becomes a dead letter.",
            message.id,
            self.step_over(queue, message)
        )))
    }

    fn unacknowledged(&self) -> Option<Finding> {
        let (facts, lately) = (self.facts, self.facts.lately);
        let acks =
            (lately.passed).saturating_sub(lately.filtered + lately.too_old + lately.dead_letters);
        let lent = || facts.queues.iter().filter(|it| it.in_flight() > 0);
        let time = lent().map(|it| self.held_for(it)).min()?;
        let in_flight: u64 = lent().map(Queue::in_flight).sum();
        // One message that comes again and again is more likely at fault than its consumers.
        let is_repeating = in_flight > 1 && lately.sent_back >= FEWEST_REPEATS;
        let is_silent = time >= LONG && lent().all(|it| it.deliveries() <= 1);
        if acks > 0 || !(is_repeating || is_silent) {
            return None;
        }
        let summary = format!(
            "Its consumers receive messages and acknowledge none: {} in flight.",
            counted(in_flight, "message")
        );
        let severity = match is_repeating {
            true => by_duration(time),
            false => Severity::Warning,
        };
        let finding = Finding::new(Verdict::Unacknowledged, severity, summary).evidence(format!(
            "the last minute had {} deliveries, {} of them repeats, and no ack",
            lately.messages, lately.sent_back
        ));
        Some(finding.remedy(
            "See that the application acknowledges each message, that its handler neither hangs \
             nor always fails, and that the invisible time is longer than the handler takes.",
        ))
    }

    /// Returns the queue whose oldest lease is worst of those that qualify, and the other queues.
    fn worst(&self, qualifies: impl Fn(&Queue) -> bool) -> Option<(&Queue, &Waiting, Vec<&Queue>)> {
        let lent = self.facts.queues.iter().filter(|it| it.in_flight() > 0);
        let mut all = Vec::from_iter(lent.filter(|it| qualifies(it)));
        let at = (0..all.len()).max_by_key(|&at| (all[at].deliveries(), all[at].stalled_for()))?;
        let queue = all.remove(at);
        Some((queue, queue.oldest.as_ref()?, all))
    }

    /// The time that the group spent offline is not its consumers' fault.
    fn held_for(&self, queue: &Queue) -> Duration {
        queue.stalled_for().min(self.facts.roster.online_for)
    }

    fn attempts(&self, queue: &Queue) -> String {
        let (made, most) = (queue.deliveries(), self.facts.max_deliveries);
        format!(
            "it has had {made} of {}",
            counted(most.max(made), "attempt")
        )
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use ullage_engine::leases::Standing;
    use ullage_engine::record::MessageId;
    use ullage_engine::{QueueOffset, Timestamp};

    use super::super::judge;
    use super::*;
    use crate::admin::lag::{Counts, Lag, Query};
    use crate::broker::consume::Deliveries;
    use crate::broker::control::backlog::facts::{Facts, Roster};
    use crate::broker::control::backlog::rates::Flow;

    const MINUTE: Duration = Duration::from_secs(60);

    /// One queue, whose oldest message is ten minutes old and in flight. Nothing else waits.
    fn judged(acks: u64, change: impl FnOnce(&mut Facts)) -> Lag {
        let lately = Deliveries {
            messages: acks,
            passed: acks,
            ..Deliveries::default()
        };
        let queue = Queue {
            is_readable: true,
            still_for: if acks > 0 {
                Duration::ZERO
            } else {
                10 * MINUTE
            },
            pop: Some(Standing {
                floor: QueueOffset(0),
                next: QueueOffset(1000),
                in_flight: 1,
                deliveries_of_first: 1,
                is_ordered: false,
            }),
            counts: Counts {
                backlog: 1,
                in_flight: Some(1),
                oldest_seconds: Some(600),
                ..Counts::default()
            },
            oldest: Some(Waiting {
                offset: QueueOffset(0),
                id: MessageId {
                    host: ([127, 0, 0, 1], 1).into(),
                    log_offset: 0,
                },
                stored_at: Timestamp(0),
            }),
            ..Queue::default()
        };
        let mut facts = Facts {
            pops: true,
            waiting_pops: 1,
            roster: Rc::new(Roster {
                online_for: 10 * MINUTE,
                ..Roster::default()
            }),
            queues: vec![queue],
            flow: Some(Flow {
                span: MINUTE,
                stored: 600,
                traffic: lately,
            }),
            lately,
            ..Facts::default()
        };
        change(&mut facts);
        judge(&facts, &Query::default())
    }

    #[test]
    fn an_old_lease_is_a_fault_only_where_nothing_moves() {
        assert_eq!(judged(600, |_| {}).finding.verdict, Verdict::Healthy);
        assert_eq!(judged(0, |_| {}).finding.verdict, Verdict::Unacknowledged);
        let in_order = |it: &mut Facts| it.queues[0].pop.as_mut().unwrap().is_ordered = true;
        assert_eq!(judged(0, in_order).finding.verdict, Verdict::Blocked);
        assert_eq!(
            judged(0, |it| it.waiting_pops = 0).finding.verdict,
            Verdict::Offline
        );
        let just_back = |it: &mut Facts| it.roster = Rc::default();
        assert_eq!(judged(0, just_back).finding.verdict, Verdict::Healthy);
    }

    #[test]
    fn a_slow_group_needs_more_members_and_no_more_queues() {
        let slow = judged(60, |it| {
            (it.queues[0].counts.backlog, it.queues[0].waited) = (6000, MINUTE);
        });
        assert_eq!(slow.finding.verdict, Verdict::Slow);
        assert!(slow.finding.remedy.unwrap().ends_with("or run 20 members."));
    }
}
