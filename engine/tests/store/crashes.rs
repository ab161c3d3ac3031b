//! Power cuts at random steps, with faults, on a changing number of shards.

use std::collections::BTreeMap;
use std::time::Duration;

use ullage_engine::Options;
use ullage_engine::disk::sim::Faults;

use crate::rig::*;

const QUEUES: u32 = 5;

fn play(seed: u64) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let disk = new_disk(seed);
    let mut sent: Vec<u32> = Vec::new();
    // By queue: what each offset was promised to hold, by an acknowledgement or by a read.
    let mut promised = vec![BTreeMap::new(); QUEUES as usize];
    for _ in 0..6 {
        let options = Options {
            shards: random.usize(1..=3),
            ..options(1)
        };
        if random.bool() {
            disk.cut_power_after(random.u64(..120));
            drop(Rig::open(disk.clone(), options));
            disk.power_cycle();
        }
        let mut rig = Rig::open(disk.clone(), options).unwrap();
        for id in 0..QUEUES {
            let (messages, _) = rig.read_all(&queue(id));
            assert!(
                messages.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1),
                "order: {messages:?}"
            );
            let found: BTreeMap<u64, u64> = messages.into_iter().collect();
            for (offset, number) in &promised[id as usize] {
                assert_eq!(
                    found.get(offset),
                    Some(number),
                    "queue {id}, offset {offset}"
                );
            }
            assert!(found.values().all(|&number| sent[number as usize] == id));
            promised[id as usize] = found;
        }

        let error = if random.bool() { 0.03 } else { 0.0 };
        disk.set_faults(Faults {
            write_error: error,
            sync_error: error,
            read_error: error,
            short_write: 0.2,
            slow: 0.5,
        });
        disk.cut_power_after(random.u64(..600));
        while disk.has_power() {
            match random.u8(..10) {
                0..3 => {
                    let (id, number) = (random.u32(..QUEUES), sent.len() as u64);
                    let len = if random.u8(..10) == 0 {
                        16_000
                    } else {
                        random.usize(..1500)
                    };
                    sent.push(id);
                    rig.submit(&queue(id), number, &body(number, len), "");
                }
                3..8 => rig.drive(random.usize(..options.shards)),
                8 => rig.do_one_job(),
                _ => rig.now = rig.now + Duration::from_millis(random.u64(..400)),
            }
        }
        for (number, outcome) in rig.appended.drain(..) {
            if let Ok(appended) = outcome {
                let earlier = promised[sent[number as usize] as usize]
                    .insert(appended.queue_offset.0, number);
                assert_eq!(earlier, None, "an offset was given out twice");
            }
        }
        disk.set_faults(Faults::default());
        rig.cut_power();
    }
    promised.iter().map(BTreeMap::len).sum()
}

#[test]
fn nothing_acknowledged_is_lost_when_the_power_fails_at_any_step() {
    let seeds = std::env::var("SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let play =
        |seed| std::panic::catch_unwind(|| play(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    let acknowledged: usize = (0..seeds).map(play).sum();
    assert!(
        acknowledged as u64 > 50 * seeds,
        "too few messages to prove anything"
    );
}

#[test]
fn async_flush_is_durable_within_half_a_second() {
    for seed in 0..20 {
        let options = Options {
            sync_flush: false,
            ..options(1)
        };
        let mut rig = Rig::open(new_disk(seed), options).unwrap();
        rig.send(&queue(0), 0..20);
        rig.wait(Duration::from_millis(499));
        let mut rig = Rig::open(rig.cut_power(), options).unwrap();
        assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..20));
    }
}
