//! What most of these tests need: one queue of numbered messages, and a file system to break.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use ullage_protocol::client::{Connection, NewMessage, Pull, PullStatus, Response};
use ullage_testkit::{Broker, Disk, Need, broker, needs};

pub(crate) const TOPIC: &str = "orders";
pub(crate) const GROUP: &str = "billing";

/// Makes a test on each `ioBackend` of each function, which is given the backend's name.
macro_rules! on_both_backends {
    ($($test:ident),+ $(,)?) => {
        on_both_backends!(@ uring, $($test),+);
        on_both_backends!(@ threads, $($test),+);
    };
    (@ $backend:ident, $($test:ident),+) => {
        mod $backend {
            $(#[tokio::test]
            async fn $test() {
                super::$test(stringify!($backend)).await;
            })+
        }
    };
}
pub(crate) use on_both_backends;

/// Not yet started. How full this machine's disk is does not matter to it.
pub(crate) fn small_broker() -> Broker {
    broker!()
        .with("mappedFileSizeCommitLog", "4MiB")
        .with("diskMinFreeBytes", "1MiB")
}

/// `None` without root.
pub(crate) fn own_disk() -> Option<Disk> {
    needs(&[Need::Root]).then(|| Disk::ext4(env!("CARGO_TARGET_TMPDIR"), &["-m0"]))
}

pub(crate) fn on_disk(broker: Broker, disk: &Disk) -> Broker {
    broker.with("storePathRootDir", disk.root().join("store").display())
}

/// Connects, and makes sure of [`TOPIC`].
pub(crate) async fn connect(broker: &Broker) -> Connection {
    let client = Connection::connect(broker.address()).await.unwrap();
    client.create_topic(TOPIC, 1).await.unwrap();
    client
}

/// 1 KiB.
pub(crate) fn numbered(number: u64) -> NewMessage {
    NewMessage::new(number.to_be_bytes().repeat(128))
}

/// Each message must get its number as its offset.
pub(crate) async fn send_all(client: &Connection, numbers: Range<u64>) {
    for number in numbers {
        let sent = client.send(TOPIC, 0, &numbered(number)).await.unwrap();
        assert_eq!(sent.queue_offset, number);
    }
}

/// The number of each message, by offset. All must be whole.
pub(crate) async fn read_all(client: &Connection) -> BTreeMap<u64, u64> {
    let (mut pull, mut numbers) = (Pull::new(GROUP, TOPIC, 0, 0), BTreeMap::new());
    loop {
        let pulled = client.pull(&pull).await.unwrap();
        if pulled.status == PullStatus::NothingNew {
            return numbers;
        }
        for message in pulled.messages {
            let number = u64::from_be_bytes(*message.body.first_chunk().unwrap());
            assert!(message.body == number.to_be_bytes().repeat(128));
            numbers.insert(message.queue_offset, number);
        }
        pull.offset = pulled.next_offset;
    }
}

pub(crate) fn at_own_offsets(numbers: Range<u64>) -> BTreeMap<u64, u64> {
    numbers.map(|number| (number, number)).collect()
}

#[track_caller]
pub(crate) fn assert_refused(answer: &Response, code: i32, phrase: &str) {
    let remark = answer.header.remark.as_deref().unwrap_or_default();
    assert_eq!(answer.header.code, code, "{remark}");
    assert!(remark.contains(phrase), "no {phrase:?} in {remark:?}");
}

pub(crate) fn proc_file(broker: &Broker, name: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{name}", broker.pid())).unwrap()
}
