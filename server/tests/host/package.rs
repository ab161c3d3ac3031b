//! The .deb, installed into a root of the test's own. `ULLAGE_TEST_DEB` names one that is built
//! already; otherwise this build's programs are packed.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;
use ullage_testkit::{Need, needs};

use crate::installed::{OUTSIDE, run_the_main_job, run_the_quick_start};
use crate::kit::{Ran, ULLAGE, run};

#[test]
fn it_installs_runs_the_main_job_and_is_purged_without_its_store() {
    if !needs(&[Need::Root, Need::Tool("dpkg-shlibdeps")]) {
        return;
    }
    let work = TempDir::new_in(OUTSIDE).unwrap();
    let package = env::var_os("ULLAGE_TEST_DEB").map_or_else(|| pack(work.path()), PathBuf::from);
    let root = work.path().join("root");
    fs::create_dir_all(root.join("var/lib/dpkg")).unwrap();
    let install = || dpkg(&root, "--install", &package);
    install();

    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap();
    let id = |table: &str| {
        let entry = read(table)
            .lines()
            .find_map(|line| Some(line.strip_prefix("ullage:x:")?.to_owned()));
        entry
            .unwrap()
            .split(':')
            .next()
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    let owner = |path: &str| {
        let stat = root.join(path).metadata().unwrap();
        (stat.uid(), stat.gid(), stat.mode() & 0o777)
    };
    assert_eq!(
        owner("var/lib/ullage"),
        (id("etc/passwd"), id("etc/group"), 0o750)
    );
    assert_eq!(owner("etc/ullage"), (0, id("etc/group"), 0o750));
    for path in [
        "etc/ullage/namesrv.conf",
        "usr/lib/systemd/system/ullage-namesrv.service",
        "usr/share/bash-completion/completions/ullage",
        "usr/share/doc/ullage/docs/install.md",
        "usr/share/man/man1/ullage-serve.1.gz",
        "usr/share/ullage/monitoring",
        "usr/share/ullage/sysctl/latency.conf",
    ] {
        assert!(root.join(path).exists(), "{path}");
    }
    for path in ["etc/sysctl.d", "usr/lib/sysctl.d", "etc/systemd"] {
        assert!(
            !root.join(path).exists(),
            "nothing is tuned or enabled, yet there is {path}"
        );
    }
    run(Command::new(root.join("usr/bin/ullage-bench")).arg("--help")).exits(0);

    let unit = read("usr/lib/systemd/system/ullage.service");
    let start = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart=/"))
        .unwrap();
    let (program, config) = start.split_once(" serve -c /").unwrap();
    let (program, config) = (root.join(program), root.join(config));
    run(Command::new(&program)
        .args(["config", "check"])
        .arg(&config)
        .env_remove("NAMESRV_ADDR"))
    .exits(0)
    .says("0 ignored lines")
    .says("/var/lib/ullage/store");
    run_the_main_job(&program, &config);
    run_the_quick_start(&program);

    let message = root.join("var/lib/ullage/message");
    fs::write(&message, "kept").unwrap();
    fs::write(&config, "brokerName=edited").unwrap();
    install();
    dpkg(&root, "--remove", "ullage");
    assert_eq!(fs::read_to_string(&config).unwrap(), "brokerName=edited");
    dpkg(&root, "--purge", "ullage").says("/var/lib/ullage is kept");
    assert!(message.exists() && !config.exists() && !program.exists());
}

fn pack(output: &Path) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/build-deb");
    let mut command = Command::new(script);
    command
        .arg("--pack")
        .arg(Path::new(ULLAGE).parent().unwrap())
        .arg(output);
    run(command.env("DPKG_DEB_COMPRESSOR_TYPE", "none"))
        .exits(0)
        .out
        .trim()
        .into()
}

/// The scripts run on the host, and keep to the root that dpkg names in `DPKG_ROOT`.
#[track_caller]
fn dpkg(root: &Path, action: &str, package: impl AsRef<OsStr>) -> Ran {
    let mut command = Command::new("dpkg");
    command
        .arg(format!("--root={}", root.display()))
        .args([
            "--log=/dev/null",
            "--force-script-chrootless,depends,bad-path,unsafe-io",
            action,
        ])
        .arg(package);
    run(&mut command).exits(0)
}

#[test]
fn systemd_accepts_the_units_and_finds_them_hardened() {
    if !needs(&[Need::Tool("systemd-analyze")]) {
        return;
    }
    let work = TempDir::new().unwrap();
    for (name, text) in [
        (
            "ullage.service",
            include_str!("../../../packaging/ullage.service"),
        ),
        (
            "ullage-namesrv.service",
            include_str!("../../../packaging/ullage-namesrv.service"),
        ),
    ] {
        let unit = work.path().join(name);
        fs::write(&unit, text.replace("/usr/bin/ullage", ULLAGE)).unwrap();
        let analyze =
            |words: &[&str]| run(Command::new("systemd-analyze").args(words).arg(&unit)).exits(0);
        let complaints = analyze(&["verify", "--man=no"]).err;
        assert!(!complaints.contains(name), "{complaints}");
        // Of 100, where a unit with no hardening has 96.
        analyze(&["security", "--offline=true", "--threshold=20"]);
    }
}

#[test]
fn the_compose_files_and_the_chart_name_this_version() {
    let packaging = Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging");
    for (file, before) in [
        ("container/compose.yaml", "localhost/ullage:"),
        ("container/compose.cluster.yaml", "localhost/ullage:"),
        ("helm/ullage/Chart.yaml", "\nappVersion: "),
        ("helm/ullage/Chart.yaml", "\nversion: "),
    ] {
        let wanted = [before, env!("CARGO_PKG_VERSION")].concat();
        let text = fs::read_to_string(packaging.join(file)).unwrap();
        assert!(text.contains(&wanted), "{file} lacks {wanted:?}");
    }
}
