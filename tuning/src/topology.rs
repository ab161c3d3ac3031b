//! Which CPUs share a core, and which cores a socket.

use crate::{Root, cpu_list};

pub(crate) struct Core {
    pub(crate) socket: Option<i64>,
    /// The kernel's list of the core's CPUs. Unlike `core_id`, it is unique across sockets and dies.
    siblings: Option<String>,
    /// Those of its CPUs that were asked about.
    pub(crate) cpus: Vec<usize>,
}

/// Groups `cpus` by core. Where a sandbox hides sysfs, each CPU is a core.
pub(crate) fn cores(root: &Root, cpus: &[usize]) -> Vec<Core> {
    let mut cores: Vec<Core> = Vec::new();
    for &cpu in cpus {
        let read = |name| root.read(format!("sys/devices/system/cpu/cpu{cpu}/topology/{name}"));
        let siblings = read("thread_siblings_list");
        let same_core = |core: &&mut Core| match siblings {
            Some(_) => core.siblings == siblings,
            None => core.cpus.contains(&cpu),
        };
        match cores.iter_mut().find(same_core) {
            Some(core) => core.cpus.push(cpu),
            None => cores.push(Core {
                socket: read("physical_package_id").and_then(|id| id.parse().ok()),
                siblings,
                cpus: vec![cpu],
            }),
        }
    }
    cores
}

/// The NUMA nodes that have CPUs.
pub(crate) fn node_count(root: &Root) -> usize {
    let nodes = root.read("sys/devices/system/node/has_cpu");
    nodes.map_or(1, |nodes| cpu_list::parse(&nodes).len())
}
