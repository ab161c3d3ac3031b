//! What producers ask: sends, the end of a transaction, and recalls.

use std::io::Read;

use bytes::Bytes;
use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use ullage_engine::Timestamp;
use ullage_engine::deferred::Resolution;
use ullage_engine::record::properties::tag_hash;
use ullage_messaging::{
    Code, Encoding, EndTransactionRequest, EndTransactionResponse, Message, MessageType, Method,
    RecallMessageRequest, RecallMessageResponse, SendMessageRequest, SendMessageResponse,
    SendResultEntry, Status, TransactionResolution,
};

use super::answer::{Answer, Chunk};
use super::call::Call;
use super::inbound::{Arrived, Inbound, malformed};
use super::link::Link;
use super::properties;
use super::replies::{PendingReply, Replies, TransactionId};
use super::routes::accepted_types;
use super::status::{Outcome, bad_request, topic_name};
use crate::broker::peer::{ReplyTo, RequestCost, RequestKind, RequestPermit};
use crate::broker::produce::{BatchEntry, SendRequest};
use crate::broker::shard::{ControlCommand, Creation, EndTransaction, SendStep};
use crate::error::{ErrorKind, RequestError, quote};
use crate::{clock, names};

const MAX_MESSAGES: usize = 1024;
/// All that a send holds besides its bodies may be this long.
const MAX_DESCRIPTION_BYTES: usize = 1 << 20;

/// The messages of one call, checked. They go to one queue, together or not at all.
struct Batch {
    topic: String,
    kind: MessageType,
    message_group: Option<String>,
    born_at: Option<Timestamp>,
    /// Each message has its properties and its body.
    parts: Vec<(Vec<u8>, Bytes)>,
    ids: Vec<String>,
    _arrived: Arrived,
}

pub(super) async fn send(call: Call, inbound: Inbound) -> Outcome<Answer> {
    let link = &call.link;
    let max_bytes = link.context().settings.initial.max_message_bytes as usize;
    let batch = match inbound.only(max_bytes + MAX_DESCRIPTION_BYTES).await {
        Ok(arrived) => Batch::check(&call, arrived).await,
        Err(status) => Err(status),
    };
    let mut batch = batch.inspect_err(|status| {
        count_refusal(
            link,
            match status.code() {
                Code::Forbidden => ErrorKind::Forbidden,
                Code::TooManyRequests => ErrorKind::Busy,
                _ => ErrorKind::IllegalMessage,
            },
        )
    })?;
    if batch.kind == MessageType::Transaction {
        let session = call.session()?;
        session.publish(&batch.topic)?;
        Box::pin(session.announce(link)).await?;
    }
    let pending = batch.submit(&call, link).await?;
    // The shard has its own copy by now, and the disk may take a while.
    let ids = std::mem::take(&mut batch.ids);
    drop((batch, call.metadata));
    let mut reply = pending.get().await?;
    let entries =
        (ids.into_iter().zip(reply.queue_offset..)).map(|(message_id, offset)| SendResultEntry {
            status: Some(Status::ok()),
            message_id,
            transaction_id: reply
                .transaction
                .map(TransactionId::encode)
                .unwrap_or_default(),
            offset: offset as i64,
            recall_handle: std::mem::take(&mut reply.recall_handle),
        });
    let response = SendMessageResponse {
        status: Some(Status::ok()),
        entries: entries.collect(),
    };
    Ok(Answer::one(Chunk::of(link, &response)))
}

impl Batch {
    async fn check(call: &Call, arrived: Arrived) -> Outcome<Self> {
        check_shape(&arrived.bytes)?;
        let mut messages = arrived.decode::<SendMessageRequest>()?.messages;
        let first = messages
            .first()
            .ok_or_else(|| bad_request("the send has no message"))?;
        let topic = topic_name(&first.topic)?;
        call.check_send(topic)?;
        let mut batch = Self {
            topic: topic.to_owned(),
            kind: MessageType::Unspecified,
            message_group: None,
            born_at: None,
            parts: Vec::with_capacity(messages.len()),
            ids: Vec::with_capacity(messages.len()),
            _arrived: arrived,
        };
        let mut bytes_left = call.link.context().settings.initial.max_message_bytes as usize;
        for message in &mut messages {
            if (message.system_properties.as_ref())
                .is_some_and(|it| it.body_encoding() == Encoding::Gzip)
            {
                message.body =
                    Box::pin(gunzip(&call.link, message.body.clone(), bytes_left)).await?;
            }
            bytes_left = bytes_left
                .checked_sub(message.body.len())
                .ok_or_else(|| too_large(&call.link))?;
            batch.add(&call.link, message)?;
        }
        Ok(batch)
    }

    fn add(&mut self, link: &Link, message: &mut Message) -> Outcome<()> {
        let system = message.system_properties.take().unwrap_or_default();
        let (kind, list) = (
            properties::type_of(&system)?,
            properties::encode(&self.topic, message, &system)?,
        );
        let message_group = system.message_group.filter(|it| !it.is_empty());
        if self.parts.is_empty() {
            (self.kind, self.message_group) = (kind, message_group);
            self.born_at = system.born_timestamp.map(|it| Timestamp(it.to_millis()));
        } else if (topic_name(&message.topic)?, kind, &message_group)
            != (&*self.topic, self.kind, &self.message_group)
        {
            return Err(bad_request(
                "the messages of a send must have one topic, type and message group; split it",
            ));
        }
        if message.body.is_empty() {
            return Err(Status::new(
                Code::MessageBodyEmpty,
                "the body is empty; give it a byte at least",
            ));
        }
        let limit = link.context().settings.initial.features.max_timer_delay;
        if (system.delivery_timestamp)
            .is_some_and(|it| Timestamp(it.to_millis()) > clock::now().wall + limit)
        {
            let why = format!(
                "the delivery time is more than timerMaxDelaySec ahead, which is {}",
                limit.as_secs()
            );
            return Err(Status::new(Code::IllegalDeliveryTime, why));
        }
        self.parts.push((list, std::mem::take(&mut message.body)));
        self.ids.push(system.message_id);
        Ok(())
    }

    /// Hands the messages to the shard, after creating their topic if it must.
    async fn submit<'a>(&self, call: &Call, link: &'a Link) -> Outcome<PendingReply<'a>> {
        loop {
            link.driver.shard.borrow_mut().begin_batch();
            // This is no older than what the shard sees, so a message group never lacks its queue.
            let config = link
                .context()
                .view
                .topic(&self.topic)
                .ok()
                .map(|(_, it)| it);
            if !accepted_types(config.as_deref()).contains(&self.kind) {
                let why = format!(
                    "topic {} takes no message of type {:?}; change its attribute message.type with `mqadmin updateTopic`",
                    self.topic, self.kind
                );
                count_refusal(link, ErrorKind::IllegalMessage);
                return Err(Status::new(Code::MessagePropertyConflictWithType, why));
            }
            let (reply, pending) = Replies::expect(&link.peer, RequestKind::Send);
            match self.offer(link, reply, config.map(|it| it.write_queue_nums))? {
                SendStep::Taken => return Ok(pending),
                SendStep::CreateTopic(topic) => {
                    let creation = Creation {
                        topic: *topic,
                        group: None,
                        by: call.requester(),
                    };
                    let create = link
                        .context()
                        .control
                        .ask(|reply| ControlCommand::Create(creation, reply));
                    Box::pin(create).await?;
                }
                SendStep::WaitForDisk => unreachable!("only a send that nobody hears of waits"),
            }
        }
    }

    fn offer(
        &self,
        link: &Link,
        reply: ReplyTo,
        queues: Option<u32>,
    ) -> Result<SendStep, RequestError> {
        let is_batch = self.parts.len() > 1;
        let (properties, body) = match &self.parts[..] {
            [(properties, body)] => (&properties[..], &body[..]),
            _ => Default::default(),
        };
        let request = SendRequest {
            topic: &self.topic,
            template_topic: names::TEMPLATE_TOPIC,
            template_queues: i32::MAX,
            queue_id: (self.message_group.as_deref().zip(queues))
                .map_or(-1, |(group, queues)| queue_of(group, queues)),
            flag: 0,
            sys_flag: 0,
            born_at: self.born_at.unwrap_or_else(|| clock::now().wall),
            properties,
            reconsume_times: 0,
            max_reconsume_times: None,
            body,
        };
        let mut entries = (self.parts.iter()).map(|(properties, body)| {
            Ok(BatchEntry {
                flag: 0,
                properties,
                body,
            })
        });
        let step =
            (link.driver.shard.borrow_mut()).send(reply, request, is_batch.then_some(&mut entries));
        link.driver.settle_soon();
        step.inspect_err(|error| count_refusal(link, error.kind))
    }
}

/// The shard counts only the refusals that it answers itself.
fn count_refusal(link: &Link, kind: ErrorKind) {
    link.driver.shard.borrow_mut().inflow.refuse(kind);
}

/// Picks the queue that RocketMQ's proxy picks: Lamping and Veach's jump hash of Java's `hashCode`,
/// with Guava's generator.
fn queue_of(message_group: &str, queues: u32) -> i32 {
    let (mut state, mut queue) = (i64::from(tag_hash(message_group)) as u64, 0);
    loop {
        state = state
            .wrapping_mul(2_862_933_555_777_941_757)
            .wrapping_add(1);
        let fraction = f64::from(((state >> 33) as i32).wrapping_add(1)) / 2f64.powi(31);
        match (f64::from(queue + 1) / fraction) as i32 {
            next if (0..queues as i32).contains(&next) => queue = next,
            _ => return queue,
        }
    }
}

/// Decoding can take hundreds of times the bytes of a request, so its parts are counted first.
fn check_shape(request: &[u8]) -> Outcome<()> {
    const MESSAGES: u32 = 1;
    const BODY: u32 = 4;
    let (mut messages, mut body_bytes) = (0, 0);
    let counted = each_field(request, MESSAGES, &mut |message| {
        messages += 1;
        each_field(message, BODY, &mut |body| {
            body_bytes += body.len();
            Ok(())
        })
    });
    counted.map_err(|error| malformed::<SendMessageRequest>(&error))?;
    if messages > MAX_MESSAGES {
        let why = format!("a send may hold {MAX_MESSAGES} messages; split it");
        return Err(Status::new(Code::PayloadTooLarge, why));
    }
    if request.len() - body_bytes > MAX_DESCRIPTION_BYTES {
        let why =
            format!("a send may hold {MAX_DESCRIPTION_BYTES} bytes besides its bodies; split it");
        return Err(Status::new(Code::MessagePropertiesTooLarge, why));
    }
    Ok(())
}

/// Visits the bytes of each field that has this number and a length.
fn each_field(
    mut rest: &[u8],
    wanted: u32,
    visit: &mut dyn FnMut(&[u8]) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    while !rest.is_empty() {
        let (number, wire_type) = decode_key(&mut rest)?;
        let mut field = rest;
        skip_field(wire_type, number, &mut rest, DecodeContext::default())?;
        if (number, wire_type) == (wanted, WireType::LengthDelimited) {
            let length = decode_varint(&mut field)? as usize;
            visit(&field[..length])?;
        }
    }
    Ok(())
}

/// Remoting clients cannot read gzip, so the body is stored plain. It is cut off past `max_bytes`.
async fn gunzip(link: &Link, body: Bytes, max_bytes: usize) -> Outcome<Bytes> {
    let read = move || {
        let (mut plain, decoder) = (Vec::new(), flate2::bufread::MultiGzDecoder::new(&body[..]));
        let outcome = decoder.take(max_bytes as u64 + 1).read_to_end(&mut plain);
        outcome.map_err(|error| {
            bad_request(format!("the body is labelled GZIP, and is not: {error}"))
        })?;
        Ok(Bytes::from(plain))
    };
    link.front_end.convert(read).await
}

fn too_large(link: &Link) -> Status {
    let limit = link.context().settings.initial.max_message_bytes;
    let why = format!("the bodies of a send may be maxMessageSize long in all, which is {limit}");
    Status::new(Code::MessageBodyTooLarge, why)
}

pub(super) async fn end_transaction(
    call: &Call,
    request: EndTransactionRequest,
) -> Outcome<EndTransactionResponse> {
    let (link, topic) = (&call.link, topic_name(&request.topic)?);
    call.check_send(topic)?;
    let TransactionId(id, log_offset) =
        TransactionId::parse(&request.transaction_id).ok_or_else(|| {
            let why = format!(
                "{} is no transaction id; use the one in the send's answer",
                quote(&request.transaction_id)
            );
            Status::new(Code::InvalidTransactionId, why)
        })?;
    let resolution = match request.resolution() {
        TransactionResolution::Commit => Resolution::Commit,
        TransactionResolution::Rollback => Resolution::Rollback,
        // The producer does not know yet, and will be asked.
        TransactionResolution::Unspecified => {
            return Ok(EndTransactionRequest::answer(Status::ok()));
        }
    };
    let request = EndTransaction {
        group: topic.to_owned(),
        id,
        log_offset,
        resolution,
    };
    let (admitted, pending) = admit_copy(link, RequestKind::EndTransaction).await;
    (link.driver.shard.borrow_mut()).end_transaction(admitted, request, call.account.clone());
    link.driver.settle_soon();
    pending.get().await?;
    Ok(EndTransactionRequest::answer(Status::ok()))
}

pub(super) async fn recall(
    call: &Call,
    request: RecallMessageRequest,
) -> Outcome<RecallMessageResponse> {
    let (link, topic) = (&call.link, topic_name(&request.topic)?);
    call.check_send(topic)?;
    let (admitted, pending) = admit_copy(link, RequestKind::Other).await;
    {
        let mut shard = link.driver.shard.borrow_mut();
        shard.begin_batch();
        shard.recall(admitted, topic, &request.recall_handle)?;
    }
    Ok(RecallMessageResponse {
        status: Some(Status::ok()),
        message_id: pending.get().await?.recalled_id,
    })
}

/// Waits for room for a request that appends a record. A stop takes all of that room.
async fn admit_copy(
    link: &Link,
    kind: RequestKind,
) -> ((ReplyTo, RequestPermit), PendingReply<'_>) {
    let permit = link
        .peer
        .admit(RequestCost {
            bytes: 0,
            is_copy: true,
            is_urgent: false,
        })
        .await;
    let (reply, pending) = Replies::expect(&link.peer, kind);
    ((reply, permit), pending)
}
