//! A consumer sends a message back, and a producer recalls its timer. Each is a task on a
//! shard, and the main thread only makes a group or a topic that is missing.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use ullage_dialect::{PERM_WRITE, TopicConfig};
use ullage_engine::QueueKey;
use ullage_engine::deferred::LogAccess;
use ullage_engine::record::Draft;

use super::context::{ControlCommand, Creation, ShardContext};
use super::log::ShardLog;
use super::{Shard, ShardCommand};
use crate::account::{Account, SUB};
use crate::audit::Requester;
use crate::broker::deferred::{RecallHandle, Retry, SendBack};
use crate::broker::peer::{ReplyTo, RequestPermit};
use crate::broker::response::Response;
use crate::error::{ErrorKind, RequestError};
use crate::{clock, names};

/// Go clients take any answer for success, and lose the retry. They do notice a time-out, after
/// 3 seconds, so a refusal that may pass is not sent before that.
const STORE_TIMEOUT: Duration = Duration::from_secs(4);
const STORE_PAUSE: Duration = Duration::from_millis(100);

impl Shard {
    pub(crate) fn send_back(
        &mut self,
        admitted: (ReplyTo, RequestPermit),
        request: SendBack,
        by: Requester,
        account: Option<Arc<Account>>,
    ) -> Result<(), RequestError> {
        (admitted.0).check_access(account.as_deref(), |it| it.check_group(&request.group))?;
        // The request moves to the record, which costs less than to fetch that from another shard.
        match self.log.known_reader_of(request.offset) {
            Some(reader) if reader != self.number => {
                let begin = |shard: &mut Self| shard.begin_retry(admitted, request, by, account);
                self.route(reader, ShardCommand::Call(Box::new(begin)));
            }
            _ => self.begin_retry(admitted, request, by, account),
        }
        Ok(())
    }

    fn begin_retry(
        &self,
        admitted: (ReplyTo, RequestPermit),
        request: SendBack,
        by: Requester,
        account: Option<Arc<Account>>,
    ) {
        let deadline = self.now.steady + STORE_TIMEOUT;
        self.answer_later(admitted, async move |log, reply| {
            let is_denied = Cell::new(false);
            // Otherwise a log offset would open every topic to whoever has a retry topic.
            let may_read = |topic: &str| {
                reply
                    .check_access(account.as_deref(), |it| it.check_topic(topic, SUB))
                    .inspect_err(|_| is_denied.set(true))
            };
            loop {
                match store_retry(log, &request, &by, may_read).await {
                    Err(RequestError {
                        kind: ErrorKind::Unavailable | ErrorKind::Forbidden,
                        ..
                    }) if !is_denied.get() && clock::steady() < deadline => {
                        tokio::time::sleep(STORE_PAUSE).await;
                    }
                    outcome => return outcome.map(|()| Response::Done),
                }
            }
        });
    }

    pub(crate) fn recall(
        &self,
        admitted: (ReplyTo, RequestPermit),
        topic: &str,
        handle: &str,
    ) -> Result<(), RequestError> {
        let (draft, handle) = self.cancellation(&admitted.0, topic, handle)?;
        self.answer_later(admitted, async move |log, _| {
            log.append(draft).await?;
            Ok(Response::Recalled {
                unique_key: handle.unique_key,
            })
        });
        Ok(())
    }

    fn cancellation(
        &self,
        reply: &ReplyTo,
        topic: &str,
        handle: &str,
    ) -> Result<(Draft, RecallHandle), RequestError> {
        let (settings, now) = (&self.context.settings.initial, self.now.wall);
        if !settings.features.recall {
            let remark = "recalls are off: recallMessageEnable=false";
            return Err(RequestError::forbidden(remark));
        }
        let (topic, _) = self.context.view.topic(topic)?;
        let refuse = |remark| Err(RequestError::new(ErrorKind::NotRecallable, remark));
        let Some(handle) = RecallHandle::decode(handle)
            .filter(|handle| *handle.topic == *topic && handle.broker_name == settings.broker_name)
        else {
            return refuse(
                "that is no handle of this topic and broker; use the one in the send's answer",
            );
        };
        if handle.due <= now
            || handle.due.since(now) > settings.features.max_timer_delay + Duration::from_secs(1)
        {
            return refuse("that timer's due time has passed, so it cannot be recalled");
        }
        let draft =
            handle.cancellation(now, reply.peer.address, self.context.settings.store_host())?;
        Ok((draft, handle))
    }
}

async fn store_retry(
    log: &ShardLog,
    request: &SendBack,
    by: &Requester,
    may_read: impl Fn(&str) -> Result<(), RequestError>,
) -> Result<(), RequestError> {
    let ShardContext {
        view,
        settings,
        shards,
        ..
    } = &log.context;
    let retry_topic = names::retry_topic(&request.group)?;
    let (group, config) = view.group(&request.group)?;
    if config.retry_queue_nums == 0 {
        // That is how a group turns retries off.
        return Ok(());
    }
    if (view.topics.load().get(&retry_topic)).is_some_and(|topic| topic.perm & PERM_WRITE == 0) {
        return Err(RequestError::no_writing(&retry_topic));
    }
    let held = log.record_at(request.offset).await;
    let held = held.map_err(RequestError::unavailable)?;
    let held = held.ok_or_else(|| RequestError::no_message(request.offset))?;
    let record = held.record();
    may_read(record.topic())?;

    let levels = settings.initial.features.level_delays.len();
    let retries = record.message().reconsume_times;
    let retry = request.decide(retries, config.retry_max_times, levels);
    let (topic, queues) = match retry {
        Retry::After(_) => (retry_topic, config.retry_queue_nums),
        Retry::DeadLetter => (names::dead_letter_topic(&group), 1),
    };
    let target = ensure_topic(log, &group, (&topic, queues), by).await?;
    let draft = retry.draft(
        &record,
        (&topic, target.read_queue_nums),
        settings.store_host(),
    )?;
    let (bytes, queue) = (
        draft.size(),
        QueueKey::new(record.topic(), record.queue_id()),
    );
    log.append(draft).await?;
    log.post(shards.owner(&queue), move |shard| {
        shard.inflow.count_copy(&target, bytes, shard.now.steady);
        (shard.offsets).note_send_back(&group, &queue, retry == Retry::DeadLetter);
    });
    Ok(())
}

/// Makes a group's retry or dead-letter topic, and the group, if they are missing.
pub(super) async fn ensure_topic(
    log: &ShardLog,
    group: &Arc<str>,
    (topic, queues): (&str, u32),
    by: &Requester,
) -> Result<Arc<TopicConfig>, RequestError> {
    let ShardContext { view, control, .. } = &log.context;
    if !view.groups.load().contains_key(group) || !view.topics.load().contains_key(topic) {
        let creation = Creation {
            topic: TopicConfig::new(topic, queues),
            group: Some(Arc::clone(group)),
            by: by.clone(),
        };
        // Boxed, this rare wait adds nothing to the size of every task.
        Box::pin(control.ask(|reply| ControlCommand::Create(creation, reply))).await?;
    }
    // A topic that has just been deleted is made again at the next try.
    Ok(view.topic(topic).map_err(RequestError::unavailable)?.1)
}
