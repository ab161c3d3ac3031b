//! An illegal request gets its code, and a remark that names the cause.

use ullage_protocol::client::Request;
use ullage_protocol::request::*;
use ullage_protocol::response::*;
use ullage_testkit::broker;

use crate::kit::*;

const WAITING_ROOMS: [&str; 3] = [
    "SCHEDULE_TOPIC_XXXX",
    "rmq_sys_wheel_timer",
    "RMQ_SYS_TRANS_HALF_TOPIC",
];

#[tokio::test]
async fn an_illegal_message_is_not_stored() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    for (name, value, cause) in [
        ("DELAY", "soon", "DELAY is \"soon\""),
        ("TIMER_DELAY_MS", "1.5", "whole number"),
        ("TIMER_DELAY_SEC", "259201", "timerMaxDelaySec"),
        ("TIMER_DELAY_SEC", "9223372036854775807", "timerMaxDelaySec"),
        (
            "TIMER_DELIVER_MS",
            "9223372036854775807",
            "timerMaxDelaySec",
        ),
        ("TIMER_DEL_UNIQKEY", "other", "due time"),
        ("TRAN_MSG", "true", "PGROUP"),
    ] {
        assert_refused(
            &client,
            message("x").property(name, value).request(TOPIC, 0),
            MESSAGE_ILLEGAL,
            cause,
        )
        .await;
    }
    for waiting in [delayed("x", 1), timer("x", now_ms() + 3_600_000), half("x")] {
        let refused = client
            .send_batch(TOPIC, 0, &[message("fine"), waiting])
            .await
            .unwrap_err();
        assert!(
            refused.code() == Some(MESSAGE_ILLEGAL)
                && refused.to_string().contains("message 2 of the batch"),
            "{refused}"
        );
    }
    for topic in WAITING_ROOMS {
        assert_refused(
            &client,
            message("x").request(topic, 0),
            NO_PERMISSION,
            "only the broker",
        )
        .await;
        assert_eq!(client.max_offset(topic, 0).await.unwrap(), 0);
    }
    assert_eq!(client.max_offset(TOPIC, 0).await.unwrap(), 0);
}

#[tokio::test]
async fn an_illegal_request_about_a_message_is_explained() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    client.create_topic("other", 1).await.unwrap();
    let (plain, open) = (
        send(&client, 0, message("x")).await,
        send(&client, 0, half("x")).await,
    );
    let recall = send_recallable(&client, 0, timer("x", now_ms() + 3_600_000)).await;
    let too_late =
        send_recallable(&client, 1, message("fired").property("TIMER_DELAY_MS", "1")).await;
    read_with(&client, TOPIC, 1, &["fired"]).await;
    let reply = |properties: &str| {
        let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
        let values = [
            PRODUCERS,
            "DefaultCluster_REPLY_TOPIC",
            "TBW102",
            "4",
            "0",
            "0",
            "0",
            "0",
            properties,
        ];
        names.into_iter().zip(values).fold(
            Request::new(SEND_REPLY_MESSAGE_V2).body("x"),
            |it, (name, value)| it.field(name, value),
        )
    };
    for (request, code, cause) in [
        (verdict(&open, 4), INVALID_PARAMETER, "commitOrRollback"),
        (
            verdict(&open, COMMIT).field("commitLogOffset", -1),
            INVALID_PARAMETER,
            "commitLogOffset",
        ),
        (
            send_back(log_offset(&plain), 0).field("group", "g".repeat(121)),
            INVALID_PARAMETER,
            "1 to 120",
        ),
        (
            Request::new(CONSUMER_SEND_MSG_BACK).field("group", GROUP),
            INVALID_PARAMETER,
            "offset",
        ),
        (
            recall.clone().field("recallHandle", "nonsense"),
            ILLEGAL_OPERATION,
            "no handle",
        ),
        (
            recall.field("topic", "other"),
            ILLEGAL_OPERATION,
            "no handle",
        ),
        (too_late, ILLEGAL_OPERATION, "has passed"),
        (reply(""), MESSAGE_ILLEGAL, "REPLY_TO_CLIENT"),
        (
            reply("REPLY_TO_CLIENT\u{1}nobody"),
            SYSTEM_ERROR,
            "\"nobody\"",
        ),
        (
            Request::new(LOCK_BATCH_MQ).body("{"),
            INVALID_PARAMETER,
            "JSON",
        ),
        (
            update_topic("+ttl.ms=0"),
            INVALID_PARAMETER,
            "positive number",
        ),
        (update_topic("ttl.ms=1"), INVALID_PARAMETER, "+name=value"),
    ] {
        assert_refused(&client, request, code, cause).await;
    }
}

#[tokio::test]
async fn what_is_switched_off_names_its_key() {
    let broker = broker!()
        .with("rejectTransactionMessage", true)
        .with("recallMessageEnable", false)
        .started();
    let client = with_topic(&broker).await;
    assert_refused(
        &client,
        half("x").request(TOPIC, 0),
        NO_PERMISSION,
        "rejectTransactionMessage",
    )
    .await;
    let recall = send_recallable(&client, 0, timer("x", now_ms() + 3_600_000)).await;
    assert_refused(&client, recall, NO_PERMISSION, "recallMessageEnable").await;
}
