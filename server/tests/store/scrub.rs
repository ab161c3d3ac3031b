//! The scrub in a running broker.

use std::fs;

use ullage_protocol::client::Request;
use ullage_protocol::request::DELETE_EXPIRED_COMMITLOG;
use ullage_testkit::{Broker, wait_until};

use crate::kit::*;

fn scrubbed_files(broker: &Broker) -> usize {
    let text = fs::read(broker.store().join("config/scrub.json")).unwrap_or_default();
    let saved: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
    saved["data"]["checked"]
        .as_object()
        .map_or(0, |it| it.len())
}

#[tokio::test]
async fn damage_is_logged_with_no_consumer_and_an_index_is_rebuilt() {
    let (mut broker, places) = filled().await;
    flip_at(&broker, places[20] + 30_000);
    let index = name("consumequeue", places[35]);
    let sound = fs::read(broker.store().join(&index)).unwrap();
    flip(&broker, &index, 200);

    broker.start();
    fill(&broker, 40..41).await;
    assert!(!broker.terminate().output.contains("damage"));
    assert_eq!(scrubbed_files(&broker), 0, "it is turned off");

    broker.unset("scrubBytesPerSecond").start();
    wait_until("the index to be rebuilt", || {
        fs::read(broker.store().join(&index)).unwrap() == sound
    });
    wait_until("every file to be read", || scrubbed_files(&broker) == 4);
    let output = broker.terminate().output;
    let errors = Vec::from_iter(output.lines().filter(|line| line.contains("ERROR")));
    assert_eq!(errors.len(), 2, "{output}");
    let byte = format!("at byte {}", places[20] % FILE_BYTES);
    let file = name("commitlog", places[20]);
    assert_has(
        errors[0],
        &["scrub", &file, &byte, "message 20 of orders queue 1"],
    );
    assert_has(errors[1], &["scrub", &index]);
    assert_eq!(damage(&broker), [lost(&places, 20)]);
}

#[tokio::test]
async fn a_slow_scrub_holds_up_neither_deletion_nor_a_stop() {
    let (mut broker, _) = filled().await;
    broker.set("fileReservedTime", 0);
    broker.set("scrubBytesPerSecond", 1).start();
    let request = Request::new(DELETE_EXPIRED_COMMITLOG);
    connect(&broker).await.call(request).await.unwrap();
    wait_until("the oldest file to be freed", || {
        let mut trash = fs::read_dir(broker.store().join("trash")).unwrap();
        !broker.store().join(name("commitlog", 0)).exists() && trash.next().is_none()
    });
    let exit = broker.terminate();
    assert!(exit.status.success() && !exit.output.contains("ERROR"));
    assert_eq!(scrubbed_files(&broker), 0);
    assert_eq!(damage(&broker), [""; 0]);
}
