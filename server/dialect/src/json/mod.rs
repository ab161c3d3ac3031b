//! The JSON dialect of bodies and config files, which is that of Java's fastjson: an object's key
//! may be a bare integer or another object, and a value need not have the type that is expected.

mod items;
mod reference;
mod value;

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::scan::Scanner;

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

/// Reads the dialect. A member whose value is `null` counts as absent, and so does one with an
/// empty string for a number or an unknown name for a constant. An enum must list its variants in
/// Java's order, since some clients send their ordinals.
pub fn from_slice<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, JsonError> {
    let text = String::from_utf8_lossy(bytes);
    let mut scanner = Scanner::new(&text);
    let text = scanner.whole(MAX_DEPTH).map_err(|problem| {
        let at = scanner.position();
        JsonError::Syntax { at, problem }
    })?;
    // serde quotes an offending string in full, however long it is.
    value::read(text)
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
