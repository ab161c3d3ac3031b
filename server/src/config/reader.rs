//! Hands a file's values to whoever asks for their keys, and gathers what is wrong with them.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;

use super::properties::{self, Entry};
use super::value::{Parser, Value};
use super::{ConfigError, Texts, ignored};

/// A key's name, and whose it is. Only RocketMQ's keys can be read differently by RocketMQ.
#[derive(Clone, Copy)]
pub(super) enum Key {
    RocketMq(&'static str),
    Ullage(&'static str),
}

/// Reading goes on past a fault, with the default, so that one start reports them all.
#[derive(Default)]
pub(super) struct Reader {
    /// The file's name, fit for a terminal.
    file: Option<String>,
    /// The last entry for each key.
    entries: HashMap<String, Entry>,
    /// The keys asked for so far, with the defaults of those that have a fixed one.
    asked: Vec<(&'static str, Option<&'static str>)>,
    warnings: Vec<Note>,
    refusals: Vec<Note>,
}

struct Note {
    line: Option<usize>,
    text: String,
}

impl Reader {
    pub(super) fn without_file() -> Self {
        Self::default()
    }

    pub(super) fn new(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        let file = excerpt(&path.to_string_lossy(), usize::MAX);
        let entries = properties::parse(bytes).map_err(|error| {
            ConfigError::Refused(vec![format!("{file}:{}: {}", error.line, error.problem)])
        })?;
        let mut reader = Self {
            file: Some(file),
            ..Self::default()
        };
        for mut entry in entries {
            // Text copied from a web page brings no-break spaces with it.
            entry.key = entry.key.trim().into();
            if let Some(earlier) = reader.entries.get(&entry.key)
                && earlier.value != entry.value
            {
                let key = excerpt(&entry.key, EXCERPT_CHARS);
                let text = format!("{key} is ignored here: line {} sets it again", entry.line);
                reader.warnings.push(Note {
                    line: Some(earlier.line),
                    text,
                });
            }
            reader.entries.insert(entry.key.clone(), entry);
        }
        Ok(reader)
    }

    pub(super) fn of(texts: &Texts) -> Self {
        let entry = |(key, value): (&String, &String)| {
            let entry = Entry {
                line: 0,
                key: key.clone(),
                value: Some(value.clone()),
                unlike_java: None,
            };
            (key.clone(), entry)
        };
        Self {
            entries: texts.iter().map(entry).collect(),
            ..Self::default()
        }
    }

    /// The value or the default of each key that was asked for, with secrets masked.
    pub(super) fn texts(&self) -> Texts {
        let text = |&(key, default): &(&str, Option<&str>)| {
            let given = self
                .entries
                .get(key)
                .and_then(|entry| entry.value.as_deref());
            let text = given
                .map(str::trim)
                .filter(|text| !text.is_empty())
                .or(default)?;
            let shown = if is_secret(key) { "******" } else { text };
            Some((key.to_owned(), shown.to_owned()))
        };
        self.asked.iter().filter_map(text).collect()
    }

    pub(super) fn has_file(&self) -> bool {
        self.file.is_some()
    }

    /// The key's value, or else `default`, which is written as it would be in the file.
    pub(super) fn get<T>(&mut self, key: Key, default: &'static str, parse: impl Parser<T>) -> T {
        self.read(key, Some(default), &parse)
            .unwrap_or_else(|| parse(&mut Value::new(default)).expect("a default is valid"))
    }

    /// The value of a key that has no default, or one that depends on something else.
    pub(super) fn optional<T>(&mut self, key: Key, parse: impl Parser<T>) -> Option<T> {
        self.read(key, None, &parse)
    }

    fn read<T>(
        &mut self,
        key: Key,
        default: Option<&'static str>,
        parse: &impl Parser<T>,
    ) -> Option<T> {
        let (Key::RocketMq(name) | Key::Ullage(name)) = key;
        self.asked.push((name, default));
        let entry = self.entries.get(name)?;
        let Some(raw) = &entry.value else {
            self.refuse(name, "the value is not UTF-8; save the file as UTF-8");
            return None;
        };
        let mut value = Value::new(raw);
        if value.text.is_empty() {
            self.warn(name, "it has no value, so the default applies");
            return None;
        }
        let parsed = parse(&mut value);
        let difference = entry.unlike_java.or(value.unlike_rocketmq);
        match (&parsed, difference, key) {
            (Err(cure), ..) => self.refuse(name, cure),
            (Ok(_), Some(why), Key::RocketMq(_)) => {
                self.warn(name, format!("read as shown, but {why}"));
            }
            (Ok(_), ..) => {}
        }
        parsed.ok()
    }

    pub(super) fn warn(&mut self, key: &str, text: impl Display) {
        self.warnings.push(self.note(key, text));
    }

    pub(super) fn refuse(&mut self, key: &str, text: impl Display) {
        self.refusals.push(self.note(key, text));
    }

    fn note(&self, key: &str, text: impl Display) -> Note {
        let entry = self.entries.get(key);

        let text = match entry
            .and_then(|entry| entry.value.as_deref())
            .filter(|_| !is_secret(key))
        {
            Some(value) => format!("{key}={}: {text}", excerpt(value.trim(), EXCERPT_CHARS)),
            None => format!("{key}: {text}"),
        };
        Note {
            line: entry.map(|entry| entry.line),
            text,
        }
    }

    #[cfg(test)]
    pub(super) fn asked(&self) -> &[(&'static str, Option<&'static str>)] {
        &self.asked
    }

    /// The warnings, with one for each key that nobody asked for; or the refusals, if any.
    pub(super) fn finish(mut self) -> Result<Vec<String>, ConfigError> {
        let known: Vec<&str> = self.asked.iter().map(|&(name, _)| name).collect();
        for entry in self
            .entries
            .values()
            .filter(|entry| !known.contains(&&*entry.key))
        {
            // The value stays out of the log: it may be a password.
            let (key, line) = (excerpt(&entry.key, EXCERPT_CHARS), Some(entry.line));
            match ignored::mistyped_separator(&entry.key, &known) {
                Some(text) => self.refusals.push(Note { line, text }),
                None => {
                    let text = format!("{key} is ignored: {}", ignored::why(&entry.key, &known));
                    self.warnings.push(Note { line, text });
                }
            }
        }
        let render = |mut notes: Vec<Note>| {
            notes.sort_by_key(|note| note.line);
            let place = |Note { line, text }| match (&self.file, line) {
                (Some(file), Some(line)) => format!("{file}:{line}: {text}"),
                (Some(file), None) => format!("{file}: {text}"),
                (None, _) => text,
            };
            notes.into_iter().map(place).collect()
        };
        if self.refusals.is_empty() {
            Ok(render(self.warnings))
        } else {
            Err(ConfigError::Refused(render(self.refusals)))
        }
    }
}

fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    [
        "token",
        "password",
        "secret",
        "credentials",
        "authenticationuser",
    ]
    .iter()
    .any(|word| key.contains(word))
}

const EXCERPT_CHARS: usize = 100;

/// The start of `text`, with whatever would be invisible spelt out.
pub(super) fn excerpt(text: &str, chars_max: usize) -> String {
    let mut shown = String::new();
    for (count, c) in text.chars().enumerate() {
        match c {
            _ if count == chars_max => return shown + "…",
            '"' | '\'' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}
