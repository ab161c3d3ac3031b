//! A consumer sends a message back, and a producer recalls its timer. Each is a task on its
//! connection's shard, and the main thread only makes a group or a topic that is missing.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use ullage_engine::deferred::LogAccess;
use ullage_engine::record::Draft;
use ullage_engine::{LogOffset, QueueKey};
use ullage_protocol::body::{PERM_WRITE, TopicConfig};
use ullage_protocol::{Fields, Header, response};

use super::Shard;
use super::log::ShardLog;
use crate::broker::acl::{self, Account, SUB};
use crate::broker::audit::Requester;
use crate::broker::control::{self, Control};
use crate::broker::deferred::{RecallHandle, Retry, SendBack};
use crate::broker::names;
use crate::broker::peer::{Answer, Hold, Ticket};
use crate::broker::refused::Refused;

/// Go clients take any answer for success, and lose the retry. They do notice a time-out, after
/// 3 seconds, so a refusal that may pass is not sent before that.
const STORE_TIMEOUT: Duration = Duration::from_secs(4);
const STORE_PAUSE: Duration = Duration::from_millis(100);

impl Shard {
    /// Answers a request with what `work` returns. Its room is held until then.
    pub(super) fn answer_later(
        &self,
        ticket: Ticket,
        hold: Hold,
        work: impl AsyncFnOnce(&ShardLog, &Ticket) -> Result<Answer, Refused> + 'static,
    ) {
        let log = Rc::clone(&self.log);
        spawn_local(async move {
            let outcome = work(&log, &ticket).await;
            log.post(log.number, move |shard| {
                shard.answer(&ticket, outcome);
                drop(hold);
            });
        });
    }

    pub(super) fn send_back(
        &self,
        (ticket, hold): (Ticket, Hold),
        header: &Header<'_>,
        body: &[u8],
        account: Option<Arc<Account>>,
    ) -> Result<(), Refused> {
        let fields = &header.fields;
        let group = fields.text("group")?;
        check_access(&ticket, account.as_deref(), |it| it.check_group(group))?;
        let request = SendBack {
            group: group.to_owned(),
            offset: LogOffset(fields.parse("offset")?),
            level: fields.parse("delayLevel")?,
            limit: fields.optional("maxReconsumeTimes")?,
        };
        let by = Requester::of(&self.node, &ticket.peer, header, body);
        let deadline = self.now.steady + STORE_TIMEOUT;
        self.answer_later(ticket, hold, async move |log, ticket| {
            let is_denied = Cell::new(false);
            // Otherwise a log offset would open every topic to whoever has a retry topic.
            let may_read = |topic: &str| {
                check_access(ticket, account.as_deref(), |it| it.check_topic(topic, SUB))
                    .inspect_err(|_| is_denied.set(true))
            };
            loop {
                match store_retry(log, &request, &by, may_read).await {
                    Err(Refused {
                        code: response::SERVICE_NOT_AVAILABLE | response::NO_PERMISSION,
                        ..
                    }) if !is_denied.get() && log.node.clock.steady() < deadline => {
                        tokio::time::sleep(STORE_PAUSE).await;
                    }
                    outcome => return outcome.map(|()| Answer::success()),
                }
            }
        });
        Ok(())
    }

    pub(super) fn recall(
        &self,
        (ticket, hold): (Ticket, Hold),
        fields: &Fields<'_>,
    ) -> Result<(), Refused> {
        let (draft, handle) = self.cancellation(&ticket, fields)?;
        self.answer_later(ticket, hold, async move |log, _| {
            log.append(draft).await?;
            Ok(Answer::success().field("msgId", handle.unique_key))
        });
        Ok(())
    }

    fn cancellation(
        &self,
        ticket: &Ticket,
        fields: &Fields<'_>,
    ) -> Result<(Draft, RecallHandle), Refused> {
        let (settings, now) = (&self.node.settings, self.now.wall);
        if !settings.features.recall {
            let remark = "recalls are off: recallMessageEnable=false";
            return Err(Refused::new(response::NO_PERMISSION, remark));
        }
        let (topic, _) = self.node.topic(fields.text("topic")?)?;
        let refuse = |remark| Err(Refused::new(response::ILLEGAL_OPERATION, remark));
        let Some(handle) = RecallHandle::decode(fields.text("recallHandle")?)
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
        let draft = handle.cancellation(now, ticket.peer.address, self.node.store_host)?;
        Ok((draft, handle))
    }
}

/// Checks what only a stored record tells of a request. A sender that needs no account has none.
pub(super) fn check_access(
    ticket: &Ticket,
    account: Option<&Account>,
    check: impl FnOnce(&Account) -> Result<(), Refused>,
) -> Result<(), Refused> {
    let outcome = account.map_or(Ok(()), check);
    let peer = &ticket.peer;
    outcome.inspect_err(|refused| {
        acl::log_refusal(peer.address, &peer.was_refused, ticket.code, refused)
    })
}

async fn store_retry(
    log: &ShardLog,
    request: &SendBack,
    by: &Requester,
    may_read: impl Fn(&str) -> Result<(), Refused>,
) -> Result<(), Refused> {
    let node = &log.node;
    let retry_topic = names::retry_topic(&request.group)?;
    let (group, config) = node.group(&request.group)?;
    if config.retry_queue_nums == 0 {
        // That is how a group turns retries off.
        return Ok(());
    }
    if (node.topics.load().get(&retry_topic)).is_some_and(|topic| topic.perm & PERM_WRITE == 0) {
        return Err(Refused::no_writing(&retry_topic));
    }
    let held = log.record_at(request.offset).await;
    let held = held.map_err(Refused::unavailable)?;
    let held = held.ok_or_else(|| Refused::no_message(request.offset))?;
    let record = held.record();
    may_read(record.topic())?;

    let levels = node.settings.features.level_delays.len();
    let retries = record.message().reconsume_times;
    let retry = request.decide(retries, config.retry_max_times, levels);
    let (topic, queues) = match retry {
        Retry::After(_) => (retry_topic, config.retry_queue_nums),
        Retry::DeadLetter => (names::dead_letter_topic(&group), 1),
    };
    if !node.groups.load().contains_key(&group) || !node.topics.load().contains_key(&topic) {
        let (group, by) = (Arc::clone(&group), by.clone());
        let config = TopicConfig::new(&topic, queues);
        let create = async move |control: Rc<Control>| {
            control.ensure_group(&group, &by).await?;
            control.ensure_topic(config, &by).await
        };
        // Boxed, this rare wait adds nothing to the size of every task.
        Box::pin(control::call(node, create)).await?;
    }
    // A topic that has just been deleted is made again at the next try.
    let (_, target) = node.topic(&topic).map_err(Refused::unavailable)?;
    let draft = retry.draft(&record, (&topic, target.read_queue_nums), node.store_host)?;
    let (bytes, queue) = (
        draft.size(),
        QueueKey::new(record.topic(), record.queue_id()),
    );
    log.append(draft).await?;
    log.post(node.owner(&queue), move |shard| {
        shard.inflow.count_copy(&target, bytes, shard.now.steady);
        (shard.offsets).note_send_back(&group, &queue, retry == Retry::DeadLetter);
    });
    Ok(())
}
