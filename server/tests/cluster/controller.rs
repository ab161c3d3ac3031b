//! The controller's voters, in name servers. The tests stand in for the replicas.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use ullage_engine::replication::{ReplicaId, ReplicaSet, SetCommand, SetError};
use ullage_protocol::client::{Connection, Request, Response};
use ullage_protocol::request::*;
use ullage_protocol::{Form, FrameWriter};
use ullage_testkit::{NameServer, Need, Ran, Signal, mqadmin, needs, run, wait_until};

use crate::kit::*;

const ULLAGE: &str = env!("CARGO_BIN_EXE_ullage");
const A: ReplicaId = ReplicaId(1);
const B: ReplicaId = ReplicaId(2);
const C: ReplicaId = ReplicaId(3);

struct Voters(Vec<NameServer>);

impl Voters {
    fn new(count: usize) -> Self {
        let mut voters = Self(Vec::new());
        voters
            .0
            .extend((0..count).map(|_| NameServer::new(ULLAGE, SCRATCH)));
        for at in 0..count {
            voters.configure(at, count);
        }
        voters
    }

    fn started(count: usize) -> Self {
        let mut voters = Self::new(count);
        (0..count).for_each(|at| voters.start(at));
        voters
    }

    /// Its peers are the first `count`.
    fn configure(&mut self, at: usize, count: usize) {
        let peers = Vec::from_iter((0..count).map(|at| self.peer(at))).join(";");
        self.set(at, "enableControllerInNamesrv", "true");
        self.set(at, "controllerDLegerPeers", &peers);
        self.set(at, "controllerDLegerSelfId", &format!("n{at}"));
    }

    fn set(&mut self, at: usize, key: &str, value: &str) {
        let server = self.0.remove(at).with(key, value);
        self.0.insert(at, server);
    }

    fn start(&mut self, at: usize) {
        assert!(self.0[at].try_start(), "{}", self.0[at].output());
    }

    fn kill(&mut self, at: usize) {
        self.0[at].stop(Signal::KILL);
    }

    fn address(&self, at: usize) -> String {
        format!("127.0.0.1:{}", self.0[at].address().port() + 1)
    }

    /// The port is this test's, and nothing listens there unless the test does.
    fn replica(&self, id: ReplicaId) -> String {
        format!("127.0.0.1:{}", self.0[0].address().port() + 1 + id.0 as u16)
    }

    fn peer(&self, at: usize) -> String {
        format!("n{at}-{}", self.address(at))
    }

    fn file(&self, at: usize, name: &str) -> std::path::PathBuf {
        self.0[at].directory().join("namesrv/controller").join(name)
    }

    #[track_caller]
    fn logs(&self, words: &str) {
        wait_until(words, || {
            self.0.iter().any(|it| it.output().contains(words))
        });
    }

    fn command(&self, words: &str) -> Command {
        let all = Vec::from_iter((0..self.0.len()).map(|at| self.address(at)));
        let mut command = Command::new(ULLAGE);
        command
            .arg("cluster")
            .args(words.split(' '))
            .env("ULLAGE_CONTROLLER", all.join(";"));
        command
    }

    fn cli(&self, words: &str) -> Ran {
        run(&mut self.command(words))
    }

    /// Waits for a leader, and for so many followers.
    fn leader(&self, followers: usize) -> usize {
        let mut report = Value::Null;
        wait_until("a leader and its followers", || {
            report = self.cli("status --json").json()["controllers"][0].take();
            let voters = report["voters"].as_array().unwrap().iter();
            report["leader"].is_string()
                && voters.filter(|it| it["state"] == "follower").count() == followers
        });
        report["leader"].as_str().unwrap()[1..].parse().unwrap()
    }

    fn call(&self, at: usize, request: Request) -> Option<Response> {
        let request = request.timeout(Duration::from_secs(2));
        block_on(async {
            Connection::connect(self.address(at))
                .await
                .ok()?
                .call(request)
                .await
                .ok()
        })
    }

    /// Asks each voter in turn until one leads.
    fn ask<T: serde::de::DeserializeOwned>(&self, question: Value) -> T {
        let request = Request::new(ULLAGE_ASK_CONTROLLER).body(question.to_string());
        let mut answer = None;
        wait_until("the leader's answer", || {
            answer =
                (0..self.0.len()).find_map(|at| self.call(at, request.clone())?.success().ok());
            answer.is_some()
        });
        serde_json::from_slice(&answer.unwrap().body).unwrap()
    }

    fn read(&self, name: &str) -> ReplicaSet {
        self.ask(json!({ "read": name }))
    }

    fn propose(&self, name: &str, command: SetCommand) -> (ReplicaSet, Result<(), SetError>) {
        self.ask(json!({ "propose": { "brokerName": name, "command": command } }))
    }

    fn join(&self, name: &str, id: ReplicaId) -> ReplicaSet {
        let address = self.replica(id);
        self.propose(
            name,
            SetCommand::Join {
                id,
                address,
                boot: None,
            },
        )
        .0
    }

    /// Makes `id` the leader of broker-a, with both replicas in sync.
    fn lead(&self, id: ReplicaId) -> ReplicaSet {
        self.join("broker-a", A);
        let version = self.join("broker-a", B).version;
        let version = self
            .propose("broker-a", SetCommand::Claim { id, version })
            .0
            .version;
        let in_sync = [A, B].into();
        let (set, _) = self.propose(
            "broker-a",
            SetCommand::SetInSync {
                id,
                version,
                in_sync,
            },
        );
        assert_eq!((set.leader, set.in_sync.len()), (Some(id), 2));
        set
    }

    /// Takes the lead for B once `operator` has asked for that.
    fn hand_over_during<T: Send>(&self, operator: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let operator = scope.spawn(operator);
            wait_until("a successor", || {
                self.read("broker-a").successor == Some(B) || operator.is_finished()
            });
            self.lead(B);
            operator.join().unwrap()
        })
    }
}

#[test]
fn what_was_agreed_survives_a_kill_of_the_leader_of_each_other_and_of_all() {
    let mut voters = Voters::started(3);
    let mut agreed = voters.lead(A);
    let outdated = SetCommand::Claim { id: B, version: 1 };
    assert_eq!(
        voters.propose("broker-a", outdated),
        (agreed.clone(), Err(SetError::Outdated))
    );
    assert_eq!(voters.read("unknown"), ReplicaSet::default());
    let first = voters.leader(2);
    for (step, id) in [B, A, B].into_iter().enumerate() {
        let at = (first + step) % 3;
        voters.kill(at);
        assert_eq!(voters.read("broker-a"), agreed);
        agreed = voters.lead(id);
        if at == first {
            voters.logs(&format!("{} has gone", voters.peer(at)));
        }
        voters.start(at);
    }
    (0..3).for_each(|at| voters.kill(at));
    (0..3).for_each(|at| voters.start(at));
    assert_eq!((voters.read("broker-a"), agreed.epoch), (agreed, 4));
}

#[test]
fn without_a_majority_nothing_is_read_or_changed() {
    let mut voters = Voters::started(3);
    let (agreed, leader) = (voters.lead(A), voters.leader(2));
    let others = [(leader + 1) % 3, (leader + 2) % 3];
    others.into_iter().for_each(|at| voters.kill(at));
    let command = SetCommand::Claim {
        id: B,
        version: agreed.version,
    };
    let claim = json!({ "propose": { "brokerName": "broker-a", "command": command } });
    let request = Request::new(ULLAGE_ASK_CONTROLLER).body(claim.to_string());
    assert!(
        voters
            .call(leader, request)
            .is_none_or(|it| it.success().is_err())
    );
    let down = format!("{} cannot be reached", voters.address(others[0]));
    voters
        .cli("status")
        .exits(1)
        .says("has no majority")
        .says(&down)
        .says("unreachable");

    voters.start(others[0]);
    assert_eq!(voters.read("broker-a"), agreed);
}

#[test]
fn an_emptied_voter_does_not_vote_until_the_others_have_filled_it() {
    let mut voters = Voters::started(3);
    voters.lead(A);
    voters.leader(2);
    // Only n0 and n1 know of this. If n0 voted after losing it, n2 would lead without it.
    voters.kill(2);
    let agreed = voters.lead(B);
    (0..2).for_each(|at| voters.kill(at));
    fs::remove_dir_all(voters.file(0, "")).unwrap();
    [0, 2].into_iter().for_each(|at| voters.start(at));
    voters.cli("status").exits(1).says("joining");

    voters.start(1);
    voters.logs(&format!("replaced the voter {}", voters.peer(0)));
    voters.leader(2);
    voters.kill(1);
    assert_eq!(voters.read("broker-a"), agreed);
}

#[test]
fn a_lone_voter_grows_by_snapshot_and_is_removed() {
    let mut voters = Voters::started(1);
    let mut count = 0;
    // The entries that the second voter needs are then gone from the log.
    wait_until("a shortened log", || {
        count += 1;
        voters.join(&format!("broker-{count}"), A);
        !fs::read_to_string(voters.file(0, "log"))
            .unwrap()
            .contains("\"broker-1\"")
    });
    voters.0.push(NameServer::new(ULLAGE, SCRATCH));
    let add = format!("add-voter {}", voters.peer(1));
    voters.cli(&add).exits(1).says("start the new voter first");
    voters.cli("remove-voter n0").exits(1).says("no majority");
    voters
        .cli("remove-voter n7")
        .exits(1)
        .says("there is no voter");
    voters.configure(1, 2);
    voters.start(1);
    voters.logs(&add);
    voters
        .cli(&add)
        .exits(0)
        .says(&format!("{};{}", voters.peer(0), voters.peer(1)));
    voters
        .cli("remove-voter n0")
        .exits(0)
        .says(&format!("are now {} ", voters.peer(1)));
    voters.logs("on the controller's port removed the voter n0");

    (0..2).for_each(|at| voters.kill(at));
    voters.start(1);
    for number in [1, count] {
        assert_eq!(voters.read(&format!("broker-{number}")).members.len(), 1);
    }
    voters.kill(1);
    for name in ["log", "snapshot"] {
        let path = voters.file(1, name);
        let intact = fs::read_to_string(&path).unwrap();
        // The JSON stays valid, so only the checksum can tell.
        fs::write(&path, intact.replacen("\"term\":", "\"term\":1", 1)).unwrap();
        assert!(!voters.0[1].try_start());
        fs::remove_file(&path).unwrap();
        assert!(!voters.0[1].try_start());
        assert!(
            voters.0[1]
                .output()
                .contains(&format!("its file {name} is damaged or missing"))
        );
        fs::write(&path, intact).unwrap();
    }
}

#[test]
fn a_directory_that_is_in_use_another_voters_or_a_later_releases_is_refused() {
    let mut voters = Voters::started(2);
    voters.leader(1);
    voters.kill(1);
    let own = voters.file(1, "");
    let refuses = |voters: &mut Voters, cause: &str| {
        assert!(!voters.0[1].try_start());
        let output = voters.0[1].output();
        assert!(output.contains(cause), "{output}");
    };
    let others = voters.file(0, "");
    voters.set(1, "controllerStorePath", others.to_str().unwrap());
    refuses(&mut voters, "give each its own controllerStorePath");
    voters.kill(0);
    refuses(&mut voters, "the voter with controllerDLegerSelfId=n0");

    voters.set(1, "controllerStorePath", own.to_str().unwrap());
    let mut crc = flate2::Crc::new();
    crc.update(b"\0\0\0\x02{}");
    let later = format!("ullage-controller 2 {:08x}\n{{}}", crc.sum());
    fs::write(own.join("log"), later).unwrap();
    refuses(&mut voters, "has format 2, and this release reads 1");
    fs::write(own.join("log"), "currentTerm=3\nvoteLeader=n0\n").unwrap();
    refuses(&mut voters, "move the whole directory away");
}

#[test]
fn a_silent_voter_fails_no_call_and_a_stopped_leader_hands_over() {
    let mut voters = Voters::started(3);
    let leader = voters.leader(2);
    voters.0[leader].stop(Signal::TERM);
    let output = voters.0[leader].output();
    let last = output
        .lines()
        .rfind(|it| it.contains("leads the controller"))
        .unwrap();
    assert!(!last.contains(&voters.peer(leader)), "{output}");

    // It takes connections and never answers, like a process that is frozen.
    let _silent = TcpListener::bind(voters.address(leader)).unwrap();
    voters.cli("switch").exits(1).says("no broker has joined");
}

#[test]
fn voters_sign_and_encrypt_and_strangers_are_refused() {
    let mut voters = Voters::new(2);
    let accounts = "accounts:\n- accessKey: operator\n  secretKey: operator-secret\n  admin: true\n\
                    - accessKey: customer\n  secretKey: customer-secret\n";
    let credentials = |key| format!(r#"{{"accessKey":"{key}","secretKey":"{key}-secret"}}"#);
    for at in 0..2 {
        fs::write(voters.0[at].directory().join("plain_acl.yml"), accounts).unwrap();
        voters.set(at, "aclEnable", "true");
        voters.set(at, "tls.server.mode", "enforcing");
        voters.set(at, "tls.enable", "true");
        voters.set(
            at,
            "innerClientAuthenticationCredentials",
            &credentials(["customer", "operator"][at]),
        );
        voters.start(at);
    }
    voters.logs("needs an account with admin: true");
    voters.kill(0);
    voters.set(
        0,
        "innerClientAuthenticationCredentials",
        &credentials("operator"),
    );
    voters.start(0);
    let signed = "status --tls --access-key operator --secret-key operator-secret";
    wait_until("a leader", || voters.cli(signed).code == Some(0));
    voters.cli("status --tls").exits(1).says("not signed");
}

#[test]
fn a_request_that_no_voter_would_send_is_refused() {
    let voters = Voters::started(1);
    let agreed = voters.lead(A);
    let described = voters.call(0, Request::new(ULLAGE_DESCRIBE_VOTER)).unwrap();
    let id = serde_json::from_slice::<Value>(&described.body).unwrap()["id"].to_string();
    let vote = json!({ "leader_id": { "term": 9, "node_id": 9 }, "committed": true });
    let gap =
        json!({ "log_id": { "leader_id": vote["leader_id"], "index": 7 }, "payload": "Blank" });
    let append = json!({ "append": { "vote": vote, "entries": [gap] } }).to_string();
    let join = SetCommand::Join {
        id: A,
        address: "x".repeat(301),
        boot: None,
    };
    let long = json!({ "propose": { "brokerName": "b", "command": join } }).to_string();
    for (code, target, body, cause) in [
        (ULLAGE_RAFT, "1", &*append, "new directory"),
        (ULLAGE_RAFT, &id, &append, "no voter would send this"),
        (ULLAGE_RAFT, &id, "{", "cannot read"),
        (ULLAGE_ASK_CONTROLLER, "", &long, "1 to 300"),
        (SEND_MESSAGE, "", "", "is for a broker"),
    ] {
        let request = Request::new(code)
            .field("voterId", target)
            .body(body.to_owned());
        let refusal = voters
            .call(0, request)
            .unwrap()
            .success()
            .unwrap_err()
            .to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(voters.read("broker-a"), agreed);
}

#[test]
fn a_voter_whose_disk_fails_takes_no_command_and_says_why() {
    let mut voters = Voters::started(1);
    let agreed = voters.lead(A);
    fs::create_dir(voters.file(0, "log.tmp")).unwrap();
    voters
        .cli("switch")
        .exits(1)
        .says("has stopped voting")
        .says("cannot save");
    voters
        .cli("status")
        .exits(1)
        .says(&format!("{} failed", voters.address(0)));
    voters.logs("repair the disk");
    assert!(voters.0[0].stop(Signal::TERM).status.success());
    fs::remove_dir(voters.file(0, "log.tmp")).unwrap();
    voters.start(0);
    assert_eq!(voters.read("broker-a"), agreed);
}

/// Answers the first request, as a leading broker answers `GET_BROKER_HA_STATUS`.
fn report_lag(leader: &TcpListener, follower: &str) {
    let (mut socket, mut answer) = (leader.accept().unwrap().0, Vec::new());
    let status = json!({ "master": true, "haConnectionInfo": [{ "addr": follower, "diff": 3 << 20, "inSync": true }] });
    assert_ne!(socket.read(&mut [0; 4096]).unwrap(), 0);
    FrameWriter::response(&mut answer, Form::Json, 0, 0, None)
        .finish(status.to_string().as_bytes());
    socket.write_all(&answer).unwrap();
}

#[test]
fn an_operator_sees_switches_forces_and_removes() {
    let voters = Voters::started(1);
    let [a, b, c] = [A, B, C].map(|id| voters.replica(id));
    voters.lead(A);
    voters.join("broker-a", C);
    let (leader, follower) = (TcpListener::bind(&a).unwrap(), b.clone());
    std::thread::spawn(move || report_lag(&leader, &follower));
    // The name server says where the controller is.
    let mut status = voters.command(&format!("status -n {}", voters.0[0].address()));
    run(status.env_remove("ULLAGE_CONTROLLER"))
        .exits(0)
        .says(&format!("n0 {} leader", voters.address(0)))
        .says(&format!("broker-a: epoch 1, led by {a}"))
        .says(&format!(
            "{b} 2 follower yes 3.0 MiB {c} 3 follower no unknown"
        ));
    let switched = voters.hand_over_during(|| voters.cli("switch"));
    switched
        .exits(0)
        .says(&format!("{b} leads broker-a in epoch 2"));
    voters.logs(&format!("asked that {b} lead broker"));

    for (words, cure) in [
        (format!("switch --to {c}"), "add --force"),
        ("switch --to nowhere".into(), "no replica at"),
        (format!("remove {a}"), "leads or is in sync"),
    ] {
        voters.cli(&words).exits(1).says(cure);
    }
    (voters
        .cli(&format!("switch --to {c} --force --timeout 50ms"))
        .exits(1))
    .says("will be lost")
    .says(&format!("still on {a} and {b}"))
    .says("does not yet");
    voters.logs(&format!("forced {c} to lead"));
    voters.cli(&format!("remove {a}")).exits(0);
    assert_eq!(
        Vec::from_iter(voters.read("broker-a").members.into_keys()),
        [B, C]
    );
}

#[test]
fn mqadmin_shows_the_controller_and_elects_a_master() {
    if !needs(&[Need::Mqadmin]) {
        return;
    }
    let voters = Voters::started(3);
    voters.lead(A);
    voters.join("broker-a", C);
    let leader = voters.leader(2);
    let (follower, server) = (voters.address((leader + 1) % 3), &voters.0[0]);
    let commands = [
        format!("getControllerMetaData -a {follower}"),
        format!("getSyncStateSet -a {follower} -b broker-a"),
        format!("electMaster -a {follower} -c DefaultCluster -bn broker-a -b 2"),
    ];
    let commands = commands.each_ref().map(String::as_str);
    let printed = voters
        .hand_over_during(|| mqadmin("mqadmin", server.directory(), server.address(), &commands));
    for (at, words) in [
        (0, &*format!("#Peer: n2:{}", voters.address(2))),
        (
            1,
            &format!("#MasterAddr {} #MasterEpoch 1", voters.replica(A)),
        ),
        (1, "#SyncStateSetNums 2"),
        (
            1,
            "NotInSyncReplica: ReplicaIdentity{brokerName='broker-a', brokerId=3",
        ),
        (
            2,
            &format!("#BrokerMasterAddr {} #MasterEpoch 2", voters.replica(B)),
        ),
        (2, &format!("#Broker 3 {}", voters.replica(C))),
    ] {
        assert!(
            printed[at].contains(words),
            "{words} is not in {}",
            printed[at]
        );
    }
}
