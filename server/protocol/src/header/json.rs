//! The JSON header parser. It is written by hand because every send passes through it.

use std::borrow::Cow;

use ullage_dialect::coerce;
use ullage_dialect::scan::{Problem, Scanner, Text};

use crate::{Fields, Header, Language, WireError};

#[derive(Clone, Copy)]
enum Key {
    Code,
    Flag,
    Opaque,
    Version,
    Fields,
    Language,
    Remark,
    /// Java sends this with every request, and it means nothing.
    SerializeType,
}

const KEYS: [(&str, Key); 8] = [
    ("code", Key::Code),
    ("flag", Key::Flag),
    ("opaque", Key::Opaque),
    ("version", Key::Version),
    ("extFields", Key::Fields),
    ("language", Key::Language),
    ("remark", Key::Remark),
    ("serializeTypeCurrentRPC", Key::SerializeType),
];

/// How deep a value may nest.
const MAX_DEPTH: usize = 16;

pub(super) fn parse(bytes: &[u8]) -> Result<Header<'_>, WireError> {
    match str::from_utf8(bytes) {
        Ok(text) => parse_text(text),
        Err(_) => parse_text(&String::from_utf8_lossy(bytes)).map(Header::into_owned),
    }
}

fn parse_text(text: &str) -> Result<Header<'_>, WireError> {
    let mut header = Header {
        code: 0,
        language: Language::Java,
        version: 0,
        opaque: 0,
        flag: 0,
        remark: None,
        fields: Fields::default(),
    };
    let mut scanner = Scanner::new(text);
    match read_header(&mut scanner, &mut header) {
        Ok(()) => Ok(header),
        Err(problem) => Err(WireError::Malformed {
            what: "JSON header",
            at: scanner.position(),
            problem,
        }),
    }
}

fn read_header<'a>(scanner: &mut Scanner<'a>, header: &mut Header<'a>) -> Result<(), Problem> {
    let mut seen = [false; KEYS.len()];
    let mut more = scanner.open(b'{', b'}')?;
    while more {
        let decoded = &mut header.fields.decoded;
        let key = scanner.string(decoded)?;
        scanner.colon()?;
        match usual_key(key.resolve(decoded), &mut seen) {
            Some(Key::Code) => header.code = integer(scanner, decoded)?,
            Some(Key::Flag) => header.flag = integer(scanner, decoded)?,
            Some(Key::Opaque) => header.opaque = integer(scanner, decoded)?,
            Some(Key::Version) => header.version = integer(scanner, decoded)?,
            Some(Key::Fields) => read_fields(scanner, &mut header.fields)?,
            Some(Key::Language) => {
                if let Some(text) = scalar(scanner, decoded)? {
                    let text = text.resolve(decoded);
                    header.language = text
                        .parse()
                        .map_or_else(|_| Language::from_name(text), Language::from_code);
                }
            }
            Some(Key::Remark) => {
                header.remark = scalar(scanner, decoded)?.map(|text| match text {
                    Text::Frame(text) => Cow::Borrowed(text),
                    unescaped => Cow::Owned(unescaped.resolve(decoded).to_owned()),
                });
            }
            Some(Key::SerializeType) | None => drop(scanner.raw_value(MAX_DEPTH)?),
        }
        more = scanner.more(b'}')?;
    }
    scanner.end()
}

/// A key that is spelt differently counts unless that member has been seen.
#[inline(always)]
fn usual_key(text: &str, seen: &mut [bool; KEYS.len()]) -> Option<Key> {
    let key = match KEYS.iter().find(|(name, _)| *name == text) {
        Some(&(_, key)) => key,
        None => key_like(text).filter(|&key| !seen[key as usize])?,
    };
    seen[key as usize] = true;
    Some(key)
}

#[cold]
fn key_like(text: &str) -> Option<Key> {
    let alike = KEYS.iter().find(|(name, _)| coerce::is_key_of(name, text));
    alike.map(|&(_, key)| key)
}

fn read_fields<'a>(scanner: &mut Scanner<'a>, fields: &mut Fields<'a>) -> Result<(), Problem> {
    if scanner.peek() != Some(b'{') {
        let is_null = coerce::is_null(scanner.raw_value(MAX_DEPTH)?);
        return is_null.then_some(()).ok_or("expected an object");
    }
    let mut more = scanner.open(b'{', b'}')?;
    while more {
        let name = scanner.string(&mut fields.decoded)?;
        scanner.colon()?;
        if let Some(value) = scalar(scanner, &mut fields.decoded)? {
            fields.push(name, value)?;
        }
        more = scanner.more(b'}')?;
    }
    Ok(())
}

/// A string, or the text of another value, which some clients send in its place.
#[inline(always)]
fn scalar<'a>(
    scanner: &mut Scanner<'a>,
    decoded: &mut String,
) -> Result<Option<Text<'a>>, Problem> {
    if let Some(b'"' | b'\'') = scanner.peek() {
        return scanner.string(decoded).map(Some);
    }
    let text = scanner.raw_value(MAX_DEPTH)?;
    Ok((!coerce::is_null(text)).then_some(Text::Frame(text)))
}

#[inline(always)]
fn integer(scanner: &mut Scanner<'_>, decoded: &mut String) -> Result<i32, Problem> {
    match scanner.plain_integer() {
        Some(number) => Ok(number),
        None => unusual_integer(scanner, decoded),
    }
}

#[cold]
fn unusual_integer(scanner: &mut Scanner<'_>, decoded: &mut String) -> Result<i32, Problem> {
    let text = scalar(scanner, decoded)?.map_or("", |text| text.resolve(decoded));
    text.parse().or_else(|_| match coerce::is_blank(text) {
        true => Ok(0),
        false => coerce::integer(text)
            .and_then(|number| number.try_into().ok())
            .ok_or("expected a 32-bit integer"),
    })
}
