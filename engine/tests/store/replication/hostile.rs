//! Packets that no leader or follower would send may end a session, and never the process.

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use serde_json::Value;
use ullage_engine::SavedFile;
use ullage_engine::replication::*;

use super::pair::{Pair, decode, open_replica};
use crate::rig::{ROOT, Rig, new_disk, options, queue};

const NUMBERS: [u64; 12] = [
    0,
    1,
    4096,
    5000,
    (64 << 10) - 8,
    (64 << 10) - 1,
    64 << 10,
    128 << 10,
    u32::MAX as u64,
    (1 << 63) - (64 << 10),
    i64::MAX as u64,
    u64::MAX,
];
const NAMES: [&str; 6] = [
    "",
    "../../outside.json",
    "/outside.json",
    "replica.json",
    "import.json",
    "other.journal",
];

fn distort(value: &mut Value, random: &mut Rng) {
    match value {
        Value::Array(items) => {
            items.extend(random.choice(items.clone()).filter(|_| random.u8(..8) == 0));
            items.iter_mut().for_each(|it| distort(it, random));
        }
        Value::Object(fields) => fields.values_mut().for_each(|it| distort(it, random)),
        _ if random.u8(..3) > 0 => {}
        Value::String(text) => *text = random.choice(NAMES).unwrap().into(),
        _ => *value = random.choice(NUMBERS).into(),
    }
}

/// Returns `None` if the result is no message at all.
fn distorted(message: &Message, random: &mut Rng) -> Option<Message> {
    let mut value = serde_json::to_value(message).unwrap();
    distort(&mut value, random);
    serde_json::from_value(value).ok()
}

/// It has had two sessions, with packets of most kinds.
fn busy_pair() -> Pair {
    let mut pair = Pair::new(new_disk(1), new_disk(2), Quorum::Fixed { min_copies: 1 });
    pair.leader.send(&queue(0), 0..70);
    pair.connect().unwrap();
    pair.send(&queue(1), 0..6);
    pair.connect().unwrap();
    (SavedFile::new(&pair.leader.volume, "topics.json").save(b"{}")).unwrap();
    ullage_engine::Journal::create(&pair.leader.volume, "metadata.journal")
        .and_then(|it| it.append(&["record"], 1 << 20))
        .unwrap();
    pair.leader.owner(&queue(1)).seal_open_file();
    pair.send(&queue(1), 6..8);
    pair
}

#[test]
fn no_stream_makes_a_follower_panic_or_write_outside_its_store() {
    let frames = busy_pair().frames;
    let play = |seed| {
        let (mut random, disk) = (Rng::with_seed(seed), new_disk(seed));
        let (mut replica, mut refusals) = (open_replica(&disk), 0);
        for frame in &frames {
            let mut packet = decode(frame);
            match random.u8(..60) {
                0 => packet = decode(random.choice(&frames).unwrap()),
                1 => packet.payload.truncate(random.usize(..2000)),
                2 => random.fill(packet.payload.get_mut(1000..1200).unwrap_or_default()),
                3..8 => {
                    let message = distorted(&packet.message, &mut random);
                    packet.message = message.unwrap_or(packet.message);
                }
                _ => {}
            }
            refusals += u64::from(replica.apply(vec![packet], Duration::ZERO).is_err());
        }
        assert!(disk.paths().iter().all(|it| it.starts_with(ROOT)));
        assert!(!(disk.paths().iter()).any(|it| it.ends_with("outside.json")));
        replica.prepare_to_lead(1).unwrap();
        drop(Rig::open(disk, options(2)));
        refusals
    };
    let checked =
        |seed| std::panic::catch_unwind(|| play(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    assert!((0..400).map(checked).sum::<u64>() > 400);
}

#[test]
fn no_inventory_makes_a_leader_panic() {
    let (mut pair, mut random) = (busy_pair(), Rng::with_seed(1));
    for _ in 0..300 {
        let (mut catch_up, manifest) = pair.begin_catch_up();
        let answer = pair.follower.apply(vec![manifest], Duration::ZERO);
        let Packet { message, payload } = answer.unwrap().remove(0);
        if let Some(Message::Inventory(inventory)) = distorted(&message, &mut random) {
            let first_blocks = &payload[..random
                .choice([0, 100, payload.len()])
                .unwrap()
                .min(payload.len())];
            catch_up.handle_inventory(inventory, first_blocks).unwrap();
            while let CatchUpStep::Send(_) = catch_up.step().unwrap() {}
        }
    }
}

#[test]
fn an_answer_to_a_mark_that_was_never_sent_confirms_nothing() {
    let pair = busy_pair();
    let unanswered = pair.feed.confirm(async |_| ()).now_or_never();
    assert_eq!(unanswered, Some(false));
    let probe = pair.feed.published();
    let answer = Message::Ack(u64::MAX).into();
    assert!((pair.feed).handle(pair.session.unwrap(), answer, Duration::ZERO));
    assert!(!pair.feed.is_replicated(probe));
}
