//! Takes apart text that [`Scanner::whole`] has checked.

use std::borrow::Cow;

use super::MAX_DEPTH;
use crate::scan::{Problem, Scanner, Text};

/// An object's keys and values, as they were written. Any other value has none.
pub(super) fn members(object: &str) -> impl Iterator<Item = (&str, &str)> {
    items(object, [b'{', b'}'], |scanner| {
        let key = scanner.raw_value(MAX_DEPTH)?;
        scanner.colon()?;
        Ok((key, scanner.raw_value(MAX_DEPTH)?))
    })
}

/// An array's values, as they were written. Any other value has none.
pub(super) fn elements(array: &str) -> impl Iterator<Item = &str> {
    items(array, [b'[', b']'], |scanner| scanner.raw_value(MAX_DEPTH))
}

fn items<'a, T>(
    text: &'a str,
    [open, close]: [u8; 2],
    read: fn(&mut Scanner<'a>) -> Result<T, Problem>,
) -> impl Iterator<Item = T> {
    let mut scanner = Scanner::new(text);
    let mut more = scanner.open(open, close) == Ok(true);
    std::iter::from_fn(move || {
        let item = more.then(|| read(&mut scanner))?.ok()?;
        more = scanner.more(close) == Ok(true);
        Some(item)
    })
}

pub(super) fn is_string(value: &str) -> bool {
    value.starts_with(['"', '\''])
}

/// What a string holds, or the text of any other value.
pub(super) fn unquoted(value: &str) -> Result<Cow<'_, str>, Problem> {
    if !is_string(value) {
        return Ok(value.into());
    }
    let mut decoded = String::new();
    Ok(match Scanner::new(value).string(&mut decoded)? {
        Text::Frame(plain) => plain.into(),
        Text::Decoded { .. } => decoded.into(),
    })
}
