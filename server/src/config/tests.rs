//! Whole files, as operators write them.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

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
        addresses: vec![
            address("172.17.0.1", false),
            address("2001:db8::5", true),
            address("10.0.0.5", true),
            address("10.0.0.6", true),
        ],
    }
}

fn read_on(host: &Host, file: impl AsRef<[u8]>) -> Result<Loaded, ConfigError> {
    interpret(Reader::new(Path::new("broker.conf"), file.as_ref())?, host)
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
fn the_two_addresses_default_from_each_other() {
    for (file, bound, advertised) in [
        ("", "0.0.0.0", "10.0.0.5"),
        ("bindAddress=127.0.0.1", "127.0.0.1", "127.0.0.1"),
        ("bindAddress=::1", "::1", "::1"),
        ("bindAddress=10.0.0.6", "10.0.0.6", "10.0.0.6"),
        ("bindAddress=::", "::", "10.0.0.5"),
        ("brokerIP1=localhost", "0.0.0.0", "localhost"),
        ("brokerIP1=127.0.0.2", "0.0.0.0", "127.0.0.2"),
        ("brokerIP1=::1", "::", "::1"),
        ("brokerIP1=[::1]\nbindAddress=[::1]", "::1", "[::1]"),
    ] {
        let settings = read(file).settings;
        assert_eq!(settings.bind_address.to_string(), bound, "{file}");
        assert_eq!(settings.advertised_host, advertised, "{file}");
    }
    assert_one_warning("brokerIP1=0.0.0.0", "other machines will fail");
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
    let loaded = read_on(&bare, "storePathRootDir=/data").unwrap();
    assert_eq!(loaded.settings.advertised_host, "127.0.0.1");
    assert!(loaded.warnings[0].contains("no outside address"));
}

#[test]
fn what_rocketmq_would_misread_is_read_as_meant_with_a_warning() {
    assert_eq!(
        assert_one_warning("listenPort=20911 ", "blank after it").listen_port,
        20911
    );
    assert_eq!(
        assert_one_warning("listenPort=20911 # ours", "comment").listen_port,
        20911
    );
    assert!(assert_one_warning("autoCreateTopicEnable=true\t", "blank").auto_create_topics);
    assert!(!assert_one_warning("flushDiskType=async_flush", "capitals").sync_flush);
    assert_eq!(
        assert_one_warning("maxMessageSize=8M", "units").max_message_bytes,
        8 << 20
    );
    assert_eq!(
        assert_one_warning("storePathRootDir=/数据", "Latin-1").store_dir,
        Path::new("/数据")
    );
    assert_eq!(
        assert_one_warning("listenPort=", "no value").listen_port,
        10911
    );
    let twice = "brokerName=a\nbrokerName=b";
    assert_eq!(
        assert_one_warning(twice, ":1: brokerName is ignored here: line 2").broker_name,
        "b"
    );
}

#[test]
fn each_ignored_key_gets_one_warning_that_says_why() {
    for (line, why) in [
        (
            "mapedFileSizeCommitLog=1",
            "did you mean mappedFileSizeCommitLog?",
        ),
        ("brokerIp1=a", "case-sensitive; did you mean brokerIP1?"),
        ("brokerIP2=a", "does not replicate"),
        ("storePathIndex=/a", "under storePathRootDir"),
        ("abortFile=/a", "under storePathRootDir"),
        ("sendMessageThreadPoolNums=16", "see shards"),
        (
            "colour=red",
            "broker.conf:1: colour is ignored: Ullage has no such setting",
        ),
        ("\x1b[2J=1", r"\u{1b}[2J is ignored"),
    ] {
        assert_one_warning(line, why);
    }
    assert!(!read("password=hunter2").warnings[0].contains("hunter2"));
}

#[test]
fn bad_values_and_missing_safeties_are_refused_by_line() {
    for (line, cure) in [
        ("listenPort=two", "from 3 to 65535"),
        ("listenPort=2", "from 3 to 65535"),
        ("listenPort=9878", "namesrvListenPort"),
        ("shards=0", "from 1 to 256"),
        ("maxMessageSize=1024*1024", "from 1 to 15MiB"),
        ("memoryBudget=512", "from 8MiB"),
        ("mappedFileSizeCommitLog=2G", "from 1MiB"),
        ("mappedFileSizeCommitLog=2000000", "such as 2002944"),
        ("autoCreateTopicEnable=yes", "true or false"),
        ("flushDiskType=SYNC", "SYNC_FLUSH or ASYNC_FLUSH"),
        ("brokerName=\"a\"", "no quotes"),
        ("brokerIP1=10.0.0.5:10911", "no port"),
        ("brokerIP1=10.0.0.256", "IP address"),
        ("storePathRootDir=~/store", "plain path"),
        ("storePathCommitLog=/a,/b", "several directories"),
        ("namesrvAddr=10.0.0.5:9876,10.0.0.9:9876", "with ; between"),
        ("brokerRole=SYNC_MASTER", "does not replicate"),
        ("brokerRole=slave", "does not replicate"),
        ("brokerId=1", "does not replicate"),
        ("enableDLegerCommitLog=true", "does not replicate"),
        ("enableControllerMode=TRUE", "does not replicate"),
        ("authenticationEnabled=true", "has aclEnable"),
        ("namesrvListenPort=0", "needs a namesrvAddr"),
    ] {
        let error = refusal(format!("# first\n{line}"));
        assert!(
            error.starts_with(&format!("broker.conf:2: {line}: ")),
            "{error}"
        );
        assert!(error.contains(cure), "{error}");
    }
    assert!(refusal("aclEnable＝true").contains("write a plain ="));
    assert!(refusal(b"storePathRootDir=/\xD6\xD0").contains("not UTF-8"));
    assert_eq!(
        refusal("shards=x\nbrokerId=1\nlistenPort=y")
            .lines()
            .count(),
        3
    );
}

#[test]
fn the_retention_keys_reach_the_rules() {
    use ullage_engine::retention::Limits;
    let Loaded { settings, warnings } = read(
        "fileReservedTime=48\ndeleteWhen=04;23\ndiskMaxUsedSpaceRatio=60\n\
         diskSpaceCleanForciblyRatio=70\ndiskSpaceWarningLevelRatio=80\n\
         cleanFileForciblyEnable=false\ndeleteFileBatchMax=3\ncleanResourceInterval=500\n\
         retainUnconsumed=true\nretentionBytes=20G\npacedDeletion=false",
    );
    assert_eq!(warnings, [""; 0]);
    let (retention, rules) = (&settings.retention, &settings.retention.rules);
    assert_eq!(rules.reserved_time, Duration::from_secs(48 * 3600));
    assert_eq!(rules.windows.hours, [4, 23]);
    assert_eq!(rules.limits, Limits::Percent([60, 70, 80]));
    assert_eq!(
        (rules.batch_files, rules.max_log_bytes),
        (3, Some(20 << 30))
    );
    assert_eq!(retention.round_interval, Duration::from_millis(500));
    assert!(rules.retain_unconsumed && !rules.force && !retention.paced);

    let limits = |file, warning| assert_one_warning(file, warning).retention.rules.limits;
    assert_eq!(
        limits("diskMaxUsedSpaceRatio=5", "from 10 to 95"),
        Limits::Percent([10, 85, 90])
    );
    assert_eq!(
        limits("diskSpaceWarningLevelRatio=98", "from 35 to 90"),
        Limits::default()
    );
    assert_eq!(
        limits("diskMaxUsedSpaceRatio=95", "does not move the other two"),
        Limits::Percent([95, 85, 90])
    );
    assert_eq!(
        limits(
            "diskMinFreeBytes=50G\ndiskMaxUsedSpaceRatio=80",
            "replaces the three"
        ),
        Limits::FreeBytes(50 << 30)
    );
}

#[test]
fn retention_values_are_read_as_meant_or_refused() {
    let warned = |file, warning| assert_one_warning(file, warning).retention.rules;
    assert_eq!(
        warned("deleteWhen=04 # nightly", "comment").windows.hours,
        [4]
    );
    assert_eq!(
        warned("fileReservedTime=48 ", "blank after it").reserved_time,
        Duration::from_secs(48 * 3600)
    );
    let Loaded { settings, warnings } = read("deleteWhen=04;05;");
    assert_eq!(
        (settings.retention.rules.windows.hours, warnings),
        (vec![4, 5], vec![])
    );
    for (line, cure) in [
        ("fileReservedTime=two days", "from 0 to"),
        ("fileReservedTime=-1", "from 0 to"),
        ("deleteWhen=24", "from 0 to 23"),
        ("deleteWhen=04:00", "from 0 to 23"),
        ("deleteWhen=04,05", "with ; between"),
        ("diskSpaceCleanForciblyRatio=0.85", "in percent"),
        ("deleteFileBatchMax=0", "from 1 to"),
        ("retentionBytes=1G", "room for two"),
        ("diskMinFreeBytes=10", "from 1MiB"),
    ] {
        let error = refusal(line);
        assert!(error.contains(line) && error.contains(cure), "{error}");
    }
}

#[test]
fn the_admin_api_leaves_loopback_only_with_a_token_that_is_never_shown() {
    assert!(refusal("adminListenAddress=0.0.0.0:10980").contains("needs an adminToken"));
    assert!(refusal("adminListenAddress=10980").contains("such as 127.0.0.1:10980"));
    assert!(
        read("adminListenAddress=[::1]:1")
            .settings
            .admin_address
            .is_ipv6()
    );
    let error = refusal("adminToken=hunter2");
    assert!(
        error.contains("at least 16") && !error.contains("hunter2"),
        "{error}"
    );
    for end in ["", " ", " # ours"] {
        let Loaded { settings, warnings } = read(&format!(
            "adminListenAddress=0.0.0.0:1\nadminToken=hunter2hunter2hunter2{end}"
        ));
        assert!(
            !format!("{settings:?} {warnings:?}").contains("hunter2"),
            "{warnings:?}"
        );
        assert_eq!(
            settings.admin_token.unwrap().reveal(),
            "hunter2hunter2hunter2"
        );
    }
}

#[test]
fn the_embedded_name_server_runs_unless_only_others_are_named() {
    let servers = |Loaded { settings, .. }| {
        let servers = settings.name_servers;
        (servers.runs_embedded, servers.outside.join(";"))
    };
    for own in [
        "127.0.0.1",
        "[::1]",
        "LOCALHOST",
        "mq1",
        "172.17.0.1",
        "mq.example",
    ] {
        let file = format!("brokerIP1=mq.example\nnamesrvAddr={own}:9876;");
        assert_eq!(read(&file).warnings, [""; 0]);
        assert_eq!(servers(read(&file)), (true, String::new()));
    }
    for (file, runs, outside) in [
        (
            "namesrvAddr=10.0.0.9:9876; 10.0.0.5:9876",
            true,
            "10.0.0.9:9876",
        ),
        (
            "namesrvAddr=namesrv:9876;namesrv:9876",
            false,
            "namesrv:9876",
        ),
        ("namesrvAddr=localhost:9877", false, "localhost:9877"),
        (
            "namesrvAddr=localhost:9876\nnamesrvListenPort=0",
            false,
            "localhost:9876",
        ),
    ] {
        assert_eq!(servers(read(file)), (runs, outside.into()), "{file}");
    }

    // The variable may have been meant for clients.
    for (file, value, outside, warnings) in [
        ("", "namesrv:9876", "namesrv:9876", 0),
        ("bindAddress=127.0.0.1", "namesrv:9876", "", 1),
        ("", "http://namesrv/list", "", 1),
    ] {
        let mut reader = Reader::new(Path::new("broker.conf"), file.as_bytes()).unwrap();
        let origin = Origin::Environment("NAMESRV_ADDR");
        reader.give(vec![Given {
            key: "namesrvAddr",
            value: value.into(),
            origin,
        }]);
        let loaded = interpret(reader, &host()).unwrap();
        assert_eq!(loaded.warnings.len(), warnings, "{value}");
        assert_eq!(servers(loaded), (true, outside.into()), "{value}");
    }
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
fn half_of_the_tls_keys_stop_a_start_only_if_tls_is_enforced() {
    for (line, cure) in [
        ("tls.server.certPath=/a", "tls.server.keyPath"),
        (
            "tls.server.need.client.auth=require",
            "tls.server.trustCertPath",
        ),
    ] {
        assert!(assert_one_warning(line, cure).security.tls.is_none());
        assert!(refusal(format!("tls.server.mode=enforcing\n{line}")).contains(cure));
    }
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
        ("brokerIP1", Some("10.0.0.5"), Origin::Default),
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
        let mut reader = Reader::new(Path::new("broker.conf"), file.as_bytes()).unwrap();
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

#[test]
fn a_path_that_is_no_configuration_is_unreadable() {
    let dir = tempfile::tempdir().unwrap();
    let large = dir.path().join("large");
    File::create(&large)
        .unwrap()
        .set_len(FILE_BYTES_MAX + 1)
        .unwrap();
    for path in [dir.path(), &dir.path().join("missing"), &large] {
        assert!(
            matches!(
                load(Some(path), Vec::new()),
                Err(ConfigError::Unreadable { .. })
            ),
            "{path:?}"
        );
    }
}

#[test]
fn the_manual_lists_every_key_with_its_default() {
    let mut reader = Reader::without_file();
    Settings::read(&mut reader, &host());
    safeties::refuse_missing(&mut reader);

    let rows = include_str!("../../../docs/configuration.md")
        .lines()
        .filter_map(|row| {
            let (key, rest) = row.strip_prefix("| `")?.split_once("` | ")?;
            Some((key, rest.split(" |").next()?))
        });
    let mut rows: Vec<(&str, &str)> = rows.collect();
    for &(key, default) in reader.asked() {
        let row = rows.iter().position(|row| row.0 == key);
        let (_, documented) = rows.remove(row.unwrap_or_else(|| panic!("{key} has no row")));
        if let Some(default) = default {
            assert_eq!(documented, format!("`{default}`"), "{key}");
        }
        let listed = |(keys, _): &(&str, &str)| keys.split_whitespace().any(|name| name == key);
        assert!(
            !ignored::REASONS.iter().any(listed),
            "{key} is read, yet listed as ignored"
        );
    }
    assert_eq!(rows, [], "rows for keys that are not read");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_give_settings_or_a_printable_refusal(
        file in proptest::string::bytes_regex(
            r"((listenPort|memoryBudget|namesrvAddr|storePathRootDir|brokerIP1|é|)[=: ](\\u|[\\#;:\[\] \r0-9MG中]|(?-u:[\x01-\xFF])){0,8}\n){0,4}"
        ).unwrap()
    ) {
        let notes = match read_on(&host(), file) {
            Ok(loaded) => loaded.warnings,
            Err(ConfigError::Refused(refusals)) => refusals,
            Err(other) => panic!("{other}"),
        };
        for note in notes {
            prop_assert!(note.starts_with("broker.conf:") && !note.contains(char::is_control));
        }
    }
}
