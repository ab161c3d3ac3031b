mod binary;
mod json;

use std::borrow::Cow;

use crate::{Fields, Form, Language, MAX_HEADER_BYTES, WireError};

pub(crate) const RESPONSE_FLAG: i32 = 1;
pub(crate) const ONE_WAY_FLAG: i32 = 2;

/// A decoded header. It borrows from the frame whatever needs no unescaping.
#[derive(Clone, Debug)]
pub struct Header<'a> {
    /// One of [`request`](crate::request) or [`response`](crate::response).
    pub code: i32,
    pub language: Language,
    pub version: i32,
    /// Chosen by the requester and echoed in the response.
    pub opaque: i32,
    pub flag: i32,
    pub remark: Option<Cow<'a, str>>,
    pub fields: Fields<'a>,
}

impl<'a> Header<'a> {
    /// Text that is not valid Unicode gets U+FFFD in its place, as it does in Java.
    #[inline]
    pub fn parse(form: Form, bytes: &'a [u8]) -> Result<Self, WireError> {
        if bytes.len() > MAX_HEADER_BYTES {
            return Err(WireError::HeaderTooLarge { bytes: bytes.len() });
        }
        match form {
            Form::Json => json::parse(bytes),
            Form::Binary => binary::parse(bytes),
        }
    }

    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE_FLAG != 0
    }

    /// Whether the requester wants no response.
    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY_FLAG != 0
    }

    pub fn into_owned(self) -> Header<'static> {
        Header {
            code: self.code,
            language: self.language,
            version: self.version,
            opaque: self.opaque,
            flag: self.flag,
            remark: self.remark.map(|remark| remark.into_owned().into()),
            fields: self.fields.into_owned(),
        }
    }
}
