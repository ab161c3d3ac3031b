//! A topic's lifetime for its messages, which is kept among its attributes.

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) const ATTRIBUTE: &str = "ttl.ms";

/// `None` if there is none, or it is not a positive number.
pub(crate) fn of(attributes: &BTreeMap<String, String>) -> Option<Duration> {
    let millis: std::num::NonZeroU64 = attributes.get(ATTRIBUTE)?.parse().ok()?;
    Some(Duration::from_millis(millis.get()))
}
