//! Puts all changes of a leader's store into one order, and says how far the followers have come.
//!
//! The shards, the threads that save files and the followers' senders share it. Its lock is held only
//! for bookkeeping: a shard takes it twice for each write, and never for a single message.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::future::select;
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::followers::Followers;
use super::packet::SealedFile;
use super::repairs::Repairs;
use super::{
    FollowerStatus, Message, Packet, Quorum, ReplicaId, ReplicaSet, Session, SetCommand, Shortage,
};
use crate::housekeeping::seal::Indexed;
use crate::index::Summary;
use crate::{AppendError, FileStart};

/// These say something about one host, and stay on it.
const LOCAL_FILES: [&str; 2] = [super::identity::NAME, "scrub.json"];
/// A follower that is silent has left the in-sync set by then, unless this replica is cut off itself.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Default)]
pub struct Feed(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// A change under `config/` holds this until it is published, so a snapshot sees both or neither.
    saving: RwLock<()>,
    waits: bool,
    /// The packets up to this one may be acknowledged.
    committed: AtomicU64,
    is_refusing: AtomicBool,
    repairs: Repairs,
}

#[derive(Default)]
struct State {
    followers: Followers,
    files: BTreeMap<FileStart, Extent>,
    shortage: Option<Shortage>,
    /// These files have a write under way, each with the time at which that was first seen. `None`
    /// stands for a write that has failed, until any other succeeds.
    unwritten: BTreeMap<Option<FileStart>, Option<Duration>>,
    /// Each call of [`Feed::confirm`] that waits has an entry here, under its packet.
    confirming: BTreeMap<u64, Waker>,
}

impl State {
    /// Says whether the packet is replicated, or never will be.
    fn is_settled(&self, packet: u64) -> bool {
        self.followers.is_closed || self.followers.replicated() >= packet
    }
}

/// How much of a log file there is.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub(super) published: u32,
    /// The disk has the bytes before this.
    pub(super) written: u32,
    pub(super) sealed: Option<Summary>,
    /// This counts the records of a sealed file.
    pub(super) records: u32,
    /// An earlier run wrote it, so it may have gaps.
    pub(super) is_recovered: bool,
}

impl Extent {
    fn sealed(summary: Summary, records: u32) -> Self {
        Self {
            published: summary.end,
            written: summary.end,
            sealed: Some(summary),
            records,
            is_recovered: false,
        }
    }
}

/// Says whether a name under `config/` is one that followers get.
pub(super) fn is_mirrored(name: &str) -> bool {
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
    is_plain
        && (name.ends_with(".json") || name.ends_with(".journal"))
        && !LOCAL_FILES.contains(&name)
}

impl Feed {
    /// A follower that nobody waits for may have `max_queued_bytes` waiting for it in memory.
    pub fn new(quorum: Quorum, max_queued_bytes: usize) -> Self {
        let followers = Followers::new(quorum, max_queued_bytes);
        Self(Arc::new(Shared {
            state: Mutex::new(State {
                followers,
                ..State::default()
            }),
            waits: !matches!(quorum, Quorum::LeaderAlone),
            ..Shared::default()
        }))
    }

    /// Says whether appends wait for followers. If so, drive the shards after every call that has
    /// to do with a follower, the time or the replica set.
    pub fn waits(&self) -> bool {
        self.0.waits
    }

    /// Returns the number of the last packet.
    pub fn published(&self) -> u64 {
        self.0.state.lock().followers.published
    }

    /// Says whether a failover would keep what was published up to this packet.
    pub fn is_replicated(&self, packet: u64) -> bool {
        let followers = &self.0.state.lock().followers;
        !followers.is_closed && followers.replicated() >= packet
    }

    /// Waits a while for the followers. Says whether a failover would keep all that was published
    /// before the call, which also shows that this replica still led then.
    pub async fn confirm<F: Future>(&self, sleep: impl FnOnce(Duration) -> F) -> bool {
        if !self.waits() {
            return true;
        }
        let packet = self.change(|it| it.followers.probe());
        let settled = poll_fn(|context| {
            let state = &mut *self.0.state.lock();
            if state.is_settled(packet) {
                return Poll::Ready(());
            }
            state.confirming.insert(packet, context.waker().clone());
            Poll::Pending
        });
        select(pin!(settled), pin!(sleep(CONFIRM_TIMEOUT))).await;
        self.0.state.lock().confirming.remove(&packet);
        self.is_replicated(packet)
    }

    /// Returns `None` while the follower is in the in-sync set. Call it again after a proposal.
    pub fn connect(&self, id: ReplicaId, address: &str) -> Option<Session> {
        self.0.repairs.note_replica();
        self.change(|it| it.followers.connect(id, address))
    }

    pub fn disconnect(&self, session: Session, why: &str) {
        self.0.repairs.forget(session.serial);
        self.change(|it| it.followers.disconnect(session, why));
    }

    /// Says whether [`take`](Self::take) has news. If not, `waker` is woken when it has.
    pub fn has_news(&self, session: Session, waker: &Waker) -> bool {
        self.0.state.lock().followers.has_news(session, waker)
    }

    /// Returns what to send a follower that has caught up, or `None` once its session is over. It
    /// always ends in a mark, so call it a few times a second to show that the leader is alive.
    pub fn take(&self, session: Session) -> Option<Vec<Arc<Packet>>> {
        // These are taken first and sent last, so that none overtakes the seal of its file.
        let repairs = self.0.repairs.take(session.serial);
        let Some(mut packets) = self.0.state.lock().followers.take(session) else {
            self.0.repairs.forget(session.serial);
            return None;
        };
        let mark = packets.pop();
        packets.extend(repairs.into_iter().map(Arc::new).chain(mark));
        Some(packets)
    }

    /// Takes a packet of a follower that has caught up, and says whether it may send such a one.
    #[must_use]
    pub fn handle(&self, session: Session, packet: Packet, now: Duration) -> bool {
        let Message::Ack(mark) = packet.message else {
            return self.0.repairs.handle(session.serial, packet);
        };
        self.change(|it| it.followers.handle_ack(session, mark, now));
        true
    }

    /// Call this a few times a second.
    pub fn tick(&self, now: Duration) {
        self.change(|it| {
            let shortage = it.followers.tick(now);
            match std::mem::replace(&mut it.shortage, shortage) {
                before if before == shortage => {}
                _ if let Some(shortage) = shortage => tracing::error!("refusing sends: {shortage}"),
                _ => tracing::info!("there are enough replicas again, and sends are accepted"),
            }
        });
    }

    /// Says for how long the leader's own writes have failed or hung, as far as these calls show.
    pub fn stall(&self, now: Duration) -> Duration {
        let state = &mut *self.0.state.lock();
        let times = state
            .unwritten
            .values_mut()
            .map(|it| *it.get_or_insert(now));
        times
            .min()
            .map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    /// Returns what the controllers should be asked for, if anything.
    pub fn propose(&self) -> Option<SetCommand> {
        self.change(|it| it.followers.propose())
    }

    /// Takes any answer of the controllers. It closes the feed if another replica is to lead.
    pub fn handle_set(&self, set: &ReplicaSet) {
        if !self.change(|it| it.followers.handle_set(set)) {
            self.close();
        }
    }

    /// Ends every session. Appends that wait for a follower are refused, and so are all later ones.
    pub fn close(&self) {
        self.change(|it| it.followers.close());
    }

    pub fn is_closed(&self) -> bool {
        self.0.state.lock().followers.is_closed
    }

    pub fn shortage(&self) -> Option<Shortage> {
        self.0.state.lock().shortage
    }

    pub fn followers(&self) -> Vec<FollowerStatus> {
        self.0.state.lock().followers.status()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.0.state.lock();
        let outcome = change(state);
        if self.0.waits {
            if state.followers.has_enough_copies() {
                (self.0.committed).fetch_max(state.followers.replicated(), Ordering::Release);
            }
            let is_refusing = state.followers.is_closed || state.shortage.is_some();
            self.0.is_refusing.store(is_refusing, Ordering::Relaxed);
            while let Some((&packet, waker)) = state.confirming.first_key_value()
                && state.is_settled(packet)
            {
                waker.wake_by_ref();
                state.confirming.pop_first();
            }
        }
        outcome
    }
}

/// The rest of the engine calls these.
impl Feed {
    pub(crate) fn repairs(&self) -> &Repairs {
        &self.0.repairs
    }

    pub(crate) fn committed(&self) -> u64 {
        self.0.committed.load(Ordering::Acquire)
    }

    /// Says why appends cannot be acknowledged just now, if they cannot.
    pub(crate) fn refusal(&self) -> Option<AppendError> {
        if !self.0.is_refusing.load(Ordering::Relaxed) {
            return None;
        }
        let state = self.0.state.lock();
        match state.followers.is_closed {
            true => Some(AppendError::Closing),
            false => state.shortage.map(AppendError::Replication),
        }
    }

    /// This is called as the leader's own write starts, so that the disks work side by side.
    pub(crate) fn publish_write(
        &self,
        file: FileStart,
        position: u32,
        bytes: &[u8],
        is_durable: bool,
    ) -> u64 {
        self.change(|it| {
            it.unwritten.entry(Some(file)).or_default();
            let extent = it.files.entry(file).or_default();
            extent.published = extent.published.max(position + bytes.len() as u32);
            it.followers.publish(bytes.len(), || Packet {
                message: Message::Log {
                    file,
                    position,
                    is_durable,
                },
                payload: bytes.to_vec(),
            })
        })
    }

    pub(crate) fn note_written(&self, file: FileStart, written: u32) {
        let state = &mut *self.0.state.lock();
        let extent = state.files.entry(file).or_default();
        if std::mem::replace(&mut extent.written, written) < written {
            state
                .unwritten
                .retain(|other, _| other.is_some_and(|it| it != file));
        }
    }

    /// Recovery calls this before any follower connects.
    pub(crate) fn note_recovered(&self, file: FileStart, indexed: &Indexed) {
        let extent = Extent {
            is_recovered: true,
            ..Extent::sealed(indexed.summary, indexed.records())
        };
        self.0.state.lock().files.insert(file, extent);
    }

    /// After a failed write the file ends before what was published, and followers cut theirs.
    pub(crate) fn publish_seal(&self, file: FileStart, summary: Summary, records: u32) {
        self.change(|it| {
            if let Some(since) = it.unwritten.remove(&Some(file)) {
                it.unwritten.entry(None).or_insert(since);
            }
            it.files.insert(file, Extent::sealed(summary, records));
            let sealed = SealedFile {
                file,
                summary,
                records,
            };
            it.followers.publish(0, || Message::Seal(sealed).into());
        });
    }

    pub(crate) fn publish_retirement(&self, file: FileStart) {
        self.change(|it| {
            if it.files.remove(&file).is_some() {
                it.followers.publish(0, || Message::Retire(file).into());
            }
        });
    }

    /// Hold this from before a file under `config/` changes until that change is published.
    pub(crate) fn begin_save(&self) -> RwLockReadGuard<'_, ()> {
        self.0.saving.read()
    }

    pub(crate) fn publish_save(
        &self,
        name: &str,
        bytes: &[u8],
        message: impl FnOnce(String) -> Message,
    ) {
        if !is_mirrored(name) {
            return;
        }
        // A long file is copied outside the lock. No follower attaches while a save is under way.
        let is_wanted = !self.0.state.lock().followers.status().is_empty();
        let payload = if is_wanted {
            bytes.to_vec()
        } else {
            Vec::new()
        };
        let message = message(name.to_owned());
        self.change(|it| {
            it.followers
                .publish(bytes.len(), || Packet { message, payload })
        });
    }

    pub(super) fn published_bytes(&self) -> u64 {
        self.0.state.lock().followers.published_bytes
    }

    pub(super) fn extents(&self) -> BTreeMap<FileStart, Extent> {
        self.0.state.lock().files.clone()
    }

    pub(super) fn extent(&self, file: FileStart) -> Option<Extent> {
        self.0.state.lock().files.get(&file).copied()
    }

    /// Says whether the session still lasts.
    pub(super) fn note_uncopied(&self, session: Session, bytes: u64) -> bool {
        self.0.state.lock().followers.note_uncopied(session, bytes)
    }

    /// Queues every later packet for a follower, and returns the files as they were before those.
    /// Nothing is saved until the guard is dropped.
    pub(super) fn attach(
        &self,
        session: Session,
    ) -> (BTreeMap<FileStart, Extent>, RwLockWriteGuard<'_, ()>) {
        let no_saves = self.0.saving.write();
        let state = &mut *self.0.state.lock();
        state.followers.attach(session);
        (state.files.clone(), no_saves)
    }
}
