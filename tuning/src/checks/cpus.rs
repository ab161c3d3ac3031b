//! The shards' CPUs, and what else runs on them.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Check, Verdict, ok_or_warn};
use crate::root::file_name;
use crate::{Placement, Root, cpu_list, topology};

pub(super) fn check(root: &Root, placement: &Placement) -> Vec<Check> {
    let mut checks = vec![
        cores(root, placement),
        node(root, placement),
        governor(root, placement),
    ];
    let interfaces = root.list("sys/class/net");
    let before = checks.len();
    checks.extend(interfaces.iter().filter_map(|interface| {
        let finding = interrupts(root, interface, placement)?;
        Some(
            interrupts_wanted(placement)
                .of(Some(file_name(interface)))
                .found(Some(finding)),
        )
    }));
    if checks.len() == before {
        checks.push(interrupts_wanted(placement));
    }
    checks
}

fn cores(root: &Root, placement: &Placement) -> Check {
    let shards = placement.shard_cpus.len();
    let cores = topology::cores(root, &placement.shard_cpus).len();
    let mut current = format!("{shards} on CPUs {}", cpu_list::show(&placement.shard_cpus));
    if cores < shards {
        current += ", sharing cores";
    } else if placement.quota < shards {
        current += &format!(", with a quota of {}", placement.quota);
    }
    if placement.has_room() {
        current += &format!(
            "; housekeeping on {}",
            cpu_list::show(&placement.housekeeping_cpus)
        );
    }
    let reason =
        "Shards that share a core, or use up a CPU quota, make each other wait. Lower shards.";
    Check::new("shards", "a core for each", reason).found(Some((
        ok_or_warn(shards <= cores.min(placement.quota)),
        current,
    )))
}

fn node(root: &Root, placement: &Placement) -> Check {
    let (shards, near) = (&placement.shard_cpus, &placement.near_cpus);
    let near_shards = shards.iter().filter(|cpu| near.contains(cpu)).count();
    let finding = match topology::node_count(root) {
        0 | 1 => (Verdict::Ok, "one node".into()),
        _ if !near.is_empty() => (
            ok_or_warn(near_shards > 0),
            format!(
                "{near_shards} of {} shards on the disk's node",
                shards.len()
            ),
        ),
        nodes if cfg!(feature = "hwloc") => (
            Verdict::Unknown,
            format!("{nodes} nodes, and the disk names none"),
        ),
        nodes => (
            Verdict::Warn,
            format!("{nodes} nodes, in a build without hwloc"),
        ),
    };
    let reason = "Writes from another node cross the link between the sockets. The disk's node is found \
                  by a build with the feature hwloc, and must be within the cpuset.";
    Check::new("numa", "the disk's node first", reason).found(Some(finding))
}

fn governor(root: &Root, placement: &Placement) -> Check {
    let read = |cpu| {
        root.read(format!(
            "sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor"
        ))
    };
    let governors = Vec::from_iter(BTreeSet::from_iter(
        placement.shard_cpus.iter().filter_map(read),
    ));
    let reason = "A shard sleeps between commits, so a governor that follows the load runs it slowly. \
                  Set it with `cpupower frequency-set -g performance`.";
    let finding = (
        ok_or_warn(governors == ["performance"]),
        governors.join(", "),
    );
    Check::new("governor", "performance", reason).found((!governors.is_empty()).then_some(finding))
}

fn interrupts_wanted(placement: &Placement) -> Check {
    let wanted = match placement.has_room() {
        true => format!("on CPUs {}", cpu_list::show(&placement.housekeeping_cpus)),
        false => "spread over the CPUs".into(),
    };
    let reason = "Packets are handled on the CPU that their interrupt reaches, ahead of any shard there. \
                  Write /proc/irq/N/smp_affinity_list, or tell irqbalance which CPUs to leave alone.";
    Check::new("interrupts", wanted, reason)
}

/// `None` for an interface that is down or has no hardware.
fn interrupts(root: &Root, interface: &Path, placement: &Placement) -> Option<(Verdict, String)> {
    root.read(interface.join("operstate"))
        .filter(|state| state != "down")?;
    // With virtio they belong to the device's parent.
    let lists =
        ["device/msi_irqs", "device/../msi_irqs"].map(|list| root.list(interface.join(list)));
    let numbers = lists.into_iter().find(|list| !list.is_empty())?;
    let target = |number: &Path| {
        let read = |name| root.read(format!("proc/irq/{}/{name}", file_name(number)));
        let list = read("effective_affinity_list").or_else(|| read("smp_affinity_list"))?;
        Some(cpu_list::parse(&list))
    };
    let cpus = BTreeSet::from_iter(numbers.iter().filter_map(|number| target(number)).flatten());
    let shards = BTreeSet::from_iter(placement.shard_cpus.iter().copied());
    let is_fine =
        cpus.is_disjoint(&shards) || !placement.has_room() && (cpus.len() > 1 || shards.len() == 1);
    let current = format!(
        "on CPUs {}",
        cpu_list::show(&Vec::from_iter(cpus.iter().copied()))
    );
    (!cpus.is_empty()).then_some((ok_or_warn(is_fine), current))
}
