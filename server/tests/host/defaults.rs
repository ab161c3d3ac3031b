//! Who can reach a broker and its store when the settings do not say, and what the start promises.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use ullage_testkit::{Broker, Need, broker, in_new_network, needs};

use crate::kit::{ULLAGE, run, ullage};

const MEMORY: &str = "/dev/shm";
const NONE: [PathBuf; 0] = [];

/// Its command is this line of the shell, which has the program in `$ullage`.
fn scripted(line: &str) -> Broker {
    // The shell takes `serve` for a script.
    let broker = Broker::new("sh", env!("CARGO_TARGET_TMPDIR"));
    let script = format!("ullage='{ULLAGE}'; {line}");
    fs::write(broker.directory().join("serve"), script).unwrap();
    broker
}

fn send(broker: &Broker) {
    let words = format!("send orders hello -n {}", broker.name_server());
    ullage(broker.directory(), &words).exits(0);
}

/// The paths at or under `path` that have any of these permission bits.
fn with_bits(path: &Path, bits: u32) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten();
    let below = entries.flat_map(|entry| with_bits(&entry.unwrap().path(), bits));
    let has_them = path.metadata().unwrap().mode() & bits != 0;
    below.chain(has_them.then(|| path.to_owned())).collect()
}

#[test]
fn a_file_that_names_no_address_keeps_every_port_on_loopback() {
    if !needs(&[Need::Root]) {
        return;
    }
    in_new_network(|| {
        let mut broker = broker!();
        broker.unset("brokerIP1").unset("bindAddress").start();
        // Only a port that is bound to every interface answers there.
        let open = |broker: &Broker| {
            let ports = [
                broker.address(),
                broker.vip_address(),
                broker.name_server(),
                broker.admin_address(),
            ];
            ports.map(|port| std::net::TcpStream::connect(("127.0.0.2", port.port())).is_ok())
        };
        assert_eq!(open(&broker), [false; 4]);
        assert!(broker.output().contains("this host only; set brokerIP1"));
        broker.set("brokerIP1", "127.0.0.2").restart();
        assert_eq!(open(&broker), [true, true, true, false]);
    });
}

#[test]
fn stores_are_private_under_any_umask() {
    let mut broker = scripted(r#"umask 000; exec "$ullage" serve -c broker.conf"#)
        .with("mappedFileSizeCommitLog", 1 << 20)
        .started();
    send(&broker);
    broker.terminate();
    let moves = r#"umask 000; "$0" store export store out && "$0" store import out in"#;
    run(Command::new("sh")
        .args(["-c", moves, ULLAGE])
        .current_dir(broker.directory()))
    .exits(0);
    for name in ["store", "out", "in"] {
        let store = broker.directory().join(name);
        assert_eq!(with_bits(&store, 0o027), NONE);
        assert_eq!(store.metadata().unwrap().mode() & 0o777, 0o750);
    }
}

#[test]
fn a_store_that_anyone_could_read_is_closed_but_not_what_is_shared_with_it() {
    let mut broker = broker!().with("storePathCommitLog", "log").started();
    send(&broker);
    broker.terminate();
    let (store, log) = (broker.store(), broker.directory().join("log"));
    run(Command::new("chmod")
        .args(["-R", "o+rX"])
        .args([&store, &log]))
    .exits(0);
    let neighbour = store.join("notes.txt");
    fs::write(&neighbour, "not the broker's").unwrap();
    fs::set_permissions(&neighbour, fs::Permissions::from_mode(0o644)).unwrap();

    broker.start();
    broker.terminate();
    assert_eq!(with_bits(&log, 0o007), NONE);
    assert_eq!(with_bits(&store, 0o007), [neighbour.as_path(), &store]);

    fs::remove_file(neighbour).unwrap();
    broker.start();
    broker.cli("consume orders").says("hello");
    broker.terminate();
    assert_eq!(with_bits(&store, 0o007), NONE);
}

#[test]
fn sync_flush_is_refused_for_a_store_or_a_log_in_memory() {
    let memory = TempDir::new_in(MEMORY).unwrap();
    for key in ["storePathRootDir", "storePathCommitLog"] {
        let mut broker = broker!().with(key, memory.path().join("new").display());
        let refusal = format!("{key}: {:?} is in memory", memory.path().join("new"));
        assert!(broker.start_fails().output.contains(&refusal));
        broker
            .cli("config check broker.conf")
            .exits(1)
            .says(&refusal);
        assert!(!memory.path().join("new").exists());
    }
}

#[test]
fn the_quick_start_runs_in_memory_and_says_so() {
    if !needs(&[Need::Root]) {
        return;
    }
    let memory = TempDir::new_in(MEMORY).unwrap();
    let mut broker = scripted(&format!(
        r#"cd '{}' && exec "$ullage" serve"#,
        memory.path().display()
    ));
    in_new_network(|| broker.start());
    let output = broker.output();
    assert!(
        output.contains("the store is in memory") && !output.contains("survive"),
        "{output}"
    );
}

#[test]
fn the_variable_of_this_hosts_clients_joins_only_a_broker_with_a_name() {
    let production = broker!().with("brokerName", "production").started();
    let mut trial = scripted(&format!(
        r#"NAMESRV_ADDR={} exec "$ullage" serve -c broker.conf"#,
        production.name_server()
    ))
    .started();
    assert!(!trial.output().contains("registering with"));
    trial.set("brokerName", "second").restart();
    ullage_testkit::wait_until("it to join", || trial.output().contains("registered with"));
}
