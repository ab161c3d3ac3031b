//! How fastjson, RocketMQ's JSON library, makes what it finds fit what it expects. Clients in other
//! languages were written against that, so headers and bodies both go through these rules.

/// Whether a word without quotes stands for no value.
#[inline]
pub fn is_null(word: &str) -> bool {
    matches!(word, "null" | "NULL" | "undefined" | "NaN")
}

/// Whether this text stands for no value where a number, a boolean or an object is expected.
#[inline]
pub fn is_blank(text: &str) -> bool {
    text.is_empty() || is_null(text)
}

/// A fraction is cut off.
pub fn integer(text: &str) -> Option<i128> {
    let exact = text.parse().or_else(|_| digits(text).parse());
    exact.ok().or_else(|| Some(float(text)? as i128))
}

pub fn float(text: &str) -> Option<f64> {
    match text {
        "true" => Some(1.0),
        "false" => Some(0.0),
        _ => digits(text).parse().ok().filter(|it: &f64| it.is_finite()),
    }
}

/// Without commas between thousands, and without the letter that gives a Java literal its type.
fn digits(text: &str) -> String {
    let number = text.strip_suffix(['L', 'S', 'B', 'F', 'D']);
    number.unwrap_or(text).replace(',', "")
}

pub fn boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 3]| words.iter().any(|it| it.eq_ignore_ascii_case(text));
    match (is_any(["true", "t", "y"]), is_any(["false", "f", "n"])) {
        (false, false) => integer(text).map(|number| number == 1),
        (is_true, _) => Some(is_true),
    }
}

/// Whether `key` names the member `name`, whatever its case, its `_` and `-`, and a leading `is`.
pub fn is_key_of(name: &str, key: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        let kept = text.bytes().filter(|byte| !matches!(byte, b'_' | b'-'));
        kept.map(|byte| byte.to_ascii_lowercase())
    }
    let is_alike = |key| letters(name).eq(letters(key));
    is_alike(key) || key.strip_prefix("is").is_some_and(is_alike)
}
