//! Messages as rows of a table or lines of JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use ullage_protocol::client::Message;

use super::cursor::Cursor;
use super::decompress::decompress;
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{self, Table};

/// Bodies held back for alignment before they are written regardless.
const UNFLUSHED_BYTES_MAX: usize = 1 << 20;

pub(super) struct Printer {
    format: Format,
    limit: Option<u64>,
    messages: u64,
    body_bytes: u64,
    unflushed_bytes: Option<usize>,
}

enum Format {
    Table(Table<5>, TimeZone),
    Json(String),
}

#[derive(Serialize)]
struct Record<'a> {
    topic: &'a str,
    broker: &'a str,
    queue: i32,
    offset: u64,
    id: String,
    stored_ms: i64,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    properties: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize)]
enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Binary(String),
}

impl Printer {
    pub(super) fn new(json: bool, limit: Option<u64>) -> Self {
        let columns = [
            Left("STORED"),
            Right("QUEUE"),
            Right("OFFSET"),
            Left("TAG"),
            Left("BODY"),
        ];
        let format = match json {
            true => Format::Json(String::new()),
            false => Format::Table(Table::new(columns), TimeZone::system()),
        };
        Self {
            format,
            limit,
            messages: 0,
            body_bytes: 0,
            unflushed_bytes: None,
        }
    }

    pub(super) fn wants_more(&self) -> bool {
        self.limit.is_none_or(|limit| self.messages < limit)
    }

    /// Takes the cursor's next message. It is written by the next `flush` at the latest.
    pub(super) fn take_from(&mut self, cursor: &mut Cursor) -> anyhow::Result<()> {
        let Some(message) = cursor.take() else {
            return Ok(());
        };
        let body = plain_body(&message);
        match &mut self.format {
            Format::Json(lines) => {
                *lines += &output::json_line(&record(cursor.broker_name(), &message, &body))?;
            }
            Format::Table(table, zone) => table.push([
                &local_time(message.store_timestamp, zone),
                &message.queue_id,
                &message.queue_offset,
                &message.tag().unwrap_or("-"),
                &output::escape(&body),
            ]),
        }
        self.messages += 1;
        self.body_bytes += body.len() as u64;
        let unflushed = self.unflushed_bytes.get_or_insert(0);
        *unflushed += body.len();
        if *unflushed > UNFLUSHED_BYTES_MAX {
            self.flush()?;
        }
        Ok(())
    }

    pub(super) fn flush(&mut self) -> anyhow::Result<()> {
        // The headings wait for the first message.
        if self.unflushed_bytes.take().is_none() {
            return Ok(());
        }
        output::print(&match &mut self.format {
            Format::Table(table, _) => table.take_lines(),
            Format::Json(lines) => mem::take(lines),
        })
    }

    pub(super) fn summarise(&self) {
        if let Format::Table(..) = self.format {
            let messages = output::counted(self.messages, "message");
            output::note(format_args!(
                "{messages}, {}",
                output::human_bytes(self.body_bytes)
            ));
        }
    }
}

/// One bad body must not hide the rest of the topic, so it is shown as stored.
fn plain_body(message: &Message) -> Cow<'_, [u8]> {
    if message.is_compressed() {
        match decompress(message.sys_flag, &message.body) {
            Ok(plain) => return plain.into(),
            Err(cause) => output::note(format_args!(
                "Queue {} offset {}: cannot decompress the body ({cause}); showing it as stored.",
                message.queue_id, message.queue_offset
            )),
        }
    }
    message.body[..].into()
}

fn record<'a>(broker: &'a str, message: &'a Message, body: &'a [u8]) -> Record<'a> {
    let keys = message.property("KEYS").unwrap_or_default().split(' ');
    Record {
        topic: &message.topic,
        broker,
        queue: message.queue_id,
        offset: message.queue_offset,
        id: message.id().to_string(),
        stored_ms: message.store_timestamp,
        tag: message.tag(),
        keys: keys.filter(|key| !key.is_empty()).collect(),
        properties: message.properties().collect(),
        body: match str::from_utf8(body) {
            Ok(text) => Body::Text(text),
            Err(_) => Body::Binary(BASE64_STANDARD.encode(body)),
        },
    }
}

fn local_time(millis: i64, zone: &TimeZone) -> String {
    match Timestamp::from_millisecond(millis) {
        Ok(time) => zone.to_datetime(time).strftime("%F %T%.3f").to_string(),
        Err(_) => millis.to_string(),
    }
}
