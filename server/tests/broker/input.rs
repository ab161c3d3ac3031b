//! Bad frames, bad messages and bad manners cost only the client that has them.

use ullage_protocol::client::{Connection, NewMessage, Pull, Request};
use ullage_protocol::response::*;
use ullage_protocol::{Form, MAX_FRAME_BYTES, MessageId, request};
use ullage_testkit::broker;

use crate::talk::*;
use crate::wire::Wire;

#[tokio::test]
async fn a_malformed_frame_ends_only_its_own_connection() {
    let frame = |form: u8, header_bytes: u32, rest: &[u8]| {
        let prefix = [4 + rest.len() as u32, u32::from(form) << 24 | header_bytes];
        [&prefix.map(u32::to_be_bytes).concat(), rest].concat()
    };
    let nested = [br#"{"x":"#, &[b'['; 100_000][..]].concat();
    let malformed = [
        (MAX_FRAME_BYTES as u32).to_be_bytes().to_vec(),
        vec![0xFF; 8],
        vec![0; 8],
        b"SSH-2.0-OpenSSH\r\n".to_vec(),
        frame(7, 2, b"{}"),
        frame(0, 100, b"{}"),
        frame(0, 0, b""),
        frame(0, 9, br#"{"code":3"#),
        frame(0, nested.len() as u32, &nested),
        frame(1, 3, &[0; 3]),
        frame(1, 21, &[0xFF; 21]),
    ];
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    for (sent, bytes) in (0..).zip(&malformed) {
        for address in [broker.address(), broker.name_server()] {
            let mut wire = Wire::connect(address);
            wire.write(bytes).unwrap();
            assert!(wire.next().is_none(), "frame {sent} was answered");
        }
        fill(&client, 0, sent..sent + 1).await;
    }
    assert_holds(&client, 0, 0..malformed.len() as u64).await;
}

#[tokio::test]
async fn a_frame_may_come_a_byte_at_a_time_and_half_of_one_stores_nothing() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let send = NewMessage::new("0").request(TOPIC, 0);
    let frame = send.encode(Form::Binary, 7, false).unwrap();
    let mut wire = Wire::connect(broker.address());
    wire.write(&frame[..frame.len() - 1]).unwrap();

    wire = Wire::connect(broker.address());
    frame.iter().for_each(|&byte| wire.write(&[byte]).unwrap());
    assert_eq!(wire.next().unwrap().success().unwrap().header.opaque, 7);
    assert_holds(&client, 0, 0..1).await;
}

#[tokio::test]
async fn an_illegal_message_gets_13_and_stores_nothing() {
    let broker = broker!().with("maxMessageSize", 1 << 20).started();
    let client = with_topic(&broker).await;
    let names = Connection::connect(broker.name_server()).await.unwrap();
    let topics = names.topics().await.unwrap();

    let fine = || NewMessage::new("fine");
    let wordy = fine().property("essay", &"x".repeat(33_000));
    let illegal = [
        fine().request(&"t".repeat(128), 0),
        fine().request("../x", 0),
        fine().request("", 0),
        wordy.request(TOPIC, 0),
        wordy.request("unborn", 0),
        NewMessage::new("").request(TOPIC, 0),
        NewMessage::new(vec![1; (1 << 20) + 1]).request(TOPIC, 0),
        fine().request(TOPIC, 0).field("e", "first"),
        fine().request(TOPIC, 0).field("m", true),
        NewMessage::new("").request(TOPIC, 0).field("m", true),
    ];
    for (number, send) in illegal.into_iter().enumerate() {
        assert_eq!(code_of(&client, send).await, MESSAGE_ILLEGAL, "{number}");
    }
    let batch = client.send_batch(TOPIC, 0, &[fine(), wordy, fine()]).await;
    assert_eq!(batch.unwrap_err().code(), Some(MESSAGE_ILLEGAL));
    let to_no_queue = fine().request(TOPIC, QUEUES.end);
    assert_eq!(code_of(&client, to_no_queue).await, INVALID_PARAMETER);
    let to_internal = fine().request("SCHEDULE_TOPIC_XXXX", 0);
    assert_eq!(code_of(&client, to_internal).await, NO_PERMISSION);

    assert_eq!(names.topics().await.unwrap(), topics);
    let largest = NewMessage::new(vec![1; 1 << 20]);
    let sent = client.send(TOPIC, 0, &largest).await.unwrap();
    let id: MessageId = sent.message_id.parse().unwrap();
    assert_eq!((sent.queue_offset, id.log_offset), (0, 0));

    let longest = "t".repeat(127);
    client.send(&longest, 0, &fine()).await.unwrap();
    let pulled = client.pull(&Pull::new(GROUP, &longest, 0, 0)).await;
    assert_eq!(pulled.unwrap().messages[0].topic, longest);
}

#[tokio::test]
async fn an_unknown_code_gets_3_and_a_one_way_request_gets_nothing() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let names = Connection::connect(broker.name_server()).await.unwrap();
    let unknown = Request::new(12_345);
    for server in [&client, &names] {
        let code = code_of(server, unknown.clone()).await;
        assert_eq!(code, REQUEST_CODE_NOT_SUPPORTED);
    }

    let mut wire = Wire::connect(broker.address());
    for queue in QUEUES {
        let send = |body| NewMessage::new(body).request(TOPIC, queue);
        for request in [&send("0"), &send(""), &commit(queue, 0), &unknown] {
            let one_way = request.encode(Form::Json, -1, true).unwrap();
            wire.write(&one_way).unwrap();
        }
        // These take the same ways, so any answer to the others would come before theirs.
        for request in [&unknown, &send("1")] {
            assert_eq!(wire.call(request).unwrap().header.opaque, 0);
        }
        assert_holds(&client, queue, 0..2).await;
    }
}

#[tokio::test]
async fn the_vip_port_serves_the_same_broker() {
    let broker = broker!().started();
    let vip = Connection::connect(broker.vip_address()).await.unwrap();
    vip.create_topic(TOPIC, 1).await.unwrap();
    fill(&vip, 0, 0..3).await;
    assert_holds(&connect(&broker).await, 0, 0..3).await;
    assert_eq!(read_all(&vip, 0).await[0].store_host, broker.address());
}

#[tokio::test]
async fn a_client_that_does_not_read_costs_only_itself() {
    const PULLS: usize = 500;
    const BODY_BYTES: usize = 200 << 10;
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let mut flood = Vec::new();
    for queue in QUEUES {
        let message = NewMessage::new(vec![1; BODY_BYTES]);
        client.send(TOPIC, queue, &message).await.unwrap();
        let mut pull = Pull::new(GROUP, TOPIC, queue, 0);
        pull.max_messages = 1;
        flood.extend(pull.request().encode(Form::Binary, 0, false).unwrap());
    }
    let flood = flood.repeat(PULLS / QUEUES.len());

    // One for each shard. Once it is answered, the broker has a batch of its pulls.
    let mut deaf = [(); 2].map(|()| Wire::connect(broker.address()));
    for wire in &mut deaf {
        wire.write(&flood).unwrap();
        wire.next().unwrap();
    }
    for sent in 1..3 {
        let other = connect(&broker).await;
        for queue in QUEUES {
            fill(&other, queue, sent..sent + 1).await;
            assert_eq!(read_all(&other, queue).await.len() as u64, sent + 1);
        }
    }
    // When it does read, every pull has an answer; those that came while it lagged have no body.
    for wire in &mut deaf {
        for _ in 1..PULLS {
            let answer = wire.next().unwrap();
            match answer.header.code {
                SUCCESS => assert!(answer.body.len() > BODY_BYTES),
                code => assert_eq!(code, PULL_RETRY_IMMEDIATELY),
            }
        }
        let end = wire.call(&about_queue(request::GET_MAX_OFFSET, 0)).unwrap();
        assert_eq!(end.header.fields.get("offset"), Some("3"));
    }
}

#[tokio::test]
async fn unfinished_long_frames_do_not_hold_up_another_clients_send() {
    let broker = broker!().with("shards", 1).started();
    let client = with_topic(&broker).await;
    // Eight producers on a slow link, each with a legal message. The answer to the question in
    // front of it shows that the broker has begun to read.
    let question = about_queue(request::GET_MAX_OFFSET, 0);
    let send = NewMessage::new(vec![1; (4 << 20) - 1024]).request(TOPIC, 0);
    let bytes = [question, send]
        .map(|it| it.encode(Form::Json, 0, false).unwrap())
        .concat();
    let (start, rest) = bytes.split_at(100 << 10);
    let slow = [(); 8].map(|()| {
        let mut wire = Wire::connect(broker.address());
        wire.write(start).unwrap();
        wire.next().unwrap();
        wire
    });
    let send = NewMessage::new(vec![1; 512 << 10]).request(TOPIC, 0);
    assert_eq!(code_of(&client, send).await, SUCCESS);
    // It did not get through at their expense.
    for mut wire in slow {
        wire.write(rest).unwrap();
        assert_eq!(wire.next().unwrap().header.code, SUCCESS);
    }
}

#[tokio::test]
async fn unread_admin_answers_hold_up_no_one_and_all_come() {
    const REQUESTS: usize = 200;
    let broker = broker!().with("memoryBudget", "32MiB").started();
    let stats = Request::new(request::GET_TOPIC_STATS_INFO).field("topic", "BenchmarkTest");
    let frame = stats.encode(Form::Binary, 0, false).unwrap();
    let mut wire = Wire::connect(broker.address());
    wire.write(&frame.repeat(REQUESTS)).unwrap();
    wire.next().unwrap();
    assert_eq!(code_of(&connect(&broker).await, stats).await, SUCCESS);
    for _ in 1..REQUESTS {
        assert!([SUCCESS, SYSTEM_BUSY].contains(&wire.next().unwrap().header.code));
    }
}
