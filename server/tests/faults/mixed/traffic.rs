//! Producers and consumers that connect again whenever the broker goes away.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use ullage_protocol::body::{Heartbeat, ProducerData};
use ullage_protocol::client::{
    ClientError, Connection, Message, NewMessage, Pop, Pull, Request, Sent,
};
use ullage_protocol::{MessageId, request, response};

use super::history::{
    GROUPS, History, Id, Kind, POP_GROUP, QUEUES, Queue, Send, TOPICS, id_of, queues,
};

const PRODUCERS: u64 = 3;
const IN_FLIGHT: usize = 12;
const PRODUCER_GROUP: &str = "payments";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const REST: Duration = Duration::from_millis(10);

pub(super) struct Traffic {
    shared: Arc<Shared>,
    /// The clients run until this is dropped.
    _running: oneshot::Sender<()>,
}

#[derive(Default)]
struct Shared {
    history: Mutex<History>,
    connections: AtomicU64,
    is_winding_down: AtomicBool,
}

#[derive(Clone, Copy)]
enum Role {
    Producer,
    /// Answers the broker's checks of open transactions.
    Checker,
    Consumer(&'static str, Queue),
    Popper(&'static str),
}

/// Makes the topics and the groups.
pub(super) fn prepare(address: SocketAddr) {
    ask(address, async |broker| {
        for queue in queues() {
            broker.create_topic(queue.0, QUEUES as u32).await?;
            for group in GROUPS.into_iter().chain([POP_GROUP]) {
                broker.commit_offset(group, queue.0, queue.1, 0).await?;
            }
        }
        Ok(())
    })
}

pub(super) fn queue_ends(address: SocketAddr) -> Vec<(Queue, u64)> {
    ask(address, async |broker| {
        let end = async |queue: Queue| Ok((queue, broker.max_offset(queue.0, queue.1).await?));
        join_all(queues().map(end)).await.into_iter().collect()
    })
}

fn ask<T>(address: SocketAddr, ask: impl AsyncFnOnce(&Connection) -> Result<T, ClientError>) -> T {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let answer = runtime.block_on(async { ask(&Connection::connect(address).await?).await });
    answer.unwrap()
}

impl Traffic {
    /// Each connection goes to any of the replicas.
    pub(super) fn start(replicas: Arc<[SocketAddr]>, seed: u64) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (shared, mut seeds) = (Arc::<Shared>::default(), Rng::with_seed(seed));
        let consumers = queues().flat_map(|queue| GROUPS.map(|group| Role::Consumer(group, queue)));
        let producers = (0..PRODUCERS).map(|_| Role::Producer);
        let poppers = [TOPICS, TOPICS].concat().into_iter().map(Role::Popper);
        for role in (producers.chain([Role::Checker]).chain(consumers)).chain(poppers) {
            runtime.spawn(Arc::clone(&shared).play(role, Arc::clone(&replicas), seeds.fork()));
        }
        let (_running, stopped) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(stopped));
        Self { shared, _running }
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.shared.history()
    }

    /// Producers stop, and the laggard catches up.
    pub(super) fn wind_down(&self) {
        self.shared.is_winding_down.store(true, Relaxed);
    }
}

impl Shared {
    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    async fn play(self: Arc<Self>, role: Role, replicas: Arc<[SocketAddr]>, mut rng: Rng) {
        loop {
            let outcome = async {
                let broker = Connection::connect(replicas[rng.usize(..replicas.len())]).await?;
                match role {
                    Role::Producer => self.produce(&broker, &mut rng).await,
                    Role::Checker => self.answer_checks(&broker).await,
                    Role::Consumer(group, queue) => self.consume(&broker, group, queue).await,
                    Role::Popper(topic) => self.pop(&broker, topic, &mut rng).await,
                }
            };
            match outcome.await {
                Ok(())
                | Err(
                    ClientError::Connect { .. }
                    | ClientError::Closed { .. }
                    | ClientError::Timeout { .. },
                ) => {}
                Err(error) if error.code() == Some(response::SERVICE_NOT_AVAILABLE) => {}
                Err(error) => self.history().breach(error.to_string()),
            }
            sleep(2 * REST).await;
        }
    }

    async fn produce(&self, broker: &Connection, rng: &mut Rng) -> Result<(), ClientError> {
        let connection = self.connections.fetch_add(1, Relaxed);
        while !self.is_winding_down.load(Relaxed) {
            let sends = (0..IN_FLIGHT).map(|_| self.send(broker, connection, rng.fork()));
            for outcome in join_all(Vec::from_iter(sends)).await {
                match outcome {
                    Err(error) if error.code() == Some(response::SERVICE_NOT_AVAILABLE) => {
                        self.history().refused += 1;
                    }
                    outcome => outcome?,
                }
            }
            sleep(REST * rng.u32(0..2)).await;
        }
        std::future::pending().await
    }

    /// The request is queued at the first poll, so ids ascend along a connection.
    async fn send(
        &self,
        broker: &Connection,
        connection: u64,
        mut rng: Rng,
    ) -> Result<(), ClientError> {
        let (kind, delay) = match rng.u32(0..16) {
            0 => (Kind::Batched, 0),
            1 => (Kind::Delayed, 1000 * rng.i64(1..=3)),
            2 => (Kind::Timer, rng.i64(1..3000)),
            3 => (Kind::Committed, 0),
            4 => (Kind::RolledBack, 0),
            _ => (Kind::Plain, 0),
        };
        let queue = (TOPICS[usize::from(kind.waits())], rng.i32(0..QUEUES));
        let not_before = if delay > 0 {
            jiff::Timestamp::now().as_millisecond() + delay
        } else {
            0
        };
        let count = if kind == Kind::Batched {
            rng.usize(2..10)
        } else {
            1
        };
        let is_long = kind == Kind::Plain && rng.u32(0..200) == 0;
        let (ids, mut messages): (Vec<Id>, Vec<NewMessage>) = (0..count)
            .map(|_| {
                let words = rng.usize(1..if is_long { 60_000 } else { 300 });
                let (id, body) = self.history().begin(Send {
                    kind,
                    queue,
                    connection,
                    words,
                    not_before,
                });
                (
                    id,
                    NewMessage::new(body).property("UNIQ_KEY", &format!("{id:032X}")),
                )
            })
            .unzip();
        let sent = match kind {
            Kind::Batched => broker.send_batch(queue.0, queue.1, &messages).await?,
            _ => {
                let message = messages.remove(0);
                let message = match kind {
                    Kind::Plain | Kind::Batched => message,
                    Kind::Delayed => message.property("DELAY", &(delay / 1000).to_string()),
                    Kind::Timer => message.property("TIMER_DELIVER_MS", &not_before.to_string()),
                    Kind::Committed | Kind::RolledBack => message
                        .property("TRAN_MSG", "true")
                        .property("PGROUP", PRODUCER_GROUP),
                };
                broker.send(queue.0, queue.1, &message).await?
            }
        };
        for (offset, &id) in (sent.queue_offset..).zip(&ids) {
            self.history().acknowledge(id, offset);
        }
        // Some are left to a check, and some get a second verdict.
        if matches!(kind, Kind::Committed | Kind::RolledBack) {
            for _ in 0..[0, 1, 1, 1, 1, 2][rng.usize(0..6)] {
                self.decide(broker, ids[0], half_of(&sent)).await?;
            }
        }
        Ok(())
    }

    async fn decide(
        &self,
        broker: &Connection,
        id: Id,
        half: (u64, u64),
    ) -> Result<(), ClientError> {
        let verdict = if self.history().should_commit(id) {
            8
        } else {
            12
        };
        let end = Request::new(request::END_TRANSACTION)
            .field("producerGroup", PRODUCER_GROUP)
            .field("tranStateTableOffset", half.0)
            .field("commitLogOffset", half.1)
            .field("commitOrRollback", verdict);
        if broker.call(end).await?.header.code == response::SUCCESS {
            self.history().acknowledge_verdict(id);
        }
        Ok(())
    }

    async fn answer_checks(&self, broker: &Connection) -> Result<(), ClientError> {
        let heartbeat = Heartbeat {
            client_id: "checker".into(),
            producer_data_set: vec![ProducerData {
                group_name: PRODUCER_GROUP.into(),
            }],
            consumer_data_set: Vec::new(),
        };
        broker.heartbeat(&heartbeat).await?;
        loop {
            // Real producers send heartbeats too, and so become known to a new leader.
            let check = match timeout(HEARTBEAT_INTERVAL, broker.next_request()).await {
                Ok(Some(check)) => check,
                Ok(None) => return Ok(()),
                Err(_) => {
                    broker.heartbeat(&heartbeat).await?;
                    continue;
                }
            };
            let (fields, half) = (&check.header.fields, Message::decode_all(&check.body)?);
            let place = (
                fields.parse("tranStateTableOffset")?,
                fields.parse("commitLogOffset")?,
            );
            self.decide(broker, id_of(&half[0]), place).await?;
        }
    }

    /// One message in sixteen is dropped, and must come again.
    async fn pop(
        &self,
        broker: &Connection,
        topic: &'static str,
        rng: &mut Rng,
    ) -> Result<(), ClientError> {
        let mut pop = Pop::new(POP_GROUP, topic);
        (pop.wait, pop.invisible) = (Duration::from_secs(1), Duration::from_secs(2));
        loop {
            let mut leased = broker.pop(&pop).await?;
            leased.retain(|_| rng.u32(..16) > 0 || self.is_winding_down.load(Relaxed));
            for it in &leased {
                (self.history()).read(POP_GROUP, (topic, it.message.queue_id), &it.message);
            }
            let acks = join_all(leased.iter().map(|it| broker.ack(it))).await;
            acks.into_iter().collect::<Result<(), _>>()?;
        }
    }

    async fn consume(
        &self,
        broker: &Connection,
        group: &'static str,
        queue: Queue,
    ) -> Result<(), ClientError> {
        let (topic, id) = queue;
        let Some(offset) = broker.read_offset(group, topic, id).await? else {
            self.history()
                .breach(format!("{group} has lost its offset in {queue:?}"));
            return Ok(());
        };
        self.history().resume(group, queue, offset);
        let mut pull = Pull::new(group, topic, id, offset);
        pull.wait = Duration::from_secs(1);
        loop {
            let lags = group == GROUPS[1] && !self.is_winding_down.load(Relaxed);
            pull.max_messages = if lags { 8 } else { 256 };
            let pulled = broker.pull(&pull).await?;
            for message in &pulled.messages {
                self.history().read(group, queue, message);
            }
            pull.offset = pulled.next_offset;
            self.history().commit(group, queue, pull.offset);
            broker.commit_offset(group, topic, id, pull.offset).await?;
            sleep(if lags { 10 * REST } else { REST }).await;
        }
    }
}

fn half_of(sent: &Sent) -> (u64, u64) {
    let id: MessageId = sent.message_id.parse().unwrap();
    (sent.queue_offset, id.log_offset)
}
