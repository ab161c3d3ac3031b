//! `ullage topic`.

use serde_json::Value;
use ullage_testkit::{broker, wait_until};

use crate::kit::Cli;

pub(crate) fn a_topic_is_created_changed_and_deleted(cli: &Cli) {
    let queues = || {
        let topics = cli.json("topic list").remove(0);
        let topic = topics
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["topic"] == "managed");
        topic.map(|row| row["queues"].as_u64().unwrap())
    };
    cli.ok("topic create managed --queues 2");
    wait_until("two queues", || queues() == Some(2));
    assert!(
        cli.ok("topic create managed --queues 2")
            .contains("already exists")
    );
    cli.fails("topic create managed --queues 3", "ullage topic update");
    cli.ok("topic update managed --queues 3");
    wait_until("three queues", || queues() == Some(3));

    cli.ok("send managed a b --queue 2");
    cli.wait_for_messages("managed", 2);
    assert_eq!(cli.column("topic show managed", "min_offset"), [0, 0, 0]);
    assert_eq!(cli.column("topic show managed", "max_offset"), [0, 0, 2]);
    assert!(cli.ok("topic show managed").ends_with(" ago\n"));
    assert!(!cli.ok("topic list").contains("TBW102"));
    assert!(cli.ok("topic list --all").contains("TBW102"));

    cli.fails(
        "topic update managed --queues 1",
        "hiding 2 messages in them; add --yes",
    );
    cli.fails("topic delete managed", "its 2 messages; add --yes");
    assert_eq!(queues(), Some(3));
    cli.ok("topic delete managed --yes");
    assert_eq!(queues(), None);
}

#[test]
fn a_lifetime_is_set_shown_and_taken_away() {
    let broker = broker!().started();
    let cli = Cli(broker.name_server());
    cli.ok("topic create quotes --queues 1 --ttl 10m");
    cli.ok("topic create quotes --queues 1 --ttl 10m");
    cli.fails(
        "topic create quotes --queues 1 --ttl 1m",
        "ullage topic update",
    );
    assert!(
        cli.ok("topic list").contains(" 10m ") && cli.ok("topic show quotes").contains(" 10m ")
    );
    cli.ok("topic update quotes --ttl 1h");
    cli.ok("topic update quotes --queues 2");
    assert_eq!(cli.column("topic show quotes", "ttl_ms"), [3_600_000; 2]);

    cli.ok("send quotes stale");
    cli.fails("topic update quotes --ttl 1ms", "older than 1ms; add --yes");
    cli.fails("topic update quotes --ttl 0s", "1ms or more");
    cli.fails("topic update quotes", "--no-ttl");
    cli.ok("topic update quotes --ttl 1ms --yes");
    assert_eq!(cli.bodies("consume quotes --group traders"), [""; 0]);
    assert_eq!(cli.bodies("consume quotes"), ["stale"]);
    cli.ok("topic update quotes --no-ttl");
    assert_eq!(cli.json("topic list")[0][0]["ttl_ms"], Value::Null);
    assert_eq!(cli.bodies("consume quotes --group others"), ["stale"]);
}
