//! Each method is checked, with `plain_acl.yml` and with users.

use base64::prelude::{BASE64_STANDARD, Engine};
use ullage_messaging::*;
use ullage_protocol::signature::SecretKey;
use ullage_testkit::{ACCOUNTS, Broker, broker};

use crate::kit::*;

fn sign(client: Client, account: &str, secret: &str) -> Client {
    sign_with_offset(client, (account, secret), 0)
}

/// Signs as in a time zone that is so many hours ahead of UTC.
fn sign_with_offset(mut client: Client, (account, secret): (&str, &str), hours: i64) -> Client {
    let time = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours);
    let date = time.strftime("%Y%m%dT%H%M%SZ").to_string();
    let signature = BASE64_STANDARD
        .decode(SecretKey::new(secret).sign(std::iter::empty(), date.as_bytes()))
        .unwrap();
    let signature = String::from_iter(signature.iter().map(|it| format!("{it:02X}")));
    let header = format!(
        "MQv2-HMAC-SHA1 Credential={account}/region, SignedHeaders={DATE_TIME}, Signature={signature}"
    );
    client.metadata.insert(DATE_TIME, date.parse().unwrap());
    client
        .metadata
        .insert(AUTHORIZATION, header.parse().unwrap());
    client
}

fn guarded() -> Broker {
    broker!().with_accounts(ACCOUNTS).started()
}

/// Makes each call that is about a topic, and returns the codes.
async fn produce(client: &Client, topic: &str) -> Vec<Code> {
    let statuses = [
        route(client, topic).await.status,
        try_send(
            client,
            [Message {
                topic: named(topic),
                ..message("m")
            }],
        )
        .await
        .status,
        client
            .call(EndTransactionRequest {
                topic: named(topic),
                ..Default::default()
            })
            .await
            .unwrap()
            .status,
        client
            .call(RecallMessageRequest {
                topic: named(topic),
                ..Default::default()
            })
            .await
            .unwrap()
            .status,
    ];
    statuses.map(|it| it.unwrap().code()).into()
}

/// Makes each call that is about a group and a topic.
async fn consume(client: &Client, (group, topic): (&str, &str)) -> Vec<Code> {
    let receive = ReceiveMessageRequest {
        group: named(group),
        ..at_once(receiving_from(topic))
    };
    let (group, topic) = (|| named(group), || named(topic));
    let assign = QueryAssignmentRequest {
        group: group(),
        topic: topic(),
        endpoints: own_endpoints(),
    };
    let change = ChangeInvisibleDurationRequest {
        group: group(),
        topic: topic(),
        ..Default::default()
    };
    let forward = ForwardMessageToDeadLetterQueueRequest {
        group: group(),
        topic: topic(),
        ..Default::default()
    };
    let statuses = [
        client.call(assign).await.unwrap().status,
        try_receive(client, receive).await.0,
        client
            .call(AckMessageRequest {
                group: group(),
                topic: topic(),
                ..acking([""])
            })
            .await
            .unwrap()
            .status,
        client.call(change).await.unwrap().status,
        client.call(forward).await.unwrap().status,
    ];
    statuses.map(|it| it.unwrap().code()).into()
}

async fn heartbeat(client: &Client, group: &str) -> Code {
    let request = HeartbeatRequest {
        group: named(group),
        client_type: ClientType::SimpleConsumer.into(),
    };
    client.call(request).await.unwrap().status.unwrap().code()
}

async fn assert_shut_out(client: &Client) {
    let mut codes = [
        produce(client, TOPIC).await,
        consume(client, (GROUP, TOPIC)).await,
    ]
    .concat();
    codes.push(heartbeat(client, GROUP).await);
    codes.push(
        client
            .call(NotifyClientTerminationRequest::default())
            .await
            .unwrap()
            .status
            .unwrap()
            .code(),
    );
    assert_eq!(codes, [Code::Unauthorized; 11]);
    assert_eq!(
        Telemetry::of_producer(client, &[])
            .await
            .err()
            .unwrap()
            .code(),
        tonic::Code::PermissionDenied
    );
}

#[tokio::test]
async fn no_method_answers_without_the_right_signature() {
    for broker in [guarded(), broker!().with_users().started()] {
        let unsigned = connect(&broker, "client").await;
        assert_shut_out(&unsigned).await;
        for (account, secret) in [
            ("operator", "billing-secret"),
            ("stranger", "operator-secret"),
            ("", ""),
        ] {
            assert_shut_out(&sign(unsigned.clone(), account, secret)).await;
        }
        send(
            &sign(unsigned, "operator", "operator-secret"),
            message("let in"),
        )
        .await;
        assert_eq!(broker.output().matches("refusing a gRPC call").count(), 1);
    }
}

#[tokio::test]
async fn an_account_reaches_only_its_topics_and_groups() {
    let broker = guarded();
    let client = sign(
        connect(&broker, "client").await,
        "billing",
        "billing-secret",
    );
    assert_eq!(produce(&client, "secrets").await, [Code::Forbidden; 4]);
    for names in [(GROUP, "secrets"), ("auditors", TOPIC)] {
        assert_eq!(consume(&client, names).await, [Code::Forbidden; 5]);
        assert_eq!(
            Telemetry::of_consumer(&client, names)
                .await
                .err()
                .unwrap()
                .code(),
            tonic::Code::PermissionDenied
        );
    }
    assert_eq!(heartbeat(&client, "auditors").await, Code::Forbidden);
    assert!(
        Telemetry::of_producer(&client, &[TOPIC, "secrets"])
            .await
            .is_err()
    );

    let allowed = [
        produce(&client, TOPIC).await,
        consume(&client, (GROUP, TOPIC)).await,
    ]
    .concat();
    assert!(
        !allowed.contains(&Code::Forbidden) && allowed[5] == Code::Ok,
        "{allowed:?}"
    );
    assert!(broker.output().contains("account \"billing\" at 127.0.0.1"));
}

#[tokio::test]
async fn a_user_is_held_to_its_policy_and_to_a_date_of_today() {
    let heartbeats = "apache.rocketmq.v2.HeartbeatRequest";
    let broker = broker!()
        .with("authenticationEnabled", true)
        .with("authorizationEnabled", true)
        .with("authenticationWhitelist", heartbeats)
        .with("migrateAuthFromV1Enabled", true);
    std::fs::write(broker.directory().join("plain_acl.yml"), ACCOUNTS).unwrap();
    let broker = broker.started();
    let unsigned = connect(&broker, "client").await;
    let at = |hours| sign_with_offset(unsigned.clone(), ("billing", "billing-secret"), hours);
    for hours in [-12, 14] {
        send(&at(hours), message("let in")).await;
    }
    assert_eq!(produce(&at(-16), TOPIC).await, [Code::Unauthorized; 4]);
    assert_eq!(produce(&at(0), "secrets").await, [Code::Forbidden; 4]);
    assert_eq!(
        consume(&at(0), ("auditors", TOPIC)).await,
        [Code::Forbidden; 5]
    );
    assert_eq!(heartbeat(&at(0), GROUP).await, Code::Ok);
    // The white list waives the signature, and not the right to the group.
    assert_eq!(heartbeat(&unsigned, GROUP).await, Code::Forbidden);
}
