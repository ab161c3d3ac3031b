//! The table of leases, against a plain map and at its limits.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ullage_engine::leases::*;
use ullage_engine::record::{Draft, Record};
use ullage_engine::retention::{Loss, Reason};
use ullage_engine::*;

use crate::rig::message;

const SECOND: Duration = Duration::from_secs(1);

/// A table over a queue that is never read from a disk.
struct Bench {
    table: LeaseTable,
    queue: QueueKey,
    end: u64,
    now: Now,
    woken: Arc<Flag>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Watcher for Flag {
    fn wake(&self, _: &QueueKey) {
        self.0.store(true, Relaxed);
    }
}

impl Bench {
    fn new(end: u64) -> Self {
        Self {
            table: LeaseTable::default(),
            queue: QueueKey::new("orders", 0),
            end,
            now: Now::default(),
            woken: Arc::default(),
        }
    }

    fn terms(&self, group: &str) -> Terms {
        Terms {
            group: group.into(),
            pop_time: self.now.wall,
            invisible: 10 * SECOND,
            holder: None,
            max_deliveries: u32::MAX,
            is_ordered: false,
            attempt_id: None,
        }
    }

    fn pass(&mut self, span: Duration) {
        self.now = self.now + span;
        self.table.tick(self.now);
    }

    fn begin(&mut self, terms: &Terms, most: u32) -> Result<Step, LeaseError> {
        let request = ReadRequest::new(self.queue.clone(), QueueOffset(0), most);
        let bounds = Bounds {
            end: QueueOffset(self.end),
            ..Bounds::default()
        };
        self.woken.0.store(false, Relaxed);
        (self.table).begin_take(terms, (request, bounds), self.woken.clone(), self.now)
    }

    fn read(&self, request: ReadRequest) -> Found {
        let last = (request.from.0 + u64::from(request.max_messages)).min(self.end);
        let new = || (request.from.0..last).map(QueueOffset).collect();
        let (mut found, mut draft) = (Found::default(), Draft::default());
        draft.push(&message(&self.queue, b"x"), &[]).unwrap();
        for offset in request.only.clone().unwrap_or_else(new) {
            (found.records).extend(draft.stamp(LogOffset(0), offset, Timestamp(1)));
            found.next = offset + 1;
        }
        found
    }

    /// Returns each message's offset and its count of retries.
    fn take(&mut self, terms: &Terms, most: u32) -> Vec<(u64, i32)> {
        let Step::Read(ticket, request) = self.begin(terms, most).unwrap() else {
            return Vec::new();
        };
        let found = Some(self.read(request));
        let taken = self
            .table
            .end_take((terms, ticket), found, |_| true, self.now);
        let each = Record::all(&taken.records);
        Vec::from_iter(each.map(|it| (it.queue_offset().0, it.message().reconsume_times)))
    }

    fn settle(&mut self, terms: &Terms, offset: u64, how: Settlement) -> Result<bool, LeaseError> {
        let receipt = Receipt {
            queue: self.queue.clone(),
            offset: QueueOffset(offset),
            pop_time: terms.pop_time,
        };
        self.table.settle(&terms.group, &receipt, how, self.now)
    }
}

#[test]
fn a_lease_that_begins_within_a_millisecond_does_not_end_early() {
    let (mut bench, fraction) = (Bench::new(1), Duration::from_micros(400));
    bench.pass(fraction);
    assert_eq!(bench.take(&bench.terms("g"), 1), [(0, 0)]);
    bench.pass(10 * SECOND - fraction);
    assert_eq!(bench.take(&bench.terms("g"), 1), []);
    bench.pass(Duration::from_millis(1));
    assert_eq!(bench.take(&bench.terms("g"), 1), [(0, 1)]);
}

#[test]
fn it_agrees_with_a_plain_map_and_wakes_its_watcher_whenever_it_has_something() {
    for seed in 0..30 {
        let (mut random, mut bench) = (fastrand::Rng::with_seed(seed), Bench::new(0));
        let (mut lent, mut next) = (BTreeMap::<u64, (Terms, Duration, i32)>::new(), 0);
        bench.take(&bench.terms("g"), 1);
        for _ in 0..1500 {
            bench.pass(Duration::from_millis(random.u64(1..800)));
            let now = bench.now.steady;
            let has_work = next < bench.end || lent.values().any(|it| it.1 <= now);
            assert!(!has_work || bench.woken.0.load(Relaxed), "seed {seed}");
            match (
                random.u8(..4),
                random.choice(Vec::from_iter(lent.keys().copied())),
            ) {
                (0, _) => {
                    bench.end += random.u64(..6);
                    let end = QueueOffset(bench.end);
                    bench.table.note_growth(&bench.queue, || end, bench.now);
                }
                (1, _) | (_, None) => {
                    let terms = bench.terms("g");
                    let taken = bench.take(&terms, random.u32(1..=32));
                    assert_eq!(has_work, !taken.is_empty(), "seed {seed}");
                    for (offset, retries) in taken {
                        let lease = (terms.clone(), now + terms.invisible, retries);
                        match lent.insert(offset, lease) {
                            Some((_, until, before)) => {
                                assert!(until <= now && retries == before + 1)
                            }
                            None => {
                                assert_eq!((offset, retries), (next, 0));
                                next += 1;
                            }
                        }
                    }
                }
                (2, Some(offset)) => {
                    let (span, lease) = (SECOND * random.u32(..20), lent.get_mut(&offset).unwrap());
                    assert_eq!(
                        bench.settle(&lease.0, offset, Settlement::HideFor(span)),
                        Ok(true)
                    );
                    lease.1 = now + span;
                }
                (_, Some(first)) => {
                    for (offset, (terms, ..)) in lent.extract_if(first..first + 20, |_, _| true) {
                        assert_eq!(bench.settle(&terms, offset, Settlement::Ack), Ok(true));
                    }
                }
            }
            let standing = bench.table.standing("g", &bench.queue).unwrap();
            let floor = lent.keys().next().copied().unwrap_or(next);
            assert_eq!(
                (standing.floor.0, standing.in_flight),
                (floor, lent.len() as u64)
            );
        }
    }
}

#[test]
fn a_group_that_never_acknowledges_is_stopped_after_a_million_and_stops_no_other() {
    let mut bench = Bench::new(u64::MAX / 2);
    let (hoarder, other) = (bench.terms("hoarder"), bench.terms("other"));
    while let Ok(Step::Read(ticket, request)) = bench.begin(&hoarder, 512) {
        let found = Some(bench.read(request));
        bench
            .table
            .end_take((&hoarder, ticket), found, |_| true, bench.now);
    }
    assert_eq!(bench.begin(&hoarder, 1).err(), Some(LeaseError::Full));
    let in_flight = bench
        .table
        .standing("hoarder", &bench.queue)
        .unwrap()
        .in_flight;
    assert!((1_000_000..2_000_000).contains(&in_flight), "{in_flight}");
    assert_eq!(bench.take(&other, 2), [(0, 0), (1, 0)]);

    bench.table.take_unsaved(false, bench.now);
    bench.settle(&hoarder, 70_000, Settlement::Ack).unwrap();
    let saved = serde_json::to_vec(&bench.table.take_unsaved(false, bench.now)).unwrap();
    assert!(saved.len() < 200, "one ack saves {} bytes", saved.len());
    bench.pass(10 * SECOND);
    assert_eq!(bench.take(&hoarder, 1), [(0, 1)]);
}

#[test]
fn a_holders_messages_come_back_when_it_goes_and_no_others() {
    let mut bench = Bench::new(2);
    let [gone, staying] = [1, 2].map(|id| Terms {
        holder: NonZeroU64::new(id),
        invisible: MAX_HOLD,
        ..bench.terms("g")
    });
    assert_eq!(
        (bench.take(&staying, 1), bench.take(&gone, 1)),
        (vec![(0, 0)], vec![(1, 0)])
    );
    bench.pass(3600 * SECOND);
    bench
        .table
        .release(&gone.group, gone.holder.unwrap(), bench.now);
    assert_eq!(bench.take(&staying, 32), []);
    bench.pass(SECOND);
    assert!(bench.woken.0.load(Relaxed));
    assert_eq!(bench.take(&staying, 32), [(1, 1)]);
}

#[test]
fn after_a_restart_a_holder_keeps_its_messages_while_it_acknowledges_and_none_is_dead_unseen() {
    let mut bench = Bench::new(6);
    let terms = Terms {
        holder: NonZeroU64::new(1),
        invisible: MAX_HOLD,
        max_deliveries: 1,
        ..bench.terms("g")
    };
    bench.take(&terms, 6);
    bench.table = LeaseTable::restore(&bench.table.take_unsaved(true, bench.now), bench.now);
    for offset in 0..5 {
        bench.pass(25 * SECOND);
        assert_eq!(bench.take(&terms, 32), []);
        assert_eq!(bench.settle(&terms, offset, Settlement::Ack), Ok(true));
    }
    bench.pass(35 * SECOND);
    assert_eq!(bench.take(&terms, 32), [(5, 1)]);
}

#[test]
fn what_happens_during_a_read_holds() {
    let mut bench = Bench::new(3);
    let first = bench.terms("g");
    bench.take(&first, 3);
    bench.pass(10 * SECOND);
    let second = bench.terms("g");
    for is_reset in [false, true] {
        let Ok(Step::Read(ticket, request)) = bench.begin(&second, 3) else {
            panic!("nothing is due");
        };
        assert_eq!(bench.take(&second, 3), []);
        let expected = match is_reset {
            true => {
                bench.table.remove(&second.group, &bench.queue);
                vec![]
            }
            false => {
                bench.settle(&first, 1, Settlement::Ack).unwrap();
                vec![QueueOffset(0), QueueOffset(2)]
            }
        };
        let found = Some(bench.read(request));
        let taken = bench
            .table
            .end_take((&second, ticket), found, |_| true, bench.now);
        let offsets = Vec::from_iter(Record::all(&taken.records).map(|it| it.queue_offset()));
        assert_eq!((&offsets, &taken.offsets), (&expected, &expected));
        bench.pass(10 * SECOND);
    }
}

#[test]
fn a_loss_counts_only_what_was_not_acknowledged() {
    let mut bench = Bench::new(200);
    let terms = bench.terms("g");
    bench.take(&terms, 100);
    for offset in (0..100).filter(|it| ![3, 63, 64, 99].contains(it)) {
        bench.settle(&terms, offset, Settlement::Ack).unwrap();
    }
    let range = QueueOffset(4)..QueueOffset(150);
    let loss = Loss::new(
        None,
        bench.queue.clone(),
        range,
        Reason::Expired,
        Timestamp(0),
    );
    let left = bench.table.unacked("g", &bench.queue).unwrap().trim(&loss);
    assert_eq!(
        Vec::from_iter(left.iter().map(|it| (it.from.0, it.to.0))),
        [(63, 65), (99, 150)]
    );
}
