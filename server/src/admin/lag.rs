//! Why each group has a backlog, and what to do about it. Rates are messages a second, over about
//! the last minute.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// GET, with a [`Query`]: a list of [`Lag`], by group and then by topic.
pub(crate) const LAG: &str = "/v1/lag";

pub(crate) struct Query {
    pub(crate) group: Option<Arc<str>>,
    /// Whether to list each queue.
    pub(crate) queues: bool,
    /// Whether to give the [`Roster`].
    pub(crate) members: bool,
    /// The time in which a backlog ought to be gone.
    pub(crate) drain_in: Duration,
}

/// One group in one topic.
#[derive(Deserialize, Serialize)]
pub(crate) struct Lag {
    pub(crate) group: String,
    pub(crate) topic: String,
    #[serde(flatten)]
    pub(crate) counts: Counts,
    /// The tags or the SQL92 that the counts follow. `None` if no member ever gave one.
    pub(crate) filter: Option<String>,
    pub(crate) members: usize,
    /// What arrives for the group, and what it finishes. `None` for the first seconds.
    pub(crate) rate_in: Option<f64>,
    pub(crate) rate_out: Option<f64>,
    /// `None` if the backlog is not shrinking.
    pub(crate) drain_seconds: Option<u64>,
    /// The soonest that the oldest waiting message can expire.
    pub(crate) oldest_expires: Option<Timestamp>,
    /// What retention takes next, if the group reads no further.
    pub(crate) next_loss: Option<Loss>,
    /// The gravest finding.
    #[serde(flatten)]
    pub(crate) finding: Finding,
    pub(crate) also: Vec<Finding>,
    /// Only for a slow group whose members report their threads.
    pub(crate) sizing: Option<Sizing>,
    pub(crate) queues: Option<Vec<Queue>>,
    pub(crate) roster: Option<Roster>,
    /// Only a row of several brokers has these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) brokers: Vec<Share>,
}

/// One broker's part of a row, as that broker judges it alone.
#[derive(Deserialize, Serialize)]
pub(crate) struct Share {
    pub(crate) broker: String,
    #[serde(flatten)]
    pub(crate) counts: Counts,
    pub(crate) rate_in: Option<f64>,
    pub(crate) rate_out: Option<f64>,
    pub(crate) verdict: Verdict,
    pub(crate) severity: Severity,
}

/// Who reads the topic, with what it takes to weigh several brokers' rows together.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Roster {
    pub(crate) cluster: String,
    /// So many queues can be read.
    pub(crate) queues: u64,
    pub(crate) is_ordered: bool,
    /// These two count the last minute.
    pub(crate) handled: u64,
    pub(crate) failed: u64,
    pub(crate) clients: Vec<Member>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) address: String,
    /// `None` if it does not subscribe to this topic.
    pub(crate) filter: Option<String>,
    /// It pulls so many of the row's queues.
    pub(crate) queues: u64,
    pub(crate) silent_seconds: u64,
    /// Only Java's push consumers report this, and only a group that is behind is asked.
    pub(crate) work: Option<Work>,
}

/// What a member says of its work on the topic, over all brokers.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Work {
    pub(crate) threads: u32,
    pub(crate) threads_on_other_topics: f64,
    pub(crate) is_orderly: bool,
    pub(crate) handler_ms: Option<f64>,
    pub(crate) rate: f64,
    pub(crate) queues: u64,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Counts {
    /// The messages that the group has yet to handle.
    pub(crate) backlog: u64,
    /// The part of those that was delivered and not acknowledged. `None` unless the group pops.
    pub(crate) in_flight: Option<u64>,
    /// Unread, and not wanted by its filter.
    pub(crate) filtered: u64,
    /// Unread, and deleted or past the topic's TTL.
    pub(crate) expired: u64,
    /// Handled, but not committed because an earlier message is stuck.
    pub(crate) done: u64,
    /// Whether `backlog` and `filtered` are estimates.
    pub(crate) sampled: bool,
    /// The age of the backlog's first message.
    pub(crate) oldest_seconds: Option<u64>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Queue {
    /// Only a report on all brokers names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) broker: Option<String>,
    pub(crate) queue: u32,
    #[serde(flatten)]
    pub(crate) counts: Counts,
    /// The id of the backlog's first message.
    pub(crate) oldest_id: Option<String>,
    pub(crate) committed: Option<u64>,
    /// One past what was last handed out.
    pub(crate) pulled: u64,
    pub(crate) end: u64,
    /// How often its oldest message has been delivered. `None` unless that is in flight.
    pub(crate) attempts: Option<u32>,
    /// The id of the member that pulls it, or the address of a client that is no member.
    pub(crate) client: Option<String>,
    pub(crate) lock_holder: Option<String>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Loss {
    pub(crate) messages: u64,
    pub(crate) time: Timestamp,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Finding {
    pub(crate) verdict: Verdict,
    pub(crate) severity: Severity,
    /// One sentence.
    pub(crate) summary: String,
    pub(crate) evidence: Vec<String>,
    /// Its commands stand between backticks, and are quoted for a shell.
    pub(crate) remedy: Option<String>,
    /// The message at fault.
    pub(crate) message_id: Option<String>,
}

/// Of two that are equally severe, the earlier is more likely the cause of the other.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    Refused,
    NoTopic,
    DuplicateId,
    Conflict,
    Locked,
    Blocked,
    Stuck,
    Unacknowledged,
    Failing,
    Retrying,
    Unassigned,
    Expiring,
    Offline,
    IdleMembers,
    Slow,
    CatchingUp,
    Broadcast,
    Healthy,
}

/// Its number is the exit code of `ullage lag`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Severity {
    Ok = 0,
    Warning = 1,
    Critical = 2,
}

/// Threads are counted over all members that have a queue.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Sizing {
    pub(crate) handler_ms: f64,
    pub(crate) threads: u64,
    pub(crate) threads_to_keep_level: u64,
    pub(crate) threads_to_drain: u64,
    /// The setting to give each member, and how long the backlog then lasts. `None` if threads are
    /// not the cure.
    pub(crate) threads_each: Option<u64>,
    pub(crate) drain_seconds: Option<u64>,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            group: None,
            queues: false,
            members: false,
            drain_in: Duration::from_secs(600),
        }
    }
}

impl Query {
    pub(crate) fn path(&self) -> String {
        format!("{LAG}?{}", self.text())
    }

    /// Writes what follows the `?`.
    pub(crate) fn text(&self) -> String {
        let (queues, seconds) = (self.queues, self.drain_in.as_secs().max(1));
        let name = |group| format!("&group={}", utf8_percent_encode(group, NON_ALPHANUMERIC));
        let group = self.group.as_deref().map(name).unwrap_or_default();
        let members = if self.members { "&members=true" } else { "" };
        format!("queues={queues}&drain_seconds={seconds}{members}{group}")
    }

    /// Reads what follows the `?`.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const USAGE: &str = "this route takes group=NAME, queues and members=true or false, and drain_seconds=1 or more";
        let mut query = Self::default();
        for pair in text.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or(USAGE)? {
                ("group", value) => {
                    let name = percent_decode_str(value).decode_utf8();
                    query.group = Some(name.map_err(|_| USAGE)?.into());
                }
                ("queues", value) => query.queues = value.parse().map_err(|_| USAGE)?,
                ("members", value) => query.members = value.parse().map_err(|_| USAGE)?,
                ("drain_seconds", value) => {
                    let seconds: std::num::NonZeroU64 = value.parse().map_err(|_| USAGE)?;
                    query.drain_in = Duration::from_secs(seconds.get());
                }
                _ => return Err(USAGE),
            }
        }
        Ok(query)
    }
}

impl Lag {
    /// The gravest comes first.
    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        [&self.finding].into_iter().chain(&self.also)
    }

    /// Says whether a backlog that matters is known not to shrink.
    pub(crate) fn never_drains(&self) -> bool {
        self.counts.backlog > 0
            && self.drain_seconds.is_none()
            && self.rate_out.is_some()
            && self.finding.verdict != Verdict::Healthy
    }
}

impl Roster {
    pub(crate) fn subscribers(&self) -> usize {
        self.clients.iter().filter(|it| it.filter.is_some()).count()
    }

    pub(crate) fn workers(&self) -> usize {
        self.clients.iter().filter(|it| it.queues > 0).count()
    }
}

impl Finding {
    pub(crate) fn new(verdict: Verdict, severity: Severity, summary: impl Into<String>) -> Self {
        Self {
            verdict,
            severity,
            summary: summary.into(),
            evidence: Vec::new(),
            remedy: None,
            message_id: None,
        }
    }

    pub(crate) fn evidence(mut self, line: impl Into<String>) -> Self {
        self.evidence.push(line.into());
        self
    }

    pub(crate) fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    pub(crate) fn about(mut self, message_id: impl fmt::Display) -> Self {
        self.message_id = Some(message_id.to_string());
        self
    }
}

impl Severity {
    /// Of a handler that fails this share of its messages.
    pub(crate) fn of_failures(percent: u64) -> Self {
        match percent {
            ..50 => Self::Warning,
            _ => Self::Critical,
        }
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            backlog: sum.backlog + one.backlog,
            in_flight: sum
                .in_flight
                .into_iter()
                .chain(one.in_flight)
                .reduce(|a, b| a + b),
            filtered: sum.filtered + one.filtered,
            expired: sum.expired + one.expired,
            done: sum.done + one.done,
            sampled: sum.sampled || one.sampled,
            oldest_seconds: sum.oldest_seconds.max(one.oldest_seconds),
        })
    }
}

/// Its name in JSON.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Its name in JSON.
impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
