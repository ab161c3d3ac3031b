mod bodies;
mod client;
mod dialect;
mod frames;
mod headers;
mod messages;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(0x0011_A6E5),
        failure_persistence: None,
        ..ProptestConfig::with_cases(512)
    }
}

/// Text that is rich in what needs escaping.
fn text() -> impl Strategy<Value = String> {
    let special = prop::sample::select(&['"', '\\', '\u{1}', '\u{2}', '\n', 'é', '队', '🚀'][..]);
    let character = prop_oneof![4 => prop::char::range(' ', '~'), 2 => special, 1 => any::<char>()];
    prop::collection::vec(character, 0..24).prop_map(String::from_iter)
}

/// `valid` with a few bytes changed and perhaps its end cut off. Unlike random bytes, that gets
/// deep into a parser.
fn damaged(valid: &[u8]) -> impl Strategy<Value = Vec<u8>> + use<> {
    let valid = valid.to_vec();
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"\"\\{}[],:u0"[..])];
    let changes = prop::collection::vec((0..valid.len(), byte), 0..4);
    (changes, 0..valid.len() * 3).prop_map(move |(changes, length)| {
        let mut bytes = valid.clone();
        for (at, byte) in changes {
            bytes[at] = byte;
        }
        bytes.truncate(length);
        bytes
    })
}
