//! `ullage group` and `ullage dlq`.

use serde_json::{Value, json};
use ullage_protocol::MessageId;
use ullage_protocol::client::{NewMessage, Request};
use ullage_protocol::request::{CONSUMER_SEND_MSG_BACK, UPDATE_AND_CREATE_SUBSCRIPTIONGROUP};
use ullage_testkit::broker;

use crate::kit::{Cli, zlib};

pub(crate) fn a_group_is_shown_and_reset(cli: &Cli) {
    cli.ok("topic create moved --queues 2");
    cli.wait_for_topic("moved");
    cli.ok("send moved a b c --queue 0");
    cli.ok("send moved d --queue 1");
    cli.wait_for_messages("moved", 4);
    cli.ok("consume moved --group movers --count 2");
    let offsets = || cli.column("group show movers", "offset");
    assert_eq!(
        (offsets(), cli.column("group show movers", "unread")),
        (vec![2, 0], vec![1, 1])
    );
    let listed = json!({"group": "movers", "members": 0, "unread": 2, "topics": ["moved"]});
    assert!(
        cli.json("group list")[0]
            .as_array()
            .unwrap()
            .contains(&listed)
    );
    assert!(!cli.ok("group list").contains("TOOLS_CONSUMER"));

    assert_eq!(
        cli.column("group reset movers moved --to end --dry-run", "to"),
        [3, 1]
    );
    cli.fails("group reset movers moved --to end", "skips 2; add --yes");
    cli.fails(
        "group reset movers moved --queue 0 --offset 4 --yes",
        "from 0 to 3",
    );
    cli.fails(
        "group reset movers moved --queue 2 --to end --yes",
        "no such queue",
    );
    cli.fails("group reset movers moved --offset 1 --yes", "--queue");
    assert_eq!(offsets(), [2, 0]);
    for (target, left) in [
        ("--to end", &[][..]),
        ("--to start", &["a", "b", "c", "d"]),
        ("--queue 0 --offset 2", &["c"]),
        ("--queue 1 --to 1h", &["d"]),
    ] {
        cli.ok(&format!("group reset movers moved {target} --yes"));
        assert_eq!(cli.bodies("consume moved --group movers"), left, "{target}");
    }
    cli.fails("group show strangers", "ullage group list");
}

pub(crate) fn dead_letters_are_listed_exported_and_resent_once(cli: &Cli) {
    cli.ok("topic create failing --queues 1");
    cli.wait_for_topic("failing");
    let binary = NewMessage::new(&b"\xff"[..])
        .tag("paid")
        .property("KEYS", "k1")
        .property("own", "kept");
    let compressed = NewMessage::new(zlib("inflated")).request("failing", 0);
    for send in [
        binary.request("failing", 0).field("h", 7),
        compressed.field("f", 1),
    ] {
        let id: MessageId = cli
            .ask("failing", send)
            .header
            .fields
            .parse("msgId")
            .unwrap();
        let give_up = Request::new(CONSUMER_SEND_MSG_BACK)
            .field("group", "failers")
            .field("offset", id.log_offset)
            .field("originTopic", "failing")
            .field("delayLevel", -1)
            .field("maxReconsumeTimes", 16);
        cli.ask("failing", give_up);
    }
    cli.wait_for_messages("%DLQ%failers", 2);
    // Its offset shows that the group pulls.
    cli.ok("consume failing --group failers");
    let counts =
        |not_resent: u64| [json!([{"group": "failers", "letters": 2, "not_resent": not_resent}])];
    assert_eq!(cli.json("dlq list"), counts(2));
    assert!(
        cli.ok("dlq list failers")
            .contains("no      failing  k1    \\xff\n")
    );
    assert_eq!(
        cli.ok("dlq export failers"),
        cli.ok("dlq list failers --json")
    );
    let letters = cli.json("dlq list failers");
    let kept = |it: &Value| {
        ["body", "body_base64", "tag", "keys", "flag", "born_ms"].map(|name| it[name].clone())
    };
    assert_eq!(
        kept(&letters[0])[..5],
        [
            Value::Null,
            json!("/w=="),
            json!("paid"),
            json!(["k1"]),
            json!(7)
        ]
    );
    assert_eq!(
        (&letters[1]["body"], &letters[1]["original_topic"]),
        (&json!("inflated"), &json!("failing"))
    );

    let resent = |options| cli.json(&format!("dlq resend failers {options}"))[0]["letters"].clone();
    assert_eq!(resent("--dry-run"), 2);
    cli.fails(
        "dlq resend failers",
        "2 dead letters to group \"failers\" again; add --yes",
    );
    assert_eq!(resent("--count 1 --yes"), 1);
    assert_eq!(cli.json("dlq list"), counts(1));
    assert_eq!(
        Vec::from_iter(
            cli.json("dlq list failers")
                .iter()
                .map(|it| it["resent"] == true)
        ),
        [true, false]
    );
    assert_eq!([resent("--yes"), resent("--yes")], [1, 0]);

    cli.wait_for_messages("%RETRY%failers", 2);
    let copies = cli.json("consume %RETRY%failers");
    for (copy, letter) in copies.iter().zip(&letters) {
        assert_eq!(kept(copy), kept(letter));
        assert_eq!(
            (&copy["reconsume_times"], &copy["properties"]["RETRY_TOPIC"]),
            (&json!(0), &json!("failing"))
        );
    }
    assert_eq!(copies[0]["properties"]["own"], "kept");
    assert_eq!(
        cli.column("topic show failing", "messages"),
        [2],
        "no other group gets them"
    );
    assert_eq!([resent("--all --count 1 --yes"), resent("--yes")], [1, 0]);
    cli.fails("dlq export strangers", "has no dead letters");
}

#[test]
fn a_letter_is_resent_at_once_whatever_it_waited_for_and_where_sends_make_no_topics() {
    let broker = broker!()
        .with("autoCreateTopicEnable", false)
        .with("autoCreateSubscriptionGroup", false)
        .started();
    let cli = Cli(broker.name_server());
    cli.ok("topic create any");
    cli.ask(
        "any",
        Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(r#"{"groupName":"orderly"}"#),
    );
    let letter = NewMessage::new("x")
        .property("DELAY", "18")
        .property("TIMER_DELAY_SEC", "3600")
        .property("TRAN_MSG", "true");
    cli.ask(
        "any",
        letter
            .request("%RETRY%orderly", 0)
            .field("j", 2)
            .field("l", 2),
    );
    cli.ok("dlq resend orderly --yes");
    assert_eq!(cli.bodies("consume %RETRY%orderly"), ["x"]);
}
