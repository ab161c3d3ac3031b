//! One epoch of a leader: a broker with its clients, the streams to its followers, and its dealings
//! with the controller.

use std::cell::Cell;
use std::collections::VecDeque;
use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::future::join4;
use ullage_engine::replication::*;
use ullage_engine::{SegmentManager, disk, lifecycle};

use super::host::Caller;
use super::network::Connection;
use super::process::{POLL_INTERVAL, Process};
use super::schedule::{Schedule, race};
use crate::broker::Broker;

const TICK: Duration = Duration::from_millis(100);
/// A healthy disk has synced what was written this many ticks ago.
const TICKS_TO_SYNC: usize = 8;

struct Leader<'a> {
    process: &'a Process,
    schedule: &'a Schedule,
    identity: &'a Identity,
    broker: Rc<Broker>,
    feed: Feed,
    /// Something has happened that may call for a proposal.
    may_propose: Cell<bool>,
    is_stopping: Cell<bool>,
}

impl Process {
    /// `set` is as the claim left it.
    pub(super) async fn lead(
        &self,
        identity: &Identity,
        set: &ReplicaSet,
    ) -> Result<(), Box<dyn Error>> {
        let quorum = Quorum::Controlled {
            min_copies: self.cluster.min_copies,
            leader: identity.id,
            epoch: set.epoch,
            version: set.version,
        };
        let feed = Feed::new(quorum, self.world.pick(&[8 << 10, 1 << 20, 1 << 20]));
        let leader = Leader {
            process: self,
            schedule: &self.cluster.schedule,
            identity,
            broker: Broker::open(&self.world, feed.clone())?.into(),
            feed,
            may_propose: false.into(),
            is_stopping: false.into(),
        };
        self.world.model().all_synced();
        self.world.expect_copies(self.cluster.min_copies > 1);
        let node = &leader.broker.node;
        self.host().offer_to_scrub(&node.volume, &node.catalog);
        self.host().is_told_to_stop.set(false);
        race(leader.run_engine(), leader.serve()).await;
        // The rings are gone, with the reads that they had in flight.
        if !self.host().is_doomed() {
            self.world.disk.survive_kill();
        }
        Ok(())
    }
}

impl Leader<'_> {
    /// Returns if the model has given up messages that this leader may still have.
    async fn run_engine(&self) {
        let (cluster, node, mut tasks) = (&self.process.cluster, &self.broker.node, Vec::new());
        let (world, excuses) = (&node.world, cluster.excused_losses.get());
        poll_fn(|_| {
            if cluster.excused_losses.get() != excuses {
                return Poll::Ready(());
            }
            for _ in (0..=world.below(6)).take_while(|_| world.disk.has_power()) {
                if let Err(due) = node.take_turn(&mut tasks) {
                    self.schedule.wake_at(due);
                    break;
                }
                world.model().tally.steps += 1;
                self.schedule.stir();
            }
            Poll::Pending
        })
        .await;
    }

    /// Runs `work` among the broker's tasks.
    async fn complete<T: 'static>(&self, work: impl AsyncFnOnce(Rc<Broker>) -> T + 'static) -> T {
        let broker = Rc::clone(&self.broker);
        self.schedule.stir();
        self.broker.node.apart(async |_| work(broker).await).await
    }

    async fn serve(&self) {
        let start = async |it: Rc<Broker>| lifecycle::start(&it.retention, &it.report).await;
        if let Err(error) = self.complete(start).await {
            return self.process.blame_disk(&error);
        }
        self.process.cluster.note_leader(self.process.host());
        self.process.host().is_listening.set(true);
        let duties = join4(self.tick(), self.propose(), self.poll(), self.accept());
        let until_stopped = async {
            race(self.work(), self.schedule.until(|| self.must_stop())).await;
            self.stop().await;
        };
        race(async { _ = duties.await }, until_stopped).await;
    }

    /// Returns only at the end of the seed.
    async fn work(&self) {
        let (cluster, world) = (&self.process.cluster, &self.process.world);
        let is_ending = cluster.is_ending.get();
        if is_ending || world.one_in(3) {
            self.complete(async |it| it.audit().await).await;
        }
        self.broker.start_machines();
        if !is_ending {
            self.broker.start_clients();
            return std::future::pending().await;
        }
        self.complete(async |it| it.await_all_outcomes().await)
            .await;
        self.schedule.until(|| cluster.are_all_in_sync()).await;
        if self.stop().await {
            // Retention goes on after a stop.
            (self
                .schedule
                .until(|| self.feed.is_replicated(self.feed.published())))
            .await;
            cluster.end();
        }
    }

    fn must_stop(&self) -> bool {
        let has_successor = self.process.client.set.borrow().successor.is_some();
        self.feed.is_closed() || has_successor || self.process.host().is_told_to_stop.get()
    }

    /// Says whether all was saved, and has reached the followers.
    async fn stop(&self) -> bool {
        if self.is_stopping.replace(true) {
            return false;
        }
        let stop = async |broker: Rc<Broker>| {
            let (node, outcome) = (&broker.node, lifecycle::stop(&broker.saver, &*broker).await);
            node.call_segment_manager(SegmentManager::tick).await;
            let is_clean = broker.saver.confirm().await && outcome.is_ok() && !node.is_deposed();
            if is_clean {
                broker.note_clean_stop();
            }
            is_clean
        };
        self.complete(stop).await
    }

    fn after_news(&self) {
        self.feed.tick(self.schedule.now());
        if self.is_stopping.get() && self.feed.shortage().is_some() {
            self.feed.close();
        }
        self.may_propose.set(true);
        self.broker.node.drive_shards();
    }

    async fn tick(&self) {
        let (world, host) = (&self.process.world, self.process.host());
        let (failed_writes, mut ticks) = (world.disk.failed_writes(), VecDeque::new());
        loop {
            self.after_news();
            let has_failed = self.feed.is_closed() || world.disk.failed_writes() > failed_writes;
            if has_failed || world.is_stalled() {
                ticks.clear();
            } else if ticks.len() == TICKS_TO_SYNC {
                host.synced_until.set(ticks.pop_front().unwrap());
            }
            ticks.push_back(self.schedule.now());
            self.schedule.sleep(TICK).await;
        }
    }

    async fn propose(&self) {
        loop {
            self.schedule.until(|| self.may_propose.take()).await;
            if let Some(proposal) = self.feed.propose()
                && !self.ask(Some(proposal)).await
            {
                self.schedule.sleep(self.process.world.span(100)).await;
            }
        }
    }

    async fn poll(&self) {
        loop {
            self.schedule.sleep(POLL_INTERVAL).await;
            self.ask(None).await;
        }
    }

    async fn ask(&self, command: Option<SetCommand>) -> bool {
        let client = &self.process.client;
        let has_succeeded = client.ask(&self.process.cluster, command).await.is_some();
        self.feed.handle_set(&client.set.borrow());
        self.may_propose.set(true);
        self.broker.node.drive_shards();
        has_succeeded
    }

    async fn accept(&self) {
        let mut streams = Vec::<Pin<Box<dyn Future<Output = ()>>>>::new();
        poll_fn(|context| {
            for caller in self.process.host().callers.take() {
                streams.push(Box::pin(self.serve_follower(caller)));
            }
            streams.retain_mut(|it| it.as_mut().poll(context).is_pending());
            Poll::Pending
        })
        .await
    }

    async fn serve_follower(&self, caller: Caller) {
        let (network, host) = (&self.process.cluster.network, self.process.host());
        let hello_at = network.open_from(caller.host, host.number);
        self.schedule.until(|| self.schedule.is_due(hello_at)).await;
        let session = loop {
            if caller.epoch != self.identity.epoch || self.feed.is_closed() {
                return;
            }
            let session = self.feed.connect(caller.id, &caller.host.to_string());
            self.after_news();
            match session {
                Some(session) => break session,
                None if caller.connection.try_receive().is_some() => return,
                None => self.schedule.sleep(Duration::from_millis(20)).await,
            }
        };
        match self.catch_up(&caller.connection, session).await {
            Ok(true) => {
                let sending = self.send_feed(&caller.connection, session);
                race(sending, self.receive_acks(&caller.connection, session)).await;
            }
            Ok(false) => {}
            Err(error) => self.process.blame_disk(&error),
        }
        self.feed.disconnect(session, "it has ended");
        self.after_news();
    }

    /// Says whether the follower has answered.
    async fn catch_up(&self, connection: &Connection, session: Session) -> disk::Result<bool> {
        let (process, node) = (self.process, &self.broker.node);
        let (mut catch_up, manifest) =
            CatchUp::begin(&node.volume, &node.options, self.identity, session)?;
        process.send(connection, &manifest);
        let Ok((answer, _)) = connection.receive(5 * SILENCE_LIMIT).await else {
            return Ok(false);
        };
        let Message::Inventory(inventory) = answer.message else {
            panic!("a follower answers a manifest with {answer:?}");
        };
        process.send(
            connection,
            &catch_up.handle_inventory(inventory, &answer.payload)?,
        );
        let max_pause_millis = process.world.pick(&[0, 0, 3, 100]);
        loop {
            let mut pause = process.world.span(max_pause_millis);
            match catch_up.step()? {
                CatchUpStep::Send(packet) => process.send(connection, &packet),
                CatchUpStep::Wait => pause += Duration::from_millis(5),
                CatchUpStep::Done => break,
            }
            self.schedule.sleep(pause).await;
        }
        process.world.model().tally.catch_ups += 1;
        Ok(true)
    }

    async fn send_feed(&self, connection: &Connection, session: Session) {
        while let Some(packets) = self.feed.take(session) {
            (packets.iter()).for_each(|packet| self.process.send(connection, packet));
            let news = || self.feed.has_news(session, Waker::noop()).then_some(());
            self.schedule.within(MARK_INTERVAL, news).await;
        }
    }

    async fn receive_acks(&self, connection: &Connection, session: Session) {
        while let Ok((answer, _)) = connection.receive(Duration::from_secs(3600)).await {
            let is_in_turn = self.feed.handle(session, answer, self.schedule.now());
            assert!(is_in_turn || self.feed.take(session).is_none());
            self.after_news();
        }
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        self.feed.close();
        self.process.host().is_listening.set(false);
        self.broker.node.abandon_tasks();
    }
}
