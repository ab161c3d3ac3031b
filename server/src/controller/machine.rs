//! Applies the log to the sets, and keeps their snapshot.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use serde::{Deserialize, Serialize};

use super::disk::Directory;
use super::state::Sets;
use super::types::{LogId, Membership, Snapshot, SnapshotMeta, Types};

pub(super) const FILE: &str = "snapshot";

#[derive(Clone)]
pub(super) struct Machine {
    directory: Directory,
    current: Arc<Mutex<Image>>,
    /// It is locked throughout a save, since a snapshot may arrive while another is built.
    saved: Arc<tokio::sync::Mutex<Option<Image>>>,
}

/// The sets, and how much of the log they stand for.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Image {
    pub(super) meta: SnapshotMeta,
    pub(super) sets: Sets,
}

impl Machine {
    pub(super) fn new(directory: Directory, saved: Option<Image>) -> Self {
        Self {
            directory,
            current: Arc::new(Mutex::new(saved.clone().unwrap_or_default())),
            saved: Arc::new(saved.into()),
        }
    }

    pub(super) fn current(&self) -> MutexGuard<'_, Image> {
        self.current.lock().expect("a panic aborts the process")
    }

    /// An older image never replaces a newer, since the log before that one may be gone.
    async fn save(&self, image: &Image) -> io::Result<()> {
        let mut saved = self.saved.lock().await;
        if saved
            .as_ref()
            .is_none_or(|it| it.meta.last_log_id < image.meta.last_log_id)
        {
            self.directory.save(FILE, image).await?;
            *saved = Some(image.clone());
        }
        Ok(())
    }
}

impl From<Image> for Snapshot {
    fn from(Image { meta, sets }: Image) -> Self {
        Self {
            meta,
            snapshot: sets,
        }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Sets;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let image = self.current().clone();
        self.save(&image).await?;
        Ok(image.into())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Sets;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let meta = self.current().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut image = self.current();
            image.meta.last_log_id = Some(entry.log_id);
            let applied = match entry.payload {
                EntryPayload::Normal(proposal) => image.sets.apply(proposal),
                EntryPayload::Membership(voters) => {
                    image.meta.last_membership = Membership::new(Some(entry.log_id), voters);
                    None
                }
                EntryPayload::Blank => None,
            };
            if let Some(responder) = responder {
                responder.send(applied);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, sets: Sets) -> io::Result<()> {
        let image = Image {
            meta: meta.clone(),
            sets,
        };
        self.save(&image).await?;
        *self.current() = image;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.saved.lock().await.clone().map(Snapshot::from))
    }
}
