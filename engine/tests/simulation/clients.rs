//! Producers, consumers and an operator, and the tasks of a running broker.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use ullage_engine::deferred::records::{TIMER_TOPIC, Wait};
use ullage_engine::deferred::{CheckBack, Resolution};
use ullage_engine::record::{Draft, Record};
use ullage_engine::retention::{Loss, Reason};
use ullage_engine::*;

use crate::broker::{Broker, Phase};
use crate::driver::Log;
use crate::messages::*;
use crate::pop::popped_queues;

impl Broker {
    pub(crate) fn start_machines(self: &Rc<Self>) {
        for shard in 0..self.node.options.shards {
            self.spawn(async move |broker| {
                let node = &broker.node;
                node.machines[shard].run_levels(&node.log()).await;
            });
        }
        self.spawn(async |broker| {
            let node = &broker.node;
            let log = Log {
                is_for_timers: true,
                ..node.log()
            };
            let shard = shard_of(TIMER_TOPIC, 0, node.options.shards);
            node.machines[shard].run_timers(&log).await;
        });
        self.spawn(async |broker| {
            let node = &broker.node;
            let pick = async |_| {
                node.pause(node.world.span(20)).await;
                (!node.world.one_in(8)).then_some(())
            };
            let ask = |(), check: CheckBack<'_>| broker.check_back(&check);
            let machines = &node.machines[broker.halves_shard()];
            machines
                .run_transactions(&node.log(), pick, ask, drop)
                .await;
        });
        self.spawn(async |broker| broker.saver.keep_saving_progress().await);
        let interval = self.node.world.span(3000);
        self.spawn(async move |broker| broker.saver.keep_saving_offsets(interval).await);
        self.spawn(async |broker| {
            let (world, retention) = (&broker.node.world, &broker.retention);
            loop {
                retention.rest(world.span(500)).await;
                let _ = broker.check_that_all_expires().await;
                let _ = retention.retire(world.one_in(10)).await;
            }
        });
        self.every(3000, async |broker| broker.saver.collect_losses().await);
        self.every(200, async |broker| broker.consume(0).await);
        if self.node.world.model().pop.is_on {
            self.spawn(async |broker| broker.saver.keep_saving_leases().await);
            self.every(1000, async |broker| broker.confirm_acks().await);
            for queue in popped_queues().chain(popped_queues().take(2)) {
                self.every(400, async move |broker| {
                    broker.pop(queue.clone(), false).await
                });
            }
        }
    }

    pub(crate) fn start_clients(self: &Rc<Self>) {
        for _ in 0..3 {
            let pause = self.node.world.pick(&[10, 50, 300]);
            self.every(pause, async |broker| {
                let (node, now) = (&broker.node, broker.node.world.now().steady);
                if node.world.model().lull_from.is_some_and(|from| from < now) {
                    node.pause(node.world.span(1500)).await;
                }
                broker.produce();
            });
        }
        self.every(3000, async |broker| broker.consume(1).await);
        self.every(8000, async |broker| {
            broker.delete_topic(DELETED_TOPIC).await
        });
    }

    fn spawn(self: &Rc<Self>, work: impl AsyncFnOnce(Rc<Self>) + 'static) {
        self.node.spawn(work(Rc::clone(self)));
    }

    /// Does `work` again and again, with rests of up to `millis`.
    fn every(self: &Rc<Self>, millis: u64, work: impl AsyncFn(Rc<Self>) + 'static) {
        self.spawn(async move |broker| {
            loop {
                broker.node.pause(broker.node.world.span(millis)).await;
                work(Rc::clone(&broker)).await;
            }
        });
    }

    fn produce(self: Rc<Self>) {
        let world = &self.node.world;
        let kind = match world.below(10) {
            0 => Kind::Waiting(Wait::Level(world.pick(&[1, 2]))),
            1 | 2 => Kind::Waiting(Wait::Until(
                world.now().wall + world.span(world.pick(&[500, 9000])),
            )),
            3 | 4 => Kind::Waiting(Wait::Resolution),
            _ => Kind::Plain,
        };
        let (queue, mut draft) = (world.pick(&QUEUES), Draft::default());
        if self.phase.get() > Phase::Serving || self.node.deleted_topics.borrow().contains(queue.0)
        {
            return;
        }
        let is_batch = kind == Kind::Plain && world.one_in(5);
        let longest = if !is_batch && world.one_in(15) {
            12_000
        } else {
            700
        };
        let letter = Letter {
            kind,
            queue,
            len: world.below(longest) as usize,
        };
        let number = world.model().write(letter, &mut draft);
        for _ in 0..if is_batch { 2 } else { 0 } {
            world.model().write(letter, &mut draft);
        }
        let answer = self.node.submit(draft, Origin::Producer);
        self.spawn(async move |broker| {
            if let Ok(appended) = answer.take().await {
                broker.follow_up(number, letter, appended).await;
            }
        });
    }

    async fn follow_up(self: Rc<Self>, number: Number, letter: Letter, appended: Appended) {
        let (node, world) = (&self.node, &self.node.world);
        match letter.kind {
            Kind::Waiting(Wait::Until(due)) if world.one_in(3) => {
                node.pause(world.span(500)).await;
                let mut draft = Draft::default();
                world.model().write(
                    Letter {
                        kind: Kind::Cancel(number, due),
                        len: 0,
                        ..letter
                    },
                    &mut draft,
                );
                node.submit(draft, Origin::Broker);
            }
            Kind::Waiting(Wait::Resolution) => {
                for _ in 0..world.below(3) {
                    self.give_resolution(number, (appended.queue_offset, appended.log_offset));
                }
            }
            _ => {}
        }
    }

    fn check_back(self: &Rc<Self>, check: &CheckBack<'_>) -> bool {
        let number = number(&check.record).unwrap();
        if !self.node.is_deposed() {
            self.node.world.model().checked_back(number);
        }
        if !self.node.world.one_in(3) {
            self.give_resolution(number, (check.id, check.log_offset));
        }
        true
    }

    fn give_resolution(self: &Rc<Self>, number: Number, offsets: (QueueOffset, LogOffset)) {
        self.spawn(async move |broker| {
            let (node, world) = (&broker.node, &broker.node.world);
            node.pause(world.span(world.pick(&[5, 500]))).await;
            let resolution =
                world.pick(&[Resolution::Commit, Resolution::Commit, Resolution::Rollback]);
            if broker.phase.get() >= Phase::Halted {
                return;
            }
            world.model().offered(number, resolution);
            let (under_way, log) = (&broker.resolutions_under_way, node.log());
            under_way.update(|count| count + 1);
            let decided = (broker.transactions()).decide(&log, PRODUCERS, offsets, resolution);
            if decided.await.is_ok() {
                world.model().decided(number, resolution);
            }
            under_way.update(|count| count - 1);
        });
    }

    async fn consume(&self, group: usize) {
        let (world, queues) = (&self.node.world, Vec::from_iter(read_queues()));
        let queue = queues[world.below(queues.len() as u64) as usize].clone();
        self.consume_from(group, queue).await;
    }

    /// Both groups read from most of the queues at once, so that some files may go for space.
    pub(crate) async fn catch_up(&self) {
        let places = read_queues().flat_map(|queue| [(0, queue.clone()), (1, queue)]);
        let most = places.filter(|_| !self.node.world.one_in(12));
        join_all(most.map(|(group, queue)| self.consume_from(group, queue))).await;
        let pops = self.node.world.model().pop.is_on;
        join_all(
            popped_queues()
                .filter(|_| pops)
                .map(|queue| self.pop(queue, true)),
        )
        .await;
    }

    async fn consume_from(&self, group: usize, queue: QueueKey) {
        let (node, name) = (&self.node, GROUPS[group]);
        let from = node.readers.borrow()[&queue.topic][name]
            .get(&queue.id)
            .copied();
        let found = self
            .pull(&queue, from.unwrap_or_default(), node.world.pick(&[1, 32]))
            .await;
        node.world
            .model()
            .consumed(group, Record::all(&found.records));
        let loss = |hole: &std::ops::Range<_>| {
            let (group, now) = (Some(name.into()), node.world.now().wall);
            Loss::new(group, queue.clone(), hole.clone(), Reason::Damaged, now)
        };
        self.saver.record(found.holes.iter().map(loss).collect());
        // A client's commit takes a while to come back.
        node.pause(Duration::from_millis(100)).await;
        if self.phase.get() == Phase::Closed {
            return;
        }
        node.have_offsets_changed.set(true);
        let readers = &mut *node.readers.borrow_mut();
        let offsets = readers
            .get_mut(&queue.topic)
            .unwrap()
            .get_mut(name)
            .unwrap();
        offsets.insert(queue.id, found.next);
    }

    async fn pull(&self, queue: &QueueKey, from: QueueOffset, most: u32) -> Found {
        loop {
            let request = ReadRequest::new(queue.clone(), from, most);
            match self.node.fetch(request).await {
                Ok(found) => return found,
                Err(ReadError::Disk(_)) => self.node.pause(Duration::from_millis(500)).await,
                Err(_) => self.node.pause(Duration::from_millis(50)).await,
            }
        }
    }

    /// Reads all there is, and has the model account for what is not.
    pub(crate) async fn audit(&self) {
        for queue in read_queues().chain(waiting_queues()) {
            let mut found = self.pull(&queue, QueueOffset(0), 64).await;
            while found.next < found.bounds.end {
                found = self.pull(&queue, found.next, 64).await;
            }
            if self.node.is_deposed() {
                return;
            }
            self.node
                .world
                .model()
                .audit(&queue, found.bounds, &self.saver.losses().ledger);
        }
        self.audit_leases();
        for queue in read_queues() {
            let _ = self.check_search(queue).await;
        }
    }

    /// A search by time finds what a look at every message does.
    async fn check_search(&self, queue: QueueKey) -> Result<(), ReadError> {
        let listing = |most| ReadRequest::listing(queue.clone(), QueueOffset(0), most);
        let all = self.node.fetch(listing(1000)).await?;
        if all.listed.is_empty() {
            return Ok(());
        }
        // A search is most easily misled where the clock was set back.
        let falls = all.listed.windows(2).filter(|it| it[1].time < it[0].time);
        let mut times = Vec::from_iter(falls.map(|it| it[0].time));
        if times.is_empty() || self.node.world.one_in(4) {
            times.extend(all.listed.iter().map(|it| it.time));
        }
        let time = self.node.world.pick(&times);
        let request = ReadRequest {
            not_before: Some(time),
            ..listing(1)
        };
        let found = self.node.fetch(request).await?;
        // Files may have been retired while the list was being read.
        if found.bounds.start <= all.listed[0].offset {
            let first = all.listed.iter().find(|it| it.time >= time);
            let offsets = [found.listed.first(), first].map(|it| it.map(|it| it.offset));
            assert_eq!(
                offsets[0], offsets[1],
                "a search by time in {queue} is wrong"
            );
        }
        Ok(())
    }
}
