//! The JSON dialect of bodies and config files, which is what Java's fastjson writes: an
//! object's key may be a bare integer or another object.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::scan::{Problem, Scanner};
use crate::writer::push_json_string;

const MAX_DEPTH: usize = 32;
const SHOWN_CHARS: usize = 200;

/// Text that is not JSON, or not of the expected shape. Its message is safe to log.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum JsonError {
    #[error("malformed JSON at byte {at}: {problem}")]
    Syntax { at: usize, problem: &'static str },
    #[error("unexpected JSON: {0}")]
    Shape(String),
}

/// Reads the dialect. A member whose value is `null` counts as absent, since Go writes its
/// empty lists that way.
pub fn from_slice<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, JsonError> {
    let text = String::from_utf8_lossy(bytes);
    let mut normaliser = Normaliser {
        scanner: Scanner::new(&text),
        out: Vec::with_capacity(text.len()),
        decoded: String::new(),
        in_key: false,
    };
    let outcome = normaliser.value(MAX_DEPTH);
    let Normaliser {
        mut scanner, out, ..
    } = normaliser;
    outcome.and_then(|()| scanner.end()).map_err(|problem| {
        let at = scanner.position();
        JsonError::Syntax { at, problem }
    })?;
    // serde quotes an offending string in full, however long it is.
    serde_json::from_slice(&out)
        .map_err(|error| JsonError::Shape(error.to_string().chars().take(SHOWN_CHARS).collect()))
}

/// Writes the dialect with no white space, on which Go's parsers rely. The tables in
/// [`body`](crate::body) that are keyed by queue get objects as keys; integer keys are quoted.
///
/// # Panics
///
/// If `T` is a type that JSON cannot hold, such as a map keyed by tuples.
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    value
        .serialize(&mut serde_json::Serializer::with_formatter(
            &mut out, Dialect,
        ))
        .expect("the type can be written as JSON");
    out
}

/// Passes byte strings through untouched: the one way to get an object key past serde_json.
struct Dialect;

impl serde_json::ser::Formatter for Dialect {
    fn write_byte_array<W: io::Write + ?Sized>(
        &mut self,
        writer: &mut W,
        rendered: &[u8],
    ) -> io::Result<()> {
        writer.write_all(rendered)
    }
}

/// Rewrites the dialect as standard JSON, in which an odd key becomes a string holding its text.
struct Normaliser<'a> {
    scanner: Scanner<'a>,
    out: Vec<u8>,
    decoded: String,
    in_key: bool,
}

impl Normaliser<'_> {
    fn value(&mut self, depth_left: usize) -> Result<(), Problem> {
        match self.scanner.peek() {
            Some(b'{') => self.container(b'{', b'}', depth_left),
            Some(b'[') => self.container(b'[', b']', depth_left),
            Some(b'"') => self.string(),
            _ => {
                self.out.extend_from_slice(self.scanner.word()?.as_bytes());
                Ok(())
            }
        }
    }

    fn container(&mut self, open: u8, close: u8, depth_left: usize) -> Result<(), Problem> {
        let depth_left = depth_left.checked_sub(1).ok_or("nested too deeply")?;
        self.out.push(open);
        let first_item = self.out.len();
        let mut more = self.scanner.open(open, close)?;
        while more {
            let item = self.out.len();
            if item > first_item {
                self.out.push(b',');
            }
            if open == b'{' {
                self.key(depth_left)?;
                self.scanner.colon()?;
                self.out.push(b':');
            }
            if open == b'{' && self.scanner.null() {
                self.out.truncate(item);
            } else {
                self.value(depth_left)?;
            }
            more = self.scanner.more(close)?;
        }
        self.out.push(close);
        Ok(())
    }

    fn key(&mut self, depth_left: usize) -> Result<(), Problem> {
        if self.scanner.peek() == Some(b'"') {
            return self.string();
        }
        // Each level of quoting doubles the backslashes, so there is only one.
        if self.in_key {
            return Err("a key within a key must be a string");
        }
        let start = self.out.len();
        self.in_key = true;
        self.value(depth_left)?;
        self.in_key = false;
        let key = self.out.split_off(start);
        push_json_string(&mut self.out, &String::from_utf8_lossy(&key));
        Ok(())
    }

    /// Encodes the string anew, as serde_json refuses lone surrogates and bare control characters.
    fn string(&mut self) -> Result<(), Problem> {
        self.decoded.clear();
        let text = self.scanner.string(&mut self.decoded)?;
        push_json_string(&mut self.out, text.resolve(&self.decoded));
        Ok(())
    }
}
