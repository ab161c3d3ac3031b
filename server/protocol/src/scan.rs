//! JSON's tokens, for the header parser and for the normaliser of bodies.

use crate::fields::Text;

/// What is wrong at [`Scanner::position`].
pub(crate) type Problem = &'static str;

const UNTERMINATED: Problem = "a string has no end";
/// Unescaping reserves the rest of the input, up to this, so that a send allocates once.
const MAX_RESERVED_BYTES: usize = 1024;

pub(crate) struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub(crate) fn position(&self) -> usize {
        self.at
    }

    /// Skips white space and shows the byte after it.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Enters an object or an array. Returns whether it has a first item.
    #[inline]
    pub(crate) fn open(&mut self, open: u8, close: u8) -> Result<bool, Problem> {
        self.expect(open, "expected an object")?;
        Ok(!self.take(close))
    }

    /// Steps past an item's comma or closing bracket. Returns whether another item follows.
    #[inline(always)]
    pub(crate) fn more(&mut self, close: u8) -> Result<bool, Problem> {
        if self.take(b',') {
            return Ok(true);
        }
        self.expect(close, "expected a comma or a closing bracket")?;
        Ok(false)
    }

    #[inline(always)]
    pub(crate) fn colon(&mut self) -> Result<(), Problem> {
        self.expect(b':', "expected a colon")
    }

    pub(crate) fn end(&mut self) -> Result<(), Problem> {
        match self.peek() {
            None => Ok(()),
            Some(_) => Err("text follows the end"),
        }
    }

    /// Takes a `null` if one is next.
    pub(crate) fn null(&mut self) -> bool {
        let found = self.peek() == Some(b'n') && self.rest().starts_with(b"null");
        self.at += if found { 4 } else { 0 };
        found
    }

    /// A bare token: a number, `true`, `false` or `null`. Its spelling is not checked.
    #[inline]
    pub(crate) fn word(&mut self) -> Result<&'a str, Problem> {
        self.peek();
        let start = self.at;
        while let Some(b'0'..=b'9' | b'a'..=b'z' | b'E' | b'-' | b'+' | b'.') = self.byte() {
            self.at += 1;
        }
        match self.at > start {
            true => Ok(&self.text[start..self.at]),
            false => Err("expected a value"),
        }
    }

    /// A string as it stands in the input, quotes and escapes included.
    pub(crate) fn raw_string(&mut self) -> Result<&'a str, Problem> {
        self.expect(b'"', "expected a string")?;
        let start = self.at - 1;
        while self.pass_quote_or_backslash()? == b'\\' {
            self.byte().ok_or(UNTERMINATED)?;
            self.at += 1;
        }
        Ok(&self.text[start..self.at])
    }

    /// A string's value. One with escapes is appended to `decoded`.
    #[inline(always)]
    pub(crate) fn string(&mut self, decoded: &mut String) -> Result<Text<'a>, Problem> {
        self.expect(b'"', "expected a string")?;
        let start = self.at;
        let stop = self.pass_quote_or_backslash()?;
        let plain = &self.text[start..self.at - 1];
        match stop {
            b'"' => Ok(Text::Frame(plain)),
            _ => self.unescape(plain, decoded),
        }
    }

    /// Finishes a string from just after its first backslash, which `plain` led up to.
    fn unescape(&mut self, plain: &str, decoded: &mut String) -> Result<Text<'a>, Problem> {
        let first = decoded.len();
        decoded.reserve(plain.len() + self.rest().len().min(MAX_RESERVED_BYTES));
        decoded.push_str(plain);
        loop {
            decoded.push(self.escape()?);
            let start = self.at;
            let stop = self.pass_quote_or_backslash()?;
            decoded.push_str(&self.text[start..self.at - 1]);
            if stop == b'"' {
                return Ok(Text::since(first, decoded));
            }
        }
    }

    #[inline]
    fn escape(&mut self) -> Result<char, Problem> {
        let letter = self.byte().ok_or(UNTERMINATED)?;
        self.at += 1;
        Ok(match letter {
            b'u' => return self.unicode_escape(),
            b'"' | b'\\' | b'/' => letter.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            _ => return Err("unknown escape"),
        })
    }

    #[inline]
    fn unicode_escape(&mut self) -> Result<char, Problem> {
        let mut code = hex_unit(self.rest()).ok_or("\\u needs four hexadecimal digits")?;
        self.at += 4;
        if let 0xD800..0xDC00 = code
            && let Some(low @ 0xDC00..0xE000) = self.rest().strip_prefix(b"\\u").and_then(hex_unit)
        {
            code = 0x1_0000 + ((code - 0xD800) << 10) + (low - 0xDC00);
            self.at += 6;
        }
        Ok(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    /// Moves just past the next `"` or `\` and returns it.
    ///
    /// Most strings are a few bytes long, too short to repay a call to `memchr`, so this tests
    /// eight bytes at a time in a register.
    #[inline(always)]
    fn pass_quote_or_backslash(&mut self) -> Result<u8, Problem> {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        // Sets the top bit of the first byte equal to `byte`, and of none before it.
        let mark = |word: u64, byte: u8| {
            let differences = word ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        while let Some(chunk) = self.rest().first_chunk() {
            let word = u64::from_le_bytes(*chunk);
            let marks = mark(word, b'"') | mark(word, b'\\');
            if marks != 0 {
                let index = marks.trailing_zeros() as usize / 8;
                self.at += index + 1;
                return Ok(chunk[index]);
            }
            self.at += 8;
        }
        loop {
            let byte = self.byte().ok_or(UNTERMINATED)?;
            self.at += 1;
            if let b'"' | b'\\' = byte {
                return Ok(byte);
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8, problem: Problem) -> Result<(), Problem> {
        self.take(byte).then_some(()).ok_or(problem)
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        // Clients send no white space, so look before skipping any.
        if self.byte() == Some(byte) || self.peek() == Some(byte) {
            self.at += 1;
            return true;
        }
        false
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }
}

fn hex_unit(bytes: &[u8]) -> Option<u32> {
    bytes
        .first_chunk::<4>()?
        .iter()
        .try_fold(0, |unit, &digit| {
            Some(unit << 4 | char::from(digit).to_digit(16)?)
        })
}
