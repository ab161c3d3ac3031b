//! Roles, controllers and voters.

use super::*;

const NAMES: &str = "namesrvAddr=127.0.0.1:9876\n";
const PEERS: &str = "n1-mq-1:40911;n0-10.0.0.5:40911;n2-10.0.0.7:40911";

fn name_server(file: &str) -> Result<Loaded<NameServerSettings>, ConfigError> {
    let mut reader = Reader::new(keys::NAME_SERVER, Path::new("n.conf"), file.as_bytes())?;
    let settings = NameServerSettings::read(&mut reader, &host());
    accept(settings, reader.finish())
}

#[test]
fn each_role_has_its_copies_its_port_and_its_name_servers() {
    let slave = |address: Option<&str>| Role::Slave {
        master_address: address.map(String::from),
    };
    let controlled = Role::Controlled {
        controllers: vec!["c:1".into(), "d:2".into()],
        voter: None,
    };
    for (file, role, copies, port) in [
        ("", Role::AsyncMaster, 1, None),
        ("haListenPort=7", Role::AsyncMaster, 1, Some(7)),
        ("brokerRole=SYNC_MASTER", Role::SyncMaster, 2, Some(10912)),
        (
            "brokerRole=SYNC_MASTER\ninSyncReplicas=3\nminInSyncReplicas=1",
            Role::SyncMaster,
            3,
            Some(10912),
        ),
        (
            "brokerRole=SYNC_MASTER\ninSyncReplicas=3\nenableAutoInSyncReplicas=true",
            Role::SyncMaster,
            1,
            Some(10912),
        ),
        ("brokerRole=SLAVE\nbrokerId=1", slave(None), 1, None),
        (
            "brokerRole=SLAVE\nbrokerId=1\nhaMasterAddress=m:10912",
            slave(Some("m:10912")),
            1,
            None,
        ),
        (
            "brokerRole=SLAVE\nbrokerId=-1\nenableControllerMode=true\ncontrollerAddr=c:1;d:2",
            controlled,
            1,
            None,
        ),
    ] {
        let Loaded { settings, warnings } = read(&format!("{NAMES}{file}"));
        let it = settings.replication;
        assert_eq!(
            (&it.role, it.min_in_sync, it.ha_port),
            (&role, copies, port),
            "{file}"
        );
        assert_eq!(
            settings.name_servers.runs_embedded,
            !role.may_follow(),
            "{file}"
        );
        assert_eq!(
            settings.name_servers.outside.len(),
            usize::from(role.may_follow())
        );
        assert_eq!(warnings, [""; 0]);
    }
    let alone = read("brokerRole=SLAVE\nbrokerId=3\nhaMasterAddress=m:10912").settings;
    assert!(!alone.name_servers.runs_embedded);
}

#[test]
fn dledgers_keys_make_the_broker_a_voter() {
    let file =
        |id| format!("{NAMES}enableDLegerCommitLog=true\ndLegerPeers={PEERS}\ndLegerSelfId={id}");
    for (id, listening) in [("n0", "10.0.0.5:40911"), ("n1", "0.0.0.0:40911")] {
        let replication = read(&file(id)).settings.replication;
        let Role::Controlled {
            controllers,
            voter: Some(voter),
        } = replication.role
        else {
            panic!("{replication:?}");
        };
        assert_eq!(
            controllers,
            ["10.0.0.5:40911", "mq-1:40911", "10.0.0.7:40911"]
        );
        assert_eq!(voter.listen_address.to_string(), listening);
        assert_eq!(voter.directory, Path::new("/home/mq/store/controller"));
        assert_eq!(replication.min_in_sync, 2);
    }
}

#[test]
fn contradictions_are_refused_with_their_cure() {
    let dledger = |rest| format!("{NAMES}enableDLegerCommitLog=true\ndLegerSelfId=n0\n{rest}");
    let slave = "brokerRole=SLAVE\nbrokerId=1\n";
    for (file, cure) in [
        (format!("{NAMES}brokerRole=SLAVE"), "set brokerId=1"),
        ("brokerId=1".into(), "set brokerRole=SLAVE"),
        (slave.into(), "set namesrvAddr"),
        (
            format!("{NAMES}{slave}aclEnable=true"),
            "set innerClientAuthenticationCredentials",
        ),
        (
            format!("{NAMES}enableControllerMode=true"),
            "set controllerAddr",
        ),
        ("inSyncReplicas=2".into(), "set brokerRole=SYNC_MASTER"),
        ("haListenPort=10909".into(), "port of its own"),
        (dledger(""), "set dLegerPeers"),
        (dledger("dLegerPeers=a:1"), "id-host:port"),
        (dledger("dLegerPeers=n1-a:1"), "one of the ids"),
        (
            dledger("dLegerPeers=n0-a:1;n1-a:1"),
            "an address of its own",
        ),
        (dledger("dLegerPeers=n0-a:10911"), "port of its own"),
        (
            dledger("dLegerPeers=n0-a:1\nminInSyncReplicas=2"),
            "write at most",
        ),
        (
            dledger("dLegerPeers=n0-a:1\nenableControllerMode=true"),
            "remove one",
        ),
    ] {
        let refusal = refusal(&file);
        assert!(
            refusal.contains(cure) && refusal.lines().count() == 1,
            "{file}: {refusal}"
        );
    }
    assert_one_warning("controllerAddr=c:1", "without enableControllerMode");
    assert_one_warning("dLegerSelfId=n0", "without enableDLegerCommitLog");
}

#[test]
fn the_packaged_file_is_accepted_with_and_without_its_voter() {
    let file = include_str!("../../../../packaging/namesrv.conf");
    let voting = file
        .replace("\n#enable", "\nenable")
        .replace("\n#controller", "\ncontroller");
    for (file, votes) in [
        (file, false),
        (&voting.replace("192.0.2.10", "10.0.0.5"), true),
    ] {
        let Loaded { settings, warnings } = name_server(file).unwrap();
        assert_eq!((settings.voter.is_some(), warnings), (votes, Vec::new()));
    }
}

#[test]
fn a_name_server_votes_only_where_its_peers_can_reach_it() {
    let file =
        |rest| format!("enableControllerInNamesrv=true\ncontrollerDLegerPeers={PEERS}\n{rest}");
    let voter = name_server(&file("controllerDLegerSelfId=n0"))
        .unwrap()
        .settings
        .voter
        .unwrap();
    assert_eq!(voter.directory, Path::new("/home/mq/namesrv/controller"));
    for (rest, cure) in [
        ("controllerDLegerSelfId=n1", "set bindAddress=0.0.0.0"),
        (
            "controllerDLegerSelfId=n0\nlistenPort=40911",
            "port of its own",
        ),
        (
            "controllerDLegerSelfId=n0\naclEnable=true",
            "set innerClientAuthenticationCredentials",
        ),
    ] {
        let refusal = name_server(&file(rest)).unwrap_err().to_string();
        assert!(refusal.contains(cure), "{rest}: {refusal}");
    }
}
