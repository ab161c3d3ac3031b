//! Finds messages for the status page, by id and by key, here and on the other brokers.

use std::borrow::Cow;
use std::cmp::Reverse;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use ullage_engine::{LogOffset, Timestamp};
use ullage_protocol::MessageId;
use ullage_protocol::body::BrokerData;
use ullage_protocol::client::{Message, Request};
use ullage_protocol::request::{QUERY_MESSAGE, VIEW_MESSAGE_BY_ID};
use ullage_protocol::response::{QUERY_NOT_FOUND, SYSTEM_ERROR};

use super::Api;
use super::cluster::LIMITS;
use super::viewer::Viewer;
use crate::broker::control::KeyQuery;
use crate::compression::decompress;
use crate::error::{ErrorKind, RequestError};
use crate::fleet::{Silence, names_broker};
use crate::process::blocking;

pub(super) const MAX_MESSAGES: usize = 20;
const SHOWN_BODY_BYTES: usize = 16 << 10;
const MAX_PLAIN_BYTES: usize = 8 << 20;
/// An answer can be 16 MiB long, so few brokers are asked at once, for one search at a time.
const BROKERS_AT_ONCE: usize = 4;
static TURN: Semaphore = Semaphore::const_new(1);

#[derive(Default)]
pub(super) struct Found {
    /// The newest comes first.
    pub(super) messages: Vec<Shown>,
    /// Each of these sentences names a place that was not searched.
    pub(super) gaps: Vec<String>,
    pub(super) invites_sign_in: bool,
}

pub(super) struct Shown {
    pub(super) broker: String,
    /// Its body is plain, and cut short.
    pub(super) message: Message,
    pub(super) body_bytes: usize,
    /// The body could not be decompressed, and is as stored.
    pub(super) is_packed: bool,
    /// The error says why the viewer may see neither its body nor its properties.
    pub(super) readable: Result<(), String>,
}

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Id(MessageId),
    Key { topic: &'a str, key: &'a str },
}

/// A producer's id can look like a broker's, so `text` is tried as an id and then as a key.
pub(super) async fn find(api: &Api, viewer: &Viewer, [topic, text]: [&str; 2]) -> Found {
    let mut found = Found {
        invites_sign_in: api.acl.is_some() && matches!(viewer, Viewer::Stranger(_)),
        ..Found::default()
    };
    let _turn = TURN.acquire().await;
    if let Ok(id) = text.parse() {
        found.search(api, viewer, Wanted::Id(id)).await;
        if !found.messages.is_empty() {
            found.gaps.clear();
            return found;
        }
    }
    if !topic.is_empty() && !text.is_empty() {
        // That a key is there tells something of the messages.
        match viewer.may_read(topic) {
            Ok(()) => {
                found
                    .search(api, viewer, Wanted::Key { topic, key: text })
                    .await
            }
            Err(why) => found
                .gaps
                .push(format!("The topic was not searched: {why}.")),
        }
    }
    found.gaps.sort();
    found.gaps.dedup();
    found
}

impl Found {
    async fn search(&mut self, api: &Api, viewer: &Viewer, wanted: Wanted<'_>) {
        let (name, host) = (
            &api.settings.initial.broker_name,
            api.settings.store_host().to_string(),
        );
        let own = search_here(api, wanted)
            .await
            .map_err(|it| Silence::Failed(it.message));
        self.add((name, &host), wanted, own, viewer).await;
        if matches!(wanted, Wanted::Id(_)) && !self.messages.is_empty() {
            return;
        }
        let roll = api.neighbours.roll().await;
        let gone = roll
            .gone
            .iter()
            .map(|(it, _)| gap(&it.broker_name, &Silence::Gone));
        self.gaps.extend(gone);
        if let Viewer::Stranger(why) = viewer {
            let gap = format!("The other brokers were not searched: {why}.");
            return self.gaps.extend((!roll.listed.is_empty()).then_some(gap));
        }
        let asks = Vec::from_iter(
            roll.listed
                .iter()
                .map(|it| search_there(api, viewer, it, wanted)),
        );
        let mut answers = stream::iter(asks).buffered(BROKERS_AT_ONCE);
        for broker in &roll.listed {
            let Some(records) = answers.next().await else {
                break;
            };
            let at = (
                &*broker.broker_name,
                broker.master_address().unwrap_or_default(),
            );
            // That broker may have answered because this one is on its white list.
            self.add(at, wanted, records, viewer).await;
        }
    }

    async fn add(
        &mut self,
        (broker, address): (&str, &str),
        wanted: Wanted<'_>,
        records: Result<Bytes, Silence>,
        viewer: &Viewer,
    ) {
        let decode =
            |it| Message::decode_all(&it).map_err(|error| Silence::Failed(error.to_string()));
        let mut messages = match records.and_then(decode) {
            Ok(messages) => messages,
            Err(why) => return self.gaps.push(gap(broker, &why)),
        };
        let is_named = match wanted {
            Wanted::Id(id) if !messages.is_empty() => names_broker(id, address).await,
            _ => false,
        };
        messages.retain(|message| match wanted {
            Wanted::Id(id) => is_named || message.id() == id,
            // RocketMQ's answers go by hash alone.
            Wanted::Key { topic, key } => {
                let keys = message.property("KEYS").unwrap_or_default().split(' ');
                message.topic == topic
                    && keys.chain(message.property("UNIQ_KEY")).any(|it| it == key)
            }
        });
        for message in messages.into_iter().take(MAX_MESSAGES) {
            let (broker, readable) = (broker.to_owned(), viewer.may_read(&message.topic));
            self.messages
                .push(blocking(move || Shown::of(broker, message, readable)).await);
        }
        (self.messages).sort_by_key(|it| Reverse(it.message.store_timestamp));
        self.messages.truncate(MAX_MESSAGES);
    }
}

impl Shown {
    fn of(broker: String, mut message: Message, readable: Result<(), String>) -> Self {
        let plain = (message.is_compressed() && readable.is_ok())
            .then(|| decompress(message.sys_flag, &message.body, MAX_PLAIN_BYTES));
        let is_packed = matches!(plain, Some(Err(_)));
        let body = plain
            .and_then(Result::ok)
            .map_or(Cow::Borrowed(&message.body[..]), Cow::Owned);
        let body_bytes = body.len();
        message.body = Bytes::copy_from_slice(&body[..body_bytes.min(SHOWN_BODY_BYTES)]);
        Self {
            broker,
            message,
            body_bytes,
            is_packed,
            readable,
        }
    }
}

fn gap(broker: &str, why: &Silence) -> String {
    format!("{broker} was not searched: it {why}.")
}

async fn search_here(api: &Api, wanted: Wanted<'_>) -> Result<Bytes, RequestError> {
    let records = match wanted {
        Wanted::Id(id) => {
            let offset = LogOffset(id.log_offset);
            let read = api
                .broker
                .call(async move |broker| broker.lookups.find_record(offset).await);
            read.await?.unwrap_or_default()
        }
        Wanted::Key { topic, key } => {
            let query = KeyQuery {
                topic: topic.into(),
                key: key.into(),
                times: Timestamp(0)..=Timestamp(i64::MAX),
                max_messages: MAX_MESSAGES,
            };
            match api
                .broker
                .call(async move |broker| broker.lookups.by_key(query).await)
                .await
            {
                Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
                outcome => outcome?.0,
            }
        }
    };
    Ok(records.into())
}

async fn search_there(
    api: &Api,
    viewer: &Viewer,
    broker: &BrokerData,
    wanted: Wanted<'_>,
) -> Result<Bytes, Silence> {
    let address = broker.master_address().ok_or(Silence::Leaderless)?;
    let (request, nothing) = match wanted {
        Wanted::Id(id) => (
            Request::new(VIEW_MESSAGE_BY_ID).field("offset", id.log_offset),
            SYSTEM_ERROR,
        ),
        Wanted::Key { topic, key } => {
            let request = Request::new(QUERY_MESSAGE)
                .field("topic", topic)
                .field("key", key)
                .field("maxNum", MAX_MESSAGES as u32)
                .field("beginTimestamp", 0)
                .field("endTimestamp", i64::MAX);
            (request, QUERY_NOT_FOUND)
        }
    };
    let ask = async {
        let connection = api.neighbours.dialer.connect(address).await?;
        connection
            .with_credentials(viewer.credentials())
            .ask(request)
            .await
    };
    match timeout(LIMITS.answer, ask).await {
        Ok(Ok(answer)) => Ok(answer.body),
        Ok(Err(error)) if error.code() == Some(nothing) => Ok(Bytes::new()),
        Ok(Err(error)) => Err(Silence::of(address, error)),
        Err(_) => Err(Silence::late(address, LIMITS.answer)),
    }
}
