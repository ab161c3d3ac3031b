//! Turns what a consumer asks for into a filter for the engine.

use ullage_engine::Filter;
use ullage_engine::record::properties::tag_hash;
use ullage_protocol::response::SUBSCRIPTION_PARSE_FAILED;

use super::refused::{Refused, quote};

const MAX_TAGS: usize = 1024;

/// Tags are matched by hash alone. Clients compare the text again.
pub(super) fn compile(kind: &str, expression: &str) -> Result<Filter, Refused> {
    let refuse = |remark: String| Err(Refused::new(SUBSCRIPTION_PARSE_FAILED, remark));
    if !matches!(kind, "" | "TAG") {
        return refuse(format!(
            "there are no filters of type {}; use TAG",
            quote(kind)
        ));
    }
    if matches!(expression.trim(), "" | "*") {
        return Ok(Filter::All);
    }
    let tags = expression
        .split("||")
        .map(str::trim)
        .filter(|tag| !tag.is_empty());
    let hashes: Vec<i32> = tags.take(MAX_TAGS + 1).map(tag_hash).collect();
    if !(1..=MAX_TAGS).contains(&hashes.len()) {
        return refuse(format!(
            "{} is no filter; give *, or 1 to {MAX_TAGS} tags between ||",
            quote(expression)
        ));
    }
    Ok(Filter::TagHashes(hashes.into()))
}
