//! RocketMQ's own clients and tools, the dashboard's requests, and `ullage`.

use std::fs;
use std::path::Path;

use ullage_testkit::{Client, Need, broker, mqadmin, needs, run};

use super::*;

pub(super) fn as_operator(home: &Path, name_server: SocketAddr, commands: &[&str]) -> Vec<String> {
    fs::create_dir_all(home.join("conf")).unwrap();
    let account = "accessKey: operator\nsecretKey: operator-secret\n";
    fs::write(home.join("conf/tools.yml"), account).unwrap();
    mqadmin("mqadmin", home, name_server, commands)
}

#[tokio::test]
async fn mqadmin_manages_users_and_policies() {
    if !needs(&[Need::Mqadmin]) {
        return;
    }
    let (broker, ..) = with_billing(broker!()).await;
    let other = broker!().with_users().started();
    let copy = format!("-f {} -t {}", broker.address(), other.address());
    let cases = [
        ("createUser -u shop -p first -t Normal", "success"),
        ("createUser -u gone -p gone-secret", "success"),
        ("updateUser -u shop -p shop-secret", "success"),
        ("updateUser -u billing -s disable", "success"),
        ("deleteUser -u gone", "success"),
        ("getUser -u shop", "shop shop-secret Normal enable"),
        (
            "listUser",
            "#UserStatus billing billing-secret Normal disable operator operator-secret Super enable shop",
        ),
        (
            "createAcl -s User:shop -r Topic:a,Topic:b*,Group:g -a Pub,Sub -d Allow",
            "success",
        ),
        (
            "updateAcl -s User:shop -r Topic:b* -a Pub -i 10.0.0.1,127.0.0.0/8 -d Allow",
            "success",
        ),
        ("deleteAcl -s User:shop -r Topic:a", "success"),
        (
            "getAcl -s User:shop",
            "#Decision User:shop Custom Topic:b* [Pub] [10.0.0.1, 127.0.0.0/8] Allow User:shop Custom Group:g",
        ),
        (
            "listAcl -r Group:",
            "#Decision User:billing Custom Group:billing [Sub] null Allow User:shop Custom Group:g",
        ),
        ("copyUser", "copy user of shop"),
        ("copyAcl", "copy acl of User:shop"),
    ];
    let commands = cases.map(|(command, _)| match command.starts_with("copy") {
        true => format!("{command} {copy}"),
        false => format!("{command} -c DefaultCluster"),
    });
    let commands = commands.each_ref().map(String::as_str);
    let printed = as_operator(
        &broker.directory().join("tool"),
        broker.name_server(),
        &commands,
    );
    for ((command, words), printed) in cases.iter().zip(printed) {
        assert!(printed.contains(words), "{command}: {printed}");
    }
    for address in [broker.address(), other.address()] {
        let shop = sign_in(address, "shop").await;
        assert!(may_send(&shop, "bills").await && !may_send(&shop, "a").await);
        assert!(!may_send(&sign_in(address, "billing").await, TOPIC).await);
    }
}

#[tokio::test]
async fn ullage_manages_users_and_policies() {
    let (broker, _, billing) = with_billing(broker!()).await;
    let command = |words: &str| broker.command(&format!("user {words} {AS_OPERATOR}"));
    let user = |words: &str| run(&mut command(words));
    user("create shop").exits(1).says("the password is empty");
    run(command("create shop").env("ULLAGE_PASSWORD", "first")).exits(0);
    let file = broker.directory().join("password.txt");
    fs::write(&file, "shop-secret\n").unwrap();
    run(command("update shop --new-password").stdin(fs::File::open(file).unwrap())).exits(0);

    let shop = sign_in(broker.address(), "shop").await;
    user("allow shop Pub,Sub Topic:o* Group:g --from 127.0.0.0/8").exits(0);
    user("deny shop All Topic:orders").exits(0);
    assert!(may_send(&shop, "offers").await && !may_send(&shop, TOPIC).await);
    let listed = user("list").exits(0);
    let listed = listed.says("shop normal yes Allow Pub,Sub Topic:o* from 127.0.0.0/8");
    let json = user("list --json");
    assert_eq!(json.json()[1]["super"], true);
    assert!(!(listed.out + &json.out).contains("secret"));
    user("revoke shop Topic:order")
        .exits(1)
        .says("has no entry");
    user("revoke shop Topic:orders").exits(0);
    assert!(may_send(&shop, TOPIC).await);

    user("allow shop Publish Topic:a")
        .exits(1)
        .says("is no action");
    user("update billing --enabled false").exits(0);
    user("delete shop").exits(1).says("add --yes");
    user("delete shop --yes").exits(0);
    user("delete shop --yes").exits(1).says("there is no user");
    assert!(!may_send(&shop, TOPIC).await && !may_send(&billing, TOPIC).await);
}

/// The dashboard sends empty filters, whole users and empty resources, and fails on an absent list.
#[tokio::test]
async fn the_dashboards_requests_are_answered() {
    let (_broker, operator, billing) = with_billing(broker!()).await;
    let users = |filter| Request::new(AUTH_LIST_USER).field("filter", filter);
    let acls = |subject, resource| {
        let request = Request::new(AUTH_LIST_ACL).field("subjectFilter", subject);
        read_json(&operator, request.field("resourceFilter", resource))
    };
    assert_eq!(read_json(&operator, users("absent")).await, json!([]));
    let whole = read_json(&operator, users("")).await[0].take();
    ask(&operator, about_user(AUTH_UPDATE_USER, "billing", whole)).await;
    assert!(may_send(&billing, TOPIC).await);
    let entry = json!({"resource": "Topic:orders", "actions": ["Pub", "Sub"], "decision": "Allow"});
    let policy = json!({"policyType": "Custom", "entries": [entry]});
    assert_eq!(
        acls("", "orders").await,
        json!([{"subject": "User:billing", "policies": [policy]}])
    );
    assert_eq!(acls("orders", "").await, json!([]));
    ask(
        &operator,
        about_acl(AUTH_DELETE_ACL, "billing").field("resource", ""),
    )
    .await;
    assert_eq!(acls("", "").await, json!([]));
}

#[tokio::test]
async fn clients_need_no_more_than_pub_and_sub() {
    let (broker, operator, _) = with_billing(broker!()).await;
    operator.create_topic("secrets", 1).await.unwrap();
    let cli = |words| {
        broker.cli(&format!(
            "{words} --access-key billing --secret-key billing-secret"
        ))
    };
    if needs(&[Need::Client(Client::Java5)]) {
        Client::Java5.run(broker.name_server(), &["accounts"], SCRATCH);
    }
    cli("send orders hello").exits(0);
    cli("consume orders --group billing").exits(0).says("hello");
    cli("send secrets hello").exits(1).says("ullage user allow");
}
