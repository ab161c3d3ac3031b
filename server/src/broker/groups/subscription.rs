//! What a consumer asks of a topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// By topic.
pub(crate) type Subscriptions = BTreeMap<Arc<str>, Subscription>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subscription {
    pub(crate) wanted: Wanted,
    /// The expression as the client wrote it, for tools that show it.
    pub(crate) written: Arc<str>,
    /// This is a reading of its member's clock, so it never decides between two filters.
    pub(crate) version: i64,
}

/// A filter, written so that two that mean the same compare equal.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct Wanted {
    #[serde(rename = "type")]
    pub(crate) kind: Arc<str>,
    pub(crate) expression: Arc<str>,
}

/// By topic.
pub(crate) type Wants = BTreeMap<Arc<str>, Wanted>;

impl Subscription {
    pub(crate) fn new(kind: &str, written: &str, version: i64) -> Self {
        let text = written.trim();
        let tags = text.split("||").map(str::trim);
        let tags = BTreeSet::from_iter(tags.filter(|tag| !tag.is_empty()));
        let expression = match kind {
            "TAG" if text.is_empty() => "*".into(),
            // Between bars, a star is a tag like any other.
            "TAG" if tags.iter().any(|&tag| tag != "*") => Vec::from_iter(tags).join(" || ").into(),
            _ => text.into(),
        };
        let kind = kind.into();
        Self {
            wanted: Wanted { kind, expression },
            written: written.into(),
            version,
        }
    }
}

pub(super) fn wants(subscriptions: &Subscriptions) -> Wants {
    let each = subscriptions.iter();
    Wants::from_iter(each.map(|(topic, it)| (Arc::clone(topic), it.wanted.clone())))
}
