use crate::WireError;

/// The largest frame, its length field included. Java clients hang up on more.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

/// The largest header. The 32,767 bytes of properties that a message may have grow sixfold at
/// worst when escaped; the rest lets a broker refuse oversized ones with a proper answer.
pub const MAX_HEADER_BYTES: usize = 1 << 20;

/// The frame's length, then the header's form and length.
pub(crate) const PREFIX_BYTES: usize = 8;

/// How a header is encoded.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Form {
    #[default]
    Json = 0,
    Binary = 1,
}

/// One request or response, cut from a stream but not yet decoded.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Frame<'a> {
    pub form: Form,
    pub header: &'a [u8],
    pub body: &'a [u8],
}

/// What the first bytes of a frame say about it.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    pub form: Form,
    header_bytes: usize,
    /// This includes the prefix.
    pub frame_bytes: usize,
}

impl Prefix {
    /// A bad prefix is an error at once, so that no caller buffers a frame it would refuse.
    #[inline]
    pub fn parse(input: &[u8]) -> Result<Option<Self>, WireError> {
        let Some((length, rest)) = input.split_first_chunk() else {
            return Ok(None);
        };
        let bytes = u64::from(u32::from_be_bytes(*length)) + 4;
        if bytes > MAX_FRAME_BYTES as u64 {
            return Err(WireError::FrameTooLarge { bytes });
        }
        let bytes = bytes as usize;
        if bytes < PREFIX_BYTES {
            return Err(WireError::FrameTooShort { bytes });
        }

        let Some(&[form, high, middle, low]) = rest.first_chunk() else {
            return Ok(None);
        };
        let form = match form {
            0 => Form::Json,
            1 => Form::Binary,
            other => return Err(WireError::UnknownForm(other)),
        };
        let header_bytes = u32::from_be_bytes([0, high, middle, low]) as usize;
        if header_bytes > MAX_HEADER_BYTES {
            return Err(WireError::HeaderTooLarge {
                bytes: header_bytes,
            });
        }
        if header_bytes > bytes - PREFIX_BYTES {
            return Err(WireError::FrameTooShort { bytes });
        }

        Ok(Some(Self {
            form,
            header_bytes,
            frame_bytes: bytes,
        }))
    }

    /// Returns the header of the frame that `input` begins with, once all of it has arrived.
    pub fn header(self, input: &[u8]) -> Option<&[u8]> {
        input.get(PREFIX_BYTES..PREFIX_BYTES + self.header_bytes)
    }
}

impl<'a> Frame<'a> {
    /// The frame that `input` begins with, or `None` while it is incomplete.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Option<Self>, WireError> {
        Ok(Prefix::parse(input)?.and_then(|prefix| {
            let content = input.get(PREFIX_BYTES..prefix.frame_bytes)?;
            let (header, body) = content.split_at(prefix.header_bytes);
            Some(Self {
                form: prefix.form,
                header,
                body,
            })
        }))
    }

    /// How many bytes of the stream this frame takes.
    #[inline]
    pub fn wire_len(&self) -> usize {
        PREFIX_BYTES + self.header.len() + self.body.len()
    }
}
