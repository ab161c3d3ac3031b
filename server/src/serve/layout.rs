//! How the broker fits itself to the host: its shards, their CPUs and their memory.

use std::time::Duration;

use anyhow::{Context, ensure};
use ullage_engine::Options;
use ullage_tuning::Placement;

use crate::broker::budget::Budget;
use crate::config::Settings;

/// It is less on a host where this would take more than a quarter of the memory.
const DEFAULT_SHARD_MEMORY_BYTES: u64 = 320 << 20;
const MIN_SHARD_MEMORY_BYTES: u64 = 4 << 20;

pub(crate) struct Layout {
    pub(crate) placement: Placement,
    memory_bytes: u64,
}

impl Layout {
    /// Decides what the settings leave open, and enters that in their record. It changes nothing
    /// on the host.
    pub(crate) fn plan(settings: &mut Settings) -> anyhow::Result<Self> {
        let placement = Placement::detect(settings.shards, &settings.store_dir)
            .context("cannot read the CPU topology")?;
        let shards = placement.shard_cpus.len() as u64;
        let memory_bytes = settings.memory_budget.unwrap_or_else(|| {
            let share = ullage_tuning::memory_bytes() / 4 / shards;
            shards * share.clamp(MIN_SHARD_MEMORY_BYTES, DEFAULT_SHARD_MEMORY_BYTES)
        });
        settings.in_force.settle("shards", shards);
        settings.in_force.settle("memoryBudget", memory_bytes);
        Ok(Self {
            placement,
            memory_bytes,
        })
    }

    pub(super) fn share_bytes(&self) -> u64 {
        self.memory_bytes / self.placement.shard_cpus.len() as u64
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
            shard_memory_bytes: Budget::engine_scale(share as usize),
            max_open_time: (settings.retention.rules.reserved_time / 8)
                .max(Duration::from_secs(3600)),
            limits: settings.retention.rules.limits,
        })
    }
}
