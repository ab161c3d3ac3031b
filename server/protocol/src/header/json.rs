//! The JSON header parser. It is written by hand because every send passes through it.

use std::borrow::Cow;

use crate::fields::Text;
use crate::scan::{Problem, Scanner};
use crate::{Fields, Header, Language, WireError};

/// How deep a value under an unknown key may nest.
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
    let mut more = scanner.open(b'{', b'}')?;
    while more {
        let decoded = &mut header.fields.decoded;
        let key = scanner.string(decoded)?;
        scanner.colon()?;
        match key.resolve(decoded) {
            "code" => header.code = integer(scanner, decoded)?,
            "flag" => header.flag = integer(scanner, decoded)?,
            "opaque" => header.opaque = integer(scanner, decoded)?,
            "version" => header.version = integer(scanner, decoded)?,
            "extFields" => read_fields(scanner, &mut header.fields)?,
            "language" => {
                if let Some(text) = scalar(scanner, decoded)? {
                    let text = text.resolve(decoded);
                    header.language = text
                        .parse()
                        .map_or_else(|_| Language::from_name(text), Language::from_code);
                }
            }
            "remark" => {
                header.remark = scalar(scanner, decoded)?.map(|text| match text {
                    Text::Frame(text) => Cow::Borrowed(text),
                    unescaped => Cow::Owned(unescaped.resolve(decoded).to_owned()),
                });
            }
            _ => skip(scanner, MAX_DEPTH)?,
        }
        more = scanner.more(b'}')?;
    }
    scanner.end()
}

fn read_fields<'a>(scanner: &mut Scanner<'a>, fields: &mut Fields<'a>) -> Result<(), Problem> {
    if scanner.null() {
        return Ok(());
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

/// A string, or the text of a bare number or boolean, which some clients send in its place.
#[inline(always)]
fn scalar<'a>(
    scanner: &mut Scanner<'a>,
    decoded: &mut String,
) -> Result<Option<Text<'a>>, Problem> {
    if scanner.peek() == Some(b'"') {
        return scanner.string(decoded).map(Some);
    }
    let word = scanner.word()?;
    Ok((word != "null").then_some(Text::Frame(word)))
}

fn integer(scanner: &mut Scanner<'_>, decoded: &mut String) -> Result<i32, Problem> {
    scalar(scanner, decoded)?.map_or(Ok(0), |text| {
        let parsed = text.resolve(decoded).parse();
        parsed.map_err(|_| "expected a 32-bit integer")
    })
}

fn skip(scanner: &mut Scanner<'_>, depth_left: usize) -> Result<(), Problem> {
    let (open, close) = match scanner.peek() {
        Some(b'"') => return scanner.raw_string().map(drop),
        Some(b'{') => (b'{', b'}'),
        Some(b'[') => (b'[', b']'),
        _ => return scanner.word().map(drop),
    };
    let depth_left = depth_left.checked_sub(1).ok_or("nested too deeply")?;
    let mut more = scanner.open(open, close)?;
    while more {
        if open == b'{' {
            scanner.raw_string()?;
            scanner.colon()?;
        }
        skip(scanner, depth_left)?;
        more = scanner.more(close)?;
    }
    Ok(())
}
