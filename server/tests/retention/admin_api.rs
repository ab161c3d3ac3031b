//! Who may use the admin API, and how it answers a wrong request.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use ullage_testkit::Broker;

use crate::kit::*;

const RUN: &str = "POST /v1/retention/run";
const STATUS: &str = "GET /v1/retention/status";
const LOCAL: &str = "Host: localhost:10980";

/// Returns the status. Whatever it is, the body must be JSON, and a failure must say why.
#[track_caller]
fn http(broker: &Broker, route: &str, headers: &[&str], body: &str) -> u16 {
    let mut socket = TcpStream::connect(broker.admin_address()).unwrap();
    socket
        .set_read_timeout(Some(std::time::Duration::from_secs(60)))
        .unwrap();
    let (headers, len) = (headers.join("\r\n"), body.len());
    let request = format!(
        "{route} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {len}\r\n\r\n{body}"
    );
    socket.write_all(request.as_bytes()).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    let status = answer.split(' ').nth(1).unwrap().parse().unwrap();
    let body: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(body["error"].is_string(), status != 200, "{answer}");
    status
}

#[test]
fn silent_connections_keep_no_request_out() {
    let broker = small_broker().started();
    let silent = (0..200).map(|nth| {
        let mut socket = TcpStream::connect(broker.admin_address()).unwrap();
        // Every other one begins a request.
        (socket.write_all(&b"GET /healthz HTTP/1.1\r\n"[..nth % 2 * 23])).unwrap();
        socket
    });
    let mut silent = Vec::from_iter(silent);
    assert_eq!(http(&broker, STATUS, &[LOCAL], ""), 200);
    silent[199].write_all(b"Host: localhost\r\n\r\n").unwrap();
    let mut start = [0; 8];
    silent[199].read_exact(&mut start).unwrap();
    assert_eq!(&start, b"HTTP/1.1");
}

#[test]
fn a_web_page_or_a_wrong_request_deletes_nothing() {
    let broker = with_expired_files(small_broker());
    for (route, headers, body, status) in [
        (STATUS, &[LOCAL][..], "", 200),
        (STATUS, &["Host: [::1]:10980"], "", 200),
        (STATUS, &[LOCAL, "Origin: http://localhost:10980"], "", 200),
        (RUN, &[LOCAL], r#"{"dry_run":true}"#, 200),
        (RUN, &[LOCAL, "Origin: http://page.test"], "", 403),
        (RUN, &[LOCAL, "Origin: http://localhost:8080"], "", 403),
        (RUN, &[LOCAL, "Origin: null"], "", 403),
        (
            RUN,
            &["Host: page.test:10980", "Origin: http://page.test:10980"],
            "",
            403,
        ),
        (STATUS, &["Host: localhost.page.test"], "", 403),
        (RUN, &[LOCAL], r#"{"dryRun":true}"#, 400),
        (RUN, &[LOCAL], "dry_run=true", 400),
        ("GET /v1/retention/run", &[LOCAL], "", 405),
        ("GET /v1/nothing", &[LOCAL], "", 404),
    ] {
        assert_eq!(
            http(&broker, route, headers, body),
            status,
            "{route} {headers:?} {body}"
        );
    }
    assert_eq!(User::of(&broker).bounds(), 0..200);
    assert_eq!(http(&broker, RUN, &[LOCAL], ""), 200);
    assert_eq!(User::of(&broker).bounds(), 200..200);
}

#[test]
fn with_a_token_every_request_must_bring_it() {
    let broker = small_broker()
        .with("adminToken", "0123456789abcdef")
        .started();
    let right = "Authorization: Bearer 0123456789abcdef";
    for (route, headers, status) in [
        (STATUS, &[LOCAL][..], 401),
        ("GET /v1/nothing", &[LOCAL], 401),
        (RUN, &[LOCAL, "Authorization: Bearer 0123456789abcde"], 401),
        (RUN, &[LOCAL, "Authorization: Bearer "], 401),
        (RUN, &[LOCAL, right, "Origin: http://page.test"], 403),
        (RUN, &[LOCAL, right], 200),
        (STATUS, &["Host: mq1.test:10980", right], 200),
    ] {
        assert_eq!(
            http(&broker, route, headers, ""),
            status,
            "{route} {headers:?}"
        );
    }
    assert!(!broker.output().contains("0123456789abcdef"));
}
