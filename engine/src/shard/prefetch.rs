//! Has the processor fetch a record's memory early, since its copy would begin with a wait for that.

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code)]
pub(super) fn prefetch(start: *const u8, len: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

    // The processor follows a longer record by itself.
    const MAX_BYTES: usize = 2 << 10;
    const CACHE_LINE_BYTES: usize = 64;
    for at in (0..len.min(MAX_BYTES)).step_by(CACHE_LINE_BYTES) {
        // SAFETY: A prefetch changes nothing that the program can see, and no address makes it fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(at).cast()) };
    }
}

/// Stable Rust has no such instruction for other processors.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn prefetch(_: *const u8, _: usize) {}
