//! The README's example, against `ullage serve` with no settings.

use std::process::Command;

use tempfile::TempDir;
use ullage_testkit::{
    Client, Need, Process, in_new_network, needs, python_with_grpc_sdk, wait_until,
};

#[test]
fn the_python_example_prints_what_it_sent() {
    if !needs(&[Need::Root, Need::Client(Client::GrpcPython)]) {
        return;
    }
    let readme = include_str!("../../../../README.md");
    let (_, rest) = readme.split_once("```python\n").unwrap();
    let (example, _) = rest.split_once("```").unwrap();
    let home = TempDir::new_in(crate::SCRATCH).unwrap();
    in_new_network(|| {
        let mut serve = Command::new(env!("CARGO_BIN_EXE_ullage"));
        serve
            .arg("serve")
            .env_remove("NAMESRV_ADDR")
            .current_dir(&home);
        let mut broker = Process::spawn(serve, &home.path().join("ullage.log"));
        assert!(broker.prints("the broker to be ready", |line| line.starts_with("ready")));

        let mut python = python_with_grpc_sdk();
        python.args(["-c", example]).env("HOME", home.path());
        let mut python = Process::spawn(python, &home.path().join("python.log"));
        wait_until("the example to end", || python.status().is_some());
        assert_eq!(python.output(), "hello from Python\n");
        assert!(python.status().unwrap().success());
    });
}
