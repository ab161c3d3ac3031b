//! The status page, in a real browser.

mod browser;
mod rights;

use std::process::Command;

use ullage_protocol::body::{LockRequest, MessageQueue};
use ullage_protocol::client::{Pull, Request};
use ullage_protocol::{json, request};
use ullage_testkit::{Need, Signal, in_new_network, needs, run};

use crate::fleet::two_brokers;
use crate::kit::*;
use browser::Browser;

const MARKUP: &str = "<img id=injected src=x>";
const FITS: &str = "document.documentElement.scrollWidth <= innerWidth";

fn in_browser(visit: impl AsyncFnOnce(&mut Browser) + Send) {
    if needs(&[Need::Root, Need::Tool("chromium")]) {
        in_new_network(|| {
            let mut browser = Browser::start();
            block_on(visit(&mut browser));
            assert_eq!(browser.complaints, NONE);
        });
    }
}

#[test]
fn an_alert_is_followed_to_a_message_on_another_broker_and_its_remedy_works_as_copied() {
    const PIPED: &str = "billing|eu";
    in_browser(async |browser| {
        let ([first, mut second], [a, b]) = two_brokers().await;
        let poison = message(MARKUP)
            .property("KEYS", "order-7")
            .property("note", MARKUP);
        let sent = send(&b, 0, poison).await;
        for client in [&a, &b] {
            client.heartbeat(&member(MARKUP, PIPED, "*")).await.unwrap();
            client.commit_offset(PIPED, TOPIC, 0, 0).await.unwrap();
        }
        let lock = LockRequest {
            consumer_group: PIPED.into(),
            client_id: MARKUP.into(),
            mq_set: vec![MessageQueue {
                topic: TOPIC.into(),
                broker_name: "broker-b".into(),
                queue_id: 0,
            }],
        };
        ask(
            &b,
            Request::new(request::LOCK_BATCH_MQ).body(json::to_vec(&lock)),
        )
        .await;
        b.pull(&Pull::new(PIPED, TOPIC, 0, 0)).await.unwrap();
        ask(&b, send_back(log_offset(&sent), -1).field("group", PIPED)).await;
        let is_harmless = |browser: &mut Browser| {
            browser.shows("main", MARKUP);
            browser.resize(360);
            assert_eq!(
                browser.run(&format!("!document.getElementById('injected') && {FITS}")),
                true
            );
        };

        browser.open(&first, "/");
        browser.shows("#brokers", &second.address().to_string());
        browser.shows("#rows", "On broker-b: Queue 0 has been blocked");
        browser.shows("#state", "Needs attention");
        browser.follow("What to do");
        browser.shows(".queues", "Queue 0 broker-b");
        browser.shows(".members", MARKUP);
        is_harmless(browser);
        browser.run("document.querySelectorAll('.finding .copy')[1].click()");
        browser.until("navigator.clipboard.readText().then(it => it != '')");
        let copied = browser.run("navigator.clipboard.readText()");
        let remedy =
            "ullage group reset 'billing|eu' orders --queue 0 --offset 1 --broker broker-b";
        assert_eq!(copied, remedy);
        browser.follow("See the message");
        browser.shows(".message", "orders on broker-b, queue 0, offset 0");
        is_harmless(browser);

        // This is the address that the alert gives.
        browser.open(&first, "/?group=billing%7Ceu#dead-letters");
        browser.shows("#dead-letters", "1, of which 1 not resent");
        browser.navigate("document.querySelector('#dead-letters td a').click()");
        browser.shows(".message", "%DLQ%billing|eu on broker-b");
        browser.shows("pre", MARKUP);
        browser.type_in("[name=find]", "order-7");
        browser.type_in("[name=topic]", TOPIC);
        browser.navigate("document.querySelector('form button').click()");
        browser.shows(".message", &sent.message_id);

        drop((a, b));
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("\"$0\"{} --yes", &remedy["ullage".len()..])]);
        shell.arg(env!("CARGO_BIN_EXE_ullage"));
        run(shell.env("NAMESRV_ADDR", first.name_server().to_string())).exits(0);
        for (broker, offset) in [(&first, 0), (&second, 1)] {
            let read = connect(broker).await.read_offset(PIPED, TOPIC, 0).await;
            assert_eq!(read.unwrap(), Some(offset));
        }

        second.signal(Signal::STOP);
        browser.follow("Overview");
        browser.shows("#state", "No report from broker-b");
        browser.shows("#left-out", "broker-b");
        second.kill();
        browser.shows("#state", "broker-b has left");
    });
}

#[test]
fn it_serves_from_the_first_start_to_610_groups_and_through_outages() {
    in_browser(async |browser| {
        let mut broker = small_broker().started();
        browser.open(&broker, "/");
        browser.shows(
            "#welcome",
            &format!("ullage send orders hello -n {}", broker.name_server()),
        );
        assert_eq!(
            browser.run("document.querySelector('.empty') == null"),
            true
        );

        let client = with_topic(&broker).await;
        send_mixed(&client, 0, 1000).await;
        for groups in [0..61, 61..610] {
            for number in groups.clone() {
                let group = format!("a-service-with-a-rather-long-name-{number:03}");
                client
                    .commit_offset(&group, TOPIC, 0, number)
                    .await
                    .unwrap();
            }
            browser.shows("#pages", &format!("{} backlogs", groups.end));
            for width in [360, 768, 1280] {
                browser.resize(width);
                let is_short = "document.body.scrollHeight < 5000";
                let is_whole = "document.querySelector('#rows a').getClientRects().length <= 2";
                assert_eq!(
                    browser.run(&format!("{FITS} && {is_short} && {is_whole}")),
                    true,
                    "{width}"
                );
            }
        }
        browser.follow("Next");
        browser.shows("#rows tbody", "name-012");
        browser.type_in("[name=search]", "NAME-60 offline");
        browser.shows("#rows tbody", "name-600");
        assert_eq!(
            browser.run("document.querySelector('#pages').innerText"),
            "10 backlogs, 10 in trouble"
        );
        browser.run("const sort = document.querySelector('select'); sort.value = 'name'; sort.dispatchEvent(new Event('input', {bubbles: true}))");
        browser.until("location.search == '?search=NAME-60+offline&sort=name'");

        browser.run("getSelection().selectAllChildren(document.querySelector('#rows strong'))");
        browser.until("document.querySelector('#rows.held') != null");
        assert_eq!(
            browser.run("`${getSelection()}`"),
            "a-service-with-a-rather-long-name-600"
        );
        browser.run("getSelection().removeAllRanges()");

        client.delete_topic(TOPIC).await.unwrap();
        browser.shows("#state", "All is well");
        browser.shows("div.notice", "of orders (topic deleted");
        browser.shows("div.notice", "a-service-with");
        browser.run("document.querySelector('.dismiss').click()");
        browser.open(&broker, "/");
        assert_eq!(
            browser.run("document.querySelectorAll('.dismiss').length"),
            5
        );

        broker.signal(Signal::STOP);
        browser.shows("#silence", "It may be frozen");
        browser.shows("#state", "No answer");
        broker.kill();
        browser.shows("#silence", "It may be stopped");
        browser.shows("#silence", "broker-a has been silent since");
        broker.start();
        browser.shows("#state", "All is well");
        assert_eq!(
            browser.run("document.getElementById('silence').hidden"),
            true
        );
    });
}
