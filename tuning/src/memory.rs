//! How much memory this process may use.

use std::path::Path;

use crate::Root;

/// The host's memory, or the lowest limit among the process's cgroups.
pub fn memory_bytes() -> u64 {
    memory_bytes_under(&Root::host())
}

fn memory_bytes_under(root: &Root) -> u64 {
    let meminfo = root.read("proc/meminfo").unwrap_or_default();
    let host = meminfo.lines().find_map(|line| {
        let kib = line.strip_prefix("MemTotal:")?.split_whitespace().next()?;
        Some(kib.parse::<u64>().ok()? << 10)
    });
    let groups = root.read("proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (hierarchy, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group| {
            root.read(Path::new(hierarchy).join(group).join(file))?
                .parse()
                .ok()
        };
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.chain(host).min().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::Machine;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let machine = Machine::new();
        machine
            .write("proc/meminfo", "MemTotal:  4096 kB")
            .write("proc/self/cgroup", "4:memory:/c\n0::/a/b")
            .write("sys/fs/cgroup/a/b/memory.max", "max");
        assert_eq!(memory_bytes_under(&machine.root), 4 << 20);
        machine.write("sys/fs/cgroup/a/memory.max", "2097152");
        assert_eq!(memory_bytes_under(&machine.root), 2 << 20);
        machine.write("sys/fs/cgroup/memory/c/memory.limit_in_bytes", "1048576");
        assert_eq!(memory_bytes_under(&machine.root), 1 << 20);
    }
}
