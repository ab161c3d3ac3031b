//! Addresses, name servers, the admin API and TLS.

use super::*;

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
