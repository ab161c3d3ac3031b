//! The commands that speak RocketMQ's protocol, as a user runs them, on Ullage and on stock RocketMQ.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use ullage_protocol::MessageId;
use ullage_protocol::client::{Connection, NewMessage, Request, Response};
use ullage_protocol::request::{CONSUMER_SEND_MSG_BACK, UPDATE_AND_CREATE_SUBSCRIPTIONGROUP};
use ullage_testkit::{Need, Stock, broker, needs, wait_until};

/// Each scenario is a test on Ullage. On RocketMQ, which is slow to start, they share one.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {
        mod on_ullage {
            $(#[test]
            fn $name() {
                let broker = super::broker!().started();
                super::$name(&super::Cli(broker.name_server()));
            })*
        }

        #[test]
        fn on_stock_rocketmq() {
            if needs(&[Need::Stock]) {
                let stock = Stock::start(env!("CARGO_TARGET_TMPDIR"), &[]);
                stock.inside(|| {
                    let cli = Cli(stock.name_server());
                    cli.wait_for_topic("TBW102");
                    $($name(&cli);)*
                });
            }
        }
    };
}

scenarios!(
    a_message_goes_round,
    lines_come_back_in_order_across_queues,
    a_group_resumes_after_what_was_printed,
    tags_are_matched_by_text_and_not_by_hash,
    follow_waits_for_the_topic_and_then_for_messages,
    odd_bodies_are_escaped_or_decompressed,
    a_closed_pipe_loses_nothing,
    a_topic_is_created_changed_and_deleted,
    messages_are_looked_up,
    a_group_is_shown_and_reset,
    dead_letters_are_listed_exported_and_resent_once,
    mistakes_name_their_cure,
);

fn a_message_goes_round(cli: &Cli) {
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

fn lines_come_back_in_order_across_queues(cli: &Cli) {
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

fn a_group_resumes_after_what_was_printed(cli: &Cli) {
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

fn tags_are_matched_by_text_and_not_by_hash(cli: &Cli) {
    // Java gives the first two the same hash.
    for tag in ["Aa", "BB", "C"] {
        cli.ok(&format!("send tagged {tag} --tag {tag} --queue 0"));
    }
    cli.wait_for_messages("tagged", 3);
    assert_eq!(cli.bodies("consume tagged --tag Aa"), ["Aa"]);
    assert_eq!(cli.bodies("consume tagged --tag BB --tag C"), ["BB", "C"]);
    assert_eq!(cli.bodies("consume tagged --tag none"), [""; 0]);
}

fn follow_waits_for_the_topic_and_then_for_messages(cli: &Cli) {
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

fn odd_bodies_are_escaped_or_decompressed(cli: &Cli) {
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

fn a_closed_pipe_loses_nothing(cli: &Cli) {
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

fn a_topic_is_created_changed_and_deleted(cli: &Cli) {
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

fn messages_are_looked_up(cli: &Cli) {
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

fn a_group_is_shown_and_reset(cli: &Cli) {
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

fn dead_letters_are_listed_exported_and_resent_once(cli: &Cli) {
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

fn mistakes_name_their_cure(cli: &Cli) {
    cli.fails("consume absent", "ullage topic list");
    cli.fails("topic delete absent --yes", "no topic \"absent\"");
    cli.fails("send absent a --queue 4", "choose from 0 to 3");
    cli.fails("send absent ", "empty body");
    cli.fails("send ../x a", "cannot send message 1");
    cli.fails("send absent a --tag a\u{1}b", "no control characters");
}

#[test]
fn with_no_broker_the_error_says_how_to_start_one() {
    let free = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    for line in [
        "send t a",
        "consume t",
        "topic list",
        "group list",
        "dlq list",
        "message key t k",
    ] {
        Cli(free).fails(line, "start one with `ullage serve`");
    }
}

#[test]
fn without_auto_creation_send_points_to_topic_create() {
    let broker = broker!().with("autoCreateTopicEnable", false).started();
    Cli(broker.name_server()).fails("send t a", "ullage topic create");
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

fn zlib(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The binary, aimed at a name server. Its arguments are given as one line, split at spaces.
struct Cli(SocketAddr);

impl Cli {
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ullage"));
        command
            .args(line.split(' '))
            .env("NAMESRV_ADDR", self.0.to_string())
            .stdin(Stdio::null());
        command
    }

    fn run(&self, line: &str, input: &[u8]) -> Output {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin
            .write_all(input)
            .and_then(|()| stdin.rewind())
            .unwrap();
        self.command(line).stdin(stdin).output().unwrap()
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let output = self.run(line, b"");
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, saying: &str) {
        let output = self.run(line, b"");
        let said = String::from_utf8_lossy(&output.stderr).contains(saying);
        assert!(!output.status.success() && said, "{line}: {output:?}");
    }

    #[track_caller]
    fn json(&self, line: &str) -> Vec<Value> {
        let text = self.ok(&format!("{line} --json"));
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    fn bodies(&self, line: &str) -> Vec<String> {
        self.json(line)
            .iter()
            .map(|message| message["body"].as_str().unwrap().into())
            .collect()
    }

    #[track_caller]
    fn column(&self, line: &str, field: &str) -> Vec<u64> {
        let rows = self.json(line).remove(0);
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row[field].as_u64().unwrap())
            .collect()
    }

    /// Makes a request, which must succeed, of the broker that has `topic`.
    #[track_caller]
    fn ask(&self, topic: &str, request: Request) -> Response {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let answer = runtime.unwrap().block_on(async {
            let route = Connection::connect(self.0).await?.route(topic).await?;
            let broker =
                Connection::connect(route.broker_datas[0].master_address().unwrap()).await?;
            broker.call(request).await?.success()
        });
        answer.unwrap()
    }

    fn wait_for_topic(&self, topic: &str) {
        wait_until("a route", || {
            self.ok("topic list --all").contains(&format!("\n{topic} "))
        });
    }

    /// RocketMQ registers a topic and indexes a message only after it has answered the send.
    fn wait_for_messages(&self, topic: &str, count: u64) {
        self.wait_for_topic(topic);
        let stored = || {
            self.column(&format!("topic show {topic}"), "messages")
                .iter()
                .sum::<u64>()
        };
        wait_until("the messages", || stored() == count);
    }
}
