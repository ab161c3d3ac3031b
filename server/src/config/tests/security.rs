//! TLS, tls.properties, and lines that ask for a safety.

use std::fs;

use super::*;

const CERTIFICATE: &str = "tls.server.certPath=/a.pem\ntls.server.keyPath=/a.key\n";

#[test]
fn half_of_the_tls_keys_stop_a_start_only_if_tls_is_enforced() {
    for (line, cure) in [
        ("tls.server.certPath=/a", "tls.server.keyPath"),
        (
            "tls.server.need.client.auth=optional",
            "tls.server.trustCertPath",
        ),
    ] {
        assert!(assert_one_warning(line, cure).security.tls.is_none());
        assert!(refusal(format!("tls.server.mode=enforcing\n{line}")).contains(cure));
    }
}

#[test]
fn tls_properties_is_read_wherever_rocketmq_keeps_it_and_needs_a_mode() {
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    let host = Host {
        rocketmq_home: Some(at("home")),
        rocketmq_etc: at("etc"),
        ..host()
    };
    let read = |text: &str| {
        let reader = Reader::new(keys::BROKER, &at("ullage/broker.conf"), text.as_bytes())?;
        interpret(reader, &host)
    };
    let named = format!("tls.config.file={}\n", at("named/tls.properties").display());
    assert!(
        read(&named)
            .unwrap_err()
            .to_string()
            .contains("cannot read")
    );

    // Each place beats those before it.
    for (place, line) in [
        ("etc", ""),
        ("home/conf", ""),
        ("ullage", ""),
        ("named", &named),
    ] {
        let path = at(place).join("tls.properties");
        fs::create_dir_all(at(place)).unwrap();
        fs::write(&path, CERTIFICATE).unwrap();
        let error = read(line).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("{}:1: ", path.display())),
            "{error}"
        );
        assert!(error.contains("write tls.server.mode=enforcing"), "{error}");

        let text = format!("{line}tls.server.mode=enforcing\ntls.server.keyPath=/b.key");
        let Loaded { settings, warnings } = read(&text).unwrap();
        let tls = settings.security.tls.unwrap();
        let identity = tls.identity.unwrap();
        assert!(tls.is_enforced);
        assert_eq!(
            [identity.certificate, identity.key],
            ["/a.pem", "/b.key"].map(PathBuf::from)
        );
        assert!(
            warnings[0].contains("broker.conf sets it again"),
            "{warnings:?}"
        );
    }
    let tls = read("tls.config.file=/dev/null")
        .unwrap()
        .settings
        .security
        .tls;
    assert!(tls.unwrap().identity.is_none());

    fs::write(
        at("ullage/tls.properties"),
        "tls.client.keyPassword=hunter2\nshards=3",
    )
    .unwrap();
    let Loaded { settings, warnings } = read("").unwrap();
    assert!(settings.shards.is_none() && warnings.len() == 2);
    assert!(!format!("{settings:?}{warnings:?}").contains("hunter2"));
}

#[test]
fn tls_that_was_asked_for_is_not_weakened_by_a_default() {
    let require = "tls.server.need.client.auth=require\ntls.server.trustCertPath=/ca.pem";
    assert!(refusal(require).contains("write tls.server.mode=enforcing"));
    assert_one_warning(
        &format!("{require}\ntls.server.mode=permissive"),
        "still get in",
    );

    let flagged = Host {
        java_options: "-Xmx1g -Dtls.server.mode=enforcing".into(),
        ..host()
    };
    assert!(
        read_on(&flagged, "")
            .unwrap_err()
            .to_string()
            .contains("JAVA_OPT")
    );
    read_on(&flagged, "tls.server.mode=enforcing").unwrap();

    assert!(refusal("tls.enable=true\ntls.client.authServer=true").contains("trustCertPath"));
}

#[test]
fn a_safety_that_is_misspelt_or_empty_stops_the_start() {
    for (line, meant) in [
        ("aclenable=true", "aclEnable"),
        ("enableAcl=true", "aclEnable"),
        ("export aclEnable=true", "aclEnable"),
        ("abortFile=D:\\mq\\\naclEnable = true", "aclEnable"),
        ("JAVA_OPT=-Dtls.server.mode=enforcing", "tls.server.mode"),
        ("-Dtls.server.mode=enforcing", "tls.server.mode"),
        ("bindAdress=127.0.0.1", "bindAddress"),
        ("fileReserveTime=720", "fileReservedTime"),
    ] {
        assert!(refusal(line).contains(&format!("write {meant}")), "{line}");
    }
    assert!(refusal("aclEnable=").contains("no value"));
    assert_one_warning("aclenable=true\naclEnable=false", "did you mean aclEnable?");
}

#[test]
fn a_secret_that_runs_into_its_key_is_not_shown() {
    let file = "adminToken＝hunter2hunter2hunter2\naccessSecret：hunter2";
    let reader = Reader::new(keys::BROKER, Path::new("broker.conf"), file.as_bytes()).unwrap();
    let (_, found) = examine(reader, &host());
    for note in [&found.refusals[0], &found.ignored[0]] {
        assert!(!format!("{}{}", note.key, note.text).contains("hunter2"));
    }
}

#[test]
fn a_key_on_the_black_list_cannot_be_updated() {
    let settings = read("configBlackList=configBlackList;fileReservedTime").settings;
    let update = |key: &str| settings.check_effect(&Texts::from([(key.into(), "4".into())]));
    assert!(
        update("fileReservedTime")
            .unwrap_err()
            .contains("configBlackList")
    );
    update("brokerPermission").unwrap();
}
