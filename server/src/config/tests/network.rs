//! Addresses, name servers, the admin API and TLS.

use super::*;

#[test]
fn the_two_addresses_default_from_each_other() {
    for (file, bound, advertised) in [
        ("", "127.0.0.1", "127.0.0.1"),
        ("memoryBudget=1G", "127.0.0.1", "127.0.0.1"),
        ("namesrvAddr=namesrv:9876", "0.0.0.0", "10.0.0.5"),
        ("namesrvAddr=localhost:9876", "0.0.0.0", "10.0.0.5"),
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
    let servers = |Loaded { settings, .. }: Loaded| {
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
}

#[test]
fn the_variable_counts_only_for_a_broker_that_has_a_name() {
    for (file, value, outside, bound, warning) in [
        ("", "namesrv:9876", "", "127.0.0.1", Some("set brokerName")),
        (
            "brokerName=",
            "namesrv:9876",
            "",
            "127.0.0.1",
            Some("set brokerName"),
        ),
        (
            "brokerIP1=10.0.0.5",
            "namesrv:9876",
            "",
            "0.0.0.0",
            Some("set brokerName"),
        ),
        (
            "brokerName=b",
            "namesrv:9876",
            "namesrv:9876",
            "0.0.0.0",
            None,
        ),
        (
            "brokerName=b",
            "localhost:9877",
            "localhost:9877",
            "127.0.0.1",
            None,
        ),
        (
            "brokerName=b\nbindAddress=127.0.0.1",
            "namesrv:9876",
            "",
            "127.0.0.1",
            Some("cannot reach"),
        ),
        (
            "brokerName=b",
            "http://namesrv/list",
            "",
            "127.0.0.1",
            Some("host:port"),
        ),
    ] {
        let mut reader =
            Reader::new(keys::BROKER, Path::new("broker.conf"), file.as_bytes()).unwrap();
        reader.give(vec![Given {
            key: "namesrvAddr",
            value: value.into(),
            origin: Origin::Environment("NAMESRV_ADDR"),
        }]);
        let Loaded { settings, warnings } = interpret(reader, &host()).unwrap();
        let case = format!("{file:?} with {value}: {warnings:?}");
        match warning {
            Some(words) => assert!(warnings[0].contains(words), "{case}"),
            None => assert!(warnings.is_empty(), "{case}"),
        }
        assert!(settings.name_servers.runs_embedded, "{case}");
        assert_eq!(settings.name_servers.outside.join(";"), outside, "{case}");
        assert_eq!(settings.bind_address.to_string(), bound, "{case}");
    }
}

#[test]
fn an_outside_address_opens_a_port_for_its_routes() {
    let outside = |file: &str| {
        let settings = read(file).settings;
        assert!(settings.bind_address.is_unspecified(), "{file}");
        (settings.outside.namesrv_port, settings.outside.grpc_port)
    };
    assert_eq!(
        outside("outsideAddress=mq.example:30911"),
        (Some(9877), None)
    );
    assert_eq!(
        outside("outsideGrpcAddress=[fd00::1]:443"),
        (None, Some(8082))
    );
    assert_eq!(
        outside("outsideAddress=a:1\noutsideNamesrvListenPort=0"),
        (None, None)
    );
    assert_eq!(
        outside("outsideAddress=a:1\nnamesrvAddr=far.example:9876"),
        (None, None)
    );
    assert_one_warning("proxyProtocolFrom=0.0.0.0/0", "claim any address");
}
