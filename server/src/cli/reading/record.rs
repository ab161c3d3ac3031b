//! A message as JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use ullage_protocol::client::Message;

use crate::cli::output;
use crate::compression::decompress;

/// Producers check the size limit before they compress, so no honest body comes near this.
const MAX_PLAIN_BYTES: usize = 64 << 20;

#[derive(Serialize)]
pub(in crate::cli) struct Record<'a> {
    topic: &'a str,
    broker: &'a str,
    queue: i32,
    offset: u64,
    id: String,
    stored_ms: i64,
    born_ms: i64,
    born_host: SocketAddr,
    reconsume_times: i32,
    flag: i32,
    sys_flag: i32,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    properties: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize)]
pub(in crate::cli) enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Binary(String),
}

impl<'a> Body<'a> {
    pub(in crate::cli) fn new(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Binary(BASE64_STANDARD.encode(bytes)), Self::Text)
    }
}

impl<'a> Record<'a> {
    pub(in crate::cli) fn new(broker: &'a str, message: &'a Message, body: &'a [u8]) -> Self {
        let keys = message.property("KEYS").unwrap_or_default().split(' ');
        Self {
            topic: &message.topic,
            broker,
            queue: message.queue_id,
            offset: message.queue_offset,
            id: message.id().to_string(),
            stored_ms: message.store_timestamp,
            born_ms: message.born_timestamp,
            born_host: message.born_host,
            reconsume_times: message.reconsume_times,
            flag: message.flag,
            sys_flag: message.sys_flag,
            tag: message.tag(),
            keys: keys.filter(|key| !key.is_empty()).collect(),
            properties: message.properties().collect(),
            body: Body::new(body),
        }
    }
}

/// One bad body must not hide the rest of the topic, so it is shown as stored.
pub(in crate::cli) fn plain_body(message: &Message) -> Cow<'_, [u8]> {
    if message.is_compressed() {
        match decompress(message.sys_flag, &message.body, MAX_PLAIN_BYTES) {
            Ok(plain) => return plain.into(),
            Err(cause) => output::note(format_args!(
                "Queue {} offset {}: cannot decompress the body ({cause}); showing it as stored.",
                message.queue_id, message.queue_offset
            )),
        }
    }
    message.body[..].into()
}
