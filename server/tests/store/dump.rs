//! `ullage store dump`.

use ullage_protocol::client::NewMessage;

use crate::kit::*;

#[tokio::test]
async fn filters_choose_records_and_damage_goes_to_stderr() {
    let (broker, places) = filled().await;
    let offsets = |options| {
        Vec::from_iter(
            dump(&broker, options)
                .iter()
                .map(|it| it["offset"].as_u64().unwrap()),
        )
    };
    assert_eq!(
        offsets("--topic orders -q 1 --from 13 --to 17"),
        [13, 14, 15, 16]
    );
    assert_eq!(offsets("--file 00000000000002097152 --to 32"), [30, 31]);
    assert_eq!(offsets("--topic other"), [0; 0]);
    assert_eq!(offsets("--queue 0"), [0; 0]);
    assert_eq!(run("dump", &broker.store(), "--file 7").0, 2);

    let record = &dump(&broker, "--from 16 --to 17")[0];
    assert_eq!(record["file"], name("commitlog", places[16]));
    assert_eq!(record["byte"], places[16] % FILE_BYTES);
    assert_eq!(record["properties"]["KEYS"], "k16");

    flip_at(&broker, places[1] + 500);
    let (code, out, err) = run("dump", &broker.store(), "--to 3");
    assert_eq!((code, out.lines().count()), (1, 2));
    assert_has(&err, &["message 1 of orders queue 1"]);
}

#[tokio::test]
async fn a_record_cannot_steer_the_terminal() {
    let mut broker = small_broker().started();
    let client = connect(&broker).await;
    for body in [&b"a\tb\n\x1b[2J"[..], b"\xff"] {
        let message = NewMessage::new(body).property("note", "\u{9b}");
        client.send(TOPIC, 0, &message).await.unwrap();
    }
    broker.kill();

    let (_, out, _) = run("dump", &broker.store(), "");
    let rows = Vec::from_iter(out.lines().map(|line| Vec::from_iter(line.split('\t'))));
    assert_eq!(rows[0][..2], ["00000000000000000000", "0"]);
    assert_eq!(rows[1][3..6], ["orders", "0", "1"]);
    assert_has(rows[0][6], &[r"note=\u{9b}"]);
    assert_eq!([rows[0][7], rows[1][7]], [r"a\tb\n\u{1b}[2J", r"\xff"]);
    let records = dump(&broker, "");
    assert_eq!(records[0]["body"], "a\tb\n\x1b[2J");
    assert_eq!(records[1]["body_base64"], "/w==");
}
