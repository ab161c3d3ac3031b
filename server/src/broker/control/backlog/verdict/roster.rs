//! Describes a group's members, for the page and for those who weigh several brokers together.

use std::collections::HashMap;

use super::Case;
use crate::admin::lag::{self as api, Roster, Work};
use crate::broker::control::backlog::facts::{Member, Queue};
use crate::sizing::busy_threads;

impl Case<'_> {
    pub(super) fn roster(&self) -> Roster {
        let (facts, mut queues) = (self.facts, HashMap::<u64, u64>::new());
        let pulled = facts.queues.iter().filter(|it| self.is_pulled(it));
        for owner in pulled.filter_map(|queue| facts.owner(queue)) {
            *queues.entry(owner.peer).or_default() += 1;
        }
        let describe = |member: &Member| api::Member {
            id: member.id.to_string(),
            address: member.address.to_string(),
            filter: (member.wants.get(facts.subscribed_topic()))
                .map(|it| it.expression.to_string()),
            queues: queues.get(&member.peer).copied().unwrap_or(0),
            silent_seconds: member.silent_for.as_secs(),
            work: self.work(member),
        };
        let keeps_order = |queue: &Queue| match facts.pops {
            true => queue.pops_in_order(),
            false => self.is_orderly(queue),
        };
        let (failed, handled) = self.failures();
        Roster {
            cluster: facts.roster.cluster.clone(),
            queues: facts.readable_queues() as u64,
            is_ordered: facts.queues.iter().any(keeps_order),
            handled,
            failed,
            clients: facts.roster.members.iter().map(describe).collect(),
        }
    }

    fn work(&self, member: &Member) -> Option<Work> {
        let (report, handling) = (self.facts.report(member)?, self.handling(member));
        let others = (report.topics.iter()).filter(|(topic, _)| **topic != self.facts.topic);
        let busy = others.map(|(_, it)| busy_threads(it.rate, it.time_each.unwrap_or(0.0)));
        Some(Work {
            threads: report.threads?,
            threads_on_other_topics: busy.sum(),
            is_orderly: report.is_orderly,
            handler_ms: handling.time_each.map(|time| time * 1000.0),
            rate: handling.rate,
            queues: handling.queues,
        })
    }
}
