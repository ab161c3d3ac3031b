//! A group that works, and is behind: whether it will catch up, and what it needs if not.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Case, Rates, finding, span};
use crate::admin::lag::{Finding, Severity, Sizing, Verdict};
use crate::broker::control::backlog::facts::{FIRST_DOUBT, GRACE, Member};
use crate::human::{counted, figure};
use crate::sizing::{MAX_THREADS_OF_NODE, at_least, busy_threads, rate_to_drain, time_to_drain};

/// Commits come every five seconds, so the rate of a shorter time is not trusted.
const SHORTEST_SPAN: Duration = Duration::from_secs(10);
/// Measured figures are no better than this, so 8.1 threads are not called 9.
const PRECISION: f64 = 0.02;

/// The members that pull the topic here, as they describe themselves.
struct Crew {
    members: u64,
    /// The pools of all, and how many threads of them can work on these queues.
    pool: u64,
    threads: f64,
    /// Busy with other topics or other brokers.
    elsewhere: f64,
    time_each: f64,
    is_orderly: bool,
}

impl Case<'_> {
    /// `None` if it keeps up.
    pub(super) fn pace(&self) -> Option<(Finding, Option<Sizing>)> {
        let is_settled = self.facts.roster.online_for >= GRACE;
        let rates = self
            .rates
            .filter(|it| is_settled && it.span >= SHORTEST_SPAN);
        let crew = self.crew().filter(|_| !self.facts.pops);
        let is_outrun = rates.zip(crew.as_ref()).is_some_and(|(rates, crew)| {
            busy_threads(rates.arriving, crew.time_each) * (1.0 - PRECISION) > crew.threads
        });
        if !(self.is_behind() || is_outrun && self.facts.age() >= FIRST_DOUBT) {
            return None;
        }
        let catching_up = |summary: String| finding(Verdict::CatchingUp, Severity::Ok, summary);
        let Some(rates) = rates else {
            let summary = "It is behind, and has not been watched long enough to tell its speed.";
            return Some((catching_up(summary.into()), None));
        };
        let in_time = self
            .time_to_drain()
            .filter(|&it| it <= self.drain_in.as_secs_f64());
        if let Some(time) = in_time.filter(|_| !is_outrun) {
            let summary = format!("It will have caught up in {}.", seconds(time));
            return Some((catching_up(summary).evidence(self.balance(rates)), None));
        }
        Some(match crew {
            Some(crew) => {
                let (finding, sizing) = self.size_threads(rates, &crew);
                (finding, Some(sizing))
            }
            None => (self.size_members(rates), None),
        })
    }

    /// Each member that pulls, with its number of queues.
    fn workers(&self) -> Vec<(&Member, u64)> {
        let mut workers = BTreeMap::new();
        let queues = self.facts.queues.iter().filter(|it| self.is_pulled(it));
        for member in queues.filter_map(|queue| self.facts.owner(queue)) {
            workers.entry(member.peer).or_insert((member, 0)).1 += 1;
        }
        workers.into_values().collect()
    }

    /// `None` unless all give their threads, and one its handler's time.
    fn crew(&self) -> Option<Crew> {
        let workers = self.workers();
        let mut crew = Crew {
            members: workers.len() as u64,
            pool: 0,
            threads: 0.0,
            elsewhere: 0.0,
            time_each: 0.0,
            is_orderly: false,
        };
        let (mut time, mut weight) = (0.0, 0.0);
        for (member, queues) in workers {
            let (report, handling) = (self.facts.report(member)?, self.handling(member));
            let pool = f64::from(report.threads?);
            let elsewhere = report.topics.iter().map(|(topic, it)| {
                let here = if *topic == self.facts.topic {
                    it.queues_here
                } else {
                    0
                };
                let share = 1.0 - here as f64 / it.queues.max(1) as f64;
                busy_threads(it.rate, it.time_each.unwrap_or(0.0)) * share
            });
            let elsewhere = elsewhere.sum::<f64>().min(pool);
            let usable = if report.is_orderly {
                queues as f64
            } else {
                pool
            };
            crew.pool += pool as u64;
            crew.threads += usable.min(pool - elsewhere);
            crew.elsewhere += elsewhere;
            crew.is_orderly |= report.is_orderly;
            if let Some(each) = handling.time_each {
                let rate = handling.rate.max(0.001);
                (time, weight) = (time + each * rate, weight + rate);
            }
        }
        (weight > 0.0).then(|| Crew {
            time_each: time / weight,
            ..crew
        })
    }

    fn size_threads(&self, rates: Rates, crew: &Crew) -> (Finding, Sizing) {
        let (backlog, target) = (self.counts.backlog, self.drain_in);
        let needed_rate = rate_to_drain(backlog, rates.arriving, target.as_secs_f64());
        let [level, drain] =
            [rates.arriving, needed_rate].map(|it| busy_threads(it, crew.time_each));
        let mut sizing = Sizing {
            handler_ms: crew.time_each * 1000.0,
            threads: crew.pool,
            threads_to_keep_level: at_least((level + crew.elsewhere) * (1.0 - PRECISION)),
            threads_to_drain: at_least(drain + crew.elsewhere),
            threads_each: None,
            drain_seconds: None,
        };
        let each = format!("{} ms", figure(sizing.handler_ms));
        let arriving = figure(rates.arriving);
        let summary = match drain > crew.threads {
            true => format!(
                "Slow handler: at {each} a message it takes {} to keep level and {} to drain in \
                 {}, and it has {}.",
                counted(sizing.threads_to_keep_level, "thread"),
                sizing.threads_to_drain,
                span(target),
                figure(crew.threads + crew.elsewhere),
            ),
            false => format!(
                "It will not catch up in {}, although its handler and its threads are enough.",
                span(target)
            ),
        };
        let mut finding = finding(Verdict::Slow, Severity::Warning, summary)
            .evidence(self.balance(rates))
            .evidence(format!(
                "at most: {} threads ÷ {each} = {}/s",
                figure(crew.threads),
                figure(crew.threads / crew.time_each)
            ))
            .evidence(format!(
                "to keep level: {arriving}/s × {each} = {} threads",
                figure(level)
            ))
            .evidence(format!(
                "to drain: ({arriving}/s + {backlog} ÷ {} s) × {each} = {} threads",
                target.as_secs(),
                figure(drain)
            ));
        if crew.elsewhere >= 0.1 {
            finding = finding.evidence(format!(
                "{} more threads are busy with other topics or brokers",
                figure(crew.elsewhere)
            ));
        }
        finding.evidence.extend(self.skew());

        let queues = self.facts.readable_queues() as u64;
        let threads_each = sizing.threads_to_drain.div_ceil(crew.members);
        let first = format!("First see what the handler waits for in its {each}.");
        let remedy = if drain <= crew.threads {
            "Look for what keeps the threads from their work: a pullInterval, low pull thresholds, \
             a slow network, or one queue or member with most of the load."
                .to_owned()
        } else if crew.is_orderly && drain > queues as f64 {
            format!(
                "{first} In order, a queue is one thread's work, so with {} it must take {} ms at \
                 most. Otherwise the topic needs {} queues, which help only new messages and give \
                 up a global order.",
                counted(queues, "queue"),
                figure(queues as f64 / needed_rate * 1000.0),
                at_least(drain)
            )
        } else if threads_each > MAX_THREADS_OF_NODE {
            format!(
                "{first} A member can have {MAX_THREADS_OF_NODE} threads at most, so it takes {} \
                 or more, each with a queue; `ullage size` does the sums.",
                counted(
                    sizing.threads_to_drain.div_ceil(MAX_THREADS_OF_NODE),
                    "member"
                )
            )
        } else {
            let usable = (threads_each * crew.members) as f64 - crew.elsewhere;
            let usable = if crew.is_orderly {
                usable.min(queues as f64)
            } else {
                usable
            };
            let time = time_to_drain(backlog, rates.arriving, usable / crew.time_each);
            let time = time.unwrap_or(target.as_secs_f64());
            sizing.threads_each = Some(threads_each);
            sizing.drain_seconds = Some(time.ceil() as u64);
            format!(
                "{first} Then set consumeThreadMin and consumeThreadMax to {threads_each} on {}, \
                 and the backlog is gone in {}; consumeThreadMax alone has no effect. Threads help \
                 while the handler waits, and `ullage size --cpu-time` gives their ceiling.",
                match crew.members {
                    1 => "its member".to_owned(),
                    members => format!("each of its {members} members"),
                },
                seconds(time)
            )
        };
        (finding.remedy(remedy), sizing)
    }

    /// With no word from the clients, a node's throughput is what the broker sees of it.
    fn size_members(&self, rates: Rates) -> Finding {
        let (backlog, target) = (self.counts.backlog, self.drain_in);
        let summary = format!(
            "It is too slow to catch up in {}: it finishes {} a second, and {} arrive.",
            span(target),
            figure(rates.finished),
            figure(rates.arriving)
        );
        let mut finding = finding(Verdict::Slow, Severity::Warning, summary)
            .evidence(self.balance(rates))
            .evidence(match self.counts.in_flight {
                Some(count) => format!("it pops, and has {} in flight", counted(count, "message")),
                None => "its clients do not report their threads and their handler's time, as Go \
                         and lite pull clients never do, so this is only what the broker sees"
                    .to_owned(),
            });
        finding.evidence.extend(self.skew());
        let first = "First see what the handler waits for.";
        let members = match self.facts.pops {
            true => self.facts.subscribers().count(),
            false => self.workers().len(),
        };
        let members = members.max(1) as f64;
        if rates.finished == 0.0 {
            return finding.remedy(first);
        }
        let needed_rate = rate_to_drain(backlog, rates.arriving, target.as_secs_f64());
        let (each, queues) = (rates.finished / members, self.facts.readable_queues());
        let needed = at_least(needed_rate / each);
        let (mut limit, mut cure) = (String::new(), String::new());
        if needed > queues as u64 && !self.shares_queues() {
            limit = format!(", for which the topic needs as many queues and has {queues}");
            if !self.facts.pops {
                cure = self.pop_cure();
            }
        }
        finding
            .evidence(format!(
                "to drain: ({}/s + {backlog} ÷ {} s) ÷ {}/s a member = {} members",
                figure(rates.arriving),
                target.as_secs(),
                figure(each),
                figure(needed_rate / each)
            ))
            .remedy(format!(
                "{first} Then handle {} times as many messages at once in each member, or run \
                 {}{limit}.{cure}",
                figure(needed_rate / rates.finished),
                counted(needed, "member")
            ))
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

fn seconds(time: f64) -> String {
    span(Duration::from_secs(time.ceil() as u64))
}
