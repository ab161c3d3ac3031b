//! Messages as rows of a table, paragraphs or lines of JSON.

use std::mem;

use jiff::tz::TimeZone;
use ullage_protocol::client::Message;

use super::cursor::Cursor;
use super::record::{Record, plain_body};
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{self, Table};
use crate::cli::time;

/// Bodies held back for alignment before they are written regardless.
const UNFLUSHED_BYTES_MAX: usize = 1 << 20;

pub(in crate::cli) struct Printer {
    format: Format,
    limit: Option<u64>,
    messages: u64,
    body_bytes: u64,
    unflushed_bytes: Option<usize>,
}

enum Format {
    Table(Table<5>, TimeZone),
    Paragraphs(String, TimeZone),
    Json(String),
}

impl Printer {
    pub(in crate::cli) fn new(json: bool, limit: Option<u64>) -> Self {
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

    /// Shows all there is to each message, where `new` gives it one row.
    pub(in crate::cli) fn detailed(json: bool, limit: Option<u64>) -> Self {
        let mut printer = Self::new(json, limit);
        if !json {
            printer.format = Format::Paragraphs(String::new(), TimeZone::system());
        }
        printer
    }

    pub(in crate::cli) fn is_empty(&self) -> bool {
        self.messages == 0
    }

    pub(in crate::cli) fn wants_more(&self) -> bool {
        self.limit.is_none_or(|limit| self.messages < limit)
    }

    pub(in crate::cli) fn take_from(&mut self, cursor: &mut Cursor) -> anyhow::Result<()> {
        match cursor.take() {
            Some(message) => self.push(cursor.broker_name(), &message),
            None => Ok(()),
        }
    }

    /// The message is written by the next `flush` at the latest.
    pub(in crate::cli) fn push(&mut self, broker: &str, message: &Message) -> anyhow::Result<()> {
        let body = plain_body(message);
        match &mut self.format {
            Format::Json(lines) => {
                *lines += &output::json_line(&Record::new(broker, message, &body))?;
            }
            Format::Paragraphs(text, zone) => {
                *text += if self.messages > 0 { "\n" } else { "" };
                *text += &paragraph(broker, message, &body, zone);
            }
            Format::Table(table, zone) => table.push([
                &time::local(message.store_timestamp, zone),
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

    pub(in crate::cli) fn flush(&mut self) -> anyhow::Result<()> {
        // The headings wait for the first message.
        if self.unflushed_bytes.take().is_none() {
            return Ok(());
        }
        output::print(&match &mut self.format {
            Format::Table(table, _) => table.take_lines(),
            Format::Paragraphs(lines, _) | Format::Json(lines) => mem::take(lines),
        })
    }

    pub(in crate::cli) fn summarise(&self) {
        if let Format::Table(..) = self.format {
            let messages = output::counted(self.messages, "message");
            output::note(format_args!(
                "{messages}, {}",
                output::human_bytes(self.body_bytes)
            ));
        }
    }
}

fn paragraph(broker: &str, message: &Message, body: &[u8], zone: &TimeZone) -> String {
    let Message {
        topic,
        queue_id,
        queue_offset,
        born_host,
        ..
    } = message;
    let mut lines = vec![
        ("Id", message.id().to_string()),
        (
            "Place",
            format!("{topic} on {broker}, queue {queue_id}, offset {queue_offset}"),
        ),
        (
            "Sent",
            format!(
                "{} from {born_host}",
                time::local(message.born_timestamp, zone)
            ),
        ),
        ("Stored", time::local(message.store_timestamp, zone)),
        ("Retries", message.reconsume_times.to_string()),
    ];
    lines.extend(
        message
            .properties()
            .map(|(name, value)| ("Property", format!("{name}={value}"))),
    );
    lines.push(("Body", output::escape(body)));
    let line = |(label, text)| format!("{label:<10}{}\n", output::escape(text));
    lines.into_iter().map(line).collect()
}
