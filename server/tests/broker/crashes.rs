//! Ends the broker under load, again and again, and accounts for every acknowledgement.
//!
//! The disk keeps its power here. The engine's simulation is what cuts that.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use ullage_protocol::batch::{self, BatchEntry};
use ullage_protocol::client::{NewMessage, Request};
use ullage_protocol::response;
use ullage_testkit::{Broker, Signal, broker, wait_until};

use crate::talk::{TOPIC, connect, entries, read_all};
use crate::wire::Wire;

const QUEUES: u32 = 7;
const PRODUCERS: u32 = 3;
const IN_FLIGHT: u32 = 48;

#[tokio::test]
async fn kill_9_loses_nothing_under_sync_flush() {
    survives("SYNC_FLUSH", &[Signal::KILL; 10]).await;
}

#[tokio::test]
async fn kill_9_loses_nothing_under_async_flush() {
    survives("ASYNC_FLUSH", &[Signal::KILL; 10]).await;
}

#[tokio::test]
async fn sigterm_and_sigint_under_load_stop_cleanly() {
    for flush in ["SYNC_FLUSH", "ASYNC_FLUSH"] {
        survives(flush, &[Signal::TERM, Signal::INT]).await;
    }
}

/// Names one message, and decides all else about it. A producer sends in this order.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
struct Id {
    producer: u32,
    send: u32,
    /// Its place in a batch.
    part: u32,
}

/// By queue and offset.
type Acknowledged = BTreeMap<(u32, u64), Id>;

async fn survives(flush: &str, signals: &[Signal]) {
    // The small budget sends reads to the disk, and has some sends refused as the backlog fills.
    let mut broker = broker!()
        .with("flushDiskType", flush)
        .with("mappedFileSizeCommitLog", 4 << 20)
        .with("memoryBudget", "96MiB")
        .started();
    let client = connect(&broker).await;
    client.create_topic(TOPIC, QUEUES).await.unwrap();

    let mut acknowledged = Acknowledged::new();
    for (round, &signal) in (0..).zip(signals) {
        for (place, id) in load_until(&mut broker, round, signal) {
            let earlier = acknowledged.insert(place, id);
            assert_eq!(earlier, None, "{place:?} was given to {id:?} too");
        }
        let status = broker.wait().status;
        assert_eq!(status.success(), signal != Signal::KILL, "{status}");
        broker
            .set("shards", [3, 1, 4, 2][round as usize % 4])
            .start();
        if signal != Signal::KILL {
            assert!(broker.output().contains("recovered: 0"));
        }
    }
    let files = entries(broker.store().join("commitlog")).len();
    assert!(files > 3 * signals.len(), "only {files} files were filled");
    check(&broker, acknowledged).await;
}

/// Sends the signal while every producer has its window full.
fn load_until(broker: &mut Broker, round: u32, signal: Signal) -> Vec<((u32, u64), Id)> {
    let (address, progress) = (broker.address(), &AtomicUsize::new(0));
    thread::scope(|scope| {
        let producers = (round * PRODUCERS..(round + 1) * PRODUCERS)
            .map(|producer| scope.spawn(move || produce(address, producer, progress)));
        let producers = Vec::from_iter(producers);
        let wanted = 900 + 131 * round as usize;
        wait_until("acknowledgements", || {
            progress.load(Relaxed) >= wanted || producers.iter().any(|it| it.is_finished())
        });
        broker.signal(signal);
        let results = producers.into_iter().map(|it| it.join().unwrap());
        results.flatten().collect()
    })
}

fn produce(address: SocketAddr, producer: u32, progress: &AtomicUsize) -> Vec<((u32, u64), Id)> {
    let (mut wire, mut acknowledged) = (Wire::connect(address), Vec::new());
    let mut requests = (0..).map(|send| (request(producer, send), send as i32));
    let mut send_next = |wire: &mut Wire| {
        let (request, opaque) = requests.next().unwrap();
        // After a failed write there may still be answers to read.
        let _ = wire.ask(&request, opaque);
    };
    (0..IN_FLIGHT).for_each(|_| send_next(&mut wire));
    while let Some(answer) = wire.next() {
        if answer.header.code != response::SERVICE_NOT_AVAILABLE {
            let header = answer.success().unwrap().header;
            let first: u64 = header.fields.parse("queueOffset").unwrap();
            for id in ids(producer, header.opaque as u32) {
                acknowledged.push(((id.queue(), first + u64::from(id.part)), id));
            }
            progress.fetch_add(1, Relaxed);
        }
        send_next(&mut wire);
    }
    acknowledged
}

fn ids(producer: u32, send: u32) -> impl Iterator<Item = Id> {
    let parts = if send % 10 == 3 { 2 + send % 13 } else { 1 };
    (0..parts).map(move |part| Id {
        producer,
        send,
        part,
    })
}

fn request(producer: u32, send: u32) -> Request {
    let ids = Vec::from_iter(ids(producer, send));
    let single = NewMessage::new(ids[0].body()).request(TOPIC, ids[0].queue() as i32);
    if ids.len() == 1 {
        return single;
    }
    let mut body = Vec::new();
    for id in ids {
        let entry = BatchEntry {
            flag: 0,
            body: &id.body(),
            properties: &[],
        };
        batch::push(&mut body, entry).unwrap();
    }
    single.field("m", true).body(body)
}

/// What was never acknowledged may be there too, but whole, once and in its turn.
async fn check(broker: &Broker, mut acknowledged: Acknowledged) {
    let client = connect(broker).await;
    for queue in 0..QUEUES {
        let mut latest = HashMap::new();
        for (offset, message) in (0..).zip(read_all(&client, queue as i32).await) {
            let id = Id::of(&message.body);
            assert_eq!((message.queue_offset, id.queue()), (offset, queue));
            assert!(message.body == id.body(), "{id:?} was altered");
            let before = latest.insert(id.producer, id);
            assert!(before < Some(id), "{id:?} came after {before:?}");
            let promised = acknowledged.remove(&(queue, offset));
            assert_eq!(promised.unwrap_or(id), id, "in queue {queue} at {offset}");
        }
    }
    assert_eq!(acknowledged.first_key_value(), None, "this one is lost");
}

impl Id {
    fn of(body: &[u8]) -> Self {
        let word = |n: usize| u32::from_be_bytes(body[4 * n..][..4].try_into().unwrap());
        Self {
            producer: word(0),
            send: word(1),
            part: word(2),
        }
    }

    fn queue(self) -> u32 {
        (self.producer + self.send) % QUEUES
    }

    /// The long ones take more than one write, so that a kill can fall between the two.
    fn body(self) -> Vec<u8> {
        let is_long = self.send % 250 == self.producer % PRODUCERS * 80 + 20;
        let bytes = match is_long {
            true => (5 << 19) + self.send * 97 % (1 << 20),
            false => 12 + (self.send * 389 + self.part * 53) % 3000,
        };
        let name = [self.producer, self.send, self.part].map(u32::to_be_bytes);
        name.concat().repeat(bytes as usize / 12)
    }
}
