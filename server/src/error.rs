//! Why a request failed, in no protocol's terms. Each front end maps the kind to its own codes.

use std::fmt::Display;

use ullage_engine::disk::DiskError;
use ullage_engine::leases::LeaseError;
use ullage_engine::lifecycle::LifecycleError;
use ullage_engine::record::Illegal;
use ullage_engine::{AppendError, LogOffset, ReadError};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct RequestError {
    pub(crate) kind: ErrorKind,
    /// It names the cause and the cure.
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum ErrorKind {
    Failed,
    /// The same request may succeed later, or on another broker.
    Unavailable,
    /// The client has asked for too much at once.
    Busy,
    TooManyPulls,
    Unsupported,
    Forbidden,
    Invalid,
    IllegalMessage,
    BadFilter,
    NotRecallable,
    NotFound,
    NoTopic,
    NoGroup,
    NoSubscription,
    StaleSubscription,
    /// The message is not out under that receipt.
    StaleReceipt,
    /// The request is about another client, which is not connected.
    ClientOffline,
    ClientTimeout,
}

impl RequestError {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }

    pub(crate) fn forbidden(message: impl Display) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    pub(crate) fn illegal(message: impl Display) -> Self {
        Self::new(ErrorKind::IllegalMessage, message)
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Every client retries a send that gets this, on another broker if there is one.
    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Consumers that this broker moved on could go on with a leader that has no record of that.
    pub(crate) fn cut_off() -> Self {
        Self::unavailable(
            "the followers do not answer, so nothing was changed; try again, and see `ullage cluster status`",
        )
    }

    pub(crate) fn no_offset() -> Self {
        let message = "the group has no offset in this queue";
        Self::new(ErrorKind::NotFound, message)
    }

    pub(crate) fn no_message(offset: LogOffset) -> Self {
        Self::failed(format!(
            "no message begins at log offset {}; it may have expired",
            offset.0
        ))
    }

    pub(crate) fn no_broadcast(group: &str) -> Self {
        let message =
            format!("group {group} may not broadcast; allow it with `mqadmin updateSubGroup`");
        Self::forbidden(message)
    }

    pub(crate) fn no_writing(topic: &str) -> Self {
        let message = format!(
            "topic {topic} may not be written; allow it with `mqadmin updateTopicPerm -t {topic} -p 6`"
        );
        Self::forbidden(message)
    }

    pub(crate) fn no_topic(topic: &str) -> Self {
        let message = format!(
            "there is no topic {}; create it with `ullage topic create`",
            quote(topic)
        );
        Self::new(ErrorKind::NoTopic, message)
    }
}

/// A client's text, escaped and of a length fit for an error or a log.
pub(crate) fn quote(text: &str) -> String {
    const SHOWN_BYTES: usize = 140;
    let shown = &text[..text.floor_char_boundary(SHOWN_BYTES)];
    format!(
        "{shown:?}{}",
        if shown.len() < text.len() { "…" } else { "" }
    )
}

impl From<AppendError> for RequestError {
    fn from(refusal: AppendError) -> Self {
        match refusal {
            AppendError::Size { .. } => Self::illegal(refusal),
            _ => Self::unavailable(refusal),
        }
    }
}

impl From<LeaseError> for RequestError {
    fn from(error: LeaseError) -> Self {
        match error {
            LeaseError::Stale => Self::new(ErrorKind::StaleReceipt, error),
            LeaseError::Full => Self::new(ErrorKind::Busy, error),
        }
    }
}

impl From<Illegal> for RequestError {
    fn from(error: Illegal) -> Self {
        Self::illegal(error)
    }
}

impl From<ReadError> for RequestError {
    fn from(error: ReadError) -> Self {
        Self::failed(error)
    }
}

impl From<LifecycleError> for RequestError {
    fn from(error: LifecycleError) -> Self {
        match error {
            LifecycleError::Disk(_) | LifecycleError::Read(_) => Self::failed(error),
            LifecycleError::Machine(_) => Self::unavailable(error),
        }
    }
}

impl From<DiskError> for RequestError {
    fn from(error: DiskError) -> Self {
        Self::failed(error)
    }
}
