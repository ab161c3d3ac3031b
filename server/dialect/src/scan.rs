//! The tokens of headers and bodies. Beyond JSON, fastjson takes comments, single quotes, keys
//! without quotes, stray commas and more escapes.

/// What is wrong at [`Scanner::position`].
pub type Problem = &'static str;

const UNTERMINATED: Problem = "a string has no end";
/// Unescaping reserves the rest of the input, up to this, so that a send allocates once.
const MAX_RESERVED_BYTES: usize = 1024;

pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

/// Where a name or a value lies.
#[derive(Clone, Copy)]
pub enum Text<'a> {
    Frame(&'a str),
    Decoded { start: u32, end: u32 },
}

impl<'a> Text<'a> {
    /// What was appended to `decoded` since it was `start` bytes long.
    pub fn since(start: usize, decoded: &str) -> Self {
        Self::Decoded {
            start: start as u32,
            end: decoded.len() as u32,
        }
    }

    pub fn copied(text: &str, decoded: &mut String) -> Self {
        let start = decoded.len();
        decoded.push_str(text);
        Self::since(start, decoded)
    }

    #[inline]
    pub fn resolve(self, decoded: &'a str) -> &'a str {
        match self {
            Self::Frame(text) => text,
            Self::Decoded { start, end } => &decoded[start as usize..end as usize],
        }
    }
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// Skips white space and shows the byte after it.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\t' | b'\n' | b'\r' | 0x08 | 0x0C => self.at += 1,
                b'/' | 0xEF if self.skip_ignored() => {}
                byte => return Some(byte),
            }
        }
    }

    /// Steps over a comment or a byte order mark, if one is next.
    #[cold]
    fn skip_ignored(&mut self) -> bool {
        let rest = &self.text[self.at..];
        let after = match rest.as_bytes() {
            [b'/', b'/', ..] => Some(rest.split_once('\n').map_or("", |(_, after)| after)),
            [b'/', b'*', ..] => rest[2..].split_once("*/").map(|(_, after)| after),
            _ => rest.strip_prefix('\u{FEFF}'),
        };
        self.at = after.map_or(self.at, |after| self.text.len() - after.len());
        after.is_some()
    }

    /// Enters an object or an array. Returns whether it has a first item.
    #[inline]
    pub fn open(&mut self, open: u8, close: u8) -> Result<bool, Problem> {
        self.expect(open, "expected an object")?;
        Ok(self.has_item(close))
    }

    /// Steps past an item's comma or closing bracket. Returns whether another item follows.
    #[inline(always)]
    pub fn more(&mut self, close: u8) -> Result<bool, Problem> {
        if self.take(b',') {
            return Ok(self.has_item(close));
        }
        self.expect(close, "expected a comma or a closing bracket")?;
        Ok(false)
    }

    #[inline(always)]
    fn has_item(&mut self, close: u8) -> bool {
        if self.byte() == Some(b'"') {
            return true;
        }
        while self.take(b',') {}
        !self.take(close)
    }

    #[inline(always)]
    pub fn colon(&mut self) -> Result<(), Problem> {
        self.expect(b':', "expected a colon")
    }

    /// A client in C may count the zero at the end of its string.
    pub fn end(&mut self) -> Result<(), Problem> {
        self.take(0);
        match self.peek() {
            None => Ok(()),
            Some(_) => Err("text follows the end"),
        }
    }

    /// The one value that the whole text must be.
    pub fn whole(&mut self, max_depth: usize) -> Result<&'a str, Problem> {
        let value = self.raw_value(max_depth)?;
        self.end().map(|()| value)
    }

    /// A value as it stands in the input. The spelling of words and escapes is not checked.
    pub fn raw_value(&mut self, depth_left: usize) -> Result<&'a str, Problem> {
        let (first, start) = (self.peek(), self.at);
        match first {
            Some(quote @ (b'"' | b'\'')) => self.skip_string(quote)?,
            Some(b'{') => self.skip_items(b'{', b'}', depth_left)?,
            Some(b'[') => self.skip_items(b'[', b']', depth_left)?,
            _ => {
                if self.word()? == "Set" && self.byte() == Some(b'[') {
                    return self.raw_value(depth_left);
                }
            }
        }
        Ok(&self.text[start..self.at])
    }

    fn skip_items(&mut self, open: u8, close: u8, depth_left: usize) -> Result<(), Problem> {
        let depth_left = depth_left.checked_sub(1).ok_or("nested too deeply")?;
        let mut more = self.open(open, close)?;
        while more {
            if open == b'{' {
                self.raw_value(depth_left)?;
                self.colon()?;
            }
            self.raw_value(depth_left)?;
            more = self.more(close)?;
        }
        Ok(())
    }

    fn skip_string(&mut self, quote: u8) -> Result<(), Problem> {
        self.at += 1;
        while self.pass_quote_or_backslash(quote)? == b'\\' {
            self.byte().ok_or(UNTERMINATED)?;
            self.at += 1;
        }
        Ok(())
    }

    /// Takes a number, if the next value is nothing but its digits.
    #[inline(always)]
    pub fn plain_integer(&mut self) -> Option<i32> {
        let mut number = 0_i32;
        for (len, &byte) in self.rest().iter().enumerate() {
            match byte {
                b'0'..=b'9' => {
                    number = number.checked_mul(10)?.checked_add((byte - b'0').into())?
                }
                b',' | b'}' if len > 0 => {
                    self.at += len;
                    return Some(number);
                }
                _ => break,
            }
        }
        None
    }

    /// A bare token, such as a number, `true` or a key.
    #[inline]
    fn word(&mut self) -> Result<&'a str, Problem> {
        let start = self.at;
        while let Some(b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'-' | b'+' | b'.' | b'_' | b'$') =
            self.byte()
        {
            self.at += 1;
        }
        match self.at > start {
            true => Ok(&self.text[start..self.at]),
            false => Err("expected a value"),
        }
    }

    /// A string's value, or a bare word. One with escapes is appended to `decoded`.
    #[inline(always)]
    pub fn string(&mut self, decoded: &mut String) -> Result<Text<'a>, Problem> {
        if self.take(b'"') {
            self.rest_of_string(b'"', decoded)
        } else {
            self.unusual_string(decoded)
        }
    }

    #[cold]
    fn unusual_string(&mut self, decoded: &mut String) -> Result<Text<'a>, Problem> {
        match self.take(b'\'') {
            true => self.rest_of_string(b'\'', decoded),
            false => self.word().map(Text::Frame),
        }
    }

    #[inline(always)]
    fn rest_of_string(&mut self, quote: u8, decoded: &mut String) -> Result<Text<'a>, Problem> {
        let start = self.at;
        let stop = self.pass_quote_or_backslash(quote)?;
        let plain = &self.text[start..self.at - 1];
        match stop {
            b'\\' => self.unescape(quote, plain, decoded),
            _ => Ok(Text::Frame(plain)),
        }
    }

    /// Finishes a string from just after its first backslash, which `plain` led up to.
    fn unescape(
        &mut self,
        quote: u8,
        plain: &str,
        decoded: &mut String,
    ) -> Result<Text<'a>, Problem> {
        let first = decoded.len();
        decoded.reserve(plain.len() + self.rest().len().min(MAX_RESERVED_BYTES));
        decoded.push_str(plain);
        loop {
            decoded.push(self.escape()?);
            let start = self.at;
            let stop = self.pass_quote_or_backslash(quote)?;
            decoded.push_str(&self.text[start..self.at - 1]);
            if stop == quote {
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
            b'x' => {
                let code = hex::<2>(self.rest()).ok_or("\\x needs two hexadecimal digits")?;
                self.at += 2;
                (code as u8).into()
            }
            b'"' | b'\'' | b'\\' | b'/' => letter.into(),
            b'0'..=b'7' => (letter - b'0').into(),
            b'v' => '\u{b}',
            b'b' => '\u{8}',
            b'f' | b'F' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            _ => return Err("unknown escape"),
        })
    }

    #[inline]
    fn unicode_escape(&mut self) -> Result<char, Problem> {
        // Two of these come with each property of a message.
        if let [b'0', b'0', b'0', digit @ b'0'..=b'9', ..] = *self.rest() {
            self.at += 4;
            return Ok((digit - b'0').into());
        }
        let mut code = hex::<4>(self.rest()).ok_or("\\u needs four hexadecimal digits")?;
        self.at += 4;
        if let 0xD800..0xDC00 = code
            && let Some(low @ 0xDC00..0xE000) = self.rest().strip_prefix(b"\\u").and_then(hex::<4>)
        {
            code = 0x1_0000 + ((code - 0xD800) << 10) + (low - 0xDC00);
            self.at += 6;
        }
        Ok(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    /// Moves just past the next `quote` or `\` and returns it.
    ///
    /// Most strings are a few bytes long, too short to repay a call to `memchr`, so this tests
    /// eight bytes at a time in a register.
    #[inline(always)]
    fn pass_quote_or_backslash(&mut self, quote: u8) -> Result<u8, Problem> {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        // Sets the top bit of the first byte equal to `byte`, and of none before it.
        let mark = |word: u64, byte: u8| {
            let differences = word ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        while let Some(chunk) = self.rest().first_chunk() {
            let word = u64::from_le_bytes(*chunk);
            let marks = mark(word, quote) | mark(word, b'\\');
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
            if byte == quote || byte == b'\\' {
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

fn hex<const DIGITS: usize>(bytes: &[u8]) -> Option<u32> {
    bytes
        .first_chunk::<DIGITS>()?
        .iter()
        .try_fold(0, |unit, &digit| {
            Some(unit << 4 | char::from(digit).to_digit(16)?)
        })
}
