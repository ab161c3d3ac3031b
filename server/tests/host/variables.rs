//! Settings from the environment.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::kit::{Ran, command, row, run, scratch};

/// Runs `ullage` beside a `b.conf` that everyone can read.
fn with_variables(arguments: &str, variables: &[(&str, &[u8])]) -> Ran {
    let directory = scratch();
    let file = "brokerName=from-file\nlistenPort=20911\nstorePathRootDir=store";
    fs::write(directory.path().join("b.conf"), file).unwrap();
    let variables = variables
        .iter()
        .map(|(name, value)| (name, OsStr::from_bytes(value)));
    run(command(directory.path(), arguments).envs(variables))
}

#[test]
fn a_variable_beats_the_file_and_yields_to_a_flag() {
    let variables: &[(&str, &[u8])] = &[
        ("ULLAGE_CONF_BROKER_NAME", b"from-variable"),
        ("ULLAGE_CONF_flushDiskType", b"async_flush"),
        ("ULLAGE_CONF_TLS_SERVER_MODE", b"disabled"),
        ("ULLAGE_CONF_NAMESRV_ADDR", b"127.0.0.1:1"),
        ("ULLAGE_CONF_ADMIN_TOKEN", b"hunter2hunter2#\\n"),
        // Kubernetes adds these for a service named ullage, and the commands have their own.
        ("ULLAGE_PORT", b"tcp://192.0.2.1:9876"),
        ("ULLAGE_SERVICE_HOST", b"192.0.2.1"),
        ("ULLAGE_BROKER_NAME", b"from-a-hook"),
        ("ULLAGE_TLS", b"1"),
    ];
    let ran = with_variables("config check b.conf -n 127.0.0.1:2", variables)
        .exits(0)
        .says("brokerName ULLAGE_CONF_BROKER_NAME from-variable")
        .says("flushDiskType ULLAGE_CONF_flushDiskType ASYNC_FLUSH")
        .says("tls.server.mode ULLAGE_CONF_TLS_SERVER_MODE disabled")
        .says("adminToken ULLAGE_CONF_ADMIN_TOKEN ******")
        .says("listenPort b.conf:2 20911")
        .says("namesrvAddr -n 127.0.0.1:2")
        .says("b.conf:1: brokerName is ignored here: ULLAGE_CONF_BROKER_NAME sets it again")
        .says("ULLAGE_CONF_NAMESRV_ADDR: namesrvAddr is ignored here: -n sets it again");
    for absent in ["hunter2", "adminToken:", "RocketMQ"] {
        assert!(!ran.out.contains(absent), "{}", ran.out);
    }
    let report = with_variables("config check --json", variables).json();
    let name = row(&report["settings"], "key", "brokerName");
    assert_eq!(name["origin"], "variable");
}

#[test]
fn each_wrong_variable_stops_the_start_and_is_named_with_its_cure() {
    let variables: &[(&str, &[u8])] = &[
        ("ULLAGE_CONF_ADMIN_TOKN", b"hunter2hunter2hunter2"),
        ("ULLAGE_CONF_COLOUR\x1b", b"red"),
        ("ULLAGE_CONF_LISTEN_PORT", b"many"),
        ("ULLAGE_CONF_ACL_ENABLE", b""),
        ("ULLAGE_CONF_BROKER_NAME", b"\xff"),
        ("ULLAGE_CONF_SHARDS", b"1"),
        ("ULLAGE_CONF_shards", b"2"),
    ];
    for arguments in ["config check b.conf", "serve"] {
        let ran = with_variables(arguments, variables)
            .exits(1)
            .says("ULLAGE_CONF_ADMIN_TOKN: there is no such setting; did you mean ULLAGE_CONF_ADMIN_TOKEN?")
            .says("this server has no such setting; remove the variable")
            .says("ULLAGE_CONF_LISTEN_PORT: listenPort=many: ")
            .says("it has no value; give one, or unset the variable")
            .says("ULLAGE_CONF_BROKER_NAME: brokerName: the value is not UTF-8")
            .says("ULLAGE_CONF_shards: ULLAGE_CONF_SHARDS sets shards too; remove one");
        let all = ran.out + &ran.err;
        assert!(!all.contains("hunter2") && !all.contains('\x1b'), "{all}");
    }
    with_variables("namesrv", &[("ULLAGE_CONF_SHARDS", b"1")])
        .exits(1)
        .says("ULLAGE_CONF_SHARDS: this server has no such setting");
}

#[test]
fn a_store_that_a_variable_puts_in_memory_cannot_promise_sync_flush() {
    let variables: &[(&str, &[u8])] = &[("ULLAGE_CONF_STORE_PATH_ROOT_DIR", b"/dev/shm/store")];
    with_variables("config check", variables)
        .exits(1)
        .says("is in memory");
}
