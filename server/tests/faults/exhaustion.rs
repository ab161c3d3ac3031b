//! Clients that would use up memory or descriptors cost only themselves.

use std::net::TcpStream;
use std::time::Duration;
use std::{fs, thread};

use futures_util::{StreamExt, stream};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use ullage_protocol::client::{NewMessage, Pull, Request};
use ullage_protocol::response::{FLOW_CONTROL, SUCCESS, SYSTEM_BUSY};
use ullage_protocol::{Form, request};
use ullage_testkit::{Broker, wait_until};

use crate::kit::*;
use crate::wire::Wire;

on_both_backends!(
    connections_past_the_limit_of_open_files_leave_the_store_its_own,
    with_no_descriptor_at_all_the_broker_neither_spins_nor_stops,
    log_files_may_outnumber_the_limit_of_open_files,
);

#[tokio::test]
async fn a_declared_length_reserves_no_memory_and_a_stalled_frame_holds_up_no_one() {
    let broker = small_broker().started();
    send_all(&connect(&broker).await, 0..1).await;
    // The 200 frames declare 3 GiB. A broker that reserved it, even untouched, would abort.
    let most = Some((status_mib(&broker, "VmData") + 1024) << 20);
    let limit = Rlimit {
        current: most,
        maximum: most,
    };
    prlimit(Pid::from_raw(broker.pid() as i32), Resource::Data, limit).unwrap();
    let longest = NewMessage::new(vec![1; 15 << 20]).request(TOPIC, 0);
    let longest = longest.encode(Form::Json, 0, false).unwrap();
    let start = [
        &ping().encode(Form::Json, 0, false).unwrap(),
        &longest[..1000],
    ]
    .concat();
    let _stalled = Vec::from_iter((0..200).map(|_| {
        let mut wire = Wire::connect(broker.address());
        wire.write(&start).unwrap();
        // The two came in one segment, so the broker has now read the length.
        wire.next().unwrap();
        wire
    }));
    send_all(&connect(&broker).await, 1..10).await;
}

#[tokio::test]
async fn a_flood_of_waiting_pulls_is_refused_to_its_sender_alone() {
    let broker = small_broker().started();
    let client = connect(&broker).await;
    let padded = waiting_pull().field("padding", "x".repeat(100 << 10));
    let mut flooder = Wire::connect(broker.address());
    (0..300).for_each(|opaque| flooder.ask(&padded, opaque).unwrap());
    assert_refused(&flooder.next().unwrap(), SYSTEM_BUSY, "too many requests");

    let (pulled, ()) = tokio::join!(client.call(waiting_pull()), send_all(&client, 0..1));
    assert_eq!(pulled.unwrap().header.code, SUCCESS);
    // Once those that waited are answered, it has its allowance back.
    (1..300).for_each(|_| drop(flooder.next().unwrap()));
    assert_eq!(flooder.call(&padded).unwrap().header.code, SUCCESS);
}

#[tokio::test]
async fn a_shard_holds_100_000_waiting_pulls() {
    let broker = small_broker().with("shards", 1).started();
    let client = connect(&broker).await;
    let frame = waiting_pull().encode(Form::Binary, 1, false).unwrap();
    let _waiters = [(); 4].map(|()| {
        let mut wire = Wire::connect(broker.address());
        wire.write(&frame.repeat(25_000)).unwrap();
        assert_eq!(wire.call(&ping()).unwrap().header.opaque, 0);
        wire
    });
    let one_more = client.call(waiting_pull()).await.unwrap();
    assert_refused(&one_more, FLOW_CONTROL, "too many pulls");
}

async fn connections_past_the_limit_of_open_files_leave_the_store_its_own(backend: &str) {
    let broker = small_broker()
        .with("ioBackend", backend)
        .with("mappedFileSizeCommitLog", "1MiB")
        .started();
    let client = connect(&broker).await;
    limit_open_files(&broker, Some(256));
    let crowd = crowd(&broker, 400);
    wait_until("a warning", || {
        broker.output().contains("raise LimitNOFILE")
    });
    await_rest(&broker);
    // Enough for three log files.
    for first in (0..2500).step_by(100) {
        let batch = Vec::from_iter((first..first + 100).map(numbered));
        client.send_batch(TOPIC, 0, &batch).await.unwrap();
    }

    drop(crowd);
    wait_until("a connection to be served", || is_served(&broker));
    assert_eq!(read_all(&client).await, at_own_offsets(0..2500));
}

async fn with_no_descriptor_at_all_the_broker_neither_spins_nor_stops(backend: &str) {
    let broker = small_broker().with("ioBackend", backend).started();
    let client = connect(&broker).await;
    limit_open_files(&broker, Some(8));
    let crowd = crowd(&broker, 20);
    wait_until("a warning", || {
        broker.output().contains("refusing connections")
    });
    let refused = client.send(TOPIC, 0, &numbered(0)).await.unwrap_err();
    assert_eq!(refused.code(), Some(14), "{refused}");
    await_rest(&broker);

    drop(crowd);
    limit_open_files(&broker, getrlimit(Resource::Nofile).maximum);
    let mut wire = Wire::connect(broker.address());
    wait_until("a send to be accepted", || {
        let answer = wire.call(&numbered(0).request(TOPIC, 0));
        answer.unwrap().header.code == SUCCESS
    });
    assert_eq!(read_all(&client).await, at_own_offsets(0..1));
}

#[tokio::test]
async fn descriptors_do_not_grow_with_queues() {
    let broker = small_broker().with("shards", 1).started();
    let client = connect(&broker).await;
    client.create_topic(TOPIC, 1000).await.unwrap();
    send_all(&client, 0..1).await;
    let count = || {
        fs::read_dir(format!("/proc/{}/fd", broker.pid()))
            .unwrap()
            .count()
    };
    let before = count();
    let message = numbered(0);
    let sends = (1..1000).map(|queue| client.send(TOPIC, queue, &message));
    futures_util::future::try_join_all(sends).await.unwrap();
    // A file of the configuration may be open for a moment.
    wait_until("as few descriptors as before", || count() <= before);
}

async fn log_files_may_outnumber_the_limit_of_open_files(backend: &str) {
    const FILES: u64 = 150;
    let mut broker = small_broker()
        .with("ioBackend", backend)
        .with("mappedFileSizeCommitLog", "1MiB")
        .started();
    let client = connect(&broker).await;
    limit_open_files(&broker, Some(140));
    for number in 0..FILES {
        let message = NewMessage::new(vec![number as u8; 600 << 10]);
        client.send(TOPIC, 0, &message).await.unwrap();
    }
    for _before_and_after_a_restart in 0..2 {
        let client = &connect(&broker).await;
        let pulls = (0..FILES).map(async |offset| {
            let pull = Pull::new(GROUP, TOPIC, 0, offset);
            let pulled = client.pull(&pull).await.unwrap();
            pulled.messages.first().map(|message| message.body[0])
        });
        // A few at a time, since a connection's unread answers are bounded.
        let firsts: Vec<_> = stream::iter(pulls).buffered(4).collect().await;
        assert_eq!(firsts, Vec::from_iter((0..FILES as u8).map(Some)));
        let open = fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap();
        assert!(open.count() < 80);
        broker.restart();
    }
}

fn ping() -> Request {
    Request::new(request::GET_MAX_OFFSET)
        .field("topic", TOPIC)
        .field("queueId", 0)
}

fn waiting_pull() -> Request {
    let mut pull = Pull::new(GROUP, TOPIC, 0, 0);
    pull.wait = Duration::from_secs(60);
    pull.request()
}

fn is_served(broker: &Broker) -> bool {
    Wire::connect(broker.address()).call(&ping()).is_some()
}

/// Idle connections to each of the broker's ports in turn.
fn crowd(broker: &Broker, count: usize) -> Vec<TcpStream> {
    let ports = [
        broker.address(),
        broker.name_server(),
        broker.vip_address(),
        broker.admin_address(),
    ];
    let connections = ports
        .iter()
        .cycle()
        .map(|port| TcpStream::connect(port).unwrap());
    connections.take(count).collect()
}

fn limit_open_files(broker: &Broker, current: Option<u64>) {
    let limit = Rlimit {
        current,
        ..getrlimit(Resource::Nofile)
    };
    prlimit(Pid::from_raw(broker.pid() as i32), Resource::Nofile, limit).unwrap();
}

/// Waits for a moment in which the broker uses no CPU time. With a thread that spins, none comes.
fn await_rest(broker: &Broker) {
    let ticks = || -> u64 {
        let stat = proc_file(broker, "stat");
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        fields
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum()
    };
    wait_until("the broker to rest", || {
        let before = ticks();
        thread::sleep(Duration::from_millis(300));
        ticks() == before
    });
}

fn status_mib(broker: &Broker, name: &str) -> u64 {
    let status = proc_file(broker, "status");
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}
