//! A voter's id, its vote and its log. Snapshots keep the log short, so all three share one file.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogState, RaftLogReader};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::disk::Directory;
use super::types::{Entry, LogId, Types, Vote, VoterId};

pub(super) const FILE: &str = "log";
/// With so many changes unsaved, Raft waits for the disk.
const MAX_UNSAVED: usize = 256;

#[derive(Clone)]
pub(super) struct Log {
    content: Arc<Mutex<Content>>,
    unsaved: mpsc::Sender<IOFlushed<Types>>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Content {
    pub(super) id: VoterId,
    /// A directory that was copied from another voter must not pass for this one's.
    pub(super) name: String,
    vote: Option<Vote>,
    /// The snapshot holds the entries up to this one.
    pub(super) purged: Option<LogId>,
    entries: VecDeque<Entry>,
}

impl Content {
    pub(super) fn new(name: &str) -> Self {
        Self {
            // The hasher's keys come from the kernel.
            id: RandomState::new().hash_one(name),
            name: name.into(),
            vote: None,
            purged: None,
            entries: VecDeque::new(),
        }
    }
}

impl Log {
    pub(super) fn start(directory: Directory, content: Content) -> Self {
        let (unsaved, waiting) = mpsc::channel(MAX_UNSAVED);
        let content = Arc::new(Mutex::new(content));
        tokio::spawn(save_changes(directory, Arc::clone(&content), waiting));
        Self { content, unsaved }
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.content.lock().expect("a panic aborts the process")
    }

    async fn save_then(&self, callback: IOFlushed<Types>) -> io::Result<()> {
        self.unsaved.send(callback).await.map_err(|_| stopped())
    }

    async fn save(&self) -> io::Result<()> {
        let (saved, is_saved) = Types::oneshot();
        self.save_then(IOFlushed::signal(saved)).await?;
        is_saved.await.map_err(|_| stopped())?
    }
}

/// Raft goes on with its heartbeats meanwhile, so a slow disk starts no election.
async fn save_changes(
    directory: Directory,
    content: Arc<Mutex<Content>>,
    mut waiting: mpsc::Receiver<IOFlushed<Types>>,
) {
    let mut callbacks = Vec::new();
    while waiting.recv_many(&mut callbacks, MAX_UNSAVED).await > 0 {
        let saving = directory.save(FILE, &*content.lock().expect("a panic aborts the process"));
        let failure = saving.await.err().map(|error| error.to_string());
        for callback in callbacks.drain(..) {
            callback.io_completed(
                failure
                    .clone()
                    .map_or(Ok(()), |it| Err(io::Error::other(it))),
            );
        }
        // Nothing is promised past a failed sync.
        if failure.is_some() {
            return;
        }
    }
}

fn stopped() -> io::Error {
    io::Error::other("an earlier save of the log has failed")
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let is_wanted = |entry: &&Entry| range.contains(&entry.log_id.index);
        Ok(Vec::from_iter(
            self.content().entries.iter().filter(is_wanted).cloned(),
        ))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.content().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let content = self.content();
        Ok(LogState {
            last_purged_log_id: content.purged,
            last_log_id: content
                .entries
                .back()
                .map(|entry| entry.log_id)
                .or(content.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.content().vote = Some(*vote);
        self.save().await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        self.content().entries.extend(entries);
        self.save_then(callback).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let last = last.map(|id| id.index);
        (self.content().entries).retain(|entry| Some(entry.log_id.index) <= last);
        self.save().await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        {
            let mut content = self.content();
            content
                .entries
                .retain(|entry| entry.log_id.index > last.index);
            content.purged = Some(last);
        }
        self.save_then(IOFlushed::noop()).await
    }
}
