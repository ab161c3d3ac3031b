//! Faults in handling: a message that holds its queue up, and messages that fail.

use std::time::Duration;

use super::{Case, by_duration, queue_list, who};
use crate::admin::lag::{Finding, Severity, Verdict};
use crate::broker::control::backlog::facts::{GRACE, Handling, Member, Queue, Waiting};
use crate::human::{counted, figure, span};
use crate::shell;

/// Queues take turns for a busy member's threads. One that has waited this long is not waiting
/// for its turn.
const LONGEST_TURN: Duration = Duration::from_secs(300);
/// A message is overdue after so many times the handler's usual time.
const OVERDUE_FACTOR: f64 = 3.0;
/// Fewer failures in a minute are the everyday kind, whatever their share.
const FEWEST_FAILURES: u64 = 3;
const FAILING_PERCENT: u64 = 10;

impl Case<'_> {
    /// Names the message that has held its queue up longest.
    pub(super) fn stalled(&self) -> Option<Finding> {
        let stalled = self.facts.queues.iter().filter(|it| self.is_stalled(it));
        let mut stalled = Vec::from_iter(stalled);
        let worst = (0..stalled.len()).max_by_key(|&at| stalled[at].stalled_for())?;
        let queue = stalled.remove(worst);
        let message = queue.oldest.as_ref()?;
        let owner = self.facts.owner(queue);
        let mut finding = match self.is_orderly(queue) {
            true => self.blocked(queue, message, owner),
            false => self.stuck(queue, message, owner),
        };
        if self.facts.holding(queue).is_none() {
            finding = finding.evidence(
                "the client does not report what it holds, so this is only what the broker sees",
            );
        }
        if !stalled.is_empty() {
            finding = finding.evidence(format!("likewise held up: {}", queue_list(&stalled)));
        }
        Some(finding.about(message.id))
    }

    fn is_stalled(&self, queue: &Queue) -> bool {
        let (facts, time) = (self.facts, queue.stalled_for());
        if time < GRACE || !queue.is_readable || !self.is_pulled(queue) {
            return false;
        }
        let Some(owner) = facts.owner(queue) else {
            return true;
        };
        let handling = self.handling(owner);
        let is_overdue = |time: Duration| {
            time >= GRACE
                && time.as_secs_f64() >= OVERDUE_FACTOR * handling.time_each.unwrap_or(0.0)
        };
        let is_frozen = is_overdue(owner.still_for);
        let Some((holding, report)) = facts.holding(queue).zip(facts.report(owner)) else {
            return is_frozen || time >= LONGEST_TURN;
        };
        // The member may be further on than its last commit.
        if !is_overdue(time) || holding.first != queue.oldest.as_ref().map(|it| it.offset) {
            return false;
        }
        let threads = report.threads.map(u64::from);
        match report.is_orderly {
            true => {
                let has_thread = threads.is_none_or(|threads| threads >= report.busy_queues);
                let is_suspect = handling.failure_rate > 0.0 || time >= LONGEST_TURN;
                is_frozen || has_thread || holding.is_tried && is_suspect
            }
            false => {
                let has_thread = threads.is_some_and(|threads| threads >= report.held);
                is_frozen || has_thread || queue.counts.done > 0
            }
        }
    }

    pub(super) fn is_orderly(&self, queue: &Queue) -> bool {
        let report = self.facts.owner(queue).and_then(|it| self.facts.report(it));
        queue.lock.is_some() || report.is_some_and(|report| report.is_orderly)
    }

    pub(super) fn handling(&self, member: &Member) -> Handling {
        let report = self.facts.report(member);
        let handling = report.and_then(|it| it.topics.get(&self.facts.topic));
        handling.copied().unwrap_or_default()
    }

    fn blocked(&self, queue: &Queue, message: &Waiting, owner: Option<&Member>) -> Finding {
        let time = queue.stalled_for();
        let summary = format!(
            "Queue {} has been blocked for {} by the message at offset {}, id {}.",
            queue.id,
            span(time),
            message.offset,
            message.id
        );
        let failure_rate = owner.map_or(0.0, |it| self.handling(it).failure_rate);
        let cause = match failure_rate > 0.0 {
            true => format!("its handler fails {} times a second", figure(failure_rate)),
            false => "it reports no failures: its handler hangs, or it does not count them".into(),
        };
        Finding::new(Verdict::Blocked, Severity::Critical, summary)
            .evidence(format!(
                "{} consumes in order, which keeps {} behind that one",
                client(queue, owner),
                counted(queue.counts.backlog.saturating_sub(1), "message")
            ))
            .evidence(cause)
            .remedy(format!(
                "See the message with `ullage message id {}`, and mend the handler, or step over \
                 it: {}. With maxReconsumeTimes set, such a message becomes a dead letter.",
                message.id,
                self.step_over(queue, message)
            ))
    }

    fn stuck(&self, queue: &Queue, message: &Waiting, owner: Option<&Member>) -> Finding {
        let (time, done) = (queue.stalled_for(), queue.counts.done);
        let place = format!(
            "offset {} of queue {}, id {}",
            message.offset, queue.id, message.id
        );
        let held = self.facts.holding(queue).map(|holding| holding.count);
        let summary = match held {
            Some(1) if done > 0 => format!(
                "One message has been stuck in its handler for {}, at {place}; the {done} after \
                 it are done.",
                span(time)
            ),
            Some(_) => format!("The message at {place} has been stuck for {}.", span(time)),
            None => format!(
                "Nothing has been committed for {}, from {place}.",
                span(time)
            ),
        };
        let client = client(queue, owner);
        let handed = queue.pulled - queue.from;
        let finding = Finding::new(Verdict::Stuck, by_duration(time), summary);
        match held {
            Some(held) => finding
                .evidence(format!(
                    "{client} holds {}, though it has pulled {handed} past its commit",
                    counted(held, "unfinished message")
                ))
                .evidence("a commit cannot pass an unfinished message")
                .remedy(format!(
                    "Find the hung thread with `mqadmin consumerStatus -g {} -s true`, and give \
                     what it waits for a time limit. Restarting that member frees it, and \
                     delivers all from that offset again.",
                    shell::word(&self.facts.group)
                )),
            None => finding
                .evidence(format!("{client} has pulled {handed} past its commit"))
                .remedy(
                    "See whether the application still polls, handles and commits. If it keeps \
                     its offsets elsewhere, have it commit them here too.",
                ),
        }
    }

    /// Counts what has failed lately, and what has been handled in all.
    pub(super) fn failures(&self) -> (u64, u64) {
        let facts = self.facts;
        // Retries fail more often than other messages, so they are judged with all of the group's.
        match facts.is_retry_topic() && !facts.pops {
            true => (facts.group_sent_back, facts.group_handled),
            false => (facts.lately.sent_back, facts.handled_lately()),
        }
    }

    pub(super) fn failing(&self) -> Option<Finding> {
        let (facts, lately) = (self.facts, self.facts.lately);
        let (sent_back, handled) = self.failures();
        let percent = sent_back * 100 / handled.max(1);
        // Under POP, one message that keeps failing has a verdict of its own.
        let is_one = facts.pops && self.counts.in_flight == Some(1) && lately.dead_letters == 0;
        if is_one || lately.sent_back < FEWEST_FAILURES || percent < FAILING_PERCENT {
            return None;
        }
        let severity = Severity::of_failures(percent);
        let (fate, sign) = match facts.pops {
            true => (
                "or not acknowledging them within their invisible time",
                "deliveries in the last minute were not acknowledged",
            ),
            false => (
                "which leave the backlog all the same",
                "were sent back in the last minute, to be tried again later",
            ),
        };
        let summary = format!("The handler is failing {percent}% of its messages, {fate}.");
        let finding = Finding::new(Verdict::Failing, severity, summary)
            .evidence(format!("{sent_back} of {handled} {sign}"))
            .evidence(format!(
                "{} of those had used up their retries, and became dead letters",
                lately.dead_letters
            ));
        Some(finding.remedy(format!(
            "Find the error in the consumers' logs. Once it is mended, {} brings the dead letters \
             back.",
            shell::ullage("dlq resend", &[&facts.group], "")
        )))
    }
}

fn client(queue: &Queue, owner: Option<&Member>) -> String {
    match (owner, &queue.puller) {
        (Some(member), _) => format!("{} at {}", who(member), member.address),
        (None, Some(puller)) => format!("the client at {}", puller.address),
        (None, None) => "its client".to_owned(),
    }
}
