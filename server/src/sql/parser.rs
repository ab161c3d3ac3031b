//! The grammar, and the checks that a filter means what it says. From loosest to tightest:
//!
//! ```text
//! or         = and {OR and}
//! and        = equality {AND equality}
//! equality   = comparison {(= | <>) comparison | IS [NOT] NULL}
//! comparison = unary {(< | <= | > | >=) unary | [NOT] predicate}
//! predicate  = BETWEEN unary AND unary | IN (string {, string})
//!            | (CONTAINS | STARTSWITH | ENDSWITH) string
//! unary      = (+ | - | NOT) unary | literal | name | (or)
//! ```

use super::lexer::{Lexer, Token};
use super::node::{Junction, Node, Relation, Search};
use super::value::Value;
use super::{Fault, Located};

/// Bounds the recursion of parsing, evaluating and dropping. AND and OR chains are flat.
pub(super) const DEPTH_MAX: usize = 64;

type Parsed<T> = Result<T, Located>;

pub(super) fn parse(text: &str) -> Parsed<Node> {
    let mut lexer = Lexer::new(text);
    let (token, at) = lexer.next_token()?;
    let mut parser = Parser {
        lexer,
        token,
        at,
        depth: 0,
    };
    let whole = parser.or()?;
    match parser.token {
        Token::End => Ok(whole.into_condition()?.node),
        Token::Fixed(")") => Err(Fault::StrayParenthesis.at(parser.at)),
        _ => Err(Fault::Expected("AND, OR or the end").at(parser.at)),
    }
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    /// The next token, and where it starts.
    token: Token<'a>,
    at: usize,
    /// Parentheses and prefix operators that are open.
    depth: usize,
}

impl Parser<'_> {
    fn or(&mut self) -> Parsed<Term> {
        self.chain("OR", Junction::Or, Self::and)
    }

    fn and(&mut self) -> Parsed<Term> {
        self.chain("AND", Junction::And, Self::equality)
    }

    fn chain(
        &mut self,
        keyword: &'static str,
        junction: Junction,
        operand: fn(&mut Self) -> Parsed<Term>,
    ) -> Parsed<Term> {
        let first = operand(self)?;
        if self.token != Token::Fixed(keyword) {
            return Ok(first);
        }
        let Term {
            node,
            at,
            mut height,
        } = first.into_condition()?;
        let mut nodes = vec![node];
        while self.accept(keyword)? {
            let next = operand(self)?.into_condition()?;
            height = height.max(next.height);
            nodes.push(next.node);
        }
        Term::above(height, at, Node::Chain(junction, nodes))
    }

    fn equality(&mut self) -> Parsed<Term> {
        let mut left = self.comparison()?;
        loop {
            left = if self.accept("=")? {
                equal(left, self.comparison()?)?
            } else if self.accept("<>")? {
                equal(left, self.comparison()?)?.wrap(Node::Not)?
            } else if self.accept("IS")? {
                let negated = self.accept("NOT")?;
                self.expect("NULL", "NULL or NOT NULL after IS; compare values with =")?;
                let is_null = left.into_unquoted()?.wrap(Node::IsNull)?;
                if negated {
                    is_null.wrap(Node::Not)?
                } else {
                    is_null
                }
            } else {
                return Ok(left);
            };
        }
    }

    fn comparison(&mut self) -> Parsed<Term> {
        let mut left = self.unary()?;
        loop {
            let negated = self.accept("NOT")?;
            left = match (self.token, negated) {
                (Token::Fixed("<"), false) => self.order(left, Relation::Below)?,
                (Token::Fixed("<="), false) => self.order(left, Relation::AtMost)?,
                (Token::Fixed(">"), false) => self.order(left, Relation::Above)?,
                (Token::Fixed(">="), false) => self.order(left, Relation::AtLeast)?,
                (Token::Fixed("BETWEEN"), _) => self.between(left, negated)?,
                (Token::Fixed("IN"), _) => self.membership(left, negated)?,
                (Token::Fixed("CONTAINS"), _) => self.search(left, Search::Anywhere, negated)?,
                (Token::Fixed("STARTSWITH"), _) => self.search(left, Search::Start, negated)?,
                (Token::Fixed("ENDSWITH"), _) => self.search(left, Search::End, negated)?,
                (Token::Name(word), _) if word.eq_ignore_ascii_case("LIKE") => {
                    return Err(Fault::Like.at(self.at));
                }
                (Token::Fixed("=" | "<>" | "IS" | "AND" | "OR" | ")") | Token::End, false) => {
                    return Ok(left);
                }
                (Token::Fixed("+" | "-"), false) => return Err(Fault::Arithmetic.at(self.at)),
                (_, false) => {
                    return Err(Fault::Expected("an operator, such as =, AND or OR").at(self.at));
                }
                (_, true) => {
                    let wanted = "BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH after NOT";
                    return Err(Fault::Expected(wanted).at(self.at));
                }
            };
        }
    }

    fn order(&mut self, left: Term, relation: Relation) -> Parsed<Term> {
        self.advance()?;
        let (left, right) = (left.into_ordered()?, self.unary()?.into_ordered()?);
        let node = Node::Order(relation, Box::new([left.node, right.node]));
        Term::above(left.height.max(right.height), left.at, node)
    }

    fn between(&mut self, value: Term, negated: bool) -> Parsed<Term> {
        self.advance()?;
        let (value, low) = (value.into_ordered()?, self.unary()?.into_ordered()?);
        self.expect("AND", "AND, then the upper bound of BETWEEN")?;
        let high = self.unary()?.into_ordered()?;
        if let (Node::Constant(from), Node::Constant(to)) = (&low.node, &high.node)
            && to.compare(*from).is_some_and(|order| order.is_lt())
        {
            return Err(Fault::BoundsReversed.at(low.at));
        }
        let height = value.height.max(low.height).max(high.height);
        let operands = Box::new([value.node, low.node, high.node]);
        Term::above(height, value.at, Node::Between { operands, negated })
    }

    fn membership(&mut self, left: Term, negated: bool) -> Parsed<Term> {
        let (name, at) = left.into_name()?;
        self.advance()?;
        self.expect("(", "a list in parentheses after IN, such as ('a', 'b')")?;
        let mut sorted = vec![self.string()?];
        while self.accept(",")? {
            sorted.push(self.string()?);
        }
        self.expect(")", "a comma, or ) to close the list")?;
        sorted.sort_unstable();
        let node = Node::In {
            name,
            sorted,
            negated,
        };
        Term::above(0, at, node)
    }

    fn search(&mut self, left: Term, place: Search, negated: bool) -> Parsed<Term> {
        let (name, at) = left.into_name()?;
        self.advance()?;
        if self.token == Token::Quoted("") {
            return Err(Fault::EmptySearch.at(self.at));
        }
        let node = Node::Search {
            name,
            place,
            needle: self.string()?,
            negated,
        };
        Term::above(0, at, node)
    }

    fn unary(&mut self) -> Parsed<Term> {
        let (token, at) = (self.token, self.at);
        let Token::Fixed(opener @ ("(" | "+" | "-" | "NOT")) = token else {
            let node = leaf(token).map_err(|fault| fault.at(at))?;
            self.advance()?;
            return Ok(Term {
                node,
                at,
                height: 0,
            });
        };
        if self.depth == DEPTH_MAX {
            return Err(Fault::TooDeep.at(at));
        }
        self.depth += 1;
        self.advance()?;
        let term = match opener {
            "+" => self.unary()?,
            "-" => {
                let term = self.unary()?;
                // A literal is unsigned, so this cannot overflow.
                let node = Node::Constant(match term.node {
                    Node::Constant(Value::Integer(number)) => Value::Integer(-number),
                    Node::Constant(Value::Double(number)) => Value::Double(-number),
                    _ => return Err(Fault::Arithmetic.at(at)),
                });
                Term { node, ..term }
            }
            "NOT" => self.unary()?.into_condition()?.wrap(Node::Not)?,
            _ => {
                let inner = self.or()?;
                self.expect(")", "an operator, or ) to close the parenthesis")?;
                inner
            }
        };
        self.depth -= 1;
        Ok(Term { at, ..term })
    }

    fn string(&mut self) -> Parsed<Box<str>> {
        let Token::Quoted(text) = self.token else {
            return Err(Fault::Expected("a string in single quotes").at(self.at));
        };
        self.advance()?;
        Ok(unquote(text))
    }

    fn advance(&mut self) -> Parsed<()> {
        (self.token, self.at) = self.lexer.next_token()?;
        Ok(())
    }

    fn accept(&mut self, fixed: &'static str) -> Parsed<bool> {
        let found = self.token == Token::Fixed(fixed);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expect(&mut self, fixed: &'static str, wanted: &'static str) -> Parsed<()> {
        if self.accept(fixed)? {
            Ok(())
        } else {
            Err(Fault::Expected(wanted).at(self.at))
        }
    }
}

fn leaf(token: Token) -> Result<Node, Fault> {
    Ok(match token {
        Token::Name(name) => Node::Property(name.into()),
        Token::Quoted(text) => Node::Text(unquote(text)),
        Token::Integer(digits) => {
            let number: i64 = digits.parse().map_err(|_| Fault::IntegerRange)?;
            Node::Constant(Value::Integer(number.into()))
        }
        Token::Decimal(text) => {
            let number = text
                .parse()
                .ok()
                .filter(|n: &f64| n.is_finite() && *n > 0.0);
            Node::Constant(Value::Double(number.ok_or(Fault::DecimalRange)?))
        }
        Token::Fixed("TRUE") => Node::Constant(Value::Bool(true)),
        Token::Fixed("FALSE") => Node::Constant(Value::Bool(false)),
        Token::Fixed("NULL") => Node::Constant(Value::Null),
        Token::Fixed(_) | Token::End => {
            return Err(Fault::Expected(
                "a property's name, a number or a quoted string",
            ));
        }
    })
}

fn unquote(text: &str) -> Box<str> {
    text.replace("''", "'").into()
}

fn equal(left: Term, right: Term) -> Parsed<Term> {
    match (&left.node, &right.node) {
        (Node::Constant(Value::Null), _) => Err(Fault::EqualsNull.at(left.at)),
        (_, Node::Constant(Value::Null)) => Err(Fault::EqualsNull.at(right.at)),
        (condition, value) | (value, condition) if condition.is_condition() && value.is_datum() => {
            Err(Fault::BooleanEqualsOther.at(right.at))
        }
        // Generated filters begin with 'x' = 'x'.
        (Node::Text(one), Node::Text(other)) if one == other => {
            Term::above(0, left.at, Node::Constant(Value::Bool(true)))
        }
        (Node::Text(_), other) if other.is_datum() => Err(Fault::QuotedName.at(left.at)),
        _ => {
            let node = Node::Equal(Box::new([left.node, right.node]));
            Term::above(left.height.max(right.height), left.at, node)
        }
    }
}

/// A node, with what the checks need to know of it.
struct Term {
    node: Node,
    /// Where its text starts.
    at: usize,
    /// The levels below it. `a = b = c` grows the tree with no parentheses.
    height: usize,
}

impl Term {
    fn above(children_height: usize, at: usize, node: Node) -> Parsed<Self> {
        if children_height == DEPTH_MAX {
            return Err(Fault::TooDeep.at(at));
        }
        Ok(Self {
            node,
            at,
            height: children_height + 1,
        })
    }

    fn wrap(self, parent: impl FnOnce(Box<Node>) -> Node) -> Parsed<Self> {
        Self::above(self.height, self.at, parent(Box::new(self.node)))
    }

    fn into_condition(self) -> Parsed<Self> {
        match self.node {
            Node::Property(_) => Err(Fault::BareProperty.at(self.at)),
            _ if self.node.is_condition() => Ok(self),
            _ => Err(Fault::NotACondition.at(self.at)),
        }
    }

    /// Also says where the name starts.
    fn into_name(self) -> Parsed<(Box<str>, usize)> {
        match self.node {
            Node::Property(name) => Ok((name, self.at)),
            _ => Err(Fault::PropertyNeeded.at(self.at)),
        }
    }

    fn into_unquoted(self) -> Parsed<Self> {
        match self.node {
            Node::Text(_) => Err(Fault::QuotedName.at(self.at)),
            _ => Ok(self),
        }
    }

    fn into_ordered(self) -> Parsed<Self> {
        if self.node.is_condition() || matches!(self.node, Node::Text(_)) {
            return Err(Fault::Unordered.at(self.at));
        }
        Ok(self)
    }
}
