//! POP's requests: pops, acks, changes of the invisible time, and the questions beside them.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use ullage_engine::leases::{Receipt, Settlement};
use ullage_engine::{QueueKey, QueueOffset, Timestamp};
use ullage_protocol::request::*;
use ullage_protocol::{Fields, Header, json, response};

use super::client::form_of;
use crate::account::Account;
use crate::audit::Requester;
use crate::broker::budget::{LONG_ANSWER_BYTES, MemoryPermit};
use crate::broker::consume::PopRequest;
use crate::broker::peer::ReplyTo;
use crate::broker::shard::{Batch, Popped, Pops, Shards};
use crate::error::{ErrorKind, RequestError, quote};
use crate::serving::answer::Answer;
use crate::{clock, names};

/// Clients put this into the receipts of an ordered pop, and zero would do for all others.
const ORDERED_REVIVE_QUEUE: i32 = 999;
/// Clients gather the acks of a few pops into one batch.
const MAX_BATCH_ACKS: usize = 4096;

/// A request that is answered by a task on its connection's shard.
pub(super) struct Call {
    pub(super) header: Header<'static>,
    pub(super) body: Vec<u8>,
    pub(super) reply: ReplyTo,
    /// This is set if the sender's rights are yet to be checked against what the body names.
    pub(super) account: Option<Arc<Account>>,
    pub(super) by: Requester,
    pub(super) pops: Pops,
    pub(super) shards: Shards,
}

#[derive(Deserialize)]
struct BatchAcks {
    acks: Vec<BatchAck>,
}

#[derive(Deserialize)]
struct BatchAck {
    #[serde(rename = "c")]
    group: String,
    #[serde(rename = "t")]
    topic: String,
    #[serde(rename = "r")]
    retry: String,
    #[serde(rename = "so")]
    start: u64,
    #[serde(rename = "q")]
    queue_id: u32,
    #[serde(rename = "pt")]
    pop_time: i64,
    /// Its bits count from `start`.
    #[serde(rename = "b")]
    bits: String,
}

impl Call {
    pub(super) async fn serve(self) {
        let (answer, permit) = match self.handle().await {
            Ok(answered) => answered,
            Err(error) if error.kind == ErrorKind::TooManyPulls => {
                (Answer::failure(response::POLLING_FULL, error.message), None)
            }
            Err(error) => return self.pops.refuse(self.reply, error),
        };
        if !self.reply.one_way {
            let (request, mut frame) = (self.reply.request, Vec::new());
            answer.encode(form_of(request), request.serial, &mut frame);
            let permit = permit.filter(|_| frame.len() > LONG_ANSWER_BYTES);
            self.shards.write_to(&self.reply.peer, frame, permit);
        }
    }

    async fn handle(&self) -> Result<(Answer, Option<MemoryPermit>), RequestError> {
        let (fields, client) = (&self.header.fields, (&self.reply.peer, &self.by));
        let answer = match self.header.code {
            POP_MESSAGE => {
                let request = PopRequest {
                    max_messages: fields.parse::<i32>("maxMsgNums")? as u32,
                    invisible: millis(fields, "invisibleTime")?,
                    starts_at_end: fields.optional::<i32>("initMode")? != Some(0),
                    ..pop_request(fields)?
                };
                let popped = self.pops.pop(client, request).await?;
                return Ok(pop_answer(&request, popped));
            }
            PEEK_MESSAGE => {
                let request = PopRequest {
                    max_messages: fields.parse::<i32>("maxMsgNums")? as u32,
                    ..pop_request(fields)?
                };
                let peeked = self.pops.peek(request).await?;
                let answer = records_answer(response::PULL_NOT_FOUND, peeked.batches);
                let answer = (answer.field("popTime", 0).field("invisibleTime", 0))
                    .field("reviveQid", 0)
                    .field("restNum", peeked.rest);
                return Ok((answer, peeked.permit));
            }
            NOTIFICATION => {
                let has_messages = self.pops.has_messages(client, pop_request(fields)?).await;
                let is_full =
                    (has_messages.as_ref()).is_err_and(|it| it.kind == ErrorKind::TooManyPulls);
                (Answer::success().field("hasMsg", !is_full && has_messages?))
                    .field("pollingFull", is_full)
            }
            POLLING_INFO => {
                let (group, topic) = (fields.text("consumerGroup")?, fields.text("topic")?);
                Answer::success().field("pollingNum", self.pops.waiting(group, topic)?)
            }
            CHANGE_MESSAGE_INVISIBLE_TIME => self.hide(fields).await?,
            _ => self.ack_batch().await?,
        };
        Ok((answer, None))
    }

    /// The receipt stays the same, so a client that loses this answer can still acknowledge.
    async fn hide(&self, fields: &Fields<'_>) -> Result<Answer, RequestError> {
        let ((group, receipt), span) = (receipt(fields)?, millis(fields, "invisibleTime")?);
        let pop_time = receipt.pop_time;
        let outcomes = self
            .pops
            .settle(&group, vec![(receipt, Settlement::HideFor(span))]);
        outcomes.await.into_iter().collect::<Result<(), _>>()?;
        let invisible = clock::now().wall.since(pop_time) + span;
        Ok(Answer::success()
            .field("popTime", pop_time.0)
            .field("invisibleTime", invisible.as_millis())
            .field("reviveQid", 0))
    }

    async fn ack_batch(&self) -> Result<Answer, RequestError> {
        let BatchAcks { acks } = json::from_slice(&self.body)?;
        let (mut groups, mut room) = (Vec::new(), MAX_BATCH_ACKS);
        for ack in &acks {
            self.reply.check_access(self.account.as_deref(), |it| {
                it.check_ack(&ack.group, &ack.topic)
            })?;
            let receipts = Vec::from_iter(ack.receipts()?.take(room + 1));
            room = room.checked_sub(receipts.len()).ok_or_else(|| {
                RequestError::invalid(format!(
                    "acknowledge {MAX_BATCH_ACKS} messages at a time at most"
                ))
            })?;
            groups.push((Arc::from(&*ack.group), receipts));
        }
        for (group, receipts) in groups {
            let mut failures =
                (self.pops.settle(&group, receipts).await.into_iter()).filter_map(Result::err);
            if let Some(error) = failures.find(|it| it.kind != ErrorKind::StaleReceipt) {
                return Err(error);
            }
        }
        Ok(Answer::success())
    }
}

impl BatchAck {
    fn receipts(&self) -> Result<impl Iterator<Item = (Receipt, Settlement)>, RequestError> {
        let [first, second] = names::pop_retry_topics(&self.group, &self.topic);
        let topic = match &*self.retry {
            "1" => first,
            "2" => second,
            _ => self.topic.clone(),
        };
        let bytes = BASE64_STANDARD.decode(&self.bits);
        let bytes = bytes.map_err(|_| RequestError::invalid("an ack's bits are not in Base64"))?;
        let queue = QueueKey::new(topic, self.queue_id);
        let set = (0..bytes.len() * 8).filter(move |bit| bytes[bit / 8] >> (bit % 8) & 1 == 1);
        Ok(set.map(move |bit| {
            let receipt = Receipt {
                queue: queue.clone(),
                offset: QueueOffset(self.start) + bit as u64,
                pop_time: Timestamp(self.pop_time),
            };
            (receipt, Settlement::Ack)
        }))
    }
}

/// Returns the group, and the delivery that an ack or a change of the invisible time is about.
pub(super) fn receipt(fields: &Fields<'_>) -> Result<(Arc<str>, Receipt), RequestError> {
    let handle = fields.text("extraInfo")?;
    let pop_time = handle.split(' ').nth(1).and_then(|it| it.parse().ok());
    let pop_time = pop_time.ok_or_else(|| {
        RequestError::invalid(format!(
            "{} is no receipt; give the message's POP_CK",
            quote(handle)
        ))
    })?;
    let receipt = Receipt {
        queue: QueueKey::new(
            fields.text("topic")?,
            fields.parse::<i32>("queueId")? as u32,
        ),
        offset: QueueOffset(fields.parse("offset")?),
        pop_time: Timestamp(pop_time),
    };
    Ok((fields.text("consumerGroup")?.into(), receipt))
}

/// The wait counts from the arrival, since the client's `bornTime` is on another clock.
fn pop_request<'a>(fields: &'a Fields<'_>) -> Result<PopRequest<'a>, RequestError> {
    let text = |name| fields.get(name).unwrap_or_default();
    let wait = fields.optional::<i64>("pollTime")?.unwrap_or(0);
    Ok(PopRequest {
        group: fields.text("consumerGroup")?,
        topic: fields.text("topic")?,
        queue: fields.parse::<i32>("queueId")?.try_into().ok(),
        max_messages: 0,
        filter: (text("expType"), text("exp")),
        invisible: Duration::ZERO,
        holder: None,
        wait: Duration::from_millis(wait.max(0) as u64),
        is_ordered: fields.optional("order")?.unwrap_or(false),
        attempt_id: fields.get("attemptId").filter(|it| !it.is_empty()),
        starts_at_end: true,
    })
}

fn millis(fields: &Fields<'_>, name: &str) -> Result<Duration, RequestError> {
    Ok(Duration::from_millis(fields.parse(name)?))
}

/// Clients build each message's receipt from these fields.
fn pop_answer(request: &PopRequest<'_>, popped: Popped) -> (Answer, Option<MemoryPermit>) {
    let list = |offsets: fn(&[QueueOffset]) -> &[QueueOffset]| {
        let each = popped.batches.iter().map(
            |Batch {
                 queue,
                 offsets: all,
                 ..
             }| {
                let retry = match queue.topic.strip_prefix(names::RETRY_PREFIX) {
                    None => 0,
                    Some(name) => 1 + u8::from(name.contains('+')),
                };
                let offsets = Vec::from_iter(offsets(all).iter().map(QueueOffset::to_string));
                format!("{retry} {} {}", queue.id, offsets.join(","))
            },
        );
        Vec::from_iter(each).join(";")
    };
    let (starts, offsets) = (list(|all| &all[..1]), list(|all| all));
    let revive_queue = if request.is_ordered {
        ORDERED_REVIVE_QUEUE
    } else {
        0
    };
    let answer = records_answer(response::POLLING_TIMEOUT, popped.batches)
        .field("popTime", popped.pop_time.0)
        .field("invisibleTime", request.invisible.as_millis())
        .field("reviveQid", revive_queue)
        .field("restNum", popped.rest)
        .field("startOffsetInfo", starts)
        .field("msgOffsetInfo", offsets);
    (answer, popped.permit)
}

fn records_answer(code_for_none: i32, batches: Vec<Batch>) -> Answer {
    let records = batches
        .into_iter()
        .map(|it| it.records)
        .reduce(|mut all, more| {
            all.extend(more);
            all
        });
    match records {
        Some(records) => Answer::records(records),
        None => Answer::failure(code_for_none, "there is no message for now".to_owned()),
    }
}
