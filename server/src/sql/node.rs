//! The compiled tree and its evaluation, in three-valued logic.

use super::value::Value;

/// Looks up one of the message's properties.
type Properties<'p, 'a> = &'p dyn Fn(&str) -> Option<&'a str>;

/// `None` is SQL's unknown.
type Truth = Option<bool>;

#[derive(Debug)]
pub(super) enum Node {
    Constant(Value<'static>),
    Text(Box<str>),
    Property(Box<str>),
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
        name: Box<str>,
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
            Self::Text(_) | Self::Property(_) => false,
            _ => true,
        }
    }

    /// Whether it is a number or a string, written out.
    pub(super) fn is_datum(&self) -> bool {
        matches!(
            self,
            Self::Text(_) | Self::Constant(Value::Integer(_) | Value::Double(_))
        )
    }

    pub(super) fn truth<'a>(&'a self, properties: Properties<'_, 'a>) -> Truth {
        match self.value(properties) {
            Value::Bool(truth) => Some(truth),
            _ => None,
        }
    }

    fn value<'a>(&'a self, properties: Properties<'_, 'a>) -> Value<'a> {
        let value = |node: &'a Node| node.value(properties);
        let truth = match self {
            Self::Constant(value) => return *value,
            Self::Text(text) => return Value::Text(text),
            Self::Property(name) => return properties(name).map_or(Value::Null, Value::Text),
            Self::Not(operand) => operand.truth(properties).map(|truth| !truth),
            Self::Chain(junction, nodes) => {
                junction.join(nodes.iter().map(|node| node.truth(properties)))
            }
            Self::Equal(operands) => value(&operands[0]).equals(value(&operands[1])),
            Self::IsNull(operand) => value(operand).equals(Value::Null),
            Self::Order(relation, operands) => {
                relation.holds(value(&operands[0]), value(&operands[1]))
            }
            Self::Between { operands, negated } => {
                let [tested, low, high] = operands.each_ref().map(value);
                let sides = [
                    Relation::AtLeast.holds(tested, low),
                    Relation::AtMost.holds(tested, high),
                ];
                (Junction::And.join(sides.into_iter())).map(|within| within != *negated)
            }
            Self::In {
                name,
                sorted,
                negated,
            } => properties(name)
                .map(|text| sorted.binary_search_by(|item| (**item).cmp(text)).is_ok() != *negated),
            Self::Search {
                name,
                place,
                needle,
                negated,
            } => Some(properties(name).is_some_and(|text| place.finds(needle, text) != *negated)),
        };
        truth.map_or(Value::Null, Value::Bool)
    }
}

impl Junction {
    /// Evaluates from the left, up to the first operand that settles the answer.
    fn join(self, operands: impl Iterator<Item = Truth>) -> Truth {
        let settling = self == Self::Or;
        let mut answer = Some(!settling);
        for operand in operands {
            match operand {
                Some(truth) if truth == settling => return Some(settling),
                Some(_) => {}
                None => answer = None,
            }
        }
        answer
    }
}

impl Relation {
    fn holds<'a>(self, left: Value<'a>, right: Value<'a>) -> Truth {
        let order = left.compare(right)?;
        Some(match self {
            Self::Below => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::AtLeast => order.is_ge(),
            Self::Above => order.is_gt(),
        })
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
