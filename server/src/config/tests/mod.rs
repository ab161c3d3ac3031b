//! Whole files, as operators write them.

mod network;
mod reference;
mod replication;
mod retention;
mod security;
mod syntax;
mod users;

use std::time::Duration;

use super::host::InterfaceAddress;
use super::*;

/// A machine with a container bridge and one network.
fn host() -> Host {
    let address = |ip: &str, outward| InterfaceAddress {
        ip: ip.parse().unwrap(),
        outward,
    };
    Host {
        name: "mq1".into(),
        home: Some("/home/mq".into()),
        rocketmq_home: None,
        rocketmq_etc: "/dev/null".into(),
        java_options: String::new(),
        addresses: vec![
            address("172.17.0.1", false),
            address("2001:db8::5", true),
            address("10.0.0.5", true),
            address("10.0.0.6", true),
        ],
    }
}

fn read_on(host: &Host, file: impl AsRef<[u8]>) -> Result<Loaded, ConfigError> {
    interpret(
        Reader::new(keys::BROKER, Path::new("broker.conf"), file.as_ref())?,
        host,
    )
}

fn read(file: &str) -> Loaded {
    read_on(&host(), file).unwrap()
}

fn refusal(file: impl AsRef<[u8]>) -> String {
    read_on(&host(), file).unwrap_err().to_string()
}

#[track_caller]
fn assert_one_warning(file: &str, expected: &str) -> Settings {
    let Loaded { settings, warnings } = read(file);
    assert!(
        matches!(&warnings[..], [one] if one.contains(expected)),
        "{file}: {warnings:?}"
    );
    settings
}

#[test]
fn with_no_file_the_broker_keeps_to_loopback_and_the_working_directory() {
    let Loaded { settings, warnings } = load(None, Vec::new()).unwrap();
    assert_eq!(settings.bind_address.to_string(), "127.0.0.1");
    assert_eq!(settings.advertised_host, "127.0.0.1");
    assert_eq!(settings.store_dir, Path::new("./store"));
    assert!(settings.sync_flush && warnings.is_empty());
}

#[test]
fn every_key_reaches_its_field() {
    let Loaded {
        settings: s,
        warnings,
    } = read(
        "brokerClusterName = c\nbrokerName: b \nlistenPort 20911\nnamesrvListenPort=9000\n\
         storePathRootDir=/data/\nstorePathCommitLog=/data//commitlog/\nshards=3 \n\
         mappedFileSizeCommitLog=4194304\nflushDiskType=ASYNC_FLUSH \nmaxMessageSize=65536\n\
         memoryBudget=2G\nautoCreateTopicEnable=FALSE\ndefaultTopicQueueNums=04\n\
         autoCreateSubscriptionGroup=false\nflushConsumerOffsetInterval=250\n\
         brokerId=0\nbrokerRole=ASYNC_MASTER\naclEnable=false\nnamesrvAddr=localhost:9000;",
    );
    assert_eq!(warnings, [""; 0]);
    assert_eq!((&*s.cluster_name, &*s.broker_name), ("c", "b"));
    assert_eq!((s.listen_port, s.namesrv_port), (20911, 9000));
    assert_eq!(s.store_dir, Path::new("/data"));
    assert_eq!((s.file_bytes, s.max_message_bytes), (4 << 20, 65536));
    assert_eq!(
        (s.shards.unwrap().get(), s.memory_budget),
        (3, Some(2 << 30))
    );
    assert!(!s.sync_flush && !s.auto_create_topics && !s.auto_create_groups);
    assert_eq!(
        (s.default_queue_count, s.offset_save_interval),
        (4, Duration::from_millis(250))
    );
}

#[test]
fn defaults_that_the_host_cannot_supply_are_reported() {
    assert_eq!(read("").settings.store_dir, Path::new("/home/mq/store"));
    let bare = Host {
        home: None,
        addresses: Vec::new(),
        ..host()
    };
    assert!(
        read_on(&bare, "")
            .unwrap_err()
            .to_string()
            .contains("no home directory")
    );
    let loaded = read_on(&bare, "storePathRootDir=/data\nbindAddress=0.0.0.0").unwrap();
    assert_eq!(loaded.settings.advertised_host, "127.0.0.1");
    assert!(loaded.warnings[0].contains("no outside address"));
}

#[track_caller]
fn assert_in_force(settings: &Settings, key: &str, value: Option<&str>, origin: Origin) {
    let setting = settings.in_force.iter().find(|it| it.key == key).unwrap();
    assert_eq!(
        (setting.value.as_deref(), &setting.origin),
        (value, &origin),
        "{key}"
    );
}

#[test]
fn the_record_has_each_value_as_rocketmq_would_need_it_and_its_origin() {
    let settings = read(
        "flushDiskType=async_flush\nmaxMessageSize=8M\nautoCreateTopicEnable=FALSE \n\
         diskMaxUsedSpaceRatio=99\nlistenPort=\nadminToken=hunter2hunter2hunter2",
    )
    .settings;
    for (key, value, origin) in [
        ("flushDiskType", Some("ASYNC_FLUSH"), Origin::Line(1)),
        ("maxMessageSize", Some("8388608"), Origin::Line(2)),
        ("autoCreateTopicEnable", Some("false"), Origin::Line(3)),
        ("diskMaxUsedSpaceRatio", Some("95"), Origin::Line(4)),
        ("listenPort", Some("10911"), Origin::Default),
        ("adminToken", Some("******"), Origin::Line(6)),
        (
            "mappedFileSizeCommitLog",
            Some("1073741824"),
            Origin::Default,
        ),
        ("brokerIP1", Some("127.0.0.1"), Origin::Default),
        ("storePathRootDir", Some("/home/mq/store"), Origin::Default),
        ("retentionBytes", None, Origin::Default),
    ] {
        assert_in_force(&settings, key, value, origin);
    }
}

#[test]
fn a_flag_beats_the_file_and_the_file_beats_the_environment() {
    let (flag, variable) = (Origin::Flag("-b"), Origin::Environment("NAME"));
    let read = |file: &str, given: &[(&str, &Origin)]| {
        let mut reader =
            Reader::new(keys::BROKER, Path::new("broker.conf"), file.as_bytes()).unwrap();
        let given = given.iter().map(|&(value, origin)| Given {
            key: "brokerName",
            value: value.into(),
            origin: origin.clone(),
        });
        reader.give(given.collect());
        interpret(reader, &host())
    };
    let loaded = read("", &[("v", &variable)]).unwrap();
    assert_in_force(&loaded.settings, "brokerName", Some("v"), variable.clone());
    let loaded = read("brokerName=w", &[("v", &variable)]).unwrap();
    assert_in_force(&loaded.settings, "brokerName", Some("w"), Origin::Line(1));
    let loaded = read("brokerName=w", &[("f", &flag), ("v", &variable)]).unwrap();
    assert_in_force(&loaded.settings, "brokerName", Some("f"), flag.clone());
    assert_eq!(loaded.settings.broker_name, "f");
    assert_eq!(
        loaded.warnings,
        ["broker.conf:1: brokerName is ignored here: -b sets it again"]
    );
    let error = read("", &[("a b", &flag)]).unwrap_err().to_string();
    assert!(error.starts_with("-b: brokerName=a b: "), "{error}");
}
