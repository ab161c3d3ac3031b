//! What a wrong command is told.

use std::net::TcpListener;

use ullage_testkit::broker;

use crate::kit::Cli;

pub(crate) fn mistakes_name_their_cure(cli: &Cli) {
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
