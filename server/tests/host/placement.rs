use std::fs;
use std::num::NonZeroUsize;

use ullage_testkit::broker;
use ullage_tuning::Placement;

use crate::kit::ullage;

/// On a host with one CPU, all must be on that one.
#[test]
fn all_but_the_shard_keeps_to_the_housekeeping_cpus_even_the_rings_workers() {
    let broker = broker!().with("shards", 1).started();
    // A durable write to a new block needs a worker, which then lingers for seconds.
    ullage(
        broker.directory(),
        &format!("send -n {} orders hello", broker.name_server()),
    )
    .exits(0);

    let placement = Placement::detect(NonZeroUsize::new(1), &broker.store()).unwrap();
    let mut workers = 0;
    for task in fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap() {
        let path = task.unwrap().path();
        let id = path.file_name().unwrap().to_str().unwrap().parse().unwrap();
        let mask = rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(id));
        let (Ok(name), Ok(mask)) = (fs::read_to_string(path.join("comm")), mask) else {
            continue;
        };
        let expected = match name.starts_with("ullage-shard") {
            true => &placement.shard_cpus,
            false => &placement.housekeeping_cpus,
        };
        let cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu));
        assert_eq!(Vec::from_iter(cpus), *expected, "{name}");
        workers += usize::from(name.starts_with("iou-wrk"));
    }
    assert!(workers > 0);
}
