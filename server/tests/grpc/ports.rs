//! The port, with and without TLS, and a stop.

use std::net::TcpListener;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ClientConfig, RootCertStore};
use ullage_testkit::{Broker, Need, Signal, broker, in_new_network, needs};

use crate::kit::*;

#[test]
fn a_port_that_is_taken_stops_the_start_only_if_it_was_asked_for() {
    let mut broker = broker!();
    let _taken = TcpListener::bind(broker.grpc_address()).unwrap();
    assert!(
        broker
            .start_fails()
            .output
            .contains("change grpcServerPort")
    );
    if needs(&[Need::Root]) {
        in_new_network(|| {
            let mut first = broker!();
            first.unset("grpcServerPort").start();
            assert!(first.output().contains("gRPC         127.0.0.1:8081"));
            let mut second = broker!();
            second.unset("grpcServerPort").start();
            assert!(
                second.output().contains("port 8081 is taken")
                    && second.output().contains("gRPC         off")
            );
        });
    }
}

/// Gives the broker a certificate, and returns what a client needs to trust it.
#[expect(deprecated, reason = "it is the provider that the broker has")]
fn certify(broker: &mut Broker) -> tokio_rustls::TlsConnector {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = made.signing_key.serialize_der();
    for (setting, kind, der) in [
        ("certPath", "CERTIFICATE", &made.cert.der()[..]),
        ("keyPath", "PRIVATE KEY", &key),
    ] {
        let pem = format!(
            "-----BEGIN {kind}-----\n{}\n-----END {kind}-----\n",
            BASE64_STANDARD.encode(der)
        );
        std::fs::write(broker.directory().join(setting), pem).unwrap();
        broker.set(&format!("tls.server.{setting}"), setting);
    }
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.into()).unwrap();
    let mut config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(config).into()
}

#[tokio::test]
async fn tls_shares_the_port_unless_it_is_enforced() {
    let mut broker = broker!();
    let tls = certify(&mut broker);
    for mode in ["permissive", "enforcing"] {
        broker.set("tls.server.mode", mode).start();
        let socket = tokio::net::TcpStream::connect(broker.grpc_address())
            .await
            .unwrap();
        let stream = tls
            .connect("localhost".try_into().unwrap(), socket)
            .await
            .unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
        let secure = Client::over(stream, "localhost", "secure").await.unwrap();
        send(
            &secure,
            Message {
                body: vec![7; 1 << 20].into(),
                ..message("long")
            },
        )
        .await;
        let received = receive(&secure, receiving(), 1).await;
        assert_eq!(received[0].body, vec![7; 1 << 20]);
        let plain = async {
            Client::connect(&broker.grpc_address().to_string(), "plain")
                .await
                .ok()?
                .call(acking([]))
                .await
                .ok()
        };
        assert_eq!(plain.await.is_some(), mode == "permissive");
        ack(&secure, &received).await;
        broker.terminate();
    }
}

#[tokio::test]
async fn a_stop_ends_open_calls_without_an_error() {
    let mut broker = broker!().started();
    let (client, admin) = (
        connect(&broker, "waiting").await,
        talk::with_topic(&broker).await,
    );
    let (mut telemetry, _) = Telemetry::of_producer(&client, &[TOPIC]).await.unwrap();
    let ((status, _), ()) = tokio::join!(try_receive(&client, receiving()), async {
        eventually("the consumer to wait", async || {
            members(&admin).await == ["waiting"]
        })
        .await;
        broker.signal(Signal::TERM);
    });
    assert_status(&status, Code::MessageNotFound, "");
    assert_eq!(telemetry.answers.message().await.unwrap(), None);
    assert!(broker.wait().status.success());
}
