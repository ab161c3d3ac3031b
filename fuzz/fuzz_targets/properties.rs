//! A message's properties.

#![no_main]

#[path = "../../engine/tests/store/parsers/properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| properties::check(bytes));
