//! Makes one row of the rows that several brokers have for a group and a topic. Only logic.

mod findings;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::admin::lag::{Lag, Loss, Member, Roster, Share};

/// One broker's name and its row.
type Part = (String, Lag);

/// The rows must have rosters. They come back by group and then by topic. `is_complete` says that
/// no broker is missing.
pub(crate) fn weigh(
    brokers: Vec<(String, Vec<Lag>)>,
    drain_in: Duration,
    is_complete: bool,
) -> Vec<Lag> {
    let is_alone = brokers.len() == 1 && is_complete;
    let mut pairs = BTreeMap::<_, Vec<Part>>::new();
    for (broker, rows) in brokers {
        if is_alone {
            return rows;
        }
        for row in rows {
            let parts = pairs.entry((row.group.clone(), row.topic.clone()));
            parts.or_default().push((broker.clone(), row));
        }
    }
    let rows = pairs.into_values();
    rows.map(|parts| join(parts, drain_in, is_complete))
        .collect()
}

fn join(mut parts: Vec<Part>, drain_in: Duration, is_complete: bool) -> Lag {
    let queues = parts.iter_mut().filter_map(|(broker, row)| {
        let mut queues = row.queues.take()?;
        queues
            .iter_mut()
            .for_each(|it| it.broker = Some(broker.clone()));
        Some(queues)
    });
    let queues = queues.reduce(|mut all, more| {
        all.extend(more);
        all
    });
    let (mut findings, sizing) = findings::weigh(&parts, drain_in, is_complete);
    findings.sort_by_key(|it| (Reverse(it.severity), it.verdict));
    let rows = || parts.iter().map(|(_, row)| row);
    let (first, roster) = (&parts[0].1, roster(rows()));
    // The group is done when its last broker is.
    let waiting = || rows().filter(|it| it.counts.backlog > 0);
    let longest = waiting().filter_map(|it| it.drain_seconds).max();
    Lag {
        group: first.group.clone(),
        topic: first.topic.clone(),
        counts: rows().map(|it| it.counts).sum(),
        filter: rows().find_map(|it| it.filter.clone()),
        members: roster.subscribers(),
        rate_in: total(rows().map(|it| it.rate_in)),
        rate_out: total(rows().map(|it| it.rate_out)),
        drain_seconds: match waiting().next() {
            Some(_) => longest.filter(|_| !waiting().any(Lag::never_drains)),
            None => first.drain_seconds,
        },
        oldest_expires: rows().filter_map(|it| it.oldest_expires).min(),
        next_loss: rows().filter_map(|it| it.next_loss).reduce(|a, b| Loss {
            messages: a.messages + b.messages,
            time: a.time.min(b.time),
        }),
        finding: findings.remove(0),
        also: findings,
        sizing,
        queues,
        roster: Some(roster),
        brokers: parts.iter().map(share).collect(),
    }
}

fn share((broker, row): &Part) -> Share {
    Share {
        broker: broker.clone(),
        counts: row.counts,
        rate_in: row.rate_in,
        rate_out: row.rate_out,
        verdict: row.finding.verdict,
        severity: row.finding.severity,
    }
}

/// A member has a connection to each broker, and counts once. Two with one id on one broker stay two.
fn roster<'a>(rows: impl Iterator<Item = &'a Lag>) -> Roster {
    let (mut all, mut members) = (Roster::default(), BTreeMap::<_, Member>::new());
    for roster in rows.filter_map(|it| it.roster.as_ref()) {
        all.cluster.clone_from(&roster.cluster);
        all.queues += roster.queues;
        all.is_ordered |= roster.is_ordered;
        all.handled += roster.handled;
        all.failed += roster.failed;
        let mut twins = BTreeMap::<&str, usize>::new();
        for member in &roster.clients {
            let twin = twins
                .entry(&member.id)
                .and_modify(|it| *it += 1)
                .or_default();
            let known = members.entry((&member.id, *twin)).and_modify(|known| {
                known.queues += member.queues;
                known.silent_seconds = known.silent_seconds.min(member.silent_seconds);
                known.work = known.work.or(member.work);
                known.filter = known.filter.take().or_else(|| member.filter.clone());
            });
            known.or_insert_with(|| member.clone());
        }
    }
    all.clients = members.into_values().collect();
    all
}

fn total(rates: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    let sum = rates.flatten().reduce(|a, b| a + b)?;
    Some((sum * 100.0).round() / 100.0)
}
