//! A disk that fails, stalls, tears a write or loses a file.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use ullage_protocol::client::{NewMessage, Pull};
use ullage_protocol::response::SERVICE_NOT_AVAILABLE;
use ullage_protocol::{Form, MessageId};
use ullage_testkit::wait_until;

use crate::kit::*;
use crate::wire::Wire;

on_both_backends!(
    nothing_is_acknowledged_while_the_disk_fails_and_what_came_before_is_whole,
    a_bad_block_costs_its_own_messages_and_they_are_in_the_ledger,
    a_torn_last_write_costs_no_acknowledged_message_and_no_offset_is_given_twice,
    sends_wait_out_a_stall_of_half_a_second,
    sends_past_the_budget_for_a_stall_are_refused_at_once,
);

async fn nothing_is_acknowledged_while_the_disk_fails_and_what_came_before_is_whole(backend: &str) {
    let Some(disk) = own_disk() else { return };
    let mut broker = on_disk(small_broker().with("ioBackend", backend), &disk).started();
    let client = connect(&broker).await;
    send_all(&client, 0..100).await;

    disk.shut_down();
    for number in 100..110 {
        let answer = client.call(numbered(number).request(TOPIC, 0)).await;
        assert_refused(&answer.unwrap(), SERVICE_NOT_AVAILABLE, "");
    }
    assert_eq!(client.max_offset(TOPIC, 0).await.unwrap(), 100);
    broker.terminate();

    disk.mount_again();
    broker.start();
    let client = connect(&broker).await;
    send_all(&client, 100..101).await;
    assert_eq!(read_all(&client).await, at_own_offsets(0..101));
}

async fn a_bad_block_costs_its_own_messages_and_they_are_in_the_ledger(backend: &str) {
    let Some(disk) = own_disk() else { return };
    let mut broker = on_disk(small_broker().with("ioBackend", backend), &disk).started();
    let client = connect(&broker).await;
    let mut starts = Vec::new();
    for number in 0..100 {
        let sent = client.send(TOPIC, 0, &numbered(number)).await.unwrap();
        starts.push(sent.message_id.parse::<MessageId>().unwrap().log_offset);
    }
    broker.terminate();
    disk.spoil_block(&broker.store().join(format!("commitlog/{:020}", 0)), 10);
    let first_from = |byte| starts.partition_point(|&start| start < byte) as u64;
    let lost = first_from(10 * 4096 + 1) - 1..first_from(11 * 4096);

    broker.start();
    let client = connect(&broker).await;
    let pull = Pull::new(GROUP, TOPIC, 0, lost.start);
    let refused = client.pull(&pull).await.unwrap_err().to_string();
    assert!(refused.contains("check the disk"), "{refused}");
    wait_until("the block to be given up", || {
        broker.output().contains("consumers will step over")
    });
    let mut expected = at_own_offsets(0..100);
    expected.retain(|offset, _| !lost.contains(offset));
    assert_eq!(read_all(&client).await, expected);
    let losses = broker.cli("retention losses --json").json();
    let entry = &losses[0];
    assert_eq!(entry["reason"], "damaged", "{losses}");
    assert_eq!([&entry["from"], &entry["to"]], [lost.start, lost.end]);
}

async fn a_torn_last_write_costs_no_acknowledged_message_and_no_offset_is_given_twice(
    backend: &str,
) {
    // Bytes of the last record that never reached the disk: its end, its start, its middle.
    for torn in [600..4096, 0..512, 300..812] {
        let mut broker = small_broker().with("ioBackend", backend).started();
        let client = connect(&broker).await;
        send_all(&client, 0..100).await;
        // This one stands for the write that was under way, whose answer no one would have had.
        let last = client.send(TOPIC, 0, &numbered(100)).await.unwrap();
        let start = last.message_id.parse::<MessageId>().unwrap().log_offset;
        broker.kill();
        let log = broker.store().join(format!("commitlog/{:020}", 0));
        let log = File::options().write(true).open(log).unwrap();
        log.write_all_at(&vec![0; torn.len()], start + torn.start as u64)
            .and_then(|()| log.sync_all())
            .unwrap();

        let mut acknowledged = at_own_offsets(0..100);
        for numbers in [200..210, 300..310] {
            broker.start();
            let client = connect(&broker).await;
            for number in numbers {
                let sent = client.send(TOPIC, 0, &numbered(number)).await.unwrap();
                assert_eq!(acknowledged.insert(sent.queue_offset, number), None);
            }
            assert_eq!(read_all(&client).await, acknowledged, "{torn:?}");
            broker.kill();
        }
    }
}

async fn sends_wait_out_a_stall_of_half_a_second(backend: &str) {
    let Some(disk) = own_disk() else { return };
    let broker = on_disk(small_broker().with("ioBackend", backend), &disk).started();
    let client = &connect(&broker).await;
    send_all(client, 0..10).await;

    let frozen = disk.freeze();
    let sends = (0..50).map(async |turn| {
        sleep(Duration::from_millis(20 * turn)).await;
        let sent = client.send(TOPIC, 0, &numbered(10 + turn)).await.unwrap();
        (sent.queue_offset, 10 + turn)
    });
    let stall = async {
        sleep(Duration::from_millis(500)).await;
        // The stall is real, and other requests pass the sends that wait.
        assert_eq!(client.max_offset(TOPIC, 0).await.unwrap(), 10);
        drop(frozen);
    };
    let (sent, ()) = tokio::join!(join_all(sends), stall);
    let mut acknowledged = at_own_offsets(0..10);
    acknowledged.extend(sent);
    assert_eq!(acknowledged.len(), 60);
    assert_eq!(read_all(client).await, acknowledged);
}

async fn sends_past_the_budget_for_a_stall_are_refused_at_once(backend: &str) {
    const SENDS: u64 = 3000;
    let Some(disk) = own_disk() else { return };
    let broker = on_disk(small_broker().with("ioBackend", backend), &disk)
        .with("shards", 1)
        .with("memoryBudget", "8MiB")
        .with("maxMessageSize", "64KiB")
        .started();
    let client = connect(&broker).await;
    send_all(&client, 0..1).await;

    let frozen = disk.freeze();
    let mut wire = Wire::connect(broker.address());
    for number in 1..=SENDS {
        let send = numbered(number).request(TOPIC, 0);
        wire.write(&send.encode(Form::Binary, number as i32, false).unwrap())
            .unwrap();
    }
    assert_refused(
        &wire.next().unwrap(),
        SERVICE_NOT_AVAILABLE,
        "not keeping up",
    );
    drop(frozen);

    let mut acknowledged = at_own_offsets(0..1);
    for answer in (1..SENDS).map(|_| wire.next().unwrap()) {
        if answer.header.code != SERVICE_NOT_AVAILABLE {
            let header = answer.success().unwrap().header;
            let offset = header.fields.parse("queueOffset").unwrap();
            acknowledged.insert(offset, header.opaque as u64);
        }
    }
    assert!(acknowledged.len() > 100, "a megabyte of sends may wait");
    assert_eq!(read_all(&client).await, acknowledged);
}

#[tokio::test]
async fn wiped_delay_progress_is_reported_and_holds_back_no_later_message() {
    let alone = ["config/delayOffset.json"].as_slice();
    let all = [
        "config/delayOffset.json",
        "config/consumerOffset.json",
        "consumequeue/",
        "index/",
        "commitlog/",
    ];
    for prefixes in [alone, &all] {
        let mut broker = small_broker().with("messageDelayLevel", "1s").started();
        let deliver = async |broker: &_, message: NewMessage, number| {
            let client = connect(broker).await;
            let delayed = message.property("DELAY", "1");
            client.send(TOPIC, 0, &delayed).await.unwrap();
            let arrival = async {
                while !read_all(&client).await.values().any(|&read| read == number) {
                    sleep(Duration::from_millis(20)).await;
                }
            };
            let patience = Duration::from_secs(60);
            tokio::time::timeout(patience, arrival).await.unwrap();
        };
        deliver(&broker, numbered(1), 1).await;
        assert!(broker.terminate().status.success());
        for prefix in prefixes {
            let (directory, stem) = prefix.split_once('/').unwrap();
            for entry in fs::read_dir(broker.store().join(directory)).unwrap() {
                let entry = entry.unwrap();
                if entry.file_name().to_string_lossy().starts_with(stem) {
                    fs::remove_file(entry.path()).unwrap();
                }
            }
        }
        broker.start();
        wait_until("a warning", || broker.output().contains("delayOffset.json"));
        deliver(&broker, numbered(2), 2).await;
    }
}
