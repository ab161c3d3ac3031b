//! One account, and what it may do to topics and groups.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{RequestError, quote};
use crate::names::{self, RETRY_PREFIX, TRACE_TOPIC};

/// A set of [`PUB`] and [`SUB`].
pub(crate) type Rights = u8;
pub(crate) const PUB: Rights = 1;
pub(crate) const SUB: Rights = 2;

pub(crate) struct Account {
    pub(crate) access_key: String,
    pub(crate) is_admin: bool,
    pub(crate) topics: Grants,
    pub(crate) groups: Grants,
}

#[derive(Default)]
pub(crate) struct Grants {
    pub(crate) by_name: HashMap<String, Rights, foldhash::fast::RandomState>,
    pub(crate) otherwise: Rights,
}

impl Account {
    /// A send to a retry topic is a consumer's. Any account may write its traces.
    pub(crate) fn check_send(&self, topic: &str) -> Result<(), RequestError> {
        match topic.strip_prefix(RETRY_PREFIX) {
            Some(group) => self.check_group(group),
            None if topic == TRACE_TOPIC => Ok(()),
            None => self.check_topic(topic, PUB),
        }
    }

    /// One of the `rights` is enough. A retry topic stands for its group.
    pub(crate) fn check_topic(&self, topic: &str, rights: Rights) -> Result<(), RequestError> {
        if let Some(group) = topic.strip_prefix(RETRY_PREFIX) {
            return self.check_group(group);
        }
        // These hold the waiting messages of every topic, so no default gives them away.
        let is_closed = names::is_internal_topic(topic)
            && !self.is_admin
            && !self.topics.by_name.contains_key(topic);
        if is_closed || !self.holds(&self.topics, topic, rights) {
            return Err(self.lacks(rights, "topic", topic));
        }
        Ok(())
    }

    pub(crate) fn check_group(&self, group: &str) -> Result<(), RequestError> {
        if !self.holds(&self.groups, group, SUB) {
            return Err(self.lacks(SUB, "group", group));
        }
        Ok(())
    }

    /// As in RocketMQ, an admin that has lists is held to them and to its defaults.
    fn holds(&self, grants: &Grants, name: &str, rights: Rights) -> bool {
        let is_unbounded =
            self.is_admin && self.topics.by_name.is_empty() && self.groups.by_name.is_empty();
        is_unbounded || grants.by_name.get(name).unwrap_or(&grants.otherwise) & rights != 0
    }

    fn lacks(&self, rights: Rights, kind: &str, name: &str) -> RequestError {
        let rights = match rights {
            PUB => "PUB",
            SUB => "SUB",
            _ => "PUB or SUB",
        };
        RequestError::forbidden(format!(
            "account {} lacks {rights} on {kind} {}; grant it under {kind}Perms in plain_acl.yml",
            quote(&self.access_key),
            quote(name)
        ))
    }
}

/// Logs only a connection's first refusal, since clients try again without end.
pub(crate) fn log_refusal(
    from: SocketAddr,
    was_refused: &AtomicBool,
    code: i32,
    error: &RequestError,
) {
    if !was_refused.swap(true, Relaxed) {
        tracing::warn!("refusing request {code} from {from}: {error}");
    }
}
