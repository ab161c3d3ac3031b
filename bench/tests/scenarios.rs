//! Runs the binary against a scripted broker, whose refusals and stalls are known in advance.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use ullage_protocol::{Form, Frame, FrameWriter, Header, SendFields, request};

/// The offsets in each readable queue.
const STORED: Range<usize> = 10..110;
/// How long deleting a file holds up sends.
const STALL: Duration = Duration::from_millis(600);

/// Given a send's number, the code to answer with, or `None` to hang up.
type Script = fn(usize) -> Option<i32>;

struct Received {
    form: Form,
    header: Header<'static>,
    body_bytes: usize,
}

struct Broker {
    address: String,
    script: Script,
    sends: Mutex<Vec<Received>>,
    /// Removed when the broker is asked to delete.
    expired_file: Mutex<Option<PathBuf>>,
}

impl Broker {
    fn start(script: Script) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let broker = Arc::new(Self {
            address: listener.local_addr().unwrap().to_string(),
            script,
            sends: Mutex::default(),
            expired_file: Mutex::default(),
        });
        let accepting = Arc::clone(&broker);
        thread::spawn(move || {
            for stream in listener.incoming() {
                let broker = Arc::clone(&accepting);
                thread::spawn(move || broker.serve(&stream.unwrap()));
            }
        });
        broker
    }

    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        stream.set_nodelay(true).unwrap();
        let mut input = BufReader::new(stream);
        loop {
            let mut bytes = vec![0; 4];
            input.read_exact(&mut bytes).ok()?;
            let length = u32::from_be_bytes(*bytes.first_chunk().unwrap());
            bytes.resize(4 + length as usize, 0);
            input.read_exact(&mut bytes[4..]).ok()?;
            let frame = Frame::parse(&bytes).unwrap().unwrap();
            stream.write_all(&self.answer(frame)?).ok()?;
        }
    }

    fn answer(&self, frame: Frame<'_>) -> Option<Vec<u8>> {
        let header = Header::parse(frame.form, frame.header).unwrap();
        let mut code = 0;
        if header.code == request::SEND_MESSAGE_V2 {
            let mut sends = self.sends.lock().unwrap();
            sends.push(Received {
                form: frame.form,
                header: header.clone().into_owned(),
                body_bytes: frame.body.len(),
            });
            code = (self.script)(sends.len())?;
        }
        if header.code == request::DELETE_EXPIRED_COMMITLOG
            && let Some(path) = self.expired_file.lock().unwrap().take()
        {
            let _no_send_is_answered = self.sends.lock().unwrap();
            fs::remove_file(path).unwrap();
            thread::sleep(STALL);
        }
        let mut out = Vec::new();
        let writer = FrameWriter::response(
            &mut out,
            frame.form,
            code,
            header.opaque,
            Some("as scripted"),
        );
        match header.code {
            request::GET_ROUTEINFO_BY_TOPIC => writer.finish(self.route().to_string().as_bytes()),
            request::GET_MIN_OFFSET => writer.field("offset", STORED.start).finish(b""),
            request::GET_MAX_OFFSET => writer.field("offset", STORED.end).finish(b""),
            request::PULL_MESSAGE => {
                let [offset, most] = ["queueOffset", "maxMsgNums"]
                    .map(|name| header.fields.parse::<usize>(name).unwrap());
                assert!(STORED.contains(&offset));
                let count = most.min(STORED.end - offset);
                writer
                    .field("nextBeginOffset", offset + count)
                    .finish(&record().repeat(count));
            }
            _ => writer.finish(b""),
        }
        Some(out)
    }

    fn route(&self) -> Value {
        json!({
            "brokerDatas": [{"brokerName": "a", "brokerAddrs": {"0": self.address}}],
            "queueDatas": [{"brokerName": "a", "readQueueNums": 5, "writeQueueNums": 12, "perm": 6}],
        })
    }

    fn bench(&self, options: &str) -> Output {
        Command::new(env!("CARGO_BIN_EXE_ullage-bench"))
            .args(options.split(' '))
            .args(["--namesrv", &self.address])
            .output()
            .unwrap()
    }

    fn results(&self, options: &str) -> Value {
        let output = self.bench(&format!("--json {options}"));
        assert!(output.status.success(), "{output:?}");
        let mut report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["format_version"], 1);
        report["results"].take()
    }
}

/// A stored message of 4 KiB, so that one pull's answer takes several reads.
fn record() -> Vec<u8> {
    let mut record = vec![0; 4096];
    record[..8].copy_from_slice(b"\0\0\x10\0\xDA\xA3\x20\xA7");
    record[84..88].copy_from_slice(&(4096u32 - 92).to_be_bytes());
    record[4092..4094].copy_from_slice(b"\x01t");
    record
}

fn now_millis() -> i64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    now.as_millis() as i64
}

#[test]
fn sends_are_well_formed_unique_and_spread_over_the_queues() {
    for (name, form, body_bytes) in [("json", Form::Json, 100), ("binary", Form::Binary, 300_000)] {
        let broker = Broker::start(|_| Some(0));
        let before = now_millis();
        broker.results(&format!(
            "produce -w 0s -d 500ms -c 1 --in-flight 24 --header {name} -s {body_bytes}"
        ));
        let born = before..=now_millis();

        let mut keys = HashSet::new();
        let mut by_queue = BTreeMap::new();
        for send in broker.sends.lock().unwrap().iter() {
            assert_eq!((send.form, send.body_bytes), (form, body_bytes));
            assert_eq!(send.header.code, request::SEND_MESSAGE_V2);
            let fields = SendFields::parse(send.header.code, &send.header.fields).unwrap();
            assert!(born.contains(&fields.born_timestamp));
            let (key, rest) = fields.properties.split_once('\u{2}').unwrap();
            assert_eq!(key.strip_prefix("UNIQ_KEY\u{1}").unwrap().len(), 32);
            assert_eq!(rest, "WAIT\u{1}true\u{2}TAGS\u{1}bench\u{2}");
            assert!(keys.insert(key.to_owned()));
            *by_queue.entry(fields.queue_id).or_insert(0) += 1;
        }
        assert!(by_queue.keys().copied().eq(0..12));
        assert!(by_queue[&0] - by_queue[&11] <= 1);
    }
}

#[test]
fn a_count_ends_the_run_and_each_send_has_the_properties() {
    let broker = Broker::start(|_| Some(0));
    let results = broker.results("produce -m 777 -d 1h -c 3 --property DELAY=2 --property a=b=c");
    assert_eq!(results["messages"], 777);
    let sends = broker.sends.lock().unwrap();
    assert_eq!(sends.len(), 777);
    for send in sends.iter() {
        let fields = SendFields::parse(send.header.code, &send.header.fields).unwrap();
        assert!(
            fields
                .properties
                .starts_with("DELAY\u{1}2\u{2}a\u{1}b=c\u{2}")
        );
    }
}

#[test]
fn only_code_0_counts_as_success() {
    let broker = Broker::start(|number| Some(if number <= 5 { 0 } else { 10 }));
    let results = broker.results("produce -w 0s -d 1s -c 2 --in-flight 8");
    let refused = broker.sends.lock().unwrap().len() - 5;
    assert_eq!(results["messages"], 5);
    assert_eq!(
        results["refusals"],
        json!([{"code": 10, "count": refused, "first_remark": "as scripted"}])
    );
}

#[test]
fn an_open_loop_charges_a_stall_to_every_send_that_it_held_up() {
    let broker = Broker::start(|number| {
        if number == 1 {
            thread::sleep(Duration::from_millis(800));
        }
        Some(0)
    });
    let results = broker.results("produce -w 0s -d 1s -c 1 --in-flight 1 --rate 100");
    // Timed from when they left, all sends but the first would look quick.
    assert!(results["latency_us"]["p50"].as_u64().unwrap() >= 250_000);
    let sent = broker.sends.lock().unwrap().len();
    assert_eq!(results["unsent"], 100 - sent);
}

#[test]
fn a_run_with_no_success_or_a_lost_connection_fails_and_says_why() {
    let refused = Broker::start(|_| Some(14)).bench("produce -w 0s -d 200ms");
    assert!(!refused.status.success());
    assert!(String::from_utf8_lossy(&refused.stdout).contains(r#"with code 14: "as scripted""#));

    let lost = Broker::start(|_| None).bench("produce -w 0s -d 10s");
    assert!(!lost.status.success());
    assert!(String::from_utf8_lossy(&lost.stderr).contains("the connection"));
}

#[test]
fn consume_reads_every_queue_from_its_start_to_its_end() {
    let results = Broker::start(|_| None).results("consume -c 2 -d 1h");
    assert_eq!(results["messages"], 5 * STORED.len());
    assert_eq!(results["refusals"], json!([]));
}

#[test]
fn deletion_finds_the_stall_and_plot_draws_it() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let file = fs::File::create(path("log")).unwrap();
    rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, 2 << 20).unwrap();
    let broker = Broker::start(|_| Some(0));
    *broker.expired_file.lock().unwrap() = Some(path("log"));
    let output = broker.bench(&format!(
        "deletion --json -w 0s -r 200 --before 500ms --tail 500ms --after 500ms --label a<b&\x07 \
         --store {}",
        directory.path().display()
    ));
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let deletion = &report["results"]["deletion"];
    assert!(deletion["freed_bytes"].as_u64().unwrap() >= 2 << 20);
    assert_eq!(deletion["before"]["messages"], 100);
    let p99 = deletion["during"]["latency_us"]["p99"].as_u64().unwrap();
    assert!(Duration::from_micros(p99) >= STALL / 2);

    let plot = |result: &[u8]| {
        fs::write(path("result.json"), result).unwrap();
        Command::new(env!("CARGO_BIN_EXE_ullage-bench"))
            .args(["plot", "result.json", "-o", "plot.svg"])
            .current_dir(&directory)
            .output()
            .unwrap()
    };
    assert!(plot(&output.stdout).status.success());
    let svg = fs::read_to_string(path("plot.svg")).unwrap();
    assert!(svg.contains("a&lt;b&amp;\u{fffd}: freed 2.00 MiB"));
    let other = plot(&broker.bench("produce --json -w 0s -d 200ms").stdout);
    assert!(String::from_utf8_lossy(&other.stderr).contains("a result of `deletion --json`"));
}

#[test]
fn deletion_fails_if_nothing_is_deleted() {
    let store = tempfile::tempdir().unwrap();
    let output = Broker::start(|_| Some(0)).bench(&format!(
        "deletion -w 0s -r 100 --before 250ms --timeout 300ms --store {}",
        store.path().display()
    ));
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("nothing was deleted"));
}

#[test]
fn results_of_one_load_share_a_table_and_a_plot() {
    let directory = tempfile::tempdir().unwrap();
    let broker = Broker::start(|_| Some(0));
    for (name, options, rate) in [
        ("slow", "produce -m 10", 100),
        ("other", "produce -m 10 -s 5", 7),
        ("fast", "produce -m 10 --label <b>|", 250),
        (
            "sweep",
            "sweep -w 0s -d 300ms --from 100 --p99-limit 1h --max-mib 1",
            1,
        ),
    ] {
        let output = broker.bench(&format!("{options} --json"));
        let mut report: Value = serde_json::from_slice(&output.stdout).unwrap();
        report["results"]["messages_per_second"] = rate.into();
        fs::write(directory.path().join(name), report.to_string()).unwrap();
    }
    let run = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ullage-bench"));
        command
            .args(words.split(' '))
            .current_dir(&directory)
            .output()
            .unwrap()
    };
    let tables = String::from_utf8(run("compare slow other fast").stdout).unwrap();
    let ratios = tables
        .lines()
        .filter(|line| line.starts_with("| ") && !line.contains("rate"));
    let ratios = ratios.map(|line| line.rsplit('|').nth(2).unwrap().trim());
    assert!(ratios.eq(["1.00", "2.50", "1.00"]), "{tables}");
    assert!(tables.contains(r"\<b>\|"), "{tables}");

    assert!(run("report slow fast sweep -o page").status.success());
    let read = |name| fs::read_to_string(directory.path().join("page").join(name)).unwrap();
    assert!(read("report.md").contains("](sweep.svg)") && read("report.md").contains("offered/s"));
    let bars = read("throughput.svg");
    assert!(
        bars.contains("&lt;b&gt;|") && bars.contains("250 (2.50×)"),
        "{bars}"
    );
    assert!(read("sweep.svg").contains("<polyline"));
    let refused = run("compare slow page/report.md");
    assert!(String::from_utf8_lossy(&refused.stderr).contains("as a result of --json"));
}
