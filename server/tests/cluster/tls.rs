//! TLS on the ports of the broker and its name server.

use std::fs;

use ullage_testkit::{Broker, Client, Need, broker, issue, needs, wait_until};

use crate::kit::SCRATCH;

/// It lets in only those who have a certificate from the authority `ours`.
fn strict() -> Broker {
    let broker = broker!();
    issue(broker.directory(), "ours", &["server", "client"]);
    issue(broker.directory(), "theirs", &["stranger"]);
    broker
        .with("tls.server.mode", "enforcing")
        .with("tls.server.certPath", "server.pem")
        .with("tls.server.keyPath", "server.key")
        .with("tls.server.need.client.auth", "require")
        .with("tls.server.trustCertPath", "ours.pem")
        .started()
}

#[test]
fn by_default_one_port_takes_clients_with_and_without() {
    let mut broker = broker!().started();
    broker.cli("send orders plain").exits(0);
    broker.cli("send orders secret --tls").exits(0);
    broker
        .cli("consume orders --tls")
        .exits(0)
        .says("plain")
        .says("secret");
    if needs(&[Need::Client(Client::Java4)]) {
        let options = [("JAVA_TOOL_OPTIONS", "-Dtls.enable=true")];
        Client::Java4
            .start(
                broker.name_server(),
                &["sync", "large-bodies"],
                SCRATCH,
                &options,
            )
            .finish();
    }
    broker.set("tls.server.mode", "disabled").restart();
    broker.cli("send orders secret --tls").exits(1);
}

#[test]
fn an_enforcing_broker_takes_only_its_own_authoritys_clients() {
    let broker = strict();
    let send = |options: &str| broker.cli(format!("send orders hello {options}").trim_end());
    let own = "--tls-cert client.pem --tls-key client.key";
    send(&format!("--tls-ca ours.pem {own}")).exits(0);
    for options in [
        "",
        "--tls",
        "--tls-cert stranger.pem --tls-key stranger.key",
    ] {
        send(options).exits(1);
    }
    send(&format!("--tls-ca theirs.pem {own}"))
        .exits(1)
        .says("UnknownIssuer");
    assert!(broker.output().contains("tls.server.mode is enforcing"));

    issue(broker.directory(), "theirs", &["server"]);
    wait_until("the new certificate", || {
        send(&format!("--tls-ca theirs.pem {own}")).code == Some(0)
    });
}

#[test]
fn rocketmqs_tls_properties_is_honoured_or_the_start_is_refused() {
    let mut broker = broker!();
    issue(broker.directory(), "ours", &["server", "client"]);
    let file = "tls.test.mode.enable=false\ntls.server.need.client.auth=require\n\
        tls.server.keyPath=server.key\ntls.server.certPath=server.pem\n\
        tls.server.authClient=true\ntls.server.trustCertPath=ours.pem\n";
    fs::write(broker.directory().join("tls.properties"), file).unwrap();
    assert!(
        broker
            .start_fails()
            .output
            .contains("write tls.server.mode=enforcing")
    );

    broker.set("tls.server.mode", "enforcing").start();
    broker.cli("send orders hello").exits(1);
    broker.cli("send orders hello --tls").exits(1);
    broker
        .cli("send orders hello --tls-ca ours.pem --tls-cert client.pem --tls-key client.key")
        .exits(0);
}

#[test]
fn java_clients_verify_the_broker_and_show_their_certificate() {
    if !needs(&[Need::Client(Client::Java5)]) {
        return;
    }
    let broker = strict();
    let home = broker.directory().display();
    let options = format!(
        "-Dtls.enable=true -Dtls.test.mode.enable=false -Dtls.client.authServer=true \
         -Dtls.client.trustCertPath={home}/ours.pem -Dtls.client.certPath={home}/client.pem \
         -Dtls.client.keyPath={home}/client.key"
    );
    let scenarios = ["sync", "large-bodies", "push", "long-poll", "vip-channel"];
    let environment = [("JAVA_TOOL_OPTIONS", &*options)];
    Client::Java5
        .start(broker.name_server(), &scenarios, SCRATCH, &environment)
        .finish();
}

#[test]
fn listening_beyond_loopback_with_no_acl_is_warned_of() {
    const WARNING: &str = "with no ACL";
    assert!(!broker!().started().output().contains(WARNING));
    if needs(&[Need::Root]) {
        let open =
            ullage_testkit::in_new_network(|| broker!().with("bindAddress", "0.0.0.0").started());
        wait_until("the warning", || open.output().contains(WARNING));
    }
}
