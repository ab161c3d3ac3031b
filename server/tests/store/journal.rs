//! Topics and groups that are only in the journal, as `kill -9` can leave them.

use std::fs;

use ullage_protocol::body::GroupConfig;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::{json, request};
use ullage_testkit::Broker;

use crate::kit::*;

const JOURNAL: &str = "config/metadata.journal";

/// The journal alone says that `old` is deleted, that [`TOPIC`] has 7 queues and that [`GROUP`] exists.
async fn killed() -> Broker {
    let mut broker = small_broker().started();
    connect(&broker).await.create_topic("old", 1).await.unwrap();
    // An export needs sealed log files, so the last run takes no message.
    fill(&broker, 0..1).await;
    broker.restart();
    // A directory in place of the spare fails every checkpoint, however long this test takes.
    let spare = broker.store().join("config/topics.json.tmp");
    fs::remove_file(&spare).unwrap();
    fs::create_dir(&spare).unwrap();
    let client = connect(&broker).await;
    client.create_topic(TOPIC, 7).await.unwrap();
    client.delete_topic("old").await.unwrap();
    let update = Request::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
    let update = client.call(update.body(json::to_vec(&GroupConfig::new(GROUP))));
    update.await.unwrap().success().unwrap();
    broker.kill();
    fs::remove_dir(&spare).unwrap();
    let saved = fs::read_to_string(broker.store().join("config/topics.json")).unwrap();
    assert!(saved.contains("\"old\"") && !saved.contains(r#""readQueueNums":7"#));
    broker
}

fn export(broker: &Broker) -> (i32, String, String) {
    let destination = broker.directory().join("export");
    run("export", &broker.store(), destination.to_str().unwrap())
}

#[tokio::test]
async fn the_tools_and_the_next_start_see_them() {
    let mut broker = killed().await;
    let before = listing(&broker.store().join("config"));
    assert_eq!(damage(&broker), [""; 0]);
    broker.cli("config check broker.conf").exits(0);
    let (code, _, err) = export(&broker);
    assert_eq!(code, 0, "{err}");
    assert_eq!(listing(&broker.store().join("config")), before);
    let exported = broker.directory().join("export/config");
    let read = |name| fs::read_to_string(exported.join(name)).unwrap();
    assert_has(&read("topics.json"), &[r#""orders","readQueueNums":7"#]);
    assert!(!read("topics.json").contains("\"old\""));
    assert_has(&read("subscriptionGroup.json"), &[GROUP]);

    broker.start();
    let names = Connection::connect(broker.name_server()).await.unwrap();
    let route = names.route(TOPIC).await.unwrap();
    assert_eq!(route.queue_datas[0].read_queue_nums, 7);
    assert!(names.route("old").await.is_err());
}

#[tokio::test]
async fn damage_is_named_with_a_cure_that_works() {
    let mut broker = killed().await;
    flip(&broker, JOURNAL, 540);
    assert_eq!(damage(&broker), [format!("config {JOURNAL} 512")]);
    let (code, _, err) = export(&broker);
    assert_ne!(code, 0);
    assert_has(&err, &[JOURNAL, "move it away"]);
    assert_has(&broker.start_fails().output, &[JOURNAL, "move it away"]);

    fs::remove_file(broker.store().join(JOURNAL)).unwrap();
    assert_eq!(damage(&broker), [format!("config {JOURNAL}")]);
    broker.start();
    assert_eq!(read_all(&connect(&broker).await, TOPIC, 1).await.len(), 1);
    assert_has(&broker.terminate().output, &[JOURNAL, "it is missing"]);
    assert_eq!(damage(&broker), [""; 0]);
}
