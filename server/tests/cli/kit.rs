//! What these tests share.

use std::io::{Seek, Write};
use std::net::SocketAddr;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use ullage_protocol::client::{Connection, Request, Response};
use ullage_testkit::wait_until;

/// The binary, aimed at a name server. Its arguments are given as one line, split at spaces.
pub(crate) struct Cli(pub(crate) SocketAddr);

impl Cli {
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ullage"));
        command
            .args(line.split(' '))
            .env("NAMESRV_ADDR", self.0.to_string())
            .stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, line: &str, input: &[u8]) -> Output {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin
            .write_all(input)
            .and_then(|()| stdin.rewind())
            .unwrap();
        self.command(line).stdin(stdin).output().unwrap()
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        let output = self.run(line, b"");
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails(&self, line: &str, saying: &str) {
        let output = self.run(line, b"");
        let said = String::from_utf8_lossy(&output.stderr).contains(saying);
        assert!(!output.status.success() && said, "{line}: {output:?}");
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Vec<Value> {
        let text = self.ok(&format!("{line} --json"));
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub(crate) fn bodies(&self, line: &str) -> Vec<String> {
        self.json(line)
            .iter()
            .map(|message| message["body"].as_str().unwrap().into())
            .collect()
    }

    #[track_caller]
    pub(crate) fn column(&self, line: &str, field: &str) -> Vec<u64> {
        let rows = self.json(line).remove(0);
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row[field].as_u64().unwrap())
            .collect()
    }

    /// Makes a request, which must succeed, of the broker that has `topic`.
    #[track_caller]
    pub(crate) fn ask(&self, topic: &str, request: Request) -> Response {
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

    pub(crate) fn wait_for_topic(&self, topic: &str) {
        wait_until("a route", || {
            self.ok("topic list --all").contains(&format!("\n{topic} "))
        });
    }

    /// RocketMQ registers a topic and indexes a message only after it has answered the send.
    pub(crate) fn wait_for_messages(&self, topic: &str, count: u64) {
        self.wait_for_topic(topic);
        let stored = || {
            self.column(&format!("topic show {topic}"), "messages")
                .iter()
                .sum::<u64>()
        };
        wait_until("the messages", || stored() == count);
    }
}

pub(crate) fn zlib(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}
