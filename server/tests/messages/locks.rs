//! Queue locks. That they lapse after a minute is a unit test of the broker's, with its own clock.

use ullage_protocol::body::{LockRequest, LockResponse, MessageQueue};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::json;
use ullage_protocol::request::{GET_PRODUCER_CONNECTION_LIST, LOCK_BATCH_MQ, UNLOCK_BATCH_MQ};
use ullage_testkit::broker;

use crate::kit::*;

#[tokio::test]
async fn a_lock_is_refused_until_its_holder_gives_it_up_and_outlives_a_connection() {
    let broker = broker!().started();
    let (a, b) = (with_topic(&broker).await, connect(&broker).await);
    assert_eq!(lock(&a, GROUP, "a", &[0]).await, [0]);
    assert_eq!(lock(&b, GROUP, "b", &[0, 1]).await, [1]);
    assert_eq!(lock(&b, "others", "b", &[0]).await, [0]);
    ask(&b, request(UNLOCK_BATCH_MQ, GROUP, "b", &[0, 1])).await;
    assert_eq!(
        lock(&b, GROUP, "b", &[0]).await,
        [0; 0],
        "only the holder unlocks"
    );
    assert_eq!(lock(&a, GROUP, "a", &[0, 1]).await, [0, 1]);
    ask(&a, request(UNLOCK_BATCH_MQ, GROUP, "a", &[0])).await;
    assert_eq!(lock(&b, GROUP, "b", &[0]).await, [0]);

    join_as_producer(&a).await;
    drop(a);
    let listing = Request::new(GET_PRODUCER_CONNECTION_LIST).field("producerGroup", PRODUCERS);
    eventually("the broker to notice", async || {
        b.call(listing.clone()).await.unwrap().success().is_err()
    })
    .await;
    assert_eq!(
        lock(&b, GROUP, "b", &[1]).await,
        [0; 0],
        "the handler may still be running"
    );
    assert_eq!(lock(&connect(&broker).await, GROUP, "a", &[1]).await, [1]);
}

fn request(code: i32, group: &str, client_id: &str, queues: &[i32]) -> Request {
    let queue = |&queue_id| MessageQueue {
        topic: TOPIC.into(),
        broker_name: "broker-a".into(),
        queue_id,
    };
    let body = LockRequest {
        consumer_group: group.into(),
        client_id: client_id.into(),
        mq_set: queues.iter().map(queue).collect(),
    };
    Request::new(code).body(json::to_vec(&body))
}

/// Returns the queues that were granted.
async fn lock(client: &Connection, group: &str, client_id: &str, queues: &[i32]) -> Vec<i32> {
    let answer = ask(client, request(LOCK_BATCH_MQ, group, client_id, queues)).await;
    let granted = answer.json::<LockResponse>().unwrap().lock_ok_mq_set;
    granted.iter().map(|queue| queue.queue_id).collect()
}
