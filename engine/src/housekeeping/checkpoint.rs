//! Saves in `config/queues.json` what must outlive the log files, so that no offset is given out twice.

use serde::{Deserialize, Serialize};

use super::{SavedError, SavedFile, Volume};
use crate::{Bounds, FileStart, QueueKey, Timestamp, disk};

const NAME: &str = "queues.json";
const VERSION: u32 = 1;
/// The content is the same. It keeps out the releases that would take imported records for damage.
const VERSION_WITH_IMPORT: u32 = 2;

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checkpoint {
    pub(crate) file_bytes: u32,
    pub(crate) next_file: FileStart,
    pub(crate) last_stored_at: Timestamp,
    /// These are the files that were sealed, and so can hold no torn write.
    pub(crate) sealed: Vec<FileStart>,
    pub(crate) queues: Vec<SavedQueue>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct SavedQueue {
    #[serde(flatten)]
    pub(crate) key: QueueKey,
    #[serde(flatten)]
    pub(crate) bounds: Bounds,
}

impl Checkpoint {
    pub(crate) fn load(volume: &Volume) -> Result<Option<Self>, SavedError> {
        SavedFile::new(volume, NAME).load_json(version(volume))
    }

    pub(crate) fn save(&self, volume: &Volume) -> disk::Result<()> {
        SavedFile::new(volume, NAME).save_json(version(volume), self)
    }
}

fn version(volume: &Volume) -> u32 {
    if volume.has_import() {
        VERSION_WITH_IMPORT
    } else {
        VERSION
    }
}
