//! Which CPU each thread gets.

use std::num::NonZeroUsize;
use std::path::Path;
use std::{io, thread};

use crate::affinity::allowed_cpus;
use crate::topology::{self, Core};
use crate::{Root, locality};

/// io_uring's workers finish the shards' writes, so a few spare CPUs would hold many shards back.
const SHARDS_PER_HOUSEKEEPING_CPU: usize = 4;

/// The CPUs of the shards and of everything else.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Placement {
    /// One CPU for each shard. A CPU repeats only when shards outnumber the CPUs allowed.
    pub shard_cpus: Vec<usize>,
    /// As far from the shards as there is room for; with no room, all that are allowed.
    pub housekeeping_cpus: Vec<usize>,
    /// The CPUs on the NUMA node of the store's disk. Empty if that is unknown, or all the same.
    pub(crate) near_cpus: Vec<usize>,
    /// How many CPUs' time the process may use.
    pub(crate) quota: usize,
}

impl Placement {
    /// Places `shards` shards: by default one for each physical core in the calling thread's
    /// affinity mask, but no more than the cgroup's CPU quota pays for. Call it before pinning.
    ///
    /// Shards take whole cores first: those near the disk that holds `store`, and then a socket at
    /// a time. Then they take SMT siblings, and then wrap round. `store` need not exist yet.
    pub fn detect(shards: Option<NonZeroUsize>, store: &Path) -> io::Result<Self> {
        let root = Root::host();
        // The standard library's figure is capped by the quota, under cgroup v1 and v2.
        let quota = thread::available_parallelism()?.get();
        let near_cpus = locality::cpus_near(&root, store);
        Ok(Self::plan(
            &root,
            &allowed_cpus()?,
            near_cpus,
            quota,
            shards,
        ))
    }

    pub(crate) fn plan(
        root: &Root,
        allowed: &[usize],
        near_cpus: Vec<usize>,
        quota: usize,
        shards: Option<NonZeroUsize>,
    ) -> Self {
        let is_near = |core: &Core| near_cpus.contains(&core.cpus[0]);
        let mut cores = topology::cores(root, allowed);
        cores.sort_by_key(|core| (!is_near(core), core.socket));
        let count = shards.map_or(cores.len().min(quota), NonZeroUsize::get);
        let threads_per_core = cores.iter().map(|core| core.cpus.len()).max().unwrap_or(0);
        let best_first = (0..threads_per_core)
            .flat_map(|nth| cores.iter().filter_map(move |core| core.cpus.get(nth)));
        let shard_cpus: Vec<usize> = best_first.copied().cycle().take(count).collect();

        let is_free = |core: &Core| !core.cpus.iter().any(|cpu| shard_cpus.contains(cpu));
        let spare_cpus = |wanted: &dyn Fn(&Core) -> bool| {
            let cpus = cores
                .iter()
                .filter(|core| wanted(core))
                .flat_map(|core| &core.cpus);
            cpus.copied()
                .filter(|cpu| !shard_cpus.contains(cpu))
                .collect::<Vec<_>>()
        };
        let choices = [
            spare_cpus(&|core| is_free(core) && is_near(core)),
            spare_cpus(&is_free),
            spare_cpus(&|_| true),
        ];
        let has_room = |cpus: &Vec<usize>| cpus.len() * SHARDS_PER_HOUSEKEEPING_CPU >= count;
        let mut housekeeping_cpus = choices
            .into_iter()
            .find(has_room)
            .unwrap_or(allowed.to_vec());
        housekeeping_cpus.sort_unstable();
        Self {
            shard_cpus,
            housekeeping_cpus,
            near_cpus,
            quota,
        }
    }

    /// Whether housekeeping has CPUs that no shard has.
    pub(crate) fn has_room(&self) -> bool {
        !(self.housekeeping_cpus.iter()).any(|cpu| self.shard_cpus.contains(cpu))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu_list;
    use crate::fake::Machine;

    fn adjacent_siblings() -> Machine {
        Machine::new().with_cpus(&[(0, "0-1"), (0, "0-1"), (0, "2-3"), (0, "2-3")])
    }

    /// Even CPUs on one socket and odd ones on the other, with CPU n + 8 the sibling of n.
    fn two_sockets() -> Machine {
        let cpu = |n: usize| (n % 2, format!("{},{}", n % 8, n % 8 + 8));
        Machine::new().with_cpus(&Vec::from_iter((0..16).map(cpu)))
    }

    const SECOND_SOCKET: &str = "1,3,5,7,9,11,13,15";

    /// The shards' CPUs in order, and housekeeping's. No `shards` asks for the default.
    fn plan(
        machine: &Machine,
        allowed: &str,
        near: &str,
        quota: usize,
        shards: usize,
    ) -> (Vec<usize>, String) {
        let (allowed, near) = (cpu_list::parse(allowed), cpu_list::parse(near));
        let placement = Placement::plan(
            &machine.root,
            &allowed,
            near,
            quota,
            NonZeroUsize::new(shards),
        );
        (
            placement.shard_cpus,
            cpu_list::show(&placement.housekeeping_cpus),
        )
    }

    #[test]
    fn each_core_gets_a_shard_and_its_siblings_keep_house() {
        assert_eq!(
            plan(&adjacent_siblings(), "0-3", "", 4, 0),
            (vec![0, 2], "1,3".into())
        );
        let hybrid = Machine::new().with_cpus(&[(0, "0-1"), (0, "0-1"), (0, "2"), (0, "3")]);
        assert_eq!(plan(&hybrid, "0-3", "", 4, 0), (vec![0, 2, 3], "1".into()));
        assert_eq!(
            plan(&two_sockets(), "0-15", "", 16, 0),
            (vec![0, 2, 4, 6, 1, 3, 5, 7], "8-15".into())
        );
    }

    #[test]
    fn shards_and_then_housekeeping_take_the_cores_near_the_disk() {
        let plan = |shards| plan(&two_sockets(), "0-15", SECOND_SOCKET, 16, shards);
        assert_eq!(plan(2), (vec![1, 3], "5,7,13,15".into()));
        // A far core of its own is better than half of a shard's.
        assert_eq!(plan(4), (vec![1, 3, 5, 7], "0,2,4,6,8,10,12,14".into()));
        assert_eq!(plan(6), (vec![1, 3, 5, 7, 0, 2], "4,6,12,14".into()));
    }

    #[test]
    fn the_mask_is_respected_even_far_from_the_disk() {
        assert_eq!(
            plan(&adjacent_siblings(), "1-3", "", 3, 0),
            (vec![1, 2], "3".into())
        );
        assert_eq!(
            plan(&adjacent_siblings(), "3", "", 1, 0),
            (vec![3], "3".into())
        );
        assert_eq!(
            plan(&two_sockets(), "0,2,8", SECOND_SOCKET, 3, 0),
            (vec![0, 2], "8".into())
        );
    }

    #[test]
    fn a_quota_caps_the_default_and_few_shards_share_a_socket() {
        assert_eq!(
            plan(&two_sockets(), "0-15", "", 2, 0),
            (vec![0, 2], "1,3-7,9,11-15".into())
        );
        assert_eq!(plan(&two_sockets(), "0-15", "", 2, 3).0, [0, 2, 4]);
    }

    #[test]
    fn housekeeping_is_not_squeezed_onto_too_few_cpus() {
        assert_eq!(plan(&two_sockets(), "0-7", "", 8, 6).1, "5,7");
        assert_eq!(plan(&two_sockets(), "0-7", "", 8, 7).1, "0-7");
        assert_eq!(plan(&two_sockets(), "0-14", "", 15, 7).1, "7-14");
    }

    #[test]
    fn extra_shards_take_siblings_and_then_wrap_round() {
        assert_eq!(
            plan(&adjacent_siblings(), "0-3", "", 4, 6),
            (vec![0, 2, 1, 3, 0, 2], "0-3".into())
        );
    }

    #[test]
    fn without_sysfs_every_cpu_is_a_core() {
        assert_eq!(
            plan(&Machine::new(), "2,5", "", 2, 0),
            (vec![2, 5], "2,5".into())
        );
    }

    #[test]
    fn this_host_is_placed_within_its_mask() {
        let allowed = allowed_cpus().unwrap();
        let placement = Placement::detect(None, Path::new("no/such/store")).unwrap();
        for cpus in [placement.shard_cpus, placement.housekeeping_cpus] {
            assert!(!cpus.is_empty() && cpus.iter().all(|cpu| allowed.contains(cpu)));
        }
    }
}
