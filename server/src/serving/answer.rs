//! The answer to a request, and the response code of each kind of error.

use ullage_engine::QueueOffset;
use ullage_protocol::json::JsonError;
use ullage_protocol::{FieldError, Form, FrameWriter, WireError, response};

use crate::error::{ErrorKind, RequestError};

/// An answer that is off the hot paths, and so may allocate.
#[derive(Default)]
pub(crate) struct Answer {
    code: i32,
    remark: Option<String>,
    fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Answer {
    pub(crate) fn success() -> Self {
        Self::default()
    }

    pub(crate) fn failure(code: i32, remark: String) -> Self {
        Self {
            code,
            remark: Some(remark),
            ..Self::default()
        }
    }

    pub(crate) fn offset(offset: QueueOffset) -> Self {
        Self::success().field("offset", offset)
    }

    pub(crate) fn json(body: &impl serde::Serialize) -> Self {
        Self::body(ullage_protocol::json::to_vec(body))
    }

    pub(crate) fn body(body: Vec<u8>) -> Self {
        if body.len() > ullage_protocol::MAX_FRAME_BYTES - (64 << 10) {
            return RequestError::failed(
                "the answer would pass the 16 MiB that a frame holds; ask for less",
            )
            .into();
        }
        Self {
            body,
            ..Self::default()
        }
    }

    /// A stored record always fits a frame.
    pub(crate) fn records(body: Vec<u8>) -> Self {
        Self {
            body,
            ..Self::default()
        }
    }

    pub(crate) fn field(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }

    pub(crate) fn encode(&self, form: Form, opaque: i32, out: &mut Vec<u8>) {
        let frame = FrameWriter::response(out, form, self.code, opaque, self.remark.as_deref());
        let frame = self
            .fields
            .iter()
            .fold(frame, |frame, (name, value)| frame.field(name, value));
        frame.finish(&self.body);
    }
}

impl From<RequestError> for Answer {
    fn from(error: RequestError) -> Self {
        let code = match error.kind {
            ErrorKind::Failed => response::SYSTEM_ERROR,
            ErrorKind::Unavailable => response::SERVICE_NOT_AVAILABLE,
            ErrorKind::Busy => response::SYSTEM_BUSY,
            ErrorKind::TooManyPulls => response::FLOW_CONTROL,
            ErrorKind::Unsupported => response::REQUEST_CODE_NOT_SUPPORTED,
            ErrorKind::Forbidden => response::NO_PERMISSION,
            ErrorKind::Invalid => response::INVALID_PARAMETER,
            ErrorKind::IllegalMessage => response::MESSAGE_ILLEGAL,
            ErrorKind::BadFilter => response::SUBSCRIPTION_PARSE_FAILED,
            ErrorKind::NotRecallable => response::ILLEGAL_OPERATION,
            ErrorKind::NotFound => response::QUERY_NOT_FOUND,
            ErrorKind::NoTopic => response::TOPIC_NOT_EXIST,
            ErrorKind::NoGroup => response::SUBSCRIPTION_GROUP_NOT_EXIST,
            ErrorKind::NoSubscription => response::SUBSCRIPTION_NOT_EXIST,
            ErrorKind::StaleSubscription => response::SUBSCRIPTION_NOT_LATEST,
            ErrorKind::StaleReceipt => response::NO_MESSAGE,
            ErrorKind::ClientOffline => response::CONSUMER_NOT_ONLINE,
            ErrorKind::ClientTimeout => response::CONSUME_MSG_TIMEOUT,
        };
        Self::failure(code, error.message)
    }
}

impl From<WireError> for RequestError {
    fn from(error: WireError) -> Self {
        Self::illegal(error)
    }
}

impl From<FieldError> for RequestError {
    fn from(error: FieldError) -> Self {
        Self::invalid(error)
    }
}

impl From<JsonError> for RequestError {
    fn from(error: JsonError) -> Self {
        Self::invalid(error)
    }
}
