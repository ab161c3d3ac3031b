//! `ullage store verify`.

use std::fs;

use serde_json::json;

use crate::kit::*;

#[tokio::test]
async fn a_store_in_use_is_refused_and_an_unfinished_write_is_no_damage() {
    let (mut broker, _) = filled().await;
    broker.start();
    let last = fill(&broker, 40..43).await[2];
    let (code, out, err) = run("verify", &broker.store(), "");
    assert_eq!((code, &*out), (2, ""));
    assert_has(&err, &["in use by a broker"]);

    // The start of one more record, as a power cut could leave it.
    broker.kill();
    let file = name("commitlog", last);
    let record = fs::read(broker.store().join(&file)).unwrap();
    let mut record = record[(last % FILE_BYTES) as usize..][..2000].to_vec();
    let next = last + u64::from(u32::from_be_bytes(*record.first_chunk().unwrap()));
    record[28..36].copy_from_slice(&next.to_be_bytes());
    overwrite(&broker, &file, next % FILE_BYTES, &record);

    let (code, out, _) = run("verify", &broker.store(), "");
    assert_eq!(code, 0, "{out}");
    assert_has(
        &out,
        &["No damage: 43 intact records", "4 log files", "seal 1 file"],
    );
    broker.start();
    broker.terminate();
    let report = verify(&broker);
    let counts = ["records", "unsealed_files", "findings"].map(|name| &report[name]);
    assert_eq!(counts, [43, 0, 0]);
}

#[tokio::test]
async fn a_flipped_bit_in_an_old_file_and_one_in_the_newest_cost_two_messages() {
    let (mut broker, mut places) = filled().await;
    broker.start();
    places.extend(fill(&broker, 40..45).await);
    broker.kill();
    flip_at(&broker, places[3] + 30_000);
    flip_at(&broker, places[42] + 30_000);
    let expected = [lost(&places, 3), lost(&places, 42)];
    assert_eq!(damage(&broker), expected);
    let (code, out, _) = run("verify", &broker.store(), "");
    assert_eq!(code, 1);
    let place = format!("{}\", at byte {}", name("commitlog", 0), places[3]);
    assert_has(
        &out,
        &[&place, "message 3 of orders queue 1", "Damage in 2 places"],
    );

    broker.start();
    fill(&broker, 45..46).await;
    let messages = read_all(&connect(&broker).await, TOPIC, 1).await;
    let offsets = messages.iter().map(|message| message.queue_offset);
    assert!(offsets.eq((0..46).filter(|offset| ![3, 42].contains(offset))));
    assert!(
        messages
            .iter()
            .all(|it| it.body.iter().all(|&byte| byte == b'x'))
    );
    let output = broker.terminate().output;
    assert_has(&output, &["from 3 up to 4", "from 42 up to 43", "damaged"]);
    assert_eq!(damage(&broker), expected);
}

#[tokio::test]
async fn the_index_names_records_that_cannot_name_themselves() {
    let (broker, places) = filled().await;
    // The first block is also what ties an index to its file.
    overwrite(&broker, &name("commitlog", 0), 0, &[0xEE; 100]);
    for offset in [17, 20] {
        let at = places[offset] % FILE_BYTES;
        overwrite(&broker, &name("commitlog", places[offset]), at, &[0; 1024]);
    }
    assert_eq!(damage(&broker), [0, 17, 20].map(|it| lost(&places, it)));
    assert_eq!(verify(&broker)["records"], 37);
}

#[tokio::test]
async fn damaged_indexes_and_saved_files_are_named_and_nothing_is_changed() {
    let (mut broker, _) = filled().await;
    let store = broker.store();
    let [first, second, third] = [0, 1, 2].map(|number| number * FILE_BYTES);
    flip(&broker, &name("consumequeue", first), 64 + 23 + 2 * 24 + 9);
    flip(&broker, &name("index", first), 4096 + 9);
    fs::copy(
        store.join(name("index", third)),
        store.join(name("index", second)),
    )
    .unwrap();
    fs::remove_file(store.join(name("consumequeue", third))).unwrap();
    flip(&broker, "config/queues.json.bak", 60);
    fs::write(store.join("config/consumerOffset.json"), "{").unwrap();
    fs::write(store.join("config/topics.json.bak"), "{}").unwrap();
    fs::remove_dir(store.join("trash")).unwrap();
    fs::remove_file(store.join("lock")).unwrap();

    let before = listing(&store);
    let mut found = damage(&broker);
    found.sort();
    let expected = [
        "config config/consumerOffset.json".to_owned(),
        "config config/queues.json.bak".to_owned(),
        "config config/topics.json.bak".to_owned(),
        format!("index {} 135", name("consumequeue", first)),
        format!("index {}", name("consumequeue", third)),
        format!("index {} 4096", name("index", first)),
        format!("index {}", name("index", second)),
    ];
    assert_eq!(found, expected);
    assert_eq!(run("dump", &store, "").0, 1);
    assert_eq!(listing(&store), before);

    // The cure that it gives.
    fs::remove_file(store.join(name("index", first))).unwrap();
    broker.start();
    broker.terminate();
    assert!(
        damage(&broker)
            .iter()
            .all(|line| line.starts_with("config"))
    );
}

#[tokio::test]
async fn a_missing_file_is_a_gap_and_a_short_one_names_what_it_lost() {
    let (broker, places) = filled().await;
    fs::remove_file(broker.store().join(name("commitlog", FILE_BYTES))).unwrap();
    assert_eq!(damage(&broker), ["queue orders 1 15..30"]);

    let first = broker.store().join(name("commitlog", 0));
    let file = fs::File::options().write(true).open(first).unwrap();
    file.set_len(places[14]).unwrap();
    let report = verify(&broker);
    assert_eq!(report["records"], json!(24));
    assert!(damage(&broker).contains(&lost(&places, 14)), "{report}");
}

#[test]
fn what_is_no_store_cannot_be_checked_and_is_not_made_one() {
    let directory = tempfile::tempdir().unwrap();
    for path in [directory.path(), &directory.path().join("absent")] {
        let (code, _, err) = run("verify", path, "");
        assert_eq!(code, 2);
        assert_has(&err, &["is not an Ullage store"]);
    }
    assert_eq!(listing(directory.path()).len(), 1);
}
