//! Consumer offsets, and the file that keeps them.

use std::fs;

use ullage_protocol::{request, response};
use ullage_testkit::{Signal, broker, wait_until};

use crate::talk::*;
use crate::wire::Wire;

const FILE: &str = "config/consumerOffset.json";
const BACKUP: &str = "config/consumerOffset.json.bak";

/// The rest of the rule is in `starts`, and for a queue that has lost messages in `lifecycle`.
#[tokio::test]
async fn a_new_group_reads_a_young_queue_from_its_start() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    fill(&client, 0, 0..10).await;
    assert_eq!(committed(&client, 0).await, Some(0));
    let strict = about_queue(request::QUERY_CONSUMER_OFFSET, 0).field("setZeroIfNotFound", false);
    assert_eq!(code_of(&client, strict).await, response::QUERY_NOT_FOUND);
}

#[tokio::test]
async fn a_commit_may_go_back_but_not_past_the_end() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    fill(&client, 0, 0..10).await;
    for (asked, kept) in [(7, 7), (3, 3), (1 << 62, 10)] {
        client.commit_offset(GROUP, TOPIC, 0, asked).await.unwrap();
        assert_eq!(committed(&client, 0).await, Some(kept));
    }
    assert_eq!(
        client.read_offset("other", TOPIC, 0).await.unwrap(),
        Some(0)
    );
}

#[tokio::test]
async fn a_clean_stop_saves_them_whatever_the_next_shard_count() {
    let mut broker = broker!()
        .with("flushConsumerOffsetInterval", 3_600_000)
        .started();
    for (end, signal, shards) in [(10, Signal::TERM, 3), (20, Signal::INT, 1)] {
        let client = with_topic(&broker).await;
        let offset_in = |queue| end - 1 - queue as u64;
        for queue in QUEUES {
            fill(&client, queue, end - 10..end).await;
            assert_eq!(code_of(&client, commit(queue, offset_in(queue))).await, 0);
        }
        broker.signal(signal);
        assert!(broker.wait().status.success());
        broker.set("shards", shards).start();
        let client = connect(&broker).await;
        for queue in QUEUES {
            assert_eq!(committed(&client, queue).await, Some(offset_in(queue)));
        }
    }
}

#[tokio::test]
async fn the_backup_stands_in_for_a_damaged_file_and_two_damaged_ones_stop_the_start() {
    let mut broker = broker!().with("flushConsumerOffsetInterval", 20).started();
    let (file, backup) = (broker.store().join(FILE), broker.store().join(BACKUP));
    let has = |path, offset| {
        let entry = format!(r#""orders@billing":{{"0":{offset}}}"#);
        fs::read_to_string(path).is_ok_and(|text| text.contains(&entry))
    };
    let cut_in_half = |path| {
        let bytes = fs::read(path).unwrap();
        fs::write(path, &bytes[..bytes.len() / 2]).unwrap();
    };
    let client = with_topic(&broker).await;
    fill(&client, 0, 0..10).await;
    for offset in [4, 7] {
        client.commit_offset(GROUP, TOPIC, 0, offset).await.unwrap();
        wait_until("the offset to be saved", || has(&file, offset));
    }
    broker.kill();

    cut_in_half(&file);
    broker.start();
    wait_until("a warning", || broker.output().contains("using its backup"));
    assert_eq!(committed(&connect(&broker).await, 0).await, Some(4));
    assert!(broker.terminate().status.success());
    assert!(has(&file, 4) && has(&backup, 4));

    cut_in_half(&file);
    fs::write(&backup, "{}").unwrap();
    let damaged = || [&file, &backup].map(|path| fs::read(path).unwrap());
    let before = damaged();
    let exit = broker.start_fails();
    assert_says(&exit.output, &[FILE, "backup", "restore one"]);
    assert_eq!(damaged(), before);
}

#[tokio::test]
async fn a_flipped_bit_in_an_offset_skips_no_message() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    fill(&client, 0, 0..10).await;
    client.commit_offset(GROUP, TOPIC, 0, 1).await.unwrap();
    broker.restart();
    assert!(broker.terminate().status.success());
    let file = broker.store().join(FILE);
    let flipped = fs::read_to_string(&file)
        .unwrap()
        .replace(r#""0":1"#, r#""0":9"#);
    fs::write(&file, flipped).unwrap();
    broker.start();
    assert_eq!(committed(&connect(&broker).await, 0).await, Some(1));
    wait_until("a warning", || {
        broker.output().contains("checksum is wrong")
    });
}

#[tokio::test]
async fn a_commit_acknowledged_during_a_clean_stop_is_kept() {
    const END: u64 = 10_000;
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    fill(&client, 0, 0..END).await;
    let (mut wire, mut acknowledged) = (Wire::connect(broker.address()), 0);
    while let Some(answer) = wire.call(&commit(0, acknowledged + 1))
        && answer.header.code == response::SUCCESS
    {
        acknowledged += 1;
        if acknowledged == 100 {
            broker.signal(Signal::TERM);
        }
    }
    assert!(broker.wait().status.success());
    broker.start();
    let kept = committed(&connect(&broker).await, 0).await.unwrap();
    assert!(
        kept >= acknowledged.min(END),
        "{kept} kept of {acknowledged}"
    );
}
