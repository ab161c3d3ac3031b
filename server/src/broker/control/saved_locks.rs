//! Keeps the holders of queue locks in `config/locks.json` where there are replicas, so that a failover
//! does not give an ordered queue to a second consumer.

use std::rc::Rc;

use tokio::sync::Mutex;
use ullage_engine::{SavedFile, Volume};

use crate::broker::groups::{Groups, HeldLock};
use crate::clock;
use crate::error::RequestError;
use crate::process::blocking;

const FILE: &str = "locks.json";
const VERSION: u32 = 1;

pub(crate) struct SavedLocks {
    groups: Rc<Groups>,
    /// A broker that nothing fails over from has none.
    file: Option<SavedFile>,
    /// The file has the locks as they were after so many changes.
    saved: Mutex<u64>,
}

impl SavedLocks {
    /// Renews the locks, since it is not known when their holders last did.
    pub(super) fn restore(volume: &Volume, groups: &Rc<Groups>) -> anyhow::Result<Self> {
        let file = volume.feed().waits().then(|| SavedFile::new(volume, FILE));
        let mut locks = groups.locks.borrow_mut();
        if let Some(file) = &file
            && file.was_ever_saved()?
        {
            for (group, queue, holder) in file
                .load_json::<Vec<HeldLock>>(VERSION)?
                .unwrap_or_default()
            {
                locks.lock(&group, queue, &holder, clock::steady());
            }
        }
        Ok(Self {
            groups: Rc::clone(groups),
            file,
            saved: Mutex::new(locks.changes()),
        })
    }

    /// A renewal changes nothing, and so costs nothing.
    pub(crate) async fn save(&self) -> Result<(), RequestError> {
        let Some(file) = self.file.clone() else {
            return Ok(());
        };
        let wanted = self.groups.locks.borrow().changes();
        let mut saved = self.saved.lock().await;
        if *saved < wanted {
            let (changes, all) = {
                let locks = self.groups.locks.borrow();
                (locks.changes(), locks.all())
            };
            blocking(move || file.save_json(VERSION, &all))
                .await
                .map_err(RequestError::unavailable)?;
            *saved = changes;
        }
        Ok(())
    }
}
