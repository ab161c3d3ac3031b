//! Values, and how two of different kinds compare. A property is text until it meets a number.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    /// Wider than a literal, so that a property just beyond 64 bits is not rounded onto one.
    Integer(i128),
    Double(f64),
    Text(&'a str),
}

impl Value<'_> {
    /// `None` is unknown. Unlike in SQL, a null on the right does not make it so.
    pub(super) fn equals(self, other: Self) -> Option<bool> {
        match (self, other) {
            (Self::Null, Self::Null) => Some(true),
            (Self::Null, _) => None,
            (_, Self::Null) => Some(false),
            (Self::Text(left), Self::Text(right)) => Some(left == right),
            (Self::Text(text), Self::Bool(truth)) | (Self::Bool(truth), Self::Text(text)) => {
                Some(text.eq_ignore_ascii_case("true") == truth)
            }
            (Self::Bool(left), Self::Bool(right)) => Some(left == right),
            _ => self.compare(other).map(Ordering::is_eq),
        }
    }

    /// Orders two numbers by value. `None` if either is no number.
    pub(super) fn compare(self, other: Self) -> Option<Ordering> {
        let has_integer = matches!(self, Self::Integer(_)) || matches!(other, Self::Integer(_));
        if !has_integer {
            // As in Java, NaN is above everything and -0.0 is below 0.0.
            return Some(self.double()?.total_cmp(&other.double()?));
        }
        match self.integer().zip(other.integer()) {
            Some((left, right)) => Some(left.cmp(&right)),
            None => self.decimal()?.partial_cmp(&other.decimal()?),
        }
    }

    fn integer(self) -> Option<i128> {
        match self {
            Self::Integer(number) => Some(number),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        }
    }

    /// Stricter than Java, to which a code such as `1F` would be 1.
    fn decimal(self) -> Option<f64> {
        match self {
            Self::Text(text) => text.parse().ok().filter(|number: &f64| number.is_finite()),
            _ => self.double(),
        }
    }

    fn double(self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(number as f64),
            Self::Double(number) => Some(number),
            Self::Text(text) => java_double(text),
            Self::Null | Self::Bool(_) => None,
        }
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
