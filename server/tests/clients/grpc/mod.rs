//! RocketMQ 5's gRPC SDKs.

mod access;
mod readme;
mod site;

use tempfile::TempDir;
use ullage_testkit::Client::{self, *};
use ullage_testkit::{Need, broker, issue, needs};

use self::site::{Site, prefix};
use crate::SCRATCH;

/// Every SDK has these.
const COMMON: [&str; 14] = [
    "normal",
    "async",
    "fifo",
    "delay",
    "transaction",
    "transaction-check",
    "push",
    "tags",
    "sql",
    "redelivery",
    "invisibility",
    "retry",
    "dead-letter",
    "fifo-dead-letter",
];

fn run(client: Client, scenarios: &[&str]) {
    Site::either(&[client], None, |site| site.run(client, scenarios, &[]));
}

/// These SDKs use TLS only if they are told to, and then verify the certificate.
fn run_with_certificate(client: Client) {
    let tls = TempDir::new_in(SCRATCH).unwrap();
    issue(tls.path(), "authority", &["server"]);
    let authority = tls.path().join("authority.pem");
    let trust = [(
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
        authority.to_str().unwrap(),
    )];
    let scenarios = [&COMMON[..], &["delay-recall", "tls"]].concat();
    Site::either(&[client], Some(tls.path()), |site| {
        site.run(client, &scenarios, &trust);
    });
}

#[test]
fn java() {
    run(
        GrpcJava,
        &[&COMMON[..], &["delay-recall", "plaintext"]].concat(),
    );
}

#[test]
fn java_5_0() {
    run(GrpcJava50, &COMMON);
}

#[test]
fn spring_boot() {
    run(
        GrpcSpring,
        &["normal", "retry", "fifo", "delay", "transaction"],
    );
}

#[test]
fn python() {
    run_with_certificate(GrpcPython);
}

#[test]
fn node() {
    run_with_certificate(GrpcNode);
}

#[test]
fn each_protocol_reads_the_others_messages() {
    const SCENARIOS: [&str; 5] = [
        "to-remoting",
        "from-plain",
        "from-zlib",
        "from-lz4",
        "from-zstd",
    ];
    // RocketMQ calls every compression gzip, so there an SDK reads only those that it can guess.
    let on_stock = [
        (GrpcJava, 5),
        (GrpcJava50, 3),
        (GrpcPython, 3),
        (GrpcNode, 2),
    ];
    let sdks = on_stock.map(|(sdk, _)| sdk);
    Site::either(&[&sdks[..], &[Java5]].concat(), None, |site| {
        site.prepare("", &["exchange"]);
        Java5.run(site.name_server, &["to-grpc"], SCRATCH);
        for (sdk, count) in on_stock {
            let count = if crate::is_on_stock() {
                count
            } else {
                SCENARIOS.len()
            };
            site.run(sdk, &SCENARIOS[..count], &[]);
        }
        let senders = sdks.map(|sdk| prefix(sdk) + "to-remoting").join(" ");
        let environment = [("SENDERS", senders.as_str())];
        let reader = Java5.start(site.name_server, &["from-grpc"], SCRATCH, &environment);
        reader.finish();
    });
}

#[test]
fn rocketmqs_proxy_works_in_front_of_ullage() {
    if needs(&[Need::Stock]) {
        let scenarios = [&COMMON[..], &["delay-recall"]].concat();
        Site::ullage(&[GrpcJava], broker!(), |site| {
            site.behind_proxy(None, |site| site.run(GrpcJava, &scenarios, &[]));
        });
    }
}
