use proptest::collection::btree_map;
use proptest::prelude::*;
use serde_json::{Value, json};
use ullage_protocol::client::NewMessage;
use ullage_protocol::{Form, Frame, FrameWriter, Header, Language, SendFields, request};

use crate::{damaged, seeded, text};

const JAVA_SEND: &str = r#"{"code":310,"extFields":{"a":"shop","b":"orders","c":"TBW102","d":"4","e":"3","f":"0","g":"1700000000000","h":"9","i":"UNIQ_KEY\u00017F00\u0002WAIT\u0001true\u0002","j":"2","k":"false","m":"false","n":"broker-a"},"flag":0,"language":"JAVA","opaque":42,"serializeTypeCurrentRPC":"JSON","version":479}"#;
const GO_SEND: &str = r#"{"code":10,"language":"GO","version":317,"opaque":42,"flag":0,"remark":"","extFields":{"batch":"true","bornTimestamp":"1700000000000","defaultTopic":"TBW102","defaultTopicQueueNums":"4","flag":"9","maxReconsumeTimes":"0","producerGroup":"shop","properties":"UNIQ_KEY\u00017F00\u0002WAIT\u0001true\u0002","queueId":"3","reconsumeTimes":"2","sysFlag":"0","topic":"orders","unitMode":"false"}}"#;

fn parse(text: &str) -> Header<'_> {
    Header::parse(Form::Json, text.as_bytes()).unwrap()
}

fn binary_send() -> Vec<u8> {
    let request = NewMessage::new("").tag("new").request("orders", 3);
    request.encode(Form::Binary, 1, false).unwrap().split_off(8)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn reads_what_serde_json_writes(
        code: i32,
        remark in text(),
        fields in btree_map(text(), text(), 0..20),
        unknown in text(),
        pretty: bool,
    ) {
        let value = json!({
            "code": code, "remark": remark, "extFields": fields,
            "future": [{&unknown: unknown}, -1.5e-7, null, [], {}],
        });
        let written = if pretty { format!("{value:#}") } else { value.to_string() };
        let header = parse(&written);
        prop_assert_eq!((header.code, header.remark.as_deref()), (code, Some(&*remark)));
        let expected = fields.iter().map(|(name, value)| (&**name, &**value));
        prop_assert!(header.fields.iter().eq(expected));
    }

    #[test]
    fn serde_json_reads_what_is_written(remark in text(), fields in btree_map(text(), text(), 0..20)) {
        let mut out = Vec::new();
        let mut writer = FrameWriter::response(&mut out, Form::Json, 1, -7, Some(&remark));
        for (name, value) in &fields {
            writer = writer.field(name, value);
        }
        writer.finish(b"");
        let value: Value = serde_json::from_slice(Frame::parse(&out)?.unwrap().header)?;
        prop_assert_eq!(value, json!({
            "code": 1, "flag": 1, "language": "JAVA", "opaque": -7, "version": 479,
            "remark": remark, "extFields": fields,
        }));
    }

    #[test]
    fn a_number_is_read_if_it_has_32_bits(number in any::<i64>(), shift in 28..64) {
        let written = format!(r#"{{"opaque":{}}}"#, number >> shift);
        let read = Header::parse(Form::Json, written.as_bytes()).map(|header| header.opaque);
        prop_assert_eq!(read.ok(), i32::try_from(number >> shift).ok());
    }

    #[test]
    fn any_utf16_escapes_decode_as_java_would(
        units in prop::collection::vec(prop_oneof![any::<u16>(), 0xD800..0xE000u16], 0..8),
    ) {
        let escaped: String = units.iter().map(|unit| format!("\\u{unit:04x}")).collect();
        let written = format!(r#"{{"remark":"{escaped}"}}"#);
        prop_assert_eq!(parse(&written).remark.unwrap(), String::from_utf16_lossy(&units));
    }

    #[test]
    fn a_damaged_json_header_is_refused_or_read_as_serde_json_reads_it(
        bytes in damaged(JAVA_SEND.as_bytes()),
    ) {
        let ours = Header::parse(Form::Json, &bytes);
        if let (Ok(header), Ok(value)) = (&ours, serde_json::from_slice::<Value>(&bytes)) {
            for (name, expected) in value["extFields"].as_object().into_iter().flatten() {
                if let Some(expected) = expected.as_str() {
                    prop_assert_eq!(header.fields.get(name), Some(expected));
                }
            }
        }
        let is_closed = bytes.contains(&b'}');
        prop_assert!(ours.is_err() || is_closed);
    }

    #[test]
    fn no_bytes_cause_a_panic(bytes in prop_oneof![any::<Vec<u8>>(), damaged(&binary_send())]) {
        if let Ok(Some(frame)) = Frame::parse(&bytes) {
            prop_assert!(frame.wire_len() <= bytes.len());
        }
        for form in [Form::Json, Form::Binary] {
            if let Ok(header) = Header::parse(form, &bytes) {
                let owned = header.clone().into_owned();
                prop_assert_eq!(
                    SendFields::parse(header.code, &header.fields),
                    SendFields::parse(owned.code, &owned.fields)
                );
            }
        }
    }
}

#[test]
fn letters_and_long_names_give_the_same_send() {
    let expected = SendFields {
        producer_group: "shop",
        topic: "orders",
        default_topic: "TBW102",
        default_queue_count: 4,
        queue_id: 3,
        sys_flag: 0,
        born_timestamp: 1_700_000_000_000,
        flag: 9,
        properties: "UNIQ_KEY\u{1}7F00\u{2}WAIT\u{1}true\u{2}",
        reconsume_times: 2,
        max_reconsume_times: None,
        batch: false,
    };
    let (java, go) = (parse(JAVA_SEND), parse(GO_SEND));
    assert_eq!(SendFields::parse(java.code, &java.fields), Ok(expected));
    let expected = SendFields {
        max_reconsume_times: Some(0),
        batch: true,
        ..expected
    };
    assert_eq!(SendFields::parse(go.code, &go.fields), Ok(expected));
    assert_eq!((go.language.name(), go.version, go.opaque), ("GO", 317, 42));
}

#[test]
fn a_bad_field_is_named_and_its_value_made_safe() {
    let hostile = format!(r#""e":"\u001b[2J{}""#, "9".repeat(10_000));
    let written = JAVA_SEND.replace(r#""e":"3""#, &hostile);
    let fields = parse(&written).fields;
    let error = |code| SendFields::parse(code, &fields).unwrap_err().to_string();
    let nines = "9".repeat(36);
    assert_eq!(
        error(request::SEND_MESSAGE_V2),
        format!(r#"the header field queueId has the invalid value "\u{{1b}}[2J{nines}…""#)
    );
    assert_eq!(
        error(request::SEND_MESSAGE),
        "the header lacks the field topic"
    );
    assert!(fields.optional::<i32>("e").is_err());
    assert_eq!(fields.optional::<i32>("z"), Ok(None));
}

#[test]
fn tolerates_the_habits_of_other_clients() {
    let header = parse(
        r#"{"code":"11","language":1,"remark":null,"extFields":{"n":-5,"b":true,"x":null,"d":"1","d":"2"}}"#,
    );
    assert_eq!((header.code, header.language), (11, Language::Cpp));
    assert_eq!(header.remark, None);
    let values = ["n", "b", "x", "d"].map(|name| header.fields.get(name));
    assert_eq!(values, [Some("-5"), Some("true"), None, Some("2")]);

    let header = parse(r#"{"language":"COBOL","extFields":null}"#);
    assert_eq!(
        (header.language, header.fields.iter().count()),
        (Language::Other, 0)
    );
}

#[test]
fn a_header_is_read_as_fastjson_reads_it() {
    let header = parse(concat!(
        "\u{FEFF}",
        r#"{"CODE":10.0, Opaque:'7', "flag":true, "Flag":2, "version":"", "language":"cpp", /* why */"#,
        r#""ext_fields":{a:1.50,'b':'\'\x41\1"',,"c":{"d":1},5:6,"e":undefined},}"#,
        "\0"
    ));
    let numbers = [header.code, header.opaque, header.flag, header.version];
    assert_eq!((numbers, header.language), ([10, 7, 1, 0], Language::Cpp));
    assert_eq!(
        Vec::from_iter(header.fields.iter()),
        [
            ("a", "1.50"),
            ("b", "'A\u{1}\""),
            ("c", r#"{"d":1}"#),
            ("5", "6")
        ]
    );
}

#[test]
fn a_boolean_is_never_invalid_and_a_blank_field_is_absent() {
    let fields = parse(r#"{"extFields":{"a":"TRUE","b":"1","c":"no","d":"","e":"null"}}"#).fields;
    let booleans = ["a", "b", "c"].map(|name| fields.parse(name).ok());
    assert_eq!(booleans, [true, true, false].map(Some));
    for name in ["d", "e"] {
        assert_eq!(fields.optional::<i64>(name), Ok(None));
    }

    let fields = parse(r#"{"extFields":{"b":"t","e":0,"f":0,"g":1,"h":0,"l":""}}"#).fields;
    let send = SendFields::parse(request::SEND_MESSAGE_V2, &fields).unwrap();
    assert_eq!((send.topic, send.max_reconsume_times), ("t", None));
}

#[test]
fn invalid_utf8_is_replaced_in_both_forms() {
    for form in [Form::Json, Form::Binary] {
        let mut out = Vec::new();
        FrameWriter::request(&mut out, form, 10, 1, false)
            .field("i", "a~b")
            .finish(b"");
        let tilde = out.iter().rposition(|&byte| byte == b'~').unwrap();
        out[tilde] = 0xFF;
        let header = Header::parse(form, &out[8..]).unwrap();
        assert_eq!(header.fields.get("i"), Some("a\u{FFFD}b"));
    }
}

#[test]
fn field_count_and_nesting_are_bounded() {
    for form in [Form::Json, Form::Binary] {
        let count_fields = |count| {
            let mut out = Vec::new();
            let writer = FrameWriter::request(&mut out, form, 10, 1, false);
            let writer = (0..count).fold(writer, |writer, value: u32| writer.field("k", value));
            writer.finish(b"");
            Header::parse(form, &out[8..]).map(|header| header.fields.iter().count())
        };
        assert_eq!(count_fields(256), Ok(256));
        assert!(
            count_fields(257)
                .unwrap_err()
                .to_string()
                .contains("too many fields")
        );
    }
    let deep = format!(r#"{{"x":{}"#, "[".repeat(500_000));
    let error = Header::parse(Form::Json, deep.as_bytes()).unwrap_err();
    assert!(error.to_string().contains("nested too deeply"));
}
