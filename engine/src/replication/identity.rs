//! Saves in `config/replica.json` which replica this store is, and whose log it holds.

use serde::{Deserialize, Serialize};

use super::ReplicaId;
use crate::{SavedError, SavedFile, Volume, disk};

pub(super) const NAME: &str = "replica.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub id: ReplicaId,
    /// All replicas of one log share this, so that none gives up its data for a stranger's.
    pub(super) log_id: u64,
    /// It last led or followed in this epoch. Controllers that know of none have lost their state.
    pub epoch: u64,
    place: String,
}

impl Identity {
    /// `place` must differ for a copy of the store, which holds the same log and is another replica.
    /// `random` becomes the ids that are new.
    pub fn load(volume: &Volume, place: &str, random: u64) -> Result<Self, SavedError> {
        Self::load_or_renew(volume, place, random, |log_id| log_id)
    }

    /// The same for a master with a fixed role. A copy may be an old backup, so it begins another log,
    /// for which no slave gives up what it has.
    pub fn load_as_master(volume: &Volume, place: &str, random: u64) -> Result<Self, SavedError> {
        Self::load_or_renew(volume, place, random, |_| random)
    }

    fn load_or_renew(
        volume: &Volume,
        place: &str,
        random: u64,
        log_of_copy: impl Fn(u64) -> u64,
    ) -> Result<Self, SavedError> {
        // What a killed process saved may be readable and yet not durable.
        volume.disk().sync_dir(&volume.root().join("config"))?;
        let (log_id, epoch) = match Self::saved(volume)? {
            Some(saved) if saved.place == place => return Ok(saved),
            Some(copied) => (log_of_copy(copied.log_id), copied.epoch),
            None => (random, 0),
        };
        let identity = Self {
            id: ReplicaId(random),
            log_id,
            epoch,
            place: place.to_owned(),
        };
        identity.save(volume)?;
        Ok(identity)
    }

    /// Says whether a controller has last chosen this store's leader.
    pub fn is_controlled(volume: &Volume) -> Result<bool, SavedError> {
        Ok(Self::saved(volume)?.is_some_and(|it| it.epoch > 0))
    }

    fn saved(volume: &Volume) -> Result<Option<Self>, SavedError> {
        match Self::is_saved(volume)? {
            true => SavedFile::new(volume, NAME).load_json(VERSION),
            false => Ok(None),
        }
    }

    /// A broker that has never had a peer has none.
    pub(crate) fn is_saved(volume: &Volume) -> disk::Result<bool> {
        SavedFile::new(volume, NAME).was_ever_saved()
    }

    /// A leader calls this before it writes anything in its epoch.
    pub fn enter(&mut self, volume: &Volume, epoch: u64) -> disk::Result<()> {
        self.adopt(volume, self.log_id, epoch)
    }

    pub(super) fn adopt(&mut self, volume: &Volume, log_id: u64, epoch: u64) -> disk::Result<()> {
        if (log_id, epoch) != (self.log_id, self.epoch) {
            let changed = Self {
                log_id,
                epoch,
                ..self.clone()
            };
            changed.save(volume)?;
            *self = changed;
        }
        Ok(())
    }

    fn save(&self, volume: &Volume) -> disk::Result<()> {
        SavedFile::new(volume, NAME).save_json(VERSION, self)
    }
}
