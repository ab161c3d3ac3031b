//! The recovery scan of a log file.

#![no_main]

#[path = "../../engine/tests/store/parsers/input.rs"]
mod input;
#[path = "../../engine/tests/store/parsers/log.rs"]
mod log;
#[expect(dead_code, reason = "the target needs only a part of it")]
#[path = "../../engine/tests/store/parsers/record.rs"]
mod record;
#[expect(dead_code, reason = "the target needs only a part of it")]
#[path = "../../engine/tests/store/rig.rs"]
mod rig;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| log::check(bytes));
