//! Resets and restarts, with real consumers running.

use ullage_protocol::client::NewMessage;
use ullage_testkit::{Client, Need, needs};

use crate::kit::*;

#[test]
fn a_reset_frees_a_consumer_from_a_poison_message() {
    let clients = [Client::Java4, Client::Java5];
    if !needs(&clients.map(Need::Client)) {
        return;
    }
    let broker = small_broker().started();
    let scenarios = ["skip-poison", "skip-poison-with-full-hands"];
    let running = clients.map(|it| it.start(broker.name_server(), &scenarios, SCRATCH, &[]));
    running.into_iter().for_each(|client| client.finish());
}

#[tokio::test]
async fn a_consumer_carries_on_after_a_restart_without_a_heartbeat() {
    if !needs(&[Need::Client(Client::Java4)]) {
        return;
    }
    let mut broker = small_broker().started();
    let mut java = Client::Java4.start(broker.name_server(), &["across-restart"], SCRATCH, &[]);
    java.reaches("restart now");
    broker.restart();
    let (client, after) = (connect(&broker).await, NewMessage::new("after"));
    client.send("across-restart", 0, &after).await.unwrap();
    java.finish();
}
