//! A send: checked and drafted on the connection's shard, stored by the queue's, answered by the first.

use tokio::sync::oneshot;
use ullage_engine::deferred::records::Wait;
use ullage_engine::record::{Draft, Message, properties};
use ullage_engine::{Appended, LogOffset, Origin, Refusal, Timestamp, shard_of};
use ullage_protocol::body::{PERM_INHERIT, PERM_WRITE, TopicConfig};
use ullage_protocol::{Header, Language, MessageId, SendFields, response};

use super::dispatch::{Flow, Phase};
use super::inflow::{Mark, Slot};
use super::{Appending, Mail, Shard};
use crate::broker::deferred::RecallHandle;
use crate::broker::names;
use crate::broker::node::{REGION, check_queue_id};
use crate::broker::peer::Ticket;
use crate::broker::refused::Refused;
use crate::broker::validator::{MessageValidator, TRANSACTION_BITS};

pub(in crate::broker) struct Sending {
    ticket: Ticket,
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
    Field(&'static str, String),
}

impl Sending {
    pub(super) fn home(&self) -> usize {
        self.ticket.peer.home
    }
}

impl Shard {
    pub(super) fn send(
        &mut self,
        ticket: Ticket,
        header: &Header<'_>,
        body: &[u8],
    ) -> Result<Flow, Refused> {
        if ticket.is_unheard && self.unheard_bytes >= self.unheard_room() {
            return Ok(Flow::WaitForDisk);
        }
        let mut fields =
            SendFields::parse(header.code, &header.fields).map_err(Refused::illegal)?;
        if names::is_internal_topic(fields.topic) {
            let remark = format!(
                "only the broker writes to {}; send to a topic of your own",
                fields.topic
            );
            return Err(Refused::new(response::NO_PERMISSION, remark));
        }
        // Go clients give a limit of zero with every send.
        let has_limit = fields.max_reconsume_times.is_some() && header.language != Language::Go;
        let retrying_group = fields
            .topic
            .strip_prefix(names::RETRY_PREFIX)
            .filter(|_| fields.reconsume_times > 0 || has_limit);
        // A consumer's own retry continues a message's journey, so a full disk does not refuse it.
        if let Some(refused) = self.gate.as_ref().filter(|_| retrying_group.is_none()) {
            return Err(Refused::clone(refused));
        }
        // A one-way send cannot go to another broker, so it is taken for as long as possible.
        if self.phase != Phase::Running && retrying_group.is_none() && !ticket.one_way {
            return Err(Refusal::Closing.into());
        }
        let dead_letters = retrying_group
            .map(|group| self.dead_letter_topic(group, &fields))
            .transpose()?
            .flatten();
        if let Some(topic) = &dead_letters {
            (fields.topic, fields.queue_id) = (topic, 0);
        }

        let picked = self.pick_queue(&fields, retrying_group.is_some())?;
        let message = Message {
            topic: fields.topic,
            queue_id: picked.map_or(0, |(queue_id, _)| queue_id),
            flag: fields.flag,
            sys_flag: fields.sys_flag & !TRANSACTION_BITS,
            born_at: Timestamp(fields.born_timestamp),
            born_host: ticket.peer.address,
            store_host: self.node.store_host,
            reconsume_times: fields.reconsume_times,
            prepared_offset: LogOffset(0),
            body,
        };
        let (validator, list) = (
            MessageValidator {
                node: &self.node,
                now: self.now.wall,
            },
            fields.properties.as_bytes(),
        );
        let mut draft = self.spares.take();
        let (wait, extra) = if fields.batch {
            (
                None,
                Some(Extra::Sizes(
                    validator.draft_batch(&mut draft, &message, list)?,
                )),
            )
        } else {
            let wait = validator.draft_one(&mut draft, &message, list, dead_letters.is_none())?;
            (wait, wait.and_then(|wait| self.field_for(wait, &fields)))
        };
        // Only a message that could be stored makes a topic.
        let Some((queue_id, slot)) = picked else {
            let config = if retrying_group.is_some() {
                TopicConfig::new(fields.topic, 1)
            } else {
                self.topic_to_create(&fields)?
            };
            check_queue_id(
                fields.topic,
                fields.queue_id.max(0),
                config.write_queue_nums,
            )?;
            return Ok(Flow::CreateTopic(Box::new(config)));
        };
        let (stored_topic, stored_queue) = wait.map_or((fields.topic, queue_id), Wait::queue);
        let origin = if retrying_group.is_some() {
            Origin::Broker
        } else if ticket.is_unheard {
            Origin::OneWay
        } else {
            Origin::Producer
        };
        let sending = Sending {
            ticket,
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
        Ok(Flow::Done)
    }

    /// Where a retry goes instead, if it has had all its attempts. Orderly consumers give up this way.
    fn dead_letter_topic(
        &self,
        group: &str,
        fields: &SendFields<'_>,
    ) -> Result<Option<String>, Refused> {
        names::retry_topic(group)?;
        let limit = fields
            .max_reconsume_times
            .unwrap_or(self.node.group(group)?.1.retry_max_times);
        Ok((fields.reconsume_times >= limit).then(|| names::dead_letter_topic(group)))
    }

    /// `None` if the topic is yet to be made.
    fn pick_queue(
        &mut self,
        fields: &SendFields<'_>,
        is_retry: bool,
    ) -> Result<Option<(u32, Slot)>, Refused> {
        let topic = self.topics.get(fields.topic);
        // Consumers go on reading from a drained broker, and their retries belong to that.
        if !is_retry {
            let is_ordered = topic.is_some_and(|topic| topic.order);
            self.node.check_open_to_sends(is_ordered, self.now.steady)?;
        }
        let Some(topic) = topic else {
            return names::check_topic(fields.topic)
                .map(|()| None)
                .map_err(Refused::illegal);
        };
        if topic.perm & PERM_WRITE == 0 {
            return Err(Refused::no_writing(fields.topic));
        }
        let queue_id = if fields.queue_id < 0 && topic.write_queue_nums > 0 {
            self.rotation = self.rotation.wrapping_add(1);
            self.rotation % topic.write_queue_nums
        } else {
            let queues = topic.write_queue_nums.max(topic.read_queue_nums);
            check_queue_id(fields.topic, fields.queue_id, queues)?
        };
        Ok(Some((queue_id, self.inflow.slot(topic, self.now.steady))))
    }

    fn field_for(&self, wait: Wait, fields: &SendFields<'_>) -> Option<Extra> {
        let unique_key =
            properties::get(fields.properties.as_bytes(), properties::UNIQUE_KEY)?.to_owned();
        match wait {
            Wait::Level(_) => None,
            Wait::Resolution => Some(Extra::Field("transactionId", unique_key)),
            Wait::Until(due) => {
                let (topic, broker_name) = (
                    fields.topic.to_owned(),
                    self.node.settings.broker_name.clone(),
                );
                Some(Extra::Field(
                    "recallHandle",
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

    fn topic_to_create(&self, fields: &SendFields<'_>) -> Result<TopicConfig, Refused> {
        let template = self
            .node
            .topic(fields.default_topic)
            .ok()
            .map(|(_, template)| template);
        let template = template.filter(|template| template.perm & PERM_INHERIT != 0);
        let template = template.ok_or_else(|| Refused::no_topic(fields.topic))?;
        let queues = (fields.default_queue_count.max(1) as u32).min(template.write_queue_nums);
        Ok(TopicConfig {
            perm: template.perm & !PERM_INHERIT,
            ..TopicConfig::new(fields.topic, queues)
        })
    }

    fn submit(&mut self, draft: Draft, owner: usize, mut sending: Sending) -> Result<(), Refused> {
        if sending.origin == Origin::OneWay {
            sending.counted_bytes = draft.size() as u32;
            self.unheard_bytes += draft.size();
        } else if owner != self.number {
            if self.away_bytes > self.node.options.shard_memory_bytes / 8 {
                let backlog_bytes = self.away_bytes;
                return Err(Refusal::Stalled { backlog_bytes }.into());
            }
            sending.counted_bytes = draft.size() as u32;
            self.away_bytes += draft.size();
        }
        if owner == self.number {
            self.append(draft, sending);
        } else {
            self.outboxes[owner].push(Mail::Append(draft, sending));
        }
        Ok(())
    }

    /// A quarter of what may wait for the disk, so that a flood leaves room for other producers.
    fn unheard_room(&self) -> usize {
        self.node.options.shard_memory_bytes / 32
    }

    fn uncount(&mut self, origin: Origin, bytes: usize) {
        if origin != Origin::OneWay {
            self.away_bytes -= bytes;
            return;
        }
        let was_full = self.unheard_bytes >= self.unheard_room();
        self.unheard_bytes -= bytes;
        if was_full && self.unheard_bytes < self.unheard_room() {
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
        self.spares.keep(draft);
    }

    pub(super) fn append_own(
        &mut self,
        mut draft: Draft,
        reply: oneshot::Sender<Result<Appended, Refusal>>,
    ) {
        self.engine
            .append(&mut draft, Origin::Broker, Appending::Call(reply), self.now);
    }

    pub(super) fn answer_send(&mut self, sending: Sending, outcome: Result<Appended, Refusal>) {
        let Sending {
            ticket,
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
                let refused = match refusal {
                    Refusal::Disk(error) if error.is_full() => {
                        Refused::unavailable(self.node.with_cure(error))
                    }
                    refusal => Refused::from(refusal),
                };
                self.inflow.sends.refuse(refused.code);
                return self.answer(&ticket, Err(refused));
            }
        };
        let messages = match extra.as_deref() {
            Some(Extra::Sizes(sizes)) => sizes.len() + 1,
            _ => 1,
        };
        self.inflow.stored(mark, messages, self.now.steady);
        let mut ids = std::mem::take(&mut self.message_ids);
        let mut id = MessageId {
            host: self.node.store_host,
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
        let is_tracing = self.node.settings.features.tracing;
        self.reply(&ticket, |out| {
            let frame = ticket
                .respond(out, response::SUCCESS, None)
                .field("msgId", &ids)
                .field("queueId", queue_id)
                .field("queueOffset", queue_offset.0)
                .field("MSG_REGION", REGION)
                // Go clients trace a send only if this is present.
                .field("TRACE_ON", is_tracing);
            match extra.as_deref() {
                Some(Extra::Field(name, value)) => frame.field(name, value).finish(&[]),
                _ => frame.finish(&[]),
            }
        });
        self.message_ids = ids;
    }
}
