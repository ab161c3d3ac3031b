//! Threads' CPU affinity masks.

use std::{fs, io};

use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

/// Restricts the calling thread to `cpus`. Threads that it starts afterwards inherit this.
pub fn pin_current_thread(cpus: &[usize]) -> io::Result<()> {
    Ok(sched_setaffinity(None, &mask_of(cpus)?)?)
}

/// The same for every thread that the process has now, as far as `/proc` lists them.
pub fn pin_process(cpus: &[usize]) -> io::Result<()> {
    let mask = mask_of(cpus)?;
    for task in fs::read_dir("/proc/self/task")
        .into_iter()
        .flatten()
        .flatten()
    {
        let id = task.file_name().to_str().and_then(|id| id.parse().ok());
        // It may have ended meanwhile.
        let _ = sched_setaffinity(id.and_then(Pid::from_raw), &mask);
    }
    pin_current_thread(cpus)
}

fn mask_of(cpus: &[usize]) -> io::Result<CpuSet> {
    let mut mask = CpuSet::new();
    for &cpu in cpus {
        if cpu >= CpuSet::MAX_CPU {
            let cause = format!("CPU {cpu} is beyond the {} of a mask", CpuSet::MAX_CPU);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        mask.set(cpu);
    }
    Ok(mask)
}

/// The CPUs that the calling thread may run on, in ascending order.
pub(crate) fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&cpu| mask.is_set(cpu))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pinning_narrows_only_the_calling_thread() {
        let before = allowed_cpus().unwrap();
        let last = *before.last().unwrap();
        let pinned = std::thread::spawn(move || {
            pin_current_thread(&[last]).unwrap();
            allowed_cpus().unwrap()
        });
        assert_eq!(pinned.join().unwrap(), [last]);
        assert_eq!(allowed_cpus().unwrap(), before);
    }

    #[test]
    fn an_impossible_mask_is_an_error() {
        assert!(pin_current_thread(&[]).is_err());
        assert!(pin_current_thread(&[usize::MAX]).is_err());
    }
}
