//! The journal of topics and groups, and the JSON files that follow it.

use std::cell::Cell;
use std::fs;

use ullage_protocol::body::{GroupConfig, GroupTable, TopicTable};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::{json, request};
use ullage_testkit::{Broker, broker, wait_until};

use crate::talk::*;

async fn topics(client: &Connection) -> TopicTable {
    let answer = client.call(Request::new(request::GET_ALL_TOPIC_CONFIG));
    json::from_slice(&answer.await.unwrap().body).unwrap()
}

fn saved_topics(broker: &Broker) -> TopicTable {
    let bytes = fs::read(broker.store().join("config/topics.json")).unwrap();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

#[tokio::test]
async fn kill_9_amid_changes_costs_none_that_was_acknowledged() {
    let mut broker = broker!().started();
    let mut acknowledged = Vec::new();
    // The larger rounds fill the journal, and so run into checkpoints.
    for (round, count) in [1, 40, 400, 700].into_iter().enumerate() {
        let (client, done) = (&connect(&broker).await, &Cell::new(0));
        let writers = (0..16).map(|writer| async move {
            let mut made = Vec::new();
            loop {
                let name = format!("topic-{round}-{writer}-{}", made.len());
                if client.create_topic(&name, 3).await.is_err() {
                    return made;
                }
                made.push(name);
                done.set(done.get() + 1);
            }
        });
        let killer = async {
            while done.get() < count {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
            broker.kill();
        };
        let (made, ()) = tokio::join!(futures_util::future::join_all(writers), killer);
        acknowledged.extend(made.into_iter().flatten());

        broker.start();
        let found = topics(&connect(&broker).await).await.topic_config_table;
        for name in &acknowledged {
            assert_eq!(
                found.get(name).map(|it| it.read_queue_nums),
                Some(3),
                "{name}"
            );
        }
    }
}

#[tokio::test]
async fn the_json_files_catch_up_when_changes_pause_and_at_a_stop() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    wait_until("topics.json to have the topic", || {
        saved_topics(&broker).topic_config_table.contains_key(TOPIC)
    });

    client.delete_topic(TOPIC).await.unwrap();
    let update = Request::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
    let update = update.body(json::to_vec(&GroupConfig::new(GROUP)));
    assert_eq!(code_of(&client, update).await, 0);
    let served = topics(&client).await;
    assert!(broker.terminate().status.success());
    assert_eq!(saved_topics(&broker), served);
    let groups = fs::read(broker.store().join("config/subscriptionGroup.json")).unwrap();
    let groups: GroupTable = serde_json::from_slice(&groups).unwrap();
    assert!(groups.subscription_group_table.contains_key(GROUP));
}

#[tokio::test]
async fn a_backup_made_of_hard_links_is_not_appended_to() {
    let mut broker = broker!().started();
    let backup = broker.directory().join("journal-backup");
    fs::hard_link(broker.store().join("config/metadata.journal"), &backup).unwrap();
    let before = fs::read(&backup).unwrap();
    let client = with_topic(&broker).await;
    client.create_topic("another", 1).await.unwrap();
    broker.restart();
    assert_eq!(fs::read(&backup).unwrap(), before);
    assert!(saved_topics(&broker).topic_config_table.contains_key(TOPIC));
}
