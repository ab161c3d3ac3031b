//! How much memory this process may use.

use std::fs;
use std::path::Path;

/// The host's memory, or the lowest limit among the process's cgroups.
pub fn memory_bytes() -> u64 {
    memory_bytes_under(Path::new("/"))
}

fn memory_bytes_under(root: &Path) -> u64 {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let host = read(Path::new("proc/meminfo")).lines().find_map(|line| {
        let kib: u64 = line
            .strip_prefix("MemTotal:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()?;
        Some(kib << 10)
    });
    let groups = read(Path::new("proc/self/cgroup"));
    let group = Path::new(
        groups
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .unwrap_or_default(),
    );
    let limits = group.ancestors().filter_map(|group| {
        read(&Path::new("sys/fs/cgroup").join(group).join("memory.max"))
            .trim()
            .parse()
            .ok()
    });
    limits.chain(host).min().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("proc/meminfo", "MemTotal:  4096 kB\n");
        write("proc/self/cgroup", "0::/a/b\n");
        write("sys/fs/cgroup/a/b/memory.max", "max\n");
        assert_eq!(memory_bytes_under(root.path()), 4 << 20);
        write("sys/fs/cgroup/a/memory.max", "1048576\n");
        assert_eq!(memory_bytes_under(root.path()), 1 << 20);
    }
}
