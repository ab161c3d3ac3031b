//! What an operator should know of one broker, apart from its backlogs. The bounds follow those of
//! `monitoring/alerts.yml`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use ullage_engine::retention::Reason;

use crate::admin::lag::Severity::{self, Critical, Warning};
use crate::admin::replication::{Status, stock_slave_warning};
use crate::admin::retention::{Action, Limit, Loss};
use crate::admin::summary::Notice;
use crate::broker::control::Overview;
use crate::human::{MAX_LISTED, counted, human_bytes, span};
use crate::shell::word;

const FORECAST_HORIZON: Duration = Duration::from_secs(24 * 3600);
const IMMINENT: Duration = Duration::from_secs(3600);
const SLOW_SEND: Duration = Duration::from_millis(100);
/// Fewer sends in a minute have no p99 to speak of.
const FEWEST_SENDS_A_SECOND: f64 = 2.0;
/// A loss that nobody asked for is an alarm for the first of these times. Any is told for the second.
const LOSS_ALARM: SignedDuration = SignedDuration::from_hours(1);
const LOSS_MEMORY: SignedDuration = SignedDuration::from_hours(24);

pub(super) fn of_broker(overview: &Overview) -> Vec<Notice> {
    let mut notices = Vec::new();
    if let Some(refusal) = &overview.refusal {
        // A refusal ends with the obstacle.
        let notice = Notice::new(Critical, "Refusing sends", readable(refusal));
        notices.push(notice.remedy("See `ullage retention status` and `ullage cluster status`."));
    }
    match &overview.disk {
        Err(why) => notices.push(Notice::new(Critical, "The disk cannot be surveyed", why)),
        Ok(disk) if overview.refusal.is_none() => {
            notices.extend(disk.status.limits.iter().filter_map(forecast));
            notices.extend(disk.status.obstacle.iter().map(|obstacle| {
                Notice::new(Warning, "Deletion is held back", readable(obstacle))
                    .remedy("See `ullage retention status`.")
            }));
        }
        Ok(_) => {}
    }
    if let Err(why) = &overview.backlogs {
        notices.push(Notice::new(Warning, "Backlogs cannot be counted", why));
    }
    if overview.scrub_findings > 0 {
        let places = counted(overview.scrub_findings, "place");
        let detail = format!(
            "The scrub found {places} since the start. The broker's log names the files; check the disk."
        );
        notices.push(Notice::new(Critical, "The store has damage", detail));
    }
    let p99 = overview.history.recent_latency().quantile(0.99);
    if let Some(p99) = p99.filter(|&it| it > SLOW_SEND)
        && overview.recently_sent.per_second(|it| it.requests) >= FEWEST_SENDS_A_SECOND
    {
        let detail = format!(
            "One in a hundred took {} ms in the last minute.",
            p99.as_millis()
        );
        let notice = Notice::new(Warning, "Sends are slow", detail);
        notices.push(notice.remedy("Time the disk with `ullage doctor`."));
    }
    notices
}

/// Errors are written for logs, with exact bytes and with backticks.
fn readable(error: &str) -> String {
    let pieces = error.split_inclusive(" bytes").map(|piece| {
        let amount = piece
            .strip_suffix(" bytes")
            .and_then(|it| it.rsplit_once(' '));
        match amount.and_then(|(before, number)| Some((before, number.parse().ok()?))) {
            Some((before, bytes)) => format!("{before} {}", human_bytes(bytes)),
            None => piece.to_owned(),
        }
    });
    String::from_iter(pieces).replace('`', "") + "."
}

fn forecast(limit: &Limit) -> Option<Notice> {
    let left = limit.reached_in_seconds.map(Duration::from_secs);
    let left = if limit.passed { Duration::ZERO } else { left? };
    let title = match limit.action {
        Action::RefuseSends => "Sends will be refused",
        Action::DeleteUnexpired => "Unexpired files will be deleted",
        Action::DeleteExpired | Action::DeleteRead => return None,
    };
    let severity = if left < IMMINENT { Critical } else { Warning };
    let detail = format!("At today's rate the disk then reaches {}.", limit.key);
    let notice = Notice::new(severity, format!("{title} in {}", span(left)), detail);
    let remedy = "Grow the disk or shorten retention; see `ullage retention plan`.";
    (left < FORECAST_HORIZON).then(|| notice.remedy(remedy))
}

/// Gives a notice for each group, topic and reason, with those of the lesser ones summed up.
pub(super) fn of_losses(losses: &[Loss], now: Timestamp) -> Vec<Notice> {
    let mut sums = BTreeMap::<_, (u64, Timestamp)>::new();
    for loss in losses
        .iter()
        .filter(|it| now.duration_since(it.time) < LOSS_MEMORY)
    {
        let sum = sums.entry((&loss.group, &loss.topic, loss.reason));
        let sum = sum.or_insert((0, loss.time));
        *sum = (sum.0 + loss.messages, sum.1.max(loss.time));
    }
    let mut sums = Vec::from_iter(sums.into_iter().map(
        |(key @ (.., reason), (messages, time))| {
            use Reason::{GroupDeleted, Reset, TopicDeleted, TtlExpired};
            let is_meant = matches!(reason, Reset | GroupDeleted | TopicDeleted | TtlExpired);
            let is_alarm = !is_meant && now.duration_since(time) < LOSS_ALARM;
            (
                if is_alarm { Critical } else { Severity::Ok },
                time,
                messages,
                key,
            )
        },
    ));
    sums.sort_by_key(|&(severity, time, ..)| Reverse((severity, time)));
    let rest = sums.split_off(sums.len().min(MAX_LISTED));
    let mut notices = Vec::from_iter(sums.into_iter().map(
        |(severity, time, messages, (group, topic, reason))| {
            let (who, option) = match group {
                Some(group) => (
                    format!("{group} had not read"),
                    format!("--group={}", word(group)),
                ),
                None => (
                    "Nobody had read".to_owned(),
                    format!("--topic={}", word(topic)),
                ),
            };
            let amount = match reason {
                Reason::ForcedFailover => "an unknown number of messages".to_owned(),
                _ => counted(messages, "message"),
            };
            let (why, time) = (
                reason.to_string().replace('-', " "),
                time.strftime("%F %R UTC"),
            );
            let detail = format!("{who} {amount} of {topic} ({why}, {time}).");
            Notice {
                group: group
                    .clone()
                    .filter(|_| ![Reason::GroupDeleted, Reason::TopicDeleted].contains(&reason)),
                ..Notice::new(severity, "Messages left unread", detail)
                    .remedy(format!("See `ullage retention losses {option}`."))
            }
        },
    ));
    if let Some(&(severity, ..)) = rest.first() {
        let messages = counted(rest.iter().map(|it| it.2).sum::<u64>(), "more message");
        let detail = format!("{messages} in the last day, of other groups or topics.");
        let notice = Notice::new(severity, "Messages left unread", detail);
        notices.push(notice.remedy("See `ullage retention losses`."));
    }
    notices
}

/// A shortage of replicas is not among these, since the notice of refused sends names it.
pub(crate) fn of_replicas(status: &Status) -> Vec<Notice> {
    let stock_slaves = (status.stock_slaves.iter())
        .map(|it| Notice::new(Critical, "A slave gets nothing", stock_slave_warning(it)));
    let not_following = status.trouble.as_ref().filter(|_| !status.is_leader);
    let not_following = not_following
        .map(|it| Notice::new(Critical, "This replica is not up to date", readable(it)));
    let no_controller = (status.controllers_answer == Some(false)).then(|| {
        Notice::new(
            Critical,
            "There is no failover",
            "No majority of the controllers answers.",
        )
    });
    let behind = (status.followers.len() - status.followers_in_sync()) as u64;
    let behind = (behind > 0).then(|| {
        let detail = format!(
            "New messages are not safe on {}.",
            counted(behind, "follower")
        );
        Notice::new(Warning, "Copies are missing", detail)
    });
    let all = stock_slaves
        .chain(not_following)
        .chain(no_controller)
        .chain(behind);
    all.map(|it| it.remedy("See `ullage cluster status`."))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_announced_a_day_ahead() {
        let told = |action, hours: u64| {
            let notice = forecast(&Limit {
                action,
                key: "diskSpaceWarningLevelRatio".into(),
                used_percent: Some(90),
                min_free_bytes: 1,
                passed: false,
                forecast_known: true,
                reached_in_seconds: Some(hours * 3600),
            });
            notice.map(|it| (it.severity, it.title))
        };
        let warning = (Warning, "Sends will be refused in 15h 0m".to_owned());
        assert_eq!(told(Action::RefuseSends, 15), Some(warning));
        assert_eq!(told(Action::RefuseSends, 0).unwrap().0, Critical);
        assert_eq!(told(Action::RefuseSends, 25), None);
        assert_eq!(told(Action::DeleteRead, 1), None);
    }

    #[test]
    fn bytes_get_their_unit() {
        let text = readable("with 1536 bytes free, below 4194304 bytes, and no bytes; see `x`");
        assert_eq!(
            text,
            "with 1.5 KiB free, below 4.0 MiB, and no bytes; see x."
        );
    }

    #[test]
    fn a_loss_alarms_for_an_hour_unless_it_was_meant_and_is_told_for_a_day() {
        let loss = |group: usize, reason| Loss {
            group: Some(format!("g{group}")),
            topic: "orders".into(),
            queue: 0,
            from: 0,
            to: 7,
            messages: 7,
            reason,
            time: Timestamp::UNIX_EPOCH,
            by: None,
            waited_in: None,
        };
        let after = |hours, losses: &[Loss]| {
            let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
            Vec::from_iter(of_losses(losses, now).iter().map(|it| it.severity))
        };
        let both = [loss(0, Reason::TopicDeleted), loss(1, Reason::Expired)];
        assert_eq!(after(0, &both), [Critical, Severity::Ok]);
        assert_eq!(after(2, &both), [Severity::Ok; 2]);
        assert_eq!(after(25, &both), []);
        let many = Vec::from_iter((0..610).map(|it| loss(it, Reason::Expired)));
        assert_eq!(after(0, &many), [Critical; MAX_LISTED + 1]);
    }
}
