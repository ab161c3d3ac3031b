//! The store's share in deleting a topic.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Driver, Saver, gather};
use crate::retention::Reason;
use crate::{QueueKey, QueueOffset, disk};

/// A deletion looks this often whether the topic's last sends have reached the log.
const SENDS_POLL: Duration = Duration::from_millis(5);

/// Drops a topic's messages and consumer offsets, and shows `report` the ranges as soon as they are
/// out of reach. By now no send or commit may be taken for the topic, and those that were taken
/// must have been posted to their shards.
///
/// Forget the topic itself only afterwards. A crash half-way then leaves an empty topic, and never
/// old messages that would come back with the name.
///
/// Returns true once a failover would keep the deletion, and false if this replica stops leading first.
pub async fn drop_messages<D: Driver>(
    saver: &Saver<D>,
    topic: &Arc<str>,
    by: Arc<str>,
    report: impl FnOnce(&[(QueueKey, Range<QueueOffset>)]),
) -> disk::Result<bool> {
    let driver = &*saver.driver;
    let has_waiting_appends = async || {
        let name = Arc::clone(topic);
        let answers = driver.on_every_shard(move |shard| shard.has_waiting_appends(&name));
        answers.await.contains(&true)
    };
    while has_waiting_appends().await {
        driver.sleep(SENDS_POLL).await;
    }
    // Retention saves the floors that it finds, and must not find these before their losses are recorded.
    let collecting = saver.collecting.lock().await;
    let name = Arc::clone(topic);
    let dropped = gather(driver, move |shard| shard.delete_topic(&name)).await;
    report(&dropped);
    (saver.record_unread(&dropped, Reason::TopicDeleted, Some(by))).await?;
    drop(collecting);
    let floors = dropped.into_iter().map(|(queue, range)| (queue, range.end));
    (driver.on_segment_manager(|manager| manager.save_floors(floors))).await?;
    let is_replicated = await_followers(saver).await;
    driver.forget_offsets(topic).await;
    saver.save_offsets().await?;
    Ok(is_replicated)
}

/// This never gives up. A topic that was made again would move its consumers to the floors, and they
/// may go on with a leader that has the messages before those, and no record of their loss.
async fn await_followers<D: Driver>(saver: &Saver<D>) -> bool {
    while !saver.confirm().await {
        if saver.volume.feed().is_closed() {
            return false;
        }
    }
    true
}
