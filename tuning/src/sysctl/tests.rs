//! Every test tunes a tree of its own, and never the host.

use super::*;
use crate::fake::Machine;

const STOCK: [(&str, &str); 14] = [
    ("net/core/netdev_max_backlog", "1000"),
    ("net/core/somaxconn", "4096"),
    ("net/ipv4/tcp_autocorking", "1"),
    ("net/ipv4/tcp_max_syn_backlog", "512"),
    ("net/ipv4/tcp_rmem", "4096\t131072\t6291456"),
    ("net/ipv4/tcp_slow_start_after_idle", "1"),
    ("net/ipv4/tcp_wmem", "4096\t16384\t4194304"),
    ("vm/dirty_background_bytes", "0"),
    ("vm/dirty_background_ratio", "10"),
    ("vm/dirty_bytes", "1000000"),
    ("vm/dirty_ratio", "0"),
    ("vm/dirty_writeback_centisecs", "360000"),
    ("vm/stat_interval", "1"),
    ("vm/swappiness", "60"),
];

/// A kernel without NUMA.
fn stock() -> (Machine, Tuner) {
    let machine = Machine::new();
    for (path, value) in STOCK {
        machine.write(&format!("proc/sys/{path}"), value);
    }
    let tuner = Tuner::new(&machine.root.0, false).unwrap();
    (machine, tuner)
}

fn keys_in(state: State, steps: &[Step]) -> Vec<&str> {
    let steps = steps.iter().filter(|step| step.state == state);
    steps.map(|step| &*step.key).collect()
}

fn changed_from_stock(tuner: &Tuner) -> Vec<&'static str> {
    let differs = |(path, value): &(&str, &str)| tuner.get(path) != Some(profile::normal(value));
    STOCK.into_iter().filter(differs).map(|it| it.0).collect()
}

#[test]
fn every_line_of_a_profile_has_its_reason_and_its_row_in_the_manual() {
    let manual = include_str!("../../../docs/install.md");
    for (column, profile) in Profile::ALL.into_iter().enumerate() {
        let lines = profile::parse(profile.text);
        let is_assignment = |line: &&str| !line.is_empty() && !line.starts_with('#');
        assert_eq!(
            lines.len(),
            profile.text.lines().filter(is_assignment).count()
        );
        for Line { key, value, reason } in lines {
            assert!(reason.is_some_and(|reason| reason.ends_with('.')), "{key}");
            let row = manual
                .lines()
                .find_map(|row| row.strip_prefix(&format!("| `{key}` |")));
            let cell = row.and_then(|row| row.split('|').nth(column));
            assert_eq!(cell.map(str::trim), Some(&*value), "{key}");
        }
    }
}

#[test]
fn applying_twice_is_applying_once() {
    let (_machine, tuner) = stock();
    let steps = tuner.apply(Profile::THROUGHPUT).unwrap();
    assert_eq!(keys_in(State::Ok, &steps), ["net.core.somaxconn"]);
    assert_eq!(keys_in(State::Absent, &steps), ["kernel.numa_balancing"]);
    assert_eq!(keys_in(State::Changed, &steps).len(), steps.len() - 2);
    let file = fs::read_to_string(tuner.file()).unwrap();
    assert!(file.ends_with(Profile::THROUGHPUT.text));

    let steps = tuner.apply(Profile::THROUGHPUT).unwrap();
    assert_eq!(keys_in(State::Ok, &steps).len(), steps.len() - 1);
    assert_eq!(fs::read_to_string(tuner.file()).unwrap(), file);
    tuner.revert().unwrap();
    assert_eq!(changed_from_stock(&tuner), [""; 0]);
    assert!(!tuner.file().exists() && tuner.revert().unwrap().is_empty());
}

#[test]
fn a_dry_run_writes_nothing() {
    let (machine, tuner) = stock();
    let dry = Tuner::new(&machine.root.0, true).unwrap();
    assert!(
        keys_in(State::Differs, &dry.apply(Profile::LATENCY).unwrap()).contains(&"vm.swappiness")
    );
    assert!(changed_from_stock(&tuner).is_empty() && !machine.root.join("etc").exists());
    tuner.apply(Profile::LATENCY).unwrap();
    assert!(keys_in(State::Differs, &dry.revert().unwrap()).contains(&"vm.swappiness"));
    assert!(tuner.get("vm.swappiness").unwrap() == "1" && tuner.file().exists());
}

#[test]
fn another_profile_restores_what_it_does_not_set_and_keeps_the_first_values() {
    let (_machine, tuner) = stock();
    tuner.apply(Profile::THROUGHPUT).unwrap();
    tuner.apply(Profile::LATENCY).unwrap();
    assert_eq!(tuner.applied().unwrap().unwrap(), "latency");
    assert_eq!(
        tuner.get("net.ipv4.tcp_rmem").unwrap(),
        "4096 131072 6291456"
    );
    tuner.revert().unwrap();
    assert_eq!(tuner.get("vm.swappiness").unwrap(), "60");
}

#[test]
fn a_limit_in_bytes_that_replaced_a_ratio_is_undone_through_the_ratio() {
    let (machine, tuner) = stock();
    tuner.apply(Profile::LATENCY).unwrap();
    // As the kernel would.
    machine.write("proc/sys/vm/dirty_background_ratio", "0");
    tuner.apply(Profile::LATENCY).unwrap();
    tuner.revert().unwrap();
    // Which the kernel would have zeroed in turn.
    assert_eq!(changed_from_stock(&tuner), ["vm/dirty_background_bytes"]);
}

#[test]
fn what_the_operator_wrote_is_left_alone() {
    let (machine, tuner) = stock();
    tuner.apply(Profile::THROUGHPUT).unwrap();
    machine.write("proc/sys/vm/swappiness", "5");
    assert_eq!(
        keys_in(State::Kept, &tuner.revert().unwrap()),
        ["vm.swappiness"]
    );
    assert_eq!(changed_from_stock(&tuner), ["vm/swappiness"]);

    machine.write(FILE, "vm.swappiness = 7");
    assert!(matches!(
        tuner.apply(Profile::LATENCY),
        Err(Error::Foreign(_))
    ));
    assert!(matches!(tuner.revert(), Err(Error::Foreign(_))));
    assert_eq!(machine.root.read(FILE).unwrap(), "vm.swappiness = 7");
}

#[test]
fn a_value_that_does_not_stick_fails_alone() {
    let (machine, tuner) = stock();
    fs::remove_file(tuner.path("vm.swappiness")).unwrap();
    std::os::unix::fs::symlink("/dev/null", tuner.path("vm.swappiness")).unwrap();
    let steps = tuner.apply(Profile::THROUGHPUT).unwrap();
    assert_eq!(keys_in(State::Failed, &steps), ["vm.swappiness"]);
    assert_eq!(
        machine
            .root
            .read("proc/sys/vm/dirty_writeback_centisecs")
            .unwrap(),
        "500"
    );
}

#[test]
fn a_file_that_would_undo_a_key_at_boot_is_named() {
    let (machine, tuner) = stock();
    machine
        .write("etc/sysctl.d/10-early.conf", "net.core.somaxconn=1")
        .write(
            "usr/lib/sysctl.d/70-masked.conf",
            "net.ipv4.tcp_autocorking=1",
        )
        .write("etc/sysctl.d/70-masked.conf", "vm.stat_interval=10")
        .write("etc/sysctl.d/99-old.conf.bak", "vm.dirty_bytes=8192")
        .write("etc/sysctl.conf", "; from os.sh\nvm/swappiness=10");
    let problems = Vec::from_iter(
        tuner
            .check(Profile::LATENCY)
            .into_iter()
            .filter_map(|step| step.problem),
    );
    assert!(
        matches!(&problems[..], [one] if one.ends_with("etc/sysctl.conf\" sets it to 10 at boot.")),
        "{problems:?}"
    );
}
