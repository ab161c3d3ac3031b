//! Parsers for the kinds of value that settings take.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

/// A value on its way through a parser.
pub(super) struct Value<'a> {
    /// The text lacks the blanks around it.
    pub(super) text: &'a str,
    padded: bool,
    /// See [`super::properties::Entry::lost_backslash`].
    pub(super) lost_backslash: bool,
    /// A parser that accepts what RocketMQ would not says why here.
    pub(super) unlike_rocketmq: Option<&'static str>,
    /// A parser that accepts several spellings puts the usual one here.
    canonical: Option<String>,
}

impl<'a> Value<'a> {
    pub(super) fn new(raw: &'a str) -> Self {
        let text = raw.trim();
        Self {
            text,
            padded: text != raw,
            lost_backslash: false,
            unlike_rocketmq: None,
            canonical: None,
        }
    }

    /// The value as RocketMQ would need it written.
    pub(super) fn canonical(&self) -> &str {
        self.canonical.as_deref().unwrap_or(self.text)
    }

    /// RocketMQ trims text, but not numbers or booleans.
    fn untrimmed_by_rocketmq(&mut self) -> &'a str {
        if self.padded {
            self.unlike_rocketmq = Some("RocketMQ misreads it because of the blank after it");
        }
        self.text
    }
}

/// Turns a value into a `T`, or says what to write instead.
pub(super) trait Parser<T>: Fn(&mut Value) -> Result<T, String> {}
impl<T, F: Fn(&mut Value) -> Result<T, String>> Parser<T> for F {}

pub(super) fn boolean(value: &mut Value) -> Result<bool, String> {
    let text = value.untrimmed_by_rocketmq().to_ascii_lowercase();
    value
        .canonical
        .insert(text)
        .parse()
        .map_err(|_| "write true or false".into())
}

pub(super) fn integer<T>(range: RangeInclusive<T>) -> impl Parser<T>
where
    T: Display + FromStr + PartialOrd,
{
    move |value: &mut Value| {
        let number = value.untrimmed_by_rocketmq().parse().ok();
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                format!(
                    "write a whole number from {} to {}",
                    range.start(),
                    range.end()
                )
            })
    }
}

pub(super) fn millis(range: RangeInclusive<u64>) -> impl Parser<Duration> {
    let number = integer(range);
    move |value: &mut Value| match number(value) {
        Ok(millis) => Ok(Duration::from_millis(millis)),
        Err(cure) => Err(format!("{cure}, in milliseconds")),
    }
}

const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

/// Plain bytes, or a whole number of K, M, G or T. As for the JVM, `M`, `MB` and `MiB` are all 2^20.
pub(super) fn byte_size<T>(range: RangeInclusive<T>) -> impl Parser<T>
where
    T: Copy + Into<u64> + PartialOrd + TryFrom<u64>,
{
    move |value: &mut Value| {
        let text = value.untrimmed_by_rocketmq().to_ascii_uppercase();
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = text[..text.len() - unit.len()].parse::<u64>().ok();
        if !unit.is_empty() {
            value.unlike_rocketmq = Some("RocketMQ knows no units and would use its default");
        }
        let power = UNITS.iter().position(|prefix| {
            matches!(
                unit.trim_start().strip_prefix(prefix),
                Some("" | "B" | "IB")
            )
        });
        number
            .zip(power)
            .and_then(|(number, power)| number.checked_mul(1 << (10 * power)))
            .inspect(|bytes| value.canonical = Some(bytes.to_string()))
            .and_then(|bytes| T::try_from(bytes).ok())
            .filter(|bytes| range.contains(bytes))
            .ok_or_else(|| {
                let [min, max] = [range.start(), range.end()].map(|&end| exact_size(end.into()));
                format!("write a size from {min} to {max}, in bytes or in whole KiB, MiB or GiB")
            })
    }
}

fn exact_size(bytes: u64) -> String {
    match (bytes.trailing_zeros() as usize / 10).min(UNITS.len() - 1) {
        0 => bytes.to_string(),
        power => format!("{}{}iB", bytes >> (10 * power), UNITS[power]),
    }
}

/// One of the constants of a Java enum, in any case.
pub(super) fn choice<T: Copy>(choices: &'static [(&'static str, T)]) -> impl Parser<T> {
    move |value: &mut Value| {
        let found = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(value.text));
        let Some(&(name, chosen)) = found else {
            let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
            return Err(format!("write {}", names.join(" or ")));
        };
        if name != value.text {
            value.unlike_rocketmq = Some("RocketMQ needs capitals and would use its default");
        }
        value.canonical = Some(name.into());
        Ok(chosen)
    }
}

/// Items separated by `;`. Empty ones are dropped.
pub(super) fn list<T>(item: impl Parser<T>) -> impl Parser<Vec<T>> {
    move |value: &mut Value| {
        let items = value
            .text
            .split(';')
            .map(str::trim)
            .filter(|text| !text.is_empty());
        items.map(|text| item(&mut Value::new(text))).collect()
    }
}

/// A broker's or cluster's name. Each is also the name of a topic, hence the limits.
pub(super) fn name(value: &mut Value) -> Result<String, String> {
    let legal = |c: char| c.is_ascii_alphanumeric() || "%|_-.".contains(c);
    if value.text.len() > 127 || !value.text.chars().all(legal) {
        return Err("write up to 127 letters, digits and % | _ - . with no quotes".into());
    }
    Ok(value.text.into())
}

pub(super) fn path(value: &mut Value) -> Result<PathBuf, String> {
    let text = value.text;
    if text.starts_with(['"', '\'', '“', '~', '$']) || text.contains("${") {
        return Err("quotes, ~ and variables mean nothing here; write the plain path".into());
    }
    let has_drive = matches!(text.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', ..]);
    let has_variable = text.starts_with('%');
    if has_drive || has_variable || value.lost_backslash || text.contains('\\') {
        return Err(
            "this looks like a Windows path; write one of this host, with / between directories"
                .into(),
        );
    }
    if text.contains(" //") || text.contains(" ;") || text.ends_with([';', ',']) {
        return Err("write the path alone; a comment starts with #".into());
    }
    if text.contains(char::is_control) {
        return Err("the path has a control character; separate directories with /".into());
    }
    Ok(text.into())
}

pub(super) fn ip_address(value: &mut Value) -> Result<IpAddr, String> {
    if value.text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    ip_literal(value.text).ok_or_else(|| "write an IP address, such as 0.0.0.0".into())
}

/// An IP address or a host name, kept as it was written.
pub(super) fn host(value: &mut Value) -> Result<String, String> {
    let text = value.text;
    let is_name = text.len() <= 253
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        && text.contains(|c: char| c.is_ascii_alphabetic());
    if !is_name && ip_literal(text).is_none() {
        return Err("write one IP address or host name, with no port or quotes".into());
    }
    Ok(text.into())
}

pub(super) fn host_and_port(value: &mut Value) -> Result<(String, u16), String> {
    let parts = value.text.rsplit_once(':');
    parts
        .and_then(|(name, port)| Some((host(&mut Value::new(name)).ok()?, port.parse().ok()?)))
        .ok_or_else(|| "write host:port, with ; between several".into())
}

/// The address that `text` spells, with or without IPv6's brackets.
pub(super) fn ip_literal(text: &str) -> Option<IpAddr> {
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    bare.unwrap_or(text).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_bytes_or_whole_binary_units() {
        let size = |text| byte_size(1..=u64::MAX)(&mut Value::new(text)).ok();
        assert_eq!(size("4096"), Some(4096));
        assert_eq!(size("2G"), Some(2 << 30));
        for text in ["512MiB", "512 MB", "512m", "524288k"] {
            assert_eq!(size(text), Some(512 << 20), "{text}");
        }
        for text in [
            "0",
            "-1",
            "G",
            "1.5G",
            "1,024",
            "1024*1024",
            "1e9",
            "99999999999T",
            "５",
        ] {
            assert_eq!(size(text), None, "{text}");
        }
    }

    #[test]
    fn a_list_drops_empty_items_and_checks_the_rest() {
        let hours = |text| list(integer(0..=23))(&mut Value::new(text)).ok();
        assert_eq!(hours("04; 05;;"), Some(vec![4, 5]));
        assert_eq!(hours("04;24"), None);
        assert_eq!(hours("04,05"), None);
    }
}
