//! What all of the broker's threads share: settings, snapshots, and each other's mailboxes.
//!
//! The mailboxes have no bound of their own. Whoever posts on a client's behalf has first counted
//! the request against that client's or that shard's allowance, so a reply always has room.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use ullage_engine::deferred::LogReader;
use ullage_engine::record::properties;
use ullage_engine::retention::Obstacle;
use ullage_engine::{Catalog, Found, Options, QueueKey, ReadError, ReadRequest, Timestamp};
use ullage_protocol::body::{GroupConfig, PERM_INHERIT, PERM_WRITE, TopicConfig};
use ullage_protocol::response;

use super::budget::Budget;
use super::clock::Clock;
use super::control::Errand;
use super::guards::Guards;
use super::housekeeping::{self, ReclaimerHandle};
use super::metadata::Published;
use super::names;
use super::peer::{Peer, Ticket, UnreadRoom};
use super::refused::{Refused, quote};
use super::shard::{Mail, Reading, Shard};
use super::subscription::Filters;
use super::unseen::UnseenRefusals;
use crate::config::Settings;
use crate::human::counted;
pub(super) use crate::serving::process::blocking;

pub(super) const REGION: &str = "DefaultRegion";
/// So many resolutions and send-backs are worked on at once. A stop waits for them all.
pub(super) const MAX_COPIES: u32 = 1024;
/// Producers look at their routes every 30 seconds, so by then all have left a drained broker.
const DRAIN_TIME: Duration = Duration::from_secs(120);

pub(super) type Table<V> = HashMap<Arc<str>, Arc<V>, foldhash::fast::RandomState>;

pub(super) struct Node {
    /// As they were at the start.
    pub(super) settings: Settings,
    /// As `updateBrokerConfig` has left them. Read retention's rules, and what is made on demand, here.
    pub(super) current: ArcSwap<Settings>,
    /// `brokerPermission`, where a pull can read it for nothing.
    permission: AtomicU32,
    /// Without write permission, sends are taken until this second of the steady clock.
    drained_at: AtomicU64,
    pub(super) guards: Guards,
    pub(super) options: Options,
    pub(super) store_host: SocketAddr,
    /// What every message gets. Replies need the cluster, and Java 5 traces nothing without the region.
    pub(super) added_properties: Vec<u8>,
    pub(super) open_transactions: AtomicUsize,
    /// A shard has waiting messages to report as lost.
    pub(super) deferred_lost: Notify,
    pub(super) clock: Clock,
    pub(super) catalog: Catalog,
    /// The control thread alone replaces these three.
    pub(super) topics: Published<TopicConfig>,
    pub(super) groups: Published<GroupConfig>,
    /// By group: what its members subscribe to, or last did.
    pub(super) filters: Published<Filters>,
    /// How much of the log's end is [recent](super::recent), and the store time where that begins.
    pub(super) recent_bytes: u64,
    recent_after: AtomicI64,
    /// A place for each resolution or send-back under way.
    pub(super) copy_room: Arc<Semaphore>,
    pub(super) unseen: UnseenRefusals,
    /// While it is set, producers get this answer.
    pub(super) gate: ArcSwapOption<Refused>,
    /// Why the last round of retention deleted less than the limits ask for.
    pub(super) obstacle: ArcSwapOption<Obstacle>,
    /// The allocator's last request found no room.
    pub(super) starved: AtomicBool,
    pub(super) unread_room: UnreadRoom,
    pub(super) long_messages: Budget,
    /// For each shard, the bytes of frames for its connections that it has yet to take from its mail.
    pub(super) frames_away: Vec<AtomicUsize>,
    pub(super) connections: Arc<AtomicUsize>,
    pub(super) scrub_findings: AtomicU64,
    pub(super) housekeeping: housekeeping::Mailboxes,
    pub(super) reclaimer: ReclaimerHandle,
    shards: Vec<mpsc::UnboundedSender<Vec<Mail>>>,
    control: mpsc::UnboundedSender<Errand>,
}

pub(super) struct Inboxes {
    pub(super) shards: Vec<mpsc::UnboundedReceiver<Vec<Mail>>>,
    pub(super) control: mpsc::UnboundedReceiver<Errand>,
    pub(super) housekeeping: housekeeping::Inboxes,
}

impl Node {
    pub(super) fn new(
        settings: Settings,
        guards: Guards,
        options: Options,
        store_host: SocketAddr,
        clock: Clock,
        catalog: Catalog,
        reclaimer: ReclaimerHandle,
    ) -> (Arc<Self>, Inboxes) {
        let (shards, shard_inboxes) = (0..options.shards)
            .map(|_| mpsc::unbounded_channel())
            .unzip();
        let (control, control_inbox) = mpsc::unbounded_channel();
        let (housekeeping, housekeeping_inboxes) = housekeeping::mailboxes();
        let mut added_properties = Vec::new();
        properties::push(&mut added_properties, "CLUSTER", &settings.cluster_name);
        properties::push(&mut added_properties, "MSG_REGION", REGION);
        if !settings.features.tracing {
            properties::push(&mut added_properties, "TRACE_ON", "false");
        }
        let node = Self {
            added_properties,
            open_transactions: AtomicUsize::new(0),
            deferred_lost: Notify::new(),
            current: ArcSwap::from_pointee(settings.clone()),
            permission: settings.permission.into(),
            drained_at: AtomicU64::new(0),
            recent_bytes: ullage_tuning::memory_bytes() / 100
                * u64::from(settings.pulls.recent_percent),
            recent_after: AtomicI64::new(i64::MIN),
            copy_room: Arc::new(Semaphore::new(MAX_COPIES as usize)),
            unseen: UnseenRefusals::default(),
            guards,
            settings,
            options,
            store_host,
            clock,
            catalog,
            topics: Arc::default(),
            groups: Arc::default(),
            filters: Arc::default(),
            gate: ArcSwapOption::empty(),
            obstacle: ArcSwapOption::empty(),
            starved: AtomicBool::new(false),
            unread_room: Arc::new(
                ((options.shard_memory_bytes * options.shards / 8) as isize).into(),
            ),
            long_messages: Budget::new(options.shard_memory_bytes * options.shards / 8),
            frames_away: (0..options.shards).map(|_| AtomicUsize::new(0)).collect(),
            connections: Arc::default(),
            scrub_findings: AtomicU64::new(0),
            housekeeping,
            reclaimer,
            shards,
            control,
        };
        let inboxes = Inboxes {
            shards: shard_inboxes,
            control: control_inbox,
            housekeeping: housekeeping_inboxes,
        };
        (Arc::new(node), inboxes)
    }

    /// Why there is no room for sends, if there is none.
    pub(super) fn refusal(&self) -> Option<String> {
        const STARVED: &str = "the file system last refused to let the log grow, although it has room; raise the quota";
        let gate = self
            .gate
            .load()
            .as_ref()
            .map(|refused| refused.remark.clone());
        gate.or(self
            .starved
            .load(Ordering::Relaxed)
            .then(|| STARVED.to_owned()))
    }

    /// How a refusal for lack of room ends.
    pub(super) fn with_cure(&self, cause: impl std::fmt::Display) -> String {
        match &*self.obstacle.load() {
            Some(obstacle) => format!("{cause}; {obstacle}"),
            None => format!(
                "{cause}; sends resume once space is freed, and `ullage retention status` says who holds it"
            ),
        }
    }

    /// What routes tell clients to connect to.
    pub(super) fn advertised_address(&self) -> String {
        format!(
            "{}:{}",
            self.settings.advertised_host, self.settings.listen_port
        )
    }

    /// The permissions that a topic on this broker can have.
    pub(super) fn perm_mask(&self) -> u32 {
        self.permission.load(Ordering::Relaxed) | PERM_INHERIT
    }

    pub(super) fn set_permission(&self, permission: u32) {
        if self.perm_mask() & PERM_WRITE != 0 {
            let end = self.clock.steady() + DRAIN_TIME;
            self.drained_at.store(end.as_secs(), Ordering::Relaxed);
        }
        self.permission.store(permission, Ordering::Release);
    }

    /// Sends go on for a while after write permission is taken away, so that draining a broker
    /// fails none. An ordered topic's must stop at once, as in RocketMQ.
    pub(super) fn check_open_to_sends(
        &self,
        is_ordered: bool,
        now: Duration,
    ) -> Result<(), Refused> {
        if self.permission.load(Ordering::Acquire) & PERM_WRITE == 0
            && (is_ordered || now.as_secs() >= self.drained_at.load(Ordering::Relaxed))
        {
            let remark = "this broker is closed to producers; set brokerPermission to 6";
            return Err(Refused::new(response::NO_PERMISSION, remark));
        }
        Ok(())
    }

    /// Messages that were stored after this are recent.
    pub(super) fn recent_after(&self) -> Timestamp {
        Timestamp(self.recent_after.load(Ordering::Relaxed))
    }

    pub(super) fn set_recent_after(&self, time: Timestamp) {
        self.recent_after.store(time.0, Ordering::Relaxed);
    }

    /// Every refusal of a request passes here, so that none goes unnoticed.
    pub(super) fn note_refusal(&self, ticket: &Ticket, refused: &Refused) {
        if ticket.is_unheard {
            let now = self.clock.steady();
            self.unseen.note(&ticket.peer, ticket.code, refused, now);
        }
    }

    pub(super) fn topic(&self, name: &str) -> Result<(Arc<str>, Arc<TopicConfig>), Refused> {
        let topics = self.topics.load();
        let (name, config) = topics
            .get_key_value(name)
            .ok_or_else(|| Refused::no_topic(name))?;
        Ok((Arc::clone(name), Arc::clone(config)))
    }

    /// A queue that consumers can name.
    pub(super) fn queue(
        &self,
        topic: &str,
        id: i32,
    ) -> Result<(QueueKey, Arc<TopicConfig>), Refused> {
        let (topic, config) = self.topic(topic)?;
        let id = check_queue_id(
            &topic,
            id,
            config.read_queue_nums.max(config.write_queue_nums),
        )?;
        Ok((QueueKey { topic, id }, config))
    }

    /// A group that has no settings of its own has the default ones, if groups are made on demand.
    pub(super) fn group(&self, name: &str) -> Result<(Arc<str>, Arc<GroupConfig>), Refused> {
        if let Some((name, config)) = self.groups.load().get_key_value(name) {
            return Ok((Arc::clone(name), Arc::clone(config)));
        }
        if !self.current.load().auto_create_groups && !names::is_tool_group(name) {
            let remark = format!(
                "there is no group {}; create it with `mqadmin updateSubGroup`, \
                 or set autoCreateSubscriptionGroup=true",
                quote(name)
            );
            return Err(Refused::new(response::SUBSCRIPTION_GROUP_NOT_EXIST, remark));
        }
        names::check_group(name)?;
        Ok((name.into(), Arc::new(GroupConfig::new(name))))
    }

    /// Mail to a thread that has stopped is dropped, here and in [`Self::tell_control`].
    pub(super) fn post(&self, shard: usize, mail: Vec<Mail>) {
        let _ = self.shards[shard].send(mail);
    }

    pub(super) fn tell_control(&self, errand: Errand) {
        let _ = self.control.send(errand);
    }

    /// Sends an encoded frame to a peer, from off its shard.
    pub(super) fn write_to(&self, peer: &Arc<Peer>, frame: Vec<u8>) {
        self.post(peer.home, vec![self.frame_mail(peer, frame)]);
    }

    /// Counts a frame against its peer and that peer's shard, to which it must then be posted.
    pub(super) fn frame_mail(&self, peer: &Arc<Peer>, frame: Vec<u8>) -> Mail {
        peer.unsent_bytes.fetch_add(frame.len(), Ordering::Relaxed);
        self.frames_away[peer.home].fetch_add(frame.len(), Ordering::Relaxed);
        Mail::Frame(Arc::clone(peer), frame)
    }

    /// Runs `call` on a shard. It is posted at once, so calls keep their order.
    pub(super) fn on_shard<T: Send + 'static, F: FnOnce(&mut Shard) -> T + Send + 'static>(
        &self,
        shard: usize,
        call: F,
    ) -> impl Future<Output = T> + use<T, F> {
        self.await_shard(shard, |shard, reply| drop(reply.send(call(shard))))
    }

    pub(super) async fn on_every_shard<T: Send + 'static>(
        &self,
        call: impl Fn(&mut Shard) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let calls = (0..self.options.shards).map(|shard| self.on_shard(shard, call.clone()));
        futures_util::future::join_all(calls).await
    }

    /// The items that all shards list, together.
    pub(super) async fn gather<T: Send + 'static>(
        &self,
        list: impl Fn(&mut Shard) -> Vec<T> + Clone + Send + 'static,
    ) -> Vec<T> {
        self.on_every_shard(list)
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    pub(super) fn owner(&self, queue: &QueueKey) -> usize {
        queue.shard(self.options.shards)
    }

    /// Starts something on a shard that answers when it can.
    pub(super) fn await_shard<
        T: Send + 'static,
        F: FnOnce(&mut Shard, oneshot::Sender<T>) + Send + 'static,
    >(
        &self,
        shard: usize,
        start: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let (reply, answer) = oneshot::channel();
        self.post(
            shard,
            vec![Mail::Call(Box::new(|shard| start(shard, reply)))],
        );
        async { answer.await.expect("shards outlive all who call them") }
    }
}

impl LogReader for Node {
    fn now(&self) -> Timestamp {
        self.clock.now().wall
    }

    async fn read(&self, request: ReadRequest) -> Result<Found, ReadError> {
        let owner = self.owner(&request.queue);
        self.await_shard(owner, |shard, reply| {
            shard.read(request, Reading::Call(reply))
        })
        .await
    }
}

pub(super) fn check_queue_id(topic: &str, id: i32, count: u32) -> Result<u32, Refused> {
    u32::try_from(id)
        .ok()
        .filter(|&id| id < count)
        .ok_or_else(|| {
            Refused::invalid(format!(
                "topic {topic} has {}, and no queue {id}; fetch its route again",
                counted(count, "queue")
            ))
        })
}
