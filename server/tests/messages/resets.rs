//! Moving a group's offsets.

use std::time::Duration;

use ullage_protocol::body::{ConsumerData, Heartbeat, MessageModel, ResetOffsets};
use ullage_protocol::client::{Connection, Pull, PullStatus, Request};
use ullage_protocol::json;
use ullage_protocol::request::{INVOKE_BROKER_TO_RESET_OFFSET, RESET_CONSUMER_CLIENT_OFFSET};
use ullage_protocol::response::{INVALID_PARAMETER, SUBSCRIPTION_GROUP_NOT_EXIST, TOPIC_NOT_EXIST};
use ullage_testkit::{Broker, broker};

use crate::kit::*;

const END: i64 = -1;

#[tokio::test]
async fn an_offline_group_moves_and_the_move_outlives_kill_9() {
    let mut broker = broker!().started();
    let (mut client, second_stored) = with_two_read_messages(&broker).await;
    let one_queue = reset(END).field("queueId", 1).field("offset", 0);
    for (request, offsets, shards) in [
        (reset(0), [0, 0], 3),
        (reset(second_stored), [1, 1], 2),
        (reset(END), [2, 2], 4),
        (one_queue, [2, 0], 2),
    ] {
        ask(&client, request).await;
        client = crash(&mut broker, shards).await;
        assert_eq!(committed(&client).await, offsets);
    }
}

#[tokio::test]
async fn an_online_group_is_redirected_and_its_stale_commits_are_ignored() {
    let broker = broker!().started();
    let (client, _) = with_two_read_messages(&broker).await;
    join(&client, MessageModel::Clustering).await;
    for queue in QUEUES {
        let waiting = Pull {
            wait: Duration::from_secs(50),
            ..Pull::new(GROUP, TOPIC, queue, 2)
        };
        let (pulled, _) = tokio::join!(biased; client.pull(&waiting), ask(&client, reset(0).field("queueId", queue)));
        let pulled = pulled.unwrap();
        assert_eq!(
            (pulled.status, pulled.next_offset),
            (PullStatus::OffsetMoved, 0)
        );
        client.commit_offset(GROUP, TOPIC, queue, 2).await.unwrap();
    }
    assert_eq!(committed(&client).await, [0, 0]);
    for queue in QUEUES {
        let pulled = client
            .pull(&Pull::new(GROUP, TOPIC, queue, 0))
            .await
            .unwrap();
        assert_eq!(bodies(&pulled.messages), ["first", "second"]);
        client.commit_offset(GROUP, TOPIC, queue, 1).await.unwrap();
    }
    assert_eq!(committed(&client).await, [1, 1]);
}

#[tokio::test]
async fn a_member_that_has_fetched_up_to_the_target_is_told_all_the_same() {
    let broker = broker!().started();
    let (client, _) = with_two_read_messages(&broker).await;
    join(&client, MessageModel::Clustering).await;
    for queue in QUEUES {
        client
            .pull(&Pull::new(GROUP, TOPIC, queue, 0))
            .await
            .unwrap();
        client.commit_offset(GROUP, TOPIC, queue, 1).await.unwrap();
    }
    ask(&client, reset(END)).await;
    let at_target = Pull::new(GROUP, TOPIC, 0, 2);
    for status in [PullStatus::OffsetMoved, PullStatus::NothingNew] {
        assert_eq!(client.pull(&at_target).await.unwrap().status, status);
        client.commit_offset(GROUP, TOPIC, 0, 1).await.unwrap();
    }
    assert_eq!(committed(&client).await, [2, 2]);

    // It does not pull the other queue, as when its hands are full.
    let told = next_request(&client, RESET_CONSUMER_CLIENT_OFFSET).await;
    let offsets: ResetOffsets = json::from_slice(&told.body).unwrap();
    let mut offsets = offsets.offset_table.into_iter();
    assert!(offsets.any(|(queue, offset)| (queue.queue_id, offset) == (1, 2)));
}

#[tokio::test]
async fn a_tool_is_told_when_its_commit_would_undo_a_reset() {
    let broker = broker!().started();
    let (client, _) = with_two_read_messages(&broker).await;
    ask(&client, reset(0)).await;
    let refusal = client.commit_offset(GROUP, TOPIC, 0, 2).await.unwrap_err();
    assert!(refusal.to_string().contains("was reset"), "{refusal}");
    assert_eq!(committed(&client).await, [0, 0]);
}

#[tokio::test]
async fn a_reset_that_is_not_forced_only_goes_back() {
    let broker = broker!().started();
    let (client, second_stored) = with_two_read_messages(&broker).await;
    client.commit_offset(GROUP, TOPIC, 0, 0).await.unwrap();
    ask(&client, reset(second_stored).field("isForce", false)).await;
    assert_eq!(committed(&client).await, [0, 1]);
}

#[tokio::test]
async fn a_broadcast_group_with_no_member_cannot_be_moved() {
    let mut broker = broker!().started();
    let (client, _) = with_two_read_messages(&broker).await;
    join(&client, MessageModel::Broadcasting).await;
    broker.restart();
    assert_refused(&connect(&broker).await, reset(0), 1, "start them first").await;
}

#[tokio::test]
async fn the_members_of_a_broadcast_group_are_told() {
    let broker = broker!().started();
    let (client, second_stored) = with_two_read_messages(&broker).await;
    join(&client, MessageModel::Broadcasting).await;
    ask(&client, reset(second_stored)).await;
    let told = next_request(&client, RESET_CONSUMER_CLIENT_OFFSET).await;
    let offsets: ResetOffsets = json::from_slice(&told.body).unwrap();
    assert_eq!(Vec::from_iter(offsets.offset_table.into_values()), [1, 1]);
}

#[tokio::test]
async fn a_mistaken_reset_moves_nothing() {
    let broker = broker!().started();
    let (client, _) = with_two_read_messages(&broker).await;
    for (request, code, cause) in [
        (
            reset(0).field("group", "strangers"),
            SUBSCRIPTION_GROUP_NOT_EXIST,
            "no group",
        ),
        (
            reset(0).field("topic", "absent"),
            TOPIC_NOT_EXIST,
            "no topic",
        ),
        (reset(0).field("queueId", 2), INVALID_PARAMETER, "queue"),
        (
            reset(0).field("queueId", 0).field("offset", 3),
            INVALID_PARAMETER,
            "from 0 to 2",
        ),
        (reset(0).field("offset", 1), INVALID_PARAMETER, "queueId"),
    ] {
        assert_refused(&client, request, code, cause).await;
    }
    assert_eq!(committed(&client).await, [2, 2]);
}

/// In each queue. Also returns a time that lies after the first messages, and not after the second.
async fn with_two_read_messages(broker: &Broker) -> (Connection, i64) {
    let (client, mut time) = (with_topic(broker).await, 0);
    for body in ["first", "second"] {
        pass(now_ms()).await;
        time = now_ms();
        for queue in QUEUES {
            send(&client, queue, message(body)).await;
        }
    }
    for queue in QUEUES {
        client.commit_offset(GROUP, TOPIC, queue, 2).await.unwrap();
    }
    (client, time)
}

fn reset(time: i64) -> Request {
    Request::new(INVOKE_BROKER_TO_RESET_OFFSET)
        .field("topic", TOPIC)
        .field("group", GROUP)
        .field("timestamp", time)
}

async fn committed(client: &Connection) -> [u64; 2] {
    let of = async |queue| {
        client
            .read_offset(GROUP, TOPIC, queue)
            .await
            .unwrap()
            .unwrap()
    };
    [of(0).await, of(1).await]
}

async fn join(client: &Connection, message_model: MessageModel) {
    let heartbeat = Heartbeat {
        client_id: "member".into(),
        producer_data_set: Vec::new(),
        consumer_data_set: vec![ConsumerData {
            group_name: GROUP.into(),
            message_model,
            ..ConsumerData::default()
        }],
    };
    client.heartbeat(&heartbeat).await.unwrap();
}
