//! Cuts an expression into tokens, on demand.

use super::{Fault, Located};

/// Where one symbol begins another, the longer comes first.
const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];
const KEYWORDS: [&str; 12] = [
    "AND",
    "BETWEEN",
    "CONTAINS",
    "ENDSWITH",
    "FALSE",
    "IN",
    "IS",
    "NOT",
    "NULL",
    "OR",
    "STARTSWITH",
    "TRUE",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    /// A symbol, or a keyword in capitals.
    Fixed(&'static str),
    Name(&'a str),
    /// Digits, without the `L` that may follow them.
    Integer(&'a str),
    Decimal(&'a str),
    /// What is between the quotes, with those inside still doubled.
    Quoted(&'a str),
    End,
}

pub(super) struct Lexer<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, rest: text }
    }

    /// The next token and its byte offset.
    pub(super) fn next_token(&mut self) -> Result<(Token<'a>, usize), Located> {
        self.skip_blanks_and_comments();
        let at = self.text.len() - self.rest.len();
        let (token, length) = token(self.rest).map_err(|fault| fault.at(at))?;
        self.rest = &self.rest[length..];
        Ok((token, at))
    }

    fn skip_blanks_and_comments(&mut self) {
        loop {
            self.rest = self.rest.trim_ascii_start();
            let line = (self.rest.strip_prefix("--"))
                .map(|c| c.split_once(['\n', '\r']).unwrap_or_default());
            let block = self
                .rest
                .strip_prefix("/*")
                .and_then(|c| c.split_once("*/"));
            let Some((_, after)) = line.or(block) else {
                return;
            };
            self.rest = after;
        }
    }
}

/// The token at the start of `text`, and its length.
fn token(text: &str) -> Result<(Token<'_>, usize), Fault> {
    let Some(first) = text.chars().next() else {
        return Ok((Token::End, 0));
    };
    if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)) {
        return Ok((Token::Fixed(symbol), symbol.len()));
    }
    match text.as_bytes() {
        [b'\'', ..] => quoted(text),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(text),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] => Ok(word(text)),
        [b'/', b'*', ..] => Err(Fault::OpenComment),
        _ => Err(Fault::Character(first)),
    }
}

fn word(text: &str) -> (Token<'_>, usize) {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$".contains(byte);
    let word = &text[..text.bytes().take_while(in_word).count()];
    let keyword = KEYWORDS
        .into_iter()
        .find(|keyword| keyword.eq_ignore_ascii_case(word));
    (keyword.map_or(Token::Name(word), Token::Fixed), word.len())
}

fn quoted(text: &str) -> Result<(Token<'_>, usize), Fault> {
    let piece = |text: &str| Some(text.strip_prefix('\'')?.find('\'')? + 2);
    let mut end = piece(text).ok_or(Fault::OpenString)?;
    while let Some(length) = piece(&text[end..]) {
        end += length;
    }
    Ok((Token::Quoted(&text[1..end - 1]), end))
}

fn number(text: &str) -> Result<(Token<'_>, usize), Fault> {
    let bytes = text.as_bytes();
    let digits_from = |at: usize| {
        at + bytes[at..]
            .iter()
            .take_while(|b| b.is_ascii_digit())
            .count()
    };
    let whole = digits_from(0);
    let fraction = if bytes.get(whole) == Some(&b'.') {
        digits_from(whole + 1)
    } else {
        whole
    };
    let end = match bytes[fraction..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            digits_from(fraction + 2)
        }
        _ => fraction,
    };
    if end > whole {
        Ok((Token::Decimal(&text[..end]), end))
    } else if bytes[0] == b'0' && whole > 1 {
        Err(Fault::LeadingZero)
    } else {
        let suffix = matches!(bytes.get(whole), Some(b'l' | b'L'));
        Ok((Token::Integer(&text[..whole]), whole + usize::from(suffix)))
    }
}
