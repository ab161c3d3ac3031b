//! Hands a file's values to whoever asks for their keys, and gathers what is wrong with them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::in_force::{self, Given, InForce, Origin};
use super::keys::{self, Key, Section};
use super::properties::{self, Entry};
use super::value::{Parser, Value};
use super::variables::{self, Variable};
use super::{ConfigError, ignored};

/// Reading goes on past a fault, with the default, so that one start reports them all.
#[derive(Default)]
pub(super) struct Reader {
    /// These declare the keys that may be asked for.
    sections: &'static [Section],
    /// The file's name, fit for a terminal.
    file: Option<String>,
    path: Option<PathBuf>,
    /// The entry that counts for each key, from this file, tls.properties or a variable.
    entries: HashMap<String, (Origin, Entry)>,
    /// Flags, and `NAMESRV_ADDR`.
    given: Vec<Given>,
    in_force: InForce,
    asked: Vec<&'static str>,
    ignored: Vec<Note>,
    warnings: Vec<Note>,
    refusals: Vec<Note>,
}

/// Something to tell the operator about one key.
pub(crate) struct Note {
    /// The key and the text are fit for a terminal.
    pub(crate) key: String,
    pub(crate) origin: Origin,
    /// The text starts with the key, unless a variable names none.
    pub(crate) text: String,
}

/// All that reading found out. Notes are in the order of the file.
pub(crate) struct Findings {
    /// The file's name, fit for a terminal.
    pub(crate) file: Option<String>,
    /// Lines that have no effect.
    pub(crate) ignored: Vec<Note>,
    pub(crate) warnings: Vec<Note>,
    pub(crate) refusals: Vec<Note>,
}

impl Findings {
    /// Names a place, as in `broker.conf:12`, `-n` or `default`.
    pub(crate) fn place(&self, origin: &Origin) -> String {
        match (&self.file, origin) {
            (Some(file), Origin::Line(line)) => format!("{file}:{line}"),
            _ => origin.to_string(),
        }
    }

    /// One line for the log.
    pub(crate) fn render(&self, Note { origin, text, .. }: &Note) -> String {
        match (&self.file, origin) {
            (Some(file), Origin::Default) => format!("{file}: {text}"),
            (None, Origin::Default) => text.clone(),
            _ => format!("{}: {text}", self.place(origin)),
        }
    }
}

impl Reader {
    pub(super) fn without_file(sections: &'static [Section]) -> Self {
        Self {
            sections,
            ..Self::default()
        }
    }

    pub(super) fn new(
        sections: &'static [Section],
        path: &Path,
        bytes: &[u8],
    ) -> Result<Self, ConfigError> {
        let file = excerpt(&path.to_string_lossy(), usize::MAX);
        let entries = properties::parse(bytes).map_err(|error| {
            ConfigError::Refused(vec![format!("{file}:{}: {}", error.line, error.problem)])
        })?;
        let mut reader = Self {
            file: Some(file),
            path: Some(path.into()),
            ..Self::without_file(sections)
        };
        for entry in entries {
            reader.enter(Origin::Line(entry.line), entry);
        }
        Ok(reader)
    }

    /// Adds the lines of a tls.properties, below those of broker.conf. Call it before the first of
    /// their keys is asked for.
    pub(super) fn include_tls(&mut self, path: &Path, entries: Vec<Entry>) {
        let file = excerpt(&path.to_string_lossy(), usize::MAX);
        for entry in entries {
            let origin = Origin::TlsFile(file.clone(), entry.line);
            if entry.key.contains("tls.") {
                self.enter(origin, entry);
            } else {
                let key = shown_key(&entry.key);
                let text = format!("{key} is ignored: this file is read for tls keys alone");
                self.ignored.push(Note { key, origin, text });
            }
        }
    }

    /// Adds the settings that an environment has, above those of the file.
    pub(super) fn include_variables(
        &mut self,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) {
        let keys = Vec::from_iter(keys::all(self.sections).map(|key| key.name));
        for Variable { name, key, value } in variables::find(environment, &keys) {
            let name = excerpt(&name, EXCERPT_CHARS);
            let origin = Origin::Variable(name.clone());
            match key {
                Ok(key) => self.enter(origin, Entry::verbatim(key, value)),
                Err(text) => self.refusals.push(Note {
                    key: name,
                    origin,
                    text,
                }),
            }
        }
    }

    /// Of two entries for one key, the one with the stronger origin stays.
    fn enter(&mut self, origin: Origin, mut entry: Entry) {
        // Text copied from a web page brings no-break spaces with it.
        entry.key = entry.key.trim().into();
        let mut kept = (origin, entry);
        if let Some(mut other) = self.entries.remove(&kept.1.key) {
            if other.0 > kept.0 {
                std::mem::swap(&mut other, &mut kept);
            }
            if other.1.value != kept.1.value {
                let key = shown_key(&kept.1.key);
                let text = match (&other.0, &kept.0) {
                    (Origin::TlsFile(..), Origin::Line(_)) => {
                        format!("{key} is ignored here: broker.conf sets it again")
                    }
                    (_, Origin::Variable(name)) => {
                        format!("{key} is ignored here: {name} sets it again")
                    }
                    _ => format!("{key} is ignored here: line {} sets it again", kept.1.line),
                };
                let origin = other.0;
                self.ignored.push(Note { key, origin, text });
            }
        }
        self.entries.insert(kept.1.key.clone(), kept);
    }

    /// Adds values from outside the file. Call it before the first key is asked for.
    pub(super) fn give(&mut self, given: Vec<Given>) {
        for Given { key, value, origin } in &given {
            if let (Origin::Flag(flag), Some((place, entry))) = (origin, self.entries.get(*key))
                && entry.value.as_deref().map(str::trim) != Some(value.trim())
            {
                self.ignored.push(Note {
                    key: (*key).into(),
                    origin: place.clone(),
                    text: format!("{key} is ignored here: {flag} sets it again"),
                });
            }
        }
        self.given = given;
    }

    pub(super) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Where the file is.
    pub(super) fn directory(&self) -> &Path {
        self.path().and_then(Path::parent).unwrap_or(Path::new(""))
    }

    /// The key must have been asked for.
    pub(super) fn origin(&self, key: &str) -> Origin {
        self.in_force.origin(key)
    }

    /// The text that sets a key, and where it is from, whether or not the key has been asked for.
    pub(super) fn written(&self, key: &str) -> Option<(Origin, &str)> {
        let (origin, text) = self.strongest(key)?;
        Some((origin, text?.trim())).filter(|(_, text)| !text.is_empty())
    }

    /// Drops what a variable gives the key, and says why.
    pub(super) fn ignore_variable(&mut self, key: &'static str, why: &str) {
        if let Some((origin @ Origin::Environment(_), _)) = self.strongest(key) {
            self.given.retain(|given| given.key != key);
            let (text, key) = (format!("{key} is ignored: {why}"), key.into());
            self.ignored.push(Note { key, origin, text });
        }
    }

    pub(super) fn has_file(&self) -> bool {
        self.file.is_some()
    }

    /// The key's value, or else its default.
    pub(super) fn get<T>(&mut self, name: &str, parse: impl Parser<T>) -> T {
        let key = self.declared(name);
        self.read(key, &parse).unwrap_or_else(|| {
            let mut value = Value::new(key.default.expect("the key has a default"));
            let parsed = parse(&mut value).expect("a default is valid");
            (self.in_force).record(key.name, Some(value.canonical()), Origin::Default);
            parsed
        })
    }

    /// The value of a key that has no default, or one that depends on something else. In that
    /// case [`Self::settle`] says what it came to.
    pub(super) fn optional<T>(&mut self, name: &str, parse: impl Parser<T>) -> Option<T> {
        let key = self.declared(name);
        assert!(key.default.is_none(), "{name} has a default");
        self.read(key, &parse)
    }

    fn declared(&self, name: &str) -> &'static Key {
        let key = keys::all(self.sections).find(|key| key.name == name);
        key.expect("keys.rs declares every key that is read")
    }

    /// See [`InForce::settle`].
    pub(super) fn settle(&mut self, key: &'static str, value: impl Display) {
        self.in_force.settle(key, value);
    }

    pub(super) fn read<T>(&mut self, key: &Key, parse: &impl Parser<T>) -> Option<T> {
        let name = key.name;
        self.asked.push(name);
        self.in_force.record(name, None, Origin::Default);
        let (origin, raw) = self.strongest(name)?;
        let Some(raw) = raw.map(str::to_owned) else {
            match origin {
                Origin::Variable(_) => self.refuse(name, "the value is not UTF-8"),
                _ => self.refuse(name, "the value is not UTF-8; save the file as UTF-8"),
            }
            return None;
        };
        let entry = self.entries.get(name).filter(|(place, _)| *place == origin);
        // RocketMQ reads no variables, so it cannot read one differently.
        let in_file = entry.filter(|_| !matches!(origin, Origin::Variable(_)));
        let unlike_java = in_file.map(|(_, entry)| entry.unlike_java);
        let mut value = Value::new(&raw);
        value.lost_backslash = entry.is_some_and(|(_, entry)| entry.lost_backslash);
        if value.text.is_empty() {
            // A template whose variable was not set leaves such a line.
            let cure = match origin {
                Origin::Variable(_) => "give one, or unset the variable",
                _ => "write one, or remove this line",
            };
            match entry.is_some() && ignored::is_vital(name) {
                true => self.refuse(name, format!("it has no value; {cure}")),
                false => self.warn(name, "it has no value, so the default applies"),
            }
            return None;
        }
        let parsed = parse(&mut value)
            .map_err(|cure| self.refuse(name, cure))
            .ok()?;
        if let Some(unlike_java) = unlike_java.filter(|_| !key.is_ullage_only)
            && let Some(why) = unlike_java.or(value.unlike_rocketmq)
        {
            self.warn(name, format!("read as shown, but {why}"));
        }
        self.in_force.record(name, Some(value.canonical()), origin);
        Some(parsed)
    }

    /// What sets the key, and its text if that is UTF-8.
    fn strongest(&self, key: &str) -> Option<(Origin, Option<&str>)> {
        let given = self.given.iter().filter(|given| given.key == key);
        let written = self.entries.get(key);
        given
            .map(|given| (given.origin.clone(), Some(&*given.value)))
            .chain(written.map(|(origin, entry)| (origin.clone(), entry.value.as_deref())))
            .max()
    }

    pub(super) fn warn(&mut self, key: &str, text: impl Display) {
        self.warnings.push(self.note(key, text));
    }

    pub(super) fn refuse(&mut self, key: &str, text: impl Display) {
        self.refusals.push(self.note(key, text));
    }

    fn note(&self, key: &str, text: impl Display) -> Note {
        let (origin, value) = self.strongest(key).unwrap_or((Origin::Default, None));
        let text = match value.filter(|_| !in_force::is_secret(key)) {
            Some(value) => format!("{key}={}: {text}", excerpt(value.trim(), EXCERPT_CHARS)),
            None => format!("{key}: {text}"),
        };
        let key = key.into();
        Note { key, origin, text }
    }

    pub(super) fn take_in_force(&mut self) -> InForce {
        std::mem::take(&mut self.in_force)
    }

    /// Adds a note for each key that nobody asked for.
    pub(super) fn finish(mut self) -> Findings {
        let known = &self.asked;
        let is_set = |key: &str| self.entries.contains_key(key);
        let unread = self.entries.values();
        for (origin, entry) in unread.filter(|(_, entry)| !known.contains(&&*entry.key)) {
            // The value stays out of the log: it may be a password.
            let (key, origin) = (shown_key(&entry.key), origin.clone());
            match ignored::plainly_meant(entry, known, is_set) {
                Some(cure) => {
                    let text = format!("{key}: {cure}");
                    self.refusals.push(Note { key, origin, text });
                }
                None => {
                    let text = format!("{key} is ignored: {}", ignored::why(&entry.key, known));
                    self.ignored.push(Note { key, origin, text });
                }
            }
        }
        for notes in [&mut self.ignored, &mut self.warnings, &mut self.refusals] {
            notes.sort_by(|a, b| a.origin.cmp(&b.origin));
        }
        Findings {
            file: self.file,
            ignored: self.ignored,
            warnings: self.warnings,
            refusals: self.refusals,
        }
    }
}

const EXCERPT_CHARS: usize = 100;

/// A secret's key may run into its value, where the separator was mistyped.
fn shown_key(key: &str) -> String {
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && c != '.';
    let name = key.trim_start_matches(is_foreign);
    let end = (name.find(is_foreign).filter(|_| in_force::is_secret(key)))
        .map_or(key.len(), |at| key.len() - name.len() + at);
    excerpt(&key[..end], EXCERPT_CHARS)
}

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
