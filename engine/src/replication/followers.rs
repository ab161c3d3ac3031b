//! The leader's account of its followers: what each has yet to get, whom it must wait for, and which
//! in-sync set it should ask the controllers for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Message, Packet, ReplicaId, ReplicaSet, SetCommand};

/// A further follower is turned away.
const MAX_FOLLOWERS: usize = 16;
/// A follower that is waited for and answers nothing for this long is dropped.
const ACK_TIMEOUT: Duration = Duration::from_millis(2500);
/// One that is not waited for holds nobody up, so it gets longer.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// After a failover the followers need a moment to return, for which sends wait and are not refused.
const SHORTAGE_GRACE: Duration = Duration::from_secs(2);
/// A follower begins to be waited for once it is no further behind than this.
const CLOSE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub enum Quorum {
    /// Followers get the stream, and nothing waits for them.
    #[default]
    LeaderAlone,
    /// The leader decides by itself who is in sync.
    Fixed { min_copies: usize },
    /// This leader's claim made this epoch and version of the replica set.
    Controlled {
        min_copies: usize,
        leader: ReplicaId,
        epoch: u64,
        version: u64,
    },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Shortage {
    #[error(
        "only {copies} of the {needed} copies that minInSyncReplicas asks for can be made; \
         bring a follower back, or lower that setting"
    )]
    TooFewCopies { copies: usize, needed: usize },
    #[error(
        "the stream to a follower has broken, and no majority of the controllers answers to let this \
         broker go on; bring the controllers back"
    )]
    NoMajority,
}

/// One connection of one follower.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Session {
    id: ReplicaId,
    pub(super) serial: u64,
}

#[derive(Clone, Debug)]
pub struct FollowerStatus {
    pub address: String,
    pub is_in_sync: bool,
    pub lag_bytes: u64,
}

#[derive(Default)]
pub(super) struct Followers {
    quorum: Quorum,
    /// A follower that is not waited for is dropped once this much is queued for it.
    max_queued_bytes: usize,
    all: BTreeMap<ReplicaId, Follower>,
    sessions: u64,
    /// These count the packets, and their payloads.
    pub(super) published: u64,
    pub(super) published_bytes: u64,
    /// The controllers have these followers in sync.
    agreed: BTreeSet<ReplicaId>,
    /// This adds those whom a proposal may yet put there, however late it arrives.
    possible: BTreeSet<ReplicaId>,
    short_since: Option<Duration>,
    pub(super) is_closed: bool,
}

struct Follower {
    serial: u64,
    address: String,
    stage: Stage,
    queue: VecDeque<Arc<Packet>>,
    queued_bytes: usize,
    waker: Option<Waker>,
    acked: u64,
    /// It has so many of the published bytes, or lacks so many that are read from the disk.
    acked_bytes: u64,
    uncopied_bytes: u64,
    /// These marks are unanswered, each with the published bytes before it.
    marks: VecDeque<(u64, u64)>,
    heard_at: Option<Duration>,
    /// It is waited for, and has all that was ever acknowledged once it has this packet.
    counted_from: Option<u64>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Stage {
    /// It is being sent what is on the disk.
    Copying,
    /// New packets are queued for it.
    Attached,
    /// Its session is over, but it may still be in the controllers' set.
    Lost,
}

impl Followers {
    pub(super) fn new(quorum: Quorum, max_queued_bytes: usize) -> Self {
        Self {
            quorum,
            max_queued_bytes,
            ..Self::default()
        }
    }

    /// `packet` is called only if someone will read it.
    pub(super) fn publish(&mut self, bytes: usize, packet: impl FnOnce() -> Packet) -> u64 {
        self.published += 1;
        self.published_bytes += bytes as u64;
        if self.all.values().any(|it| it.stage == Stage::Attached) {
            let packet = Arc::new(packet());
            for follower in self
                .all
                .values_mut()
                .filter(|it| it.stage == Stage::Attached)
            {
                if follower.counted_from.is_none() && follower.queued_bytes > self.max_queued_bytes
                {
                    follower.lose("it is too far behind, and will catch up from the disk");
                    continue;
                }
                follower.queue.push_back(Arc::clone(&packet));
                follower.queued_bytes += bytes;
                follower.waker.take().into_iter().for_each(Waker::wake);
            }
        }
        self.published
    }

    /// Returns `None` until the follower has left the in-sync set, since catching up cuts its files.
    pub(super) fn connect(&mut self, id: ReplicaId, address: &str) -> Option<Session> {
        if let Some(earlier) = self.all.get_mut(&id) {
            earlier.lose("it has connected again");
        }
        self.settle();
        if self.is_closed || self.all.contains_key(&id) || self.all.len() >= MAX_FOLLOWERS {
            return None;
        }
        self.sessions += 1;
        let follower = Follower {
            serial: self.sessions,
            address: address.to_owned(),
            stage: Stage::Copying,
            queue: VecDeque::new(),
            queued_bytes: 0,
            waker: None,
            acked: 0,
            acked_bytes: self.published_bytes,
            uncopied_bytes: 0,
            marks: VecDeque::new(),
            heard_at: None,
            counted_from: None,
        };
        self.all.insert(id, follower);
        Some(Session {
            id,
            serial: self.sessions,
        })
    }

    fn of(&mut self, session: Session) -> Option<&mut Follower> {
        let follower = self.all.get_mut(&session.id)?;
        Some(follower).filter(|it| it.serial == session.serial && it.stage != Stage::Lost)
    }

    pub(super) fn disconnect(&mut self, session: Session, why: &str) {
        if let Some(follower) = self.of(session) {
            follower.lose(why);
        }
        self.settle();
    }

    /// Says whether the session still lasts.
    pub(super) fn note_uncopied(&mut self, session: Session, bytes: u64) -> bool {
        let published_bytes = self.published_bytes;
        let follower = self.of(session);
        follower
            .map(|it| (it.uncopied_bytes, it.acked_bytes) = (bytes, published_bytes))
            .is_some()
    }

    pub(super) fn attach(&mut self, session: Session) {
        if let Some(follower) = self.of(session) {
            follower.stage = Stage::Attached;
        }
    }

    /// Takes all that is queued, with a mark after it. Returns `None` once the session is over.
    pub(super) fn take(&mut self, session: Session) -> Option<Vec<Arc<Packet>>> {
        let mark = (self.published, self.published_bytes);
        let follower = self.of(session)?;
        let mut packets = Vec::from(std::mem::take(&mut follower.queue));
        follower.queued_bytes = 0;
        if follower.marks.back() != Some(&mark) {
            follower.marks.push_back(mark);
        }
        packets.push(Arc::new(Message::Mark(mark.0).into()));
        Some(packets)
    }

    /// Says whether `take` has news. If not, `waker` is woken when it has.
    pub(super) fn has_news(&mut self, session: Session, waker: &Waker) -> bool {
        let idle = self.of(session).filter(|it| it.queue.is_empty());
        idle.map(|it| it.waker = Some(waker.clone())).is_none()
    }

    pub(super) fn handle_ack(&mut self, session: Session, mark: u64, now: Duration) {
        let (published, published_bytes) = (self.published, self.published_bytes);
        let waits = self.min_copies().is_some();
        let Some(follower) = self.of(session) else {
            return;
        };
        // Only a mark that was really sent can be answered.
        while let Some((number, bytes)) = follower.marks.pop_front_if(|it| it.0 <= mark) {
            (
                follower.acked,
                follower.acked_bytes,
                follower.uncopied_bytes,
            ) = (number, bytes, 0);
            if waits && published_bytes - bytes <= CLOSE_BYTES {
                follower.counted_from.get_or_insert(published);
            }
        }
        follower.heard_at = Some(now);
        self.settle();
    }

    /// Drops the followers that have gone silent, and says why sends must be refused, if they must.
    pub(super) fn tick(&mut self, now: Duration) -> Option<Shortage> {
        for follower in self.all.values_mut().filter(|it| !it.marks.is_empty()) {
            let limit = follower.counted_from.map_or(IDLE_TIMEOUT, |_| ACK_TIMEOUT);
            if now >= *follower.heard_at.get_or_insert(now) + limit {
                follower.lose("it does not answer");
            }
        }
        self.settle();
        let (copies, needed) = (self.agreed.len() + 1, self.min_copies()?);
        let shortage = match self.all.values().any(|it| it.stage == Stage::Lost) {
            true => Some(Shortage::NoMajority),
            false => (copies < needed).then_some(Shortage::TooFewCopies { copies, needed }),
        };
        self.short_since = shortage.and(self.short_since.or(Some(now)));
        shortage.filter(|_| {
            self.short_since
                .is_some_and(|since| now >= since + SHORTAGE_GRACE)
        })
    }

    /// Whoever is named here is waited for until the controllers have a later version without them.
    pub(super) fn propose(&mut self) -> Option<SetCommand> {
        let Quorum::Controlled {
            leader: id,
            version,
            ..
        } = self.quorum
        else {
            return None;
        };
        let mut in_sync = self.wanted();
        if self.is_closed || in_sync == self.agreed && self.possible == self.agreed {
            return None;
        }
        self.possible.extend(&in_sync);
        in_sync.insert(id);
        Some(SetCommand::SetInSync {
            id,
            version,
            in_sync,
        })
    }

    /// Returns false if this replica no longer leads.
    pub(super) fn handle_set(&mut self, set: &ReplicaSet) -> bool {
        if let Quorum::Controlled {
            leader,
            epoch,
            version,
            ..
        } = &mut self.quorum
            && set.version > *version
        {
            if set.epoch != *epoch || set.leader != Some(*leader) {
                return false;
            }
            *version = set.version;
            self.agreed = set
                .in_sync
                .iter()
                .copied()
                .filter(|id| id != leader)
                .collect();
            self.possible = self.agreed.clone();
            self.ask_outsiders_again();
            self.settle();
        }
        true
    }

    /// The new version may say that a follower has rebooted, and has lost what it had confirmed.
    /// So one that is outside the set is proposed only after it has answered once more.
    fn ask_outsiders_again(&mut self) {
        let probe = self.probe();
        for (_, follower) in (self.all.iter_mut()).filter(|(id, _)| !self.agreed.contains(id)) {
            follower.counted_from = follower.counted_from.map(|_| probe);
        }
    }

    /// Publishes nothing but a number, which the mark that follows it carries.
    pub(super) fn probe(&mut self) -> u64 {
        self.publish(0, || Message::Mark(0).into())
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
        for follower in self.all.values_mut() {
            follower.end();
        }
    }

    /// Every follower that could be the next leader has the packets up to this one.
    pub(super) fn replicated(&self) -> u64 {
        let counted = self.all.values().filter(|it| it.counted_from.is_some());
        counted.map(|it| it.acked).min().unwrap_or(self.published)
    }

    pub(super) fn has_enough_copies(&self) -> bool {
        !self.is_closed
            && self
                .min_copies()
                .is_none_or(|min| self.agreed.len() + 1 >= min)
    }

    pub(super) fn status(&self) -> Vec<FollowerStatus> {
        let describe = |(id, it): (&ReplicaId, &Follower)| {
            let lag_bytes = self.published_bytes - it.acked_bytes + it.uncopied_bytes;
            let is_close =
                it.heard_at.is_some() && it.uncopied_bytes == 0 && lag_bytes <= CLOSE_BYTES;
            FollowerStatus {
                address: it.address.clone(),
                is_in_sync: self
                    .min_copies()
                    .map_or(is_close, |_| self.agreed.contains(id)),
                lag_bytes,
            }
        };
        self.all
            .iter()
            .filter(|(_, it)| it.stage != Stage::Lost)
            .map(describe)
            .collect()
    }

    fn min_copies(&self) -> Option<usize> {
        match self.quorum {
            Quorum::LeaderAlone => None,
            Quorum::Fixed { min_copies } | Quorum::Controlled { min_copies, .. } => {
                Some(min_copies)
            }
        }
    }

    fn wanted(&self) -> BTreeSet<ReplicaId> {
        let is_whole = |it: &Follower| {
            it.stage == Stage::Attached && it.counted_from.is_some_and(|from| it.acked >= from)
        };
        self.all
            .iter()
            .filter(|(_, it)| is_whole(it))
            .map(|(&id, _)| id)
            .collect()
    }

    /// Forgets the lost followers that no controller can have in sync.
    fn settle(&mut self) {
        if let Quorum::Fixed { .. } = self.quorum {
            self.agreed = self.wanted();
        }
        self.all
            .retain(|id, it| it.stage != Stage::Lost || self.possible.contains(id));
    }
}

impl Follower {
    fn lose(&mut self, why: &str) {
        if self.stage != Stage::Lost {
            tracing::warn!(
                "the stream to the follower {:?} has ended: {why}",
                self.address
            );
        }
        self.end();
    }

    fn end(&mut self) {
        (self.stage, self.queue, self.marks) = (Stage::Lost, VecDeque::new(), VecDeque::new());
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
