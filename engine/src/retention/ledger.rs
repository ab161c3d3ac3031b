//! Keeps in `config/losses.json` every range of messages that left before a group had read it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::loss::{Loss, Reason, Subject};
use crate::{QueueKey, QueueOffset, SavedError, SavedFile, Volume, disk};

const NAME: &str = "losses.json";
const VERSION: u32 = 2;
/// Intended losses have this much room, and so have the others.
const MAX_ENTRIES: usize = 50_000;
/// Making room takes a pass over the ledger, so it is made for many entries at once.
const ENTRIES_AFTER_TRIM: usize = MAX_ENTRIES / 10 * 9;

type GroupAndQueue = (Option<Arc<str>>, QueueKey);

/// When it is full, the topics with the most entries give up their oldest, which are then only
/// counted. Intended losses take no room from the others.
#[derive(Default)]
pub struct Ledger {
    contents: LedgerContents,
    /// For each group and queue, this says where the final entries are, by their first offset. They
    /// never overlap.
    finals: BTreeMap<GroupAndQueue, BTreeMap<QueueOffset, usize>>,
    /// This says where the newest of each subject's other entries is.
    newest: BTreeMap<Subject, usize>,
    intended_entries: usize,
}

/// This is what is saved of a ledger.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LedgerContents {
    forgotten_messages: u64,
    /// The last forced failover that has its entries was that of this epoch.
    #[serde(default)]
    forced_epoch: u64,
    entries: Vec<Loss>,
}

impl LedgerContents {
    pub fn save(&self, volume: &Volume) -> disk::Result<()> {
        SavedFile::new(volume, NAME).save_json(VERSION, self)
    }
}

impl Ledger {
    pub fn load(volume: &Volume) -> Result<Self, SavedError> {
        let contents = SavedFile::new(volume, NAME).load_json(VERSION)?;
        Ok(Self::of(contents.unwrap_or_default()))
    }

    fn of(contents: LedgerContents) -> Self {
        let mut ledger = Self::default();
        ledger.contents.forgotten_messages = contents.forgotten_messages;
        ledger.contents.forced_epoch = contents.forced_epoch;
        for entry in contents.entries {
            ledger.push(entry);
        }
        ledger
    }

    pub fn save(&self, volume: &Volume) -> disk::Result<()> {
        self.contents.save(volume)
    }

    /// Returns a copy that another thread can save.
    pub fn contents(&self) -> LedgerContents {
        self.contents.clone()
    }

    /// The oldest comes first.
    pub fn entries(&self) -> impl Iterator<Item = &Loss> {
        self.contents.entries.iter()
    }

    /// Returns the messages in entries that have given way to newer ones.
    pub fn forgotten_messages(&self) -> u64 {
        self.contents.forgotten_messages
    }

    /// Says whether that failover is news. An epoch of zero stands for none.
    pub(crate) fn note_forced_epoch(&mut self, epoch: u64) -> bool {
        epoch != 0 && std::mem::replace(&mut self.contents.forced_epoch, epoch) != epoch
    }

    /// Returns what was not on record already. A range can be reported again, after a crash or by a
    /// repeated pull, and for another reason; offsets are never reused, so it never counts twice.
    /// What a reset or a group's deletion skips is still in the log, and counts each time.
    pub fn record(&mut self, mut losses: Vec<Loss>) -> Vec<Loss> {
        losses.retain(|loss| loss.from < loss.to || loss.reason == Reason::ForcedFailover);
        let mut news = Vec::new();
        for loss in Loss::merged(losses) {
            if loss.is_final() {
                for part in self.unrecorded_parts(&loss) {
                    self.add_final(&part);
                    news.push(part);
                }
            } else {
                news.extend(self.add_other(loss));
            }
        }
        self.trim(true);
        self.trim(false);
        news
    }

    fn unrecorded_parts(&self, loss: &Loss) -> Vec<Loss> {
        let known = self.finals.get(&(loss.group.clone(), loss.queue.clone()));
        let overlapping = known
            .into_iter()
            .flat_map(|known| known.range(..loss.to).rev())
            .map(|(_, &at)| &self.contents.entries[at])
            .take_while(|entry| entry.to > loss.from)
            .map(|entry| (entry.from, entry.to));
        let (mut parts, mut to) = (Vec::new(), loss.to);
        for (next_to, from) in overlapping.chain([(loss.from, loss.from)]) {
            if from < to {
                parts.push(Loss {
                    from,
                    to,
                    ..loss.clone()
                });
            }
            to = next_to;
        }
        parts.reverse();
        parts
    }

    /// `part` overlaps no entry, so only its two neighbours can take it in.
    fn add_final(&mut self, part: &Loss) {
        let key = (part.group.clone(), part.queue.clone());
        let known = self.finals.entry(key).or_default();
        let before = known.range(..part.from).next_back();
        let neighbours = [before, known.get_key_value(&part.to)];
        let entries = &mut self.contents.entries;
        let joined = neighbours
            .into_iter()
            .flatten()
            .find(|&(_, &at)| entries[at].absorb(part));
        match joined {
            Some((&from, &at)) => {
                known.remove(&from);
                known.insert(entries[at].from, at);
            }
            None => self.push(part.clone()),
        }
    }

    /// Returns the loss, unless it adds no message.
    fn add_other(&mut self, loss: Loss) -> Option<Loss> {
        if let Some(&at) = self.newest.get(&loss.subject()) {
            let entry = &mut self.contents.entries[at];
            let before = entry.messages();
            if entry.absorb(&loss) {
                return (entry.messages() > before).then_some(loss);
            }
        }
        self.push(loss.clone());
        Some(loss)
    }

    fn push(&mut self, entry: Loss) {
        let at = self.contents.entries.len();
        if entry.is_final() {
            let key = (entry.group.clone(), entry.queue.clone());
            self.finals.entry(key).or_default().insert(entry.from, at);
        } else {
            self.newest.insert(entry.subject(), at);
        }
        self.intended_entries += usize::from(entry.reason.is_intended());
        self.contents.entries.push(entry);
    }

    /// Makes room among the intended losses, or among the others, if they have none left.
    fn trim(&mut self, intended: bool) {
        let count = match intended {
            true => self.intended_entries,
            false => self.contents.entries.len() - self.intended_entries,
        };
        if count <= MAX_ENTRIES {
            return;
        }
        let mut contents = std::mem::take(&mut self.contents);
        // An entry ranks by how many newer ones share its topic and reason.
        let (mut newer, mut ranked) = (BTreeMap::<_, usize>::new(), Vec::new());
        for (at, entry) in contents.entries.iter().enumerate().rev() {
            if entry.reason.is_intended() == intended {
                let rank = newer.entry((entry.reason, entry.topic())).or_default();
                ranked.push((*rank, Reverse(at)));
                *rank += 1;
            }
        }
        ranked.select_nth_unstable(ENTRIES_AFTER_TRIM);
        let mut is_kept = vec![true; contents.entries.len()];
        for &(_, Reverse(at)) in &ranked[ENTRIES_AFTER_TRIM..] {
            is_kept[at] = false;
            contents.forgotten_messages += contents.entries[at].messages();
        }
        let mut is_kept = is_kept.into_iter();
        contents.entries.retain(|_| is_kept.next() == Some(true));
        *self = Self::of(contents);
    }
}
