//! Chooses between io_uring and plain threads, and makes each shard's ring.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use super::Ring;
use super::linux::{HostError, LinuxDisk};
use super::threads::ThreadRing;
use super::uring::{self, Uring};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Backend {
    Uring,
    Threads,
}

/// There is one ring for each shard, all on the same backend.
pub struct Rings {
    pub backend: Backend,
    pub shards: Vec<ShardRing>,
}

/// This is a ring on its way to its shard's thread.
pub struct ShardRing(Kind);

enum Kind {
    Uring(Box<Uring>),
    Threads(Box<ThreadRing>),
}

impl Rings {
    /// With no backend `wanted`, it takes io_uring unless the host or a file system rules that out,
    /// and logs once what is missing. `log_file` is any file on the log's file system.
    pub fn start(
        disk: &LinuxDisk,
        log_file: &Path,
        wanted: Option<Backend>,
        shards: usize,
    ) -> Result<Self, HostError> {
        let mut obstacles = disk.missing_features(log_file)?;
        if obstacles.is_empty() && wanted != Some(Backend::Threads) {
            match Uring::for_shards(disk, shards) {
                Ok(rings) => {
                    let rings = rings.into_iter().map(Box::new).map(Kind::Uring);
                    return Ok(Self {
                        backend: Backend::Uring,
                        shards: rings.map(ShardRing).collect(),
                    });
                }
                Err(error) => obstacles.push(error),
            }
        }
        let reasons = Vec::from_iter(obstacles.iter().map(HostError::to_string)).join("; ");
        if wanted == Some(Backend::Uring) {
            return Err(HostError::UringRequired(reasons));
        }
        let rings = (0..shards).map(|shard| {
            let ring = ThreadRing::start(shard).map_err(HostError::Threads)?;
            Ok(ShardRing(Kind::Threads(Box::new(ring))))
        });
        let shards = rings.collect::<Result<_, HostError>>()?;
        if !obstacles.is_empty() {
            tracing::warn!(
                "disk I/O runs on plain threads, and `ullage doctor` says what that costs: {reasons}"
            );
        }
        Ok(Self {
            backend: Backend::Threads,
            shards,
        })
    }
}

impl ShardRing {
    /// Returns a descriptor that signals each new completion to an edge-triggered poll.
    pub fn readiness(&self) -> io::Result<OwnedFd> {
        match &self.0 {
            Kind::Uring(ring) => ring.readiness(),
            Kind::Threads(ring) => ring.readiness(),
        }
    }

    /// Call this on the shard's thread before pinning it, so that the ring's workers stay on the
    /// CPUs that the thread inherited.
    pub fn attach(self) -> Box<dyn Ring> {
        match self.0 {
            Kind::Uring(ring) => {
                uring::confine_workers();
                ring
            }
            Kind::Threads(ring) => ring,
        }
    }
}
