//! One run of the engine: its parts, the commands between their threads, and the choice of who is next.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use ullage_engine::deferred::{Deferred, Progress, Rules};
use ullage_engine::disk::Disk;
use ullage_engine::leases::LeaseTable;
use ullage_engine::record::Draft;
use ullage_engine::retention::{Load, Loss, Readers, Reclaim, Step, Urgency};
use ullage_engine::*;

use crate::driver::Log;
use crate::pop::POP_GROUP;
use crate::tasks::{Slot, Task};
use crate::world::World;

const SEGMENT_MANAGER_TICK: Duration = Duration::from_secs(2);

pub(crate) type Appending = (Draft, Origin, Rc<Slot<Result<Appended, AppendError>>>);
/// It carries the floor that its queue had when the read began.
pub(crate) type Reading = (ReadRequest, QueueOffset, Rc<Slot<Result<Found, ReadError>>>);
type Engine = Shard<Appending, Reading>;
type ShardCommand = Box<dyn FnOnce(&mut Engine, &Node)>;
type SegmentWork = Box<dyn FnOnce(&mut SegmentManager, &Node)>;

pub(crate) struct Node {
    pub(crate) world: Rc<World>,
    pub(crate) options: Options,
    run: u64,
    pub(crate) volume: Volume,
    pub(crate) catalog: Catalog,
    /// Each shard has its own.
    pub(crate) machines: Vec<Deferred>,
    pub(crate) machine_losses: RefCell<Vec<Loss>>,
    pub(crate) readers: RefCell<Readers>,
    pub(crate) have_offsets_changed: Cell<bool>,
    pub(crate) leases: RefCell<LeaseTable>,
    pub(crate) deleted_topics: RefCell<BTreeSet<&'static str>>,
    /// The policy is told of a disk that has room for only a few files.
    pub(crate) is_cramped: bool,
    pub(crate) reclaim: RefCell<Reclaim>,
    pub(crate) allocator: RefCell<Allocator>,
    shards: Vec<RefCell<Engine>>,
    commands: Vec<RefCell<VecDeque<ShardCommand>>>,
    allocations: RefCell<VecDeque<Allocation>>,
    segment_manager: RefCell<SegmentManager>,
    segment_manager_work: RefCell<VecDeque<SegmentWork>>,
    /// The segment manager does nothing before its first command.
    segment_manager_tick: Cell<Option<Duration>>,
    reclaim_due: Cell<Option<Duration>>,
    /// The allocator and the segment manager are busy until then, for up to `lag` after each job.
    rested: [Cell<Duration>; 2],
    lag: u64,
    sleepers: RefCell<Vec<(Duration, Waker)>>,
    spawned: RefCell<Vec<Task>>,
    this: Weak<Self>,
}

#[derive(Clone, Copy)]
enum Actor {
    Task(usize),
    Shard(usize),
    Allocator,
    SegmentManager,
    Reclaimer,
}

impl Node {
    pub(crate) fn new(
        world: &Rc<World>,
        volume: &Volume,
        options: Options,
        store: Store,
        (rules, progress): (&Rules, &Progress),
        readers: Readers,
    ) -> Rc<Self> {
        let last = store.catalog.files().ok().and_then(|mut files| files.pop());
        world.model().recovered_below =
            last.map_or(LogOffset(0), |file| file.start.at(options.file_bytes));
        let write_bytes = world.pick(&[4 << 10, 12 << 10, 32 << 10]);
        let shard = |seed| Shard::new(seed, world.disk.ring(write_bytes));
        let shards = Vec::from_iter(store.shards.into_iter().map(shard));
        let machines = |shard: &Engine| Deferred::new(rules.clone(), progress, shard);
        let run = world.model().runs;
        Rc::new_cyclic(|this| Self {
            world: Rc::clone(world),
            options,
            run,
            volume: volume.clone(),
            catalog: store.catalog,
            machines: shards.iter().map(machines).collect(),
            machine_losses: RefCell::default(),
            readers: readers.into(),
            have_offsets_changed: false.into(),
            leases: RefCell::default(),
            deleted_topics: RefCell::default(),
            is_cramped: world.one_in(2),
            reclaim: Reclaim::new(!world.one_in(4)).into(),
            allocator: store.allocator.into(),
            shards: shards.into_iter().map(RefCell::new).collect(),
            commands: (0..options.shards).map(|_| RefCell::default()).collect(),
            allocations: RefCell::default(),
            segment_manager: store.segment_manager.into(),
            segment_manager_work: RefCell::default(),
            segment_manager_tick: None.into(),
            reclaim_due: None.into(),
            rested: Default::default(),
            lag: world.pick(&[1, 20, 500]),
            sleepers: RefCell::default(),
            spawned: RefCell::default(),
            this: this.clone(),
        })
    }

    pub(crate) fn log(&self) -> Log {
        Log {
            node: self.this.upgrade().unwrap(),
            is_for_timers: false,
        }
    }

    /// Says whether a later leader has opened its store. What this one acknowledges and serves must
    /// still be true, but it cannot know what has happened since.
    pub(crate) fn is_deposed(&self) -> bool {
        self.run < self.world.model().runs
    }

    /// A POP group's offset is its oldest unacknowledged message.
    pub(crate) fn follow_leases(&self, queue: &QueueKey) {
        let floor = self
            .leases
            .borrow()
            .standing(POP_GROUP, queue)
            .unwrap()
            .floor;
        let readers = &mut *self.readers.borrow_mut();
        let offsets = readers
            .get_mut(&queue.topic)
            .and_then(|it| it.get_mut(POP_GROUP));
        if offsets.unwrap().insert(queue.id, floor) != Some(floor) {
            self.have_offsets_changed.set(true);
        }
    }

    pub(crate) fn drive_shards(&self) {
        (0..self.shards.len()).for_each(|shard| self.post(shard, |_, _| {}));
    }

    pub(crate) fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        self.spawned.borrow_mut().push(Task::new(future));
    }

    /// Runs `work` as a task of its own, which the seed interleaves with the others.
    pub(crate) async fn apart<T: 'static>(
        &self,
        work: impl AsyncFnOnce(&Self) -> T + 'static,
    ) -> T {
        let (node, answer) = (self.this.upgrade().unwrap(), Slot::new());
        let reply = Rc::clone(&answer);
        self.spawn(async move { reply.put(work(&node).await) });
        answer.take().await
    }

    /// Lets one of those who have something to do take one turn, or else the clock.
    pub(crate) fn step(&self, tasks: &mut Vec<Task>) {
        let (ready, next) = self.ready(tasks);
        let until = match ready.get(self.world.below(ready.len() as u64 + 1) as usize) {
            Some(&actor) => return self.act(actor, tasks),
            None if ready.is_empty() => self.first_alarm(next),
            None => self.world.now().steady + Duration::from_millis(1),
        };
        self.world.pass_time(until);
        self.wake_sleepers();
    }

    /// Like `step`, for a host that shares the clock. If nobody has anything to do, it says until when.
    pub(crate) fn take_turn(&self, tasks: &mut Vec<Task>) -> Result<(), Duration> {
        self.wake_sleepers();
        let (ready, next) = self.ready(tasks);
        if ready.is_empty() {
            return Err(self.first_alarm(next));
        }
        self.act(self.world.pick(&ready), tasks);
        Ok(())
    }

    /// Returns those who have something to do, and when the next of the others has.
    fn ready(&self, tasks: &mut Vec<Task>) -> (Vec<Actor>, Duration) {
        let (world, now) = (&self.world, self.world.now());
        tasks.append(&mut self.spawned.borrow_mut());
        let has_completions = world.disk.is_busy() && !world.is_stalled();
        let mut ready = Vec::with_capacity(16);
        let mut next = now.steady + Duration::from_secs(1);
        let mut offer = |actor, due: Option<Duration>| match due {
            Some(due) if due <= now.steady => ready.push(actor),
            Some(due) => next = next.min(due),
            None => {}
        };
        for (at, task) in tasks.iter().enumerate() {
            offer(Actor::Task(at), task.is_woken().then_some(now.steady));
        }
        for (at, shard) in self.shards.iter().enumerate() {
            let has_work = has_completions || !self.commands[at].borrow().is_empty();
            let due = if has_work {
                Some(now.steady)
            } else {
                shard.borrow().deadline()
            };
            offer(Actor::Shard(at), due);
        }
        let [allocator, segment_manager] = [0, 1].map(|at| self.rested[at].get());
        offer(
            Actor::Allocator,
            self.allocations.borrow().front().map(|_| allocator),
        );
        let has_work = !self.segment_manager_work.borrow().is_empty();
        offer(
            Actor::SegmentManager,
            has_work
                .then_some(segment_manager)
                .or(self.segment_manager_tick.get()),
        );
        offer(Actor::Reclaimer, self.reclaim_due.get());
        (ready, next)
    }

    fn act(&self, actor: Actor, tasks: &mut Vec<Task>) {
        match actor {
            Actor::Task(at) => {
                if tasks[at].poll().is_ready() {
                    tasks.swap_remove(at);
                }
            }
            Actor::Shard(at) => self.run_shard(at),
            Actor::Allocator => self.run_allocator(),
            Actor::SegmentManager => self.run_segment_manager(),
            Actor::Reclaimer => {
                let due = run_reclaimer(&self.world, &mut self.reclaim.borrow_mut());
                self.reclaim_due.set(due);
            }
        }
    }

    fn first_alarm(&self, at_latest: Duration) -> Duration {
        let sleepers = self.sleepers.borrow();
        sleepers
            .iter()
            .map(|(due, _)| *due)
            .fold(at_latest, Ord::min)
    }

    fn wake_sleepers(&self) {
        let until = self.world.now().steady;
        let sleepers = &mut *self.sleepers.borrow_mut();
        let due = sleepers.extract_if(.., |(due, _)| *due <= until);
        due.for_each(|(_, waker)| waker.wake());
    }

    fn run_shard(&self, at: usize) {
        let shard = &mut *self.shards[at].borrow_mut();
        let commands = self.commands[at].take();
        commands
            .into_iter()
            .for_each(|command| command(shard, self));
        // Groups may be anywhere, since that must decide nothing but what stays in memory.
        shard.drive(self.world.now(), &|_| {
            self.world
                .pick(&[None, Some(0), Some(u64::MAX)])
                .map(QueueOffset)
        });
        while let Some(event) = shard.poll_event() {
            match event {
                Event::Appended((draft, origin, reply), outcome) => {
                    if origin == Origin::Broker && outcome.is_ok() && self.is_deposed() {
                        self.world.model().heard_from_deposed();
                    }
                    match &outcome {
                        Ok(appended) => {
                            self.world.check_copies(appended.log_offset);
                            self.world.model().acknowledged(&draft, origin, *appended);
                        }
                        Err(error) if origin == Origin::Broker => {
                            self.world.model().refused(&draft, error)
                        }
                        Err(_) => {}
                    }
                    reply.put(outcome);
                }
                Event::Read(reading, outcome) => self.finish_read(reading, outcome),
                Event::Grew(queue) => self.machines[at].note_growth(&queue.topic),
                Event::Wrote { .. } => {}
            }
        }
        while let Some(job) = shard.poll_job() {
            match job {
                Job::Allocate(request) => self.allocations.borrow_mut().push_back(request),
                Job::Segment(segment_job) => self
                    .tell_segment_manager(|segment_manager, _| segment_manager.handle(segment_job)),
            }
        }
    }

    fn finish_read(&self, (request, floor, reply): Reading, outcome: Result<Found, ReadError>) {
        if let Ok(found) = &outcome {
            self.world.model().served(&request, floor, found);
        }
        reply.put(outcome);
    }

    fn run_allocator(&self) {
        let request = self.allocations.borrow_mut().pop_front().unwrap();
        self.notify(request.shard(), self.allocator.borrow_mut().handle(request));
        self.rested[0].set(self.world.now().steady + self.world.span(self.lag));
    }

    fn run_segment_manager(&self) {
        let segment_manager = &mut *self.segment_manager.borrow_mut();
        self.segment_manager_work
            .take()
            .into_iter()
            .for_each(|work| work(segment_manager, self));
        segment_manager.tick();
        self.publish(segment_manager);
        let now = self.world.now().steady;
        self.segment_manager_tick
            .set(Some(now + SEGMENT_MANAGER_TICK));
        self.rested[1].set(now + self.world.span(self.lag));
    }

    fn publish(&self, segment_manager: &mut SegmentManager) {
        let Output {
            events,
            reclaim_jobs,
        } = segment_manager.take_output();
        for event in events {
            (0..self.shards.len()).for_each(|shard| self.notify(shard, event.clone()));
        }
        for reclaim_job in reclaim_jobs {
            self.reclaim.borrow_mut().push(reclaim_job);
            self.reclaim_due.set(Some(Duration::ZERO));
        }
    }

    fn post(&self, shard: usize, command: impl FnOnce(&mut Engine, &Node) + 'static) {
        self.commands[shard]
            .borrow_mut()
            .push_back(Box::new(command));
    }

    fn notify(&self, shard: usize, event: SegmentEvent) {
        self.post(shard, |shard, node| {
            shard.handle_segment_event(event, node.world.now())
        });
    }

    fn tell_segment_manager(&self, work: impl FnOnce(&mut SegmentManager, &Node) + 'static) {
        self.segment_manager_work
            .borrow_mut()
            .push_back(Box::new(work));
    }

    pub(crate) async fn call_segment_manager<T: 'static>(
        &self,
        call: impl FnOnce(&mut SegmentManager) -> T + 'static,
    ) -> T {
        let answer = Slot::new();
        let reply = Rc::clone(&answer);
        self.tell_segment_manager(move |segment_manager, node| {
            reply.put(call(segment_manager));
            node.publish(segment_manager);
        });
        answer.take().await
    }

    pub(crate) async fn call_shards<T: 'static>(
        &self,
        call: impl FnOnce(&mut Engine) -> T + Clone + 'static,
    ) -> Vec<T> {
        let ask = |shard| {
            let (answer, call) = (Slot::new(), call.clone());
            let reply = Rc::clone(&answer);
            self.post(shard, move |shard, _| reply.put(call(shard)));
            answer.take()
        };
        futures_util::future::join_all((0..self.shards.len()).map(ask)).await
    }

    /// The draft is on its way at once, whether or not anyone waits for the answer.
    pub(crate) fn submit(
        &self,
        mut draft: Draft,
        origin: Origin,
    ) -> Rc<Slot<Result<Appended, AppendError>>> {
        let first = draft.records().next().unwrap();
        let owner = shard_of(first.topic(), first.queue_id(), self.shards.len());
        let answer = Slot::new();
        let token = (draft.clone(), origin, Rc::clone(&answer));
        self.post(owner, move |shard, node| {
            shard.append(&mut draft, origin, token, node.world.now())
        });
        answer
    }

    pub(crate) async fn fetch(&self, request: ReadRequest) -> Result<Found, ReadError> {
        let answer = Slot::new();
        let floor = match self.is_deposed() {
            true => QueueOffset(0),
            false => self.world.model().floor(&request.queue),
        };
        let token = (request.clone(), floor, Rc::clone(&answer));
        self.post(request.queue.shard(self.shards.len()), |shard, node| {
            if let Some((reading, outcome)) = shard.read(request, token) {
                node.finish_read(reading, outcome);
            }
        });
        answer.take().await
    }

    pub(crate) async fn pause(&self, span: Duration) {
        let due = self.world.now().steady + span.max(Duration::from_millis(1));
        let mut alarm = Some(due);
        poll_fn(|context| {
            if due <= self.world.now().steady {
                return Poll::Ready(());
            }
            let alarm = alarm.take().map(|due| (due, context.waker().clone()));
            self.sleepers.borrow_mut().extend(alarm);
            Poll::Pending
        })
        .await;
    }

    /// Tasks hold the node, so it goes only if it holds none of them.
    pub(crate) fn abandon_tasks(&self) {
        self.spawned.take();
    }
}

/// Takes one step if one is due, and says when to call again.
pub(crate) fn run_reclaimer(world: &World, reclaim: &mut Reclaim) -> Option<Duration> {
    let (disk, now) = (&world.disk, world.now().steady);
    let outcome = match reclaim.poll(Urgency::Prompt, Load::default(), now) {
        Err(due) => return due,
        Ok(Step::Unlink(path)) => disk.remove(&path),
        Ok(Step::PunchAndSync(path, range)) => disk.punch(&path, range),
    };
    match outcome {
        Err(error) if !error.is_not_found() => reclaim.handle_failed(now),
        _ => reclaim.handle_done(now),
    }
    Some(now)
}
