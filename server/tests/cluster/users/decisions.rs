//! Who may make which request, and which entry decides. `moving.rs` puts the same to RocketMQ.

use ullage_protocol::body::{GroupConfig, LockRequest, MessageQueue};
use ullage_protocol::client::{Pop, Pull};
use ullage_protocol::json;
use ullage_testkit::broker;

use super::*;

/// Each of these users has one action on everything, or every action on some kinds of resource.
const USERS: [(&str, &[&str]); 11] = [
    ("Pub", &["Allow Pub *"]),
    ("Sub", &["Allow Sub *"]),
    ("Create", &["Allow Create *"]),
    ("Update", &["Allow Update *"]),
    ("Delete", &["Allow Delete *"]),
    ("Get", &["Allow Get *"]),
    ("List", &["Allow List *"]),
    ("topic", &["Allow All Topic:*"]),
    ("group", &["Allow All Group:*"]),
    ("both", &["Allow All Topic:*", "Allow All Group:*"]),
    ("cluster", &["Allow All Cluster:DefaultCluster"]),
];
const ANYONE: &str = "Pub Sub Create Update Delete Get List topic group both cluster";
const SAME: &str = "as Ullage";

/// Each request comes with the users that Ullage lets in, and those that RocketMQ 5.3.3 does.
#[rustfmt::skip]
async fn requests(operator: &Connection) -> Vec<(Request, &'static str, &'static str)> {
    let stored = log_offset(&send(operator, 0, message("stored")).await);
    let queue = |code| Request::new(code).field("topic", TOPIC).field("queueId", 0);
    let own = |code| queue(code).field("consumerGroup", GROUP);
    let group = |code| Request::new(code).field("consumerGroup", GROUP);
    let with = |code, body: Value| Request::new(code).body(body.to_string());
    let pull = |code| own(code).field("queueOffset", 0).field("maxMsgNums", 1).field("sysFlag", 4).field("commitOffset", 0)
        .field("suspendTimeoutMillis", 0).field("subscription", "*").field("subVersion", 0);
    let ack = |code| own(code).field("offset", 0).field("extraInfo", "0 1 1000 0 0 broker-a 0 0").field("invisibleTime", 1000);
    let mq_set = vec![MessageQueue { topic: TOPIC.into(), broker_name: "broker-a".into(), queue_id: 0 }];
    let lock = LockRequest { consumer_group: GROUP.into(), client_id: "client".into(), mq_set };
    let batch = json!({"brokerName": "broker-a", "acks": [{"c": GROUP, "t": TOPIC, "r": "0", "so": 0, "q": 0, "rq": 0, "pt": 1, "it": 1, "b": "AQ=="}]});
    let pair = json!({"topic": TOPIC, "consumerGroup": GROUP, "mode": "PULL", "clientId": "client", "strategyName": "AVG", "messageModel": "CLUSTERING"});
    let by_key = queue(QUERY_MESSAGE).field("key", "k").field("maxNum", 1).field("beginTimestamp", 0).field("endTimestamp", i64::MAX);
    let reset = queue(INVOKE_BROKER_TO_RESET_OFFSET).field("group", GROUP).field("timestamp", 0).field("isForce", true);
    vec![
        (message("m").request(TOPIC, 0), "Pub topic both", SAME),
        (message("m").request("%RETRY%billing", 0), "Sub group both", SAME),
        (Request::new(HEART_BEAT).body(json::to_vec(&member("client", GROUP, "*"))), "Sub both", SAME),
        (Pull::new(GROUP, TOPIC, 0, 0).request(), "Sub both", SAME),
        (pull(LITE_PULL_MESSAGE), "Sub both", ANYONE),
        (Pop::new(GROUP, TOPIC).request(), "Sub both", SAME),
        (own(PEEK_MESSAGE).field("maxMsgNums", 1), "Sub both", SAME),
        (own(NOTIFICATION).field("pollTime", 0).field("bornTime", now_ms()), "Sub both", SAME),
        (own(POLLING_INFO), "Get both", SAME),
        (ack(ACK_MESSAGE), "Sub both", SAME),
        (ack(CHANGE_MESSAGE_INVISIBLE_TIME), "Sub both", SAME),
        (with(BATCH_ACK_MESSAGE, batch), "Sub both", ANYONE),
        (with(QUERY_ASSIGNMENT, pair.clone()), "Sub both", ANYONE),
        (with(SET_MESSAGE_REQUEST_MODE, pair), "Update both", ANYONE),
        (Request::new(LOCK_BATCH_MQ).body(json::to_vec(&lock)), "Sub both", SAME),
        (send_back(stored, 0), "Sub both", "Sub group both"),
        (own(QUERY_CONSUMER_OFFSET), "Sub Get both", SAME),
        (own(UPDATE_CONSUMER_OFFSET).field("commitOffset", 0), "Sub Update both", SAME),
        (group(GET_CONSUMER_LIST_BY_GROUP), "Sub Get group both", SAME),
        (group(GET_CONSUMER_CONNECTION_LIST), "Get group both", SAME),
        (group(GET_CONSUMER_RUNNING_INFO).field("clientId", "absent"), "Get group both", SAME),
        (own(GET_CONSUME_STATS), "Get both", SAME),
        (by_key, "Sub Get topic both", SAME),
        (queue(VIEW_MESSAGE_BY_ID).field("offset", stored), "Get topic both", SAME),
        (queue(GET_MAX_OFFSET), "Sub Get topic both", "Get topic both"),
        (queue(GET_TOPIC_STATS_INFO), "Get topic both", SAME),
        (reset, "Update both", SAME),
        (update_topic("").field("defaultTopic", "TBW102").field("topicFilterType", "SINGLE_TAG").field("order", false), "Create topic both", SAME),
        (Request::new(DELETE_TOPIC_IN_BROKER).field("topic", "absent"), "Delete topic both", SAME),
        (Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(json::to_vec(&GroupConfig::new(GROUP))), "Create group both", ANYONE),
        (with(UPDATE_AND_CREATE_TOPIC_LIST, json!({"topicConfigList": [{"topicName": "listed"}]})), "Create topic both", ANYONE),
        (with(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST, json!({"groupConfigList": [{"groupName": GROUP}]})), "Create group both", ANYONE),
        (queue(QUERY_CONSUME_QUEUE).field("index", 0).field("count", 1), "Get topic both", SAME),
        (own(QUERY_CONSUME_QUEUE).field("index", 0).field("count", 1), "Get both", SAME),
        (Request::new(GET_BROKER_CONSUME_STATS).field("isOrder", false), "Get cluster", SAME),
        (Request::new(GET_SYSTEM_TOPIC_LIST_FROM_BROKER), ANYONE, SAME),
        (Request::new(DELETE_SUBSCRIPTIONGROUP).field("groupName", "absent"), "Delete group both", SAME),
        (Request::new(GET_ALL_TOPIC_CONFIG), "List topic both", ANYONE),
        (Request::new(GET_BROKER_CONFIG), "Get cluster", ANYONE),
        (Request::new(UPDATE_BROKER_CONFIG).body("brokerPermission=6"), "Update cluster", ANYONE),
        (Request::new(GET_ALL_PRODUCER_INFO), "Get cluster", SAME),
        (Request::new(AUTH_LIST_USER), "Get cluster", SAME),
        (Request::new(AUTH_DELETE_USER).field("username", "absent"), "Update cluster", SAME),
        (Request::new(ULLAGE_REPLICATE), "", ANYONE),
        (Request::new(999), "", ANYONE),
    ]
}

/// Each set of entries comes with whether it lets its user send to [`TOPIC`] here, and in RocketMQ.
#[rustfmt::skip]
const PRECEDENCE: [(&[&str], bool, bool); 13] = [
    (&[], false, false),
    (&["Allow Pub Topic:order"], false, false),
    (&["Allow Pub Topic:order*"], true, true),
    (&["Allow Pub Topic:orders 127.0.0.0/8"], true, true),
    (&["Allow Pub Topic:orders 127.0.0.2 10.0.0.0/8"], false, false),
    (&["Allow Pub *", "Deny Pub Topic:*"], false, false),
    (&["Deny All Topic:*", "Allow Pub Topic:orders"], true, true),
    (&["Allow Pub *", "Default Deny Pub Topic:orders"], true, true),
    (&["Allow Sub Topic:orders", "Default Allow Pub Topic:*"], true, true),
    (&["Deny Pub Topic:orders 10.0.0.1", "Default Allow Pub Topic:*"], true, true),
    (&["Allow Pub Topic:o*", "Deny Pub Topic:ord*"], false, true),
    (&["Deny Pub Topic:orders", "Allow Pub Topic:o*"], false, true),
    (&["Allow Pub Topic:orders", "Deny Pub Topic:orders"], false, true),
];

pub(super) async fn add_users(operator: &Connection) {
    operator.create_topic(TOPIC, 2).await.unwrap();
    for (name, entries) in USERS {
        add_user(operator, name, entries).await;
    }
    for (number, (entries, ..)) in PRECEDENCE.iter().enumerate() {
        add_user(operator, &format!("user{number}"), entries).await;
    }
}

pub(super) async fn assert_decisions(address: SocketAddr, is_stock: bool) {
    let (mut clients, mut wrong) = (Vec::new(), Vec::new());
    for (name, _) in USERS {
        clients.push((name, sign_in(address, name).await));
    }
    let requests = requests(&sign_in(address, "operator").await).await;
    for (row, (request, own, stock)) in requests.into_iter().enumerate() {
        let mut let_in = Vec::new();
        for (name, client) in &clients {
            let_in.extend(is_let_in(client, request.clone()).await.then_some(*name));
        }
        if let_in.join(" ")
            != if is_stock && stock != SAME {
                stock
            } else {
                own
            }
        {
            wrong.push(format!("row {row} lets in {let_in:?}"));
        }
    }
    for (number, (entries, own, stock)) in PRECEDENCE.into_iter().enumerate() {
        let client = sign_in(address, &format!("user{number}")).await;
        if may_send(&client, TOPIC).await != if is_stock { stock } else { own } {
            wrong.push(format!("{entries:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn each_request_needs_its_action_on_its_resources() {
    let broker = broker!().with_users().started();
    add_users(&sign_in(broker.address(), "operator").await).await;
    assert_decisions(broker.address(), false).await;
}

#[tokio::test]
async fn naming_an_allowed_topic_reaches_no_message_of_another() {
    let (_broker, operator, billing) = with_billing(broker!()).await;
    ask(
        &operator,
        put_entries("billing", &["Allow All Topic:orders"]),
    )
    .await;
    operator.create_topic("secrets", 1).await.unwrap();
    let secret = operator.send("secrets", 0, &message("m")).await.unwrap();
    let open = operator.send("secrets", 0, &half("m")).await.unwrap();
    let relay = Request::new(CONSUME_MESSAGE_DIRECTLY).field("consumerGroup", GROUP);
    for request in [
        Request::new(VIEW_MESSAGE_BY_ID).field("offset", log_offset(&secret)),
        relay.field("msgId", &*secret.message_id.to_string()),
        send_back(log_offset(&secret), 0),
        verdict(&open, COMMIT),
    ] {
        let request = request.field("topic", TOPIC);
        assert_refused(&billing, request, NO_PERMISSION, "Topic:secrets").await;
    }
}
