//! What a process on this host has used so far.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The user and system time that all of a process's threads have used, to a clock tick.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    let path = format!("/proc/{pid}/stat");
    let stat = fs::read(&path).with_context(|| format!("cannot read process {pid}'s CPU time"))?;
    let ticks = ticks(&String::from_utf8_lossy(&stat))
        .with_context(|| format!("{path} has an unknown format"))?;
    let ticks_per_second = rustix::param::clock_ticks_per_second();
    Ok(Duration::from_secs(ticks) / ticks_per_second as u32)
}

/// What a process has read from disks, and not from the page cache. `None` for another user's.
pub(crate) fn disk_read_bytes(pid: u32) -> Option<u64> {
    let counters = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    let mut lines = counters.lines();
    lines.find_map(|line| line.strip_prefix("read_bytes: ")?.parse().ok())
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
