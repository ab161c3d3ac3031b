//! Asks producers for the verdicts that have not come, and gives up in the end.

use std::time::Duration;

use futures_util::future::join_all;

use super::table::{Fate, Half};
use super::{HALVES_AT_ONCE, Transactions};
use crate::deferred::courier;
use crate::deferred::records::{self, UNDECIDED_TOPIC};
use crate::deferred::{Port, Setback};
use crate::record::{Draft, Record, properties};
use crate::{LogOffset, QueueOffset, Timestamp};

const CHECK_COUNT: &str = "TRANSACTION_CHECK_TIMES";
/// While any half is open, a step comes at least this often, for those that were claimed.
const MAX_REST: Duration = Duration::from_secs(1);

/// A question for one of a group's producers.
pub struct CheckBack<'a> {
    pub group: &'a str,
    /// The offsets with which the producer is to answer.
    pub id: QueueOffset,
    pub log_offset: LogOffset,
    /// The message, as a record of its own topic.
    pub record: Record<'a>,
}

impl Transactions {
    /// Does a batch of what is due, and says when to step again. Step also when the half topic grows.
    ///
    /// `ask` sends a check if a producer of the group is there, and says whether it did.
    pub async fn step(
        &self,
        port: &impl Port,
        has_producer: impl Fn(&str) -> bool,
        ask: impl Fn(CheckBack<'_>) -> bool,
    ) -> Result<Option<Timestamp>, Setback> {
        self.scan(port).await?;
        let now = port.now();
        let due = Vec::from_iter(
            self.table
                .borrow()
                .schedule()
                .take_while(|&(due, _)| due <= now)
                .take(HALVES_AT_ONCE),
        );
        let work = due.into_iter().map(async |(_, id)| {
            self.with_half(id, async |half| {
                self.check(port, half, &has_producer, &ask).await
            })
            .await?;
            self.settle(port, id).await
        });
        join_all(work)
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        let table = self.table.borrow();
        let next = table.schedule().next().map(|(due, _)| due);
        Ok((table.len() > 0).then(|| next.unwrap_or(now + MAX_REST).min(now + MAX_REST)))
    }

    async fn check(
        &self,
        port: &impl Port,
        half: &Half,
        has_producer: impl Fn(&str) -> bool,
        ask: impl Fn(CheckBack<'_>) -> bool,
    ) -> Result<(), Setback> {
        let Half {
            id,
            log_offset,
            checks,
            ..
        } = *half;
        if half.fate.is_some() {
            return Ok(());
        }
        if checks >= self.rules.max_checks || port.now().since(half.stored_at) > self.rules.max_age
        {
            tracing::warn!(
                "half message {id} of group {:?} has no verdict after {checks} checks; moving it to {UNDECIDED_TOPIC}",
                half.group
            );
            self.table.borrow_mut().seal_fate(id, Fate::GiveUp);
            return Ok(());
        }
        let mut was_sent = false;
        if has_producer(&half.group) {
            let bytes = courier::fetch_one(port, &self.halves, half.current).await?;
            let Some(mut draft) = bytes
                .as_deref()
                .and_then(Record::parse)
                .and_then(|record| question(&record, checks + 1))
            else {
                self.table.borrow_mut().forget(id);
                return Ok(());
            };
            // A verdict may have come while the record was being read.
            let is_open = self
                .table
                .borrow()
                .get(id)
                .is_some_and(|half| half.fate.is_none());
            let record =
                Record::parse(draft.stamp(log_offset, id, half.stored_at)).filter(|_| is_open);
            was_sent = record.is_some_and(|record| {
                ask(CheckBack {
                    group: &half.group,
                    id,
                    log_offset,
                    record,
                })
            });
        }
        let next_check = port.now() + self.rules.interval;
        self.table.borrow_mut().update(id, |half| {
            if half.fate.is_none() {
                (half.checks, half.next_check) = (checks + u32::from(was_sent), next_check);
            }
        });
        Ok(())
    }
}

fn question(record: &Record<'_>, count: u32) -> Option<Draft> {
    let mut list = properties::without(record.properties(), &[CHECK_COUNT, records::HALF_ORIGIN]);
    properties::push(&mut list, CHECK_COUNT, count.to_string());
    Draft::of(&records::unwrap(record)?, &[&list]).ok()
}
