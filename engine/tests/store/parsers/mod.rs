//! What must hold of each stored format, whatever its bytes. The targets in fuzz/ run the same
//! checks; here they get seeded inputs.

mod index;
mod input;
mod log;
mod properties;
mod record;

pub(crate) use log::inspect;

/// Runs `check` on seeded inputs. Most of their bytes come from `common`, unless that is empty.
fn seeded(cases: u64, max_bytes: usize, common: &[u8], check: fn(&[u8])) {
    for seed in 0..cases {
        let mut random = fastrand::Rng::with_seed(seed);
        let input: Vec<u8> = (0..random.usize(..max_bytes))
            .map(|_| match random.choice(common) {
                Some(&byte) if random.u8(..8) > 0 => byte,
                _ => random.u8(..),
            })
            .collect();
        let passed = std::panic::catch_unwind(|| check(&input)).is_ok();
        assert!(passed, "seed {seed}: {}", input.escape_ascii());
    }
}

#[test]
fn any_properties_read_as_plain_splitting_reads_them() {
    seeded(5000, 40, b"\x01\x02ab ", properties::check);
}

#[test]
fn any_record_survives_a_copy_and_no_flipped_bit_passes() {
    seeded(5000, 300, b"\0\x01\x02#a", record::check);
}

#[test]
fn any_log_file_recovers_and_serves_only_what_it_holds() {
    seeded(400, 200, &[], log::check);
}

#[test]
fn no_index_makes_the_store_serve_damage() {
    seeded(400, 24, b"\0\x01\x02\x03", index::check);
}
