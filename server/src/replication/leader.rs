//! The leader's side: streams the feed to each follower, and keeps the in-sync set.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{sleep, timeout};
use ullage_engine::replication::{
    CatchUp, CatchUpStep, Feed, Identity, MARK_INTERVAL, Member, Message, Packet, Session,
};
use ullage_engine::{Options, Volume};

use super::link::{Inbound, send};
use super::{Hello, SetWatch, load_identity};
use crate::admin::replication::{Follower, Status};
use crate::clock;
use crate::config::Settings;
use crate::error::{RequestError, quote};
use crate::process::blocking;
use crate::serving::accepted::{Accepted, AcceptedStream};

const TICK: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(5);
/// At a stop, followers that are not waited for get this long for the last packets.
const FINISH_TIMEOUT: Duration = Duration::from_secs(4);
/// A follower gives up on a silent leader by then.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A follower reads its unsealed files before it answers, and a slow disk must get through them.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(600);
/// A disk that takes no write for this long has failed, and a follower will do better.
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// A follower sends nothing longer than a list of its files, or the surroundings of one record.
const MAX_FOLLOWER_PACKET_BYTES: usize = 20 << 20;
/// A further follower is refused. Each may have an old connection that has yet to time out.
const MAX_STREAMS: usize = 32;

/// What a broker knows of its replicas when it begins to lead.
#[derive(Clone, Default)]
pub(crate) struct Term {
    pub(crate) epoch: u64,
    /// An operator last forced a failover in this epoch.
    pub(crate) forced_epoch: u64,
    /// There is none where roles are fixed.
    pub(crate) set: Option<SetWatch>,
}

pub(crate) struct Leader {
    volume: Volume,
    options: Options,
    broker_name: String,
    address: String,
    pub(crate) term: Term,
    /// The log files of this term begin here.
    pub(crate) first_offset: u64,
    peers: Handle,
    /// A broker that never has a follower needs none.
    identity: OnceLock<Identity>,
    streams: Arc<Semaphore>,
    wake_shards: Box<dyn Fn() + Send + Sync>,
    progress: watch::Sender<()>,
    membership_changed: Notify,
    /// The registrar then tells the name servers.
    pub(crate) followers_changed: watch::Sender<()>,
    /// By their own addresses, these are the followers' outside ones. They come with that change.
    pub(crate) outside_addresses: watch::Sender<BTreeMap<String, String>>,
    /// The registrar finds these in the routes.
    pub(crate) stock_slaves: watch::Sender<Vec<String>>,
}

impl Leader {
    /// Its tasks run on `peers`, until the volume's feed is closed.
    pub(crate) fn start(
        (volume, options, settings): (&Volume, Options, &Settings),
        (term, first_offset): (&Term, u64),
        peers: &Handle,
        wake_shards: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        let leader = Arc::new(Self {
            volume: volume.clone(),
            options,
            broker_name: settings.broker_name.clone(),
            address: settings.advertised_address(),
            term: term.clone(),
            first_offset,
            peers: peers.clone(),
            identity: OnceLock::new(),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
            wake_shards: Box::new(wake_shards),
            progress: watch::Sender::new(()),
            membership_changed: Notify::new(),
            followers_changed: watch::Sender::new(()),
            outside_addresses: watch::Sender::default(),
            stock_slaves: watch::Sender::default(),
        });
        if volume.feed().waits() {
            peers.spawn(Arc::clone(&leader).keep_ticking());
        }
        if let Some(set) = &term.set {
            peers.spawn(Arc::clone(&leader).keep_set(set.clone()));
        }
        leader
    }

    pub(crate) fn feed(&self) -> &Feed {
        self.volume.feed()
    }

    /// Returns the addresses of the followers that are connected. A controller knows them by these
    /// numbers, and without one they are counted.
    pub(crate) fn numbered_followers(&self) -> Vec<(u64, String)> {
        let sets = self.term.set.iter();
        let members = sets.flat_map(|set| set.newest().members.into_values());
        let mut numbers = BTreeMap::from_iter(members.map(|it| (it.address, it.number)));
        let highest = numbers.values().copied().max().unwrap_or(0);
        let followers = (highest + 1..).zip(self.feed().followers());
        let numbered = followers
            .map(|(unused, it)| (numbers.remove(&it.address).unwrap_or(unused), it.address));
        numbered.collect()
    }

    pub(crate) fn status(&self) -> Status {
        let connected = self.feed().followers().into_iter().map(|it| Follower {
            address: it.address,
            in_sync: it.is_in_sync,
            lag_bytes: Some(it.lag_bytes),
        });
        let mut followers = Vec::from_iter(connected);
        let set = self.term.set.as_ref();
        let mut stock_slaves = self.stock_slaves.borrow().clone();
        for Member { address, .. } in set
            .into_iter()
            .flat_map(|it| it.newest().members.into_values())
        {
            if address != self.address && followers.iter().all(|it| it.address != address) {
                followers.push(Follower {
                    address,
                    in_sync: false,
                    lag_bytes: None,
                });
            }
        }
        // One may have been replaced with Ullage since the name server was asked.
        stock_slaves.retain(|address| followers.iter().all(|it| it.address != *address));
        followers.sort_by(|a, b| a.address.cmp(&b.address));
        Status {
            is_leader: true,
            epoch: self.term.epoch,
            leader: Some(self.address.clone()),
            followers,
            stock_slaves,
            trouble: self.feed().shortage().map(|it| it.to_string()),
            controllers_answer: set.map(SetWatch::is_answered),
        }
    }

    /// Returns once a failover would keep all that has been saved, and this broker is known to
    /// have led until after the call.
    pub(crate) async fn confirm(&self) -> Result<(), RequestError> {
        self.feed().confirm(sleep).await.then_some(()).ok_or_else(|| {
            RequestError::unavailable(
                "the followers have not confirmed this, so a failover may undo it; try again, and see `ullage cluster status`",
            )
        })
    }

    pub(crate) async fn closed(&self) {
        drop(
            self.progress
                .subscribe()
                .wait_for(|()| self.feed().is_closed())
                .await,
        );
    }

    /// Refuses what still waits for a follower, and ends the streams.
    pub(crate) fn close(&self) {
        self.feed().close();
        self.note_progress();
    }

    /// Gives the followers a moment to get the last packets, and then closes.
    pub(crate) async fn finish(&self) {
        let _ = self.confirm().await;
        let are_level = async {
            while self
                .feed()
                .followers()
                .iter()
                .any(|it| it.is_in_sync && it.lag_bytes > 0)
            {
                sleep(RETRY).await;
            }
        };
        let _ = timeout(FINISH_TIMEOUT, are_level).await;
        self.close();
    }

    pub(crate) fn check_hello(&self, hello: &Hello) -> Result<(), RequestError> {
        if hello.broker_name != self.broker_name {
            return Err(RequestError::invalid(format!(
                "this is {}, and not {}; give replicas the same brokerName",
                self.broker_name,
                quote(&hello.broker_name)
            )));
        }
        if hello.epoch != self.term.epoch || self.feed().is_closed() {
            let message = format!(
                "this broker does not lead epoch {}; give all replicas the same enableControllerMode",
                hello.epoch
            );
            return Err(RequestError::unavailable(message));
        }
        match self.streams.available_permits() {
            0 => Err(RequestError::unavailable(
                "this broker has too many followers; stop some",
            )),
            _ => Ok(()),
        }
    }

    /// Takes over the connection of a follower that has passed [`check_hello`](Self::check_hello).
    pub(crate) fn adopt(self: &Arc<Self>, connection: Accepted, hello: Hello) {
        let (leader, place) = (
            Arc::clone(self),
            Arc::clone(&self.streams).try_acquire_owned(),
        );
        self.peers.spawn(async move {
            if let (Ok(_place), Ok(stream)) = (place, connection.resume().await) {
                leader.serve(stream, hello).await;
            }
        });
    }

    async fn serve(self: Arc<Self>, stream: AcceptedStream, hello: Hello) {
        let connect = async {
            loop {
                let session = self.feed().connect(hello.id, &hello.address);
                self.membership_changed.notify_one();
                match session {
                    Some(session) => return session,
                    None => sleep(RETRY).await,
                }
            }
        };
        let Ok(session) = timeout(CONNECT_TIMEOUT, connect).await else {
            return;
        };
        tracing::info!("the follower {:?} has connected", hello.address);
        let followers = self.feed().followers();
        self.outside_addresses.send_modify(|known| {
            known.retain(|own, _| {
                *own != hello.address && followers.iter().any(|it| it.address == *own)
            });
            known.extend(hello.outside_address.map(|it| (hello.address, it)));
        });
        self.followers_changed.send_replace(());
        let Err(error) = self.stream_to(stream, session).await;
        self.feed().disconnect(session, &format!("{error:#}"));
        self.followers_changed.send_replace(());
        self.membership_changed.notify_one();
        self.note_progress();
    }

    async fn stream_to(
        self: &Arc<Self>,
        mut stream: AcceptedStream,
        session: Session,
    ) -> anyhow::Result<std::convert::Infallible> {
        let (feed, mut inbound) = (self.feed(), Inbound::new(MAX_FOLLOWER_PACKET_BYTES));
        self.catch_up(&mut stream, &mut inbound, session).await?;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let sending = async {
            while let Some(packets) = feed.take(session) {
                timeout(CATCH_UP_TIMEOUT, send(&mut writer, &packets)).await??;
                let news = poll_fn(|context| match feed.has_news(session, context.waker()) {
                    true => Poll::Ready(()),
                    false => Poll::Pending,
                });
                if timeout(MARK_INTERVAL, news).await.is_err() {
                    feed.tick(clock::steady());
                }
            }
            bail!("it was dropped")
        };
        let hearing = async {
            let mut count = 0_u8;
            loop {
                for packet in inbound.receive(&mut reader, CATCH_UP_TIMEOUT).await? {
                    if !feed.handle(session, packet, clock::steady()) {
                        bail!("it has sent a packet out of turn");
                    }
                }
                // The first answers are mostly those that put it in sync.
                if count < 4 {
                    count += 1;
                    self.membership_changed.notify_one();
                }
                self.note_progress();
            }
        };
        tokio::select! { outcome = sending => outcome, outcome = hearing => outcome }
    }

    async fn catch_up(
        self: &Arc<Self>,
        stream: &mut AcceptedStream,
        inbound: &mut Inbound,
        session: Session,
    ) -> anyhow::Result<()> {
        let leader = Arc::clone(self);
        let (mut catch_up, manifest) = blocking(move || {
            let identity = leader.identity()?;
            anyhow::Ok(CatchUp::begin(
                &leader.volume,
                &leader.options,
                identity,
                session,
            )?)
        })
        .await?;
        send(stream, &[manifest.into()]).await?;
        let answer = inbound
            .receive(stream, CATCH_UP_TIMEOUT)
            .await
            .context("see its log")?;
        let Some(Packet {
            message: Message::Inventory(inventory),
            payload,
        }) = answer.into_iter().next()
        else {
            bail!("it has sent a packet out of turn");
        };
        let mut step;
        (step, catch_up) = blocking(move || {
            (
                catch_up
                    .handle_inventory(inventory, &payload)
                    .map(CatchUpStep::Send),
                catch_up,
            )
        })
        .await;
        let mut began = clock::steady();
        loop {
            match step? {
                CatchUpStep::Send(packet) => {
                    let bytes = packet.payload.len();
                    timeout(CATCH_UP_TIMEOUT, send(stream, &[packet.into()])).await??;
                    let now = clock::steady();
                    clock::sleep(catch_up.rest(bytes, now - began, now)).await;
                }
                CatchUpStep::Wait => sleep(RETRY).await,
                CatchUpStep::Done => return Ok(()),
            }
            began = clock::steady();
            (step, catch_up) = blocking(move || (catch_up.step(), catch_up)).await;
        }
    }

    /// This blocks. Two followers that come at once must not each get an identity of their own.
    fn identity(&self) -> anyhow::Result<&Identity> {
        static LOADING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _loading = LOADING.lock();
        if let Some(identity) = self.identity.get() {
            return Ok(identity);
        }
        let identity = load_identity(&self.volume, true)?;
        Ok(self.identity.get_or_init(|| identity))
    }

    fn note_progress(&self) {
        if self.feed().waits() {
            (self.wake_shards)();
        }
        self.progress.send_replace(());
    }

    async fn keep_ticking(self: Arc<Self>) {
        while !self.feed().is_closed() {
            self.feed().tick(clock::steady());
            self.note_progress();
            sleep(TICK).await;
        }
    }

    async fn keep_set(self: Arc<Self>, set: SetWatch) {
        let (feed, mut in_sync) = (self.feed(), 1);
        while !feed.is_closed() {
            if let Some(command) = feed.propose() {
                // The next round asks again, and the feed says if sends suffer meanwhile.
                let _ = set.propose(command).await;
            }
            let newest = set.newest();
            feed.handle_set(&newest);
            if feed.stall(clock::steady()) > STALL_LIMIT && newest.in_sync.len() > 1 {
                tracing::error!(
                    "ending, so that a follower leads: the disk has taken no write for {STALL_LIMIT:?}; check it"
                );
                // A clean stop would wait for that disk, and this is as safe as `kill -9`.
                std::process::exit(1);
            }
            self.note_progress();
            if !feed.is_closed() && std::mem::replace(&mut in_sync, newest.in_sync.len()) != in_sync
            {
                tracing::info!("{in_sync} of {} replicas are in sync", newest.members.len());
            }
            let _ = timeout(TICK, self.membership_changed.notified()).await;
        }
    }
}
