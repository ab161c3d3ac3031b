//! Finds the bodies in a pull's answer. A full decoding would cost the client more than the pull
//! costs a fast broker.

use anyhow::{Context, Result};

/// A record for short topic names, and RocketMQ 5's for long ones.
const MAGICS: [usize; 2] = [0xDAA3_20A7, 0xDAA3_20AB];
const SYS_FLAG_AT: usize = 36;
/// The system flags that say that a host is IPv6, which puts the body 12 bytes later.
const IPV6_FLAGS: usize = 0x30;
const BODY_LENGTH_AT: usize = 84;

/// An error is the last item.
pub(super) fn bodies(mut records: &[u8]) -> impl Iterator<Item = Result<&[u8]>> {
    std::iter::from_fn(move || {
        (!records.is_empty()).then(|| {
            let parsed = first(records);
            records = parsed.map_or(&[], |(_, rest)| rest);
            Ok(parsed
                .context("a pull's answer holds a malformed record")?
                .0)
        })
    })
}

/// The first record's body, and the records after it.
fn first(records: &[u8]) -> Option<(&[u8], &[u8])> {
    let (record, rest) = records.split_at_checked(number(records, 0)?)?;
    MAGICS.contains(&number(record, 4)?).then_some(())?;
    let long_hosts = (number(record, SYS_FLAG_AT)? & IPV6_FLAGS).count_ones() as usize;
    let length_at = BODY_LENGTH_AT + 12 * long_hosts;
    let body = record
        .get(length_at + 4..)?
        .get(..number(record, length_at)?)?;
    Some((body, rest))
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_body_behind_an_ipv6_host_and_refuses_what_is_cut_short() {
        let mut record = [0; 110];
        record[..8].copy_from_slice(b"\0\0\0\x6e\xDA\xA3\x20\xA7");
        record[39] = 0x10;
        record[96..102].copy_from_slice(b"\0\0\0\x02hi");
        let records = record.repeat(2);
        let found: Vec<_> = bodies(&records).map(Result::unwrap).collect();
        assert_eq!(found, [b"hi", b"hi"]);
        for end in 111..220 {
            assert!(
                bodies(&records[..end])
                    .map(|body| body.is_ok())
                    .eq([true, false])
            );
        }
        assert!(bodies(&[0; 100]).map(|body| body.is_ok()).eq([false]));
    }
}
