//! One stored record.

#![no_main]

#[path = "../../engine/tests/store/parsers/input.rs"]
mod input;
#[path = "../../engine/tests/store/parsers/record.rs"]
mod record;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| record::check(bytes));
