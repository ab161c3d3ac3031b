//! What the broker asks of Linux, and what it says when it is denied.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use ullage_testkit::{Broker, Confinement, Need, broker, needs, wait_until};

use crate::talk::{
    QUEUES, assert_holds, assert_says, connect, entries, fill, read_all, with_topic,
};

/// The usual limit.
const ORDINARY_USER: Confinement = Confinement::User {
    locked_bytes: 8 << 20,
};

#[tokio::test]
async fn each_shard_is_pinned_to_a_cpu_of_its_own() {
    let broker = broker!().started();
    round_trip(&broker).await;
    let mut cpus = Vec::new();
    for task in entries(proc(&broker, "task")).values() {
        if field(&task.join("status"), "Name").is_some_and(|it| it.starts_with("ullage-shard-")) {
            let list = field(&task.join("status"), "Cpus_allowed_list").unwrap();
            cpus.push(list.parse::<usize>().expect("one CPU, and not a list"));
        }
    }
    assert_eq!(cpus.len(), 2);
    let available = std::thread::available_parallelism().unwrap().get();
    assert!(BTreeSet::from_iter(&cpus).len() >= available.min(2));
}

#[tokio::test]
async fn log_files_are_open_with_o_direct() {
    let mut broker = broker!().started();
    round_trip(&broker).await;
    for run in ["that wrote them", "after it"] {
        let log = broker.store().join("commitlog").canonicalize().unwrap();
        let files = descriptors(&broker, |target| target.parent() == Some(&log));
        let is_direct = |info: &&PathBuf| {
            let flags = field(info, "flags").and_then(|it| u32::from_str_radix(&it, 8).ok());
            flags.is_some_and(|flags| flags & OFlags::DIRECT.bits() != 0)
        };
        // The reclaimer and the scrub may each have one open a second time.
        let inodes = files
            .iter()
            .filter(is_direct)
            .filter_map(|info| field(info, "ino"));
        let direct = std::collections::BTreeSet::from_iter(inodes).len();
        assert_eq!(direct, QUEUES.len(), "in the run {run}");
        broker.restart();
        // A sealed file is opened when it is read.
        let client = connect(&broker).await;
        for queue in QUEUES {
            assert!(!read_all(&client, queue).await.is_empty());
        }
    }
}

#[tokio::test]
async fn an_ordinary_user_gets_registered_buffers_within_8_mib() {
    if !needs(&[Need::Root]) {
        return;
    }
    let mut broker = broker!().confined(ORDINARY_USER).started();
    let status = proc(&broker, "status");
    assert!(!field(&status, "Uid").unwrap().starts_with("0\t"));
    round_trip(&broker).await;
    assert_registered_buffers(&broker);
    assert!(!broker.output().contains("WARN"));

    broker.kill();
    broker.start();
    assert_holds(&connect(&broker).await, 0, 0..50).await;
    assert!(broker.terminate().status.success());
}

#[tokio::test]
async fn too_little_locked_memory_for_buffers_is_a_warning() {
    if !needs(&[Need::Root]) {
        return;
    }
    let locked_bytes = 192 << 10;
    let broker = broker!()
        .confined(Confinement::User { locked_bytes })
        .started();
    round_trip(&broker).await;
    wait_until("the warning", || broker.output().contains("plain buffers"));
    assert_says(&broker.output(), &["192 KiB", "LimitMEMLOCK"]);
}

/// Whether a ring's queues count as locked memory depends on the kernel.
#[tokio::test]
async fn with_no_locked_memory_it_works_and_names_the_cure() {
    if !needs(&[Need::Root]) {
        return;
    }
    let mut broker = broker!()
        .confined(Confinement::User { locked_bytes: 0 })
        .started();
    round_trip(&broker).await;
    assert_says(
        &broker.terminate().output,
        &["0 KiB", "LimitMEMLOCK", "ulimit -l"],
    );
}

#[tokio::test]
async fn where_io_uring_is_denied_it_runs_on_threads_and_so_do_the_store_commands() {
    let words = ["seccomp", "allow io_uring_setup"];
    let broker = survives_on_threads(Confinement::NoIoUring, &words).await;
    broker.cli("store verify store").exits(0);
    broker.cli("store export store stock").exits(0);
    broker.cli("store import stock again").exits(0);
    broker.cli("store verify again").exits(0);
}

#[tokio::test]
async fn a_file_system_without_fallocate_or_exchange_keeps_the_store() {
    let broker = survives_on_threads(Confinement::BasicFileSystem, &["hole punching"]).await;
    broker.cli("store verify store").exits(0);
    let piece = fs::metadata(broker.store().join("reserve/0")).unwrap();
    assert!(piece.len() > 0 && piece.blocks() * 512 >= piece.len());
}

#[tokio::test]
async fn without_o_direct_it_runs_on_threads() {
    if !needs(&[Need::Root]) {
        return;
    }
    let mut broker = broker!()
        .with("flushDiskType", "ASYNC_FLUSH")
        .with("mappedFileSizeCommitLog", 1 << 20)
        .confined(Confinement::RamfsStore)
        .started();
    let client = with_topic(&broker).await;
    fill(&client, 0, 0..50).await;
    assert_holds(&client, 0, 0..50).await;
    assert_warns_once_of_threads(&broker.terminate().output, &["O_DIRECT", "ext4"]);
}

#[test]
fn a_broker_that_must_use_io_uring_refuses_and_names_the_cause() {
    for (confinement, cause) in [
        (Confinement::NoIoUring, "allow io_uring_setup"),
        (Confinement::BasicFileSystem, "hole punching"),
    ] {
        let exit = broker!()
            .with("ioBackend", "uring")
            .confined(confinement)
            .start_fails();
        assert_eq!(exit.status.code(), Some(1));
        assert_says(&exit.output, &[cause, "ioBackend=auto"]);
    }
}

#[tokio::test]
async fn threads_that_were_asked_for_use_no_ring_and_get_no_warning() {
    let mut broker = broker!().with("ioBackend", "threads").started();
    round_trip(&broker).await;
    assert!(descriptors(&broker, is_ring).is_empty());
    assert!(!broker.terminate().output.contains("WARN"));
}

/// Returns the broker after a kill and a stop, with every message read back after each.
async fn survives_on_threads(confinement: Confinement, words: &[&str]) -> Broker {
    let mut broker = broker!()
        .with("mappedFileSizeCommitLog", 4 << 20)
        .confined(confinement)
        .started();
    round_trip(&broker).await;
    broker.kill();
    for _after_a_kill_and_after_a_stop in 0..2 {
        broker.start();
        let client = connect(&broker).await;
        for queue in QUEUES {
            assert_holds(&client, queue, 0..50).await;
        }
        let exit = broker.terminate();
        assert!(exit.status.success());
        assert_warns_once_of_threads(&exit.output, words);
    }
    broker
}

#[track_caller]
fn assert_warns_once_of_threads(output: &str, words: &[&str]) {
    let warnings = Vec::from_iter(output.lines().filter(|line| line.contains("WARN")));
    assert_eq!(warnings.len(), 1, "{output}");
    assert_says(warnings[0], &["plain threads", "ullage doctor"]);
    assert_says(warnings[0], words);
}

fn is_ring(target: &Path) -> bool {
    target.ends_with("anon_inode:[io_uring]")
}

async fn round_trip(broker: &Broker) {
    let client = with_topic(broker).await;
    for queue in QUEUES {
        fill(&client, queue, 0..50).await;
        assert_holds(&client, queue, 0..50).await;
    }
}

fn assert_registered_buffers(broker: &Broker) {
    // A ring may have several descriptors, and shows nothing while it is busy.
    wait_until("a registered buffer in each shard's ring", || {
        let rings = descriptors(broker, is_ring);
        let buffers = rings.iter().filter_map(|info| {
            let text = fs::read_to_string(info).ok()?;
            let mut lines = text.lines().skip_while(|line| *line != "UserBufs:\t1");
            lines.nth(1).map(str::to_owned)
        });
        BTreeSet::from_iter(buffers).len() == 2
    });
}

fn proc(broker: &Broker, name: &str) -> PathBuf {
    format!("/proc/{}/{name}", broker.pid()).into()
}

/// The `fdinfo` file of each descriptor whose target is wanted.
fn descriptors(broker: &Broker, wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let open = entries(proc(broker, "fd")).into_iter();
    open.filter(|(_, link)| fs::read_link(link).is_ok_and(|target| wanted(&target)))
        .map(|(number, _)| proc(broker, "fdinfo").join(number))
        .collect()
}

fn field(path: &Path, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let value = |line: &str| {
        Some(
            line.strip_prefix(name)?
                .strip_prefix(':')?
                .trim()
                .to_owned(),
        )
    };
    text.lines().find_map(value)
}
