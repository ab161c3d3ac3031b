//! Which CPUs are near a disk. It takes hwloc, which corrects what firmware gets wrong.

use std::path::Path;

use crate::Root;

/// The CPUs on the NUMA nodes of the disks under `store`. None if that is unknown.
#[cfg(not(feature = "hwloc"))]
pub(crate) fn cpus_near(_: &Root, _: &Path) -> Vec<usize> {
    Vec::new()
}

/// The CPUs on the NUMA nodes of the disks under `store`. None if that is unknown, or if the host
/// has one node.
#[cfg(feature = "hwloc")]
pub(crate) fn cpus_near(root: &Root, store: &Path) -> Vec<usize> {
    use crate::storage::{self, Mount};

    let near = || {
        let disks = Mount::of(root, &storage::nearest_existing(store))?.disks(root);
        let topology = hwloc::load(hwlocality::Topology::builder())?;
        Some(hwloc::cpus_near(root, &topology, &disks))
    };
    let has_nodes = crate::topology::node_count(root) > 1;
    has_nodes.then(near).flatten().unwrap_or_default()
}

#[cfg(feature = "hwloc")]
mod hwloc {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    use hwlocality::Topology;
    use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};

    use crate::Root;
    use crate::root::file_name;

    pub(super) fn load(builder: TopologyBuilder) -> Option<Topology> {
        let builder = builder.with_flags(BuildFlags::DONT_CHANGE_BINDING).ok()?;
        let builder = builder
            .with_io_type_filter(TypeFilter::KeepImportant)
            .ok()?;
        builder.build().ok()
    }

    pub(super) fn cpus_near(root: &Root, topology: &Topology, disks: &[PathBuf]) -> Vec<usize> {
        let near = |device: &Path| {
            // A device's directory lies under those of its PCI function and bridges.
            let function = (device.ancestors().map(file_name))
                .find_map(|name| topology.pci_device_by_bus_id_string(name).ok()?)?;
            let cpus = function.first_non_io_ancestor()?.cpuset()?;
            // Firmware that does not say leaves the device at the top, near to everything.
            (cpus != topology.cpuset()).then(|| Vec::from_iter(cpus.iter_set().map(usize::from)))
        };
        let devices = disks.iter().flat_map(|disk| controllers(root, disk));
        let cpus = BTreeSet::from_iter(devices.filter_map(|device| near(&device)).flatten());
        cpus.into_iter().collect()
    }

    /// Under NVMe's multipath a disk is virtual, and links to its real controllers.
    fn controllers(root: &Root, disk: &Path) -> Vec<PathBuf> {
        match disk
            .parent()
            .filter(|parent| file_name(parent).starts_with("nvme-subsys"))
        {
            Some(subsystem) => (root.list(subsystem).iter())
                .filter_map(|entry| entry.canonicalize().ok())
                .collect(),
            None => vec![disk.into()],
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;
        use crate::fake::Machine;

        /// Two sockets of two CPUs, with an NVMe controller on each and one that is on neither.
        fn two_sockets() -> Topology {
            let sets = |cpus: u8, nodes: u8| {
                format!(
                    r#"cpuset="{cpus:#x}" complete_cpuset="{cpus:#x}" nodeset="{nodes:#x}" complete_nodeset="{nodes:#x}""#
                )
            };
            let controller = |bus: &str| {
                format!(
                    r#"<object type="PCIDev" pci_busid="0000:{bus}:00.0" pci_type="0108 [1234:0001] [1234:0001] 00"/>"#
                )
            };
            let socket = |index: u8, bus: &str| {
                let (own, node) = (sets(3 << (2 * index), 1 << index), 1 << index);
                let cpus = [2 * index, 2 * index + 1].map(|cpu| {
                    format!(
                        r#"<object type="PU" os_index="{cpu}" {}/>"#,
                        sets(1 << cpu, node)
                    )
                });
                format!(
                    r#"<object type="Package" os_index="{index}" {own}><object type="NUMANode" os_index="{index}" {own}/>{}{}</object>"#,
                    cpus.concat(),
                    controller(bus)
                )
            };
            let xml = format!(
                r#"<topology version="2.0"><object type="Machine" os_index="0" {} allowed_cpuset="0xf" allowed_nodeset="0x3">{}{}{}</object></topology>"#,
                sets(15, 3),
                socket(0, "01"),
                socket(1, "81"),
                controller("f0")
            );
            load(Topology::builder().from_xml(&xml).unwrap()).unwrap()
        }

        #[test]
        fn a_disk_is_near_the_cpus_of_its_controllers_socket() {
            let (machine, topology) = (Machine::new(), two_sockets());
            let controller =
                |bus| format!("sys/devices/pci0000:00/0000:00:01.0/0000:{bus}:00.0/nvme/nvme0");
            let near = |disks: &[&str]| {
                let disks = disks
                    .iter()
                    .map(|parent| machine.root.join(parent).join("nvme0n1"));
                cpus_near(&machine.root, &topology, &Vec::from_iter(disks))
            };
            assert_eq!(near(&[&controller("01")]), [0, 1]);
            assert_eq!(near(&[&controller("81")]), [2, 3]);
            assert_eq!(near(&[&controller("81"), &controller("01")]), [0, 1, 2, 3]);
            assert!(near(&[&controller("f0"), "sys/devices/virtual/block"]).is_empty());

            let subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys0";
            machine.link(&format!("{subsystem}/nvme0"), &controller("81"));
            assert_eq!(near(&[subsystem]), [2, 3]);
        }

        #[test]
        fn this_hosts_topology_loads_and_leaves_the_mask_alone() {
            let before = crate::affinity::allowed_cpus().unwrap();
            let topology = load(Topology::builder()).unwrap();
            assert!(topology.cpuset().is_set(before[0]));
            assert_eq!(crate::affinity::allowed_cpus().unwrap(), before);
        }
    }
}
