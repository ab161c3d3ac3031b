//! A group that works, and is behind: whether it will catch up, and what it needs if not.

use std::time::Duration;

use super::{Case, Rates};
use crate::admin::lag::{Finding, Severity, Sizing, Verdict};
use crate::advice::{Load, seconds};
use crate::broker::control::backlog::facts::{FIRST_DOUBT, GRACE};
use crate::human::{figure, span};

/// Commits come every five seconds, so the rate of a shorter time is not trusted.
const SHORTEST_SPAN: Duration = Duration::from_secs(10);

impl Case<'_> {
    /// `None` if it keeps up.
    pub(super) fn pace(&self) -> Option<(Finding, Option<Sizing>)> {
        if !self.is_behind() && self.facts.age() < FIRST_DOUBT {
            return None;
        }
        let is_settled = self.facts.roster.online_for >= GRACE;
        let rates = self
            .rates
            .filter(|it| is_settled && it.span >= SHORTEST_SPAN);
        let roster = self.roster();
        let load = rates.map(|rates| Load {
            group: &self.facts.group,
            topic: &self.facts.topic,
            counts: self.counts,
            roster: &roster,
            arriving: rates.arriving,
            finished: rates.finished,
            drain_in: self.drain_in,
            balance: self.balance(rates),
            skew: self.skew(),
        });
        let is_outrun = load.as_ref().is_some_and(Load::is_outrun);
        if !(self.is_behind() || is_outrun) {
            return None;
        }
        let catching_up =
            |summary: String| Finding::new(Verdict::CatchingUp, Severity::Ok, summary);
        let Some(load) = load else {
            let summary = "It is behind, and has not been watched long enough to tell its speed.";
            return Some((catching_up(summary.into()), None));
        };
        let in_time = self
            .time_to_drain()
            .filter(|&it| it <= self.drain_in.as_secs_f64());
        if let Some(time) = in_time.filter(|_| !is_outrun) {
            let summary = format!("It will have caught up in {}.", seconds(time));
            return Some((catching_up(summary).evidence(load.balance), None));
        }
        Some(load.advise())
    }

    /// Says whether all members can work on one queue at once.
    fn shares_queues(&self) -> bool {
        self.facts.pops && !self.facts.queues.iter().any(|it| it.pops_in_order())
    }

    fn balance(&self, rates: Rates) -> String {
        format!(
            "{}/s arrived and {}/s were finished over the last {}; the oldest of {} has waited {}",
            figure(rates.arriving),
            figure(rates.finished),
            span(rates.span),
            self.counts.backlog,
            span(self.facts.age())
        )
    }

    /// The sums take the load to be even, so they must say when it is not.
    fn skew(&self) -> Option<String> {
        let queues = &self.facts.queues;
        let fullest = queues.iter().max_by_key(|queue| queue.counts.backlog)?;
        let share = fullest.counts.backlog as f64 / self.counts.backlog.max(1) as f64;
        let is_uneven = queues.len() > 1 && share > (3.0 / queues.len() as f64).min(0.75);
        (is_uneven && !self.shares_queues()).then(|| {
            format!(
                "queue {} holds {:.0}% of the backlog, and only its own member can work on that",
                fullest.id,
                share * 100.0
            )
        })
    }
}
