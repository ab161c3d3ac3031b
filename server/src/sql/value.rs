//! Values, and how two of different kinds compare. A property is text until it meets a number.

use std::cmp::Ordering;

/// The kinds are Java's, since the kind of a literal decides which text converts to it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i32),
    Long(i64),
    Double(f64),
    Text(&'a str),
}

/// A value could not be converted, where RocketMQ throws.
#[derive(Debug)]
pub(super) struct Mismatch;

impl Value<'_> {
    /// Text is not converted first, so the negative of a property is null.
    pub(super) fn negated(self) -> Self {
        // Numbers come from unsigned literals, so these cannot overflow.
        match self {
            Self::Int(number) => Self::Int(-number),
            Self::Long(number) => Self::Long(-number),
            Self::Double(number) => Self::Double(-number),
            _ => Self::Null,
        }
    }

    /// Unlike in SQL, only a null on the left alone makes this unknown.
    pub(super) fn equals(self, other: Self) -> Result<Option<bool>, Mismatch> {
        Ok(match (self, other) {
            (Self::Null, Self::Null) => Some(true),
            (Self::Null, _) => None,
            (_, Self::Null) => Some(false),
            (Self::Text(left), Self::Text(right)) => Some(left == right),
            (Self::Text(text), Self::Bool(truth)) => {
                Some(text.eq_ignore_ascii_case("true") == truth)
            }
            (Self::Bool(left), Self::Bool(right)) => Some(left == right),
            (Self::Bool(_), Self::Text(_)) => return Err(Mismatch),
            (Self::Bool(_), _) | (_, Self::Bool(_)) => Some(false),
            _ => Some(self.compare(other)?.is_eq()),
        })
    }

    /// Orders two numbers. Text takes the other side's kind, and two texts are both doubles.
    pub(super) fn compare(self, other: Self) -> Result<Ordering, Mismatch> {
        match (self.as_kind_of(other)?, other.as_kind_of(self)?) {
            (Self::Int(left), Self::Int(right)) => Ok(left.cmp(&right)),
            (Self::Long(left), Self::Long(right)) => Ok(left.cmp(&right)),
            // As in Java, NaN is above everything and -0.0 is below 0.0.
            (Self::Double(left), Self::Double(right)) => Ok(left.total_cmp(&right)),
            _ => Err(Mismatch),
        }
    }

    fn as_kind_of(self, other: Self) -> Result<Self, Mismatch> {
        let converted = match (self, other) {
            (Self::Text(text), Self::Int(_)) => text.parse().ok().map(Self::Int),
            (Self::Text(text), Self::Long(_)) => text.parse().ok().map(Self::Long),
            (Self::Text(text), _) => java_double(text).map(Self::Double),
            (Self::Int(number), Self::Long(_)) => Some(Self::Long(number.into())),
            (Self::Int(number), Self::Double(_)) => Some(Self::Double(number.into())),
            (Self::Long(number), Self::Double(_)) => Some(Self::Double(number as f64)),
            _ => Some(self),
        };
        converted.ok_or(Mismatch)
    }
}

/// `Double.valueOf`, less its hexadecimal form.
fn java_double(text: &str) -> Option<f64> {
    let text = text.trim_matches(|c| c <= ' ');
    match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" => Some(f64::NAN.abs()),
        "Infinity" => text.parse().ok(),
        unsigned if unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') => text
            .strip_suffix(['d', 'D', 'f', 'F'])
            .unwrap_or(text)
            .parse()
            .ok(),
        _ => None,
    }
}
