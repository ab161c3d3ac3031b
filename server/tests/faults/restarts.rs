//! A broker that is started again and again.

use std::fs;
use std::os::unix::fs::MetadataExt;

use ullage_testkit::broker;

use crate::kit::*;

on_both_backends!(a_start_frees_what_the_last_run_allocated_and_did_not_use,);

async fn a_start_frees_what_the_last_run_allocated_and_did_not_use(backend: &str) {
    let mut broker = broker!()
        .with("ioBackend", backend)
        .with("diskMinFreeBytes", "1MiB")
        .started();
    for number in 0..4 {
        send_all(&connect(&broker).await, number..number + 1).await;
        match number % 2 {
            0 => broker.kill(),
            _ => drop(broker.terminate()),
        }
        broker.start();
        let files = fs::read_dir(broker.store().join("commitlog")).unwrap();
        let blocks = files.map(|file| file.unwrap().metadata().unwrap().blocks());
        let bytes = blocks.sum::<u64>() * 512;
        assert!(bytes < 1 << 20, "the log takes {bytes} bytes");
    }
    assert_eq!(
        read_all(&connect(&broker).await).await,
        at_own_offsets(0..4)
    );
}
