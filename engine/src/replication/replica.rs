//! A follower's store. It applies the leader's packets in their order, and blocks on its disk.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::feed::is_mirrored;
use super::incoming::Incoming;
use super::indexer::Indexer;
use super::packet::{Held, Manifest, SealedFile};
use super::{Identity, Message, Packet};
use crate::disk::{self, Access, Blocks, DiskError};
use crate::housekeeping::{Kind, seal};
use crate::record::MARKER_BYTES;
use crate::{
    Catalog, FileStart, Journal, Options, ReclaimJob, SavedError, SavedFile, SegmentManager,
    Timestamp, Volume,
};

/// Under `ASYNC_FLUSH` a write is synced at the first mark that comes this long after the last sync.
const SYNC_DELAY: Duration = Duration::from_millis(200);
/// A leader has a few files open for each of its shards.
const MAX_OPEN_FILES: usize = 1024;
/// Repairs and damaged indexes are seen to at the first mark that comes this long after the last time.
const TEND_INTERVAL: Duration = Duration::from_millis(100);
/// A follower has only this peer.
const LEADER: u64 = 0;

pub struct Replica {
    volume: Volume,
    options: Options,
    identity: Identity,
    /// It deletes and repairs files. The checkpoint that it would save comes from the leader.
    segments: SegmentManager,
    /// This lists the files that are sealed as the leader's are.
    whole: Catalog,
    open: BTreeMap<FileStart, Incoming>,
    /// These are the intact beginnings of the other files, until the leader has said what to keep.
    offered: BTreeMap<FileStart, Indexer>,
    journals: BTreeMap<String, Journal>,
    /// The next answer promises durability.
    needs_sync: bool,
    synced_at: Duration,
    tended_at: Duration,
    /// A session has begun, and nothing has failed in it.
    is_following: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ReplicaError {
    #[error(
        "this store holds another log than the leader's, and was left as it is; if this one has the \
         right messages, stop that leader and make this broker lead, and otherwise move this store away"
    )]
    OtherLog,
    #[error("the leader's log files are {0} bytes long; set mappedFileSizeCommitLog to that")]
    FileSize(u32),
    #[error("the leader's stream does not go on from what this replica has; it will begin anew")]
    OutOfOrder,
    #[error(transparent)]
    Saved(#[from] SavedError),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

impl Replica {
    /// This reads no log file and changes none, so the store can still be opened to lead.
    pub fn open(volume: &Volume, options: Options, identity: Identity) -> disk::Result<Self> {
        volume.feed().repairs().note_replica();
        let whole = Catalog::new(options.file_bytes, FileStart(0), volume.witness());
        let mut segments =
            SegmentManager::new(volume.clone(), whole.clone(), options, Timestamp::default());
        for directory in volume.trashes() {
            volume.disk().sync_dir(&directory)?;
            for name in volume.disk().list(&directory)? {
                segments.reclaim(directory.join(name), None)?;
            }
        }
        Ok(Self {
            volume: volume.clone(),
            options,
            identity,
            segments,
            whole,
            open: BTreeMap::new(),
            offered: BTreeMap::new(),
            journals: BTreeMap::new(),
            needs_sync: false,
            synced_at: Duration::ZERO,
            tended_at: Duration::ZERO,
            is_following: false,
        })
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// It has no files until a leader has been heard.
    pub fn catalog(&self) -> &Catalog {
        &self.whole
    }

    pub fn take_reclaim_jobs(&mut self) -> Vec<ReclaimJob> {
        let mut jobs = self.segments.take_output().reclaim_jobs;
        // By the time of a later punch, another leader's file may have the name.
        jobs.retain(|job| job.unlink);
        jobs
    }

    /// Says whether there is no message here that another log would replace.
    pub fn is_empty(&self) -> disk::Result<bool> {
        Ok(self.files()?.is_empty() && !self.volume.has_import())
    }

    /// Applies the packets that have arrived, and returns those for the leader. After an error the
    /// session must end.
    pub fn apply(
        &mut self,
        packets: Vec<Packet>,
        now: Duration,
    ) -> Result<Vec<Packet>, ReplicaError> {
        let outcome = self.apply_all(packets, now);
        if outcome.is_err() {
            // What a failed write has left is unknown, so a promotion must scan those files.
            (self.open, self.is_following) = (BTreeMap::new(), false);
        }
        outcome
    }

    /// Seals the open files, so that recovery has nothing to scan. Call it only once the claim has
    /// succeeded: two replicas must never seal one file each in its own way.
    pub fn prepare_to_lead(mut self, epoch: u64) -> disk::Result<Identity> {
        self.identity.enter(&self.volume, epoch)?;
        for file in self.open.into_values() {
            if let Err(error) = file.seal_early(&self.volume, &self.options) {
                tracing::warn!("{error}; recovery will read that file");
            }
        }
        Ok(self.identity)
    }

    fn apply_all(
        &mut self,
        packets: Vec<Packet>,
        now: Duration,
    ) -> Result<Vec<Packet>, ReplicaError> {
        let mut last_mark = None;
        for Packet { message, payload } in packets {
            match message {
                Message::Manifest(manifest) => {
                    return Ok(vec![self.take_stock(manifest, &payload)?]);
                }
                _ if !self.is_following => return Err(ReplicaError::OutOfOrder),
                Message::Mark(mark) => last_mark = last_mark.max(Some(mark)),
                Message::Keep(kept) => self.keep(kept)?,
                Message::Log {
                    file,
                    position,
                    is_durable,
                } => {
                    self.needs_sync |= is_durable;
                    self.receive(file, position, &payload)?;
                }
                Message::Seal(sealed) => self.seal(sealed)?,
                Message::Retire(file) => self.delete([file])?,
                Message::Fetch(_) | Message::Excerpt(_) => {
                    let repairs = self.volume.feed().repairs();
                    // The leader may ask before its first mark.
                    repairs.join(LEADER);
                    if !repairs.handle(LEADER, Packet { message, payload }) {
                        return Err(ReplicaError::OutOfOrder);
                    }
                }
                message => {
                    // A saved file must never be durable before the records that it names.
                    self.open.values_mut().try_for_each(Incoming::sync)?;
                    self.change_config(message, &payload)?;
                }
            }
        }
        let Some(mark) = last_mark else {
            return Ok(Vec::new());
        };
        // All files are written before any is synced, since one flush of the disk may do for all.
        self.open.values_mut().try_for_each(Incoming::write)?;
        if self.needs_sync || self.options.sync_flush || now >= self.synced_at + SYNC_DELAY {
            self.open.values_mut().try_for_each(Incoming::sync)?;
            (self.needs_sync, self.synced_at) = (false, now);
        }
        if now >= self.tended_at + TEND_INTERVAL {
            self.tended_at = now;
            self.segments
                .tend_files()
                .into_iter()
                .try_for_each(|it| it)?;
        }
        let mut answers = vec![Message::Ack(mark).into()];
        answers.extend(self.volume.feed().repairs().take(LEADER));
        Ok(answers)
    }

    fn take_stock(&mut self, manifest: Manifest, import: &[u8]) -> Result<Packet, ReplicaError> {
        if manifest.log_id != self.identity.log_id && !self.is_empty()? {
            return Err(ReplicaError::OtherLog);
        }
        if manifest.file_bytes != self.options.file_bytes {
            return Err(ReplicaError::FileSize(manifest.file_bytes));
        }
        self.identity
            .adopt(&self.volume, manifest.log_id, manifest.epoch)?;
        if !import.is_empty() && !self.volume.has_import() {
            self.volume.adopt_import(import)?;
        }
        self.open.values_mut().try_for_each(Incoming::write)?;
        let mut known = std::mem::take(&mut self.open);
        (self.offered, self.journals) = Default::default();
        self.volume.feed().repairs().forget(LEADER);
        // A deletion that failed or was killed must end before its files' names are used again.
        self.finish_deleting()?;

        let (own, mut inventory) = (self.files()?, Vec::new());
        let (mut whole, mut first_blocks) = (Vec::new(), Vec::new());
        for (file, sealed) in manifest
            .files
            .into_iter()
            .filter(|(file, _)| own.contains(file))
        {
            let log = (self.volume.disk())
                .open(&self.volume.path(Kind::Log, file), Access::DirectReadOnly)?;
            if let Some(sealed) = sealed
                && let Some(indexed) = seal::load(&self.volume, file, &*log)?
                && (indexed.summary, indexed.records()) == sealed
            {
                whole.push((indexed.segment, indexed.summary));
                inventory.push(Held::Whole(file));
            // A file with a second link is also someone else's, and must not be cut.
            } else if log.stat()?.links == 1 {
                let indexer = match known.remove(&file) {
                    Some(incoming) => incoming.into_indexer(),
                    None => Indexer::read(&self.volume, file, &*log)?,
                };
                inventory.push(Held::Part {
                    file,
                    intact_bytes: indexer.end(),
                });
                first_blocks.extend_from_slice(&Blocks::read(&*log, 0..1)?.0);
                self.offered.insert(file, indexer);
            }
        }
        self.is_following = true;
        self.whole.list_only(whole);
        Ok(Packet {
            message: Message::Inventory(inventory),
            payload: first_blocks,
        })
    }

    fn keep(&mut self, kept: Vec<(FileStart, u32)>) -> Result<(), ReplicaError> {
        let (mut offered, mut unwanted) = (std::mem::take(&mut self.offered), self.files()?);
        unwanted.retain(|file| !self.whole.has(*file) && kept.iter().all(|it| it.0 != *file));
        let kept_bytes: u64 = kept.iter().map(|it| u64::from(it.1)).sum();
        let offered_bytes: u64 = offered.values().map(|it| u64::from(it.end())).sum();
        if offered_bytes > kept_bytes || !unwanted.is_empty() {
            tracing::info!(
                "dropping what the leader does not have: {} log files, and {} bytes of those that it knows",
                unwanted.len(),
                offered_bytes.saturating_sub(kept_bytes)
            );
        }
        // On a full disk only this makes room.
        self.delete(unwanted)?;
        for (file, bytes) in kept {
            let indexer = offered.remove(&file).filter(|it| bytes <= it.end());
            let indexer = indexer.ok_or(ReplicaError::OutOfOrder)?;
            let incoming = Incoming::open(&self.volume, indexer, self.options.file_bytes, bytes)?;
            self.open.insert(file, incoming);
        }
        Ok(self.volume.refill_reserve()?)
    }

    fn receive(
        &mut self,
        file: FileStart,
        position: u32,
        bytes: &[u8],
    ) -> Result<(), ReplicaError> {
        let end = u64::from(position) + bytes.len() as u64 + u64::from(MARKER_BYTES);
        if end > self.options.file_bytes.into() {
            return Err(ReplicaError::OutOfOrder);
        }
        let incoming = self.incoming(file)?;
        // After a short write the leader sends some bytes again.
        let known = (incoming.received().checked_sub(position)).ok_or(ReplicaError::OutOfOrder)?;
        Ok(incoming.push(bytes.get(known as usize..).unwrap_or_default())?)
    }

    fn seal(
        &mut self,
        SealedFile {
            file,
            summary,
            records,
        }: SealedFile,
    ) -> Result<(), ReplicaError> {
        if self.incoming(file)?.received() < summary.end
            || !summary.fits(self.options.file_bytes.into())
        {
            return Err(ReplicaError::OutOfOrder);
        }
        let incoming = self.open.remove(&file).expect("it was just opened");
        let segment = incoming.seal(&self.volume, &self.options, (summary, records))?;
        self.whole.list(segment, Some(summary));
        Ok(())
    }

    fn incoming(&mut self, file: FileStart) -> Result<&mut Incoming, ReplicaError> {
        let file_bytes = self.options.file_bytes;
        if !self.open.contains_key(&file) {
            let is_named_well =
                file.0.is_multiple_of(file_bytes.into()) && file.0 < i64::MAX as u64;
            if !is_named_well || self.whole.has(file) || self.open.len() >= MAX_OPEN_FILES {
                return Err(ReplicaError::OutOfOrder);
            }
            self.offered.remove(&file);
            let indexer = Indexer::new(&self.volume, file);
            self.open
                .insert(file, Incoming::open(&self.volume, indexer, file_bytes, 0)?);
        }
        Ok(self.open.get_mut(&file).expect("it was just inserted"))
    }

    /// The reclaimer frees the files at its own pace, as on the leader.
    fn delete(&mut self, files: impl IntoIterator<Item = FileStart>) -> disk::Result<()> {
        for file in files {
            self.whole.lock().listed.remove(&file);
            self.open.remove(&file);
            for kind in Kind::ALL {
                self.segments.throw_away(self.volume.path(kind, file));
            }
        }
        self.finish_deleting()
    }

    fn finish_deleting(&mut self) -> disk::Result<()> {
        self.segments.move_to_trash()?;
        // Another leader's file may get the same name, and must never meet these indexes.
        let sync = |kind| self.volume.disk().sync_dir(&self.volume.directory(kind));
        [Kind::QueueIndex, Kind::KeyIndex]
            .into_iter()
            .try_for_each(sync)
    }

    fn change_config(&mut self, message: Message, bytes: &[u8]) -> Result<(), ReplicaError> {
        match message {
            Message::Configs(names) => {
                let (disk, directory) = (self.volume.disk(), self.volume.root().join("config"));
                for name in disk.list(&directory)? {
                    let main = name.trim_end_matches(".bak");
                    if is_mirrored(main) && !names.iter().any(|name| name == main) {
                        disk.remove(&directory.join(name))?;
                    }
                }
                disk.sync_dir(&directory)?;
            }
            Message::Save { name, with_backup } if is_mirrored(&name) => {
                SavedFile::new(&self.volume, &name).save_bytes(bytes, with_backup)?;
            }
            Message::ResetJournal(name) if is_mirrored(&name) => {
                let journal = Journal::create(&self.volume, &name)?;
                self.journals.insert(name, journal);
            }
            Message::AppendJournal(name) => {
                let journal = self
                    .journals
                    .remove(&name)
                    .ok_or(ReplicaError::OutOfOrder)?;
                self.journals.insert(name, journal.append_bytes(bytes)?);
            }
            _ => return Err(ReplicaError::OutOfOrder),
        }
        Ok(())
    }

    fn files(&self) -> disk::Result<BTreeSet<FileStart>> {
        let names = self.volume.disk().list(&self.volume.directory(Kind::Log))?;
        Ok(names
            .iter()
            .filter_map(|name| FileStart::from_name(name))
            .collect())
    }
}
