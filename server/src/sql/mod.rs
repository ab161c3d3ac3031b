//! RocketMQ's SQL92 filter on message properties.
//!
//! Clients do not check this filter again, so it decides which messages an application sees. An
//! accepted filter takes every message that RocketMQ 5.3.3 takes. One that RocketMQ would read as
//! something other than was written is refused; docs/messages.md lists those.

mod lexer;
mod node;
mod parser;
#[cfg(test)]
mod tests;
mod value;

use node::Node;

/// Bounds the work done for each message.
const BYTES_MAX: usize = 32 * 1024;

/// A compiled filter.
#[derive(Debug)]
pub(crate) struct Expression(Node);

impl Expression {
    pub(crate) fn parse(text: &str) -> Result<Self, SqlError> {
        let parsed = match text.len() {
            0..=BYTES_MAX => parser::parse(text),
            _ => Err(Fault::TooLong.at(text.floor_char_boundary(BYTES_MAX))),
        };
        parsed.map(Self).map_err(|Located { at, fault }| SqlError {
            position: text[..at].chars().count() + 1,
            fault,
        })
    }

    /// Whether the filter is true of a message. Unknown is no match.
    pub(crate) fn matches<'m>(&self, property: impl Fn(&str) -> Option<&'m str>) -> bool {
        self.0.truth(&|name| property(name)) == Some(true)
    }
}

/// Why an expression was refused. Its text is fit for a log or a terminal.
#[derive(Debug, thiserror::Error)]
#[error("bad SQL92 filter at character {position}: {fault}")]
pub(crate) struct SqlError {
    position: usize,
    fault: Fault,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Fault {
    #[error("it is longer than {BYTES_MAX} bytes; shorten it, for example with IN")]
    TooLong,
    #[error(
        "it nests more than {} deep; join conditions with plain AND and OR",
        parser::DEPTH_MAX
    )]
    TooDeep,
    #[error("{0:?} has no meaning here; {cure}", cure = cure_for(*.0))]
    Character(char),
    #[error("this string never ends; close it with ', and write '' for a quote inside it")]
    OpenString,
    #[error("this comment never ends; close it with */")]
    OpenComment,
    #[error("this integer does not fit in 64 bits; add .0 to it, or compare it as a string")]
    IntegerRange,
    #[error("a decimal must be above zero and below 1.8E308; write zero as 0")]
    DecimalRange,
    #[error("an integer has no leading zeros; drop them, or put it in quotes to compare text")]
    LeadingZero,
    #[error("there is no LIKE; write STARTSWITH, ENDSWITH or CONTAINS, with no wildcard")]
    Like,
    #[error("there is no arithmetic, and a name has no + or - in it; only a number takes a sign")]
    Arithmetic,
    #[error("this parenthesis closes nothing; remove it")]
    StrayParenthesis,
    #[error(
        "a property alone is never true; write name = TRUE or name IS NOT NULL, and put what \
         follows NOT in parentheses"
    )]
    BareProperty,
    #[error("this is a string, and not a property; write a property's name without quotes")]
    QuotedName,
    #[error("an empty string is never found; write name IS NOT NULL")]
    EmptySearch,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("this is a value, not a condition; compare it with something")]
    NotACondition,
    #[error(
        "only numbers have an order; drop the quotes around a number, write a range with BETWEEN, \
         and put what follows NOT in parentheses"
    )]
    Unordered,
    #[error("nothing equals NULL; write IS NULL or IS NOT NULL")]
    EqualsNull,
    #[error("a condition cannot equal a number or a string; join conditions with AND or OR")]
    BooleanEqualsOther,
    #[error("the first bound of BETWEEN is above the second; swap them")]
    BoundsReversed,
    #[error(
        "write a property's name here, without quotes; its NOT goes after it, as in name NOT IN (...)"
    )]
    PropertyNeeded,
}

fn cure_for(character: char) -> &'static str {
    match character {
        '!' => "write <> or NOT",
        '&' | '|' => "write AND or OR",
        '"' | '`' | '‘' | '“' => "put strings in plain single quotes, and names in none",
        '*' | '/' | '%' => "there is no arithmetic and no wildcard; TRUE matches everything",
        _ => "names are made of ASCII letters, digits, _ and $, and strings need single quotes",
    }
}

/// A fault and its byte offset.
struct Located {
    at: usize,
    fault: Fault,
}

impl Fault {
    fn at(self, at: usize) -> Located {
        Located { at, fault: self }
    }
}
