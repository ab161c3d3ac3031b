//! A send: checked and drafted on the connection's shard, stored by the queue's, answered by the first.

use ullage_engine::record::{Draft, MAX_PROPERTIES_BYTES, Message};
use ullage_engine::{Appended, LogOffset, Origin, Refusal, Timestamp, shard_of};
use ullage_protocol::body::{PERM_INHERIT, TopicConfig};
use ullage_protocol::{Header, MessageId, SendFields, batch, response};

use super::dispatch::Flow;
use super::{Appending, Mail, Shard};
use crate::broker::names;
use crate::broker::node::check_queue_id;
use crate::broker::peer::Ticket;
use crate::broker::refused::Refused;

/// Room is left for what the broker adds on the way: a retry's topic and origin, a delay's
/// destination, the checksum. Whatever is accepted can then finish its journey.
const MAX_CLIENT_PROPERTIES_BYTES: usize = MAX_PROPERTIES_BYTES - 1024;
/// The bits of `sysFlag` that say whether a transaction is prepared, committed or rolled back.
const TRANSACTION_BITS: i32 = 0xC;
/// The draft is used again for the next send, unless a long message made it larger than this.
const KEPT_DRAFT_BYTES: usize = 256 << 10;

pub(in crate::broker) struct Sending {
    ticket: Ticket,
    queue_id: u32,
    /// The size of each record that has another after it. Empty unless this is a batch.
    leading_sizes: Box<[u32]>,
    /// What it counts for in its home shard's `away_bytes`.
    away_bytes: u32,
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
        let fields = SendFields::parse(header.code, &header.fields).map_err(Refused::illegal)?;
        if names::is_internal_topic(fields.topic) {
            let remark = format!(
                "only the broker writes to {}; send to a topic of your own",
                fields.topic
            );
            return Err(Refused::new(response::NO_PERMISSION, remark));
        }
        if let Some(refused) = &*self.node.gate.load() {
            return Err(Refused::clone(refused));
        }
        let topics = self.node.topics.load();
        let topic = topics.get(fields.topic);
        if topic.is_none() {
            names::check_topic(fields.topic).map_err(Refused::illegal)?;
        }
        let queue_id = match topic {
            None => 0,
            Some(topic) if fields.queue_id < 0 => {
                self.rotation = self.rotation.wrapping_add(1);
                self.rotation % topic.write_queue_nums.max(1)
            }
            Some(topic) => check_queue_id(
                fields.topic,
                fields.queue_id,
                topic.write_queue_nums.max(topic.read_queue_nums),
            )?,
        };
        let message = Message {
            topic: fields.topic,
            queue_id,
            flag: fields.flag,
            sys_flag: fields.sys_flag & !TRANSACTION_BITS,
            born_at: Timestamp(fields.born_timestamp),
            born_host: ticket.peer.address,
            store_host: self.node.store_host,
            reconsume_times: fields.reconsume_times,
            prepared_offset: LogOffset(0),
            body,
        };
        let mut draft = std::mem::take(&mut self.draft);
        draft.clear();
        let leading_sizes = match fields.batch {
            true => self.draft_batch(&mut draft, &message, fields.properties.as_bytes())?,
            false => self
                .draft_one(&mut draft, &message, [fields.properties.as_bytes(), &[]])
                .map(|()| Box::default())?,
        };
        // Only a message that could be stored makes a topic.
        if topic.is_none() {
            return self
                .topic_to_create(&fields)
                .map(|config| Flow::CreateTopic(Box::new(config)));
        }
        let sending = Sending {
            ticket,
            queue_id,
            leading_sizes,
            away_bytes: 0,
        };
        self.submit(
            draft,
            shard_of(fields.topic, queue_id, self.outboxes.len()),
            sending,
        )?;
        Ok(Flow::Done)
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

    fn draft_one(
        &self,
        draft: &mut Draft,
        message: &Message<'_>,
        [own, shared]: [&[u8]; 2],
    ) -> Result<(), Refused> {
        let (body_bytes, limit) = (message.body.len(), self.node.settings.max_message_bytes);
        if !(1..=limit as usize).contains(&body_bytes) {
            return Err(Refused::illegal(format!(
                "the body is {body_bytes} bytes long, and must be from 1 to maxMessageSize, which is {limit}"
            )));
        }
        let properties_bytes = own.len() + shared.len();
        if properties_bytes > MAX_CLIENT_PROPERTIES_BYTES {
            return Err(Refused::illegal(format!(
                "the properties are {properties_bytes} bytes long, over the limit of \
                 {MAX_CLIENT_PROPERTIES_BYTES}; move large values into the body"
            )));
        }
        Ok(draft.push(message, &[own, shared, &self.cluster_property])?)
    }

    fn draft_batch(
        &self,
        draft: &mut Draft,
        whole: &Message<'_>,
        shared: &[u8],
    ) -> Result<Box<[u32]>, Refused> {
        let (mut sizes, limit) = (Vec::new(), self.node.options.max_draft_bytes());
        for entry in batch::entries(whole.body) {
            let (entry, before) = (entry?, draft.size());
            let message = Message {
                flag: entry.flag,
                body: entry.body,
                ..*whole
            };
            // The header's properties describe the batch, and must not hide the message's own.
            self.draft_one(draft, &message, [shared, entry.properties])
                .map_err(|refused| {
                    Refused::illegal(format!(
                        "message {} of the batch: {refused}",
                        sizes.len() + 1
                    ))
                })?;
            sizes.push((draft.size() - before) as u32);
            if draft.size() > limit || sizes.len() > Self::MAX_BATCH_MESSAGES {
                return Err(Refused::illegal(format!(
                    "a batch may hold {} messages, of {limit} bytes in all as stored; \
                     split it, or raise maxMessageSize",
                    Self::MAX_BATCH_MESSAGES
                )));
            }
        }
        sizes
            .pop()
            .ok_or_else(|| Refused::illegal("the batch is empty"))?;
        Ok(sizes.into())
    }

    /// The answer lists an id for each, in a header of at most 1 MiB.
    const MAX_BATCH_MESSAGES: usize = 16_384;

    fn submit(
        &mut self,
        mut draft: Draft,
        owner: usize,
        mut sending: Sending,
    ) -> Result<(), Refused> {
        if owner == self.number {
            self.append(&mut draft, sending);
            if draft.size() <= KEPT_DRAFT_BYTES {
                self.draft = draft;
            }
            return Ok(());
        }
        if self.away_bytes > self.node.options.shard_memory_bytes / 8 {
            return Err(Refusal::Stalled {
                backlog_bytes: self.away_bytes,
            }
            .into());
        }
        sending.away_bytes = draft.size() as u32;
        self.away_bytes += draft.size();
        self.outboxes[owner].push(Mail::Append(draft, sending));
        Ok(())
    }

    pub(super) fn append(&mut self, draft: &mut Draft, sending: Sending) {
        self.engine
            .append(draft, Origin::Producer, Appending::Send(sending), self.now);
    }

    pub(super) fn answer_send(&mut self, sending: Sending, outcome: Result<Appended, Refusal>) {
        let Sending {
            ticket,
            queue_id,
            leading_sizes,
            away_bytes,
        } = sending;
        self.away_bytes -= away_bytes as usize;
        let Appended {
            log_offset,
            queue_offset,
        } = match outcome {
            Ok(appended) => appended,
            Err(refusal) => return self.answer(&ticket, Err(refusal.into())),
        };
        let mut ids = std::mem::take(&mut self.message_ids);
        let mut id = MessageId {
            host: self.node.store_host,
            log_offset: log_offset.0,
        };
        ids.clear();
        id.write_to(&mut ids);
        for size in leading_sizes {
            id.log_offset += u64::from(size);
            ids.push(',');
            id.write_to(&mut ids);
        }
        self.reply(&ticket, |out| {
            ticket
                .respond(out, response::SUCCESS, None)
                .field("msgId", &ids)
                .field("queueId", queue_id)
                .field("queueOffset", queue_offset.0)
                .field("MSG_REGION", "DefaultRegion")
                // Go clients trace a send only if this is present.
                .field("TRACE_ON", true)
                .finish(&[]);
        });
        self.message_ids = ids;
    }
}
