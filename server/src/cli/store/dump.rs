//! `ullage store dump`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use serde::Serialize;
use ullage_engine::inspection::{Damage, Pace};
use ullage_engine::record::{Record, properties};
use ullage_engine::{FileStart, QueueKey, QueueOffset};

use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{self, Table, escape};
use crate::cli::reading::Body;

/// Lines are written once their records come to this.
const UNWRITTEN_BYTES: usize = 64 << 10;

const EXAMPLES: &str = "\
Examples:
  ullage store dump ./store --topic orders --queue 0    Print one queue's records
  ullage store dump ./store --json | jq .properties     Print every record's properties";

/// Print the intact records in the order of the log
///
/// System topics and deleted topics are included, and bodies are not decompressed. Damage goes to
/// stderr. A terminal gets a table, and a pipe gets the fields between tabs: file, byte, store
/// time, topic, queue, offset, properties and body.
///
/// JSON: {file, byte, size, topic, queue, offset, stored_ms, born_ms, born_host, flag, sys_flag,
/// reconsume_times, properties, body}. A body that is not UTF-8 is in body_base64.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Dump {
    /// The store: the directory that storePathRootDir names
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Only this file of commitlog/
    #[arg(long, value_name = "NAME")]
    file: Option<u64>,
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this queue
    #[arg(short, long, value_name = "ID")]
    queue: Option<u32>,
    /// From this queue offset on
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// Below this queue offset
    #[arg(long, value_name = "OFFSET")]
    to: Option<u64>,
    /// Print a JSON object for each record
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    file: String,
    byte: u64,
    size: usize,
    topic: &'a str,
    queue: u32,
    offset: u64,
    stored_ms: i64,
    born_ms: i64,
    born_host: String,
    flag: i32,
    sys_flag: i32,
    reconsume_times: i32,
    properties: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    #[serde(flatten)]
    body: Body<'a>,
}

impl Dump {
    /// Says whether the files that it read are sound.
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let mut store = super::open(&self.directory)?;
        let mut files = store.files().to_vec();
        if let Some(file) = self.file.map(FileStart) {
            ensure!(
                files.contains(&file),
                "the store has no log file {file}; give --file a name from commitlog/"
            );
            files = vec![file];
        }
        let has_failed = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&has_failed);
        let pace: Pace = Arc::new(move |_| !seen.load(Ordering::Relaxed));

        let (mut printer, mut is_sound) = (Printer::new(self.json), true);
        for file in files {
            let is_wanted = |key: &QueueKey, offsets| self.wants(&key.topic, key.id, offsets);
            if self.file.is_none() && !store.may_hold(file, is_wanted)? {
                continue;
            }
            let mut printed = Ok(());
            let mut print = |record: &Record<'_>| {
                let offset = record.queue_offset();
                if printed.is_ok()
                    && self.wants(record.topic(), record.queue_id(), offset..offset + 1)
                {
                    printed = printer.print(file, record);
                    has_failed.store(printed.is_err(), Ordering::Relaxed);
                }
            };
            let checked = store.check(file, &pace, &mut print, &mut |damage: Damage| {
                is_sound = false;
                output::note(damage);
            });
            printed?;
            printer.flush()?;
            checked?;
        }
        Ok(is_sound)
    }

    fn wants(&self, topic: &str, queue: u32, offsets: Range<QueueOffset>) -> bool {
        self.topic.as_ref().is_none_or(|wanted| wanted == topic)
            && self.queue.is_none_or(|wanted| wanted == queue)
            && self.from.is_none_or(|from| from < offsets.end.0)
            && self.to.is_none_or(|to| offsets.start.0 < to)
    }
}

struct Printer {
    form: Form,
    lines: String,
    unwritten_bytes: usize,
}

enum Form {
    Json,
    /// A pipe gets the fields between tabs, which no field holds once it is escaped.
    Tabs,
    /// A terminal gets aligned columns.
    Table(Box<Table<8>>),
}

impl Printer {
    fn new(json: bool) -> Self {
        let columns = [
            Left("FILE"),
            Right("BYTE"),
            Left("STORED"),
            Left("TOPIC"),
            Right("QUEUE"),
            Right("OFFSET"),
            Left("PROPERTIES"),
            Left("BODY"),
        ];
        let form = match (json, io::stdout().is_terminal()) {
            (true, _) => Form::Json,
            (false, false) => Form::Tabs,
            (false, true) => Form::Table(Box::new(Table::new(columns))),
        };
        Self {
            form,
            lines: String::new(),
            unwritten_bytes: 0,
        }
    }

    fn print(&mut self, file: FileStart, record: &Record<'_>) -> anyhow::Result<()> {
        match &mut self.form {
            Form::Json => self.lines += &output::json_line(&json(file, record))?,
            Form::Tabs => self.lines += &(fields(file, record).join("\t") + "\n"),
            Form::Table(table) => table.push(
                fields(file, record)
                    .each_ref()
                    .map(|field| field as &dyn Display),
            ),
        }
        self.unwritten_bytes += record.bytes().len();
        if self.unwritten_bytes >= UNWRITTEN_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        if let Form::Table(table) = &mut self.form {
            self.lines = table.take_lines();
        }
        self.unwritten_bytes = 0;
        output::print(&std::mem::take(&mut self.lines))
    }
}

fn fields(file: FileStart, record: &Record<'_>) -> [String; 8] {
    let millis = record.stored_at().0;
    let stored = jiff::Timestamp::from_millisecond(millis)
        .map_or_else(|_| millis.to_string(), |time| format!("{time:.3}"));
    let pairs = properties::pairs(record.properties());
    let pairs = Vec::from_iter(pairs.map(|(name, value)| escape([name, value].join(&b'='))));
    [
        file.to_string(),
        (record.log_offset().0 - file.0).to_string(),
        stored,
        escape(record.topic()),
        record.queue_id().to_string(),
        record.queue_offset().to_string(),
        pairs.join(" "),
        escape(record.body()),
    ]
}

fn json<'a>(file: FileStart, record: &Record<'a>) -> Line<'a> {
    let (message, lossy) = (record.message(), String::from_utf8_lossy);
    let pairs = properties::pairs(record.properties());
    Line {
        file: format!("commitlog/{file}"),
        byte: record.log_offset().0 - file.0,
        size: record.bytes().len(),
        topic: message.topic,
        queue: message.queue_id,
        offset: record.queue_offset().0,
        stored_ms: record.stored_at().0,
        born_ms: message.born_at.0,
        born_host: message.born_host.to_string(),
        flag: message.flag,
        sys_flag: message.sys_flag,
        reconsume_times: message.reconsume_times,
        properties: pairs
            .map(|(name, value)| (lossy(name), lossy(value)))
            .collect(),
        body: Body::new(message.body),
    }
}
