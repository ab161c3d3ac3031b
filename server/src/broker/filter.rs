//! Turns what a consumer asks for into a filter for the engine.

use std::collections::HashMap;
use std::sync::Arc;

use ullage_engine::Filter;
use ullage_engine::record::Record;
use ullage_engine::record::properties::{TAGS, tag_hash};

use crate::config::Features;
use crate::error::{ErrorKind, RequestError, quote};
use crate::sql::Expression;

const MAX_TAGS: usize = 1024;

/// What a group, or one member of it, subscribes to.
#[derive(Clone)]
pub(crate) struct Filters {
    pub(crate) is_broadcast: bool,
    pub(crate) by_topic: HashMap<Arc<str>, Subscribed, foldhash::fast::RandomState>,
}

#[derive(Clone)]
pub(crate) struct Subscribed {
    pub(crate) version: i64,
    /// A bad expression fails the pulls, where the application's log shows it.
    pub(crate) filter: Result<Filter, RequestError>,
}

/// A pop's filter. RocketMQ 5's clients take whatever they are given, so tags are compared here.
#[derive(Clone)]
pub(crate) struct Exact {
    pub(crate) coarse: Filter,
    tags: Option<Arc<str>>,
}

impl Exact {
    pub(crate) fn compile(
        kind: &str,
        expression: &str,
        features: &Features,
    ) -> Result<Self, RequestError> {
        let coarse = compile(kind, expression, features)?;
        let tags = matches!(coarse, Filter::TagHashes(_)).then(|| expression.into());
        Ok(Self { coarse, tags })
    }

    /// The record must have passed the coarse filter.
    pub(crate) fn admits(&self, record: &Record<'_>) -> bool {
        self.tags.as_ref().is_none_or(|expression| {
            let own = record.property(TAGS);
            tags(expression).any(|tag| Some(tag) == own)
        })
    }
}

fn tags(expression: &str) -> impl Iterator<Item = &str> {
    let parts = expression.split("||").map(str::trim);
    parts.filter(|tag| !tag.is_empty())
}

/// Tags are matched by hash alone, and clients compare the text again. SQL92 is exact.
pub(crate) fn compile(
    kind: &str,
    expression: &str,
    features: &Features,
) -> Result<Filter, RequestError> {
    let refuse = |remark: String| Err(RequestError::new(ErrorKind::BadFilter, remark));
    match kind {
        "" | "TAG" => {}
        "SQL92" if !features.sql_filters => {
            return Err(RequestError::failed(
                "SQL92 filters are off; set enablePropertyFilter=true",
            ));
        }
        "SQL92" => {
            return match Expression::parse(expression) {
                Ok(sql) => Ok(Filter::Content(Arc::new(move |record| {
                    sql.matches(|name| record.property(name))
                }))),
                Err(error) => refuse(error.to_string()),
            };
        }
        _ => {
            return refuse(format!(
                "there are no filters of type {}; use TAG or SQL92",
                quote(kind)
            ));
        }
    }
    if matches!(expression.trim(), "" | "*") {
        return Ok(Filter::All);
    }
    let hashes: Vec<i32> = tags(expression).take(MAX_TAGS + 1).map(tag_hash).collect();
    if !(1..=MAX_TAGS).contains(&hashes.len()) {
        return refuse(format!(
            "{} is no filter; give *, or 1 to {MAX_TAGS} tags between ||",
            quote(expression)
        ));
    }
    Ok(Filter::TagHashes(hashes.into()))
}
