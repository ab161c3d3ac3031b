//! The compiled tree and its evaluation, in three-valued logic.
//!
//! An error anywhere fails the whole filter, so it matters which operands are skipped.

use super::value::{Mismatch, Value};

/// Looks up one of the message's properties.
type Properties<'p, 'a> = &'p dyn Fn(&str) -> Option<&'a str>;

/// `None` is SQL's unknown.
type Truth = Result<Option<bool>, Mismatch>;

#[derive(Debug)]
pub(super) enum Node {
    Constant(Value<'static>),
    Text(Box<str>),
    Property(Box<str>),
    Negate(Box<Node>),
    Not(Box<Node>),
    Chain(Junction, Vec<Node>),
    Equal(Box<[Node; 2]>),
    IsNull(Box<Node>),
    Order(Relation, Box<[Node; 2]>),
    /// The value, then its two bounds.
    Between {
        operands: Box<[Node; 3]>,
        negated: bool,
    },
    In {
        name: Box<str>,
        sorted: Vec<Box<str>>,
        negated: bool,
    },
    Search {
        haystack: Box<Node>,
        place: Search,
        needle: Box<str>,
        negated: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Junction {
    And,
    Or,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Relation {
    Below,
    AtMost,
    AtLeast,
    Above,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Search {
    Anywhere,
    Start,
    End,
}

impl Node {
    /// Whether it can only be true, false or unknown.
    pub(super) fn is_condition(&self) -> bool {
        match self {
            Self::Constant(value) => matches!(value, Value::Bool(_) | Value::Null),
            Self::Text(_) | Self::Property(_) | Self::Negate(_) => false,
            _ => true,
        }
    }

    /// A bare property is false when present, even if it reads "true".
    pub(super) fn truth<'a>(&'a self, properties: Properties<'_, 'a>) -> Truth {
        Ok(match self.value(properties)? {
            Value::Null => None,
            value => Some(matches!(value, Value::Bool(true))),
        })
    }

    fn value<'a>(&'a self, properties: Properties<'_, 'a>) -> Result<Value<'a>, Mismatch> {
        let truth = match self {
            Self::Constant(value) => return Ok(*value),
            Self::Text(text) => return Ok(Value::Text(text)),
            Self::Property(name) => return Ok(properties(name).map_or(Value::Null, Value::Text)),
            Self::Negate(operand) => return Ok(operand.value(properties)?.negated()),
            Self::Not(operand) => operand.truth(properties)?.map(|truth| !truth),
            Self::Chain(junction, nodes) => {
                junction.join(nodes.iter().map(|node| node.truth(properties)))?
            }
            Self::Equal(operands) => operands[0]
                .value(properties)?
                .equals(operands[1].value(properties)?)?,
            Self::IsNull(operand) => operand.value(properties)?.equals(Value::Null)?,
            Self::Order(relation, operands) => {
                relation.holds(operands[0].value(properties)?, &operands[1], properties)?
            }
            Self::Between { operands, negated } => {
                let [value, bounds @ ..] = &**operands;
                let value = value.value(properties)?;
                let (junction, relations) = match negated {
                    false => (Junction::And, [Relation::AtLeast, Relation::AtMost]),
                    true => (Junction::Or, [Relation::Below, Relation::Above]),
                };
                let sides = relations.into_iter().zip(bounds);
                junction.join(sides.map(|(side, bound)| side.holds(value, bound, properties)))?
            }
            Self::In {
                name,
                sorted,
                negated,
            } => properties(name)
                .map(|text| sorted.binary_search_by(|item| (**item).cmp(text)).is_ok() != *negated),
            Self::Search {
                haystack,
                place,
                needle,
                negated,
            } => match haystack.value(properties)? {
                Value::Text(text) => Some(place.finds(needle, text) != *negated),
                _ => Some(false),
            },
        };
        Ok(truth.map_or(Value::Null, Value::Bool))
    }
}

impl Junction {
    /// Evaluates from the left, up to the first operand that settles the answer.
    fn join(self, operands: impl Iterator<Item = Truth>) -> Truth {
        let settling = self == Self::Or;
        let mut answer = Some(!settling);
        for operand in operands {
            match operand? {
                Some(truth) if truth == settling => return Ok(Some(settling)),
                Some(_) => {}
                None => answer = None,
            }
        }
        Ok(answer)
    }
}

impl Relation {
    fn holds<'a>(self, left: Value<'a>, right: &'a Node, properties: Properties<'_, 'a>) -> Truth {
        if matches!(left, Value::Null) {
            return Ok(None);
        }
        let order = match right.value(properties)? {
            Value::Null => return Ok(None),
            right => left.compare(right)?,
        };
        Ok(Some(match self {
            Self::Below => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::AtLeast => order.is_ge(),
            Self::Above => order.is_gt(),
        }))
    }
}

impl Search {
    fn finds(self, needle: &str, text: &str) -> bool {
        match self {
            Self::Anywhere => text.contains(needle),
            Self::Start => text.starts_with(needle),
            Self::End => text.ends_with(needle),
        }
    }
}
