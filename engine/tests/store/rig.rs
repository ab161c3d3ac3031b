//! Runs every part of a store on one thread, with a clock that the test moves.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::disk::Disk;
use ullage_engine::disk::sim::SimDisk;
use ullage_engine::record::{Draft, Message, Record};
use ullage_engine::replication::Feed;
use ullage_engine::*;

pub(crate) const ROOT: &str = "/store";

pub(crate) struct Rig {
    pub(crate) disk: SimDisk,
    pub(crate) volume: Volume,
    pub(crate) now: Now,
    pub(crate) shards: Vec<Shard<u64, ()>>,
    pub(crate) segment_manager: SegmentManager,
    pub(crate) catalog: Catalog,
    pub(crate) report: Report,
    allocator: Allocator,
    jobs: VecDeque<Job>,
    pub(crate) appended: Vec<(u64, Result<Appended, AppendError>)>,
    reads: Vec<Result<Found, ReadError>>,
    pub(crate) reclaim_jobs: Vec<ReclaimJob>,
    /// This is how far the groups of each queue have read.
    pub(crate) wanted_from: HashMap<QueueKey, QueueOffset>,
    /// While this is set, the segment manager is behind: its jobs gather here.
    pub(crate) segment_manager_backlog: Option<Vec<SegmentJob>>,
}

pub(crate) fn options(shards: usize) -> Options {
    Options {
        shards,
        file_bytes: 64 << 10,
        sync_flush: true,
        max_message_bytes: 16 << 10,
        shard_memory_bytes: 256 << 10,
        shard_backlog_memory_bytes: 0,
        max_open_time: Duration::from_secs(3600),
        limits: retention::Limits::default(),
    }
}

pub(crate) fn new_disk(seed: u64) -> SimDisk {
    let disk = SimDisk::new(seed);
    disk.create_dir(Path::new(ROOT)).unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    disk
}

pub(crate) fn queue(id: u32) -> QueueKey {
    QueueKey::new("orders", id)
}

pub(crate) fn message<'a>(queue: &'a QueueKey, body: &'a [u8]) -> Message<'a> {
    Message {
        topic: &queue.topic,
        queue_id: queue.id,
        flag: 0,
        sys_flag: 0,
        born_at: Timestamp(1),
        born_host: "127.0.0.1:5000".parse().unwrap(),
        store_host: "127.0.0.1:10911".parse().unwrap(),
        reconsume_times: 0,
        prepared_offset: LogOffset(0),
        body,
    }
}

/// A body that begins with its number.
pub(crate) fn body(number: u64, len: usize) -> Vec<u8> {
    let mut body = vec![number as u8 | 1; len.max(8)];
    body[..8].copy_from_slice(&number.to_be_bytes());
    body
}

pub(crate) fn number(record: &Record<'_>) -> u64 {
    u64::from_be_bytes(*record.body().first_chunk().unwrap())
}

pub(crate) fn path(directory: &str, start: u64) -> PathBuf {
    Path::new(ROOT)
        .join(directory)
        .join(FileStart(start).to_string())
}

impl Rig {
    pub(crate) fn new(options: Options) -> Self {
        Self::open(new_disk(1), options).unwrap()
    }

    pub(crate) fn open(disk: SimDisk, options: Options) -> Result<Self, OpenError> {
        Self::with_feed(disk, options, Feed::default())
    }

    pub(crate) fn with_feed(
        disk: SimDisk,
        options: Options,
        feed: Feed,
    ) -> Result<Self, OpenError> {
        let volume = Volume::open(Arc::new(disk.clone()), Path::new(ROOT))?.with_feed(feed);
        let Store {
            shards,
            allocator,
            mut segment_manager,
            catalog,
            report,
        } = Store::open(&volume, options, [])?;
        segment_manager.tick();
        Ok(Self {
            shards: shards
                .into_iter()
                .map(|seed| Shard::new(seed, disk.ring(12 << 10)))
                .collect(),
            disk,
            volume,
            now: Now {
                wall: Timestamp(1_700_000_000_000),
                steady: Duration::ZERO,
            },
            segment_manager,
            catalog,
            report,
            allocator,
            jobs: VecDeque::new(),
            appended: Vec::new(),
            reads: Vec::new(),
            reclaim_jobs: Vec::new(),
            wanted_from: HashMap::new(),
            segment_manager_backlog: None,
        })
    }

    /// Stops cleanly.
    pub(crate) fn close(mut self) -> SimDisk {
        self.shards.iter_mut().for_each(Shard::close);
        self.run_until(|rig| rig.shards.iter().all(Shard::is_closed) && rig.jobs.is_empty());
        self.disk
    }

    pub(crate) fn cut_power(self) -> SimDisk {
        self.disk.power_cycle();
        self.disk
    }

    pub(crate) fn owner(&mut self, queue: &QueueKey) -> &mut Shard<u64, ()> {
        let shard = queue.shard(self.shards.len());
        &mut self.shards[shard]
    }

    pub(crate) fn drive(&mut self, shard: usize) {
        let shard = &mut self.shards[shard];
        shard.drive(self.now, &|queue| self.wanted_from.get(queue).copied());
        self.jobs.extend(std::iter::from_fn(|| shard.poll_job()));
        while let Some(event) = shard.poll_event() {
            match event {
                Event::Appended(token, result) => self.appended.push((token, result)),
                Event::Read((), result) => self.reads.push(result),
                Event::Grew(_) | Event::Wrote { .. } => {}
            }
        }
    }

    pub(crate) fn do_one_job(&mut self) {
        match self.jobs.pop_front() {
            Some(Job::Allocate(request)) => {
                let shard = request.shard();
                self.shards[shard].handle_segment_event(self.allocator.handle(request), self.now);
            }
            Some(Job::Segment(segment_job)) => match &mut self.segment_manager_backlog {
                Some(backlog) => backlog.push(segment_job),
                None => {
                    self.segment_manager.handle(segment_job);
                    self.segment_manager.tick();
                }
            },
            None => {}
        }
        let output = self.segment_manager.take_output();
        for event in output.events {
            self.shards
                .iter_mut()
                .for_each(|shard| shard.handle_segment_event(event.clone(), self.now));
        }
        self.reclaim_jobs.extend(output.reclaim_jobs);
    }

    pub(crate) fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        let mut idle_turns = 0;
        for _ in 0..100_000 {
            (0..self.shards.len()).for_each(|shard| self.drive(shard));
            if done(self) {
                return;
            }
            let is_idle = self.jobs.is_empty() && !self.disk.is_busy();
            idle_turns = if is_idle { idle_turns + 1 } else { 0 };
            // Only the clock can start a retry.
            if idle_turns > 2 {
                self.now = self.now + Duration::from_millis(1);
            }
            self.do_one_job();
        }
        panic!("the store makes no progress");
    }

    /// The shard hears nothing from the others meanwhile.
    pub(crate) fn run_shard_until_idle(&mut self, shard: usize) {
        self.drive(shard);
        while self.disk.is_busy() {
            self.drive(shard);
        }
    }

    /// Lets time pass, and finishes all that falls due.
    pub(crate) fn wait(&mut self, span: Duration) {
        self.now = self.now + span;
        for _ in 0..10 {
            self.run_until(|rig| rig.jobs.is_empty());
        }
    }

    pub(crate) fn submit(&mut self, queue: &QueueKey, token: u64, body: &[u8], properties: &str) {
        let mut draft = Draft::of(&message(queue, body), &[properties.as_bytes()]).unwrap();
        let now = self.now;
        self.owner(queue)
            .append(&mut draft, Origin::Producer, token, now);
    }

    pub(crate) fn outcome(&mut self) -> Result<Appended, AppendError> {
        self.run_until(|rig| !rig.appended.is_empty());
        self.appended.remove(0).1
    }

    /// Sends numbered 1 KiB messages one by one, and returns their positions in the log.
    pub(crate) fn send(&mut self, queue: &QueueKey, numbers: std::ops::Range<u64>) -> Vec<u64> {
        let send = |number| {
            self.submit(queue, number, &body(number, 1024), "");
            self.outcome().unwrap().log_offset.0
        };
        numbers.map(send).collect()
    }

    pub(crate) fn read(&mut self, request: ReadRequest) -> Result<Found, ReadError> {
        self.read_together([request]).remove(0)
    }

    /// The outcome of a read that a shard did not answer at once.
    pub(crate) fn next_read(&mut self) -> Result<Found, ReadError> {
        self.run_until(|rig| !rig.reads.is_empty());
        self.reads.remove(0)
    }

    /// The outcomes are in the order in which the reads ended.
    pub(crate) fn read_together<const N: usize>(
        &mut self,
        requests: [ReadRequest; N],
    ) -> Vec<Result<Found, ReadError>> {
        for request in requests {
            let at_once = self.owner(&request.queue.clone()).read(request, ());
            self.reads.extend(at_once.map(|((), outcome)| outcome));
        }
        if self.reads.len() < N {
            self.run_until(|rig| rig.reads.len() == N);
        }
        std::mem::take(&mut self.reads)
    }

    /// Each message's offset and number, and the offsets that were stepped over.
    pub(crate) fn read_all(&mut self, queue: &QueueKey) -> (Vec<(u64, u64)>, Vec<u64>) {
        let (mut messages, mut holes, mut from) = (Vec::new(), Vec::new(), QueueOffset(0));
        for _ in 0..10_000 {
            let found = match self.read(ReadRequest::new(queue.clone(), from, 32)) {
                Err(ReadError::Rebuilding(_)) => {
                    self.wait(Duration::ZERO);
                    continue;
                }
                found => found.unwrap(),
            };
            for record in Record::all(&found.records) {
                assert!(record.is_intact());
                assert_eq!(
                    (record.topic(), record.queue_id()),
                    (&*queue.topic, queue.id)
                );
                messages.push((record.queue_offset().0, number(&record)));
            }
            holes.extend(found.holes.iter().flat_map(|hole| hole.start.0..hole.end.0));
            from = found.next;
            if from >= found.bounds.end {
                return (messages, holes);
            }
        }
        panic!("the read makes no progress");
    }

    pub(crate) fn numbers(&mut self, queue: &QueueKey) -> Vec<u64> {
        self.read_all(queue)
            .0
            .into_iter()
            .map(|(_, number)| number)
            .collect()
    }
}
