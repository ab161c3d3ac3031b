//! The syntax of `java.util.Properties`. Bytes that are not UTF-8 do no harm in a comment.
//!
//! It departs from Java in three ways: byte-order marks are honoured, text is UTF-8 and not
//! Latin-1, and a `#` after a blank starts a comment.

use std::borrow::Cow;

const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

/// One `key=value`, unescaped.
#[derive(Debug)]
pub(super) struct Entry {
    /// The line on which it starts, from 1.
    pub(super) line: usize,
    pub(super) key: String,
    /// The value keeps its trailing blanks, as in Java. It is `None` if it is not UTF-8.
    pub(super) value: Option<String>,
    /// Why Java would have read another value, if it would.
    pub(super) unlike_java: Option<&'static str>,
    /// Whether it was written with a backslash that the syntax takes away, as in `data\store`.
    pub(super) lost_backslash: bool,
}

impl Entry {
    /// An entry from outside any file, whose value has no escapes and no comment.
    pub(super) fn verbatim(key: &str, value: Option<String>) -> Self {
        Self {
            line: 0,
            key: key.into(),
            value,
            unlike_java: None,
            lost_backslash: false,
        }
    }
}

#[derive(Debug)]
pub(super) struct SyntaxError {
    pub(super) line: usize,
    pub(super) problem: &'static str,
}

/// The file's entries in order, duplicates included.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Entry>, SyntaxError> {
    let text = decode(bytes);
    let mut lines = (1..).zip(split_lines(text.as_bytes()));
    let mut entries = Vec::new();
    while let Some((line, text)) = lines.next() {
        let error = |problem| SyntaxError { line, problem };
        // Files that were joined with `cat` have marks in the middle too.
        let mut text = skip_blanks(text.strip_prefix(UTF8_BOM).unwrap_or(text)).to_vec();
        if text.contains(&0) {
            return Err(error("this is not text; save the file as UTF-8"));
        }
        if matches!(text[..], [] | [b'#' | b'!', ..]) {
            continue;
        }
        let mut continues = ends_in_escape(&text);
        while continues {
            text.pop();
            let next = lines.next().map_or(&[][..], |(_, next)| skip_blanks(next));
            if comment_start(&text).is_some() && !next.is_empty() {
                return Err(error(
                    "the comment ends in \\ and would hide the next line; remove it",
                ));
            }
            continues = ends_in_escape(next);
            text.extend_from_slice(next);
        }
        if !matches!(text[..], [] | [b'#' | b'!', ..]) {
            entries.push(entry(line, &text).map_err(error)?);
        }
    }
    Ok(entries)
}

fn entry(line: usize, text: &[u8]) -> Result<Entry, &'static str> {
    let comment = comment_start(text);
    let text = &text[..comment.unwrap_or(text.len())];
    let key_end = unescaped(text).find(|&at| b"=:".contains(&text[at]) || is_blank(text[at]));
    let (key, rest) = text.split_at(key_end.unwrap_or(text.len()));
    let value = match skip_blanks(rest) {
        [b'=' | b':', value @ ..] => skip_blanks(value),
        value => value,
    };
    let unlike_java = match comment {
        Some(_) => Some("RocketMQ takes a comment after a value as part of the value"),
        None if !value.is_ascii() => Some("RocketMQ reads the file as Latin-1, not UTF-8"),
        None => None,
    };
    Ok(Entry {
        line,
        key: String::from_utf8_lossy(&unescape(key)?).into_owned(),
        value: String::from_utf8(unescape(value)?)
            .ok()
            .filter(|value| !value.contains(char::REPLACEMENT_CHARACTER)),
        unlike_java,
        lost_backslash: unescaped(value)
            .any(|at| matches!(value[at..], [b'\\', next, ..] if !b"\\u:=#! ".contains(&next))),
    })
}

/// UTF-8, or what a byte-order mark names. What cannot be decoded becomes U+FFFD.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Writes a value in ASCII, since RocketMQ reads broker.conf as Latin-1.
pub(crate) fn escape(value: &str) -> String {
    let escape_unit = |unit: u16| match u8::try_from(unit) {
        Ok(b'\\') => r"\\".to_owned(),
        Ok(byte @ b' '..=b'~') => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    };
    value.encode_utf16().map(escape_unit).collect()
}

/// Lines end in LF, CRLF or CR.
fn split_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split(|&byte| byte == b'\n');
    lines.flat_map(|line| {
        line.strip_suffix(b"\r")
            .unwrap_or(line)
            .split(|&byte| byte == b'\r')
    })
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\x0C')
}

fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| is_blank(byte)).count()..]
}

fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// The positions of the bytes that no backslash protects.
fn unescaped(text: &[u8]) -> impl Iterator<Item = usize> {
    let mut escaped = false;
    (0..text.len()).filter(move |&at| {
        let plain = !escaped;
        escaped = plain && text[at] == b'\\';
        plain
    })
}

fn comment_start(text: &[u8]) -> Option<usize> {
    unescaped(text).find(|&at| is_blank(text[at]) && text.get(at + 1) == Some(&b'#'))
}

fn unescape(mut text: &[u8]) -> Result<Vec<u8>, &'static str> {
    let mut plain = Vec::with_capacity(text.len());
    loop {
        // A run of \u escapes is decoded together, as two of them can make one character.
        let mut units = Vec::new();
        while let [b'\\', b'u', rest @ ..] = text {
            let unit = rest.first_chunk::<4>().and_then(|digits| {
                let hex = |digit: &u8| char::from(*digit).to_digit(16);
                digits
                    .iter()
                    .try_fold(0, |unit, digit| Some(unit << 4 | hex(digit)? as u16))
            });
            units.push(unit.ok_or(r"\u needs four hex digits; write a backslash as \\")?);
            text = &rest[4..];
        }
        plain.extend_from_slice(String::from_utf16_lossy(&units).as_bytes());
        let (byte, rest) = match text {
            [] => return Ok(plain),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', b'f', rest @ ..] => (b'\x0C', rest),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
        };
        plain.push(byte);
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Vec<String> {
        let show = |e: Entry| format!("{} {}|{}", e.line, e.key, e.value.unwrap());
        parse(bytes).unwrap().into_iter().map(show).collect()
    }

    #[test]
    fn every_separator_is_read_as_java_reads_it() {
        assert_eq!(
            read(b"a=1\n b : 2\nc\t3 \nd\ne==5\nf = :6\ng h=7\n=8\ni=#9"),
            [
                "1 a|1", "2 b|2", "3 c|3 ", "4 d|", "5 e|=5", "6 f|:6", "7 g|h=7", "8 |8", "9 i|#9"
            ]
        );
    }

    #[test]
    fn an_odd_backslash_continues_a_line_but_not_a_comment() {
        assert_eq!(
            read(b"a=1;\\\r\n   2\r\n# no \\\nb=\\\\\nc=\\\n\nd=\\\n#4\ne=5\\"),
            ["1 a|1;2", "4 b|\\", "5 c|", "7 d|#4", "9 e|5"]
        );
    }

    #[test]
    fn escapes_are_decoded() {
        assert_eq!(
            read(br"a\ b\:\=c=\t\u4e2D\uD83D\uDE00\q \#"),
            ["1 a b:=c|\t中😀q #"]
        );
    }

    #[test]
    fn line_ends_marks_and_encodings_change_nothing() {
        let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
            "\u{FEFF}a=1\r\n#中\r\nb=2"
                .encode_utf16()
                .flat_map(unit)
                .collect()
        };
        for file in [
            &b"a=1\r!\rb=2\r"[..],
            b"\xEF\xBB\xBFa=1\r\n\r\n\xEF\xBB\xBFb=2\r\n",
            b"a=1\n# GBK, ending in the byte of a backslash: \xD6\xD0\x95\x5C\nb=2",
            b"a=1 # \xD6\xD0\n\nb=2\t#\\u",
            &utf16(u16::to_le_bytes),
            &utf16(u16::to_be_bytes),
        ] {
            assert_eq!(read(file), ["1 a|1", "3 b|2"], "{}", file.escape_ascii());
        }
    }

    #[test]
    fn faults_name_their_line() {
        for file in [
            &b"\na=C:\\users"[..],
            b"\na=\\u12",
            b"\na\0=\0",
            b"\na=1 # \\\nb=2",
        ] {
            assert_eq!(parse(file).unwrap_err().line, 2, "{}", file.escape_ascii());
        }
    }
}
