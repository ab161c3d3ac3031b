//! The kernel, and what it allows the process.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Check, Needs, Verdict, ok_or_warn};
use crate::Root;

pub(super) fn kernel(root: &Root) -> Check {
    let judge = |release: String| {
        let mut numbers = release.split(|c: char| !c.is_ascii_digit());
        let version: [u32; 2] = [numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?];
        Some((ok_or_warn(version >= [5, 14]), release))
    };
    let reason = "Before Linux 5.11 the broker runs on plain threads, and not on io_uring. From 5.14 \
         io_uring's workers can be kept off the shards' CPUs.";
    Check::new("kernel", "5.14 or later", reason)
        .found(root.read("proc/sys/kernel/osrelease").and_then(judge))
}

pub(super) fn limits(root: &Root, needs: &Needs) -> [Check; 2] {
    let holder = lock_holder(root, needs.lock);
    let table = root.read(format!(
        "proc/{}/limits",
        holder.as_deref().unwrap_or("self")
    ));
    let whose = holder.map_or("this shell".into(), |pid| format!("process {pid}"));
    // Column 0 is the soft limit, and 1 the hard one.
    let judge = |row: &str, column: usize, wanted: u64, show: fn(u64) -> String| {
        let mut cells = table
            .as_ref()?
            .lines()
            .find_map(|line| line.strip_prefix(row))?
            .split_whitespace();
        Some(match cells.nth(column)? {
            "unlimited" => (Verdict::Ok, "unlimited".into()),
            limit => limit
                .parse()
                .map(|limit| (ok_or_warn(limit >= wanted), show(limit)))
                .ok()?,
        })
    };
    let size = |bytes: u64| match bytes.is_multiple_of(1 << 20) {
        true => format!("{} MiB", bytes >> 20),
        false => format!("{} KiB", bytes >> 10),
    };
    let memlock = Check::new(
        "memlock",
        format!("{} or more", size(needs.locked_bytes)),
        "Write buffers are locked in memory, within half of this limit. With less they are smaller, \
         or cost more CPU. Raise LimitMEMLOCK in the unit, or `ulimit -l`.",
    );
    let descriptors = Check::new(
        "descriptors",
        format!("{} or more", needs.descriptors),
        "Each connection takes one, up to the hard limit. Raise LimitNOFILE \
         in the unit, or `ulimit -Hn`.",
    );
    [
        memlock.found(judge("Max locked memory", 0, needs.locked_bytes, size)),
        descriptors.found(judge("Max open files", 1, needs.descriptors, |count| {
            count.to_string()
        })),
    ]
    .map(|check| check.of(Some(&whose)))
}

/// The id of the process that has the file locked.
fn lock_holder(root: &Root, lock: &Path) -> Option<String> {
    let stat = lock.metadata().ok()?;
    let (major, minor) = (rustix::fs::major(stat.dev()), rustix::fs::minor(stat.dev()));
    let file = format!("{major:02x}:{minor:02x}:{}", stat.ino());
    root.read("proc/locks")?.lines().find_map(|line| {
        let [_, _, _, mode, pid, locked] =
            *Vec::from_iter(line.split_whitespace()).first_chunk()?;
        (mode == "WRITE" && locked == file).then(|| pid.to_owned())
    })
}
