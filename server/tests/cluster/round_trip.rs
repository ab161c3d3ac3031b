//! A store goes from RocketMQ to Ullage and back, and one group reads it all along the way.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use ullage_protocol::body::{GroupConfig, GroupTable};
use ullage_protocol::client::{Connection, Leased, Message, Request, Sent};
use ullage_protocol::request;
use ullage_testkit::{Broker, Need, Signal, Stock, needs, run};

use crate::kit::*;
use crate::pop_groups::*;

const REBORN: &str = "reborn";
const GONE: &str = "gone";
const DAY_MS: i64 = 86_400_000;

/// What [`GROUP`] is to get, and what it has got.
#[derive(Default)]
struct Account {
    owed: Vec<String>,
    got: Vec<String>,
}

impl Account {
    fn owe(&mut self, names: &[&str]) {
        self.owed.extend(names.iter().map(|&name| name.to_owned()));
    }

    async fn fill(&mut self, client: &Connection, label: &str, count: i32) {
        for number in 0..count {
            let name = format!("{label}-{number}");
            send(client, number % 2, large(&name)).await;
            self.owed.push(name);
        }
    }

    async fn read_on(&mut self, client: &Connection, leave: usize) {
        for queue in QUEUES {
            self.got.extend(consume(client, TOPIC, queue, leave).await);
        }
    }

    /// Reads until all that is owed has come. Nothing else may have, and nothing twice.
    async fn settle(&mut self, client: &Connection) {
        eventually("all that is owed", async || {
            self.read_on(client, 0).await;
            self.owed.iter().all(|name| self.got.contains(name))
        })
        .await;
        self.owed.sort();
        self.got.sort();
        assert_eq!(self.got, self.owed);
    }
}

#[test]
fn rocketmqs_store_is_imported_carried_on_and_handed_back() {
    if !needs(&[Need::Stock]) {
        return;
    }
    let mut stock = Stock::start_name_server(SCRATCH);
    let [first, last] = ["first", "last"].map(|name| stock.directory().join(name));
    let mut account = Account::default();
    let mut broker = small_broker().with("messageDelayLevel", "1s 1s 1h");

    start_small(&mut stock, &first, &[("messageDelayLevel", "1s 1h 1h")]);
    let receipts = stock.inside(|| {
        block_on(async {
            pop_from_stock(&Connection::connect(stock.address()).await.unwrap()).await
        })
    });
    let (open, oldest) = stock.inside(|| block_on(write_with_stock(&stock, &mut account)));
    migrate("import", &first, &broker.store(), &[])
        .exits(2)
        .says("RocketMQ is running");
    migrate("import", &first, &broker.store(), &["--dry-run"])
        .exits(0)
        .says("Everything can");
    assert!(!broker.store().exists());
    stock.stop_broker(Signal::TERM);
    let untouched = fingerprint(&first);
    let refused = small_broker()
        .with("storePathRootDir", first.display())
        .start_fails();
    assert!(
        refused.output.contains("ullage store import"),
        "{}",
        refused.output
    );

    let report = migrate("import", &first, &broker.store(), &["--json"])
        .exits(0)
        .json();
    assert!(report["linked_files"].as_u64() >= Some(2), "{report}");
    assert_eq!(
        (&report["copied_files"], &report["open_transactions"]),
        (&1.into(), &2.into())
    );
    assert_eq!(report["in_flight"], 4, "{report}");
    assert!(report["pending_timers"].as_u64() <= Some(2), "{report}");
    broker.cli("store verify store").exits(0);
    import_from_the_log_alone(&first, &report, &receipts);
    block_on(carry_on_with_ullage(
        &mut broker,
        &mut account,
        &open,
        &oldest,
        &receipts,
    ));
    assert_eq!(fingerprint(&first), untouched);

    let config = broker.directory().join("quick.conf");
    fs::write(&config, "messageDelayLevel=1s 1s 1s").unwrap();
    let options = ["--json", "-c", config.to_str().unwrap()];
    let report = migrate("export", &broker.store(), &last, &options)
        .exits(0)
        .json();
    assert_eq!(
        (&report["copied_files"], &report["open_transactions"]),
        (&0.into(), &1.into()),
        "{report}"
    );

    assert_eq!(report["in_flight"], 2, "{report}");

    let quick = [
        ("messageDelayLevel", "1s 1s 1s"),
        ("transactionCheckInterval", "500"),
        // It counts checks even while there is no producer to ask.
        ("transactionCheckMax", "10000"),
    ];
    start_small(&mut stock, &last, &quick);
    stock.inside(|| block_on(finish_with_stock(&stock, &mut account)));
}

/// `report` is that of an import with the consume queues.
fn import_from_the_log_alone(store: &Path, report: &serde_json::Value, receipts: &[Leased; 4]) {
    let mut broker = small_broker();
    let copy = broker.directory().join("copy");
    run(Command::new("cp").arg("-a").args([store, &copy])).exits(0);
    fs::remove_dir_all(copy.join("consumequeue")).unwrap();
    // A retry topic in which its group has no offset is read from its start.
    let path = copy.join("config/consumerOffset.json");
    let offsets = fs::read_to_string(&path).unwrap();
    assert!(offsets.contains(RETRIES));
    fs::write(path, offsets.replace(RETRIES, GONE)).unwrap();
    let rebuilt = migrate("import", &copy, &broker.store(), &["--json"]);
    let rebuilt = rebuilt.exits(0).json();
    for count in [
        "pending_delays",
        "pending_timers",
        "open_transactions",
        "in_flight",
    ] {
        assert_eq!(rebuilt[count], report[count], "{count}");
    }
    // Nothing in the log shows that the idle queue of the topic that was made again was deleted.
    assert_eq!(
        rebuilt["messages"],
        report["messages"].as_u64().unwrap() + 1
    );
    broker.start();
    let reborn = block_on(async { read(&connect(&broker).await, REBORN, 0).await });
    assert_eq!(names(&reborn), ["second life"]);
    block_on(async { go_on_with_workers(&connect(&broker).await, receipts).await });
}

/// Returns a half message that is still open, and the first message.
async fn write_with_stock(stock: &Stock, account: &mut Account) -> (Sent, Sent) {
    let client = Connection::connect(stock.address()).await.unwrap();
    for topic in [TOPIC, REBORN, GONE] {
        client.create_topic(topic, 2).await.unwrap();
    }
    let group = GroupConfig {
        retry_max_times: 3,
        ..GroupConfig::new(GROUP)
    };
    create_group(&client, group).await;
    create_group(&client, GroupConfig::new("audit")).await;

    let oldest = send(
        &client,
        0,
        message("tagged").tag("paid").property("KEYS", "k1"),
    )
    .await;
    let batch = [message("batch-0"), message("batch-1")];
    client.send_batch(TOPIC, 1, &batch).await.unwrap();
    account.owe(&["tagged", "batch-0", "batch-1"]);
    for (topic, queue) in [(REBORN, 0), (REBORN, 0), (REBORN, 1), (GONE, 0)] {
        client
            .send(topic, queue, &message("deleted"))
            .await
            .unwrap();
    }
    account.fill(&client, "stock", 40).await;
    read_with(&client, GONE, 0, &["deleted"]).await;
    for topic in [REBORN, GONE] {
        client.delete_topic(topic).await.unwrap();
    }
    client.create_topic(REBORN, 2).await.unwrap();
    client
        .send(REBORN, 0, &message("second life"))
        .await
        .unwrap();

    for level in [1, 2, -1] {
        ask(&client, send_back(log_offset(&oldest), level)).await;
    }
    send(&client, 0, delayed("level-done", 1)).await;
    send(&client, 0, timer("timer-done", now_ms() + 500)).await;
    for (name, outcome) in [("committed", COMMIT), ("rolled back", ROLLBACK)] {
        let sent = send(&client, 1, half(name)).await;
        ask(&client, verdict(&sent, outcome)).await;
    }
    account.owe(&["level-done", "timer-done", "committed"]);
    read_with(&client, TOPIC, 0, &["level-done", "timer-done"]).await;
    read_with(&client, RETRY_TOPIC, 0, &["tagged"]).await;
    await_revival(&client).await;
    account.read_on(&client, 5).await;
    client.commit_offset("audit", TOPIC, 1, 7).await.unwrap();

    send(&client, 1, delayed("level-pending", 2)).await;
    send(&client, 1, timer("tomorrow", now_ms() + DAY_MS)).await;
    let due = now_ms() + 8000;
    send(&client, 0, timer("timer-pending", due)).await;
    send(&client, 0, timer("cancelled", due)).await;
    let cancellation = timer("cancellation", due).property("TIMER_DEL_UNIQKEY", "orders+cancelled");
    send(&client, 0, cancellation).await;
    account.owe(&["level-pending", "timer-pending"]);
    send(&client, 0, half("open throughout")).await;
    (send(&client, 0, half("open at first")).await, oldest)
}

async fn carry_on_with_ullage(
    broker: &mut Broker,
    account: &mut Account,
    open: &Sent,
    oldest: &Sent,
    receipts: &[Leased; 4],
) {
    broker.start();
    let client = connect(broker).await;
    assert_eq!(
        client.read_offset("audit", TOPIC, 1).await.unwrap(),
        Some(7)
    );
    assert_eq!(retries_of_group(&client).await, 3);
    assert_eq!(names(&read(&client, REBORN, 0).await), ["second life"]);
    assert_eq!(names(&read(&client, REBORN, 1).await), NONE);
    assert!(
        client
            .pull(&ullage_protocol::client::Pull::new(GROUP, GONE, 0, 0))
            .await
            .is_err()
    );
    assert_eq!(names(&read(&client, DEAD_TOPIC, 0).await), ["tagged"]);
    let by_id = Request::new(request::VIEW_MESSAGE_BY_ID).field("offset", log_offset(oldest));
    assert_eq!(
        names(&Message::decode_all(&ask(&client, by_id).await.body).unwrap()),
        ["tagged"]
    );
    assert_eq!(by_key(&client, "k1").await, ["tagged"]);
    go_on_with_workers(&client, receipts).await;
    go_on_in_order(&client, receipts).await;
    ask(&client, verdict(open, COMMIT)).await;
    account.owe(&["open at first"]);
    account.fill(&client, "before expiry", 20).await;
    account.settle(&client).await;
    message_at(&client, RETRY_TOPIC, 0, 1).await;
    assert_eq!(names(&read(&client, RETRY_TOPIC, 0).await), ["tagged"; 2]);

    broker.set("fileReservedTime", 0).restart();
    broker.cli("retention run --yes").exits(0);
    broker.unset("fileReservedTime").restart();
    let client = connect(broker).await;
    assert_eq!(names(&read(&client, TOPIC, 0).await), NONE);

    client.send(REBORN, 0, &message("deleted")).await.unwrap();
    client.delete_topic(REBORN).await.unwrap();
    client.create_topic(REBORN, 2).await.unwrap();
    client
        .send(REBORN, 0, &message("third life"))
        .await
        .unwrap();
    account.fill(&client, "after expiry", 40).await;
    pop_from_ullage(&client).await;
    send(&client, 0, delayed("ullage-level-done", 1)).await;
    for (name, outcome) in [("ullage-committed", COMMIT), ("rolled back", ROLLBACK)] {
        let sent = send(&client, 1, half(name)).await;
        ask(&client, verdict(&sent, outcome)).await;
    }
    read_with(&client, TOPIC, 0, &["ullage-level-done"]).await;
    account.read_on(&client, 5).await;
    let audited = client.max_offset(TOPIC, 1).await.unwrap() - 3;
    client
        .commit_offset("audit", TOPIC, 1, audited)
        .await
        .unwrap();
    send(&client, 1, delayed("ullage-level-pending", 3)).await;
    send(&client, 1, timer("ullage-timer-pending", now_ms() + 3000)).await;
    account.owe(&[
        "ullage-level-done",
        "ullage-committed",
        "ullage-level-pending",
        "ullage-timer-pending",
    ]);
    migrate(
        "export",
        &broker.store(),
        &broker.directory().join("early"),
        &[],
    )
    .exits(2)
    .says("in use by a broker");
    assert!(broker.terminate().status.success());
}

async fn finish_with_stock(stock: &Stock, account: &mut Account) {
    let client = Connection::connect(stock.address()).await.unwrap();
    let end = client.max_offset(TOPIC, 1).await.unwrap();
    let audited = client
        .read_offset("audit", TOPIC, 1)
        .await
        .unwrap()
        .unwrap();
    // The two that were pending may have come.
    assert!((3..=5).contains(&(end - audited)), "{audited} of {end}");
    assert_eq!(retries_of_group(&client).await, 3);
    assert_eq!(names(&read(&client, REBORN, 0).await), ["third life"]);
    assert_eq!(by_key(&client, "expiry-7").await, ["after expiry-7"]);
    let next = client.send(DEAD_TOPIC, 0, &message("next")).await.unwrap();
    assert_eq!(
        next.queue_offset, 1,
        "a queue that has expired goes on from its end"
    );

    finish_jobs_with_stock(&client).await;
    join_as_producer(&client).await;
    let check = next_request(&client, request::CHECK_TRANSACTION_STATE).await;
    assert_eq!(
        names(&Message::decode_all(&check.body).unwrap()),
        ["open throughout"]
    );
    let mut commit = Request::new(request::END_TRANSACTION)
        .field("producerGroup", PRODUCERS)
        .field("fromTransactionCheck", true)
        .field("msgId", "open throughout")
        .field("commitOrRollback", COMMIT);
    for name in ["tranStateTableOffset", "commitLogOffset"] {
        commit = commit.field(name, check.header.fields.text(name).unwrap());
    }
    ask(&client, commit).await;
    account.owe(&["open throughout"]);
    account.fill(&client, "back", 20).await;
    // Whatever was to come twice comes before these.
    send(&client, 0, timer("last timer", now_ms() + 1000)).await;
    send(&client, 0, delayed("last level", 1)).await;
    account.owe(&["last timer", "last level"]);
    account.settle(&client).await;

    let mut timers = BTreeMap::new();
    for timer in read(&client, "rmq_sys_wheel_timer", 0).await {
        timers.insert(
            timer.body.clone(),
            timer
                .property("TIMER_OUT_MS")
                .unwrap()
                .parse::<i64>()
                .unwrap(),
        );
    }
    assert!(timers["tomorrow".as_bytes()] > now_ms() + DAY_MS / 2);
}

async fn retries_of_group(client: &Connection) -> i32 {
    let answer = ask(
        client,
        Request::new(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG),
    )
    .await;
    answer
        .json::<GroupTable>()
        .unwrap()
        .subscription_group_table[GROUP]
        .retry_max_times
}

async fn by_key(client: &Connection, key: &str) -> Vec<String> {
    let query = Request::new(request::QUERY_MESSAGE)
        .field("topic", TOPIC)
        .field("key", key)
        .field("maxNum", 10)
        .field("beginTimestamp", 0)
        .field("endTimestamp", i64::MAX);
    names(&Message::decode_all(&ask(client, query).await.body).unwrap())
}
