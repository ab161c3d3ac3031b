use std::fs;
use std::num::NonZeroUsize;

use ullage_testkit::{broker, wait_until};
use ullage_tuning::Placement;

use crate::kit::ullage;

/// On a host with one CPU, all must be on that one.
#[test]
fn all_but_the_shard_keeps_to_the_housekeeping_cpus_even_the_rings_workers() {
    let broker = broker!()
        .with("shards", 1)
        .with("flushDiskType", "ASYNC_FLUSH")
        .started();
    // The sync that follows a write needs a worker, which then lingers for seconds.
    ullage(
        broker.directory(),
        &format!("send -n {} orders hello", broker.name_server()),
    )
    .exits(0);

    let placement = Placement::detect(NonZeroUsize::new(1), &broker.store()).unwrap();
    wait_until("a worker on those CPUs", || {
        let threads = threads(broker.pid());
        threads
            .iter()
            .any(|(name, cpus)| name.starts_with("iou-wrk") && *cpus == placement.housekeeping_cpus)
    });
    for (name, cpus) in threads(broker.pid()) {
        let expected = match name.starts_with("ullage-shard") {
            true => &placement.shard_cpus,
            false => &placement.housekeeping_cpus,
        };
        assert_eq!(cpus, *expected, "{name}");
    }
}

/// Each one's name and CPUs.
fn threads(pid: u32) -> Vec<(String, Vec<usize>)> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let threads = tasks.filter_map(|task| {
        let path = task.ok()?.path();
        let id = path.file_name()?.to_str()?.parse().ok()?;
        let name = fs::read_to_string(path.join("comm")).ok()?;
        let mask = rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(id)).ok()?;
        let cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu));
        Some((name, cpus.collect()))
    });
    threads.collect()
}
