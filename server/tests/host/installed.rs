//! What any installed `ullage` must do. `ULLAGE_TEST_PROGRAM` names another than this build's.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use tempfile::TempDir;
use ullage_testkit::{Broker, Need, Process, in_new_network, needs};

use crate::kit::{ULLAGE, run, scratch};

/// Not in the checkout, and unlike `/tmp` seldom in memory.
pub(crate) const OUTSIDE: &str = "/var/tmp";

fn program() -> PathBuf {
    env::var_os("ULLAGE_TEST_PROGRAM").map_or(ULLAGE.into(), PathBuf::from)
}

/// Serves as under systemd, takes a message, restarts and gives it back. `defaults` is a
/// broker.conf whose ports and store are overridden.
pub(crate) fn run_the_main_job(program: &Path, defaults: &Path) {
    // The shell takes `serve` for a script, and `$2` is then the test's own settings.
    let mut broker = Broker::new("sh", OUTSIDE);
    let directory = broker.directory().to_owned();
    let script = format!(
        "cat '{}' \"$2\" > both.conf && NOTIFY_SOCKET=$PWD/notify exec '{}' serve -c both.conf",
        defaults.display(),
        program.display()
    );
    fs::write(directory.join("serve"), script).unwrap();
    let systemd = UnixDatagram::bind(directory.join("notify")).unwrap();
    let notice = || {
        let mut bytes = [0; 64];
        let length = systemd.recv(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes[..length]).trim().to_owned())
    };
    let name_server = broker.name_server().to_string();
    let client = |arguments: &[&str]| {
        run(Command::new(program)
            .args(arguments)
            .args(["-n", &name_server])
            .current_dir(&directory))
        .exits(0)
    };

    // A broker that cannot listen must not have reported ready.
    let taken = std::net::TcpListener::bind(broker.address()).unwrap();
    broker.start_fails();
    systemd.set_nonblocking(true).unwrap();
    assert_eq!(notice(), None);
    systemd.set_nonblocking(false).unwrap();
    systemd
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    drop(taken);

    broker.start();
    assert_eq!(notice().unwrap(), "READY=1");
    client(&["send", "orders", "hello"]);
    broker.restart();
    assert_eq!(
        [notice().unwrap(), notice().unwrap()],
        ["STOPPING=1", "READY=1"]
    );
    client(&["consume", "orders"]).says("hello");
}

/// Runs the first commands of the README as they are written, which takes a network of its own.
pub(crate) fn run_the_quick_start(program: &Path) {
    let (_, section) = include_str!("../../../README.md")
        .split_once("## Run it")
        .unwrap();
    let lines = section.lines().take_while(|line| !line.starts_with("## "));
    let lines =
        Vec::from_iter(lines.filter_map(|line| line.strip_prefix("target/release/ullage ")));
    assert!(lines.len() >= 4, "{lines:?}");
    let directory = TempDir::new_in(OUTSIDE).unwrap();
    let command = |words: &str| {
        let mut command = Command::new(program);
        command
            .args(words.split(' '))
            .current_dir(&directory)
            .env_clear();
        command
    };
    in_new_network(|| {
        let mut broker = Process::spawn(command("serve"), &directory.path().join("output"));
        assert!(broker.prints("its banner", |line| line == "ready"));
        for line in lines {
            let ran = run(&mut command(line)).exits(0);
            if line.starts_with("consume") {
                ran.says("hello");
            }
        }
    });
    assert!(directory.path().join("store/commitlog").exists());
}

#[test]
fn it_runs_the_quick_start_outside_the_checkout() {
    if needs(&[Need::Root]) {
        run_the_quick_start(&program());
    }
}

#[test]
fn it_runs_the_main_job_outside_the_checkout() {
    run_the_main_job(&program(), Path::new("/dev/null"));
}

#[test]
fn it_completes_its_commands_in_bash() {
    let script = r#"
        source <("$0" completions bash)
        COMP_WORDS=(ullage tune apply thr) COMP_CWORD=3
        _ullage ullage thr apply
        echo "${COMPREPLY[@]}""#;
    let ran = run(Command::new("bash").args(["-c", script]).arg(program())).exits(0);
    assert_eq!(ran.out, "throughput\n");
}

#[test]
fn it_writes_a_man_page_for_each_command_with_its_examples() {
    let directory = scratch();
    run(Command::new(program())
        .args(["man-pages", "man1"])
        .current_dir(&directory))
    .exits(0);
    let page = fs::read_to_string(directory.path().join("man1/ullage-tune-apply.1")).unwrap();
    assert!(
        page.contains(r"\-\-dry\-run") && page.contains(".nf\nsudo ullage tune apply"),
        "{page}"
    );
    assert!(directory.path().join("man1/ullage.1").exists());
}
