//! What clients sent, were told and read, and the promises that it must keep.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use ullage_protocol::client::Message;

/// Plain messages and batches go to one topic, and all that waits to the other.
pub(super) const TOPICS: [&str; 2] = ["stream", "deferred"];
pub(super) const QUEUES: i32 = 3;
/// The first keeps up. The second falls behind, so that retention takes what it has not read.
pub(super) const GROUPS: [&str; 2] = ["prompt", "laggard"];
/// It pops, and has read a message only once it has acknowledged that.
pub(super) const POP_GROUP: &str = "leasing";

/// Counts for the report, by what they count.
pub(super) type Tally = BTreeMap<&'static str, u64>;
pub(super) type Queue = (&'static str, i32);
/// A message's place in [`History::sends`]. Its body is this number, over and over.
pub(super) type Id = usize;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Kind {
    Plain,
    Batched,
    Delayed,
    Timer,
    Committed,
    RolledBack,
}

#[derive(Debug)]
pub(super) struct Send {
    pub(super) kind: Kind,
    pub(super) queue: Queue,
    /// Order is promised within a connection.
    pub(super) connection: u64,
    pub(super) words: usize,
    /// In milliseconds since the epoch.
    pub(super) not_before: i64,
}

#[derive(Debug)]
struct Fate {
    send: Send,
    is_acknowledged: bool,
    has_verdict: bool,
    read_at: BTreeSet<u64>,
}

/// An entry of the ledger.
#[derive(Debug, Deserialize)]
pub(super) struct Loss {
    group: Option<String>,
    topic: String,
    queue: i32,
    from: u64,
    to: u64,
    reason: String,
}

#[derive(Default)]
pub(super) struct History {
    sends: Vec<Fate>,
    /// Whose each offset is, by an acknowledgement or by a pull.
    places: BTreeMap<(Queue, u64), Id>,
    read: HashMap<(&'static str, Queue), BTreeSet<u64>>,
    /// The highest offset that each group has asked to commit.
    committed: HashMap<(&'static str, Queue), u64>,
    breaches: Vec<String>,
    pub(super) acknowledged: u64,
    pub(super) refused: u64,
}

pub(super) fn queues() -> impl Iterator<Item = Queue> {
    TOPICS
        .into_iter()
        .flat_map(|topic| (0..QUEUES).map(move |id| (topic, id)))
}

pub(super) fn id_of(message: &Message) -> Id {
    message
        .body
        .first_chunk()
        .map_or(Id::MAX, |word| Id::from_be_bytes(*word))
}

impl Kind {
    pub(super) fn waits(self) -> bool {
        !matches!(self, Self::Plain | Self::Batched)
    }

    fn label(self) -> &'static str {
        match self {
            Self::Plain => "acknowledged: plain messages",
            Self::Batched => "acknowledged: messages in batches",
            Self::Delayed => "acknowledged: delayed messages",
            Self::Timer => "acknowledged: timers",
            Self::Committed => "acknowledged: halves that were committed",
            Self::RolledBack => "acknowledged: halves that were rolled back",
        }
    }
}

impl History {
    /// Returns the message's id and body.
    pub(super) fn begin(&mut self, send: Send) -> (Id, Vec<u8>) {
        let id = self.sends.len();
        let body = id.to_be_bytes().repeat(send.words);
        self.sends.push(Fate {
            send,
            is_acknowledged: false,
            has_verdict: false,
            read_at: BTreeSet::new(),
        });
        (id, body)
    }

    pub(super) fn acknowledge(&mut self, id: Id, offset: u64) {
        self.acknowledged += 1;
        self.sends[id].is_acknowledged = true;
        let Send { kind, queue, .. } = self.sends[id].send;
        if !kind.waits() {
            self.place(queue, offset, id);
        }
    }

    /// Whether to commit. Once a verdict is acknowledged this says the opposite, which must change
    /// nothing. Otherwise a check would mend a verdict that the broker had lost.
    pub(super) fn should_commit(&self, id: Id) -> bool {
        (self.sends[id].send.kind == Kind::Committed) != self.sends[id].has_verdict
    }

    pub(super) fn acknowledge_verdict(&mut self, id: Id) {
        self.sends[id].has_verdict = true;
    }

    pub(super) fn read(&mut self, group: &'static str, queue: Queue, message: &Message) {
        let (id, offset) = (id_of(message), message.queue_offset);
        let Some(fate) = self.sends.get_mut(id) else {
            return self.breach(format!("{queue:?} at {offset} was never sent"));
        };
        fate.read_at.insert(offset);
        let send = &fate.send;
        let may_repeat = matches!(send.kind, Kind::Delayed | Kind::Timer);
        let faults = [
            (
                message.body != id.to_be_bytes().repeat(send.words),
                "was altered",
            ),
            (send.queue != queue, "is in another queue"),
            (send.kind == Kind::RolledBack, "was rolled back, and served"),
            (message.store_timestamp < send.not_before, "came early"),
            (fate.read_at.len() > 1 && !may_repeat, "was stored twice"),
        ];
        if let Some((_, fault)) = faults.iter().find(|(holds, _)| *holds) {
            let stored = message.store_timestamp;
            self.breaches.push(format!(
                "message {id}, stored at {stored}, {fault}: {fate:?}"
            ));
        }
        self.place(queue, offset, id);
        self.read.entry((group, queue)).or_default().insert(offset);
    }

    pub(super) fn commit(&mut self, group: &'static str, queue: Queue, offset: u64) {
        let highest = self.committed.entry((group, queue)).or_default();
        *highest = offset.max(*highest);
    }

    /// A crash may take a group back, and never forward.
    pub(super) fn resume(&mut self, group: &'static str, queue: Queue, offset: u64) {
        if offset > self.committed.get(&(group, queue)).copied().unwrap_or(0) {
            self.breach(format!("{group} never committed {offset} in {queue:?}"));
        }
    }

    pub(super) fn breach(&mut self, what: String) {
        self.breaches.push(what);
    }

    #[track_caller]
    pub(super) fn assert_no_breach(&self) {
        let first = &self.breaches[..self.breaches.len().min(10)];
        assert!(
            first.is_empty(),
            "{} breaches: {first:#?}",
            self.breaches.len()
        );
    }

    /// The counts, or else something that is still owed.
    pub(super) fn audit(&self, ends: &[(Queue, u64)], ledger: &[Loss]) -> Result<Tally, String> {
        self.check_order()?;
        let by_retention =
            |loss: &&Loss| matches!(&*loss.reason, "retention-bytes" | "disk-pressure");
        if let Some(loss) = ledger.iter().find(|loss| !by_retention(loss)) {
            return Err(format!("retention did not cause {loss:?}"));
        }
        let (mut tally, mut unseen) = (Tally::new(), HashMap::new());
        let mut count = |what, more: usize| *tally.entry(what).or_default() += more as u64;
        for &(queue, end) in ends {
            if let Some((place, id)) = self.places.range((queue, end)..(queue, u64::MAX)).next() {
                return Err(format!(
                    "message {id} was at {place:?}, past the end, {end}"
                ));
            }
            for group in GROUPS.into_iter().chain([POP_GROUP]) {
                let unread = self.unread(group, queue, end, ledger)?;
                count("offsets that a group read", end as usize - unread);
                count("offsets that a group missed, all in the ledger", unread);
            }
            let seen = self.places.range((queue, 0)..(queue, end)).count();
            unseen.insert(queue, end as usize - seen);
        }
        for (id, fate) in self.sends.iter().enumerate() {
            count(
                "repeats of delayed messages and timers",
                fate.read_at.len().saturating_sub(1),
            );
            if !fate.is_acknowledged {
                count("stored with no acknowledgement", fate.read_at.len().min(1));
                continue;
            }
            let kind = fate.send.kind;
            count(kind.label(), 1);
            if kind.waits() && kind != Kind::RolledBack && fate.read_at.is_empty() {
                // Its offset was never told, so it may be any that went before either group came.
                let room = unseen.entry(fate.send.queue).or_default();
                *room = (room.checked_sub(1))
                    .ok_or_else(|| format!("message {id} was never delivered: {fate:?}"))?;
                count("deferred messages matched to the ledger by count alone", 1);
            }
        }
        count("sends refused with code 14", self.refused as usize);
        Ok(tally)
    }

    /// How many offsets the group did not read. The ledger must have each.
    fn unread(
        &self,
        group: &'static str,
        queue: Queue,
        end: u64,
        ledger: &[Loss],
    ) -> Result<usize, String> {
        let losses = Vec::from_iter(ledger.iter().filter(|loss| {
            loss.group.as_deref() == Some(group) && (&*loss.topic, loss.queue) == queue
        }));
        let read = self.read.get(&(group, queue));
        let mut unread = (0..end).filter(|offset| !read.is_some_and(|read| read.contains(offset)));
        unread.try_fold(0, |count, offset| {
            match losses
                .iter()
                .any(|loss| (loss.from..loss.to).contains(&offset))
            {
                true => Ok(count + 1),
                false => Err(format!(
                    "{group} never read {queue:?} at {offset}, and the ledger lacks it"
                )),
            }
        })
    }

    fn check_order(&self) -> Result<(), String> {
        let mut latest = HashMap::new();
        for (&(queue, offset), &id) in &self.places {
            let send = &self.sends[id].send;
            if !send.kind.waits() && latest.insert((queue, send.connection), id) >= Some(id) {
                return Err(format!(
                    "message {id} is out of order in {queue:?} at {offset}"
                ));
            }
        }
        Ok(())
    }

    fn place(&mut self, queue: Queue, offset: u64, id: Id) {
        let other = *self.places.entry((queue, offset)).or_insert(id);
        if other != id {
            self.breach(format!(
                "{queue:?} gave {offset} to messages {other} and {id}"
            ));
        }
    }
}
