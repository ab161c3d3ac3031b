//! RocketMQ's patterns for addresses: those of white lists, and those of policies.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

#[derive(Debug, PartialEq)]
pub(crate) enum Pattern {
    Any,
    /// Both ends are of one family.
    Between(RangeInclusive<IpAddr>),
}

impl Pattern {
    /// Reads `*`, an address, `a,b`, `10.0.0.{1,2}`, `10.0.*.*`, `10.0.1-9.*`, and the like for IPv6.
    pub(crate) fn parse_list(text: &str) -> Option<Vec<Self>> {
        let one = |text: &str| {
            let ip = text.parse::<IpAddr>().ok()?.to_canonical();
            Some(Self::Between(ip..=ip))
        };
        match text.trim() {
            "" => Some(Vec::new()),
            "*" | "*.*.*.*" | "*:*:*:*:*:*:*:*" => Some(vec![Self::Any]),
            text if text.contains(['*', '-']) => Some(vec![Self::Between(span(text)?)]),
            text => {
                let braced = text.strip_suffix('}').and_then(|text| text.split_once('{'));
                let (head, tails) = braced.unwrap_or(("", text));
                tails
                    .split(',')
                    .map(|tail| one(&format!("{head}{}", tail.trim())))
                    .collect()
            }
        }
    }

    /// Reads an address, or a range such as `10.0.0.0/8`.
    pub(crate) fn parse_cidr(text: &str) -> Option<Self> {
        let (ip, prefix) = text.split_once('/').unzip();
        let written: IpAddr = ip.unwrap_or(text).parse().ok()?;
        let width: u32 = if written.is_ipv4() { 32 } else { 128 };
        let open_bits = width.checked_sub(prefix.map_or(Ok(width), str::parse).ok()?)?;
        let open = u128::MAX.checked_shr(128 - open_bits).unwrap_or(0);
        Some(Self::Between(match written.to_canonical() {
            IpAddr::V4(ip) => {
                let (bits, open) = (ip.to_bits(), u32::try_from(open).ok()?);
                Ipv4Addr::from(bits & !open).into()..=Ipv4Addr::from(bits | open).into()
            }
            IpAddr::V6(ip) => {
                let bits = ip.to_bits();
                Ipv6Addr::from(bits & !open).into()..=Ipv6Addr::from(bits | open).into()
            }
        }))
    }

    pub(crate) fn matches(&self, ip: IpAddr) -> bool {
        match self {
            Self::Any => true,
            Self::Between(range) => range.contains(&ip),
        }
    }
}

/// Exact parts, then one that is a range or `*`, then only `*`. RocketMQ takes whatever follows a
/// range for `*`, and so lets in more than was written. That is refused here.
fn span(text: &str) -> Option<RangeInclusive<IpAddr>> {
    let is_v6 = text.contains(':');
    let (separator, top) = if is_v6 { (":", "ffff") } else { (".", "255") };
    let parts: Vec<&str> = text.split(separator).collect();
    let open = parts
        .iter()
        .position(|part| part.contains(['*', '-']))
        .filter(|&at| at > 0)?;
    let (first, last) = match parts[open] {
        "*" => ("0", top),
        range => range
            .split_once('-')
            .filter(|(first, last)| !first.is_empty() && !last.is_empty())?,
    };
    let rest = &parts[open + 1..];
    if rest.iter().any(|&part| part != "*") {
        return None;
    }
    let end = |bound: &str, filler: &str| {
        let text = [&parts[..open], &[bound], &vec![filler; rest.len()]]
            .concat()
            .join(separator);
        match is_v6 {
            true => text.parse::<Ipv6Addr>().ok().map(IpAddr::V6),
            false => text.parse::<Ipv4Addr>().ok().map(IpAddr::V4),
        }
    };
    Some(end(first, "0")?..=end(last, top)?).filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_matches_its_addresses_and_not_their_neighbours() {
        for (text, inside, outside) in [
            ("", "", "127.0.0.1"),
            ("*", "10.0.0.1 ::1", ""),
            ("10.0.0.1", "10.0.0.1", "10.0.0.10 ::a00:1"),
            ("10.0.0.1, ::1", "10.0.0.1 ::1", "10.0.0.2 ::2"),
            ("10.0.0.{1,30}", "10.0.0.1 10.0.0.30", "10.0.0.3"),
            (
                "10.1.*.*",
                "10.1.0.0 10.1.255.255",
                "10.10.0.1 10.2.0.0 ::1",
            ),
            (
                "10.0.0.5-20",
                "10.0.0.5 10.0.0.20",
                "10.0.0.4 10.0.0.21 10.0.0.200",
            ),
            ("10.0.2-3.*", "10.0.2.0 10.0.3.255", "10.0.1.255 10.0.4.0"),
            ("fd00::{a,B}", "fd00::a fd00::b", "fd00::c"),
            ("fd00::7:*", "fd00::7:0 fd00::7:ffff", "fd00::8:0 0.7.0.0"),
            ("fd00::1-20:*", "fd00::1:0 fd00::20:9", "fd00::21:0 fd00::9"),
        ] {
            let patterns = Pattern::parse_list(text).unwrap();
            let matches = |ip: &str| patterns.iter().any(|it| it.matches(ip.parse().unwrap()));
            assert!(inside.split_whitespace().all(matches), "{text}");
            assert!(!outside.split_whitespace().any(matches), "{text}");
        }
    }

    #[test]
    fn a_range_reaches_to_its_ends_and_no_further() {
        for (text, inside, outside) in [
            ("10.0.0.1", "10.0.0.1", "10.0.0.2"),
            (
                "10.0.1.7/23",
                "10.0.0.0 10.0.1.255",
                "10.0.2.0 9.255.255.255",
            ),
            ("0.0.0.0/0", "0.0.0.0 255.255.255.255", "::1"),
            ("::ffff:10.0.0.0/120", "10.0.0.255", "10.0.1.0"),
            ("fd00::/8", "fd00:: fdff::1", "fe00:: 10.0.0.1"),
            ("::/0", ":: ffff::1", "10.0.0.1"),
        ] {
            let pattern = Pattern::parse_cidr(text).unwrap();
            let matches = |ip: &str| pattern.matches(ip.parse().unwrap());
            assert!(inside.split(' ').all(matches), "{text}");
            assert!(!outside.split(' ').any(matches), "{text}");
        }
        for text in "10.0.0.0/33 10.0.0.0/ 10.0.0/8 ::/129 localhost/8 *".split(' ') {
            assert!(Pattern::parse_cidr(text).is_none(), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        let texts = "mq.example 10.0.*.5 10.0.* *.0.0.1 10.0.0.9-1 10.0.0.1-256 10.0.0.-5 10.0.0.0/8 10.0.0.{} fd00:-5:* 10.0.0.1*";
        for text in texts.split(' ') {
            assert!(Pattern::parse_list(text).is_none(), "{text}");
        }
    }
}
