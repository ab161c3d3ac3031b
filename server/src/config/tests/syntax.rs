//! What is misspelt, mistyped or no configuration at all.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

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
        ("brokerIP2=a", "at brokerIP1"),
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
        ("outsideAddress=mq.example", "host:port"),
        ("outsideAddress=0.0.0.0:10911", "host:port"),
        ("outsideGrpcListenPort=10911", "a port of its own"),
        ("proxyProtocolFrom=10.0.0.1,10.0.0.2", "with ; between"),
        ("brokerIP1=10.0.0.256", "IP address"),
        ("storePathRootDir=~/store", "plain path"),
        ("storePathRootDir=/data // fast", "path alone"),
        ("storePathRootDir=/data;", "path alone"),
        ("storePathCommitLog=/a,/b", "several directories"),
        ("namesrvAddr=10.0.0.5:9876,10.0.0.9:9876", "with ; between"),
        ("duplicationEnable=TRUE", "replicates by brokerRole"),
        ("authorizationEnabled=true", "name any user"),
        ("fetchNamesrvAddrByAddressServer=true", "namesrvAddr lists"),
        ("enableLmq=true", "light message queues"),
        ("rejectPullConsumerEnable=true", "pull consumer"),
        ("messageStorePlugIn=Tiered", "tiered storage"),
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
fn a_windows_path_is_refused_for_every_key_that_takes_a_path() {
    let keys = keys::all(keys::BROKER).map(|key| key.name);
    let is_path = |key: &&str| key.contains("Path") || key.to_lowercase().ends_with("file");
    let keys = Vec::from_iter(keys.filter(is_path));
    assert!(keys.len() >= 10, "{keys:?}");
    for key in keys {
        for path in [
            r"D:\store",
            r"D\:\\store",
            "d:/store",
            r"data\store",
            r".\temp",
            r"\\\\nas\\mq",
            "%HOME%/store",
        ] {
            let error = refusal(format!("{key}={path}"));
            assert!(error.contains("Windows path"), "{key}={path}: {error}");
        }
    }
    let escaped = read(r"storePathRootDir=/my\ data/a\:b/\u4e2d")
        .settings
        .store_dir;
    assert_eq!(escaped, Path::new("/my data/a:b/中"));
}

#[test]
fn a_number_in_another_unit_is_questioned() {
    for (line, question) in [
        (
            "transactionCheckInterval=10",
            "if seconds were meant, write 10000",
        ),
        ("transactionTimeOut=6", "if seconds were meant, write 6000"),
        (
            "flushConsumerOffsetInterval=5",
            "if seconds were meant, write 5000",
        ),
        (
            "cleanResourceInterval=10",
            "if seconds were meant, write 10000",
        ),
        ("fileReservedTime=7", "if days were meant, write 168"),
        ("fileReservedTime=259200", "if seconds were meant, write 72"),
        (
            "fileReservedTime=259200000",
            "if milliseconds were meant, write 72",
        ),
        ("timerMaxDelaySec=3", "if days were meant, write 259200"),
        (
            "timerMaxDelaySec=259200000",
            "if milliseconds were meant, write 259200",
        ),
        ("maxMessageSize=4", "if MiB were meant, write 4194304"),
        ("maxMessageSize=4096", "if KiB were meant, write 4194304"),
        (
            "maxTransferBytesOnMessageInDisk=64",
            "if KiB were meant, write 65536",
        ),
        ("scrubBytesPerSecond=8", "if MiB were meant, write 8388608"),
    ] {
        assert_one_warning(line, question);
    }
    let usual = "transactionTimeOut=0\nscrubBytesPerSecond=8B\nfileReservedTime=48";
    assert_eq!(read(usual).warnings, [""; 0]);
    for key in [
        "memoryBudget",
        "mappedFileSizeCommitLog",
        "diskMinFreeBytes",
        "retentionBytes",
    ] {
        assert!(refusal(format!("{key}=1024")).contains(key));
    }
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
