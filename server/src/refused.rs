//! A request's failure, as its client is told of it.

use std::fmt::Display;

use ullage_engine::disk::DiskError;
use ullage_engine::record::Illegal;
use ullage_engine::{LogOffset, ReadError, Refusal};
use ullage_protocol::json::JsonError;
use ullage_protocol::{FieldError, WireError, response};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{remark}")]
pub(super) struct Refused {
    pub(super) code: i32,
    /// Names the cause and the cure.
    pub(super) remark: String,
}

impl Refused {
    pub(super) fn new(code: i32, remark: impl Display) -> Self {
        Self {
            code,
            remark: remark.to_string(),
        }
    }

    pub(super) fn illegal(remark: impl Display) -> Self {
        Self::new(response::MESSAGE_ILLEGAL, remark)
    }

    pub(super) fn invalid(remark: impl Display) -> Self {
        Self::new(response::INVALID_PARAMETER, remark)
    }

    pub(super) fn failed(remark: impl Display) -> Self {
        Self::new(response::SYSTEM_ERROR, remark)
    }

    /// Every client retries a send that gets this, on another broker if there is one.
    pub(super) fn unavailable(remark: impl Display) -> Self {
        Self::new(response::SERVICE_NOT_AVAILABLE, remark)
    }

    pub(super) fn no_offset() -> Self {
        let remark = "the group has no offset in this queue";
        Self::new(response::QUERY_NOT_FOUND, remark)
    }

    pub(super) fn no_message(offset: LogOffset) -> Self {
        Self::failed(format!(
            "no message begins at log offset {}; it may have expired",
            offset.0
        ))
    }

    pub(super) fn no_broadcast(group: &str) -> Self {
        let remark =
            format!("group {group} may not broadcast; allow it with `mqadmin updateSubGroup`");
        Self::new(response::NO_PERMISSION, remark)
    }

    pub(super) fn no_writing(topic: &str) -> Self {
        let remark = format!(
            "topic {topic} may not be written; allow it with `mqadmin updateTopicPerm -t {topic} -p 6`"
        );
        Self::new(response::NO_PERMISSION, remark)
    }

    pub(super) fn no_topic(topic: &str) -> Self {
        let remark = format!(
            "there is no topic {}; create it with `ullage topic create`",
            quote(topic)
        );
        Self::new(response::TOPIC_NOT_EXIST, remark)
    }
}

/// A client's text, escaped and of a length fit for a remark or a log.
pub(super) fn quote(text: &str) -> String {
    const SHOWN_BYTES: usize = 140;
    let shown = &text[..text.floor_char_boundary(SHOWN_BYTES)];
    format!(
        "{shown:?}{}",
        if shown.len() < text.len() { "…" } else { "" }
    )
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Size { .. } => Self::illegal(refusal),
            _ => Self::unavailable(refusal),
        }
    }
}

macro_rules! refuse_as {
    ($($error:ty => $constructor:ident),+) => {$(
        impl From<$error> for Refused {
            fn from(error: $error) -> Self {
                Self::$constructor(error)
            }
        }
    )+};
}

refuse_as!(
    Illegal => illegal,
    WireError => illegal,
    FieldError => invalid,
    JsonError => invalid,
    ReadError => failed,
    DiskError => failed
);
