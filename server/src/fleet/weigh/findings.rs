//! A fault of one queue stays as its broker found it. What concerns the whole group is judged anew.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::{Part, roster, total};
use crate::admin::lag::Verdict::{self, *};
use crate::admin::lag::{Counts, Finding, Lag, Severity, Sizing};
use crate::advice::{self, Load};
use crate::error::quote;
use crate::human::{MAX_LISTED, counted, figure, listed};

/// Members find a broker within 30 seconds, so one that has waited twice as long has been missed.
const MISSED_SECONDS: u64 = 60;

/// The findings of one verdict, each with its broker's part, the gravest first.
type Found<'a> = [(&'a Part, &'a Finding)];

/// The list is never empty.
pub(super) fn weigh(
    parts: &[Part],
    drain_in: Duration,
    is_complete: bool,
) -> (Vec<Finding>, Option<Sizing>) {
    let mut by_verdict = BTreeMap::<Verdict, Vec<_>>::new();
    for part in parts {
        for finding in part.1.findings() {
            by_verdict
                .entry(finding.verdict)
                .or_default()
                .push((part, finding));
        }
    }
    let (mut findings, mut sizing) = (Vec::new(), None);
    let is_slow = by_verdict.contains_key(&Slow);
    for (verdict, mut found) in by_verdict {
        found.sort_by_key(|(part, it)| Reverse((it.severity, part.1.counts.backlog)));
        match verdict {
            Healthy => {}
            CatchingUp if is_slow => {}
            CatchingUp => {
                let last = found.iter().max_by_key(|(part, _)| part.1.drain_seconds);
                findings.extend(last.map(placed));
            }
            Slow => {
                let finding;
                (finding, sizing) = slow(parts, &found, drain_in);
                findings.push(finding);
            }
            NoTopic if found.len() < parts.len() => {}
            NoTopic if is_complete => findings.push(Finding {
                severity: Severity::Warning,
                summary: "It waits for a topic that no broker has.".into(),
                ..found[0].1.clone()
            }),
            Offline => findings.extend(offline(parts, &found)),
            IdleMembers if is_complete => findings.extend(idle_members(parts, &found)),
            Failing if parts.len() > 1 => findings.push(failing(parts, &found)),
            // Every broker hears the same heartbeats.
            Conflict | DuplicateId | Broadcast => findings.push(found[0].1.clone()),
            _ => findings.extend(found.iter().map(placed)),
        }
    }
    if findings.is_empty() {
        let backlog = parts.iter().map(|(_, row)| row.counts.backlog).sum::<u64>();
        let summary = if backlog == 0 {
            "Nothing is waiting."
        } else {
            "It keeps up."
        };
        findings.push(Finding::new(Healthy, Severity::Ok, summary));
    }
    (findings, sizing)
}

fn placed(((broker, _), finding): &(&Part, &Finding)) -> Finding {
    Finding {
        summary: format!("On {broker}: {}", finding.summary),
        ..(*finding).clone()
    }
}

fn each_broker(found: &Found<'_>) -> Vec<String> {
    let shown = found.iter().take(MAX_LISTED);
    shown
        .map(|((broker, _), it)| format!("{broker}: {}", it.summary))
        .collect()
}

fn has(row: &Lag, verdicts: &[Verdict]) -> bool {
    row.findings().any(|it| verdicts.contains(&it.verdict))
}

fn offline(parts: &[Part], found: &Found<'_>) -> Vec<Finding> {
    let attended = parts
        .iter()
        .filter(|(_, row)| !has(row, &[Offline, NoTopic]));
    let attended = Vec::from_iter(attended.map(|(broker, _)| broker));
    let counts: Counts = found.iter().map(|(part, _)| part.1.counts).sum();
    let brokers = listed(found.iter().map(|(part, _)| &part.0));
    let waiting = counted(counts.backlog, "message");
    if attended.is_empty() {
        // The cure for a topic that members have dropped names its broker.
        if found.iter().any(|(_, it)| it.remedy != found[0].1.remedy) || found.len() == 1 {
            return found.iter().map(placed).collect();
        }
        return vec![Finding {
            summary: format!("Offline on {brokers}, with {waiting} waiting."),
            evidence: each_broker(found),
            ..found[0].1.clone()
        }];
    }
    let severity = match counts.oldest_seconds {
        None => Severity::Ok,
        Some(..MISSED_SECONDS) => Severity::Warning,
        Some(_) => Severity::Critical,
    };
    let summary = format!(
        "Its members read on {} but not on {brokers}, with {waiting} waiting there.",
        listed(attended)
    );
    let finding = Finding {
        evidence: each_broker(found),
        ..Finding::new(Unassigned, severity, summary)
    };
    vec![finding.remedy(
        "Members find a broker within 30 seconds. Past that, see that they can reach its address \
         and sign in there, and that their name server lists it: `ullage cluster status`.",
    )]
}

fn idle_members(parts: &[Part], found: &Found<'_>) -> Option<Finding> {
    let (row, roster) = (&parts[0].1, roster(parts.iter().map(|(_, row)| row)));
    let members = roster.subscribers();
    let spare = members
        .checked_sub(roster.queues as usize)
        .filter(|&it| it > 0)?;
    let summary = format!(
        "{spare} of {members} members {} idle, because the topic has only {} on {}.",
        if spare == 1 { "is" } else { "are" },
        counted(roster.queues, "queue"),
        listed(parts.iter().map(|(broker, _)| broker))
    );
    let idle = roster
        .clients
        .iter()
        .filter(|it| it.queues == 0 && it.filter.is_some());
    let finding = Finding::new(IdleMembers, found[0].1.severity, summary).evidence(format!(
        "without a queue: {}",
        listed(idle.map(|it| quote(&it.id)))
    ));
    let each = members.div_ceil(parts.len());
    Some(finding.remedy(advice::add_queues(&row.group, &row.topic, &roster, each)))
}

fn failing(parts: &[Part], found: &Found<'_>) -> Finding {
    let roster = roster(parts.iter().map(|(_, row)| row));
    let percent = (roster.failed * 100 / roster.handled.max(1)).min(100);
    Finding {
        severity: Severity::of_failures(percent),
        summary: format!(
            "The handler is failing {percent}% of its messages: {} of {} in the last minute.",
            roster.failed, roster.handled
        ),
        evidence: each_broker(found),
        ..found[0].1.clone()
    }
}

/// The same threads serve every broker, so each broker's own advice is too small.
fn slow(parts: &[Part], found: &Found<'_>, drain_in: Duration) -> (Finding, Option<Sizing>) {
    // While messages are held up, the rates say nothing of the handler's speed.
    const HELD_UP: [Verdict; 8] = [
        Refused,
        NoTopic,
        Locked,
        Blocked,
        Stuck,
        Unacknowledged,
        Unassigned,
        Offline,
    ];
    let moving = Vec::from_iter(parts.iter().filter(|(_, row)| !has(row, &HELD_UP)));
    let threads_each = |sizing: Option<Sizing>| sizing.and_then(|it| it.threads_each);
    let neediest = found
        .iter()
        .rev()
        .max_by_key(|(part, _)| threads_each(part.1.sizing));
    let neediest = neediest.unwrap_or(&found[0]);
    let alone = (placed(neediest), neediest.0.1.sizing);
    if moving.len() < 2 {
        return alone;
    }
    let rows = || moving.iter().map(|(_, row)| row);
    let shares = moving.iter().map(|(broker, row)| {
        let [arriving, finished] = [row.rate_in, row.rate_out].map(|it| figure(it.unwrap_or(0.0)));
        format!(
            "{broker} ({arriving}/s in, {finished}/s out, {} waiting)",
            row.counts.backlog
        )
    });
    let (finding, sizing) = Load {
        group: &parts[0].1.group,
        topic: &parts[0].1.topic,
        counts: rows().map(|it| it.counts).sum(),
        roster: &roster(rows()),
        arriving: total(rows().map(|it| it.rate_in)).unwrap_or(0.0),
        finished: total(rows().map(|it| it.rate_out)).unwrap_or(0.0),
        drain_in,
        balance: format!("over {}", listed(shares)),
        skew: (found.len() < moving.len()).then(|| {
            format!(
                "it is slow only on {}",
                listed(found.iter().map(|(it, _)| &it.0))
            )
        }),
    }
    .advise();
    // The sums take the load to be even. Where it is not, one broker's members need more.
    let is_uneven = match threads_each(alone.1) {
        Some(needed) => sizing.is_none_or(|all| {
            all.threads_each
                .map_or(all.threads_to_drain <= all.threads, |each| each < needed)
        }),
        None => found.len() < moving.len(),
    };
    if is_uneven { alone } else { (finding, sizing) }
}
