//! What travels over a [`Connection`](super::Connection).

use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::ClientError;
use crate::signature::{ACCESS_KEY, Credentials, SIGNATURE};
use crate::{
    FieldValue, Form, Frame, FrameWriter, Header, MAX_FRAME_BYTES, WireError, json, response,
};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A request to be sent.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    code: i32,
    fields: Vec<(String, String)>,
    body: Bytes,
    pub(super) timeout: Duration,
}

impl Request {
    pub fn new(code: i32) -> Self {
        Self {
            code,
            fields: Vec::new(),
            body: Bytes::new(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Sets a field, replacing any of the same name.
    pub fn field(mut self, name: &str, value: impl FieldValue) -> Self {
        self.fields.retain(|(other, _)| other != name);
        value.with_text(|text| self.fields.push((name.into(), text.into())));
        self
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    /// How long to wait for the answer; ten seconds unless set.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Signs the fields and the body as they are now.
    pub fn signed(self, credentials: &Credentials) -> Self {
        let request = self.field(ACCESS_KEY, &credentials.access_key);
        let fields = request
            .fields
            .iter()
            .map(|(name, value)| (&**name, &**value));
        let key = credentials.secret_key.for_request(request.code);
        let signature = key.sign(fields, &request.body);
        request.field(SIGNATURE, signature)
    }

    /// The request as one frame, unless it is too large for one.
    pub fn encode(&self, form: Form, opaque: i32, one_way: bool) -> Result<Vec<u8>, WireError> {
        let mut out = Vec::with_capacity(512 + self.body.len());
        let mut writer = FrameWriter::request(&mut out, form, self.code, opaque, one_way);
        for (name, value) in &self.fields {
            writer = writer.field(name, value);
        }
        writer.finish(&self.body);
        within_limits(out)
    }
}

/// A server would hang up on an oversized frame, and fail every other call in flight.
pub(super) fn within_limits(frame: Vec<u8>) -> Result<Vec<u8>, WireError> {
    if frame.len() > MAX_FRAME_BYTES {
        let bytes = frame.len() as u64;
        return Err(WireError::FrameTooLarge { bytes });
    }
    Frame::parse(&frame)?;
    Ok(frame)
}

/// A server's answer, whatever its code.
#[derive(Clone, Debug)]
pub struct Response {
    pub header: Header<'static>,
    pub body: Bytes,
}

impl Response {
    /// Turns every code but success into [`ClientError::Refused`].
    pub fn success(self) -> Result<Self, ClientError> {
        match self.header.code {
            response::SUCCESS => Ok(self),
            _ => Err(self.refusal()),
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ClientError> {
        Ok(json::from_slice(&self.body)?)
    }

    pub(super) fn refusal(self) -> ClientError {
        ClientError::Refused {
            code: self.header.code,
            remark: self.header.remark.unwrap_or_default().into_owned(),
        }
    }
}

/// A request that a broker made of this client.
#[derive(Clone, Debug)]
pub struct BrokerRequest {
    pub header: Header<'static>,
    pub body: Bytes,
}
