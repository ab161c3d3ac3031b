//! SQL92 filters. The input is an expression, then a zero byte before each of the values of the
//! properties `a`, `b` and so on.

#![no_main]

#[path = "../../server/src/sql/mod.rs"]
mod sql;

use sql::Expression;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let text = input.split('\0').next().unwrap();
    let property = |name: &str| match name.as_bytes() {
        &[letter @ b'a'..=b'z'] => input.split('\0').nth(usize::from(letter - b'a') + 1),
        _ => None,
    };
    let outcome = |text: &str| Expression::parse(text).map(|it| it.matches(property));
    let matches = match outcome(text) {
        Ok(matches) => matches,
        Err(error) => return assert!(!error.to_string().contains(char::is_control)),
    };
    assert_eq!(outcome(&format!("/* */ {text} ")).unwrap(), matches);
    // Wrapping may pass the limits on depth and length. The line end closes a comment.
    if let Ok(wrapped) = outcome(&format!("({text}\n)")) {
        assert_eq!(wrapped, matches);
        let negated = outcome(&format!("NOT ({text}\n)"));
        assert!(!(matches && negated.is_ok_and(|negated| negated)));
    }
});
