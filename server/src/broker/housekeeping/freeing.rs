//! Carries out the reclaimer's steps: through tokio-uring beside the io_uring backend, and through
//! the disk's blocking calls beside the threads.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::FallocateFlags;
use ullage_engine::disk::{self, Backend, Disk, DiskError, retry_delay, uring};
use ullage_engine::retention::Step;

/// It stays on the thread that made it.
pub(super) struct Freeing {
    disk: Arc<dyn Disk>,
    ring: Option<tokio_uring::Runtime>,
}

pub(super) enum Outcome {
    Done,
    /// Only removing the file can free its blocks.
    Unpunchable,
}

impl Freeing {
    pub(super) fn new(disk: Arc<dyn Disk>, backend: Backend) -> Self {
        let create = || tokio_uring::Runtime::new(tokio_uring::builder().entries(4));
        let ring = match (backend == Backend::Uring).then(|| uring::create_ring_with(create)) {
            None => None,
            Some(Ok(ring)) => {
                uring::confine_workers();
                Some(ring)
            }
            Some(Err(error)) => {
                tracing::warn!("space is freed without io_uring: {error}");
                None
            }
        };
        Self { disk, ring }
    }

    pub(super) fn perform(&self, step: &Step) -> disk::Result<Outcome> {
        match step {
            Step::PunchAndSync(path, range) => match retrying(|| self.punch(path, range)) {
                Err(error) if only_unlink_can_work(&error) => Ok(Outcome::Unpunchable),
                outcome => outcome,
            },
            Step::Unlink(path) => match retrying(|| self.remove(path)) {
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(Outcome::Done),
            },
        }
    }

    fn punch(&self, path: &Path, range: &Range<u64>) -> disk::Result<Outcome> {
        if self.disk.is_shared(path)? {
            return Ok(Outcome::Unpunchable);
        }
        match &self.ring {
            None => self.disk.punch(path, range.clone())?,
            Some(ring) => (ring.block_on(punch_and_sync(path, range)))
                .map_err(|cause| DiskError::new("free space in", path, cause))?,
        }
        Ok(Outcome::Done)
    }

    fn remove(&self, path: &Path) -> disk::Result<()> {
        match &self.ring {
            None => self.disk.remove(path),
            Some(ring) => (ring.block_on(tokio_uring::fs::remove_file(path)))
                .map_err(|cause| DiskError::new("remove", path, cause)),
        }
    }
}

/// Runs a step again while the kernel only puts it off, a bounded number of times.
fn retrying<T>(mut step: impl FnMut() -> disk::Result<T>) -> disk::Result<T> {
    let mut retries = 0;
    loop {
        let outcome = step();
        match outcome
            .as_ref()
            .err()
            .and_then(|it| retry_delay(it, retries))
        {
            Some(delay) => std::thread::sleep(delay),
            None => return outcome,
        }
        retries += 1;
    }
}

/// Punching can itself need a block, a writable file and a file system that has holes.
fn only_unlink_can_work(error: &DiskError) -> bool {
    error.is_not_found() || error.is_full() || error.is_forbidden() || error.is_unsupported()
}

async fn punch_and_sync(path: &Path, range: &Range<u64>) -> io::Result<()> {
    let file = tokio_uring::fs::OpenOptions::new()
        .write(true)
        .open(path)
        .await?;
    let mode = (FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE).bits() as i32;
    let outcome = match file
        .fallocate(range.start, range.end - range.start, mode)
        .await
    {
        Ok(()) => file.sync_all().await,
        failed => failed,
    };
    outcome.and(file.close().await)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rustix::io::Errno;
    use ullage_engine::disk::linux::LinuxDisk;

    use super::*;

    #[test]
    fn a_step_that_is_put_off_is_repeated_a_few_times_and_one_that_fails_is_not() {
        for (errors, expected) in [
            (vec![Errno::AGAIN, Errno::INTR, Errno::CANCELED], (true, 4)),
            (vec![Errno::INTR, Errno::IO], (false, 2)),
            (vec![Errno::AGAIN; 100], (false, 11)),
        ] {
            let mut tries = 0;
            let outcome = retrying(|| {
                tries += 1;
                let fail = |&errno| Err(DiskError::new("remove", Path::new("file"), errno));
                errors.get(tries - 1).map_or(Ok(()), fail)
            });
            assert_eq!((outcome.is_ok(), tries), expected);
        }
    }

    #[test]
    fn each_backend_punches_and_removes_a_file_and_spares_one_with_another_name() {
        for backend in [Backend::Uring, Backend::Threads] {
            let directory = tempfile::tempdir().unwrap();
            let freeing = Freeing::new(
                Arc::new(LinuxDisk::lock(directory.path()).unwrap()),
                backend,
            );
            let [file, hard, soft] = ["file", "hard", "soft"].map(|it| directory.path().join(it));
            let punch = |path: &Path| freeing.perform(&Step::PunchAndSync(path.into(), 4096..8192));
            fs::write(&file, [1; 8192]).unwrap();
            fs::hard_link(&file, &hard).unwrap();
            std::os::unix::fs::symlink(&file, &soft).unwrap();
            assert!(matches!(punch(&file), Ok(Outcome::Unpunchable)));
            for _also_when_it_is_gone in 0..2 {
                let removed = freeing.perform(&Step::Unlink(hard.clone()));
                assert!(matches!(removed, Ok(Outcome::Done)) && !hard.exists());
            }
            assert!(matches!(punch(&soft), Ok(Outcome::Unpunchable)));
            assert_eq!(fs::read(&file).unwrap(), [1; 8192]);

            assert!(matches!(punch(&file), Ok(Outcome::Done)));
            assert_eq!(fs::read(&file).unwrap(), [[1; 4096], [0; 4096]].concat());
        }
    }
}
