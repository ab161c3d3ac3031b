//! Reads a piece of checked text as whatever type serde asks for.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error, IntoDeserializer, Visitor};

use super::items::{self, elements, members, unquoted};
use super::{MAX_DEPTH, reference};
use crate::coerce;
use crate::scan::Scanner;

/// References may make a document this much longer, which is the most that one frame holds.
const MAX_REFERENCE_BYTES: usize = 16 << 20;

const SHOWN_CHARS: usize = 40;

type Result<T> = std::result::Result<T, Mismatch>;

/// `text` has passed [`Scanner::whole`].
pub(super) fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    let document = Document {
        text,
        nulls: RefCell::default(),
        reference_bytes: Cell::new(MAX_REFERENCE_BYTES),
    };
    // Each new pass knows one more member of `T`, so there are few.
    loop {
        match T::deserialize(Value {
            text,
            document: &document,
        }) {
            Err(Mismatch::ReadAgain) => {}
            outcome => return outcome,
        }
    }
}

struct Document<'a> {
    text: &'a str,
    /// These strings leave a struct's member at its default. Serde tells a member's type only once
    /// it is too late to leave the member out, so these are learnt as they are met.
    nulls: RefCell<Vec<((&'static str, &'static str), Null)>>,
    /// How much more text references may have read again.
    reference_bytes: Cell<usize>,
}

/// Which strings count as `null` for a type.
#[derive(Clone, Copy, Debug)]
pub(super) enum Null {
    Blank,
    NoneOf(&'static [&'static str]),
}

impl Null {
    fn covers(self, text: &str) -> bool {
        match self {
            Self::Blank => coerce::is_blank(text),
            Self::NoneOf(names) => !names.iter().any(|it| it.eq_ignore_ascii_case(text)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Mismatch {
    #[error("{0}")]
    Shape(String),
    #[error("a string is empty, or names nothing that is known")]
    Null(Null),
    #[error("the text must be read again")]
    ReadAgain,
}

impl Error for Mismatch {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Shape(message.to_string())
    }
}

#[derive(Clone, Copy)]
struct Value<'a> {
    /// Exactly one value, as it was written.
    text: &'a str,
    document: &'a Document<'a>,
}

impl<'a> Value<'a> {
    fn with(self, text: &'a str) -> Self {
        Self { text, ..self }
    }

    fn string(self) -> Result<Cow<'a, str>> {
        unquoted(self.text).map_err(Mismatch::custom)
    }

    fn is_not(self, expected: &str) -> Mismatch {
        let found: String = self.text.chars().take(SHOWN_CHARS).collect();
        Mismatch::custom(format_args!("expected {expected}, found {found:?}"))
    }

    fn scalar<T>(self, expected: &str, coerce: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        match self.string()? {
            text if coerce::is_blank(&text) => Err(Mismatch::Null(Null::Blank)),
            text => coerce(&text).ok_or_else(|| self.is_not(expected)),
        }
    }

    fn integer<T: TryFrom<i128>>(self) -> Result<T> {
        let coerce = |text: &str| coerce::integer(text)?.try_into().ok();
        self.scalar("an integer within its range", coerce)
    }

    /// Some languages write an empty table as `[]`.
    fn members(self) -> Result<impl Iterator<Item = (&'a str, &'a str)>> {
        let is_empty_array = self.text.starts_with('[') && elements(self.text).next().is_none();
        match self.text.starts_with('{') || is_empty_array {
            true => Ok(members(self.text).filter(|(_, value)| !coerce::is_null(value))),
            false => Err(self.is_not("an object")),
        }
    }

    /// The value of each field that has one. Of two, the one under the exact name counts, and then
    /// the later.
    fn fields(self, owner: &'static str, names: &'static [&'static str]) -> Result<Fields<'a>> {
        let mut found = vec![None; names.len()];
        for (key, text) in self.members()? {
            let key = self.with(key).string()?;
            let exact = names.iter().position(|name| *name == key);
            let alike = || (names.iter()).position(|name| coerce::is_key_of(name, &key));
            if let Some(index) = exact.or_else(|| alike().filter(|&it| found[it].is_none()))
                && !self.with(text).is_null_for((owner, names[index]))?
            {
                found[index] = Some((names[index], self.with(text)));
            }
        }
        let left = found.into_iter().flatten().rev().collect();
        Ok(Fields { owner, left })
    }

    fn is_null_for(self, member: (&str, &str)) -> Result<bool> {
        let nulls = self.document.nulls.borrow();
        match nulls.iter().find(|(known, _)| *known == member) {
            Some((_, null)) if items::is_string(self.text) => Ok(null.covers(&self.string()?)),
            _ => Ok(false),
        }
    }

    fn visit_elements<'de, V: Visitor<'de>>(
        self,
        all: impl Iterator<Item = &'a str>,
        visitor: V,
    ) -> Result<V::Value> {
        de::Deserializer::deserialize_any(
            SeqDeserializer::new(all.map(|it| self.with(it))),
            visitor,
        )
    }
}

macro_rules! integers {
    ($($method:ident)* => $visit:ident) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.integer()?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Value<'_> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.text {
            "true" | "false" => self.deserialize_bool(visitor),
            text if coerce::is_null(text) => visitor.visit_unit(),
            text if items::is_string(text) => self.deserialize_str(visitor),
            text if text.starts_with('{') => self.deserialize_map(visitor),
            text if text.starts_with('[') => self.visit_elements(elements(text), visitor),
            text => match text.parse::<serde_json::Number>() {
                Ok(number) => number.deserialize_any(visitor).map_err(Mismatch::custom),
                Err(_) => self.deserialize_f64(visitor),
            },
        }
    }

    integers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => visit_i64);
    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => visit_u64);

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.scalar("a boolean", coerce::boolean)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_f64(self.scalar("a number", coerce::float)?)
    }

    /// Any other value gives its text.
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(&self.string()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match coerce::is_null(self.text) {
            true => visitor.visit_none(),
            false => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    /// One object stands for a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let present = |text| elements(text).filter(|it| !coerce::is_null(it));
        match self.text {
            text if text.starts_with('[') => self.visit_elements(present(text), visitor),
            text if text.starts_with('{') => self.visit_elements([text].into_iter(), visitor),
            _ => Err(self.is_not("a list")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let pairs = (self.members()?).map(|(key, value)| (self.with(key), self.with(value)));
        MapDeserializer::new(pairs).deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        // An object that is a table's key may be in quotes.
        let inner = self.string()?;
        let text = match items::is_string(self.text) {
            true if coerce::is_blank(&inner) => return Err(Mismatch::Null(Null::Blank)),
            true => {
                (Scanner::new(&inner).whole(MAX_DEPTH)).map_err(|_| self.is_not("an object"))?
            }
            false => self.text,
        };
        let document = self.document;
        let text = reference::follow(text, document.text, &document.reference_bytes)
            .map_err(Mismatch::custom)?;
        visitor.visit_map(Value { text, document }.fields(name, fields)?)
    }

    /// A constant is given by its name in any case, or by its place among the `variants`.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let variant = if items::is_string(self.text) {
            let name = self.string()?;
            let named = variants.iter().find(|it| it.eq_ignore_ascii_case(&name));
            named.ok_or(Mismatch::Null(Null::NoneOf(variants)))?
        } else {
            let ordinal = self.text.parse().ok();
            let numbered = ordinal.and_then(|ordinal: usize| variants.get(ordinal));
            numbered.ok_or_else(|| self.is_not(&format!("one of {}", variants.join(", "))))?
        };
        visitor.visit_enum(variant.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

impl IntoDeserializer<'_, Mismatch> for Value<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The fields of one struct, each at most once.
struct Fields<'a> {
    owner: &'static str,
    /// The next one is the last.
    left: Vec<(&'static str, Value<'a>)>,
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = Mismatch;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let name = self.left.last().map(|(name, _)| name.into_deserializer());
        name.map(|name| seed.deserialize(name)).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let (name, value) = self.left.pop().expect("serde asks for a key first");
        seed.deserialize(value).map_err(|mismatch| match mismatch {
            Mismatch::Null(null) if items::is_string(value.text) => {
                let member = (self.owner, name);
                value.document.nulls.borrow_mut().push((member, null));
                Mismatch::ReadAgain
            }
            Mismatch::ReadAgain => Mismatch::ReadAgain,
            other => Mismatch::custom(format_args!("in {name}: {other}")),
        })
    }
}
