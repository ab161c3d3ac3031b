//! `send`, `consume` and `message`.

use std::fs::{self, File};
use std::io::{self};

use serde_json::json;
use ullage_protocol::client::NewMessage;
use ullage_testkit::wait_until;

use crate::kit::{Cli, zlib};

pub(crate) fn a_message_goes_round(cli: &Cli) {
    let sent = cli.json("send round hello --tag paid --key k1 --key k2 --queue 2");
    assert_eq!(
        (&sent[0]["queue"], &sent[0]["offset"]),
        (&json!(2), &json!(0))
    );
    cli.wait_for_messages("round", 1);

    let read = cli.json("consume round");
    assert_eq!(read.len(), 1);
    assert_eq!(
        (&read[0]["id"], &read[0]["body"]),
        (&sent[0]["id"], &json!("hello"))
    );
    assert_eq!(
        (&read[0]["tag"], &read[0]["keys"]),
        (&json!("paid"), &json!(["k1", "k2"]))
    );
    let table = cli.ok("consume round");
    assert!(
        table.starts_with("STORED") && table.ends_with(" 2       0  paid  hello\n"),
        "{table}"
    );
}

pub(crate) fn lines_come_back_in_order_across_queues(cli: &Cli) {
    let lines: Vec<String> = (0..200).map(|number| number.to_string()).collect();
    assert!(
        cli.run("send lines", lines.join("\r\n").as_bytes())
            .status
            .success()
    );
    cli.wait_for_messages("lines", 200);
    assert_eq!(cli.column("topic show lines", "messages"), [50; 4]);
    assert_eq!(cli.bodies("consume lines"), lines);
    assert_eq!(cli.bodies("consume lines --count 3"), lines[..3]);
}

pub(crate) fn a_group_resumes_after_what_was_printed(cli: &Cli) {
    cli.ok("send resume a b c d e f g");
    cli.wait_for_messages("resume", 7);
    assert_eq!(
        cli.bodies("consume resume --group one --count 2"),
        ["a", "b"]
    );
    assert_eq!(
        cli.bodies("consume resume --group one"),
        ["c", "d", "e", "f", "g"]
    );
    assert_eq!(cli.bodies("consume resume --group one"), [""; 0]);
    assert_eq!(cli.bodies("consume resume --group two").len(), 7);
}

pub(crate) fn tags_are_matched_by_text_and_not_by_hash(cli: &Cli) {
    // Java gives the first two the same hash.
    for tag in ["Aa", "BB", "C"] {
        cli.ok(&format!("send tagged {tag} --tag {tag} --queue 0"));
    }
    cli.wait_for_messages("tagged", 3);
    assert_eq!(cli.bodies("consume tagged --tag Aa"), ["Aa"]);
    assert_eq!(cli.bodies("consume tagged --tag BB --tag C"), ["BB", "C"]);
    assert_eq!(cli.bodies("consume tagged --tag none"), [""; 0]);
}

pub(crate) fn follow_waits_for_the_topic_and_then_for_messages(cli: &Cli) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let file = File::options().append(true).open(log.path()).unwrap();
    let mut command = cli.command("consume late --follow --count 2 --group follower");
    let mut follower = command
        .stdout(file.try_clone().unwrap())
        .stderr(file)
        .spawn()
        .unwrap();
    let shows = |text| {
        wait_until(text, || {
            fs::read_to_string(log.path()).unwrap().contains(text)
        })
    };

    shows("Waiting for the topic");
    cli.ok("send late first");
    shows("first\n");
    cli.ok("send late second");
    shows("second\n2 messages");
    assert!(follower.wait().unwrap().success());
    assert_eq!(cli.bodies("consume late --group follower"), [""; 0]);
}

pub(crate) fn odd_bodies_are_escaped_or_decompressed(cli: &Cli) {
    assert!(
        cli.run("send odd --queue 0", b"\x1b[2J\xff")
            .status
            .success()
    );
    cli.wait_for_messages("odd", 1);
    for body in [b"not zlib".to_vec(), zlib("inflated")] {
        cli.ask("odd", NewMessage::new(body).request("odd", 0).field("f", 1));
    }
    cli.wait_for_messages("odd", 3);

    assert!(cli.ok("consume odd").contains(r"\u{1b}[2J\xff"));
    let read = cli.json("consume odd");
    assert_eq!(read[0]["body_base64"], "G1sySv8=");
    assert_eq!(
        (&read[1]["body"], &read[2]["body"]),
        (&json!("not zlib"), &json!("inflated"))
    );
}

pub(crate) fn a_closed_pipe_loses_nothing(cli: &Cli) {
    let unread = |line| {
        let (_, closed) = io::pipe().unwrap();
        let output = cli.command(line).stdout(closed).output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
    };
    unread("send piped a b c");
    cli.wait_for_messages("piped", 3);
    unread("consume piped --group reader");
    assert_eq!(cli.bodies("consume piped --group reader"), ["a", "b", "c"]);
}

pub(crate) fn messages_are_looked_up(cli: &Cli) {
    // Java gives the two keys the same hash.
    cli.ok("send found first --key Aa --queue 1");
    let second = NewMessage::new("second")
        .property("KEYS", "BB shared")
        .property("UNIQ_KEY", "U2");
    cli.wait_for_messages("found", 1);
    let first = cli.json("consume found").remove(0);
    let after_first = first["stored_ms"].as_i64().unwrap() + 1;
    wait_until("the clock", || {
        jiff::Timestamp::now().as_millisecond() > after_first
    });
    cli.ask("found", second.request("found", 0));
    cli.ok("send found third --key shared --queue 0");
    cli.wait_for_messages("found", 3);

    let id = first["id"].as_str().unwrap();
    assert_eq!(
        cli.json(&format!("message id {id}")),
        std::slice::from_ref(&first)
    );
    let text = cli.ok(&format!("message id {id}"));
    assert!(
        text.contains("queue 1, offset 0\n") && text.ends_with("Body      first\n"),
        "{text}"
    );
    assert_eq!(cli.bodies("message key found Aa"), ["first"]);
    assert_eq!(cli.bodies("message key found shared"), ["second", "third"]);
    assert_eq!(cli.bodies("message unique-key found U2"), ["second"]);
    assert_eq!(cli.bodies("message offset found 1 --queue 0"), ["third"]);
    assert_eq!(cli.bodies("message time found 1h"), ["first"]);
    assert_eq!(
        cli.bodies(&format!("message time found {after_first} --count 5")),
        ["second", "third"]
    );

    cli.fails(
        &format!("message key found Aa --since {after_first}"),
        "no message",
    );
    cli.fails("message unique-key found shared", "no message");
    cli.fails("message offset found 2 --queue 0", "ullage topic show");
    cli.fails("message time found 2999-01-01", "earlier");
    cli.fails("message time found 2030", "milliseconds since 1970");
    // The same offset, on a broker with another port.
    cli.fails(
        &format!("message id {}00000001{}", &id[..8], &id[16..]),
        "unique-key",
    );
}
