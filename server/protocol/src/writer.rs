use crate::frame::PREFIX_BYTES;
use crate::header::{ONE_WAY_FLAG, RESPONSE_FLAG};
use crate::{Form, Language};

/// The version that every written header claims: RocketMQ 5.3.3. Clients pick features by it.
pub const VERSION: i32 = 479;

/// Appends one frame to a buffer, with no allocation of its own.
///
/// The caller keeps the frame within [`MAX_FRAME_BYTES`](crate::MAX_FRAME_BYTES).
#[derive(Debug)]
#[must_use = "the buffer holds a broken frame until `finish` is called"]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    form: Form,
    frame_start: usize,
    fields_start: usize,
}

impl<'a> FrameWriter<'a> {
    #[inline]
    pub fn response(
        out: &'a mut Vec<u8>,
        form: Form,
        code: i32,
        opaque: i32,
        remark: Option<&str>,
    ) -> Self {
        Self::begin(out, form, code, opaque, RESPONSE_FLAG, remark)
    }

    #[inline]
    pub fn request(
        out: &'a mut Vec<u8>,
        form: Form,
        code: i32,
        opaque: i32,
        one_way: bool,
    ) -> Self {
        let flag = if one_way { ONE_WAY_FLAG } else { 0 };
        Self::begin(out, form, code, opaque, flag, None)
    }

    #[inline(always)]
    pub fn field(self, name: &str, value: impl FieldValue) -> Self {
        let out = &mut *self.out;
        match self.form {
            Form::Json => {
                if out.len() > self.fields_start {
                    out.push(b',');
                }
                push_json_string(out, name);
                out.push(b':');
                value.with_text(|text| push_json_string(out, text));
            }
            Form::Binary => {
                out.extend_from_slice(&(name.len() as u16).to_be_bytes());
                out.extend_from_slice(name.as_bytes());
                value.with_text(|text| push_counted(out, text));
            }
        }
        self
    }

    #[inline]
    pub fn finish(mut self, body: &[u8]) {
        self.end_header(body.len());
        self.out.extend_from_slice(body);
    }

    /// Ends the header of a frame whose body the caller sends right after it.
    #[inline]
    pub fn finish_before(mut self, body_bytes: usize) {
        self.end_header(body_bytes);
    }

    #[inline]
    fn end_header(&mut self, body_bytes: usize) {
        let out = &mut *self.out;
        match self.form {
            Form::Json => out.extend_from_slice(b"}}"),
            Form::Binary => {
                let fields_bytes = out.len() - self.fields_start;
                set_u32(out, self.fields_start - 4, fields_bytes);
            }
        }
        let header_bytes = out.len() - self.frame_start - PREFIX_BYTES;
        set_u32(out, self.frame_start, 4 + header_bytes + body_bytes);
        set_u32(out, self.frame_start + 4, header_bytes);
        out[self.frame_start + 4] = self.form as u8;
    }

    #[inline]
    fn begin(
        out: &'a mut Vec<u8>,
        form: Form,
        code: i32,
        opaque: i32,
        flag: i32,
        remark: Option<&str>,
    ) -> Self {
        let frame_start = out.len();
        out.extend_from_slice(&[0; PREFIX_BYTES]);
        match form {
            Form::Json => {
                push_json_integer(out, br#"{"code":"#, code);
                push_json_integer(out, br#","flag":"#, flag);
                push_json_integer(out, br#","language":"JAVA","opaque":"#, opaque);
                push_json_integer(out, br#","version":"#, VERSION);
                if flag & RESPONSE_FLAG == 0 {
                    // Nobody reads this, but Java clients send it, and a benchmark's requests
                    // should cost a broker what theirs do.
                    out.extend_from_slice(br#","serializeTypeCurrentRPC":"JSON""#);
                }
                if let Some(remark) = remark {
                    out.extend_from_slice(br#","remark":"#);
                    push_json_string(out, remark);
                }
                out.extend_from_slice(br#","extFields":{"#);
            }
            Form::Binary => {
                out.extend_from_slice(&(code as i16).to_be_bytes());
                out.push(Language::Java as u8);
                out.extend_from_slice(&(VERSION as i16).to_be_bytes());
                out.extend_from_slice(&opaque.to_be_bytes());
                out.extend_from_slice(&flag.to_be_bytes());
                push_counted(out, remark.unwrap_or_default());
                out.extend_from_slice(&[0; 4]);
            }
        }
        let fields_start = out.len();
        Self {
            out,
            form,
            frame_start,
            fields_start,
        }
    }
}

#[inline]
fn set_u32(out: &mut [u8], at: usize, value: usize) {
    out[at..at + 4].copy_from_slice(&(value as u32).to_be_bytes());
}

#[inline]
fn push_counted(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(&(text.len() as u32).to_be_bytes());
    out.extend_from_slice(text.as_bytes());
}

#[inline(always)]
fn push_json_integer(out: &mut Vec<u8>, key: &[u8], value: i32) {
    out.extend_from_slice(key);
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

#[inline(always)]
pub(crate) fn push_json_string(out: &mut Vec<u8>, text: &str) {
    let bytes = text.as_bytes();
    out.push(b'"');
    // With no early exit the test is vectorised, and for a literal it is done while compiling.
    if bytes.iter().fold(false, |any, &b| any | needs_escape(b)) {
        push_escaped(out, bytes);
    } else {
        out.extend_from_slice(bytes);
    }
    out.push(b'"');
}

fn push_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            ..b' ' => out.extend_from_slice(&[
                b'\\',
                b'u',
                b'0',
                b'0',
                b'0' + byte / 16,
                b"0123456789ABCDEF"[usize::from(byte % 16)],
            ]),
            _ => out.push(byte),
        }
    }
}

#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

/// What a header field can be made from. On the wire every value is text.
pub trait FieldValue {
    fn with_text(&self, take: impl FnOnce(&str));
}

impl FieldValue for ullage_dialect::TopicFilterType {
    fn with_text(&self, take: impl FnOnce(&str)) {
        take(match self {
            Self::SingleTag => "SINGLE_TAG",
            Self::MultiTag => "MULTI_TAG",
        });
    }
}

impl FieldValue for str {
    #[inline(always)]
    fn with_text(&self, take: impl FnOnce(&str)) {
        take(self);
    }
}

impl FieldValue for String {
    #[inline(always)]
    fn with_text(&self, take: impl FnOnce(&str)) {
        take(self);
    }
}

impl FieldValue for bool {
    #[inline(always)]
    fn with_text(&self, take: impl FnOnce(&str)) {
        take(if *self { "true" } else { "false" });
    }
}

impl<T: FieldValue + ?Sized> FieldValue for &T {
    #[inline(always)]
    fn with_text(&self, take: impl FnOnce(&str)) {
        T::with_text(self, take);
    }
}

macro_rules! integer_field_values {
    ($($integer:ty)*) => {$(
        impl FieldValue for $integer {
            #[inline(always)]
            fn with_text(&self, take: impl FnOnce(&str)) {
                take(itoa::Buffer::new().format(*self));
            }
        }
    )*};
}

integer_field_values!(u8 u16 u32 u64 usize i16 i32 i64);
