//! What the tool's bulk requests do with bad input and at their limits.

use serde_json::{Value, json};
use ullage_protocol::body::{GroupTable, TopicTable};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::*;
use ullage_protocol::response::{INVALID_PARAMETER, SYSTEM_ERROR};

use crate::kit::*;

fn topic_list(topics: Value) -> Request {
    Request::new(UPDATE_AND_CREATE_TOPIC_LIST)
        .body(json!({ "topicConfigList": topics }).to_string())
}

fn group_list(groups: Value) -> Request {
    let body = json!({ "groupConfigList": groups }).to_string();
    Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST).body(body)
}

async fn topics(client: &Connection) -> TopicTable {
    let answer = ask(client, Request::new(GET_ALL_TOPIC_CONFIG)).await;
    answer.json().unwrap()
}

#[tokio::test]
async fn a_list_is_audited_and_durable_and_a_refusal_says_how_much_was_set() {
    let mut broker = small_broker().started();
    let client = connect(&broker).await;
    let good = json!({ "topicName": "good", "attributes": { "+a": "1", "b": "2", "-c": "" } });
    for (bad, cause) in [
        (json!({ "topicName": "a b" }), "a b"),
        (json!({ "topicName": "TBW102" }), "system topic"),
        (
            json!({ "topicName": "a", "readQueueNums": 1 << 20 }),
            "for topic a",
        ),
        (
            json!({ "topicName": "a", "attributes": { "+a": "1,-b" } }),
            "comma",
        ),
    ] {
        assert_refused(
            &client,
            topic_list(json!([good, bad])),
            INVALID_PARAMETER,
            cause,
        )
        .await;
    }
    assert!(
        !topics(&client)
            .await
            .topic_config_table
            .contains_key("good")
    );
    let compacted = json!({ "topicName": "a", "attributes": { "+cleanup.policy": "COMPACTION" } });
    let (list, cause) = (json!([compacted, good]), "only 1 of 2 topics were set. a:");
    assert_refused(&client, topic_list(list), INVALID_PARAMETER, cause).await;

    let groups = |count| (0..count).map(|it| json!({ "groupName": format!("g{it}") }));
    let too_many = group_list(groups(10_001).collect());
    assert_refused(&client, too_many, INVALID_PARAMETER, "split it").await;
    ask(&client, group_list(groups(10_000).collect())).await;
    let audited = |deed| broker.output().matches(deed).count();
    eventually("the audit", async || audited("created group") == 10_000).await;
    assert_eq!(audited(r#"created topic "good""#), 1);

    let client = crash(&mut broker, 1).await;
    let table = topics(&client).await.topic_config_table;
    assert_eq!(
        json!(table["good"].attributes),
        json!({ "a": "1", "b": "2" })
    );
    let answer = ask(&client, Request::new(GET_ALL_SUBSCRIPTIONGROUP_CONFIG)).await;
    let table = answer
        .json::<GroupTable>()
        .unwrap()
        .subscription_group_table;
    assert_eq!(
        table.keys().filter(|it| it.starts_with('g')).count(),
        10_000
    );
}

#[tokio::test]
async fn the_index_is_listed_within_the_queue_and_the_limit() {
    let broker = small_broker().started();
    let client = with_topic(&broker).await;
    send_mixed(&client, 0, 2000).await;
    let last = send(&client, 0, message("last").tag("paid")).await;
    let query = |queue: i32, index: i64, count: i32| {
        let request = Request::new(QUERY_CONSUME_QUEUE).field("topic", TOPIC);
        (request.field("queueId", queue).field("index", index)).field("count", count)
    };
    let entries = async |index, count| {
        let body: Value =
            serde_json::from_slice(&ask(&client, query(0, index, count)).await.body).unwrap();
        assert_eq!(body["maxQueueIndex"], 2001);
        body["queueData"].as_array().unwrap().clone()
    };
    let all = entries(1, 10_000).await;
    assert_eq!(all.len(), 2000);
    assert_eq!(all[1999]["physicOffset"], log_offset(&last));
    assert_eq!(entries(5, 3).await, all[4..7]);
    assert!(entries(i64::MAX, 10).await.is_empty());
    for (request, cause) in [
        (query(2, 0, 1), "no queue 2"),
        (query(0, -1, 1), "index"),
        (query(0, 0, 10_001), "at most"),
    ] {
        assert_refused(&client, request, INVALID_PARAMETER, cause).await;
    }
}

#[tokio::test]
async fn the_progress_of_all_groups_is_refused_if_no_frame_would_hold_it() {
    let broker = small_broker().started();
    let client = connect(&broker).await;
    client.create_topic(TOPIC, 60_000).await.unwrap();
    for group in ["a", "b"] {
        client.commit_offset(group, TOPIC, 0, 0).await.unwrap();
    }
    let request = Request::new(GET_BROKER_CONSUME_STATS);
    assert_refused(&client, request, SYSTEM_ERROR, "read 120000 queues").await;
}
