//! A message's properties: `name 0x01 value`, joined by 0x02.

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const UNIQUE_KEY: &str = "UNIQ_KEY";
pub const CHECKSUM: &str = "__CRC32#";

pub const SEPARATOR: u8 = 2;
/// A list has room for the few properties that the broker adds, so that it need not grow.
pub const SPARE_BYTES: usize = 128;

/// Each name with its value. Like RocketMQ, passes over what lacks either.
pub fn pairs(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let end = memchr::memchr(SEPARATOR, rest).unwrap_or(rest.len());
            let pair = &rest[..end];
            rest = rest.get(end + 1..).unwrap_or_default();
            match pair.iter().position(|&byte| byte == 1) {
                Some(at) if at > 0 && at + 1 < end => return Some((&pair[..at], &pair[at + 1..])),
                _ => {}
            }
        }
        None
    })
}

/// The last value given for `name`, which is the one that clients see.
pub fn get<'a>(properties: &'a [u8], name: &str) -> Option<&'a str> {
    let mut end = properties.len();
    let starts = memchr::memrchr_iter(SEPARATOR, properties).map(|at| at + 1);
    let value = starts.chain([0]).find_map(|start| {
        let pair = &properties[start..end];
        end = start.saturating_sub(1);
        let value = pair.get(name.len()..)?.strip_prefix(&[1])?;
        (!value.is_empty() && pair.starts_with(name.as_bytes())).then_some(value)
    })?;
    str::from_utf8(value).ok()
}

pub fn push(properties: &mut Vec<u8>, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
    properties.extend_from_slice(name.as_ref());
    properties.push(1);
    properties.extend_from_slice(value.as_ref());
    properties.push(SEPARATOR);
}

/// A copy that lacks the given names.
pub fn without(properties: &[u8], names: &[&str]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(properties.len() + SPARE_BYTES);
    for (name, value) in pairs(properties) {
        if !names.iter().any(|unwanted| unwanted.as_bytes() == name) {
            push(&mut kept, name, value);
        }
    }
    kept
}

/// Java's `String.hashCode`, by which RocketMQ's queues know a tag.
pub fn tag_hash(tag: &str) -> i32 {
    tag.encode_utf16().fold(0, |hash: i32, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    })
}

/// The keys by which one property lets its message be looked up.
pub fn keys_in<'a>(name: &[u8], value: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let is_key = name == KEYS.as_bytes() || name == UNIQUE_KEY.as_bytes();
    let mut rest = if is_key { value } else { &[] };
    let words = std::iter::from_fn(move || {
        let end = (!rest.is_empty()).then(|| memchr::memchr(b' ', rest).unwrap_or(rest.len()))?;
        let word = &rest[..end];
        rest = rest.get(end + 1..).unwrap_or_default();
        Some(word)
    });
    words.filter(|word| !word.is_empty())
}
