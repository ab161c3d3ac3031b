//! From facts to a verdict. Only logic: no I/O and no clock.

mod membership;
mod pop;
mod progress;
mod roster;
mod speed;

use std::cmp::Reverse;
use std::time::Duration;

use ullage_engine::{Filter, Timestamp};

use super::facts::{Facts, GRACE, Member, Queue, Waiting};
use crate::admin::lag::{self as api, Counts, Finding, Lag, Query, Severity, Verdict};
use crate::clock::civil;
use crate::error::quote;
use crate::human::{counted, figure, listed, span};
use crate::{shell, sizing};

/// A hold-up that may pass by itself becomes critical after this long.
const LONG: Duration = Duration::from_secs(60);

/// The facts, with what follows from them at once.
struct Case<'a> {
    facts: &'a Facts,
    counts: Counts,
    rates: Option<Rates>,
    drain_in: Duration,
}

/// Of the messages that the group wants.
#[derive(Clone, Copy)]
struct Rates {
    arriving: f64,
    finished: f64,
    span: Duration,
}

pub(super) fn judge(facts: &Facts, query: &Query) -> Lag {
    let counts = facts.counts();
    let case = Case {
        facts,
        counts,
        rates: rates(facts, counts),
        drain_in: query.drain_in,
    };
    let (mut findings, sizing) = case.findings();
    findings.sort_by_key(|finding| (Reverse(finding.severity), finding.verdict));
    let finding = findings.remove(0);
    let oldest = facts.queues.iter().filter_map(|it| it.oldest.as_ref());
    let lifetime = facts.ttl.into_iter().chain(facts.kept_for).min();
    let stored_at = oldest.map(|it| it.stored_at).min();
    let rounded = |rate: f64| (rate * 100.0).round() / 100.0;
    Lag {
        group: facts.group.to_string(),
        topic: facts.topic.to_string(),
        counts,
        filter: facts.wanted.as_ref().map(|it| it.expression.to_string()),
        members: facts.subscribers().count(),
        rate_in: case.rates.map(|it| rounded(it.arriving)),
        rate_out: case.rates.map(|it| rounded(it.finished)),
        drain_seconds: case.time_to_drain().map(|time| time.ceil() as u64),
        oldest_expires: stored_at.zip(lifetime).map(|(at, life)| civil(at + life)),
        next_loss: case.next_loss().map(|(messages, time)| api::Loss {
            messages,
            time: civil(time),
        }),
        finding,
        also: findings,
        sizing,
        roster: query.members.then(|| case.roster()),
        brokers: Vec::new(),
        queues: query
            .queues
            .then(|| facts.queues.iter().map(|it| case.describe(it)).collect()),
    }
}

fn rates(facts: &Facts, counts: Counts) -> Option<Rates> {
    let flow = facts.flow?;
    let seconds = flow.span.as_secs_f64();
    // Offsets count every message, so the share that the filter admits is taken from those seen.
    let wanted = flow.traffic.messages + counts.backlog + counts.done;
    let seen = wanted + flow.traffic.filtered + counts.filtered;
    let share = match facts.filter {
        Filter::All => 1.0,
        _ => wanted as f64 / seen.max(1) as f64,
    };
    let passed = flow.traffic.passed.saturating_sub(flow.traffic.too_old);
    Some(Rates {
        arriving: flow.stored as f64 * share / seconds,
        finished: passed as f64 * share / seconds,
        span: flow.span,
    })
}

impl Case<'_> {
    /// Never empty.
    fn findings(&self) -> (Vec<Finding>, Option<api::Sizing>) {
        if self.facts.is_missing {
            return (vec![self.no_topic()], None);
        }
        let mut findings = Vec::from_iter(self.refused());
        findings.extend(self.refused_heartbeats());
        findings.extend(self.unreadable_queues());
        findings.extend(self.conflict());
        if self.facts.roster.is_broadcast {
            findings.push(self.offline().unwrap_or_else(|| self.broadcast()));
            return (findings, None);
        }
        let (pops, is_served) = (
            self.facts.pops,
            self.is_attended() && self.facts.refusal.is_none(),
        );
        if !pops {
            findings.extend(self.duplicate_id());
            findings.extend(self.locked());
        }
        findings.extend(self.left_retries().or_else(|| self.offline()));
        if is_served && pops {
            findings.extend(self.held_up());
        } else if is_served {
            findings.extend(self.stalled());
            findings.extend(self.unassigned());
        }
        // While messages are held up, the rates say nothing of the handler's speed.
        let (pace, sizing) = match findings.is_empty() {
            true => self.pace().unzip(),
            false => (None, None),
        };
        findings.extend(pace);
        // Consumers that acknowledge nothing fail every message, and that needs saying only once.
        if !findings
            .iter()
            .any(|it| it.verdict == Verdict::Unacknowledged)
        {
            findings.extend(self.failing());
            findings.extend(self.retrying());
        }
        findings.extend(self.idle_members());
        findings.extend(self.expiring());
        if findings.is_empty() {
            findings.push(self.healthy());
        }
        (findings, sizing.flatten())
    }

    fn is_behind(&self) -> bool {
        self.facts.waited() >= GRACE
    }

    /// An alarm only if something waits.
    fn with_backlog(&self, severity: Severity) -> Severity {
        match self.counts.backlog {
            0 => Severity::Ok,
            _ => severity,
        }
    }

    fn time_to_drain(&self) -> Option<f64> {
        let (arriving, finished) = self
            .rates
            .map_or((0.0, 0.0), |it| (it.arriving, it.finished));
        sizing::time_to_drain(self.counts.backlog, arriving, finished)
    }

    fn next_loss(&self) -> Option<(u64, Timestamp)> {
        let risks = || self.facts.queues.iter().filter_map(|queue| queue.risk);
        let time = risks().map(|risk| risk.time).min()?;
        Some((risks().map(|risk| risk.messages).sum(), time))
    }

    fn refused(&self) -> Option<Finding> {
        let (cause, cure) = self.facts.refusal.as_ref()?;
        let reads = if self.facts.pops { "pops" } else { "pulls" };
        let summary = format!("The broker refuses its {reads}: {cause}.");
        let finding = Finding::new(
            Verdict::Refused,
            self.with_backlog(Severity::Critical),
            summary,
        );
        Some(finding.remedy(format!("If that is not meant, {cure}.")))
    }

    fn refused_heartbeats(&self) -> Option<Finding> {
        let clients = &self.facts.refused_clients;
        let (_, remark) = clients.first()?;
        let summary = format!(
            "The broker refuses the heartbeats from {}, so they are no members and get nothing.",
            listed(clients.iter().map(|(address, _)| address))
        );
        let severity = self.with_backlog(Severity::Critical).max(Severity::Warning);
        let finding = Finding::new(Verdict::Refused, severity, summary).evidence(remark);
        Some(
            finding.remedy(
                "Correct what the refusal names. The next heartbeat comes within 30 seconds.",
            ),
        )
    }

    fn expiring(&self) -> Option<Finding> {
        let (messages, time) = self.next_loss()?;
        let left = time.since(self.facts.now);
        let finished = self.rates.map_or(0.0, |it| it.finished);
        let is_moving = |it: &Queue| it.risk.is_none() || it.stalled_for() < LONG;
        if finished * left.as_secs_f64() >= messages as f64
            && self.facts.queues.iter().all(is_moving)
        {
            return None;
        }
        let mut risks = self.facts.queues.iter().filter_map(|queue| queue.risk);
        let (cause, remedy) = match risks.any(|risk| risk.by_ttl) {
            true => (
                "they pass the topic's TTL within the hour",
                "Have the group read them first, or raise the topic's TTL.",
            ),
            false => (
                "retention deletes their files",
                "Have the group read them first, or keep them: raise fileReservedTime or set \
                 retainUnconsumed=true. `ullage retention plan` shows the files.",
            ),
        };
        let summary = format!(
            "{} will be lost unread, from {} (in {}).",
            counted(messages, "message"),
            moment(time),
            span(left)
        );
        let finding = Finding::new(Verdict::Expiring, Severity::Critical, summary)
            .evidence(cause)
            .evidence(format!("the group finishes {} a second", figure(finished)));
        Some(finding.remedy(remedy))
    }

    /// The command that steps over a message. Other brokers have queues of the same number.
    fn step_over(&self, queue: &Queue, message: &Waiting) -> String {
        let Facts {
            group,
            topic,
            roster,
            ..
        } = self.facts;
        let (next, broker) = (message.offset + 1, shell::word(&roster.broker));
        let place = format!("--queue {} --offset {next} --broker {broker}", queue.id);
        shell::ullage("group reset", &[group, topic], &place)
    }

    fn broadcast(&self) -> Finding {
        let summary = "Each member keeps its own offsets, so the backlog is only what the last \
                       pull of each queue has left.";
        Finding::new(Verdict::Broadcast, Severity::Ok, summary)
    }

    fn healthy(&self) -> Finding {
        let summary = match self.counts.backlog {
            0 => "Nothing is waiting.".to_owned(),
            _ if self.facts.pops => format!(
                "It keeps up: nothing has waited for {} to be delivered.",
                span(GRACE)
            ),
            _ => format!("It keeps up: nothing has waited for {}.", span(GRACE)),
        };
        Finding::new(Verdict::Healthy, Severity::Ok, summary)
    }

    fn describe(&self, queue: &Queue) -> api::Queue {
        let id = self.facts.owner(queue).map(|member| member.id.to_string());
        let address = || queue.puller.as_ref().map(|it| it.address.to_string());
        api::Queue {
            broker: None,
            queue: queue.id,
            oldest_id: queue.oldest.as_ref().map(|it| it.id.to_string()),
            counts: queue.counts,
            committed: queue.committed.map(|offset| offset.0),
            pulled: queue.pulled.0,
            end: queue.end.0,
            attempts: Some(queue.deliveries()).filter(|&count| count > 0),
            client: id.or_else(address).filter(|_| self.is_pulled(queue)),
            lock_holder: queue.lock.as_ref().map(|lock| lock.holder.to_string()),
        }
    }
}

fn by_duration(time: Duration) -> Severity {
    match time >= LONG {
        true => Severity::Critical,
        false => Severity::Warning,
    }
}

fn who(member: &Member) -> String {
    quote(&member.id)
}

/// As in `queue 1` and `queues 1 and 3`.
fn queue_list(queues: &[&Queue]) -> String {
    let noun = if queues.len() == 1 { "queue" } else { "queues" };
    format!("{noun} {}", listed(queues.iter().map(|queue| queue.id)))
}

fn moment(time: Timestamp) -> String {
    civil(time).strftime("%F %T UTC").to_string()
}
