//! Producers, consumers and an operator, and the tasks of a running broker.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use ullage_engine::deferred::records::Wait;
use ullage_engine::deferred::{CheckBack, LogAccess, LogReader, Resolution};
use ullage_engine::record::{Draft, Record};
use ullage_engine::retention::{Loss, Reason};
use ullage_engine::*;

use crate::control::Control;
use crate::messages::*;

impl Control {
    pub(crate) fn start_machines(self: &Rc<Self>) {
        self.spawn(async |control| {
            control
                .drive(0, async || {
                    control.deferred.levels.step(&control.node).await
                })
                .await;
        });
        self.spawn(async |control| {
            let step = async || {
                control.node.world.model().timers_look();
                control.deferred.timers.step(&control.node).await
            };
            control.drive(1, step).await;
        });
        self.spawn(async |control| {
            let (node, machine) = (&control.node, &control.deferred.transactions);
            let pick = async |_| {
                node.sleep(node.world.span(20)).await;
                (!node.world.one_in(8)).then_some(())
            };
            let ask = |(), check: CheckBack<'_>| control.check_back(&check);
            control
                .drive(2, async || machine.step(node, &pick, &ask).await)
                .await;
        });
        self.every(1000, async |control| drop(control.save_progress()));
        self.every(3000, async |control| drop(control.save_offsets()));
        self.every(500, async |control| drop(control.retire().await));
        self.every(200, async |control| control.consume(0).await);
    }

    pub(crate) fn start_clients(self: &Rc<Self>) {
        for _ in 0..3 {
            let pause = self.node.world.pick(&[10, 50, 300]);
            self.every(pause, async |control| control.produce());
        }
        self.every(3000, async |control| control.consume(1).await);
        self.every(8000, async |control| {
            let _ = control.delete_topic(DELETED_TOPIC).await;
            control.node.sleep(control.node.world.span(500)).await;
            control.node.deleted_topics.borrow_mut().clear();
        });
    }

    fn spawn(self: &Rc<Self>, work: impl AsyncFnOnce(Rc<Self>) + 'static) {
        self.node.spawn(work(Rc::clone(self)));
    }

    /// Does `work` again and again, with rests of up to `millis`.
    fn every(self: &Rc<Self>, millis: u64, work: impl AsyncFn(Rc<Self>) + 'static) {
        self.spawn(async move |control| {
            loop {
                control.node.sleep(control.node.world.span(millis)).await;
                work(Rc::clone(&control)).await;
            }
        });
    }

    fn produce(self: Rc<Self>) {
        let world = &self.node.world;
        let kind = match world.below(10) {
            0 => Kind::Waiting(Wait::Level(world.pick(&[1, 2]))),
            1 | 2 => Kind::Waiting(Wait::Until(
                self.node.now() + world.span(world.pick(&[500, 9000])),
            )),
            3 | 4 => Kind::Waiting(Wait::Resolution),
            _ => Kind::Plain,
        };
        let (queue, mut draft) = (world.pick(&QUEUES), Draft::default());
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
        self.spawn(async move |control| {
            if let Ok(appended) = answer.take().await {
                control.follow_up(number, letter, appended).await;
            }
        });
    }

    async fn follow_up(self: Rc<Self>, number: Number, letter: Letter, appended: Appended) {
        let (node, world) = (&self.node, &self.node.world);
        match letter.kind {
            Kind::Waiting(Wait::Until(due)) if world.one_in(3) => {
                node.sleep(world.span(500)).await;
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
        self.node.world.model().checked_back(number);
        if !self.node.world.one_in(3) {
            self.give_resolution(number, (check.id, check.log_offset));
        }
        true
    }

    fn give_resolution(self: &Rc<Self>, number: Number, offsets: (QueueOffset, LogOffset)) {
        self.spawn(async move |control| {
            let (node, world) = (&control.node, &control.node.world);
            node.sleep(world.span(world.pick(&[5, 500]))).await;
            let resolution =
                world.pick(&[Resolution::Commit, Resolution::Commit, Resolution::Rollback]);
            world.model().offered(number, resolution);
            let machine = &control.deferred.transactions;
            if machine
                .decide(node, PRODUCERS, offsets, resolution)
                .await
                .is_ok()
            {
                world.model().decided(number, resolution);
            }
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
    }

    async fn consume_from(&self, group: usize, queue: QueueKey) {
        let (node, name) = (&self.node, GROUPS[group]);
        let from = self.readers.borrow()[&queue.topic][name]
            .get(&queue.id)
            .copied();
        let found = self
            .pull(&queue, from.unwrap_or_default(), node.world.pick(&[1, 32]))
            .await;
        node.world
            .model()
            .consumed(group, Record::all(&found.records));
        for hole in &found.holes {
            node.record_loss(Loss {
                group: Some(name.into()),
                queue: queue.clone(),
                from: hole.start,
                to: hole.end,
                reason: Reason::Damaged,
                time: node.now(),
                by: None,
                undelivered: None,
            });
        }
        // A client's commit takes a while to come back.
        node.sleep(Duration::from_millis(100)).await;
        let readers = &mut *self.readers.borrow_mut();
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
            match self.node.read(request).await {
                Ok(found) => return found,
                Err(ReadError::Disk(_)) => self.node.sleep(Duration::from_millis(500)).await,
                Err(_) => self.node.sleep(Duration::from_millis(50)).await,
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
            self.node
                .world
                .model()
                .audit(&queue, found.bounds, &self.node.ledger.borrow());
        }
        for queue in read_queues() {
            let _ = self.check_search(queue).await;
        }
    }

    /// A search by time finds what a look at every message does.
    async fn check_search(&self, queue: QueueKey) -> Result<(), ReadError> {
        let listing = |most| ReadRequest::listing(queue.clone(), QueueOffset(0), most);
        let all = self.node.read(listing(1000)).await?;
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
        let found = self.node.read(request).await?;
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
