//! What a process on this host has used so far.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The user and system time that all of a process's threads have used, to a clock tick.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    read_cpu_time(&format!("/proc/{pid}/stat"))
        .with_context(|| format!("cannot read process {pid}'s CPU time"))
}

pub(crate) fn thread_cpu_time(pid: u32, thread: u32) -> Result<Duration> {
    read_cpu_time(&format!("/proc/{pid}/task/{thread}/stat"))
}

fn read_cpu_time(path: &str) -> Result<Duration> {
    let stat = fs::read(path)?;
    let ticks = ticks(&String::from_utf8_lossy(&stat))
        .with_context(|| format!("{path} has an unknown format"))?;
    let ticks_per_second = rustix::param::clock_ticks_per_second();
    Ok(Duration::from_secs(ticks) / ticks_per_second as u32)
}

/// `read_bytes` or `write_bytes`, which count disks and not the page cache. `None` for another
/// user's process.
pub(crate) fn io_bytes(pid: u32, name: &str) -> Option<u64> {
    counter(pid, "io", name)
}

pub(crate) fn resident_mib(pid: u32) -> Result<f64> {
    memory_mib(pid, "VmRSS")
}

pub(crate) fn peak_mib(pid: u32) -> Result<f64> {
    memory_mib(pid, "VmHWM")
}

fn memory_mib(pid: u32, name: &str) -> Result<f64> {
    let kib = counter(pid, "status", name).with_context(|| format!("process {pid} has ended"))?;
    Ok(kib as f64 / 1024.0)
}

fn counter(pid: u32, file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

fn ticks(stat: &str) -> Option<u64> {
    // The command's name may hold anything, so count from the bracket that ends it.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(11);
    let mut next = || fields.next()?.parse::<u64>().ok();
    Some(next()? + next()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn adds_user_and_system_time_whatever_the_command_is_called() {
        let stat = "7 (a) 1 (b) S 1 7 7 0 -1 4194560 90 0 0 0 120 35 8 9 20 0 1 0 5";
        assert_eq!(super::ticks(stat), Some(155));
    }
}
