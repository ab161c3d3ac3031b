use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tempfile::TempDir;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::UPDATE_BROKER_CONFIG;
use ullage_testkit::broker;

use crate::kit::{command, row, run, scratch, ullage};

fn with_file(text: impl AsRef<[u8]>) -> TempDir {
    let directory = scratch();
    let path = directory.path().join("b.conf");
    fs::write(&path, text).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o640)).unwrap();
    directory
}

/// As one is found in the field, with a mark, CRLF, a GBK comment and no final newline.
const FILE: &[u8] = b"\xEF\xBB\xBFbrokerName = broker-b\r\n\
    # \xD6\xD0\xCE\xC4\r\n\
    flushDiskType=async_flush\r\n\
    deleteWhen=04 # nightly\r\n\
    sendMessageThreadPoolNums=16\r\n\
    adminToken=hunter2hunter2hunter2\r\n\
    accessSecret=hunter2\r\n\
    bindAddress:127.0.0.1\r\n\
    storePathRootDir store";

#[test]
fn it_shows_each_value_with_its_origin_and_no_secret() {
    let directory = with_file(FILE);
    let text = ullage(directory.path(), "config check b.conf")
        .exits(0)
        .says("brokerName b.conf:1 broker-b")
        .says("flushDiskType b.conf:3 ASYNC_FLUSH")
        .says("adminToken b.conf:6 ******")
        .says("listenPort default 10911")
        .says("brokerIP1 default 127.0.0.1")
        .says("Ignored: b.conf:5: sendMessageThreadPoolNums is ignored")
        .says("2 ignored lines and 2 warnings");

    let json = ullage(directory.path(), "config check -c b.conf --json").exits(0);
    let report = json.json();
    assert_eq!(
        *row(&report["settings"], "key", "deleteWhen"),
        json!({"key": "deleteWhen", "value": "04", "secret": false, "origin": "file", "line": 4})
    );
    assert_eq!(
        row(&report["settings"], "key", "adminToken")["secret"],
        true
    );
    assert!(row(&report["settings"], "key", "shards")["value"].is_string());
    assert_eq!(row(&report["ignored"], "key", "accessSecret")["line"], 7);
    assert_eq!(report["accepted"], true);
    assert!(!format!("{text:?}{json:?}").contains("hunter2"));
    assert!(!directory.path().join("store").exists());
}

#[test]
fn a_flag_and_a_variable_are_named_as_origins() {
    let directory = with_file("brokerName=b");
    let check =
        |arguments| run(command(directory.path(), arguments).env("NAMESRV_ADDR", "localhost:9876"));
    check("config check")
        .exits(0)
        .says("namesrvAddr default (none)")
        .says("NAMESRV_ADDR: namesrvAddr is ignored");
    check("config check b.conf")
        .exits(0)
        .says("namesrvAddr NAMESRV_ADDR localhost:9876");
    check("config check -n 127.0.0.1:9876")
        .exits(0)
        .says("namesrvAddr -n 127.0.0.1:9876");
    check("config check -n nonsense")
        .exits(1)
        .says("-n: namesrvAddr=nonsense: write host:port");
}

#[test]
fn the_exit_code_says_whether_a_broker_would_accept_it() {
    let directory =
        with_file("fileReservedTime=two days\nenableLmq=true\nshards=8\nmemoryBudget=8M");
    let report = ullage(directory.path(), "config check b.conf --json")
        .exits(1)
        .json();
    let errors = report["errors"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(errors.iter().map(|error| &error["line"])),
        [1, 2, 4]
    );
    assert_eq!(report["accepted"], false);
    ullage(directory.path(), "config check b.conf")
        .exits(1)
        .says("refuse to start: 3 errors");
    ullage(directory.path(), "config check none.conf")
        .exits(2)
        .says("cannot read \"none.conf\"");
}

#[test]
fn it_questions_a_unit_and_a_windows_path() {
    let directory = with_file("transactionCheckInterval=10\nstorePathRootDir=D:\\store");
    ullage(directory.path(), "config check b.conf")
        .says("b.conf:1: transactionCheckInterval=10: this is in milliseconds")
        .says("b.conf:2: storePathRootDir=D:store: this looks like a Windows path")
        .exits(1);
}

#[test]
fn it_names_a_secret_that_every_user_can_read() {
    let directory = TempDir::new_in(crate::installed::OUTSIDE).unwrap();
    let path = directory.path().join("b.conf");
    fs::write(&path, "adminToken=hunter2hunter2hunter2").unwrap();
    for (of_directory, of_file, warnings) in
        [(0o755, 0o644, 1), (0o750, 0o644, 0), (0o755, 0o640, 0)]
    {
        fs::set_permissions(&directory, Permissions::from_mode(of_directory)).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(of_file)).unwrap();
        ullage(directory.path(), "config check b.conf").says(&format!("and {warnings} warning"));
    }
}

#[tokio::test]
async fn it_shows_what_was_changed_while_the_broker_runs() {
    let broker = broker!().with("fileReservedTime", 48).started();
    let connection = Connection::connect(broker.address()).await.unwrap();
    let update = Request::new(UPDATE_BROKER_CONFIG).body(&b"fileReservedTime=96"[..]);
    assert_eq!(connection.call(update).await.unwrap().header.code, 0);
    ullage(broker.directory(), "config check broker.conf")
        .exits(0)
        .says("fileReservedTime updateBrokerConfig 96");
}
