//! The name server's keys, in `kvConfig.json`.

use super::*;

fn about_sky(code: i32) -> Request {
    (Request::new(code).field("namespace", "colours")).field("key", "sky")
}

async fn sky(name_server: std::net::SocketAddr) -> String {
    let names = Connection::connect(name_server).await.unwrap();
    let answer = ask(&names, about_sky(request::GET_KV_CONFIG)).await;
    answer.header.fields.text("value").unwrap().to_owned()
}

/// A stopped broker with an ordered topic, whose name server says that the sky is blue.
async fn with_keys() -> Broker {
    let mut broker = small_broker().started();
    ask(
        &connect(&broker).await,
        update_topic("").field("order", true),
    )
    .await;
    let names = Connection::connect(broker.name_server()).await.unwrap();
    ask(
        &names,
        about_sky(request::PUT_KV_CONFIG).field("value", "blue"),
    )
    .await;
    let update = Request::new(request::UPDATE_NAMESRV_CONFIG);
    ask(&names, update.body("orderMessageEnable=true")).await;
    let shown = ask(&names, Request::new(request::GET_NAMESRV_CONFIG))
        .await
        .body;
    let wanted = format!(
        "listenPort={}\norderMessageEnable=true",
        broker.name_server().port()
    );
    assert!(str::from_utf8(&shown).unwrap().contains(&wanted));
    assert!(broker.terminate().status.success());
    broker
}

#[tokio::test]
async fn keys_come_from_an_export_from_beside_the_store_or_from_the_named_file() {
    let source = with_keys().await;
    let stock = source.directory().join("stock");
    let file = stock.join("config/kvConfig.json");
    migrate("export", &source.store(), &stock, &[])
        .exits(0)
        .says("orderMessageEnable=true, set by updateNamesrvConfig")
        .says(&format!("kvConfigPath={}", file.display()));
    fs::remove_file(stock.join("abort")).unwrap();
    let imported = async |options: &[&str]| {
        let mut broker = small_broker();
        let import = migrate("import", &stock, &broker.store(), options);
        import.exits(0).says("Moved 1 key");
        broker.start();
        sky(broker.name_server()).await
    };
    assert_eq!(imported(&[]).await, "blue");

    let text = fs::read_to_string(&file).unwrap();
    fs::remove_file(file).unwrap();
    let unused = source.directory().join("unused");
    let dry_run = migrate("import", &stock, &unused, &["--dry-run"]);
    dry_run
        .exits(0)
        .says("give its kvConfigPath as --kv-config");

    let beside = source.directory().join("namesrv/kvConfig.json");
    fs::create_dir(beside.parent().unwrap()).unwrap();
    fs::write(beside, text.replace("blue", "grey")).unwrap();
    assert_eq!(imported(&[]).await, "grey");

    let named = source.directory().join("named.json");
    let options = ["--kv-config", named.to_str().unwrap()];
    let refused = || migrate("import", &stock, &unused, &options).exits(2);
    refused().says("there is no");
    fs::write(&named, "{").unwrap();
    refused().says("is damaged");
    fs::write(&named, text.replace("blue", "red")).unwrap();
    assert_eq!(imported(&options).await, "red");
}

#[test]
fn rocketmqs_name_server_reads_the_exported_keys_and_its_changes_come_back() {
    if !needs(&[Need::Stock]) {
        return;
    }
    let source = block_on(with_keys());
    let store = exported(&source);
    let line = format!("kvConfigPath={}/config/kvConfig.json", store.display());
    let stock = Stock::start_name_server_with(SCRATCH, &[&line]);
    stock.inside(|| {
        block_on(async {
            assert_eq!(sky(stock.name_server()).await, "blue");
            let names = Connection::connect(stock.name_server()).await.unwrap();
            ask(
                &names,
                about_sky(request::PUT_KV_CONFIG).field("value", "grey"),
            )
            .await;
        })
    });
    let mut broker = small_broker();
    migrate("import", &store, &broker.store(), &[]).exits(0);
    broker.start();
    assert_eq!(block_on(sky(broker.name_server())), "grey");
}
