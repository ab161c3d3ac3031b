//! Where one Java object occurs twice, fastjson writes the second as the path to the first, such as
//! `{"$ref":"$.consumerDataSet[0].subscriptionDataSet[1]"}`.

use std::cell::Cell;

use super::items::{elements, members, unquoted};
use crate::scan::Problem;

/// What `object` refers to within `root`, or else `object` itself. All that is read on the way, and
/// the target, is taken from `bytes_left`, so that a short text cannot stand for a huge one.
pub(super) fn follow<'a>(
    object: &'a str,
    root: &'a str,
    bytes_left: &Cell<usize>,
) -> Result<&'a str, Problem> {
    if !object.starts_with(r#"{"$ref""#) {
        return Ok(object);
    }
    let path = unquoted(members(object).next().unwrap_or_default().1)?;
    let Some(mut path) = path.strip_prefix('$') else {
        return Ok(object);
    };
    let mut found = root;
    loop {
        let left = bytes_left.get().checked_sub(found.len());
        bytes_left.set(left.ok_or("it has too many references ($ref)")?);
        if path.is_empty() {
            return Ok(found);
        }
        match step(found, path) {
            Some(next) => (found, path) = next,
            None => return Ok(object),
        }
    }
}

/// The value that the first part of `path` names, and the rest of the path.
fn step<'a, 'p>(value: &'a str, path: &'p str) -> Option<(&'a str, &'p str)> {
    if let Some(path) = path.strip_prefix('[') {
        let (index, rest) = path.split_once(']')?;
        return Some((elements(value).nth(index.parse().ok()?)?, rest));
    }
    let (mut name, mut letters) = (String::new(), path.strip_prefix('.')?.chars());
    while !letters.as_str().starts_with(['.', '['])
        && let Some(letter) = letters.next()
    {
        name.push(match letter {
            '\\' => letters.next()?,
            plain => plain,
        });
    }
    let (_, found) = members(value).find(|(key, _)| unquoted(key).is_ok_and(|key| key == name))?;
    Some((found, letters.as_str()))
}
