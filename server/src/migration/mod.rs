//! The part of an import or an export that concerns RocketMQ's JSON files: topics, groups and
//! offsets. The engine moves the log.

mod export;
mod import;
mod linked;
pub(crate) mod live;
mod pop;
mod room;
mod users;

pub(crate) use export::ExportPlan;
pub(crate) use import::ImportPlan;
pub(crate) use linked::warn_of_unwritable_files;
pub(crate) use users::UserCopy;

use std::collections::BTreeMap;

use serde::Serialize;
use ullage_engine::migration::Tally;

use crate::human::counted;

const SHOWN_TOPICS: usize = 10;
/// RocketMQ keeps its progress through half messages and resolutions as this group's offsets.
const TRANSACTION_GROUP: &str = "CID_RMQ_SYS_TRANS";

#[derive(Serialize)]
pub(crate) struct Moved {
    #[serde(flatten)]
    pub(crate) tally: Tally,
    pub(crate) topics: u64,
    pub(crate) groups: u64,
    pub(crate) users: u64,
    /// This counts the name server's keys.
    pub(crate) keys: u64,
    /// POP groups had been given so many messages, and had not acknowledged them.
    pub(crate) in_flight: u64,
    /// What `mappedFileSizeCommitLog` must be; absent if the log is empty.
    pub(crate) file_bytes: Option<u32>,
    /// The queues in which messages have new offsets.
    pub(crate) renumbered: Vec<String>,
    /// This counts each topic's records that stay behind because their queue is gone.
    pub(crate) unlisted: BTreeMap<String, u64>,
}

impl Moved {
    /// Says what has moved, what waits and what stayed behind.
    pub(crate) fn sentences(&self) -> Vec<String> {
        let tally = &self.tally;
        let mut lines = vec![
            format!(
                "Moved {}, {} and {}. Log files: {} linked and {} copied.",
                counted(tally.messages, "message"),
                counted(self.topics, "topic"),
                counted(self.groups, "group"),
                tally.linked_files,
                tally.copied_files,
            ),
            format!(
                "Still waiting: {}, {} and {}.",
                counted(tally.pending_delays, "delayed message"),
                counted(tally.pending_timers, "timer"),
                counted(tally.open_transactions, "half message"),
            ),
        ];
        if self.users > 0 {
            lines.push(format!(
                "Moved {}, with their policies. They count only with authenticationEnabled=true and authorizationEnabled=true.",
                counted(self.users, "user")
));
        }
        if self.keys > 0 {
            let count = counted(self.keys, "key");
            lines.push(format!("Moved {count} of the name server."));
        }
        if self.in_flight > 0 {
            let count = counted(self.in_flight, "message");
            lines.push(format!(
                "Not acknowledged by POP groups, and still theirs: {count}."
            ));
        }
        if tally.lost_messages > 0 {
            let lost = counted(tally.lost_messages, "message");
            lines.push(format!(
                "Left behind, as damaged or missing in the source: {lost}."
            ));
        }
        let unlisted = self.unlisted.iter().take(SHOWN_TOPICS);
        lines.extend(unlisted.map(|(topic, &count)| {
            let count = counted(count, "record");
            format!("Left behind, as deleted with their queue in RocketMQ: {count} of {topic:?}.")
        }));
        if self.unlisted.len() > SHOWN_TOPICS {
            let count = counted((self.unlisted.len() - SHOWN_TOPICS) as u64, "more topic");
            lines.push(format!("The same goes for {count}."));
        }
        lines
    }
}
