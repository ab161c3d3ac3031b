//! A send: checked and drafted on the connection's shard, stored by the queue's, answered by the first.

use tokio::sync::oneshot;
use ullage_dialect::{PERM_INHERIT, PERM_WRITE, TopicConfig};
use ullage_engine::deferred::records::Wait;
use ullage_engine::record::MessageId;
use ullage_engine::record::{Draft, Message, properties};
use ullage_engine::{AppendError, Appended, LogOffset, Origin, shard_of};

use super::inflow::{Mark, Slot};
use super::{Appending, Phase, Shard, ShardCommand};
use crate::broker::deferred::RecallHandle;
use crate::broker::metadata::check_queue_id;
use crate::broker::peer::ReplyTo;
use crate::broker::produce::{Batch, MessageValidator, SendRequest, TRANSACTION_BITS};
use crate::broker::response::{Response, Sent};
use crate::error::RequestError;
use crate::names;

/// Unless a send is taken, its connection waits and then hands it over again. That slows a client
/// down where a refusal might go unnoticed, and keeps its requests in order.
pub(crate) enum SendStep {
    /// The shard will answer it.
    Taken,
    CreateTopic(Box<TopicConfig>),
    /// The connection is to wait for [`Shard::unheard_written`].
    WaitForDisk,
}

pub(crate) struct Sending {
    reply: ReplyTo,
    queue_id: u32,
    /// What it counts for in its home shard's `unheard_bytes` or `away_bytes`.
    counted_bytes: u32,
    origin: Origin,
    mark: Mark,
    extra: Option<Box<Extra>>,
}

/// What only some answers need.
enum Extra {
    /// The size of each record of a batch that has another after it.
    Sizes(Box<[u32]>),
    TransactionId(String),
    RecallHandle(String),
}

impl Sending {
    pub(super) fn home(&self) -> usize {
        self.reply.peer.home
    }
}

impl Shard {
    pub(crate) fn send<'a>(
        &mut self,
        reply: ReplyTo,
        request: SendRequest<'a>,
        batch: Option<&mut Batch<'a>>,
    ) -> Result<SendStep, RequestError> {
        if reply.is_unheard && self.unheard_bytes >= self.context.budget.unheard_sends_bytes {
            return Ok(SendStep::WaitForDisk);
        }
        let mut request = request;
        if names::is_internal_topic(request.topic) {
            let remark = format!(
                "only the broker writes to {}; send to a topic of your own",
                request.topic
            );
            return Err(RequestError::forbidden(remark));
        }
        let retrying_group = request
            .topic
            .strip_prefix(names::RETRY_PREFIX)
            .filter(|_| request.reconsume_times > 0 || request.max_reconsume_times.is_some());
        // A consumer's own retry continues a message's journey, so a full disk does not refuse it.
        if let Some(error) = self.gate.as_ref().filter(|_| retrying_group.is_none()) {
            return Err(RequestError::clone(error));
        }
        // A one-way send cannot go to another broker, so it is taken for as long as possible.
        if self.phase != Phase::Running && retrying_group.is_none() && !reply.one_way {
            return Err(AppendError::Closing.into());
        }
        let dead_letters = retrying_group
            .map(|group| self.dead_letter_topic(group, &request))
            .transpose()?
            .flatten();
        if let Some(topic) = &dead_letters {
            (request.topic, request.queue_id) = (topic, 0);
        }

        let picked = self.pick_queue(&request, retrying_group.is_some())?;
        let message = Message {
            topic: request.topic,
            queue_id: picked.map_or(0, |(queue_id, _)| queue_id),
            flag: request.flag,
            sys_flag: request.sys_flag & !TRANSACTION_BITS,
            born_at: request.born_at,
            born_host: reply.peer.address,
            store_host: self.context.settings.store_host(),
            reconsume_times: request.reconsume_times,
            prepared_offset: LogOffset(0),
            body: request.body,
        };
        let validator = MessageValidator {
            settings: &self.context.settings,
            open_transactions: &self.context.counters.open_transactions,
            now: self.now.wall,
        };
        let list = request.properties;
        let mut draft = self.drafts.take();
        let (wait, extra) = if let Some(entries) = batch {
            (
                None,
                Some(Extra::Sizes(
                    validator.draft_batch(&mut draft, &message, list, entries)?,
                )),
            )
        } else {
            let wait = validator.draft_one(&mut draft, &message, list, dead_letters.is_none())?;
            (wait, wait.and_then(|wait| self.extra_for(wait, &request)))
        };
        // Only a message that could be stored makes a topic.
        let Some((queue_id, slot)) = picked else {
            let config = if retrying_group.is_some() {
                TopicConfig::new(request.topic, 1)
            } else {
                self.topic_to_create(&request)?
            };
            check_queue_id(
                request.topic,
                request.queue_id.max(0),
                config.write_queue_nums,
            )?;
            return Ok(SendStep::CreateTopic(Box::new(config)));
        };
        let (stored_topic, stored_queue) = wait.map_or((request.topic, queue_id), Wait::queue);
        let origin = if retrying_group.is_some() {
            Origin::Broker
        } else if reply.is_unheard {
            Origin::OneWay
        } else {
            Origin::Producer
        };
        let sending = Sending {
            reply,
            queue_id,
            counted_bytes: 0,
            origin,
            mark: slot.mark(draft.size(), self.now.steady),
            extra: extra.map(Box::new),
        };
        self.submit(
            draft,
            shard_of(stored_topic, stored_queue, self.outboxes.len()),
            sending,
        )?;
        Ok(SendStep::Taken)
    }

    /// Where a retry goes instead, if it has had all its attempts. Orderly consumers dead-letter this way.
    fn dead_letter_topic(
        &self,
        group: &str,
        request: &SendRequest<'_>,
    ) -> Result<Option<String>, RequestError> {
        names::retry_topic(group)?;
        let limit = request
            .max_reconsume_times
            .unwrap_or(self.context.view.group(group)?.1.retry_max_times);
        Ok((request.reconsume_times >= limit).then(|| names::dead_letter_topic(group)))
    }

    /// `None` if the topic is yet to be made.
    fn pick_queue(
        &mut self,
        request: &SendRequest<'_>,
        is_retry: bool,
    ) -> Result<Option<(u32, Slot)>, RequestError> {
        let topic = self.topics.get(request.topic);
        // Consumers go on reading from a drained broker, and their retries belong to that.
        if !is_retry {
            let is_ordered = topic.is_some_and(|topic| topic.order);
            self.context
                .settings
                .check_open_to_sends(is_ordered, self.now.steady)?;
        }
        let Some(topic) = topic else {
            return names::check_topic(request.topic)
                .map(|()| None)
                .map_err(RequestError::illegal);
        };
        if topic.perm & PERM_WRITE == 0 {
            return Err(RequestError::no_writing(request.topic));
        }
        let queue_id = if request.queue_id < 0 && topic.write_queue_nums > 0 {
            self.rotation = self.rotation.wrapping_add(1);
            self.rotation % topic.write_queue_nums
        } else {
            let queues = topic.write_queue_nums.max(topic.read_queue_nums);
            check_queue_id(request.topic, request.queue_id, queues)?
        };
        Ok(Some((queue_id, self.inflow.slot(topic, self.now.steady))))
    }

    fn extra_for(&self, wait: Wait, request: &SendRequest<'_>) -> Option<Extra> {
        let unique_key = properties::get(request.properties, properties::UNIQUE_KEY)?.to_owned();
        match wait {
            Wait::Level(_) => None,
            Wait::Resolution => Some(Extra::TransactionId(unique_key)),
            Wait::Until(due) => {
                let (topic, broker_name) = (
                    request.topic.to_owned(),
                    self.context.settings.initial.broker_name.clone(),
                );
                Some(Extra::RecallHandle(
                    RecallHandle {
                        topic,
                        broker_name,
                        due,
                        unique_key,
                    }
                    .encode(),
                ))
            }
        }
    }

    fn topic_to_create(&self, request: &SendRequest<'_>) -> Result<TopicConfig, RequestError> {
        let template = self
            .context
            .view
            .topic(request.template_topic)
            .ok()
            .map(|(_, template)| template);
        let template = template.filter(|template| template.perm & PERM_INHERIT != 0);
        let template = template.ok_or_else(|| RequestError::no_topic(request.topic))?;
        let queues = (request.template_queues.max(1) as u32).min(template.write_queue_nums);
        Ok(TopicConfig {
            perm: template.perm & !PERM_INHERIT,
            ..TopicConfig::new(request.topic, queues)
        })
    }

    fn submit(
        &mut self,
        draft: Draft,
        owner: usize,
        mut sending: Sending,
    ) -> Result<(), RequestError> {
        if sending.origin == Origin::OneWay {
            sending.counted_bytes = draft.size() as u32;
            self.unheard_bytes += draft.size();
        } else if owner != self.number {
            if self.away_bytes > self.context.budget.crossing_sends_bytes {
                let backlog_bytes = self.away_bytes;
                return Err(AppendError::Stalled { backlog_bytes }.into());
            }
            sending.counted_bytes = draft.size() as u32;
            self.away_bytes += draft.size();
        }
        if owner == self.number {
            self.append(draft, sending);
        } else {
            self.outboxes[owner].push(ShardCommand::Append(draft, sending));
        }
        Ok(())
    }

    fn uncount(&mut self, origin: Origin, bytes: usize) {
        if origin != Origin::OneWay {
            self.away_bytes -= bytes;
            return;
        }
        let was_full = self.unheard_bytes >= self.context.budget.unheard_sends_bytes;
        self.unheard_bytes -= bytes;
        if was_full && self.unheard_bytes < self.context.budget.unheard_sends_bytes {
            self.unheard_written.notify_waiters();
        }
    }

    pub(super) fn append(&mut self, mut draft: Draft, sending: Sending) {
        self.engine.append(
            &mut draft,
            sending.origin,
            Appending::Send(sending),
            self.now,
        );
        self.drafts.keep(draft);
    }

    pub(super) fn append_own(
        &mut self,
        mut draft: Draft,
        reply: oneshot::Sender<Result<Appended, AppendError>>,
    ) {
        self.engine
            .append(&mut draft, Origin::Broker, Appending::Call(reply), self.now);
    }

    pub(super) fn answer_send(&mut self, sending: Sending, outcome: Result<Appended, AppendError>) {
        let Sending {
            reply,
            queue_id,
            counted_bytes,
            origin,
            mark,
            extra,
        } = sending;
        self.uncount(origin, counted_bytes as usize);
        let Appended {
            log_offset,
            queue_offset,
        } = match outcome {
            Ok(appended) => appended,
            Err(refusal) => {
                let error = match refusal {
                    AppendError::Disk(error) if error.is_full() => {
                        RequestError::unavailable(self.context.gate.with_cure(error))
                    }
                    refusal => RequestError::from(refusal),
                };
                return self.answer(&reply, Err(error));
            }
        };
        let messages = match extra.as_deref() {
            Some(Extra::Sizes(sizes)) => sizes.len() + 1,
            _ => 1,
        };
        self.inflow.stored(mark, messages, self.now.steady);
        let mut ids = std::mem::take(&mut self.message_ids);
        let mut id = MessageId {
            host: self.context.settings.store_host(),
            log_offset: log_offset.0,
        };
        ids.clear();
        id.write_to(&mut ids);
        if let Some(Extra::Sizes(sizes)) = extra.as_deref() {
            for &size in sizes {
                id.log_offset += u64::from(size);
                ids.push(',');
                id.write_to(&mut ids);
            }
        }
        let (transaction_id, recall_handle) = match extra.as_deref() {
            Some(Extra::TransactionId(id)) => (Some(&**id), None),
            Some(Extra::RecallHandle(handle)) => (None, Some(&**handle)),
            _ => (None, None),
        };
        let sent = Sent {
            message_ids: &ids,
            queue_id,
            queue_offset,
            transaction_id,
            recall_handle,
        };
        self.respond(&reply, Response::Sent(sent));
        self.message_ids = ids;
    }
}
