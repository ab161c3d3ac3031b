//! A receive: a pop, and its messages as a stream.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};
use ullage_engine::leases::{Receipt, Settlement};
use ullage_engine::record::Record;
use ullage_messaging::{
    Code, Content, Message, ReceiveMessageRequest, ReceiveMessageResponse, Resource, Status,
    Timestamp,
};

use super::ack::{handle, invisible_time};
use super::answer::{Answer, Chunk, push};
use super::call::Call;
use super::delivery::{self, SHORT_BODY_BYTES};
use super::inbound::{Inbound, MAX_REQUEST_BYTES};
use super::link::{Link, UnsentBytes};
use super::routes::template;
use super::status::{Outcome, bad_request, group_name, topic_name};
use super::telemetry::{LONG_POLL, MAX_BATCH, filter};
use crate::broker::consume::PopRequest;
use crate::broker::peer::RequestCost;
use crate::broker::shard::Popped;
use crate::clock;

const MAX_WAIT: Duration = Duration::from_secs(60);
/// An empty answer leaves this long before the client's deadline, or a quarter of a short one.
const DEADLINE_MARGIN: Duration = Duration::from_millis(1500);

/// The part of an answer that is yet to be encoded.
struct Delivery {
    link: Rc<Link>,
    topic: Resource,
    invisible: Option<ullage_messaging::Duration>,
    /// Each record has its handle.
    records: VecDeque<(Bytes, String)>,
    /// This is taken for the last chunk.
    loan: Option<Loan>,
    is_begun: bool,
    _unsent: UnsentBytes,
}

/// Gives the messages back when it is dropped, unless their answer has left whole. They would
/// otherwise stay hidden, for hours if a push consumer's call was cancelled.
struct Loan {
    link: Rc<Link>,
    group: Arc<str>,
    receipts: Vec<Receipt>,
}

pub(super) async fn receive(call: Call, inbound: Inbound) -> Outcome<Answer> {
    let (link, arrived_at) = (&call.link, Instant::now());
    let arrived = inbound.only(MAX_REQUEST_BYTES).await?;
    let (request, bytes) = (
        arrived.decode::<ReceiveMessageRequest>()?,
        arrived.bytes.len(),
    );
    drop(arrived);
    // A request waits for long, so one with a long filter must not be free.
    let cost = RequestCost {
        bytes,
        is_copy: false,
        is_urgent: false,
    };
    let _room = match bytes > super::CALL_BYTES {
        true => Some(link.peer.admit(cost).await),
        false => None,
    };
    let resource = request
        .message_queue
        .as_ref()
        .and_then(|it| it.topic.clone());
    let (topic, group) = (topic_name(&resource)?, group_name(&request.group)?);
    call.check_consume(topic, group)?;
    if request.batch_size < 1 {
        return Err(bad_request("ask for one message at least"));
    }
    let invisible = match request.auto_renew {
        true => Duration::ZERO,
        false => invisible_time(request.invisible_duration)?,
    };
    let deadline = arrived_at + wait(&request, call.timeout())?;
    let (filter, session) = (filter(&request.filter_expression), call.session()?);
    session.join(group, !request.auto_renew)?;
    session.subscribe(topic, filter)?;
    session.announce(link).await?;

    let (group, config) = link.context().view.group_popping(group, [topic])?;
    let pop = async {
        if !await_topic(link, topic, deadline).await {
            return Ok(Popped::default());
        }
        let request = PopRequest {
            group: &group,
            topic,
            // Clients go round the queues of a route, and would wait at each that is empty.
            queue: None,
            max_messages: request.batch_size.min(MAX_BATCH) as u32,
            filter,
            invisible,
            holder: session.holder().filter(|_| request.auto_renew),
            wait: deadline.saturating_duration_since(Instant::now()),
            is_ordered: config.consume_message_orderly,
            attempt_id: request.attempt_id.as_deref().filter(|it| !it.is_empty()),
            starts_at_end: true,
        };
        link.pops
            .pop((&link.peer, &session.requester), request)
            .await
    };
    let popped = tokio::select! {
        biased;
        () = link.stopping() => Popped::default(),
        // A client that has left must get nothing, since its messages were released already.
        () = session.ended() => Popped::default(),
        popped = pop => popped?,
    };
    if popped.batches.is_empty() {
        return Err(Status::new(Code::MessageNotFound, "no new message"));
    }
    if !config.consume_message_orderly {
        link.front_end.unordered.note(&group, topic, &popped);
    }
    let mut delivery = Delivery::new(link, popped, (&group, topic));
    // The right may have been taken away during the wait.
    call.check_consume(topic, &group)?;
    delivery.topic.resource_namespace = (resource.map(|it| it.resource_namespace))
        .filter(|it| it.len() <= crate::names::MAX_GROUP_BYTES)
        .unwrap_or_default();
    delivery.invisible = request.invisible_duration.filter(|_| !request.auto_renew);
    Ok(Answer::many(futures_util::stream::unfold(
        delivery,
        async |mut it| Some((Ok(it.next().await?), it)),
    )))
}

fn wait(request: &ReceiveMessageRequest, timeout: Option<Duration>) -> Outcome<Duration> {
    let asked = request
        .long_polling_timeout
        .map_or(Some(LONG_POLL), |it| it.to_std());
    let asked = asked
        .ok_or_else(|| Status::new(Code::IllegalPollingTime, "the time to wait is negative"))?;
    let allowed = timeout.map_or(MAX_WAIT, |it| it - DEADLINE_MARGIN.min(it / 4));
    Ok(asked.min(allowed).min(MAX_WAIT))
}

/// A consumer may start before the first send has created its topic. Says whether to pop.
async fn await_topic(link: &Link, topic: &str, deadline: Instant) -> bool {
    let is_to_come =
        || !link.context().view.topics.load().contains_key(topic) && template(link).is_some();
    if !is_to_come() {
        return true;
    }
    let mut changes = link.front_end.routes.watch();
    tokio::select! {
        _ = changes.wait_for(|_| !is_to_come()) => true,
        () = sleep_until(deadline) => false,
    }
}

impl Delivery {
    fn new(link: &Rc<Link>, popped: Popped, (group, topic): (&Arc<str>, &str)) -> Self {
        let (mut records, mut receipts, mut bytes) = (VecDeque::new(), Vec::new(), 0);
        for batch in popped.batches {
            let all = Bytes::from(batch.records);
            bytes += all.len();
            for (record, offset) in Record::all(&all).zip(batch.offsets) {
                let receipt = Receipt {
                    queue: batch.queue.clone(),
                    offset,
                    pop_time: popped.pop_time,
                };
                records.push_back((
                    all.slice_ref(record.bytes()),
                    handle(&receipt, (group, topic)),
                ));
                receipts.push(receipt);
            }
        }
        Self {
            link: Rc::clone(link),
            topic: Resource::named(topic),
            invisible: None,
            records,
            loan: Some(Loan {
                link: Rc::clone(link),
                group: Arc::clone(group),
                receipts,
            }),
            is_begun: false,
            _unsent: UnsentBytes::new(Arc::clone(&link.peer), bytes),
        }
    }

    /// HTTP/2 asks for a chunk only as the client reads, so compressed bodies swell one at a time.
    async fn next(&mut self) -> Option<Chunk> {
        self.loan.as_ref()?;
        let stored_bytes: usize = self
            .records
            .iter()
            .map(|(record, _)| record.len() + 256)
            .sum();
        let (mut bytes, mut permit) = (
            Vec::with_capacity(stored_bytes.min(2 * SHORT_BODY_BYTES)),
            None,
        );
        let add = |bytes: &mut _, content| {
            push(
                bytes,
                &ReceiveMessageResponse {
                    content: Some(content),
                },
            )
        };
        match std::mem::replace(&mut self.is_begun, true) {
            true => tokio::task::yield_now().await,
            false => add(&mut bytes, Content::Status(Status::ok())),
        }
        while bytes.len() < SHORT_BODY_BYTES
            && permit.is_none()
            && let Some((record, handle)) = self.records.pop_front()
        {
            let mut message: Message;
            (message, permit) = delivery::message(&self.link, record).await;
            message.topic = Some(self.topic.clone());
            let system = message.system_properties.get_or_insert_default();
            (system.receipt_handle, system.invisible_duration) = (Some(handle), self.invisible);
            add(&mut bytes, Content::Message(message));
        }
        let loan = self.loan.take_if(|_| self.records.is_empty());
        if loan.is_some() {
            add(
                &mut bytes,
                Content::DeliveryTimestamp(Timestamp::from_millis(clock::now().wall.0)),
            );
        }
        let mut chunk = Chunk::new(&self.link, bytes);
        chunk.permit = permit;
        chunk.on_sent = loan.map(|loan| Box::new(|| loan.keep()) as _);
        Some(chunk)
    }
}

impl Loan {
    fn keep(mut self) {
        self.receipts.clear();
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if !self.receipts.is_empty() {
            let (pops, group) = (self.link.pops.clone(), Arc::clone(&self.group));
            let receipts = self
                .receipts
                .drain(..)
                .map(|it| (it, Settlement::GiveBack))
                .collect();
            spawn_local(async move { pops.settle(&group, receipts).await });
        }
    }
}
