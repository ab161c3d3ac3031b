//! One client of the remoting protocol: how the core's responses and notices are encoded for it,
//! and the broker's own requests that await its answer.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;
use ullage_engine::record::properties::UNIQUE_KEY;
use ullage_engine::{QueueKey, QueueOffset, Timestamp};
use ullage_protocol::body::{MessageQueue, ResetOffsets, RunningInfo};
use ullage_protocol::{
    Form, FrameWriter, Header, Language, MAX_FRAME_BYTES, MessageId, json, request, response,
};

use crate::audit::Requester;
use crate::broker::peer::{Peer, Protocol};
use crate::broker::response::{
    ConsumerStatus, Notice, PullStatus, Pulled, QueueStatus, RequestId, Response, TopicStatus,
};
use crate::broker::settings::{LiveSettings, REGION};
use crate::broker::shard::Shards;
use crate::serving::answer::Answer;

/// A member that takes longer, or says more, is judged by what the broker sees of it.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_STATUS_BYTES: usize = 4 << 20;

pub(super) struct RemotingClient {
    settings: Arc<LiveSettings>,
    shards: Shards,
    /// Its heartbeats say that it is the C++ client, which reads a reset in a form of its own.
    pub(super) is_cpp: AtomicBool,
    /// Requests with long answers take turns, so that each sees what the last left unread.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// So many of its requests wait for their turn on the main thread.
    pub(super) in_line: AtomicUsize,
    /// Without access control, all its requests have the same requester.
    pub(super) anonymous: OnceLock<Requester>,
    calls: Mutex<Calls>,
}

/// Each call belongs to a request that has a permit, or to a report on backlogs, which bounds them.
#[derive(Default)]
struct Calls {
    last_opaque: i32,
    waiting: BTreeMap<i32, oneshot::Sender<ClientReply>>,
}

pub(super) struct ClientReply {
    pub(super) code: i32,
    pub(super) remark: Option<String>,
    pub(super) body: Vec<u8>,
}

pub(super) fn request_id(form: Form, header: &Header<'_>) -> RequestId {
    RequestId {
        serial: header.opaque,
        code: header.code,
        encoding: u8::from(form == Form::Binary),
    }
}

/// An answer has the form of its request.
pub(super) fn form_of(request: RequestId) -> Form {
    match request.encoding {
        0 => Form::Json,
        _ => Form::Binary,
    }
}

pub(super) fn wire_queue(settings: &LiveSettings, queue: &QueueKey) -> MessageQueue {
    MessageQueue {
        topic: queue.topic.to_string(),
        broker_name: settings.initial.broker_name.clone(),
        queue_id: queue.id as i32,
    }
}

pub(super) fn wire_offsets(
    settings: &LiveSettings,
    offsets: &[(QueueKey, QueueOffset)],
) -> ResetOffsets {
    let each = offsets
        .iter()
        .map(|(queue, offset)| (wire_queue(settings, queue), offset.0 as i64));
    ResetOffsets {
        offset_table: each.collect(),
    }
}

/// Returns `None` if the client speaks another protocol, is not reading, or does not answer in time.
pub(super) async fn ask(
    peer: &Arc<Peer>,
    code: i32,
    timeout: Duration,
    finish: impl FnOnce(FrameWriter<'_>),
) -> Option<ClientReply> {
    let client = RemotingClient::of(peer)?;
    let opaque = client.with_calls(|calls| {
        calls.last_opaque = calls.last_opaque.wrapping_add(1) & i32::MAX;
        calls.last_opaque
    });
    let mut frame = Vec::new();
    finish(FrameWriter::request(
        &mut frame,
        Form::Json,
        code,
        opaque,
        false,
    ));
    if frame.len() > MAX_FRAME_BYTES || !peer.is_listening() {
        return None;
    }
    let (waiter, answer) = oneshot::channel();
    client.with_calls(|calls| calls.waiting.insert(opaque, waiter));
    client.shards.write_to(peer, frame, None);
    let answer = tokio::time::timeout(timeout, answer).await;
    client.with_calls(|calls| calls.waiting.remove(&opaque));
    answer.ok()?.ok()
}

impl RemotingClient {
    pub(super) fn new(settings: &Arc<LiveSettings>, shards: &Shards) -> Self {
        Self {
            settings: Arc::clone(settings),
            shards: shards.clone(),
            is_cpp: AtomicBool::new(false),
            turn: tokio::sync::Mutex::new(()),
            in_line: AtomicUsize::new(0),
            anonymous: OnceLock::new(),
            calls: Mutex::default(),
        }
    }

    pub(super) fn of(peer: &Peer) -> Option<&Self> {
        (&*peer.protocol as &dyn Any).downcast_ref()
    }

    /// An answer that comes too late, or that nobody asked for, is of no use to anyone.
    pub(super) fn take_reply(&self, header: &Header<'_>, body: &[u8]) {
        if let Some(waiter) = self.with_calls(|calls| calls.waiting.remove(&header.opaque)) {
            let _ = waiter.send(ClientReply {
                code: header.code,
                remark: header.remark.as_deref().map(str::to_owned),
                body: body.to_vec(),
            });
        }
    }

    fn with_calls<T>(&self, change: impl FnOnce(&mut Calls) -> T) -> T {
        change(&mut self.calls.lock().expect("a panic aborts the process"))
    }
}

impl Protocol for RemotingClient {
    fn encode_response(&self, request: RequestId, response: Response<'_>, out: &mut Vec<u8>) {
        let (form, opaque) = (form_of(request), request.serial);
        let begin = |out, code| FrameWriter::response(out, form, code, opaque, None);
        match response {
            Response::Done => begin(out, response::SUCCESS).finish(&[]),
            Response::Failed(error) => Answer::from(error).encode(form, opaque, out),
            Response::Offset(offset) => begin(out, response::SUCCESS)
                .field("offset", offset.0)
                .finish(&[]),
            Response::PopOffset(offset, in_flight) => begin(out, response::SUCCESS)
                .field("offset", offset.0)
                .field("ullageInFlight", in_flight)
                .finish(&[]),
            Response::Recalled { unique_key } => begin(out, response::SUCCESS)
                .field("msgId", &unique_key)
                .finish(&[]),
            Response::Sent(sent) => {
                let frame = begin(out, response::SUCCESS)
                    .field("msgId", sent.message_ids)
                    .field("queueId", sent.queue_id)
                    .field("queueOffset", sent.queue_offset.0)
                    .field("MSG_REGION", REGION)
                    // Go clients trace a send only if this is present.
                    .field("TRACE_ON", self.settings.initial.features.tracing);
                match (sent.transaction_id, sent.recall_handle) {
                    (Some(id), _) => frame.field("transactionId", id).finish(&[]),
                    (_, Some(handle)) => frame.field("recallHandle", handle).finish(&[]),
                    _ => frame.finish(&[]),
                }
            }
            Response::Pulled(Pulled {
                status,
                next,
                bounds,
                record_bytes,
            }) => {
                let code = match status {
                    PullStatus::Found => response::SUCCESS,
                    PullStatus::NothingNew => response::PULL_NOT_FOUND,
                    PullStatus::PullAgain => response::PULL_RETRY_IMMEDIATELY,
                    PullStatus::OffsetMoved => response::PULL_OFFSET_MOVED,
                };
                out.reserve(256);
                begin(out, code)
                    .field("nextBeginOffset", next.0)
                    .field("minOffset", bounds.start.0)
                    .field("maxOffset", bounds.end.0)
                    .field("suggestWhichBrokerId", 0)
                    .finish_before(record_bytes);
            }
        }
    }

    fn encode_notice(&self, notice: Notice<'_>, out: &mut Vec<u8>) {
        let begin = |out, code| FrameWriter::request(out, Form::Json, code, 0, true);
        match notice {
            Notice::MembersChanged { group } => begin(out, request::NOTIFY_CONSUMER_IDS_CHANGED)
                .field("consumerGroup", group)
                .finish(&[]),
            Notice::OffsetsReset { group, offsets } => {
                let language = match self.is_cpp.load(Relaxed) {
                    true => Language::Cpp,
                    false => Language::Java,
                };
                begin(out, request::RESET_CONSUMER_CLIENT_OFFSET)
                    .field("topic", &*offsets[0].0.topic)
                    .field("group", group)
                    // Clients require these two, and act on the body alone.
                    .field("timestamp", -1)
                    .field("isForce", true)
                    .finish(&wire_offsets(&self.settings, offsets).to_vec_for(language));
            }
            Notice::CheckTransaction(check) => {
                let (record, log_offset) = (&check.record, check.log_offset.0);
                let host = record.message().store_host;
                let id = MessageId { host, log_offset }.to_string();
                let unique_key = record.property(UNIQUE_KEY).unwrap_or(&id);
                begin(out, request::CHECK_TRANSACTION_STATE)
                    .field("topic", record.topic())
                    .field("tranStateTableOffset", check.id.0)
                    .field("commitLogOffset", log_offset)
                    .field("msgId", unique_key)
                    .field("transactionId", unique_key)
                    .field("offsetMsgId", &id)
                    .field("bname", &self.settings.initial.broker_name)
                    .finish(record.bytes());
            }
        }
    }

    fn ask_status<'a>(
        &self,
        peer: &'a Arc<Peer>,
        (group, client_id): (&'a str, &'a str),
    ) -> LocalBoxFuture<'a, Option<ConsumerStatus>> {
        Box::pin(async move {
            let reply = ask(
                peer,
                request::GET_CONSUMER_RUNNING_INFO,
                STATUS_TIMEOUT,
                |frame| {
                    frame
                        .field("consumerGroup", group)
                        .field("clientId", client_id)
                        .field("jstackEnable", false)
                        .finish(&[]);
                },
            );
            let is_sound = |it: &ClientReply| {
                it.code == response::SUCCESS && it.body.len() <= MAX_STATUS_BYTES
            };
            let info = json::from_slice(&reply.await.filter(is_sound)?.body).ok()?;
            Some(consumer_status(info))
        })
    }
}

fn consumer_status(info: RunningInfo) -> ConsumerStatus {
    let number = |name| {
        info.property(name)?
            .parse::<u32>()
            .ok()
            .filter(|&it| it > 0)
    };
    let topics = info.status_table.iter().map(|(topic, it)| TopicStatus {
        topic: topic.as_str().into(),
        call_seconds: it.handler_millis / 1000.0,
        ok_per_second: it.ok_per_second,
        failed_per_second: it.failed_per_second,
    });
    let assigned = info.mq_table.iter().filter(|(_, state)| !state.dropped);
    let queues = assigned.map(|(queue, state)| {
        let parts = [
            (
                state.transaction_msg_count,
                state.transaction_msg_min_offset,
            ),
            (state.cached_msg_count, state.cached_msg_min_offset),
        ];
        let held = parts.iter().filter(|(count, _)| *count > 0);
        QueueStatus {
            broker_name: queue.broker_name.clone(),
            queue: QueueKey::new(&*queue.topic, queue.queue_id as u32),
            held: held.clone().map(|&(count, _)| u64::from(count)).sum(),
            first_held: held
                .map(|&(_, offset)| QueueOffset(offset.max(0) as u64))
                .min(),
            is_in_orderly_call: state.transaction_msg_count > 0,
            last_call: Timestamp(state.last_consume_timestamp),
        }
    });
    ConsumerStatus {
        // Go gives -1 for its threads, and the time of a pull in place of its handler's.
        threads: number("PROP_THREADPOOL_CORE_SIZE"),
        largest_batch: number("consumeMessageBatchMaxSize").unwrap_or(1),
        is_orderly: info.property("PROP_CONSUMEORDERLY") == Some("true"),
        topics: topics.collect(),
        queues: queues.collect(),
    }
}
