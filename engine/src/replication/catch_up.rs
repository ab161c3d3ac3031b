//! Brings a follower from whatever it has to where the feed begins for it. This runs on the leader,
//! and blocks on its disk.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::feed::{Extent, is_mirrored};
use super::pace::Pace;
use super::packet::{Held, Manifest, SealedFile};
use super::{Feed, Identity, Message, Packet, Session};
use crate::disk::{self, Access, BLOCK_BYTES, Blocks};
use crate::housekeeping::{Kind, imported, seal};
use crate::{FileStart, Journal, Options, SavedFile, Volume};

/// A write that finds a read of this size ahead of it hardly waits.
const READ_BYTES: u32 = 256 << 10;
/// Once so little is left on the disk, the feed can hold what is written while that is sent.
const LAST_ROUND_BYTES: u64 = 8 << 20;

pub struct CatchUp {
    volume: Volume,
    feed: Feed,
    session: Session,
    /// The follower has so much of each file, and `None` of one that it has sealed.
    sent: BTreeMap<FileStart, Option<u32>>,
    /// This round is to bring it to these.
    goals: BTreeMap<FileStart, Extent>,
    uncopied_bytes: u64,
    /// These go out once the round is over.
    last_packets: VecDeque<Packet>,
    is_attached: bool,
    pace: Pace,
}

pub enum CatchUpStep {
    Send(Packet),
    /// The leader's own write is still under way, so ask again in a moment.
    Wait,
    /// Go on with [`Feed::take`], which also says if the session is over.
    Done,
}

impl CatchUp {
    /// Returns the first packet too.
    pub fn begin(
        volume: &Volume,
        options: &Options,
        identity: &Identity,
        session: Session,
    ) -> disk::Result<(Self, Packet)> {
        let feed = volume.feed().clone();
        let manifest = Manifest {
            log_id: identity.log_id,
            epoch: identity.epoch,
            file_bytes: options.file_bytes,
            files: Vec::from_iter(
                feed.extents()
                    .into_iter()
                    .map(|(file, it)| (file, it.sealed.map(|summary| (summary, it.records)))),
            ),
        };
        let payload = match volume.has_import() {
            true => SavedFile::new(volume, imported::NAME).intact_bytes()?,
            false => Vec::new(),
        };
        let catch_up = Self {
            volume: volume.clone(),
            pace: Pace::new(feed.published_bytes()),
            feed,
            session,
            sent: BTreeMap::new(),
            goals: BTreeMap::new(),
            uncopied_bytes: 0,
            last_packets: VecDeque::new(),
            is_attached: false,
        };
        Ok((
            catch_up,
            Packet {
                message: Message::Manifest(manifest),
                payload,
            },
        ))
    }

    /// Decides how much of each file the follower may keep. `first_blocks` is the inventory's payload.
    pub fn handle_inventory(
        &mut self,
        inventory: Vec<Held>,
        first_blocks: &[u8],
    ) -> disk::Result<Packet> {
        let (mut keep, mut first_blocks) = (Vec::new(), first_blocks.chunks_exact(BLOCK_BYTES));
        for held in inventory {
            match held {
                Held::Whole(file) => drop(self.sent.insert(file, None)),
                Held::Part { file, intact_bytes } => {
                    let bytes = intact_bytes.min(self.gapless_bytes(file)?);
                    if let Some(first_block) = first_blocks.next().filter(|_| bytes > 0)
                        && self.begins_like(file, first_block, bytes)?
                    {
                        self.sent.insert(file, Some(bytes));
                        keep.push((file, bytes));
                    }
                }
            }
        }
        Ok(Message::Keep(keep).into())
    }

    /// Damage on this side must not cost the follower its good copy. Two leaders' files never differ
    /// in just one bit, since their records have checksums.
    fn begins_like(&self, file: FileStart, theirs: &[u8], bytes: u32) -> disk::Result<bool> {
        let log = self.open(file)?;
        let (ours, _) = Blocks::read(&*log, 0..1)?;
        let pairs = ours.iter().zip(theirs).take(bytes as usize);
        Ok(pairs.map(|(a, b)| (a ^ b).count_ones()).sum::<u32>() <= 1
            || seal::indexed_fingerprint(&self.volume, file, &*log)?
                == Some(crc32fast::hash(theirs)))
    }

    /// Up to its first gap, a file is the same on every replica that has it. Only a crash makes gaps.
    fn gapless_bytes(&self, file: FileStart) -> disk::Result<u32> {
        let extent = self.feed.extent(file).unwrap_or_default();
        match extent.is_recovered {
            true => seal::gapless_bytes(&self.volume, file, &*self.open(file)?),
            false => Ok(extent.written),
        }
    }

    pub fn step(&mut self) -> disk::Result<CatchUpStep> {
        while self.feed.note_uncopied(self.session, self.uncopied_bytes) {
            if let Some((&file, &goal)) = self.goals.first_key_value() {
                match self.copy(file, goal)? {
                    Some(step) => return Ok(step),
                    None => drop(self.goals.remove(&file)),
                }
            } else if let Some(packet) = self.last_packets.pop_front() {
                return Ok(CatchUpStep::Send(packet));
            } else if self.is_attached {
                break;
            } else {
                self.begin_round()?;
            }
        }
        Ok(CatchUpStep::Done)
    }

    /// Says how long to rest after a step whose `bytes` took so long to read and send.
    pub fn rest(&mut self, bytes: usize, took: Duration, now: Duration) -> Duration {
        // In the last round, the leader's new writes wait for the follower in memory.
        if self.is_attached {
            return Duration::ZERO;
        }
        (self.pace).rest((bytes as u64, took), self.feed.published_bytes(), now)
    }

    fn begin_round(&mut self) -> disk::Result<()> {
        self.set_goals(self.feed.extents());
        if self.uncopied_bytes <= LAST_ROUND_BYTES {
            let feed = self.feed.clone();
            let (goals, _no_saves) = feed.attach(self.session);
            self.is_attached = true;
            self.set_goals(goals);
            self.read_configs()?;
        }
        Ok(())
    }

    fn set_goals(&mut self, goals: BTreeMap<FileStart, Extent>) {
        let retired = self
            .sent
            .extract_if(.., |file, _| !goals.contains_key(file));
        (self.last_packets).extend(retired.map(|(file, _)| Message::Retire(file).into()));
        let lacking = goals.iter().filter_map(|(file, goal)| {
            let sent = self.sent.get(file).copied().unwrap_or(Some(0))?;
            Some(u64::from(goal.published.saturating_sub(sent)))
        });
        (self.uncopied_bytes, self.goals) = (lacking.sum(), goals);
    }

    /// Returns `None` once the follower has this round's share of the file.
    fn copy(&mut self, file: FileStart, goal: Extent) -> disk::Result<Option<CatchUpStep>> {
        let (Some(position), Some(now)) = (
            *self.sent.entry(file).or_insert(Some(0)),
            self.feed.extent(file),
        ) else {
            return Ok(None);
        };
        let wanted = goal.published.min(now.published);
        if position >= wanted {
            return Ok(goal.sealed.map(|summary| {
                self.sent.insert(file, None);
                let sealed = SealedFile {
                    file,
                    summary,
                    records: goal.records,
                };
                CatchUpStep::Send(Message::Seal(sealed).into())
            }));
        }
        let end = wanted.min(now.written).min(position + READ_BYTES);
        if end <= position {
            return Ok(Some(CatchUpStep::Wait));
        }
        let (range, witness) = (position.into()..end.into(), self.volume.witness());
        let read = self
            .open(file)
            .and_then(|log| Blocks::read_with_witness(&*log, range, Some(&*witness)));
        // A file leaves the feed before it is freed, so what was read while it was there is its content.
        if self.feed.extent(file).is_none() {
            return Ok(None);
        }
        let (blocks, at) = read?;
        self.sent.insert(file, Some(end));
        self.uncopied_bytes = self.uncopied_bytes.saturating_sub((end - position).into());
        Ok(Some(CatchUpStep::Send(Packet {
            message: Message::Log {
                file,
                position,
                is_durable: true,
            },
            payload: blocks[at..][..(end - position) as usize].to_vec(),
        })))
    }

    fn read_configs(&mut self) -> disk::Result<()> {
        let listed = self
            .volume
            .disk()
            .list(&self.volume.root().join("config"))?;
        let names = listed.iter().map(|name| name.trim_end_matches(".bak"));
        let names = BTreeSet::from_iter(names.filter(|name| is_mirrored(name)).map(str::to_owned));
        (self.last_packets).push_back(Message::Configs(Vec::from_iter(names.clone())).into());
        for name in names {
            let (payload, message) = if name.ends_with(".journal") {
                (self.last_packets).push_back(Message::ResetJournal(name.clone()).into());
                (
                    Journal::record_bytes(&self.volume, &name)?,
                    Message::AppendJournal(name),
                )
            } else {
                let bytes = SavedFile::new(&self.volume, &name).intact_bytes()?;
                (
                    bytes,
                    Message::Save {
                        name,
                        with_backup: true,
                    },
                )
            };
            self.last_packets.push_back(Packet { message, payload });
        }
        Ok(())
    }

    fn open(&self, file: FileStart) -> disk::Result<std::sync::Arc<dyn disk::File>> {
        (self.volume.disk()).open(&self.volume.path(Kind::Log, file), Access::DirectReadOnly)
    }
}
