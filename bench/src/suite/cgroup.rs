//! Holds a broker, with its share of the page cache, to a limit of memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result};

const ROOT: &str = "/sys/fs/cgroup";

/// The group is removed when this is dropped, so its processes must have ended by then.
pub(super) struct Cgroup(pub PathBuf);

impl Cgroup {
    pub(super) fn limited_to(bytes: u64) -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        // In version 2, a group that has processes cannot give its children a limit.
        let (parent, limit) = match own.lines().find_map(|line| line.split_once(":memory:/")) {
            Some((_, own)) => (
                Path::new(ROOT).join("memory").join(own),
                "memory.limit_in_bytes",
            ),
            None => (ROOT.into(), "memory.max"),
        };
        let group = Self(parent.join(format!("ullage-bench.{}", process::id())));
        fs::create_dir(&group.0)
            .and_then(|()| fs::write(group.0.join(limit), bytes.to_string()))
            .with_context(|| {
                format!(
                    "cannot limit memory in {:?}; run as root, or give --no-memory-limit",
                    group.0
                )
            })?;
        Ok(group)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
