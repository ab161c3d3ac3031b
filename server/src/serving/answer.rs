//! The answer to a request.

use ullage_engine::QueueOffset;
use ullage_protocol::{Form, FrameWriter};

use crate::refused::Refused;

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

    pub(crate) fn offset(offset: QueueOffset) -> Self {
        Self::success().field("offset", offset)
    }

    pub(crate) fn json(body: &impl serde::Serialize) -> Self {
        Self::body(ullage_protocol::json::to_vec(body))
    }

    pub(crate) fn body(body: Vec<u8>) -> Self {
        if body.len() > ullage_protocol::MAX_FRAME_BYTES - (64 << 10) {
            return Refused::failed(
                "the answer would pass the 16 MiB that a frame holds; ask for less",
            )
            .into();
        }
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

impl From<Refused> for Answer {
    fn from(Refused { code, remark }: Refused) -> Self {
        Self {
            code,
            remark: Some(remark),
            ..Self::default()
        }
    }
}
