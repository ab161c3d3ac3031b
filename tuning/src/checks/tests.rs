//! A host that is in order, and one fault at a time.

use std::num::NonZeroUsize;

use super::*;
use crate::fake::Machine;

const DISK: &str = "sys/devices/nvme0n1/queue";
const NIC: &str = "sys/class/net/eth0";

/// Two cores with two threads each, and an NVMe disk with power-loss protection.
fn sound() -> Machine {
    let machine = Machine::new().with_cpus(&[(0, "0-1"), (0, "0-1"), (0, "2-3"), (0, "2-3")]);
    machine
        .write("proc/sys/kernel/osrelease", "6.1.0-18-amd64")
        .write(
            "proc/self/limits",
            "Max open files  1024  524288  files\nMax locked memory  unlimited  unlimited  bytes",
        )
        .write(
            "proc/self/mountinfo",
            "1 0 259:0 / / rw,relatime - ext4 /dev/nvme0n1 rw,errors=remount-ro",
        )
        .link("sys/dev/block/259:0", "sys/devices/nvme0n1")
        .write("sys/fs/ext4/nvme0n1/journal_task", "312")
        .write(&format!("{DISK}/write_cache"), "write through")
        .write(&format!("{DISK}/rotational"), "0")
        .write(&format!("{DISK}/scheduler"), "[none] mq-deadline")
        .write(
            "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
            "performance",
        )
        .write(
            "sys/devices/system/cpu/cpu1/cpufreq/scaling_governor",
            "powersave",
        )
        .write("sys/class/net/lo/operstate", "unknown")
        .write(&format!("{NIC}/operstate"), "up")
        .write(&format!("{NIC}/device/msi_irqs/40"), "msix")
        .write(&format!("{NIC}/device/msi_irqs/41"), "msix")
        .write("proc/irq/40/effective_affinity_list", "1")
        .write("proc/irq/41/effective_affinity_list", "3");
    machine
}

/// The checks that are not in order, with shards on `allowed`.
fn remarks(
    machine: &Machine,
    allowed: &[usize],
    near: &[usize],
    quota: usize,
    shards: usize,
) -> Vec<String> {
    let placement = Placement::plan(
        &machine.root,
        allowed,
        near.into(),
        quota,
        NonZeroUsize::new(shards),
    );
    let needs = Needs {
        store: Path::new("/no/such/store"),
        lock: Path::new("/no/such/store/lock"),
        placement: &placement,
        locked_bytes: 8 << 20,
        descriptors: 100_000,
    };
    let checks = survey_under(&machine.root, &needs).into_iter();
    checks
        .filter(|check| check.verdict != Verdict::Ok)
        .map(|check| format!("{:?} {}: {}", check.verdict, check.name, check.current))
        .collect()
}

#[test]
fn each_fault_is_found_and_nothing_else() {
    assert_eq!(remarks(&sound(), &[0, 1, 2, 3], &[], 4, 0), [""; 0]);
    let mounted = |how: &str| format!("1 0 259:0 / / {how}");
    let limits = |files, locked| {
        format!("Max open files  1024  {files}\nMax locked memory  {locked}  unlimited")
    };
    for (path, text, expected) in [
        (
            "proc/sys/kernel/osrelease",
            "5.4.0-150",
            "Warn kernel: 5.4.0-150",
        ),
        ("proc/sys/kernel/osrelease", "5.13+", "Warn kernel: 5.13+"),
        (
            "proc/sys/kernel/osrelease",
            "?",
            "Unknown kernel: not shown",
        ),
        (
            "proc/self/limits",
            &limits(4096, 8 << 20),
            "Warn descriptors: 4096",
        ),
        (
            "proc/self/limits",
            &limits(100_000, 65536),
            "Warn memlock: 64 KiB",
        ),
        (
            "proc/self/mountinfo",
            &mounted("rw - tmpfs x rw"),
            "Fail file system: tmpfs",
        ),
        (
            "proc/self/mountinfo",
            &mounted("rw - btrfs x rw"),
            "Warn file system: btrfs",
        ),
        (
            "proc/self/mountinfo",
            &mounted("ro - xfs x rw"),
            "Fail mount options: ro",
        ),
        (
            "proc/self/mountinfo",
            &mounted("rw - ext4 x rw,nobarrier"),
            "Fail mount options: nobarrier",
        ),
        (
            "proc/self/mountinfo",
            &mounted("rw - ext4 x rw,data=journal"),
            "Warn mount options: data=journal",
        ),
        (
            "proc/self/mountinfo",
            &mounted("rw - ext4 x rw,discard"),
            "Warn discard: on",
        ),
        (
            "sys/fs/ext4/nvme0n1/journal_task",
            "<none>",
            "Warn file system: ext4 without a journal",
        ),
        (
            &format!("{DISK}/write_cache"),
            "write back",
            "Warn write cache: write back",
        ),
        (
            &format!("{DISK}/scheduler"),
            "none [mq-deadline] bfq",
            "Warn scheduler: mq-deadline",
        ),
        (
            "sys/devices/system/cpu/cpu2/cpufreq/scaling_governor",
            "schedutil",
            "Warn governor: performance, schedutil",
        ),
        (
            "proc/irq/41/effective_affinity_list",
            "2",
            "Warn interrupts: on CPUs 1-2",
        ),
        (
            &format!("{NIC}/operstate"),
            "down",
            "Unknown interrupts: not shown",
        ),
    ] {
        let machine = sound();
        machine.write(path, text);
        assert_eq!(remarks(&machine, &[0, 1, 2, 3], &[], 4, 0), [expected]);
    }
}

#[test]
fn shards_that_would_wait_for_each_other_are_a_warning() {
    let machine = sound();
    assert_eq!(
        remarks(&machine, &[0, 2], &[], 2, 3),
        ["Warn shards: 3 on CPUs 0,2, sharing cores"]
    );
    assert_eq!(
        remarks(&machine, &[0, 2], &[], 1, 2),
        ["Warn shards: 2 on CPUs 0,2, with a quota of 1"]
    );
}

#[test]
fn with_no_spare_cpu_interrupts_need_only_be_spread() {
    let machine = sound();
    machine.write("proc/irq/40/effective_affinity_list", "0");
    assert_eq!(remarks(&machine, &[0, 2], &[], 2, 0), [""; 0]);
    machine.write("proc/irq/41/effective_affinity_list", "0");
    assert_eq!(
        remarks(&machine, &[0, 2], &[], 2, 0),
        ["Warn interrupts: on CPUs 0"]
    );
}

#[test]
fn a_cpuset_far_from_the_disk_is_a_warning() {
    let machine = sound();
    machine.write("sys/devices/system/node/has_cpu", "0-1");
    assert_eq!(remarks(&machine, &[0, 1], &[0, 1], 2, 0), [""; 0]);
    assert_eq!(
        remarks(&machine, &[0, 1], &[2, 3], 2, 0),
        ["Warn numa: 0 of 1 shards on the disk's node"]
    );
}

#[test]
fn a_host_that_shows_nothing_fails_nothing() {
    let remarks = remarks(&Machine::new(), &[0], &[], 1, 0);
    assert!(
        remarks.len() > 5 && remarks.iter().all(|remark| remark.starts_with("Unknown")),
        "{remarks:?}"
    );
}
