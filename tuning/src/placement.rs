//! Which CPU each thread gets.

use std::num::NonZeroUsize;
use std::path::Path;
use std::{fs, io, thread};

use crate::affinity::allowed_cpus;

/// The CPUs of the shards and of everything else. Neither list is empty.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Placement {
    /// One CPU for each shard. A CPU repeats only when shards outnumber the CPUs allowed.
    pub shard_cpus: Vec<usize>,
    /// The allowed CPUs that no shard has, or all of them if none is left.
    pub housekeeping_cpus: Vec<usize>,
}

impl Placement {
    /// Places `shards` shards: by default one for each physical core in the calling thread's
    /// affinity mask, but no more than the cgroup's CPU quota pays for. Call it before pinning.
    ///
    /// Shards take whole cores first, a socket at a time, then SMT siblings, then wrap round.
    pub fn detect(shards: Option<NonZeroUsize>) -> io::Result<Self> {
        // The standard library's figure is capped by the quota, under cgroup v1 and v2.
        let quota = thread::available_parallelism()?;
        Ok(Self::plan(
            Path::new("/sys"),
            &allowed_cpus()?,
            quota,
            shards,
        ))
    }

    fn plan(
        sysfs: &Path,
        allowed: &[usize],
        quota: NonZeroUsize,
        shards: Option<NonZeroUsize>,
    ) -> Self {
        let cores = physical_cores(sysfs, allowed);
        let count = shards.map_or(cores.len().min(quota.get()), NonZeroUsize::get);
        let threads_per_core = cores.iter().map(|core| core.cpus.len()).max().unwrap_or(0);
        let best_first = (0..threads_per_core)
            .flat_map(|nth| cores.iter().filter_map(move |core| core.cpus.get(nth)));
        let shard_cpus: Vec<usize> = best_first.copied().cycle().take(count).collect();

        let mut housekeeping_cpus = allowed.to_vec();
        housekeeping_cpus.retain(|cpu| !shard_cpus.contains(cpu));
        if housekeeping_cpus.is_empty() {
            housekeeping_cpus = allowed.to_vec();
        }
        Self {
            shard_cpus,
            housekeeping_cpus,
        }
    }
}

struct Core {
    socket: Option<i64>,
    /// The kernel's list of the core's CPUs. Unlike `core_id`, it is unique across sockets and dies.
    siblings: Option<String>,
    /// Those of its CPUs that are allowed.
    cpus: Vec<usize>,
}

/// Groups `allowed` by core, in socket order. Where a sandbox hides sysfs, each CPU is a core.
fn physical_cores(sysfs: &Path, allowed: &[usize]) -> Vec<Core> {
    let mut cores: Vec<Core> = Vec::new();
    for &cpu in allowed {
        let topology = sysfs.join(format!("devices/system/cpu/cpu{cpu}/topology"));
        let read = |name| fs::read_to_string(topology.join(name)).ok();
        let siblings = read("thread_siblings_list");
        let same_core = |core: &&mut Core| siblings.is_some() && core.siblings == siblings;
        match cores.iter_mut().find(same_core) {
            Some(core) => core.cpus.push(cpu),
            None => cores.push(Core {
                socket: read("physical_package_id").and_then(|id| id.trim().parse().ok()),
                siblings,
                cpus: vec![cpu],
            }),
        }
    }
    cores.sort_by_key(|core| core.socket);
    cores
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each CPU's socket and siblings.
    type Machine = &'static [(u8, &'static str)];

    const ADJACENT_SIBLINGS: Machine = &[(0, "0-1"), (0, "0-1"), (0, "2-3"), (0, "2-3")];
    const HYBRID: Machine = &[(0, "0-1"), (0, "0-1"), (0, "2"), (0, "3")];
    #[rustfmt::skip]
    const TWO_SOCKETS_INTERLEAVED: Machine = &[
        (0, "0,4"), (1, "1,5"), (0, "2,6"), (1, "3,7"),
        (0, "0,4"), (1, "1,5"), (0, "2,6"), (1, "3,7"),
    ];
    const ALL_EIGHT: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];

    /// The shards' and housekeeping's CPUs. No `shards` asks for the default.
    fn plan(machine: Machine, allowed: &[usize], quota: usize, shards: usize) -> [Vec<usize>; 2] {
        let sysfs = tempfile::tempdir().unwrap();
        for (cpu, (socket, siblings)) in machine.iter().enumerate() {
            let dir = sysfs
                .path()
                .join(format!("devices/system/cpu/cpu{cpu}/topology"));
            fs::create_dir_all(&dir).unwrap();
            fs::write(dir.join("physical_package_id"), format!("{socket}\n")).unwrap();
            fs::write(dir.join("thread_siblings_list"), format!("{siblings}\n")).unwrap();
        }
        let quota = NonZeroUsize::new(quota).unwrap();
        let placement = Placement::plan(sysfs.path(), allowed, quota, NonZeroUsize::new(shards));
        [placement.shard_cpus, placement.housekeeping_cpus]
    }

    #[test]
    fn each_core_gets_a_shard_and_its_siblings_keep_house() {
        assert_eq!(
            plan(ADJACENT_SIBLINGS, &[0, 1, 2, 3], 4, 0),
            [[0, 2], [1, 3]]
        );
        assert_eq!(plan(HYBRID, &[0, 1, 2, 3], 4, 0), [vec![0, 2, 3], vec![1]]);
        assert_eq!(
            plan(TWO_SOCKETS_INTERLEAVED, ALL_EIGHT, 8, 0),
            [[0, 2, 1, 3], [4, 5, 6, 7]]
        );
    }

    #[test]
    fn the_mask_is_respected() {
        assert_eq!(
            plan(ADJACENT_SIBLINGS, &[1, 2, 3], 3, 0),
            [vec![1, 2], vec![3]]
        );
        assert_eq!(plan(ADJACENT_SIBLINGS, &[3], 1, 0), [[3], [3]]);
    }

    #[test]
    fn a_quota_caps_the_default_and_few_shards_share_a_socket() {
        assert_eq!(plan(TWO_SOCKETS_INTERLEAVED, ALL_EIGHT, 2, 0)[0], [0, 2]);
        assert_eq!(plan(TWO_SOCKETS_INTERLEAVED, ALL_EIGHT, 2, 3)[0], [0, 2, 1]);
    }

    #[test]
    fn extra_shards_take_siblings_and_then_wrap_round() {
        assert_eq!(
            plan(ADJACENT_SIBLINGS, &[0, 1, 2, 3], 4, 6),
            [vec![0, 2, 1, 3, 0, 2], vec![0, 1, 2, 3]]
        );
    }

    #[test]
    fn without_sysfs_every_cpu_is_a_core() {
        assert_eq!(plan(&[], &[2, 5], 2, 0), [[2, 5], [2, 5]]);
    }

    #[test]
    fn this_host_is_placed_within_its_mask() {
        let allowed = allowed_cpus().unwrap();
        let placement = Placement::detect(None).unwrap();
        for cpus in [placement.shard_cpus, placement.housekeeping_cpus] {
            assert!(!cpus.is_empty() && cpus.iter().all(|cpu| allowed.contains(cpu)));
        }
    }
}
