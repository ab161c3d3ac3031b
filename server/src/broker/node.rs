//! What all of the broker's threads share: settings, snapshots, and each other's mailboxes.
//!
//! The mailboxes have no bound of their own. Whoever posts on a client's behalf has first counted
//! the request against that client's or that shard's allowance, so a reply always has room.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::{mpsc, oneshot};
use ullage_engine::record::properties;
use ullage_engine::{Catalog, Filter, Options, QueueKey};
use ullage_protocol::body::{GroupConfig, PERM_INHERIT, TopicConfig};
use ullage_protocol::response;

use super::clock::Clock;
use super::control::Errand;
use super::guards::Guards;
use super::housekeeping::{self, ReclaimerHandle};
use super::names;
use super::peer::{Peer, UnreadRoom};
use super::port::Signals;
use super::refused::{Refused, quote};
use super::shard::{Mail, Shard};
use crate::config::Settings;
use crate::human::counted;

pub(super) const REGION: &str = "DefaultRegion";

pub(super) type Table<V> = HashMap<Arc<str>, Arc<V>, foldhash::fast::RandomState>;

pub(super) struct Node {
    /// As they were at the start.
    pub(super) settings: Settings,
    /// As `updateBrokerConfig` has left them. Read retention's rules, and what is made on demand, here.
    pub(super) current: ArcSwap<Settings>,
    /// `brokerPermission`, where a pull can read it for nothing.
    pub(super) permission: AtomicU32,
    pub(super) guards: Guards,
    pub(super) options: Options,
    pub(super) store_host: SocketAddr,
    /// What every message gets. Replies need the cluster, and Java 5 traces nothing without the region.
    pub(super) added_properties: Vec<u8>,
    pub(super) deferred: Signals,
    pub(super) clock: Clock,
    pub(super) catalog: Catalog,
    /// The control thread alone replaces these three.
    pub(super) topics: ArcSwap<Table<TopicConfig>>,
    pub(super) groups: ArcSwap<Table<GroupConfig>>,
    /// By group, then by topic, for groups that have members.
    pub(super) subscriptions: ArcSwap<Table<Table<Subscribed>>>,
    /// While it is set, producers get this answer.
    pub(super) gate: ArcSwapOption<Refused>,
    /// The allocator's last request found no room.
    pub(super) starved: AtomicBool,
    pub(super) unread_room: UnreadRoom,
    /// For each shard, the bytes of frames for its connections that it has yet to take from its mail.
    pub(super) frames_away: Vec<AtomicUsize>,
    pub(super) connections: AtomicUsize,
    pub(super) scrub_findings: AtomicU64,
    pub(super) housekeeping: housekeeping::Mailboxes,
    pub(super) reclaimer: ReclaimerHandle,
    shards: Vec<mpsc::UnboundedSender<Vec<Mail>>>,
    control: mpsc::UnboundedSender<Errand>,
}

pub(super) struct Subscribed {
    pub(super) version: i64,
    /// A bad expression fails the pulls, where the application's log shows it.
    pub(super) filter: Result<Filter, Refused>,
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
        let node = Self {
            added_properties,
            deferred: Signals::default(),
            current: ArcSwap::from_pointee(settings.clone()),
            permission: settings.permission.into(),
            guards,
            settings,
            options,
            store_host,
            clock,
            catalog,
            topics: ArcSwap::default(),
            groups: ArcSwap::default(),
            subscriptions: ArcSwap::default(),
            gate: ArcSwapOption::empty(),
            starved: AtomicBool::new(false),
            unread_room: Arc::new(
                ((options.shard_memory_bytes * options.shards / 8) as isize).into(),
            ),
            frames_away: (0..options.shards).map(|_| AtomicUsize::new(0)).collect(),
            connections: AtomicUsize::new(0),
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

/// Runs what blocks on the control thread's pool.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .expect("a panic aborts the process")
}
