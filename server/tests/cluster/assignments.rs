//! Queues that the brokers share out, and the modes that say whether they are pulled or popped.

use ullage_protocol::body::{
    AssignmentRequest, Assignments, ConsumeType, MessageModel, ModeConfig, ModeTable, RequestMode,
};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::*;
use ullage_protocol::{json, response};
use ullage_testkit::{Broker, broker};

use crate::kit::*;
use crate::name_servers::{joining, routes_become};

pub(crate) fn set_mode(group: &str, topic: &str, mode: RequestMode, share: i32) -> Request {
    Request::new(SET_MESSAGE_REQUEST_MODE).body(json::to_vec(&ModeConfig {
        topic: topic.into(),
        consumer_group: group.into(),
        mode,
        pop_share_queue_num: share,
    }))
}

/// Each is written as its topic, its group and its mode.
pub(crate) async fn modes(client: &Connection) -> Vec<String> {
    let answer = ask(client, Request::new(GET_ALL_MESSAGE_REQUEST_MODE)).await;
    let table: ModeTable = json::from_slice(&answer.body).unwrap();
    let rows = table.message_request_mode_map.into_values().flatten();
    Vec::from_iter(rows.map(|(group, it)| format!("{} {group} {:?}", it.topic, it.mode)))
}

fn query(id: &str, strategy: &str) -> AssignmentRequest {
    AssignmentRequest {
        topic: TOPIC.into(),
        consumer_group: GROUP.into(),
        client_id: id.into(),
        strategy_name: strategy.into(),
        message_model: MessageModel::Clustering,
    }
}

fn request(query: &AssignmentRequest) -> Request {
    Request::new(QUERY_ASSIGNMENT).body(json::to_vec(query))
}

async fn assigned(client: &Connection, query: AssignmentRequest) -> Option<String> {
    let answer: Assignments = json::from_slice(&ask(client, request(&query)).await.body).unwrap();
    let each = answer.message_queue_assignments?.into_iter().map(|it| {
        let broker = it.message_queue.broker_name.replace("broker-", "");
        format!("{:?} {broker}{}", it.mode, it.message_queue.queue_id)
    });
    Some(Vec::from_iter(each).join(", "))
}

async fn join(broker: &Broker, id: &str) -> Connection {
    let (client, mut heartbeat) = (connect(broker).await, member(id, GROUP, "*"));
    heartbeat.consumer_data_set[0].consume_type = ConsumeType::Pop;
    client.heartbeat(&heartbeat).await.unwrap();
    client
}

#[tokio::test]
async fn either_broker_shares_out_the_queues_of_both() {
    let first = broker!().started();
    let second = joining("broker-b", first.name_server()).started();
    let clients = [with_topic(&first).await, with_topic(&second).await];
    let name_server = Connection::connect(first.name_server()).await.unwrap();
    routes_become(&name_server, &["broker-a", "broker-b"]).await;

    for (broker, client) in [&first, &second].into_iter().zip(&clients) {
        let of = async |id, strategy| assigned(client, query(id, strategy)).await;
        let mut members = Vec::new();
        for id in ["z", "x", "y"] {
            members.push(join(broker, id).await);
        }
        assert_eq!(of("x", "AVG").await.unwrap(), "Pull a0, Pull a1");
        assert_eq!(of("z", "AVG").await.unwrap(), "Pull b1");
        assert_eq!(of("x", "AVG_BY_CIRCLE").await.unwrap(), "Pull a0, Pull b1");
        assert_eq!(of("stranger", "AVG").await, None);
        let unknown = request(&query("x", "CONSISTENT_HASH"));
        assert_refused(client, unknown, response::INVALID_PARAMETER, "use AVG").await;

        ask(client, set_mode(GROUP, TOPIC, RequestMode::Pop, 0)).await;
        assert_eq!(of("x", "AVG").await.unwrap(), "Pop a-1, Pop b-1");
        ask(client, set_mode(GROUP, TOPIC, RequestMode::Pop, 1)).await;
        assert_eq!(of("z", "AVG").await.unwrap(), "Pop a0, Pop a1, Pop b1");
        let broadcast = AssignmentRequest {
            message_model: MessageModel::Broadcasting,
            ..query("x", "AVG")
        };
        let all = assigned(client, broadcast).await.unwrap();
        assert_eq!(all, "Pull a0, Pull a1, Pull b0, Pull b1");
        let missing = AssignmentRequest {
            topic: "missing".into(),
            ..query("x", "AVG")
        };
        assert_eq!(assigned(client, missing).await, None);
    }
}

#[tokio::test]
async fn a_mode_outlasts_a_crash_and_is_deleted_with_its_group_or_topic() {
    let mut broker = (broker!().with("defaultMessageRequestMode", "POP")).started();
    let client = with_topic(&broker).await;
    let member = join(&broker, "x").await;
    assert_eq!(
        assigned(&member, query("x", "AVG")).await.unwrap(),
        "Pop a-1"
    );
    let retries = AssignmentRequest {
        topic: RETRY_TOPIC.into(),
        ..query("x", "AVG")
    };
    assert_eq!(assigned(&member, retries).await.unwrap(), "Pull a0");
    let pop = |group, topic| set_mode(group, topic, RequestMode::Pop, 0);
    assert_refused(
        &client,
        pop(GROUP, RETRY_TOPIC),
        response::NO_PERMISSION,
        "retry",
    )
    .await;
    assert_refused(
        &client,
        pop(GROUP, "x"),
        response::TOPIC_NOT_EXIST,
        "no topic",
    )
    .await;

    client.create_topic("refunds", 1).await.unwrap();
    ask(&client, set_mode(GROUP, TOPIC, RequestMode::Pull, 0)).await;
    ask(&client, pop(GROUP, "refunds")).await;
    ask(&client, pop("audit", TOPIC)).await;
    let audited = "created the consume mode in orders of group \"audit\"";
    eventually("the audit", async || broker.output().contains(audited)).await;
    let client = crash(&mut broker, 1).await;
    let member = join(&broker, "x").await;
    let own = assigned(&member, query("x", "AVG")).await;
    assert_eq!(own.unwrap(), "Pull a0, Pull a1");

    client.delete_topic("refunds").await.unwrap();
    assert_eq!(
        modes(&client).await,
        ["orders audit Pop", "orders billing Pull"]
    );
    ask(
        &client,
        Request::new(DELETE_SUBSCRIPTIONGROUP).field("groupName", GROUP),
    )
    .await;
    let client = crash(&mut broker, 2).await;
    assert_eq!(modes(&client).await, ["orders audit Pop"]);
}
