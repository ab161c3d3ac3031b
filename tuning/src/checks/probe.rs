//! Times a few durable appends, made as the log makes them.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::{Errno, ReadWriteFlags};

use super::{Check, Verdict, ok_or_warn};
use crate::storage;

const BLOCK_BYTES: usize = 4096;
const WRITES_MAX: usize = 1000;
const TIME_MAX: Duration = Duration::from_secs(1);
const MEDIAN_WANTED: Duration = Duration::from_millis(1);
const P99_WANTED: Duration = Duration::from_millis(10);

#[repr(align(4096))]
struct Block([u8; BLOCK_BYTES]);

/// Writes up to 4 MiB for up to a second, to a file without a name in `store` or above it.
pub fn durable_writes(store: &Path) -> Check {
    let check = Check::new(
        "durable write",
        format!("median {MEDIAN_WANTED:?}, p99 {P99_WANTED:?}"),
        "Under SYNC_FLUSH every send waits for one such write, so no send is faster. Run this as a \
         user who may write to the store.",
    );
    check.found(Some(match time_writes(store) {
        Ok(times) => judge(times),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            (Verdict::Unknown, error.to_string())
        }
        Err(error) => (Verdict::Fail, error.to_string()),
    }))
}

/// Makes a file without a name in `store`, or above it if that does not exist yet.
pub fn scratch_file(store: &Path) -> io::Result<File> {
    tempfile::tempfile_in(storage::nearest_existing(store))
}

/// Returns at least one time. Like the log, it does without what the file system lacks.
fn time_writes(store: &Path) -> io::Result<Vec<Duration>> {
    let file = scratch_file(store)?;
    let len = (WRITES_MAX * BLOCK_BYTES) as u64;
    for outcome in [
        rustix::fs::fcntl_setfl(&file, OFlags::DIRECT),
        rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, len),
    ] {
        if !matches!(outcome, Err(Errno::INVAL | Errno::OPNOTSUPP)) {
            outcome?;
        }
    }
    file.sync_all()?;
    // A virtual disk may skip zeros, so the block holds other bytes.
    let block = Block(std::array::from_fn(|at| (at * 167 % 251) as u8));
    let (start, mut times) = (Instant::now(), Vec::new());
    loop {
        let (before, at) = (Instant::now(), times.len() * BLOCK_BYTES);
        rustix::io::pwritev2(
            &file,
            &[IoSlice::new(&block.0)],
            at as u64,
            ReadWriteFlags::DSYNC,
        )?;
        times.push(before.elapsed());
        if times.len() == WRITES_MAX || start.elapsed() > TIME_MAX {
            return Ok(times);
        }
    }
}

fn judge(mut times: Vec<Duration>) -> (Verdict, String) {
    times.sort_unstable();
    let [median, p99] = [50, 99].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    let verdict = ok_or_warn(median <= MEDIAN_WANTED && p99 <= P99_WANTED);
    (
        verdict,
        format!("median {median:.1?}, p99 {p99:.1?}, of {}", times.len()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_middle_or_a_slow_tail_is_a_warning() {
        let judged = |fast: usize, slow: usize, slow_millis| {
            let mut times = vec![Duration::from_millis(slow_millis); slow];
            times.extend(vec![Duration::from_micros(200); fast]);
            judge(times)
        };
        assert_eq!(
            judged(99, 1, 50),
            (Verdict::Ok, "median 200.0µs, p99 200.0µs, of 100".into())
        );
        assert_eq!(judged(98, 2, 50).0, Verdict::Warn);
        assert_eq!(judged(0, 1, 2).0, Verdict::Warn);
    }
}
