//! What a slow group needs: threads, members or queues. The sums are the same for one broker's part
//! of a group and for the whole of it.

use std::time::Duration;

use crate::admin::lag::{Counts, Finding, Roster, Severity, Sizing, Verdict};
use crate::human::{counted, figure, span};
use crate::shell::word;
use crate::sizing::{MAX_THREADS_OF_NODE, at_least, busy_threads, rate_to_drain, time_to_drain};

/// Measured figures are no better than this, so 8.1 threads are not called 9.
const PRECISION: f64 = 0.02;

/// One group's work on one topic. Rates are messages a second.
pub(crate) struct Load<'a> {
    pub(crate) group: &'a str,
    pub(crate) topic: &'a str,
    pub(crate) counts: Counts,
    pub(crate) roster: &'a Roster,
    pub(crate) arriving: f64,
    pub(crate) finished: f64,
    pub(crate) drain_in: Duration,
    /// These lines of evidence say where the rates come from, and whether the load is uneven.
    pub(crate) balance: String,
    pub(crate) skew: Option<String>,
}

/// The members that pull these queues, as they describe themselves.
#[derive(Default)]
struct Crew {
    members: u64,
    /// The pools of all, and how many threads of them can work on these queues.
    pool: u64,
    threads: f64,
    /// Busy with other topics or other queues.
    elsewhere: f64,
    time_each: f64,
    is_orderly: bool,
}

impl Load<'_> {
    /// Says whether more arrives than all its threads can handle.
    pub(crate) fn is_outrun(&self) -> bool {
        self.crew().is_some_and(|crew| {
            busy_threads(self.arriving, crew.time_each) * (1.0 - PRECISION) > crew.threads
        })
    }

    pub(crate) fn advise(&self) -> (Finding, Option<Sizing>) {
        match self.crew() {
            Some(crew) => {
                let (finding, sizing) = self.size_threads(&crew);
                (finding, Some(sizing))
            }
            None => (self.size_members(), None),
        }
    }

    fn pops(&self) -> bool {
        self.counts.in_flight.is_some()
    }

    /// `None` unless all give their threads, and one its handler's time.
    fn crew(&self) -> Option<Crew> {
        let (mut crew, mut time, mut weight) = (Crew::default(), 0.0, 0.0);
        for member in self.roster.clients.iter().filter(|it| it.queues > 0) {
            let work = member.work?;
            let (pool, each) = (
                f64::from(work.threads),
                work.handler_ms.map(|it| it / 1000.0),
            );
            let here = (member.queues as f64 / work.queues.max(1) as f64).min(1.0);
            let on_topic = busy_threads(work.rate, each.unwrap_or(0.0));
            let elsewhere = (work.threads_on_other_topics + on_topic * (1.0 - here)).min(pool);
            let usable = match work.is_orderly {
                true => member.queues as f64,
                false => pool,
            };
            crew.members += 1;
            crew.pool += u64::from(work.threads);
            crew.threads += usable.min(pool - elsewhere);
            crew.elsewhere += elsewhere;
            crew.is_orderly |= work.is_orderly;
            if let Some(each) = each {
                let rate = work.rate.max(0.001);
                (time, weight) = (time + each * rate, weight + rate);
            }
        }
        (weight > 0.0 && !self.pops()).then(|| Crew {
            time_each: time / weight,
            ..crew
        })
    }

    fn size_threads(&self, crew: &Crew) -> (Finding, Sizing) {
        let (backlog, target) = (self.counts.backlog, self.drain_in);
        let needed_rate = rate_to_drain(backlog, self.arriving, target.as_secs_f64());
        let [level, drain] =
            [self.arriving, needed_rate].map(|it| busy_threads(it, crew.time_each));
        let mut sizing = Sizing {
            handler_ms: crew.time_each * 1000.0,
            threads: crew.pool,
            threads_to_keep_level: at_least((level + crew.elsewhere) * (1.0 - PRECISION)),
            threads_to_drain: at_least(drain + crew.elsewhere),
            threads_each: None,
            drain_seconds: None,
        };
        let each = format!("{} ms", figure(sizing.handler_ms));
        let arriving = figure(self.arriving);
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
        let mut finding = Finding::new(Verdict::Slow, Severity::Warning, summary)
            .evidence(&self.balance)
            .evidence(format!(
                "at most: {} ÷ {each} = {}/s",
                some(crew.threads, "thread"),
                figure(crew.threads / crew.time_each)
            ))
            .evidence(format!(
                "to keep level: {arriving}/s × {each} = {}",
                some(level, "thread")
            ))
            .evidence(format!(
                "to drain: ({arriving}/s + {backlog} ÷ {} s) × {each} = {}",
                target.as_secs(),
                some(drain, "thread")
            ));
        if crew.elsewhere >= 0.1 {
            finding = finding.evidence(format!(
                "other topics or brokers keep {} busy",
                some(crew.elsewhere, "more thread")
            ));
        }
        finding.evidence.extend(self.skew.clone());

        let queues = self.roster.queues;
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
            let time = time_to_drain(backlog, self.arriving, usable / crew.time_each);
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
    fn size_members(&self) -> Finding {
        let (backlog, target) = (self.counts.backlog, self.drain_in);
        let summary = format!(
            "It is too slow to catch up in {}: it finishes {} a second, and {} arrive.",
            span(target),
            figure(self.finished),
            figure(self.arriving)
        );
        let mut finding = Finding::new(Verdict::Slow, Severity::Warning, summary)
            .evidence(&self.balance)
            .evidence(match self.counts.in_flight {
                Some(count) => format!("it pops, and has {} in flight", counted(count, "message")),
                None => "its clients do not report their threads and their handler's time, as Go \
                         and lite pull clients never do, so this is only what the broker sees"
                    .to_owned(),
            });
        finding.evidence.extend(self.skew.clone());
        let first = "First see what the handler waits for.";
        let members = match self.pops() {
            true => self.roster.subscribers(),
            false => self.roster.workers(),
        };
        let members = members.max(1) as f64;
        if self.finished == 0.0 {
            return finding.remedy(first);
        }
        let needed_rate = rate_to_drain(backlog, self.arriving, target.as_secs_f64());
        let (each, queues) = (self.finished / members, self.roster.queues);
        let needed = at_least(needed_rate / each);
        let (mut limit, mut cure) = (String::new(), String::new());
        if needed > queues && (!self.pops() || self.roster.is_ordered) {
            limit = format!(", for which the topic needs as many queues and has {queues}");
            if !self.pops() {
                cure = pop_cure(self.group, self.topic, self.roster);
            }
        }
        finding
            .evidence(format!(
                "to drain: ({}/s + {backlog} ÷ {} s) ÷ {}/s a member = {}",
                figure(self.arriving),
                target.as_secs(),
                figure(each),
                some(needed_rate / each, "member")
            ))
            .remedy(format!(
                "{first} Then handle {} times as many messages at once in each member, or run \
                 {}{limit}.{cure}",
                figure(needed_rate / self.finished),
                counted(needed, "member")
            ))
    }
}

/// The cure for members without a queue. `each` is how many queues each broker then needs.
pub(crate) fn add_queues(group: &str, topic: &str, roster: &Roster, each: usize) -> String {
    format!(
        "Add queues, not nodes: `mqadmin updateTopic -t {} -r {each} -w {each} -c {}`. That moves \
         keys to other queues, so let an ordered topic drain first.{}",
        word(topic),
        word(&roster.cluster),
        pop_cure(group, topic, roster)
    )
}

/// Names POP, for a group that has too few queues for its members and keeps no order.
fn pop_cure(group: &str, topic: &str, roster: &Roster) -> String {
    match roster.is_ordered {
        true => String::new(),
        false => format!(
            " Or let every member read every queue, by POP: `mqadmin setConsumeMode -c {} -t {} -g \
             {} -m POP`, with setClientRebalance(false) in Java 5's push consumer.",
            word(&roster.cluster),
            word(topic),
            word(group)
        ),
    }
}

/// As in `1 thread` and `12.5 threads`.
fn some(amount: f64, noun: &str) -> String {
    match figure(amount) {
        one if one == "1" => format!("1 {noun}"),
        amount => format!("{amount} {noun}s"),
    }
}

pub(crate) fn seconds(time: f64) -> String {
    span(Duration::from_secs(time.ceil() as u64))
}
