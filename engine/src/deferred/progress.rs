//! Saves how far the three machines have come, in RocketMQ's `delayOffset.json` and in `deferred.json`.

use serde::{Deserialize, Serialize};

use super::levels::LevelProgress;
use super::records::{HALF_TOPIC, OP_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC, only_queue};
use super::timers::TimerProgress;
use super::transactions::TransactionProgress;
use crate::{QueueKey, QueueOffset, SavedError, SavedFile, Unreadable, Volume, disk};

const LEVELS_NAME: &str = "delayOffset.json";
const NAME: &str = "deferred.json";
const VERSION: u32 = 1;
/// This is far more than any list of levels, so that a damaged file cannot make up queues.
pub(super) const MAX_LEVELS: u32 = 1024;

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Progress {
    #[serde(skip)]
    pub(super) levels: LevelProgress,
    pub(super) timers: TimerProgress,
    pub(super) transactions: TransactionProgress,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct LevelFile {
    offset_table: LevelProgress,
}

impl Progress {
    /// Also returns the names of the files that are missing. Without one, what the log still holds
    /// of its delayed messages is delivered again.
    pub fn load(volume: &Volume) -> Result<(Self, Vec<&'static str>), SavedError> {
        let own: Option<Self> = SavedFile::new(volume, NAME).load_json(VERSION)?;
        let levels: Option<LevelFile> = SavedFile::new(volume, LEVELS_NAME).load(|bytes| {
            serde_json::from_slice(bytes).map_err(|error| Unreadable::Damaged(error.to_string()))
        })?;
        let missing = [(LEVELS_NAME, levels.is_none()), (NAME, own.is_none())];
        let mut levels = levels.map(|file| file.offset_table).unwrap_or_default();
        levels.retain(|level, _| (1..=MAX_LEVELS).contains(level));
        let missing = missing
            .into_iter()
            .filter_map(|(name, is_missing)| is_missing.then_some(name));
        Ok((
            Self {
                levels,
                ..own.unwrap_or_default()
            },
            missing.collect(),
        ))
    }

    /// Puts the parts of all shards together. They must come in the order of the shards.
    pub fn join(parts: Vec<Self>) -> Self {
        let owner = |topic| only_queue(topic).shard(parts.len());
        let (timers_shard, halves_shard) = (owner(TIMER_TOPIC), owner(HALF_TOPIC));
        let mut whole = Self::default();
        for (shard, part) in parts.into_iter().enumerate() {
            whole.levels.extend(part.levels);
            if shard == timers_shard {
                whole.timers = part.timers;
            }
            if shard == halves_shard {
                whole.transactions = part.transactions;
            }
        }
        whole
    }

    /// Returns what concerns the queues that one shard `owns`.
    pub(super) fn part(&self, owns: impl Fn(&QueueKey) -> bool) -> Self {
        let mut part = Self {
            levels: self.levels.clone(),
            ..Self::default()
        };
        (part.levels).retain(|level, _| owns(&QueueKey::new(SCHEDULE_TOPIC, level - 1)));
        if owns(&only_queue(TIMER_TOPIC)) {
            part.timers = self.timers.clone();
        }
        if owns(&only_queue(HALF_TOPIC)) {
            part.transactions = self.transactions.clone();
        }
        part
    }

    /// Saves the parts that differ from `saved`, or all of it.
    pub fn save(&self, volume: &Volume, saved: Option<&Self>) -> disk::Result<()> {
        if saved.is_none_or(|saved| saved.levels != self.levels) {
            let bytes = serde_json::to_vec(&LevelFile {
                offset_table: self.levels.clone(),
            });
            SavedFile::new(volume, LEVELS_NAME).save(&bytes.expect("numbers are valid keys"))?;
        }
        if saved.is_none_or(|saved| {
            (&saved.timers, &saved.transactions) != (&self.timers, &self.transactions)
        }) {
            SavedFile::new(volume, NAME).save_json(VERSION, self)?;
        }
        Ok(())
    }

    /// Lists the offsets that [`Store::open`](crate::Store::open) counts as seen. Were one given out
    /// again after a power cut, its new message would be passed over.
    pub fn offsets(&self) -> Vec<(QueueKey, QueueOffset)> {
        let timers = self
            .timers
            .steps
            .iter()
            .map(|&(below, _)| below)
            .fold(self.timers.done_below, Ord::max);
        let own = [
            (TIMER_TOPIC, timers),
            (HALF_TOPIC, self.transactions.halves_end()),
            (OP_TOPIC, self.transactions.next_note),
        ];
        let levels = self
            .levels
            .iter()
            .map(|(level, &next)| (QueueKey::new(SCHEDULE_TOPIC, level - 1), next));
        let all = own
            .into_iter()
            .map(|(topic, next)| (only_queue(topic), next))
            .chain(levels);
        all.filter(|&(_, next)| next > QueueOffset(0)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_any_number_of_shards_make_up_the_whole() {
        let levels = (1..=18).map(|level| (level, QueueOffset(level.into())));
        let whole = Progress::starting_at(levels.collect(), [7, 8, 9].map(QueueOffset));
        for shards in 1..=5 {
            let part = |shard| whole.part(|queue| queue.shard(shards) == shard);
            let parts = Vec::from_iter((0..shards).map(part));
            assert_eq!(parts.iter().map(|it| it.levels.len()).sum::<usize>(), 18);
            assert_eq!(Progress::join(parts), whole);
        }
    }
}
