//! The engine's CPU time for a message of 1 KiB. The disk is simulated, and its time is left out.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/store/rig.rs"]
mod rig;

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use rig::{Rig, message, queue};
use ullage_engine::record::Draft;
use ullage_engine::{Options, Origin, QueueOffset, ReadRequest};

const BODY: [u8; 1024] = [7; 1024];
const PROPERTIES: &str = "UNIQ_KEY\u{1}7F0000010001251A69D72E1F3A2B0000\u{2}TAGS\u{1}paid\u{2}";
/// Fewer than the tail holds, so that no append waits.
const BURST: u64 = 2000;
const STORED: u64 = 10 * BURST;

fn options() -> Options {
    Options {
        file_bytes: 64 << 20,
        shard_memory_bytes: 32 << 20,
        ..rig::options(1)
    }
}

/// Returns how long the appends took, without their writes.
fn append(rig: &mut Rig, count: u64) -> Duration {
    let mut draft = Draft::of(&message(&queue(0), &BODY), &[PROPERTIES.as_bytes()]).unwrap();
    let began = Instant::now();
    for token in 0..count {
        rig.shards[0].append(&mut draft, Origin::Producer, token, rig.now);
    }
    let took = began.elapsed();
    rig.run_until(|rig| rig.appended.len() as u64 == count);
    assert!(rig.appended.drain(..).all(|(_, outcome)| outcome.is_ok()));
    took
}

fn filled() -> Rig {
    let mut rig = Rig::new(options());
    for _ in 0..STORED / BURST {
        append(&mut rig, BURST);
    }
    rig
}

fn encoding(criterion: &mut Criterion) {
    let (queue, mut draft) = (queue(0), Draft::default());
    let message = message(&queue, &BODY);
    criterion.bench_function("encode a record", |bencher| {
        bencher.iter(|| {
            draft.clear();
            draft
                .push(black_box(&message), &[PROPERTIES.as_bytes()])
                .unwrap();
        });
    });
}

fn appending(criterion: &mut Criterion) {
    let (mut rig, mut stored) = (filled(), STORED);
    criterion.bench_function("append", |bencher| {
        bencher.iter_custom(|count| {
            let bursts = (0..count).step_by(BURST as usize).map(|done| {
                // The simulated disk is in memory, so the store must not grow without end.
                if stored >= 2 * STORED {
                    (rig, stored) = (filled(), STORED);
                }
                let burst = BURST.min(count - done);
                stored += burst;
                append(&mut rig, burst)
            });
            bursts.sum()
        });
    });
}

fn looking_up(criterion: &mut Criterion) {
    let sealed = Rig::open(filled().close(), options()).unwrap();
    for (name, mut rig) in [("open file", filled()), ("sealed file", sealed)] {
        let (queue, mut random) = (queue(0), fastrand::Rng::with_seed(1));
        criterion.bench_function(&format!("look up 32 entries/{name}"), |bencher| {
            bencher.iter(|| {
                let from = QueueOffset(random.u64(..STORED - 32));
                let found = rig.read(ReadRequest::listing(queue.clone(), from, 32));
                assert_eq!(found.unwrap().messages, 32);
            });
        });
    }
}

criterion_group! {
    name = benches;
    // Each timed append has an untimed write behind it, which takes far longer.
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    targets = encoding, appending, looking_up
}
criterion_main!(benches);
