//! The two brokers run as different users, and linked files are in both their stores.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use ullage_testkit::{Broker, Confinement, Need, Ran, needs, run};

use super::{exported, fill, filled, numbers};
use crate::kit::*;

const ROCKETMQ_USER: u32 = 70_000;
const FIRST_FILE: &str = "commitlog/00000000000000000000";

/// Its directory is its user's.
fn service() -> Broker {
    small_broker()
        .with("shards", 1)
        .confined(Confinement::User {
            locked_bytes: 8 << 20,
        })
}

fn user_of(broker: &Broker) -> u32 {
    fs::metadata(broker.directory()).unwrap().uid()
}

fn shell(directory: &Path, script: &str) {
    run(Command::new("sh")
        .args(["-ec", script])
        .current_dir(directory))
    .exits(0);
}

fn run_as(user: u32, directory: &Path, words: &str) -> Ran {
    let ids = [format!("--reuid={user}"), format!("--regid={user}")];
    let mut command = Command::new("setpriv");
    command.args(ids).arg("--clear-groups");
    run(command.args(words.split(' ')).current_dir(directory))
}

fn give_to_rocketmq(store: &Path) {
    shell(
        store,
        &format!("chown -R {ROCKETMQ_USER}:{ROCKETMQ_USER} ."),
    );
}

/// RocketMQ opens every file for writing.
fn assert_rocketmq_can_use(store: &Path) {
    let barred = "find . ( ! -readable -o ! -writable ) -print";
    assert_eq!(run_as(ROCKETMQ_USER, store, barred).exits(0).out, "");
}

async fn assert_serves(broker: &mut Broker) {
    broker.start();
    let messages = read(&connect(broker).await, TOPIC, 0).await;
    assert_eq!(names(&messages), numbers(0..40, &[]));
}

#[tokio::test]
async fn an_import_is_the_services_and_its_linked_files_are_freed_in_slices() {
    if !needs(&[Need::Root]) {
        return;
    }
    let (source, _) = filled().await;
    let stock = exported(&source);
    shell(&stock, "chmod -R go= .");
    give_to_rocketmq(&stock);
    let mut broker = service().with("storePathCommitLog", "new/log");
    let log = broker.directory().join("new/log");
    let options = ["--dst-commitlog", log.to_str().unwrap()];
    migrate("import", &stock, &broker.store(), &options)
        .exits(0)
        .says("3 linked");
    assert_rocketmq_can_use(&stock);
    // The user may be barred from the directories above.
    shell(&broker.store(), "ln -sfn ../new/log commitlog");
    assert_serves(&mut broker).await;
    assert!(!broker.output().contains("may not write"));

    drop(source);
    let linked = File::open(broker.store().join(FIRST_FILE)).unwrap();
    broker.set("fileReservedTime", 0).restart();
    broker.cli("retention run --yes").exits(0);
    let is_unlinked = async || linked.metadata().unwrap().nlink() == 0;
    eventually("the file's deletion", is_unlinked).await;
    // An open file that is only unlinked keeps its blocks.
    assert!(linked.metadata().unwrap().blocks() * 512 < FILE_BYTES / 10);
}

#[tokio::test]
async fn a_linked_file_that_is_only_readable_is_served_and_the_start_says_what_to_do() {
    if !needs(&[Need::Root]) {
        return;
    }
    let (source, _) = filled().await;
    let (stock, mut broker) = (exported(&source), service());
    let store = source.directory().join("imported");
    shell(&stock, "chmod -R a+rX .");
    migrate("import", &stock, &store, &[]).exits(0);
    let user = user_of(&broker);
    shell(
        &store,
        &format!(r"find . \( -type d -o -links 1 \) -exec chown {user} {{}} +"),
    );
    fs::rename(store, broker.store()).unwrap();
    assert_serves(&mut broker).await;
    let scrub = broker.store().join("config/scrub.json");
    eventually("the scrub", async || scrub.exists()).await;
    let output = broker.output();
    assert!(!output.contains("ERROR"), "{output}");
    assert!(output.contains("may not write to 3 log files"), "{output}");
}

#[tokio::test]
async fn both_stores_work_after_an_export_is_given_to_rocketmqs_user() {
    if !needs(&[Need::Root]) {
        return;
    }
    let mut broker = service().started();
    fill(&mut broker).await;
    let (user, home) = (user_of(&broker), broker.directory().to_owned());
    let by_service = run_as(user, &home, "./ullage store export store by-service");
    let by_root = broker.cli("store export store by-root");
    for (name, ran) in [("by-service", by_service), ("by-root", by_root)] {
        ran.exits(0).says("3 linked");
        give_to_rocketmq(&home.join(name));
        assert_rocketmq_can_use(&home.join(name));
    }
    assert_serves(&mut broker).await;
    assert!(!broker.output().contains("may not write"));
    let mode = fs::metadata(broker.store().join(FIRST_FILE))
        .unwrap()
        .mode();
    assert_eq!(mode & 0o007, 0);
}

#[tokio::test]
async fn the_services_user_imports_by_copying_what_it_may_read() {
    if !needs(&[Need::Root]) {
        return;
    }
    let (source, _) = filled().await;
    let mut broker = service();
    let stock = broker.directory().join("stock");
    fs::rename(exported(&source), &stock).unwrap();
    give_to_rocketmq(&stock);
    let import = || {
        let words = "./ullage store import stock store";
        run_as(user_of(&broker), broker.directory(), words)
    };
    shell(&stock, "chmod -R o= .");
    import().exits(2).says("run this as root");
    shell(&stock, "chmod -R o+rX .");
    import().exits(0).says("0 linked and 3 copied");
    assert_serves(&mut broker).await;
}
