//! A YAML document as a tree of text. A secret such as `00123456` must not become a number on the
//! way, and a fault must name its line without quoting it.

use std::collections::HashMap;
use std::rc::Rc;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const MAX_DEPTH: usize = 16;

pub(super) struct Node {
    pub(super) line: usize,
    kind: Kind,
}

enum Kind {
    Null,
    Text(String),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

#[derive(Debug)]
pub(super) struct Fault {
    pub(super) line: usize,
    pub(super) problem: String,
}

/// `None` if there is nothing but comments.
pub(super) fn parse(text: &str) -> Result<Option<Rc<Node>>, Fault> {
    let mut parser = Parser::new_from_str(text);
    let (mut anchors, mut open, mut items) = (HashMap::new(), Vec::new(), Vec::new());
    loop {
        let (event, at) = parser.next_token().map_err(|error| Fault {
            line: error.marker().line(),
            problem: format!("this is not YAML ({})", error.info().escape_debug()),
        })?;
        let fault = |problem: &str| Fault {
            line: at.line(),
            problem: problem.into(),
        };
        let (anchor, line, kind) = match event {
            Event::Scalar(text, TScalarStyle::Plain, anchor, _)
                if ["", "~", "null"].contains(&&*text) =>
            {
                (anchor, at.line(), Kind::Null)
            }
            Event::Scalar(text, _, anchor, _) => (anchor, at.line(), Kind::Text(text)),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _)
                if open.len() < MAX_DEPTH =>
            {
                open.push((anchor, at.line(), std::mem::take(&mut items)));
                continue;
            }
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                return Err(fault("this is nested too deeply"));
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let (anchor, line, outer) =
                    open.pop().ok_or_else(|| fault("this closes nothing"))?;
                let kind = if event == Event::SequenceEnd {
                    Kind::List
                } else {
                    Kind::Map
                };
                (anchor, line, kind(std::mem::replace(&mut items, outer)))
            }
            Event::Alias(anchor) => {
                items.push(Rc::clone(
                    anchors
                        .get(&anchor)
                        .ok_or_else(|| fault("an alias may not hold itself"))?,
                ));
                continue;
            }
            Event::DocumentStart if !items.is_empty() => {
                return Err(fault("a second document begins here; join the two"));
            }
            Event::StreamEnd => {
                return Ok(items.pop().filter(|root| !matches!(root.kind, Kind::Null)));
            }
            _ => continue,
        };
        let node = Rc::new(Node { line, kind });
        anchors.insert(anchor, Rc::clone(&node));
        items.push(node);
    }
}

impl Node {
    pub(super) fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault {
            line: self.line,
            problem: problem.into(),
        }
    }

    /// Empty if nothing was written, here and below.
    pub(super) fn text(&self) -> Result<&str, Fault> {
        match &self.kind {
            Kind::Null => Ok(""),
            Kind::Text(text) => Ok(text),
            _ => Err(self.fault("write one value here")),
        }
    }

    pub(super) fn list(&self) -> Result<&[Rc<Self>], Fault> {
        match &self.kind {
            Kind::Null => Ok(&[]),
            Kind::List(items) => Ok(items),
            _ => Err(self.fault("write a list here, with `- ` before each item")),
        }
    }

    pub(super) fn pairs(&self) -> Result<&[[Rc<Self>; 2]], Fault> {
        match &self.kind {
            Kind::Map(items) => Ok(items.as_chunks().0),
            _ => Err(self.fault("write `key: value` here, with a blank after the colon")),
        }
    }
}
