//! One run of a broker, with settings from the seed. The order of its steps is the engine's own.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::deferred::records::HALF_TOPIC;
use ullage_engine::deferred::{self, CheckRules, Transactions};
use ullage_engine::leases::LeaseTable;
use ullage_engine::lifecycle::{self, LifecycleError, Rounds, SavedState, Saver, Service};
use ullage_engine::replication::Feed;
use ullage_engine::retention::{self, Early, Limits, Readers, Reason, Windows};
use ullage_engine::*;

use crate::clock::{AGES, SMALL_STEP};
use crate::driver::OFFSETS_FILE;
use crate::messages::{DELETED_TOPIC, GROUPS, LEVEL_DELAYS, read_queues};
use crate::node::Node;
use crate::pop::{POP_GROUP, POP_TOPIC, popped_queues};
use crate::world::{ROOT, World};

pub(crate) struct Broker {
    pub(crate) node: Rc<Node>,
    pub(crate) saver: Rc<Saver<Node>>,
    pub(crate) retention: Rounds<Node>,
    pub(crate) report: Report,
    pub(crate) phase: Cell<Phase>,
    pub(crate) resolutions_under_way: Cell<usize>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Serving,
    Draining,
    Halted,
    Closed,
}

pub(crate) fn draw_options(world: &World) -> Options {
    Options {
        shards: world.pick(&[1, 2, 3, 4]),
        file_bytes: world.file_bytes,
        sync_flush: world.model().sync_flush,
        max_message_bytes: 12 << 10,
        shard_memory_bytes: world.pick(&[8 << 10, 256 << 10]),
        shard_backlog_memory_bytes: world.pick(&[0, 0, 16 << 10, 256 << 10]),
        max_open_time: Duration::from_secs(world.pick(&[1, 3600])),
        limits: Limits::FreeBytes(32 << 10),
    }
}

impl Broker {
    pub(crate) fn open(world: &Rc<World>, feed: Feed) -> Result<Self, OpenError> {
        let options = draw_options(world);
        let volume = Volume::open(Arc::new(world.disk.clone()), Path::new(ROOT))?.with_feed(feed);
        let saved = SavedState::load(&volume)?;
        let readers = SavedFile::new(&volume, OFFSETS_FILE).load_json(1)?;
        let (mut readers, mut committed): (Readers, _) = (readers.unwrap_or_default(), Vec::new());
        for queue in read_queues() {
            for group in GROUPS {
                let groups = readers.entry(queue.topic.clone()).or_default();
                let offset = groups.entry(group.into()).or_default().get(&queue.id);
                committed.extend(offset.map(|&offset| (queue.clone(), offset)));
            }
        }
        if world.model().pop.is_on {
            let groups = readers.entry(POP_TOPIC.into()).or_default();
            let offsets = groups.entry(POP_GROUP.into()).or_default();
            committed
                .extend(popped_queues().filter_map(|it| Some((it.clone(), *offsets.get(&it.id)?))));
        }
        world.model().started(&readers);
        let mut store = saved.open_store(&volume, options, committed)?;
        let report = std::mem::take(&mut store.report);
        let waiting = deferred::Rules {
            level_delays: LEVEL_DELAYS.into(),
            timers_in_memory: world.pick(&[1, 3, 64]),
            checks: CheckRules {
                immunity: Duration::from_millis(300),
                interval: Duration::from_millis(400),
                answer_time: Duration::from_millis(600),
                max_checks: 4,
                max_age: Duration::from_secs(3600),
            },
        };
        let keeping = retention::Rules {
            reserved_time: world.pick(&[
                Duration::from_secs(2),
                Duration::from_secs(10),
                AGES,
                AGES,
            ]),
            windows: Windows {
                hours: vec![22],
                zone: jiff::tz::TimeZone::UTC,
            },
            limits: options.limits,
            early: if world.model().is_forced {
                Early::Any
            } else {
                Early::Read
            },
            batch_files: 10,
            retain_unconsumed: false,
            max_log_bytes: Some(world.pick(&[6, 12]) * u64::from(world.file_bytes)),
        };
        let machines = (&waiting, &saved.progress);
        let node = Node::new(world, &volume, options, store, machines, readers);
        node.leases
            .replace(LeaseTable::restore(&saved.leases, world.now()));
        saved
            .leases
            .iter()
            .for_each(|it| node.follow_leases(&it.queue));
        let saver = Rc::new(Saver::new(
            Rc::clone(&node),
            &volume,
            options,
            saved.ledger,
            saved.lease_journal,
        ));
        Ok(Self {
            retention: Rounds::load(Rc::clone(&saver), node.catalog.clone(), keeping)?,
            node,
            saver,
            report,
            phase: Phase::Serving.into(),
            resolutions_under_way: 0.into(),
        })
    }

    pub(crate) fn halves_shard(&self) -> usize {
        shard_of(HALF_TOPIC, 0, self.node.options.shards)
    }

    pub(crate) fn transactions(&self) -> &Transactions {
        &self.node.machines[self.halves_shard()].transactions
    }

    /// The topic is made again a little later.
    pub(crate) async fn delete_topic(&self, topic: &'static str) {
        let (node, mut floors) = (&self.node, Vec::new());
        node.deleted_topics.borrow_mut().insert(topic);
        let name = topic.into();
        let dropping = lifecycle::drop_messages(&self.saver, &name, "test".into(), |ranges| {
            floors.extend(ranges.iter().map(|(queue, it)| (queue.clone(), it.end)));
        });
        let is_replicated = dropping.await;
        let is_dropped = is_replicated.is_ok();
        if is_replicated.unwrap_or(false) {
            node.world.model().deleted(floors);
        }
        node.pause(node.world.span(500)).await;
        let is_empty = move |shard: &mut Shard<_, _>| {
            let bounds = shard.bounds(topic, 0);
            bounds.start == bounds.end
        };
        let is_empty = !node.call_shards(is_empty).await.contains(&false);
        assert!(is_empty || !is_dropped, "a message outlives its topic");
        node.deleted_topics.borrow_mut().remove(topic);
    }

    /// Waits until every message that was accepted has come to its end.
    pub(crate) async fn await_all_outcomes(&self) {
        let node = &self.node;
        // It takes ten seconds to confirm each bad block.
        let max_seconds = 400 + 10 * node.world.model().hidden_records();
        for second in 0.. {
            node.pause(Duration::from_secs(1)).await;
            match node.world.model().outstanding(&self.saver.losses().ledger) {
                None if self.transactions().open_count() == 0 && second > 2 => break,
                story => assert!(
                    second < max_seconds,
                    "lost while it waited, or still open: {story:?}"
                ),
            }
        }
        self.audit().await;
    }

    pub(crate) fn note_clean_stop(&self) {
        let mut offsets = self.node.readers.borrow().clone();
        // Its deletion may be under way.
        offsets.remove(DELETED_TOPIC);
        self.node.world.model().stopped(offsets);
        self.note_acks_saved();
    }

    /// Whatever their store times, the sealed files have expired once the reserved time has passed.
    pub(crate) async fn check_that_all_expires(&self) -> Result<(), LifecycleError> {
        let (mut policy, survey, now) = self.retention.outlook(true).await?;
        let later = now + policy.rules().reserved_time + 2 * SMALL_STEP;
        policy.observe(&survey, later);
        let mut inquiry = self.retention.inquire(now);
        let retire = policy.decide(&survey, later, &mut inquiry).await?.retire;
        let expired = retire.iter().filter(|it| it.reason == Reason::Expired);
        assert_eq!(
            expired.count(),
            survey.files.iter().filter(|it| it.newest.is_some()).count(),
            "a file outlives the reserved time"
        );
        Ok(())
    }
}

impl Service for Broker {
    fn has_heir(&self) -> bool {
        false
    }

    async fn drain(&self) {
        self.phase.set(Phase::Draining);
    }

    async fn unregister(&self) {}

    async fn halt(&self) {
        self.phase.set(Phase::Halted);
        while self.resolutions_under_way.get() > 0 {
            self.node.pause(Duration::from_millis(20)).await;
        }
    }

    async fn close_shards(&self) {
        self.phase.set(Phase::Closed);
        self.node.call_shards(Shard::close).await;
        while (self.node.call_shards(|it| it.is_closed()).await).contains(&false) {
            self.node.pause(Duration::from_millis(20)).await;
        }
    }

    async fn save_metadata(&self) {}
}
