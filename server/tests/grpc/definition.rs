//! Compares the service's types with the descriptors in the Java SDK. Each field is encoded as those
//! say, and must come out of our type under its name, and go back into the same bytes.

use std::collections::BTreeSet;
use std::fmt::Debug;

use prost::encoding::{WireType, encode_key, encode_varint};
use ullage_messaging::*;
use ullage_testkit::{Client as Peer, Need, grpc_descriptors, needs};

/// These are for lite topics, for what Ullage does not read, and for questions that it never asks.
const LEFT_OUT: &str = "\
AckMessageEntry.lite_topic ChangeInvisibleDurationRequest.lite_topic ChangeInvisibleDurationRequest.suspend \
ForwardMessageToDeadLetterQueueRequest.lite_topic Settings.client_properties Subscription.lite_subscription_quota \
Subscription.max_lite_topic_size TelemetryCommand.notify_unsubscribe_lite_command \
TelemetryCommand.print_thread_stack_trace_command TelemetryCommand.reconnect_endpoints_command \
TelemetryCommand.thread_stack_trace TelemetryCommand.verify_message_command TelemetryCommand.verify_message_result";

struct Comparison<'a> {
    lines: Vec<Vec<&'a str>>,
    left_out: BTreeSet<String>,
    /// The numbers of `Code` that have the same name on both sides.
    codes: BTreeSet<i32>,
}

/// Decodes, and returns how the value is shown and how it is encoded again.
type RoundTrip<'a> = &'a dyn Fn(&[u8]) -> (String, Vec<u8>);

#[test]
fn every_field_has_the_name_number_and_type_that_the_java_sdk_gives_it() {
    if !needs(&[Need::Client(Peer::Java5)]) {
        return;
    }
    let text = grpc_descriptors();
    let mut comparison = Comparison {
        lines: text.lines().map(|it| it.split(' ').collect()).collect(),
        left_out: BTreeSet::new(),
        codes: BTreeSet::new(),
    };
    comparison.method::<QueryRouteRequest>();
    comparison.method::<QueryAssignmentRequest>();
    comparison.method::<TelemetryCommand>();
    comparison.method::<HeartbeatRequest>();
    comparison.method::<NotifyClientTerminationRequest>();
    comparison.method::<SendMessageRequest>();
    comparison.method::<EndTransactionRequest>();
    comparison.method::<RecallMessageRequest>();
    comparison.method::<ReceiveMessageRequest>();
    comparison.method::<AckMessageRequest>();
    comparison.method::<ChangeInvisibleDurationRequest>();
    comparison.method::<ForwardMessageToDeadLetterQueueRequest>();
    assert_eq!(Vec::from_iter(comparison.left_out).join(" "), LEFT_OUT);
    assert_eq!(
        comparison.codes,
        (0..100_000)
            .filter(|&it| Code::try_from(it).is_ok())
            .collect()
    );
}

impl<'a> Comparison<'a> {
    fn method<M: Method<Response: Debug> + Debug>(&mut self) {
        let [method] = &self.rows("method", M::PATH)[..] else {
            panic!("there is no {}", M::PATH)
        };
        assert_eq!(method[0], M::NAME);
        self.message(M::NAME.rsplit('.').next().unwrap(), &round_trip::<M>);
        self.message(method[1], &round_trip::<M::Response>);
    }

    fn rows(&self, kind: &str, owner: &str) -> Vec<Vec<&'a str>> {
        let rows = self
            .lines
            .iter()
            .filter(|it| it[0] == kind && it[1] == owner);
        rows.map(|it| it[2..].to_vec()).collect()
    }

    fn message(&mut self, owner: &str, round_trip: RoundTrip<'_>) {
        for row in self.rows("field", owner) {
            let [name, number, label, kind, of] = row[..] else {
                panic!("{row:?}")
            };
            let number = number.parse().unwrap();
            let text = |bytes: &[u8]| {
                field(
                    number,
                    WireType::LengthDelimited,
                    &[&varint(bytes.len() as i64), bytes].concat(),
                )
            };
            let whole = |value| match label {
                "repeated" => text(&varint(value)),
                _ => field(number, WireType::Varint, &varint(value)),
            };
            let (zero, (sample, shown)) = match kind {
                "STRING" => (text(b""), (text(b"x"), "\"x\"")),
                "BYTES" => (text(b""), (text(b"\xff"), "b\"\\xff\"")),
                "BOOL" => (whole(0), (whole(1), "true")),
                "INT32" => (whole(0), (whole(-7), "-7")),
                "INT64" => (whole(0), (whole(-5_000_000_000), "-5000000000")),
                "FLOAT" => (
                    Vec::new(),
                    (
                        field(number, WireType::ThirtyTwoBit, &1.5f32.to_le_bytes()),
                        "1.5",
                    ),
                ),
                "MAP" => (Vec::new(), (text(b"\x0a\x01k\x12\x01v"), "{\"k\": \"v\"}")),
                "MESSAGE" => (text(b""), (text(b""), of)),
                "ENUM" => (whole(0), (whole(99), "99")),
                _ => panic!("{row:?}"),
            };
            let (debug, bytes) = round_trip(&sample);
            if bytes.is_empty() {
                self.left_out.insert(format!("{owner}.{name}"));
                continue;
            }
            assert!(
                bytes == sample && value_in(&debug, name, shown),
                "{owner} {row:?}: {debug}"
            );
            assert_eq!(
                round_trip(&zero).1.is_empty(),
                label == "plain" || zero.is_empty(),
                "{owner} {row:?}"
            );
            let is_list = round_trip(&sample.repeat(2)).1.len() > sample.len();
            assert_eq!(
                is_list,
                label == "repeated" && kind != "MAP",
                "{owner} {row:?}"
            );
            for constant in self.rows("constant", of) {
                let number: i32 = constant[1].parse().unwrap();
                let debug = round_trip(&whole(number.into())).0;
                let constant = constant[0]
                    .strip_suffix("UNSPECIFIED")
                    .map_or(constant[0], |_| "UNSPECIFIED");
                let is_known = value_in(&debug, name, constant);
                assert!(
                    is_known || value_in(&debug, name, &number.to_string()),
                    "{constant}: {debug}"
                );
                self.codes
                    .extend(Some(number).filter(|_| is_known && of == "Code"));
            }
            if kind == "MESSAGE" {
                self.message(of, &|inner| {
                    let (debug, mut bytes) = round_trip(&text(inner));
                    let mut rest = &bytes[..];
                    prost::encoding::decode_key(&mut rest).unwrap();
                    prost::encoding::decode_varint(&mut rest).unwrap();
                    bytes = rest.to_vec();
                    (debug, bytes)
                });
            }
        }
    }
}

fn round_trip<T: prost::Message + Default + Debug>(bytes: &[u8]) -> (String, Vec<u8>) {
    let value = T::decode(bytes).unwrap();
    (format!("{value:?}"), value.encode_to_vec())
}

/// Says whether a field, or a variant of a `oneof`, is shown with this value. Case and `_` differ.
fn value_in(debug: &str, name: &str, value: &str) -> bool {
    let plain = |text: &str| text.to_lowercase().replace('_', "");
    let (debug, name, value) = (plain(debug), plain(name), plain(value));
    let forms = [": ", ": some(", ": [", "("].map(|between| format!("{name}{between}{value}"));
    let ends = |form: &String| {
        [",", " ", ")", "]"]
            .iter()
            .any(|end| debug.contains(&format!("{form}{end}")))
    };
    forms.iter().any(ends)
}

fn varint(value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(value as u64, &mut bytes);
    bytes
}

fn field(number: u32, wire_type: WireType, value: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(number, wire_type, &mut bytes);
    [&bytes, value].concat()
}
