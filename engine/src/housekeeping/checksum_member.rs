//! Adds a checksum to RocketMQ's JSON files, in a first member that RocketMQ ignores. Without it, one
//! flipped bit in an offset would pass over messages unseen.

use std::borrow::Cow;

const OPENING: &str = r#"{"ullageCrc32":""#;
const CLOSING: &str = r#"","#;

/// `json` is an object with at least one member.
pub(super) fn add(json: &[u8]) -> Vec<u8> {
    let members = json.trim_ascii_start().strip_prefix(b"{").unwrap_or(json);
    let (crc, len) = (crc32fast::hash(members), members.len());
    [
        format!("{OPENING}{crc:08x} {len}{CLOSING}").as_bytes(),
        members,
    ]
    .concat()
}

/// Returns the object without the member. Damage keeps a file's length or breaks its syntax, so a
/// file of another length is taken to have been edited by hand.
pub(super) fn check(file: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    let Some((crc, len, members)) = split(file) else {
        return Ok(file.into());
    };
    if len == members.len() && crc != crc32fast::hash(members) {
        return Err(
            "its checksum is wrong; if you edited it, remove its member ullageCrc32".into(),
        );
    }
    Ok([b"{", members].concat().into())
}

fn split(file: &[u8]) -> Option<(u32, usize, &[u8])> {
    let rest = file.strip_prefix(OPENING.as_bytes())?;
    let (value, rest) = rest.split_at(rest.iter().position(|&byte| byte == b'"')?);
    let (crc, len) = str::from_utf8(value).ok()?.split_once(' ')?;
    let members = rest.strip_prefix(CLOSING.as_bytes())?;
    Some((
        u32::from_str_radix(crc, 16).ok()?,
        len.parse().ok()?,
        members,
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const JSON: &str = r#"{"offsetTable":{"orders@billing":{"0":14}}}"#;

    #[test]
    fn no_flipped_bit_changes_what_is_read() {
        let (file, whole) = (
            add(JSON.as_bytes()),
            serde_json::from_str::<Value>(JSON).unwrap(),
        );
        assert_eq!(check(&file).unwrap(), JSON.as_bytes());
        for bit in 0..file.len() * 8 {
            let mut flipped = file.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            let checked = check(&flipped).ok();
            if let Some(read) = checked.and_then(|it| serde_json::from_slice::<Value>(&it).ok()) {
                assert_eq!(read["offsetTable"], whole["offsetTable"], "bit {bit}");
            }
        }
    }

    #[test]
    fn rocketmqs_own_file_and_an_edited_one_are_read_as_they_are() {
        assert_eq!(check(JSON.as_bytes()).unwrap(), JSON.as_bytes());
        let edited = String::from_utf8(add(JSON.as_bytes()))
            .unwrap()
            .replace(":14", ":140");
        assert_eq!(
            check(edited.as_bytes()).unwrap(),
            JSON.replace(":14", ":140").as_bytes()
        );
    }
}
