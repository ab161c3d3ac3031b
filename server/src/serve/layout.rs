//! How the broker fits itself to the host: its shards, their CPUs and their memory.

use std::time::Duration;

use anyhow::{Context, ensure};
use ullage_engine::Options;
use ullage_tuning::Placement;

use crate::broker::budget::Budget;
use crate::config::Settings;

/// A shard needs no more to work at full speed. By default it gets less on a host where this would
/// take more than a quarter of the memory.
const WORKING_BYTES: u64 = 320 << 20;
const MIN_SHARD_MEMORY_BYTES: u64 = 4 << 20;

pub(crate) struct Layout {
    pub(crate) placement: Placement,
    share: Share,
}

/// This is one shard's part of `memoryBudget`.
#[derive(Debug, PartialEq)]
struct Share {
    working_bytes: u64,
    /// This holds older records for groups that are behind, and the kernel can take it back.
    backlog_bytes: u64,
}

impl Share {
    fn of_budget(bytes: u64) -> Self {
        Self::split(bytes, bytes.min(WORKING_BYTES).max(bytes / 4))
    }

    /// `host_bytes` is the shard's part of all that the host or the cgroup allows.
    fn by_default(host_bytes: u64) -> Self {
        let working_bytes = (host_bytes / 4).clamp(MIN_SHARD_MEMORY_BYTES, WORKING_BYTES);
        Self::split(host_bytes / 2, working_bytes)
    }

    fn split(bytes: u64, working_bytes: u64) -> Self {
        Self {
            working_bytes,
            backlog_bytes: bytes.saturating_sub(working_bytes),
        }
    }

    fn bytes(&self) -> u64 {
        self.working_bytes + self.backlog_bytes
    }
}

impl Layout {
    /// Decides what the settings leave open, and enters that in their record. It changes nothing
    /// on the host.
    pub(crate) fn plan(settings: &mut Settings) -> anyhow::Result<Self> {
        let placement = Placement::detect(settings.shards, &settings.store_dir)
            .context("cannot read the CPU topology")?;
        let shards = placement.shard_cpus.len() as u64;
        let share = match settings.memory_budget {
            Some(bytes) => Share::of_budget(bytes / shards),
            None => Share::by_default(ullage_tuning::memory_bytes() / shards),
        };
        let memory_bytes = settings.memory_budget.unwrap_or(shards * share.bytes());
        settings.in_force.settle("shards", shards);
        settings.in_force.settle("memoryBudget", memory_bytes);
        Ok(Self { placement, share })
    }

    pub(super) fn share_bytes(&self) -> u64 {
        self.share.bytes()
    }

    /// Fails if the budget is too small for the shards.
    pub(crate) fn store_options(&self, settings: &Settings) -> anyhow::Result<Options> {
        let shards = self.placement.shard_cpus.len();
        let share = self.share_bytes();
        ensure!(
            share >= MIN_SHARD_MEMORY_BYTES,
            "memoryBudget leaves each of the {shards} shards {} KiB, and they need {} MiB; \
         raise it, or lower shards",
            share >> 10,
            MIN_SHARD_MEMORY_BYTES >> 20
        );
        Ok(Options {
            shards,
            file_bytes: settings.file_bytes,
            sync_flush: settings.sync_flush,
            max_message_bytes: settings.max_message_bytes,
            shard_memory_bytes: Budget::engine_scale(self.share.working_bytes as usize),
            shard_backlog_memory_bytes: self.share.backlog_bytes as usize,
            max_open_time: (settings.retention.rules.reserved_time / 8)
                .max(Duration::from_secs(3600)),
            limits: settings.retention.rules.limits,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_beyond_what_a_shard_works_with_goes_to_backlogs() {
        let mib = |share: Share| (share.working_bytes >> 20, share.backlog_bytes >> 20);
        assert_eq!(mib(Share::by_default(16 << 30)), (320, 7872));
        assert_eq!(mib(Share::by_default(512 << 20)), (128, 128));
        assert_eq!(mib(Share::of_budget(64 << 20)), (64, 0));
        assert_eq!(mib(Share::of_budget(1 << 30)), (320, 704));
        assert_eq!(mib(Share::of_budget(8 << 30)), (2048, 6144));
    }
}
