//! Calls that no SDK makes, and clients that do not finish or do not read.

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message as _;
use ullage_messaging::*;
use ullage_testkit::{Broker, broker, wait_until};

use crate::kit::*;

/// Bare HTTP/2, on which the broker may write `window` bytes to each call.
async fn connect_bare(broker: &Broker, window: u32) -> SendRequest<Bytes> {
    let socket = tokio::net::TcpStream::connect(broker.grpc_address())
        .await
        .unwrap();
    let handshake = h2::client::Builder::new()
        .initial_window_size(window)
        .handshake(socket);
    let (sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn begin(
    bare: &SendRequest<Bytes>,
    path: &str,
    bytes: Vec<u8>,
    is_all: bool,
) -> (ResponseFuture, h2::SendStream<Bytes>) {
    let request = http::Request::post(format!("http://broker{path}")).header(CLIENT_ID, "bare");
    let mut ready = bare.clone().ready().await.unwrap();
    let (answer, mut stream) = ready
        .send_request(request.body(()).unwrap(), false)
        .unwrap();
    stream.send_data(bytes.into(), is_all).unwrap();
    (answer, stream)
}

fn framed(length: usize, bytes: &[u8]) -> Vec<u8> {
    [&[0][..], &(length as u32).to_be_bytes(), bytes].concat()
}

fn whole(request: &impl prost::Message) -> Vec<u8> {
    framed(request.encoded_len(), &request.encode_to_vec())
}

/// Returns gRPC's own code, if that is all of the answer.
async fn failure_of(answer: ResponseFuture) -> Option<tonic::Code> {
    tonic::Status::from_header_map(answer.await.unwrap().headers()).map(|it| it.code())
}

async fn status_of_send(answer: ResponseFuture) -> Option<Status> {
    let bytes = answer
        .await
        .unwrap()
        .into_body()
        .data()
        .await
        .unwrap()
        .unwrap();
    SendMessageResponse::decode(&bytes[5..]).unwrap().status
}

#[tokio::test]
async fn a_malformed_call_gets_a_status_and_the_connection_goes_on() {
    let broker = broker!().started();
    let bare = connect_bare(&broker, 1 << 20).await;
    let many_keys = message_with("keys", |it| it.keys = vec![String::new(); 600_000]);
    for (bytes, code, cause) in [
        (vec![], Code::BadRequest, "no request"),
        (vec![0, 0], Code::BadRequest, "in the middle"),
        (framed(100, b"short"), Code::BadRequest, "in the middle"),
        (vec![1, 0, 0, 0, 0], Code::BadRequest, "compress"),
        (
            framed(3, b"\xff\xff\xff"),
            Code::BadRequest,
            "is no apache.rocketmq.v2.SendMessageRequest",
        ),
        (framed(3, b"\x0a\x7f\x00"), Code::BadRequest, "is no apache"),
        (framed(0, b""), Code::BadRequest, "no message"),
        (
            framed(u32::MAX as usize, b""),
            Code::PayloadTooLarge,
            "over the limit",
        ),
        (
            framed(4000, &b"\x0a\x00".repeat(2000)),
            Code::PayloadTooLarge,
            "1024 messages",
        ),
        (
            whole(&SendMessageRequest {
                messages: vec![many_keys],
            }),
            Code::MessagePropertiesTooLarge,
            "besides its bodies",
        ),
        (
            whole(&SendMessageRequest {
                messages: vec![message("good")],
            }),
            Code::Ok,
            "",
        ),
    ] {
        let (answer, _stream) = begin(&bare, SendMessageRequest::PATH, bytes, true).await;
        assert_status(&status_of_send(answer).await, code, cause);
    }
    let (answer, _stream) = begin(
        &bare,
        "/apache.rocketmq.v2.MessagingService/PullMessage",
        framed(0, b""),
        true,
    )
    .await;
    assert_eq!(failure_of(answer).await, Some(tonic::Code::Unimplemented));
}

#[tokio::test]
async fn an_illegal_message_is_refused_with_its_own_code() {
    let broker = broker!().with("maxMessageSize", 100_000).started();
    let client = connect(&broker, "client").await;
    let with_body = |body: Vec<u8>| Message {
        body: body.into(),
        ..message("m")
    };
    let with_topic = |topic| Message {
        topic: named(topic),
        ..message("m")
    };
    let with_property = |name: &str, value: &str| Message {
        user_properties: [(name.into(), value.into())].into(),
        ..message("m")
    };
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut bomb, &[0; 200_000]).unwrap();
    let gzip = message_with("m", |it| it.set_body_encoding(Encoding::Gzip));
    let far = Timestamp {
        seconds: i64::MAX,
        nanos: i32::MAX,
    };
    for (messages, code) in [
        (vec![with_body(vec![])], Code::MessageBodyEmpty),
        (vec![with_body(vec![0; 100_001])], Code::MessageBodyTooLarge),
        (
            vec![Message {
                body: bomb.finish().unwrap().into(),
                ..gzip.clone()
            }],
            Code::MessageBodyTooLarge,
        ),
        (vec![gzip], Code::BadRequest),
        (vec![with_topic("no spaces")], Code::IllegalTopic),
        (vec![with_topic("rmq_sys_wheel_timer")], Code::IllegalTopic),
        (vec![message("m"), with_topic("other")], Code::BadRequest),
        (
            vec![with_property("TIMER_DEL_UNIQKEY", "x")],
            Code::IllegalMessagePropertyKey,
        ),
        (
            vec![with_property("a", "b\u{2}DELAY\u{1}3")],
            Code::IllegalMessagePropertyKey,
        ),
        (
            vec![with_property("a", &"b".repeat(40_000))],
            Code::BadRequest,
        ),
        (
            vec![message_with("m", |it| it.tag = Some("a|b".into()))],
            Code::IllegalMessageTag,
        ),
        (
            vec![message_with("m", |it| it.message_id.clear())],
            Code::IllegalMessageId,
        ),
        (
            vec![message_with("m", |it| it.delivery_timestamp = Some(far))],
            Code::IllegalDeliveryTime,
        ),
        (
            vec![message_with("m", |it| {
                it.set_message_type(MessageType::Lite)
            })],
            Code::NotImplemented,
        ),
    ] {
        assert_status(&try_send(&client, messages).await.status, code, "");
    }
    assert!(!broker.cli("topic list").exits(0).out.contains(TOPIC));
    send(&client, with_body(vec![0; 100_000])).await;

    let is_counted = || {
        broker
            .get("/metrics")
            .unwrap()
            .1
            .lines()
            .any(|it| it.starts_with("ullage_refused_sends_total") && it.ends_with(" 14"))
    };
    wait_until("the refusals to be counted", is_counted);

    let mut nameless = client.clone();
    nameless.metadata.remove(CLIENT_ID);
    assert_status(
        &try_receive(&nameless, receiving()).await.0,
        Code::ClientIdRequired,
        CLIENT_ID,
    );
}

#[tokio::test]
async fn long_requests_that_stall_hold_up_no_short_one_and_are_given_up() {
    let broker = broker!().with("memoryBudget", "64MiB").started();
    let (bare, client) = (
        connect_bare(&broker, 1 << 20).await,
        connect(&broker, "client").await,
    );
    let mut stalled = Vec::new();
    for _ in 0..100 {
        stalled.push(
            begin(
                &bare,
                SendMessageRequest::PATH,
                framed(4 << 20, b"the start"),
                false,
            )
            .await,
        );
    }
    send(&client, message("short")).await;
    let mut codes = Vec::new();
    for (answer, _stream) in stalled {
        codes.push(status_of_send(answer).await.unwrap().code());
    }
    let count = |code| codes.iter().filter(|&&it| it == code).count();
    assert!(
        count(Code::TooManyRequests) >= 50 && count(Code::BadRequest) >= 1,
        "{codes:?}"
    );
    let long = (0..8).map(|_| {
        send(
            &client,
            Message {
                body: vec![7; 1 << 20].into(),
                ..message("long")
            },
        )
    });
    futures_util::future::join_all(long).await;
}

#[tokio::test]
async fn a_flood_of_calls_is_refused_and_shuts_no_one_out() {
    let broker = broker!()
        .with("shards", 1)
        .with("memoryBudget", "64MiB")
        .started();
    let (client, mut open) = (connect(&broker, "client").await, Vec::new());
    // Each waits for a topic, and 8,192 fit beside the 16 of each connection.
    for connection in 1..=3 {
        let bare = connect_bare(&broker, 1 << 20).await;
        for _ in 0..2800 {
            open.push(
                begin(
                    &bare,
                    ReceiveMessageRequest::PATH,
                    whole(&receiving_from("none")),
                    true,
                )
                .await,
            );
        }
        let (answer, _stream) = begin(&bare, SendMessageRequest::PATH, framed(0, b""), true).await;
        let refusal = (connection == 3).then_some(tonic::Code::ResourceExhausted);
        assert_eq!(failure_of(answer).await, refusal);
    }
    send(&client, message("meanwhile")).await;
}

#[tokio::test]
async fn an_answer_that_is_cancelled_or_never_read_gives_its_messages_back() {
    let broker = broker!().started();
    let (client, bare) = (
        connect(&broker, "client").await,
        connect_bare(&broker, 0).await,
    );
    let request = whole(&ReceiveMessageRequest {
        auto_renew: true,
        ..receiving()
    });
    for body in ["cancelled", "unread"] {
        send(&client, message(body)).await;
        let (answer, mut stream) =
            begin(&bare, ReceiveMessageRequest::PATH, request.clone(), true).await;
        let _headers = answer.await.unwrap();
        if body == "cancelled" {
            stream.send_reset(h2::Reason::CANCEL);
        }
        let received = receive(&client, receiving(), 1).await;
        assert_eq!(bodies(&received), [body]);
        assert!(body == "unread" || system(&received[0]).delivery_attempt() == 1);
    }
    wait_until("the warning", || {
        broker.output().contains("it has left an answer unread")
    });
}
