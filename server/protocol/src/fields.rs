use std::fmt;

use arrayvec::ArrayVec;

use ullage_dialect::coerce;
use ullage_dialect::scan::Text;

use crate::MessageId;

/// Stock clients send about two dozen at most; the rest is room for applications' own hooks.
pub(crate) const MAX_FIELDS: usize = 256;
/// A send or a pull has no more fields than this.
const INLINE_FIELDS: usize = 16;
const SHOWN_CHARS: usize = 40;

/// A header's named values (`extFields`). Of two with one name, the later counts.
#[derive(Clone, Default)]
pub struct Fields<'a> {
    // Not a `SmallVec`, which would make every `Header<'a>` invariant in its lifetime.
    inline: ArrayVec<(Text<'a>, Text<'a>), INLINE_FIELDS>,
    overflow: Vec<(Text<'a>, Text<'a>)>,
    /// All text that cannot be borrowed from the frame, in one allocation.
    pub(crate) decoded: String,
}

impl<'a> Fields<'a> {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter()
            .rfind(|(candidate, _)| *candidate == name)
            .map(|(_, value)| value)
    }

    /// Names and values, in the order they were sent.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        let decoded = self.decoded.as_str();
        self.inline
            .iter()
            .chain(&self.overflow)
            .map(move |(name, value)| (name.resolve(decoded), value.resolve(decoded)))
    }

    /// A field that must be present.
    pub fn text(&self, name: &str) -> Result<&str, FieldError> {
        self.get(name).ok_or_else(|| FieldError::missing(name))
    }

    /// A field that must be present and well-formed.
    pub fn parse<T: FromField>(&self, name: &str) -> Result<T, FieldError> {
        parse_value(name, self.text(name)?)
    }

    /// A field that must be well-formed unless it is absent, empty or `null`.
    pub fn optional<T: FromField>(&self, name: &str) -> Result<Option<T>, FieldError> {
        parse_optional(name, self.get(name))
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, name: Text<'a>, value: Text<'a>) -> Result<(), &'static str> {
        if !self.inline.is_full() {
            self.inline.push((name, value));
        } else if INLINE_FIELDS + self.overflow.len() < MAX_FIELDS {
            self.overflow.push((name, value));
        } else {
            return Err("too many fields");
        }
        Ok(())
    }

    pub(crate) fn into_owned(self) -> Fields<'static> {
        let mut decoded = self.decoded;
        let mut own_text = |text| match text {
            Text::Frame(text) => Text::copied(text, &mut decoded),
            Text::Decoded { start, end } => Text::Decoded { start, end },
        };
        let mut own = |(name, value)| (own_text(name), own_text(value));
        Fields {
            inline: self.inline.into_iter().map(&mut own).collect(),
            overflow: self.overflow.into_iter().map(&mut own).collect(),
            decoded,
        }
    }
}

impl fmt::Debug for Fields<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

#[inline]
pub(crate) fn parse_value<T: FromField>(name: &str, value: &str) -> Result<T, FieldError> {
    T::from_field(value).ok_or_else(|| FieldError::invalid(name, value))
}

#[inline]
pub(crate) fn parse_optional<T: FromField>(
    name: &str,
    value: Option<&str>,
) -> Result<Option<T>, FieldError> {
    let value = value.filter(|value| !coerce::is_blank(value));
    value.map(|value| parse_value(name, value)).transpose()
}

/// A type that a header field can hold.
pub trait FromField: Sized {
    fn from_field(text: &str) -> Option<Self>;
}

/// Any other text is false, as in Java. RocketMQ takes the C++ client's `1` for false too, and so
/// stores its batches as one unreadable message.
impl FromField for bool {
    #[inline]
    fn from_field(text: &str) -> Option<Self> {
        Some(text == "1" || text.eq_ignore_ascii_case("true"))
    }
}

macro_rules! parsed_fields {
    ($($parsed:ty)*) => {$(
        impl FromField for $parsed {
            #[inline]
            fn from_field(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}

parsed_fields!(i32 i64 u32 u64 usize String MessageId);

/// A header field that is absent or unreadable. Its text is safe to log and to send as a remark.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum FieldError {
    #[error("the header lacks the field {name}")]
    Missing { name: String },
    #[error("the header field {name} has the invalid value {value:?}")]
    Invalid { name: String, value: String },
}

impl FieldError {
    #[cold]
    pub(crate) fn missing(name: &str) -> Self {
        Self::Missing { name: name.into() }
    }

    #[cold]
    fn invalid(name: &str, value: &str) -> Self {
        let value = match value.char_indices().nth(SHOWN_CHARS) {
            Some((cut, _)) => format!("{}…", &value[..cut]),
            None => value.into(),
        };
        let name = name.into();
        Self::Invalid { name, value }
    }
}
