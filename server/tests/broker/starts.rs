//! Where a group begins in a queue in which it has no offset.

use ullage_protocol::client::{NewMessage, Pull};
use ullage_testkit::{Broker, broker};

use crate::talk::*;

/// No message is recent on it.
fn aged_broker() -> Broker {
    broker!().with("accessMessageInMemoryMaxRatio", 0).started()
}

#[tokio::test]
async fn a_new_group_chooses_for_itself_in_every_queue_of_an_old_topic() {
    let broker = aged_broker();
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        fill(&client, queue, 0..10).await;
    }
    ullage_testkit::talk::pass(ullage_testkit::talk::now_ms()).await;
    assert_eq!(committed(&client, 0).await, None);
    client.commit_offset(GROUP, TOPIC, 0, 10).await.unwrap();
    // A second member that starts a moment later must not replay its queue.
    assert_eq!(committed(&client, 1).await, None);

    client.create_topic(TOPIC, 3).await.unwrap();
    fill(&client, 2, 0..10).await;
    assert_eq!(committed(&client, 2).await, Some(0));
}

#[tokio::test]
async fn a_group_that_reads_the_topic_begins_a_further_queue_at_its_start() {
    let mut broker = aged_broker();
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        fill(&client, queue, 0..10).await;
    }
    client.commit_offset(GROUP, TOPIC, 0, 3).await.unwrap();
    broker.restart();
    let client = connect(&broker).await;
    assert_eq!(committed(&client, 1).await, Some(0));
    assert_eq!(client.read_offset("other", TOPIC, 1).await.unwrap(), None);
}

#[tokio::test]
async fn what_a_member_was_handed_and_did_not_commit_goes_to_the_next() {
    let broker = aged_broker();
    let client = with_topic(&broker).await;
    fill(&client, 0, 0..10).await;
    ullage_testkit::talk::pass(ullage_testkit::talk::now_ms()).await;
    assert_eq!(committed(&client, 0).await, None);
    client
        .send(TOPIC, 0, &NewMessage::new("new"))
        .await
        .unwrap();
    client.pull(&Pull::new(GROUP, TOPIC, 0, 10)).await.unwrap();
    assert_eq!(committed(&connect(&broker).await, 0).await, Some(10));
}

/// Each start leaves a gap of a file for each shard in the log's offsets.
#[tokio::test]
async fn a_topic_stays_young_through_restarts() {
    let mut broker = broker!().with("accessMessageInMemoryMaxRatio", 1).started();
    for start in [0, 10, 20] {
        let client = with_topic(&broker).await;
        for queue in QUEUES {
            fill(&client, queue, start..start + 10).await;
        }
        broker.restart();
    }
    assert_eq!(committed(&connect(&broker).await, 0).await, Some(0));
}
