//! Sums this broker up, for its own status page and for the others'.

use std::cmp::Reverse;
use std::sync::Arc;

use ullage_engine::QueueOffset;
use ullage_engine::record::MessageId;

use super::notices;
use crate::admin::lag::{Query, Severity};
use crate::admin::replication::Status;
use crate::admin::summary::{Letter, Letters, Notice, Summary};
use crate::broker::control::{Broker, Overview};
use crate::broker::settings::LiveSettings;
use crate::clock::civil;
use crate::error::RequestError;
use crate::names::{TOOLS_GROUP, dead_letter_topic};

const NEWEST_LETTERS: u32 = 10;

/// The overview's backlogs are moved into the summary.
pub(crate) async fn summarise(
    broker: &Broker,
    settings: &LiveSettings,
    replicas: &Status,
    query: Query,
) -> (Summary, Overview) {
    let group = query.group.clone();
    let mut overview = broker.observer.overview(query).await;
    let mut notices = notices::of_replicas(replicas);
    notices.extend(notices::of_broker(&overview));
    let mut losses = broker.retention.losses();
    losses.retain(|it| group.is_none() || it.group.as_deref() == group.as_deref());
    notices.extend(notices::of_losses(&losses, civil(overview.now.wall)));
    let letters = match group.filter(|_| overview.backlogs.is_ok()) {
        Some(group) => dead_letters(broker, settings, &group).await,
        None => Ok(Letters::default()),
    };
    let letters = letters.unwrap_or_else(|error| {
        let title = "Dead letters cannot be listed";
        notices.push(Notice::new(Severity::Warning, title, error.message));
        Letters::default()
    });
    let summary = Summary {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        rate_in: overview.recently_sent.messages_per_second(),
        rate_out: overview.recently_delivered.messages_per_second(),
        disk_percent: overview.disk.as_ref().ok().map(|it| it.status.used_percent),
        notices,
        backlogs: overview.backlogs.as_mut().ok().map(std::mem::take),
        letters,
    };
    (summary, overview)
}

async fn dead_letters(
    broker: &Broker,
    settings: &LiveSettings,
    group: &str,
) -> Result<Letters, RequestError> {
    let (topic, mut letters) = (
        Arc::<str>::from(dead_letter_topic(group)),
        Letters::default(),
    );
    let Ok(queues) = broker.queues.queues_of(&topic) else {
        return Ok(letters);
    };
    let marks =
        (broker.queues).committed(move |it| &*it.group == TOOLS_GROUP && it.queue.topic == topic);
    let marks = marks.await;
    for queue in queues {
        let bounds = broker.queues.bounds(&queue).await;
        let mark = marks.iter().find(|it| it.queue == queue);
        let resent_below =
            mark.map_or(bounds.start, |it| it.offset.clamp(bounds.start, bounds.end));
        letters.count += bounds.end - bounds.start;
        letters.not_resent += bounds.end - resent_below;
        let from = QueueOffset(bounds.end.0.saturating_sub(NEWEST_LETTERS.into()));
        let listed = broker
            .queues
            .list(&queue, from.max(bounds.start)..bounds.end)
            .await?;
        letters.newest.extend(listed.iter().rev().map(|it| {
            let (host, log_offset) = (settings.store_host(), it.log_offset.0);
            Letter {
                id: MessageId { host, log_offset }.to_string(),
                stored: civil(it.time),
                is_resent: it.offset < resent_below,
            }
        }));
    }
    letters.newest.sort_by_key(|it| Reverse(it.stored));
    letters.newest.truncate(NEWEST_LETTERS as usize);
    Ok(letters)
}
