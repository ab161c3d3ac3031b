//! What a consumer does with a message that it has received, and the handle by which it names that.

use std::sync::Arc;
use std::time::Duration;

use ullage_engine::leases::{Receipt, Settlement};
use ullage_engine::{QueueKey, QueueOffset, Timestamp};
use ullage_messaging::{
    AckMessageRequest, AckMessageResponse, AckMessageResultEntry, ChangeInvisibleDurationRequest,
    ChangeInvisibleDurationResponse, Code, ForwardMessageToDeadLetterQueueRequest,
    ForwardMessageToDeadLetterQueueResponse, Method, Resource, Status,
};

use super::call::Call;
use super::status::{Outcome, bad_request, group_name, topic_name};
use crate::broker::peer::RequestCost;
use crate::error::quote;
use crate::names;

const MAX_ENTRIES: usize = 1024;
pub(super) const MAX_INVISIBLE: Duration = Duration::from_secs(12 * 3600);

/// Whose messages a call is about.
struct Consumer<'a> {
    group: Arc<str>,
    topic: &'a str,
}

pub(super) async fn ack(call: &Call, request: AckMessageRequest) -> Outcome<AckMessageResponse> {
    let consumer = Consumer::check(call, &request.group, &request.topic)?;
    if !(1..=MAX_ENTRIES).contains(&request.entries.len()) {
        return Err(bad_request(format!(
            "acknowledge 1 to {MAX_ENTRIES} messages at a time"
        )));
    }
    let mut receipts = Vec::with_capacity(request.entries.len());
    let parsed = Vec::from_iter(request.entries.iter().map(|entry| {
        (consumer.receipt(&entry.receipt_handle)).map(|it| receipts.push((it, Settlement::Ack)))
    }));
    let mut settled = call
        .link
        .pops
        .settle(&consumer.group, receipts)
        .await
        .into_iter();
    let entries = Vec::from_iter(
        request
            .entries
            .into_iter()
            .zip(parsed)
            .map(|(entry, parsed)| {
                let outcome = parsed
                    .and_then(|()| Ok(settled.next().expect("each receipt has its outcome")?));
                AckMessageResultEntry {
                    message_id: entry.message_id,
                    receipt_handle: entry.receipt_handle,
                    status: Some(outcome.err().unwrap_or_else(Status::ok)),
                }
            }),
    );
    let code = |entry: &AckMessageResultEntry| entry.status.as_ref().map(|it| it.code);
    let status = match entries.iter().all(|it| code(it) == code(&entries[0])) {
        true => entries[0].status.clone(),
        false => Some(Status::new(
            Code::MultipleResults,
            "see each entry's status",
        )),
    };
    Ok(AckMessageResponse { status, entries })
}

/// This is also how a push consumer says that it has failed. The handle stays the same.
pub(super) async fn change_invisible_duration(
    call: &Call,
    request: ChangeInvisibleDurationRequest,
) -> Outcome<ChangeInvisibleDurationResponse> {
    let consumer = Consumer::check(call, &request.group, &request.topic)?;
    let span = invisible_time(request.invisible_duration)?;
    let change = vec![(
        consumer.receipt(&request.receipt_handle)?,
        Settlement::HideFor(span),
    )];
    let outcomes = call.link.pops.settle(&consumer.group, change).await;
    outcomes.into_iter().try_for_each(|it| it)?;
    Ok(ChangeInvisibleDurationResponse {
        status: Some(Status::ok()),
        receipt_handle: request.receipt_handle,
    })
}

pub(super) async fn forward_to_dead_letters(
    call: &Call,
    request: ForwardMessageToDeadLetterQueueRequest,
) -> Outcome<ForwardMessageToDeadLetterQueueResponse> {
    let consumer = Consumer::check(call, &request.group, &request.topic)?;
    let (group, receipt) = (
        Arc::clone(&consumer.group),
        consumer.receipt(&request.receipt_handle)?,
    );
    let (pops, by) = (call.link.pops.clone(), call.requester());
    let permit = call
        .link
        .peer
        .admit(RequestCost {
            bytes: 0,
            is_copy: false,
            is_urgent: false,
        })
        .await;
    // As a task it goes on if the call is cancelled, so a message is not left both copied and lent.
    let moved = tokio::task::spawn_local(async move {
        (pops.dead_letter(&group, receipt, &by).await, permit).0
    });
    moved.await.expect("a panic aborts the process")?;
    Ok(ForwardMessageToDeadLetterQueueRequest::answer(Status::ok()))
}

pub(super) fn invisible_time(span: Option<ullage_messaging::Duration>) -> Outcome<Duration> {
    let span = span
        .and_then(|it| it.to_std())
        .filter(|&it| it <= MAX_INVISIBLE);
    span.ok_or_else(|| {
        Status::new(
            Code::IllegalInvisibleTime,
            "give an invisible time of up to 12 hours",
        )
    })
}

/// A handle names no topic, so it reaches only what the call has the rights to. Its first number is 0
/// for the topic itself, and 1 or 2 for a retry topic that was imported.
pub(super) fn handle(receipt: &Receipt, (group, topic): (&str, &str)) -> String {
    let Receipt {
        queue,
        offset,
        pop_time,
    } = receipt;
    let source = match *queue.topic == *topic {
        true => 0,
        false => 1 + usize::from(names::pop_retry_topics(group, topic)[1] == *queue.topic),
    };
    format!("{source}-{}-{}-{}", queue.id, offset.0, pop_time.0)
}

impl<'a> Consumer<'a> {
    fn check(call: &Call, group: &Option<Resource>, topic: &'a Option<Resource>) -> Outcome<Self> {
        let (group, topic) = (group_name(group)?, topic_name(topic)?);
        call.check_consume(topic, group)?;
        Ok(Self {
            group: group.into(),
            topic,
        })
    }

    fn receipt(&self, handle: &str) -> Outcome<Receipt> {
        self.parse(handle).ok_or_else(|| {
            let why = format!(
                "{} is no receipt handle; use the one that came with the message",
                quote(handle)
            );
            Status::new(Code::InvalidReceiptHandle, why)
        })
    }

    fn parse(&self, handle: &str) -> Option<Receipt> {
        let mut numbers = handle.splitn(4, '-');
        let topic: Arc<str> = match numbers.next()?.parse::<usize>().ok()? {
            0 => self.topic.into(),
            source => names::pop_retry_topics(&self.group, self.topic)
                .get(source - 1)?
                .as_str()
                .into(),
        };
        Some(Receipt {
            queue: QueueKey {
                topic,
                id: numbers.next()?.parse().ok()?,
            },
            offset: QueueOffset(numbers.next()?.parse().ok()?),
            pop_time: Timestamp(numbers.next()?.parse().ok()?),
        })
    }
}
