//! POP's state in a store that is verified, exported or imported, where that needs no JVM.

use std::fs;

use ullage_protocol::client::Pop;

use super::{exported, filled};
use crate::kit::*;

#[tokio::test]
async fn an_export_goes_by_the_leases_and_by_the_offsets_if_those_are_damaged() {
    let mut broker = small_broker().started();
    let client = with_topic(&broker).await;
    for name in ["0", "1", "2", "3"] {
        send(&client, 0, message(name)).await;
    }
    let leased = client.pop(&Pop::new(GROUP, TOPIC)).await.unwrap();
    let (config, out) = (broker.store().join("config"), broker.directory().to_owned());
    let early = fs::read(config.join("consumerOffset.json")).unwrap();
    for index in [0, 2] {
        client.ack(&leased[index]).await.unwrap();
    }
    assert!(broker.terminate().status.success());
    fs::write(config.join("consumerOffset.json"), early).unwrap();
    let export = |name: &str| {
        let ran = migrate("export", &broker.store(), &out.join(name), &[]).exits(0);
        let files = fingerprint(&out.join(name));
        assert!(
            !files
                .iter()
                .any(|it| it.0.extension().is_some_and(|it| it == "journal"))
        );
        let offsets = fs::read_to_string(out.join(name).join("config/consumerOffset.json"));
        (ran, offsets.unwrap().replace('"', ""))
    };
    let (ran, offsets) = export("sound");
    ran.says("up to 1 acknowledged message again")
        .says("still theirs: 2 messages");
    assert!(offsets.contains("orders@billing:{0:1,"), "{offsets}");

    let journal = config.join("leases.1.journal");
    let mut bytes = fs::read(&journal).unwrap();
    bytes[530] ^= 1;
    fs::write(&journal, &bytes).unwrap();
    let verified = broker.cli("store verify store").exits(1);
    verified
        .says("leases.1.journal")
        .says("get all messages again");
    let (_, offsets) = export("damaged");
    assert!(offsets.contains("orders@billing:{0:0,"), "{offsets}");
    assert_eq!(fs::read(&journal).unwrap(), bytes);
    broker.start();
    assert!(broker.terminate().status.success());
    broker.cli("store verify store").exits(0);
}

#[tokio::test]
async fn pops_that_may_be_in_rocksdb_stop_an_import() {
    let (source, _) = filled().await;
    let (stock, broker) = (exported(&source), small_broker());
    let log = stock.join("kvStore/000004.log");
    fs::create_dir(stock.join("kvStore")).unwrap();
    fs::write(&log, "written").unwrap();
    for (options, code) in [(&["--dry-run"][..], 0), (&[], 2)] {
        let ran = migrate("import", &stock, &broker.store(), options);
        ran.exits(code).says("mqadmin exportPopRecord");
    }
    assert!(!broker.store().exists());
    fs::write(&log, "").unwrap();
    migrate("import", &stock, &broker.store(), &[]).exits(0);
}
