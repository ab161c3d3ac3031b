//! What the server's control thread does with the engine, in the same order.

use std::cell::RefCell;
use std::error::Error;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::deferred::{self, CheckRules, Deferred, LogReader, Progress, RetryableError};
use ullage_engine::retention::{
    self, Ages, Early, Holds, Ledger, Limits, Policy, Readers, Reason, Windows, unread,
};
use ullage_engine::*;

use crate::clock::AGES;
use crate::messages::{GROUPS, LEVEL_DELAYS, read_queues};
use crate::node::Node;
use crate::world::{ROOT, World};

pub(crate) const OFFSETS_FILE: &str = "offsets.json";

pub(crate) type Outcome = Result<(), Box<dyn Error>>;
type Ranges = Vec<(QueueKey, Range<QueueOffset>)>;

pub(crate) struct Control {
    pub(crate) node: Node,
    pub(crate) deferred: Deferred,
    pub(crate) readers: RefCell<Readers>,
    pub(crate) volume: Volume,
    pub(crate) policy: RefCell<Policy>,
    pub(crate) holds: Holds,
    /// The policy is told of a disk that has room for only a few files.
    pub(crate) is_cramped: bool,
    saved_progress: RefCell<Option<Progress>>,
    missing: Ranges,
}

impl Control {
    pub(crate) fn open(world: &Rc<World>) -> Result<Self, OpenError> {
        let limits = Limits::FreeBytes(32 << 10);
        let options = Options {
            shards: world.pick(&[1, 2, 3, 4]),
            file_bytes: world.file_bytes,
            sync_flush: world.model().sync_flush,
            max_message_bytes: 12 << 10,
            shard_memory_bytes: world.pick(&[8 << 10, 256 << 10]),
            max_open_time: Duration::from_secs(world.pick(&[1, 3600])),
            limits,
        };
        let volume = Volume::open(Arc::new(world.disk.clone()), Path::new(ROOT))?;
        let (progress, _) = Progress::load(&volume)?;
        let ledger = Ledger::load(&volume)?;
        let saved = SavedFile::new(&volume, OFFSETS_FILE).load_json(1)?;
        let mut readers: Readers = saved.unwrap_or_default();
        let mut committed = progress.offsets();
        for queue in read_queues() {
            for group in GROUPS {
                let groups = readers.entry(queue.topic.clone()).or_default();
                let offset = groups.entry(group.into()).or_default().get(&queue.id);
                committed.extend(offset.map(|&offset| (queue.clone(), offset)));
            }
        }
        let ages = Ages::load(&volume)?;
        let mut store = Store::open(&volume, options, committed)?;
        let missing = std::mem::take(&mut store.report.missing);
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
            limits,
            early: if world.model().is_forced {
                Early::Any
            } else {
                Early::Read
            },
            batch_files: 10,
            retain_unconsumed: false,
            max_log_bytes: Some(world.pick(&[6, 12]) * u64::from(world.file_bytes)),
        };
        Ok(Self {
            node: Node::new(world, options, store, ledger),
            deferred: Deferred::new(waiting, &progress, 0, |_| true),
            readers: readers.into(),
            volume,
            policy: Policy::new(keeping, ages).into(),
            holds: Holds::default(),
            is_cramped: world.one_in(2),
            saved_progress: None.into(),
            missing,
        })
    }

    /// A failure here ends the process.
    pub(crate) async fn start(&self) -> Outcome {
        let _ = (self.save_offsets(), self.save_progress(), self.survey());
        if !self.missing.is_empty() {
            self.record_unread(&self.missing, Reason::Missing)?;
        }
        self.node.on_segment_manager(SegmentManager::tick).await;
        Ok(())
    }

    /// Steps the machine of the `at`th waiting topic for ever.
    pub(crate) async fn drive(
        &self,
        at: usize,
        step: impl AsyncFn() -> Result<Option<Timestamp>, RetryableError>,
    ) {
        let (node, grew) = (&self.node, &self.node.grew[at]);
        loop {
            match step().await {
                Ok(None) => Rc::clone(grew).take().await,
                Ok(Some(due)) => {
                    node.wait(grew, due.since(node.now()).min(Duration::from_secs(1)))
                        .await
                }
                Err(RetryableError::Append(Refusal::Closing)) => return,
                Err(_) => node.sleep(Duration::from_millis(250)).await,
            }
        }
    }

    pub(crate) fn save_ledger(&self) -> Outcome {
        if !self.node.ledger_is_saved.get() {
            self.node.ledger.borrow().save(&self.volume)?;
            self.node.ledger_is_saved.set(true);
        }
        Ok(())
    }

    pub(crate) fn save_offsets(&self) -> Outcome {
        self.save_ledger()?;
        Ok(SavedFile::new(&self.volume, OFFSETS_FILE).save_json(1, &*self.readers.borrow())?)
    }

    pub(crate) fn save_progress(&self) -> Outcome {
        let progress = self.deferred.progress();
        if self.saved_progress.borrow().as_ref() != Some(&progress) {
            let before = self.saved_progress.take();
            self.save_ledger()?;
            progress.save(&self.volume, before.as_ref())?;
            self.saved_progress.replace(Some(progress));
        }
        Ok(())
    }

    fn record_unread(&self, ranges: &Ranges, reason: Reason) -> Outcome {
        for (queue, range) in ranges {
            self.node.record(unread(
                &self.readers.borrow(),
                queue,
                range,
                reason,
                self.node.now(),
            ));
        }
        self.save_ledger()
    }

    pub(crate) async fn delete_topic(&self, topic: &'static str) -> Outcome {
        self.drop_messages(topic).await?;
        self.node.deleted_topics.borrow_mut().insert(topic);
        self.drop_messages(topic).await?;
        self.save_offsets()
    }

    async fn drop_messages(&self, topic: &'static str) -> Outcome {
        let node = &self.node;
        let dropped = node
            .on_every_shard(|shard| shard.delete_topic(topic))
            .await
            .concat();
        self.record_unread(&dropped, Reason::TopicDeleted)?;
        let floors = Vec::from_iter(dropped.into_iter().map(|(queue, range)| (queue, range.end)));
        let saved = floors.clone();
        node.on_segment_manager(|segment_manager| segment_manager.save_floors(saved))
            .await?;
        node.world.model().deleted(floors);
        let readers = &mut *self.readers.borrow_mut();
        readers
            .get_mut(topic)
            .unwrap()
            .values_mut()
            .for_each(|offsets| offsets.clear());
        Ok(())
    }
}
