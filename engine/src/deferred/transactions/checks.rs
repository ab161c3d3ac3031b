//! Asks producers for the resolutions that have not come, and dead-letters a half in the end.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::table::{Half, Outcome};
use super::{CHECK_COUNT, CheckRules, HALVES_AT_ONCE, Transactions};
use crate::deferred::{LogAccess, RetryableError, delivery, records};
use crate::record::{Draft, Record};
use crate::{LogOffset, QueueOffset, Timestamp};

/// A half can be too old at once, after a long stop or a jump of the clock. Its producers then have
/// this long to come back and be asked.
const LAST_CHANCE: Duration = Duration::from_secs(600);
/// While any half is open, a step comes at least this often, for those that were claimed.
const MAX_REST: Duration = Duration::from_secs(1);

/// This is a question for one of a group's producers.
pub struct CheckBack<'a> {
    /// These are the offsets with which the producer is to answer.
    pub id: QueueOffset,
    pub log_offset: LogOffset,
    /// This is the message, as a record of its own topic.
    pub record: Record<'a>,
}

impl Transactions {
    /// Does a batch of what is due, and says when to step again. Step also when the half topic grows.
    ///
    /// `pick` finds a producer of a group. `ask` sends it a check, and says whether it did.
    pub async fn step<P>(
        &self,
        log: &impl LogAccess,
        pick: impl AsyncFn(Arc<str>) -> Option<P>,
        ask: impl Fn(P, CheckBack<'_>) -> bool,
    ) -> Result<Option<Timestamp>, RetryableError> {
        self.scan(log).await?;
        let now = log.now();
        self.table.borrow_mut().follow_clock(&self.rules, now);
        let due = Vec::from_iter(
            self.table
                .borrow()
                .schedule()
                .take_while(|&(due, _)| due <= now)
                .take(HALVES_AT_ONCE),
        );
        let work = due.into_iter().map(async |(_, id)| {
            let open = self.table.borrow().open_group(id);
            // The half is not claimed yet, so its resolution does not wait for this.
            let producer = match open {
                Some(group) => pick(group).await,
                None => None,
            };
            self.with_half(id, async |half| self.check(log, half, producer, &ask).await)
                .await?;
            self.settle(log, id).await
        });
        join_all(work)
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        let table = self.table.borrow();
        let next = table.schedule().next().map(|(due, _)| due);
        Ok((table.len() > 0).then(|| next.unwrap_or(now + MAX_REST).min(now + MAX_REST)))
    }

    async fn check<P>(
        &self,
        log: &impl LogAccess,
        half: &Half,
        producer: Option<P>,
        ask: impl Fn(P, CheckBack<'_>) -> bool,
    ) -> Result<(), RetryableError> {
        let Half {
            id,
            log_offset,
            checks,
            ..
        } = *half;
        if half.outcome.is_some() {
            return Ok(());
        }
        let (rules, now) = (&self.rules, log.now());
        let deadline = rules.deadline(half.stored_at, half.deadline, now);
        if checks >= rules.max_checks || deadline.is_some_and(|deadline| deadline <= now) {
            self.table.borrow_mut().set_outcome(id, Outcome::DeadLetter);
            return Ok(());
        }
        let mut was_sent = false;
        let can_be_answered = deadline.is_none_or(|deadline| now + rules.answer_time <= deadline);
        if let Some(producer) = producer.filter(|_| can_be_answered) {
            let bytes = delivery::fetch_one(log, &self.halves, half.current).await?;
            let record = bytes.as_deref().and_then(Record::parse);
            let Some(mut draft) = record.as_ref().and_then(|it| question(it, checks + 1)) else {
                self.drop_damaged(log, half, record);
                return Ok(());
            };
            // A resolution may have come while the record was being read.
            let is_open = self.table.borrow().open_group(id).is_some();
            let record =
                Record::parse(draft.stamp(log_offset, id, half.stored_at)).filter(|_| is_open);
            was_sent = record.is_some_and(|record| {
                ask(
                    producer,
                    CheckBack {
                        id,
                        log_offset,
                        record,
                    },
                )
            });
        }
        let checks = checks + u32::from(was_sent);
        let rest = match checks < rules.max_checks {
            true => rules.interval,
            false => rules.answer_time,
        };
        let next_check = log.now() + rest;
        self.table.borrow_mut().update(id, |half| {
            half.checks = checks;
            if half.outcome.is_none() {
                (half.next_check, half.deadline) = (next_check, deadline);
            }
        });
        Ok(())
    }
}

impl CheckRules {
    /// Returns when a half that is too old is dead-lettered.
    fn deadline(
        &self,
        stored_at: Timestamp,
        known: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let last_chance = LAST_CHANCE.max(self.interval.saturating_mul(2));
        let is_too_old = now.since(stored_at) > self.max_age;
        is_too_old.then(|| known.unwrap_or(now + last_chance + self.answer_time))
    }
}

fn question(record: &Record<'_>, count: u32) -> Option<Draft> {
    let count = [(CHECK_COUNT, count.into())];
    let mut draft = Draft::default();
    records::release(&mut draft, &records::unwrap(record)?, record, &count).ok()?;
    Some(draft)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_half_that_is_found_too_old_still_has_time_to_be_checked() {
        let rules = CheckRules {
            immunity: Duration::from_secs(6),
            interval: Duration::from_secs(30),
            answer_time: Duration::from_secs(30),
            max_checks: 15,
            max_age: Duration::from_hours(72),
        };
        let (stored_at, a_year_on) = (Timestamp(0), Timestamp(0) + Duration::from_hours(8760));
        assert_eq!(
            rules.deadline(stored_at, None, stored_at + rules.max_age),
            None
        );
        let deadline = rules.deadline(stored_at, None, a_year_on);
        assert_eq!(deadline, Some(a_year_on + Duration::from_secs(630)));
        let later = a_year_on + rules.interval;
        assert_eq!(rules.deadline(stored_at, deadline, later), deadline);
        // The clock was wrong, and has been set back.
        assert_eq!(
            rules.deadline(stored_at, deadline, stored_at + rules.interval),
            None
        );
    }
}
